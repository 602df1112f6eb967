"""The flow of rows, Table 1, balance and the sites' own figures, against pandas, statsmodels and scikit-learn."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score
from statsmodels.stats.meta_analysis import combine_effects
from trials import Sites, assert_same_fit

from peerfuse.agents.simulation.in_memory import InMemorySwarm
from peerfuse.errors import InputError
from peerfuse.jobs.study.regression.validate import concordance


def logit(formula, frame):
    return smf.logit(formula, frame).fit(disp=False)


def test_the_flow_counts_each_criterion_and_its_gaps(sites, pooled):
    flow = sites.study(where=["age >= 50", "old or lab != 1"], derive={"old": "age >= 70"}).flow()
    adults = pooled[pooled.age >= 50]
    unknown = (~adults.old & adults.lab.isna()).sum()
    assert isinstance(flow, pd.DataFrame)
    assert list(flow["rows"]) == [len(pooled), len(adults), len(adults) - unknown]
    assert flow["unknown"].iloc[-1] == unknown


def test_a_value_far_beyond_all_others_is_used_and_remarked_on(pooled):
    pooled.loc[pooled.index[pooled.site == "west"][:5], "age"] = 999_999
    fit = Sites(pooled[["site", "age", "y"]], swarm=InMemorySwarm).study().glm("y ~ age")
    assert_same_fit(fit, smf.ols("y ~ age", pooled).fit())
    assert "At site west: its column 'age' holds values far beyond all others" in fit.about.remarks[0]


def test_a_criterion_must_be_a_comparison(sites):
    with pytest.raises(InputError, match="not true or false"):
        sites.study(where="age").flow()


def test_table_one_is_that_of_the_pooled_rows(study, pooled):
    table = study.describe(by="arm", columns=["lab", "stage", "old"])
    lab, by_arm = table[table.column == "lab"].set_index("group"), pooled.groupby("arm")
    figures = ["count", "mean", "std", "25%", "50%", "75%"]
    np.testing.assert_allclose(lab[figures].astype(float), by_arm.lab.describe()[figures])
    assert list(lab.gaps) == list(by_arm.size() - by_arm.lab.count())
    assert lab.smd["drug"] == pytest.approx(by_arm.lab.mean().diff()["drug"] / by_arm.lab.var().mean() ** 0.5)

    shares = table[table.column == "stage"].pivot(index="level", columns="group", values="share")
    np.testing.assert_allclose(shares, pd.crosstab(pooled.stage, pooled.arm, normalize="columns"))
    assert table[(table.column == "old") & (table.level == "True")]["count"].sum() == pooled.old.sum()


def test_table_one_has_by_default_every_column_but_the_groups_and_the_person(pooled):
    frame = pooled[["site", "arm", "age"]].assign(id=pooled.index, seen=pd.Timestamp("2020-07-02"))
    table = Sites(frame, person="id").study(derive={"band": "cut(age, [-inf, 55, 65, inf])"}).describe(by="arm")
    assert list(table.column.unique()) == ["age", "seen (year)", "band"]
    assert list(table.level.dropna().unique()) == ["(-inf, 55]", "(55, 65]", "(65, inf]"]


@pytest.mark.parametrize("estimand", ["ate", "att", "overlap"])
def test_propensity_weights_and_their_balance_are_those_of_the_pooled_rows(study, pooled, estimand):
    rows = pooled.dropna().assign(treated=lambda own: (own.arm == "drug") * 1)
    chance = logit("treated ~ age + sex + lab", rows).predict()
    target = {"ate": 1, "att": chance, "overlap": chance * (1 - chance)}[estimand]
    rows["iptw"] = target / np.where(rows.treated, chance, 1 - chance)

    weights = study.propensity("arm ~ age + sex + lab", estimand=estimand)
    expected = smf.wls("y ~ arm", rows, weights=rows.iptw).fit(cov_type="HC0")
    assert_same_fit(study.glm("y ~ arm", weights=weights, cov="robust"), expected)
    means = [np.average(own.age, weights=own.iptw) for _, own in rows.groupby("arm")]
    difference = (means[1] - means[0]) / rows.groupby("arm").age.var().mean() ** 0.5
    assert weights.balance().after["age"] == pytest.approx(difference, abs=1e-8)


def test_weights_are_refused_where_their_derived_columns_mean_something_else(sites, study):
    with pytest.raises(InputError, match="other derived columns"):
        sites.study(derive={"old": "age >= 80"}).glm("y ~ arm", weights=study.propensity("arm ~ old"))


@pytest.mark.parametrize("effects", ["pooled", "fixed", "random"])
def test_each_sites_estimate_is_its_own_fit(study, pooled, effects):
    found = study.glm("died ~ old + stage", "binomial", sites=effects).by_site("old[T.True]")
    own = [logit("died ~ old + stage", rows) for _, rows in pooled.groupby("site")]
    estimates, errors = np.array([(fit.params["old[T.True]"], fit.bse["old[T.True]"]) for fit in own]).T
    np.testing.assert_allclose(found[["estimate", "std_error"]].T, [estimates, errors], 1e-7)
    assert found.q == pytest.approx(combine_effects(estimates, errors**2).q)


def test_i_squared_is_that_of_a_meta_analysis(pooled):
    pooled["y"] += 8 * (pooled.site == "west") * (pooled.arm == "drug")
    effects = Sites(pooled).study().glm("y ~ arm").by_site("arm[T.drug]")
    expected = combine_effects(effects.estimate.to_numpy(), effects.std_error.to_numpy() ** 2, method_re="dl")
    np.testing.assert_allclose([effects.i2, effects.tau2], [expected.i2, expected.tau2])


def test_a_site_that_lacks_the_reference_level_has_no_estimate(study):
    effects = study.cox("stage", "time", "event").by_site("stage[T.III]")
    assert list(effects.estimate.isna()) == [False, False, False, True]
    assert "west (the term doesn't vary there" in effects.withheld[0]


def test_leaving_out_each_site_scores_the_others_fit(study, pooled):
    scores = study.validate("died ~ age + arm", "binomial")
    for site, own in pooled.groupby("site"):
        chance = logit("died ~ age + arm", pooled[pooled.site != site]).predict(own)
        slope = logit("died ~ score", own.assign(score=np.log(chance / (1 - chance)))).params["score"]
        expected = [roc_auc_score(own.died, chance), slope, own.died.sum() / chance.sum()]
        np.testing.assert_allclose(scores.loc[site].iloc[-3:].astype(float), expected, 1e-7)


def test_copies_of_one_site_validate_a_cox_model_perfectly(pooled):
    scores = Sites(dict.fromkeys("abc", pooled)).study().validate("age + arm", time="time", event="event")
    np.testing.assert_allclose(scores[["calibration_slope", "observed_over_expected"]], 1)


def test_a_site_without_which_there_is_no_fit_says_so(pooled):
    pooled.loc[(pooled.site == "east") & (pooled.dose > 5), "stage"] = "IV"
    scores = Sites(pooled).study().validate("y ~ stage")
    assert list(scores.r_squared.isna()) == [True, False, False, False]
    assert "east (without it there is no fit" in scores.withheld[0]


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 4), st.booleans()), min_size=1, max_size=25))
def test_concordance_counts_every_comparable_pair(rows):
    wins = [
        (score > other) + (score == other) / 2
        for score, time, event in rows
        for other, later, ended in rows
        if event and (later > time or (later == time and not ended))
    ]
    found = concordance(*map(np.array, zip(*rows, strict=True)))
    np.testing.assert_allclose(found, np.mean(wins) if wins else np.nan)
