"""Cox models and curves, against statsmodels and R's survival on the pooled rows."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import patsy
import pytest
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.duration.survfunc import CumIncidenceRight, SurvfuncRight, survdiff
from trials import Sites, assert_same_fit, in_r, trial

from peerfuse.errors import InputError
from peerfuse.fusion.runtime import in_memory


def ph_model(formula, frame, strata="site", **keywords):
    x = patsy.dmatrix(formula, frame, return_type="dataframe").iloc[:, 1:]
    return PHReg(frame.time, x, frame.event, strata=frame.groupby(strata).ngroup(), **{"ties": "efron"} | keywords)


def phreg(*model, **keywords):
    fit = ph_model(*model, **keywords).fit()
    terms = fit.model.exog_names
    return SimpleNamespace(params=pd.Series(fit.params, terms), bse=pd.Series(fit.bse, terms), llf=fit.llf)


@pytest.mark.parametrize("ties", ["efron", "breslow"])
@pytest.mark.parametrize("entry", [None, "entry"])
def test_cox_with_ties_late_entry_and_further_strata_is_the_pooled_fit(study, pooled, ties, entry):
    fit = study.cox("arm * age + stage", "time", "event", entry=entry, strata="sex", ties=ties)
    expected = phreg("arm * age + stage", pooled, ["site", "sex"], ties=ties, entry=entry and pooled.entry)
    assert_same_fit(fit, expected)
    assert fit.llf == pytest.approx(expected.llf)


def test_follow_up_that_is_cut_at_an_event_time_gives_the_same_fit(study, pooled):
    pooled["id"] = pooled.index
    first = pooled.assign(entry=0, time=pooled.time.clip(upper=6), event=pooled.event * (pooled.time <= 6))
    pieces = Sites(pd.concat([first, pooled.assign(entry=6)]), person="id").study()
    fit = pieces.cox("arm + age", "time", "event", entry="entry", cov="robust")
    assert_same_fit(fit, study.cox("arm + age", "time", "event", cov="robust"))
    assert fit.left_out == {"a time no later than its entry": (pooled.time <= 6).sum()}


def test_whole_weights_count_as_repeated_rows(study, pooled):
    fit = study.cox("arm + age", "time", "event", weights="floor(w) + 1", ties="breslow")
    repeated = pooled.loc[pooled.index.repeat(pooled.w.astype(int) + 1)].reset_index()
    assert_same_fit(fit, phreg("arm + age", repeated, ties="breslow"))


def test_a_ridge_penalty_settles_collinear_terms(study, pooled):
    formula = "arm + age + I(2 * age)"
    fit, model = study.cox(formula, "time", "event", penalty=30), ph_model(formula, pooled)
    ridge, estimates = 30 * model.exog.var(axis=0, ddof=1), fit.params.to_numpy()
    np.testing.assert_allclose(model.score(estimates), ridge * estimates, 1e-7)
    np.testing.assert_allclose(fit.cov_params(), np.linalg.inv(np.diag(ridge) - model.hessian(estimates)), 1e-7)


def test_a_site_with_no_event_adds_nothing(pooled):
    pooled.loc[pooled.site == "east", "event"] = 0
    fit = Sites(pooled).study().cox("arm + age", "time", "event")
    assert_same_fit(fit, phreg("arm + age", pooled[pooled.site != "east"]))


def test_a_cox_fit_predicts_the_hazard_over_that_of_the_mean_row(study, pooled):
    fit = study.cox("age", "time", "event")
    np.testing.assert_allclose(fit.predict(pooled), np.exp(fit.params["age"] * (pooled.age - pooled.age.mean())))


def test_a_cox_fit_takes_at_most_15_sums(study, monkeypatch):
    sums, totals = [], in_memory._totals
    monkeypatch.setattr(in_memory, "_totals", lambda *given: sums.append(1) or totals(*given))
    study.cox("arm * old + stage + sex + log(lab)", "time", "event", entry="entry", weights="w", cov="robust")
    assert 5 < len(sums) <= 15


@pytest.mark.parametrize(
    ("formula", "keywords", "message"),
    [
        ("age + I(event == 0 and old)", {}, r"separation: I\(event == 0 and old\)"),
        ("age + I(event == 0 and old)", {"entry": "entry"}, r"separation: I\(event == 0 and old\)"),
        ("I(-exact)", {"time": "exact"}, "separation"),
        ("age + I(age / 3)", {}, "collinear"),
        ("age + sex", {"strata": ["sex"]}, "within each stratum"),
        ("age", {"event": "cause"}, "say which value is the event"),
        ("age", {"event": "age < 0"}, "no complete row has an event"),
        ("time ~ age", {}, "only terms"),
    ],
)
def test_a_cox_model_with_no_exact_answer_is_refused(study, formula, keywords, message):
    with pytest.raises(InputError, match=message):
        study.cox(formula, **{"time": "time", "event": "event"} | keywords)


@pytest.mark.slow
def test_weighted_robust_errors_and_the_test_of_proportional_hazards_are_those_of_r(study, pooled):
    fit = study.cox("arm + age", "time", "event", entry="entry", weights="w", cov="robust")
    expected = in_r(
        """f <- coxph(Surv(entry, time, event) ~ arm + age + strata(site), d, weights=w, id=X, robust=TRUE, eps=1e-11)
        list(coef(f), sqrt(diag(vcov(f))), f$loglik[2], cox.zph(f, "identity")$table[, 1])""",
        pooled,
        "survival",
    )
    np.testing.assert_allclose([*fit.params, *fit.bse, fit.llf, *fit.proportional_hazards().chi2], expected, 1e-6)


@pytest.mark.slow
def test_the_weighted_log_rank_test_is_the_robust_score_test_of_r(study, pooled):
    script = "coxph(Surv(time, event) ~ stage + strata(site), d, weights=w, robust=TRUE, ties='breslow')$rscore"
    found = study.kaplan_meier("time", "event", "stage", weights="w").logrank_statistic
    assert found == pytest.approx(in_r(script, pooled, "survival")[0])


@pytest.mark.slow
@pytest.mark.parametrize(("outcome", "family"), [("died", "binomial"), ("visits", "poisson")])
def test_a_random_intercept_is_that_of_lme4(study, pooled, outcome, family):
    fit = study.glm(f"{outcome} ~ arm + dose", family, sites="random")
    script = f"""f <- glmer({outcome} ~ arm + dose + (1 | site), d, {family}, nAGQ=25)
        list(fixef(f), sqrt(diag(as.matrix(vcov(f)))), VarCorr(f)$site[1])"""
    np.testing.assert_allclose([*fit.params, *fit.bse, fit.site_variance], in_r(script, pooled, "lme4"), 1e-3, 1e-4)


def at(times, steps, values):
    return values[np.searchsorted(steps, times, "right") - 1]


@pytest.mark.parametrize("time", ["time", "exact", "time / 365.25"])
def test_a_curve_is_the_pooled_one_at_each_step(study, pooled, time):
    pooled["t"] = pooled.eval(time)
    table = study.kaplan_meier(time, "event", by="arm").table
    assert set(table.group) == {"control", "drug"}
    for arm, own in pooled.groupby("arm"):
        steps, curve = table[table.group == arm], SurvfuncRight(own.t, own.event)
        survival, error = (at(steps.time, curve.surv_times, each) for each in (curve.surv_prob, curve.surv_prob_se))
        np.testing.assert_allclose(steps.survival, survival)
        np.testing.assert_allclose(
            steps.lower, survival ** np.exp(-1.959964 * error / survival / np.log(survival)), 1e-6
        )
        np.testing.assert_array_equal(steps.events.cumsum(), [own.event[own.t <= each].sum() for each in steps.time])
        assert steps.events.min() >= 5
        assert len(steps) > own.event.sum() / 12


def test_a_curve_of_many_rows_is_near_the_pooled_one():
    frame = trial(20_000)[["site", "exact", "event"]]
    steps, curve = Sites(frame).study().kaplan_meier("exact", "event").table, SurvfuncRight(frame.exact, frame.event)
    np.testing.assert_allclose(steps.survival, at(steps.time, curve.surv_times, curve.surv_prob), atol=1e-3)
    assert len(steps) > 300


def test_a_weighted_curve_is_near_the_pooled_one(study, pooled):
    for arm, steps in study.kaplan_meier("exact", "event", by="arm", weights="w").table.groupby("group"):
        own = pooled[pooled.arm == arm]
        curve = SurvfuncRight(own.exact, own.event, freq_weights=own.w)
        np.testing.assert_allclose(steps.survival, at(steps.time, curve.surv_times, curve.surv_prob), atol=0.005)


def test_the_log_rank_test_is_stratified_by_site(study, pooled):
    statistic, p_value = survdiff(pooled.time, pooled.event, pooled.sex, strata=pooled.site)
    curves = study.kaplan_meier("time", "event", by="sex")
    np.testing.assert_allclose([curves.logrank_statistic, curves.logrank_p], [statistic, p_value])


def test_groups_that_no_site_has_two_of_have_no_log_rank_test(pooled):
    study = Sites(pooled.assign(coast=pooled.site.isin(["east", "west"]))).study()
    assert np.isnan(study.kaplan_meier("time", "event", by="coast").logrank_p)


@pytest.mark.parametrize("time", ["time", "exact"])
def test_cumulative_incidence_is_the_pooled_one_at_each_step(study, pooled, time):
    table, expected = study.cumulative_incidence(time, "cause").table, CumIncidenceRight(pooled[time], pooled.cause)
    for place, cause in enumerate("12"):
        steps = table[table.cause == cause]
        share, error = (at(steps.time, expected.times, each[place]) for each in (expected.cinc, expected.cinc_se))
        np.testing.assert_allclose(steps.incidence, share)
        np.testing.assert_allclose(steps.upper, share ** np.exp(1.959964 * error / share / np.log(share)), 1e-6)


def test_causes_in_words_need_to_be_told_which_is_censoring(study):
    words = "ifelse(cause == 0, 'alive', ifelse(cause == 1, 'cancer', 'other'))"
    with pytest.raises(InputError, match="by `censored`"):
        study.cumulative_incidence("time", words)
    assert set(study.cumulative_incidence("time", words, censored="alive").table.cause) == {"cancer", "other"}


def test_a_curve_refuses_negative_times(study):
    with pytest.raises(InputError, match="negative"):
        study.kaplan_meier("time - 5", "event")
