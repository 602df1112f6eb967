"""Linear, logistic and Poisson regression against statsmodels on the pooled rows."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy.optimize import minimize
from scipy.special import expit, logsumexp
from scipy.stats import norm
from trials import Sites, assert_same_fit, by_site, trial

import peerfuse
from peerfuse.errors import InputError, NoQuorum
from peerfuse.jobs.study.sites import levels

FAMILIES = {"gaussian": sm.families.Gaussian(), "binomial": sm.families.Binomial(), "poisson": sm.families.Poisson()}
OUTCOMES = {"gaussian": "y", "binomial": "died", "poisson": "visits"}


def glm(formula, frame, family, cov_type="nonrobust", cov_kwds=None, **model):
    fit = smf.glm(formula, frame, family=FAMILIES[family], **model)
    return fit.fit(tol=1e-13, cov_type=cov_type, cov_kwds=cov_kwds)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_fit_with_gaps_and_a_level_that_one_site_lacks_is_the_pooled_one(study, pooled, family):
    formula = f"{OUTCOMES[family]} ~ arm * old + C(stage, Treatment('III')) + np.log(lab)"
    fit, expected = study.glm(formula, family), glm(formula, pooled, family)
    assert_same_fit(fit, expected)
    assert list(fit.params.index) == list(expected.params.index)
    np.testing.assert_allclose(fit.cov_params(), expected.cov_params(), 1e-7, 1e-8)
    assert fit.llf == pytest.approx(expected.llf)
    assert fit.nobs == expected.nobs
    assert fit.left_out == {"a gap in lab": pooled.lab.isna().sum()}


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("effects", ["pooled", "fixed"])
@pytest.mark.parametrize("cov", ["model", "robust"])
def test_weights_offsets_site_effects_and_robust_errors(study, pooled, family, effects, cov):
    formula = f"{OUTCOMES[family]} ~ arm + age"
    fit = study.glm(formula, family, offset="log(dose)", weights="w", sites=effects, cov=cov)
    formula += " + site" if effects == "fixed" else ""
    errors = {"model": "nonrobust", "robust": "HC0"}[cov]
    expected = glm(formula, pooled, family, errors, offset=np.log(pooled.dose), var_weights=pooled.w)
    assert_same_fit(fit, expected)
    assert fit.llf == pytest.approx(expected.llf)


def test_robust_errors_go_by_person(pooled):
    pooled["id"] = pooled.groupby("site").cumcount() // 3 + 1000 * pd.factorize(pooled.site)[0]
    fit = Sites(pooled, person="id").study().glm("died ~ arm + age", "binomial", cov="robust")
    clusters = {"groups": pooled.id, "use_correction": False}
    assert_same_fit(fit, glm("died ~ arm + age", pooled, "binomial", "cluster", clusters))


def test_a_site_where_nobody_has_the_outcome_adds_nothing_under_fixed_effects(pooled):
    pooled.loc[pooled.site == "east", "died"] = 0
    fit = Sites(pooled).study().glm("died ~ arm + age", "binomial", sites="fixed")
    assert_same_fit(fit, glm("died ~ arm + age + site", pooled[pooled.site != "east"], "binomial"))


def test_a_linear_models_tests_and_intervals_go_by_t(study, pooled):
    fit, expected = study.glm("y ~ 0 + stage + age"), smf.ols("y ~ 0 + stage + age", pooled).fit()
    np.testing.assert_allclose(fit.pvalues, expected.pvalues, 1e-6)
    np.testing.assert_allclose(fit.conf_int(0.1), expected.conf_int(0.1))
    contrast = expected.t_test([-0.5, -0.5, 1, 0])
    found = fit.contrast("stage[III] - 0.5 * stage[I] - stage[II] / 2")
    np.testing.assert_allclose(found[["estimate", "p_value"]], [contrast.effect[0], contrast.pvalue])
    differences = ["stage[II] - stage[I]", "stage[III] - stage[I]", "stage[III] - stage[II]"]
    assert fit.wald_test(differences).pvalue == pytest.approx(expected.f_test([[-1, 1, 0, 0], [-1, 0, 1, 0]]).pvalue)


def test_a_term_of_the_formula_is_tested_with_all_its_columns(study, pooled):
    fit, expected = study.glm("died ~ arm * stage", "binomial"), glm("died ~ arm * stage", pooled, "binomial")
    assert fit.wald_test("stage:arm").pvalue == pytest.approx(expected.wald_test(np.eye(6)[4:], scalar=True).pvalue)
    with pytest.raises(InputError, match=r"did you mean 'arm\[T.drug\]'"):
        fit.contrast("arm[drug]")


@pytest.mark.parametrize(
    "spline",
    [
        "bs(age, knots=[55, 70], degree=2, lower_bound=0, upper_bound=120)",
        "bs(age, knots=[60, 60], lower_bound=0, upper_bound=120)",
        "cr(age, knots=[55, 70], lower_bound=45, upper_bound=80, constraints='center')",
    ],
)
def test_a_spline_whose_knots_are_given_is_that_of_statsmodels(study, pooled, spline):
    assert_same_fit(study.glm(f"y ~ arm + {spline}"), smf.ols(f"y ~ arm + {spline}", pooled).fit())


def test_outer_knots_are_nobodys_extreme_and_change_only_the_splines_own_columns(study, pooled):
    fit, expected = study.glm("y ~ arm + bs(age, df=5)"), smf.ols("y ~ arm + bs(age, df=5)", pooled).fit()
    np.testing.assert_allclose(fit.predict(pooled), expected.fittedvalues)
    assert fit.bse["arm[T.drug]"] == pytest.approx(expected.bse["arm[T.drug]"])
    assert fit.about.header["knots"].endswith(f", {pooled.age.nlargest(5).min():g}")


def test_with_a_min_count_of_one_the_outer_knots_are_those_of_statsmodels(pooled):
    fit = Sites(pooled, min_count=1).study().glm("y ~ bs(age, df=4)")
    assert_same_fit(fit, smf.ols("y ~ bs(age, df=4)", pooled).fit())


def test_a_random_intercept_is_that_of_statsmodels(study, pooled):
    fit = study.glm("y ~ arm + age", sites="random")
    expected = smf.mixedlm("y ~ arm + age", pooled, groups="site").fit(reml=False, method="bfgs", gtol=1e-9)
    assert_same_fit(fit, expected, 1e-4)
    np.testing.assert_allclose([fit.site_variance, fit.scale], [expected.cov_re.iloc[0, 0], expected.scale], 1e-4)
    assert fit.llf == pytest.approx(expected.llf)


def test_a_logistic_random_intercept_maximises_the_integrated_likelihood(study, pooled):
    grid = np.linspace(-8, 8, 321)

    def loss(parameters):
        scores = (parameters[0] + parameters[1] * (pooled.arm == "drug").to_numpy())[:, None] + parameters[2] * grid
        given = pd.DataFrame(np.log(expit(scores * (2 * pooled.died.to_numpy()[:, None] - 1)))).groupby(pooled.site)
        return -logsumexp(given.sum() + norm.logpdf(grid) + np.log(grid[1] - grid[0]), axis=1).sum()

    fit, best = study.glm("died ~ arm", "binomial", sites="random"), minimize(loss, [0, 0, 0.5])
    np.testing.assert_allclose([*fit.params, fit.site_variance**0.5], best.x, atol=1e-4)
    assert fit.llf == pytest.approx(-best.fun)


def test_sites_that_are_alike_have_a_variance_of_zero():
    rows = trial(200)
    fit = Sites(dict.fromkeys("abc", rows)).study().glm("visits ~ arm", "poisson", sites="random")
    assert fit.site_variance == 0
    assert_same_fit(fit, glm("visits ~ arm", pd.concat([rows] * 3), "poisson"))


def test_huge_and_tiny_units_lose_no_precision(study, pooled):
    fit = study.glm("I(y * 1e12) ~ I(age + 1e9) + I(dose * 1e-20)")
    expected = smf.ols("y ~ age + dose", pooled).fit()
    np.testing.assert_allclose(fit.params[1:], expected.params[1:] * [1e12, 1e32], 1e-6)
    np.testing.assert_allclose(fit.bse[1:], expected.bse[1:] * [1e12, 1e32], 1e-6)


def test_the_event_is_named_and_can_be_chosen(study):
    later, earlier = (study.glm("sex ~ age", "binomial", positive=positive) for positive in (None, "F"))
    assert "sex is M, and not F" in repr(later)
    np.testing.assert_allclose(later.params, -earlier.params)


def test_levels_come_from_all_sites_however_each_holds_them(pooled):
    pooled["children"] = np.where(pooled.site == "east", pooled.visits.clip(0, 1), pooled.visits.clip(0, 2))
    pooled["children"] = pooled.children.map({0: "0", 1: "1", 2: "2+"})
    pooled["stage"] = pd.Categorical(pooled.stage, ["III", "II", "I"])
    pooled["gene"] = np.resize(["AA", "Aa", "aa"], len(pooled))
    tables = by_site(pooled)
    tables["east"] = tables["east"].astype({"children": int}).assign(sex=lambda own: own.sex.str.lower())
    formula = "y ~ children + stage + sex + gene"
    assert_same_fit(Sites(tables).study().glm(formula), smf.ols(formula, pooled).fit())


def test_numbers_that_are_declared_a_category_are_one(pooled):
    pooled["ward"] = pd.Categorical(pooled.visits % 3 * 5, [10, 0, 5])
    study = Sites(pooled).study(where="ward in [0, 5, 10]")
    assert_same_fit(study.glm("y ~ ward"), smf.ols("y ~ ward", pooled).fit())


@pytest.mark.slow
@pytest.mark.parametrize("target", ["died", "arm", "lab"])
def test_a_swarms_own_target_is_a_column_like_any_other(pooled, target):
    fit = Sites(pooled, target=target).study().glm("visits ~ died + arm + isna(lab)", "poisson")
    np.testing.assert_allclose(fit.params, glm("visits ~ died + arm + lab.isna()", pooled, "poisson").params)


def test_levels_that_share_a_bucket_are_told_apart(study, pooled, monkeypatch):
    monkeypatch.setattr(levels, "BUCKETS", 4)
    formula = "y ~ C(np.floor(dose))"
    np.testing.assert_allclose(study.glm(formula).params, smf.ols(formula, pooled).fit().params)


@pytest.mark.parametrize(
    ("formula", "keywords", "message"),
    [
        ("y ~ agee", {}, "no site has a column 'agee'; did you mean 'age'"),
        ("y ~ age + dose + I(age - 2 * dose)", {}, r"collinear: I\(age - 2 \* dose\) follows from age, dose"),
        ("y ~ age + I(0 * age + 0.1)", {}, "the same in every complete row"),
        ("y ~ age + I(age > 0)", {}, "the same in every complete row"),
        ("died ~ age + I(died + dose / 100)", {"family": "binomial"}, r"separation: I\(died"),
        ("died ~ age + I(died * old)", {"family": "binomial"}, r"separation: I\(died \* old\)"),
        ("died ~ age + I(died * old)", {"family": "binomial", "sites": "fixed"}, "separation"),
        ("died ~ age + I(died * old)", {"family": "binomial", "sites": "random"}, "separation"),
        ("visits ~ I(visits == 0 and old)", {"family": "poisson"}, "separation"),
        ("y ~ log(visits)", {}, r"log\(visits\) has no finite value"),
        ("I(died + 1) ~ age", {"family": "binomial"}, "is 1 or 2; say which is the event"),
        ("stage ~ age", {"family": "binomial"}, "two values"),
        ("sex ~ age", {"family": "binomial", "positive": "X"}, "is 'F' or 'M'"),
        ("sex ~ age", {}, "the outcome sex is no number"),
        ("I(y - 100) ~ age", {"family": "poisson"}, "negative"),
        ("visits ~ age", {"family": "poisson", "offset": "y"}, "it is a logarithm"),
        ("y ~ age", {"weights": "age - 60"}, "negative"),
        ("y ~ C(stage, Treatment('IV'))", {}, "no level 'IV'"),
        ("y ~ age", {"family": "logit"}, "'binomial'"),
        ("y ~ age", {"sites": "random", "cov": "robust"}, "no robust errors"),
        ("age + dose", {}, "needs an outcome"),
    ],
)
def test_what_has_no_exact_answer_is_refused_with_its_cause(study, formula, keywords, message):
    with pytest.raises(InputError, match=message):
        study.glm(formula, **keywords)


def test_a_term_that_is_constant_in_each_site_is_refused_beside_fixed_effects(pooled):
    study = Sites(pooled.assign(beds=pooled.site.str.len() / 3)).study()
    with pytest.raises(InputError, match="beds is the same in every complete row, within each site"):
        study.glm("y ~ age + beds", sites="fixed")


def test_a_column_that_one_site_lacks_is_an_error():
    tables = by_site(trial(100))
    tables["south"] = tables["south"].rename(columns={"dose": "dosage"})
    with pytest.raises(InputError, match="no column 'dose' at south; did you mean 'dosage'"):
        Sites(tables).study().glm("y ~ dose")


def test_two_sites_are_too_few_for_masks():
    with pytest.raises(NoQuorum):
        Sites({"a": trial(50), "b": trial(50)}).study().flow()


@pytest.mark.parametrize("family", FAMILIES)
def test_a_fit_saves_loads_and_predicts(study, pooled, family, tmp_path):
    formula = f"{OUTCOMES[family]} ~ arm * old + stage"
    fit = study.glm(formula, family, offset="log(dose)")
    fit.save(tmp_path / "fit.npz")
    model, rows = peerfuse.load(tmp_path / "fit.npz"), pooled[["stage", "dose", "arm", "age"]].copy()
    rows.loc[0, "stage"], rows.loc[1, "age"] = "IV", np.nan
    expected = np.append([np.nan] * 2, glm(formula, pooled, family, offset=np.log(pooled.dose)).fittedvalues[2:])

    np.testing.assert_allclose(fit.predict(rows), expected)
    np.testing.assert_allclose(
        model.predict_proba(rows)[:, 1] if family == "binomial" else model.predict(rows), expected
    )
    pd.testing.assert_frame_equal(model.summary(), fit.table)


def test_under_fixed_effects_a_new_row_gets_the_sites_mean_intercept(study, pooled):
    expected = smf.ols("y ~ age + site", pooled).fit()
    mean_site = np.mean([expected.predict(pooled[:1].assign(site=site)) for site in pooled.site.unique()], axis=1)
    shares = pooled.site.value_counts(normalize=True)[pooled.site.unique()]
    assert study.glm("y ~ age", sites="fixed").predict(pooled[:1])[0] == pytest.approx(mean_site @ shares)


def test_a_pickled_fit_holds_no_way_back_to_the_swarm(study):
    copy = pickle.loads(pickle.dumps(study.glm("y ~ age")))
    with pytest.raises(InputError, match="no swarm to ask"):
        copy.by_site("age")
