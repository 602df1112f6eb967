"""What rests on too few people is refused or withheld."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from trials import Sites, trial

from peerfuse.agents.simulation.in_memory import InMemorySwarm
from peerfuse.errors import InputError, NoQuorum

SECRET = 187.2531


@pytest.fixture(scope="module")
def numbered():
    frame = trial(300)
    return Sites(frame.assign(n=frame.index))


@pytest.mark.parametrize(
    "where", [["n == 17"], ["n < 4"], ["n != 17"], ["age > 60", "n != 2 and n != 17"], ["n != 17", "age > 0"]]
)
def test_a_cohort_of_a_few_or_of_all_but_a_few_releases_nothing(numbered, where):
    study = numbered.study(where=where)
    for ask in (study.flow, study.describe, lambda: study.glm("y ~ 1"), lambda: study.kaplan_meier("time", "event")):
        with pytest.raises(InputError, match="too few people"):
            ask()


def test_a_criterion_that_removes_a_few_is_counted_with_the_next(numbered):
    flow, rows = numbered.study(where=["n != 17", "age > 60"]).flow(), trial(300).drop(17)
    assert list(flow["rows"].fillna(-1)) == [300, -1, (rows.age > 60).sum()]
    assert list(flow["excluded"].fillna(-1))[1:] == [-1, 300 - (rows.age > 60).sum()]


@pytest.mark.parametrize(
    ("formula", "keywords"),
    [
        ("y ~ I(n == 17)", {}),
        ("y ~ I(n >= 4)", {}),
        ("y ~ I(age * (n < 4))", {}),
        ("y ~ I(5 + (n < 4))", {}),
        ("y ~ I(n < 100) * I(n > 97)", {}),
        ("y ~ age:I(n < 100):I((n > 97) * 1)", {}),
        ("y ~ age + I(age + (n < 3) / 100)", {}),
        ("y ~ exp(-(n - 17) ** 2)", {}),
        ("y ~ bs(n, knots=[2.5], degree=1, lower_bound=0, upper_bound=299)", {}),
        ("I(y * (n == 17)) ~ 1", {}),
        ("I(age + y * (n == 17) / 100) ~ age", {}),
        ("I(n < 3) ~ age", {"family": "binomial"}),
        ("y ~ age", {"weights": "1 + 1e6 * (n == 17)"}),
        ("y ~ age", {"weights": "2 + (n == 17)"}),
        ("y ~ age", {"weights": "w * (n != 17)"}),
        ("visits ~ age", {"family": "poisson", "offset": "3 + (n == 17)"}),
    ],
)
def test_a_term_an_outcome_or_a_weight_that_rests_on_a_few_releases_nothing(numbered, formula, keywords):
    with pytest.raises(InputError, match="too few people"):
        numbered.study().glm(formula, **keywords)


def test_the_same_holds_for_cox_models_and_curves(numbered):
    study = numbered.study()
    for ask in (
        lambda: study.cox("age", "time", "n < 3"),
        lambda: study.cox("age + I(5 + (n < 3))", "time", "event", penalty=100),
        lambda: study.cox("age", "time", "event", strata="ifelse(n < 8, 0, n)"),
        lambda: study.kaplan_meier("time", "event", by="n < 3"),
        lambda: study.kaplan_meier("time", "event", weights="w + 1e4 * (n == 17)"),
        lambda: study.cumulative_incidence("time", "ifelse(n == 17, 3, cause)"),
    ):
        with pytest.raises(InputError, match="too few people"):
            ask()


def test_an_expression_cannot_drop_one_person_by_making_a_gap(numbered):
    with pytest.raises(InputError, match="no finite value"):
        numbered.study().glm("y ~ I(age + 0 / (n - 17))")


def test_people_are_counted_and_not_rows():
    frame = trial(300).assign(
        id=lambda own: own.index // 10, site=lambda own: own.index // 100, n=lambda own: own.index
    )
    study = Sites(frame, person="id").study()
    with pytest.raises(InputError, match="too few people"):
        study.glm("y ~ I(n < 40)")
    with pytest.raises(InputError, match="it is the `person`"):
        study.glm("y ~ id")
    steps = study.kaplan_meier("n", "age > 0").table
    assert steps.events.min() > 40


def test_the_largest_min_count_holds():
    sites = Sites(trial(300).assign(n=lambda own: own.index)[["site", "n", "y", "exact", "event"]])
    strict = replace(sites.swarm.sites["south"], min_count=11)
    sites.swarm = InMemorySwarm(sites.swarm.sites | {"south": strict}, masked=True)
    study = sites.study()
    with pytest.raises(InputError, match="fewer than 11"):
        study.glm("y ~ I(n < 10)")
    assert study.kaplan_meier("exact", "event").table.events.min() >= 11


def test_a_small_cell_is_withheld_with_enough_others_to_hide_it():
    frame = trial(300)
    frame.loc[frame.index[frame.arm == "drug"][:2], "stage"] = "IV"
    frame.loc[frame.index[frame.arm == "control"][:9], "stage"] = "IV"
    frame.loc[0, "age"] = np.nan
    table = (
        Sites(frame.assign(flag=frame.index == 5).astype({"flag": int}))
        .study()
        .describe("arm", ["stage", "age", "flag"])
    )
    assert list(table[table.column == "stage"].groupby("group")["count"].count()) == [2, 2]
    assert table[table.column == "age"][["count", "gaps"]].isna().all(axis=None)
    assert table[table.column == "flag"]["mean"].fillna(0).eq(0).all()
    assert table.withheld == [f"some figures of {name}" for name in ("stage", "age", "flag")]


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_one_persons_values_are_in_no_outcome_or_error(seed):
    frame = trial(300, seed).assign(rare=0.0, note="none", gap=1.0)
    person = np.random.default_rng(seed).integers(len(frame))
    frame.loc[person, ["rare", "note", "gap", "exact", "event", "age"]] = SECRET, "zebra", np.nan, SECRET, 1, SECRET
    sites = Sites(frame)
    study, said = sites.study(), []
    for ask in (
        lambda: study.describe(columns=["rare", "note", "gap", "exact", "age"]),
        lambda: study.glm("y ~ note"),
        lambda: study.glm("rare ~ 1"),
        lambda: study.glm("y ~ bs(age, df=3)"),
        lambda: study.glm("y ~ cr(age, df=3) + I(gap * dose)"),
        lambda: study.cox("arm", "exact", "event").by_site("arm[T.drug]"),
        lambda: study.kaplan_meier("exact", "event"),
        lambda: study.propensity("arm ~ rare"),
    ):
        try:
            said.append(repr(ask()))
        except InputError as error:
            said.append(str(error))
    with np.printoptions(threshold=10**6, suppress=True):
        everything = " ".join([*said, *map(repr, sites.outcomes)])
    for secret in ("187.2", "zebra", "a gap in gap", f"{SECRET / len(frame):.5f}"):
        assert secret not in everything
    assert sites.outcomes[-1].curves[0].times.max() < 100


def test_single_sites_are_shown_only_where_they_allow_it():
    frame = trial(300).assign(centre=lambda own: own.site)
    sites = Sites(frame, allow=["study"])
    fit = sites.study().glm("y ~ age", sites="fixed")
    for ask in (
        lambda: fit.by_site("age"),
        lambda: sites.study().validate("y ~ age"),
        lambda: sites.study().describe(by="centre"),
        lambda: sites.study().kaplan_meier("time", "event", by="centre"),
    ):
        with pytest.raises(InputError, match="by_site"):
            ask()
    with pytest.raises(InputError, match="masks need rows at 3 sites"):
        sites.study(where="centre == 'east'").glm("y ~ age")


def test_a_small_site_shows_no_figure_and_no_size():
    frame = trial(300)
    frame = pd.concat([frame[frame.site != "east"], frame[frame.site == "east"][:3]])
    study = Sites(frame).study()
    for table in (study.glm("y ~ age").by_site("age"), study.validate("y ~ age")):
        assert table.loc["east"].isna().all()
        assert table["rows"].count() < 3  # or the rest would give its size


def test_a_site_takes_part_only_if_it_allows_studies():
    with pytest.raises(NoQuorum) as refusal:
        Sites(trial(100), allow=["describe"]).study().flow()
    assert set(refusal.value.missing.values()) == {"it doesn't allow study"}
