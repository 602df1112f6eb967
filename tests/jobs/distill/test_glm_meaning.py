"""A glm changes no value on a guess, counts its rows, and says what its estimates are of."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from distilling import distil
from lending import dealt, description, glm, lending

from peerfuse import InputError, PeerfuseWarning


def trial(count=300):
    draws = np.random.default_rng(0)
    table = pd.DataFrame({"age": draws.uniform(20, 80, count), "arm": draws.choice(["placebo", "drug"], count)})
    return table.assign(y=table.age / 10 - (table.arm == "drug") + draws.normal(size=count))


def slope(table):
    return smf.ols("y ~ age + arm", table).fit().params["age"]


def genotypes():
    table = trial().assign(arm=np.random.default_rng(1).choice(["AA", "Aa", "aa"], 300))
    return table.assign(y=table.y + table.arm.map({"AA": 0, "Aa": 2, "aa": 5}))


def test_spellings_that_a_site_tells_apart_stay_apart_with_a_warning():
    swarm = lending(dealt(genotypes()))
    np.testing.assert_allclose(
        glm(swarm).predict(genotypes()), smf.ols("y ~ age + arm", genotypes()).fit().fittedvalues
    )
    assert set(description(swarm).shares["arm"]) == {"AA", "Aa", "aa"}
    assert "`categories`" in swarm.survey.warnings[0]
    assert not lending(dealt(genotypes()), categories={"arm": ["AA", "Aa", "aa"]}).survey.warnings


def test_a_linear_surrogate_keeps_them_apart_too():
    model = distil(lending(dealt(genotypes())), "linear", use_labels=True)
    assert np.diff(model.predict(pd.DataFrame({"age": 50, "arm": ["AA", "aa"]}))) == pytest.approx(5, abs=0.7)


def test_a_rare_spelling_is_not_taken_for_a_common_one_beside_it():
    table = trial()
    table.loc[:1, "arm"] = "Drug"
    model = glm(lending(dealt(table)))
    assert model.info["details"]["row_count"]["left_out"] == {"a category of under 5 people in arm": None}
    assert np.isnan(model.predict(table[:1]))


def test_sites_that_each_have_their_own_spelling_share_a_category():
    tables = dealt(trial())
    tables[0] = tables[0].assign(arm=tables[0].arm.str.upper())
    swarm = lending(tables)
    assert glm(swarm).summary().estimate["age"] == pytest.approx(slope(trial()))
    assert description(swarm).shares["arm"] == pytest.approx(trial().arm.value_counts(normalize=True).to_dict())


@pytest.mark.parametrize("by_setting", [True, False])
def test_the_first_declared_level_is_the_reference(by_setting):
    order = ["placebo", "drug"]
    table = trial() if by_setting else trial().assign(arm=lambda own: pd.Categorical(own.arm, order))
    summary = glm(lending(dealt(table), categories={"arm": order} if by_setting else None)).summary()
    central = smf.ols("y ~ age + C(arm, Treatment('placebo'))", trial()).fit()
    assert summary.estimate["arm=drug"] == pytest.approx(central.params.iloc[1])
    assert summary.attrs["references"] == {"arm": "placebo"}


def outcomes():
    return trial().assign(y=lambda own: np.where(own.y > 5, "ill", "well"))


def test_positive_chooses_the_event_and_changes_no_prediction():
    swarm = lending(dealt(outcomes()))
    of_ill = glm(swarm, positive="ill")
    with pytest.warns(PeerfuseWarning, match="the event 'well'"):
        of_well = glm(swarm)
    central = smf.logit("ill ~ age + arm", outcomes().assign(ill=1 * (outcomes().y == "ill"))).fit(disp=0)

    assert of_ill.summary().odds_ratio["age"] == pytest.approx(np.exp(central.params["age"]))
    assert [model.summary().attrs["event"] for model in (of_ill, of_well)] == ["ill", "well"]
    np.testing.assert_allclose(of_ill.predict_proba(outcomes())[:, 0], central.predict(), 1e-6)
    np.testing.assert_allclose(of_well.predict_proba(outcomes())[:, 0], central.predict(), 1e-6)
    with pytest.raises(InputError, match="the classes are ill and well"):
        glm(swarm, positive="dead")


def test_poisson_on_zeros_and_ones_gives_a_risk_ratio():
    table = trial().assign(y=lambda own: 1 * (own.y > 5)).drop(columns="age")
    risk = table.groupby("arm").y.mean()
    summary = glm(lending(dealt(table)), family="poisson").summary()
    assert summary.rate_ratio["arm=placebo"] == pytest.approx(risk["placebo"] / risk["drug"])


def test_counts_that_vary_more_than_a_poisson_s_are_reported():
    table = trial().assign(y=np.random.default_rng(0).negative_binomial(1, 0.11, 300))
    central = smf.glm("y ~ age + arm", table, family=sm.families.Poisson()).fit()
    with pytest.warns(PeerfuseWarning, match=f"{central.pearson_chi2 / central.df_resid:.3g} times as much"):
        glm(lending(dealt(table)), family="poisson")


def test_rows_with_no_target_are_counted_and_na_values_reach_the_target():
    table = trial()
    table.loc[:29, "y"], table.loc[30:59, "y"], table.loc[50:69, "age"] = np.nan, -9, np.nan
    swarm = lending(dealt(table), na_values={"y": [-9]})
    model = glm(swarm)

    assert model.summary().estimate["age"] == pytest.approx(slope(table[70:]))
    assert model.info["details"]["row_count"] == {"had": 300, "left_out": {"no target": 60, "a gap in age": 10}}
    assert description(swarm).gaps.to_dict() == {"age": 20, "arm": 0, "y": 60}


@pytest.mark.parametrize("column", ["age", "y"])
def test_a_suspected_fill_value_is_a_gap_in_no_job_until_the_site_settles_it(column):
    table = trial()
    table.loc[[0, 3, 6], column] = 999999
    swarm = lending(dealt(table))
    with pytest.raises(InputError, match=r"site s0: .*`na_values`"):
        glm(swarm)
    assert description(swarm).gaps[column] == 0
    assert list(description(swarm).out_of_line[column]) == ["s0"]

    listed, vouched_for = (lending(dealt(table), na_values={column: values}) for values in ([999999], []))
    assert glm(listed).summary().estimate["age"] == pytest.approx(slope(table.drop([0, 3, 6])))
    assert glm(vouched_for).summary().estimate["age"] == pytest.approx(slope(table))
    assert not vouched_for.survey.warnings


def test_a_common_round_value_is_a_value():
    table = trial().assign(age=np.random.default_rng(0).choice([5, 10, 20, 1000], 300, p=[0.4, 0.3, 0.2, 0.1]))
    swarm = lending(dealt(table))
    assert description(swarm)["mean"]["age"] == pytest.approx(table.age.mean())
    assert glm(swarm).summary().estimate["age"] == pytest.approx(slope(table))
    assert not swarm.survey.warnings


def test_a_column_that_one_site_lacks_is_refused_and_one_that_only_it_has_is_not():
    first, *others = dealt(trial())
    with pytest.raises(InputError, match="site s0 has no column 'age'"):
        glm(lending([first.drop(columns="age"), *others]))
    assert glm(lending([first.assign(bed=1), *others])).summary().estimate["age"] == pytest.approx(slope(trial()))


def test_dates_that_one_site_has_as_numbers_are_refused():
    tables = dealt(trial().assign(seen=pd.date_range("2024-01-01", periods=300)))
    with pytest.raises(InputError, match="but not at site s2"):
        glm(lending([*tables[:2], tables[2].assign(seen=range(45000, 45100))]))


def test_fit_says_that_it_changes_nothing():
    model = glm(lending(dealt(trial())))
    with pytest.warns(PeerfuseWarning, match="changes nothing"):
        model.fit(trial(), trial().y)
