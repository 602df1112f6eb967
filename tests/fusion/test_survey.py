"""Sites that don't fit the others, fill values, and sites that only lend rows."""

import numpy as np
import pandas as pd
import pytest
from helpers import Gaussian, InMemory, some_rows
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsRegressor

from peerfuse import InputError, Site

EITHER_WAY = pytest.mark.parametrize("masked", [False, True])
INPUTS = ["mass", "heat", "age"]


def people(seed, count=150, age=50):
    draws = np.random.default_rng(seed)
    table = pd.DataFrame(draws.normal([75, 20, age], [14, 7, 8], (count, 3)), columns=INPUTS)
    return table.assign(y=1000 + 20 * table.mass + 30 * table.age + draws.normal(0, 100, count))


def regressor(table, **settings):
    train, holdout = table[:100], table[100:]
    return Site(LinearRegression().fit(train[INPUTS], train.y), train_data=train, holdout_data=holdout, **settings)


def classifier(table, names=(0, 1), **settings):
    table = table.assign(y=np.array(names)[(table.y > 4000).astype(int)])
    return Site(LogisticRegression().fit(table[INPUTS], table.y), train_data=table, **settings)


def swarm_of(tables, **settings):
    return InMemory({f"s{index}": regressor(table) for index, table in enumerate(tables)}, "y", **settings)


ASKED = people(99, 8)[INPUTS]


@EITHER_WAY
@pytest.mark.parametrize(
    ("column", "convert"),
    [
        ("mass", lambda kg: kg * 1000),
        ("mass", lambda kg: kg / 1000),
        ("mass", lambda kg: kg * 2.2046),
        ("heat", lambda celsius: celsius * 1.8 + 32),
        ("heat", lambda celsius: celsius + 273.15),
        ("age", lambda age: (age - 50) / 8),
    ],
)
@pytest.mark.parametrize(("sites", "odd"), [(3, [1]), (7, [2, 5])])
def test_another_unit_is_named_by_site_and_column(sites, odd, column, convert, masked):
    tables = [people(seed) for seed in range(sites)]
    for index in odd:
        tables[index][column] = convert(tables[index][column])
    survey = swarm_of(tables, masked=masked).survey
    assert [text.split("' ")[0] for text in survey.warnings] == [f"site s{i}: its column '{column}" for i in odd]
    assert not survey.facts.excluded


@pytest.mark.parametrize("ages", [(20, 50, 80), (20, 25, 80), (10, 100, 190, 280, 370), (50, 50)])
def test_populations_that_differ_raise_nothing(ages):
    assert swarm_of([people(seed, age=age) for seed, age in enumerate(ages)]).survey.warnings == ()


def test_targets_that_grow_from_site_to_site_keep_their_votes():
    tables = [people(seed) for seed in range(5)]
    assert not swarm_of([table.assign(y=table.y * 6**seed) for seed, table in enumerate(tables)]).facts.excluded


@EITHER_WAY
@pytest.mark.parametrize("convert", [np.log, lambda y: y * 100, lambda y: y / 12, lambda y: y + 1e5])
def test_a_target_on_another_scale_leaves_the_swarm_as_if_the_site_were_away(convert, masked):
    tables = [people(seed) for seed in range(4)]
    swarm = swarm_of([*tables[:3], tables[3].assign(y=convert(tables[3].y))], masked=masked)
    answer, without = swarm.predict(ASKED), swarm_of(tables[:3]).predict(ASKED)

    assert "on another scale" in answer["abstentions"]["s3"].why
    assert len(swarm.survey.warnings) == 1 and "site s3 is left out" in swarm.survey.warnings[0]
    np.testing.assert_allclose([answer["mean"], answer["std"]], [without["mean"], without["std"]])


def test_of_two_sites_neither_is_left_out_but_both_are_warned():
    survey = swarm_of([people(0), people(1).eval("y = y * 1000")]).survey
    assert not survey.facts.excluded
    assert ["its target is about" in text for text in survey.warnings] == [True, True]


@pytest.mark.slow
@EITHER_WAY
@pytest.mark.parametrize("fill", [999999, -99999, 1e20, 3.21e9, 1e300])
@pytest.mark.parametrize("rows", [1, 30, 100])
def test_a_fill_value_upsets_no_scale_that_the_rules_go_by(rows, fill, masked):
    def swarm(value):
        sites = {f"s{seed}": regressor(people(seed, age=30 + 20 * seed)) for seed in range(3)}
        spoilt = sites["s0"].train_data.copy()
        spoilt.loc[: rows - 1, "mass"] = value
        spoilt.loc[0, "y"] = value
        spoilt.loc[0, INPUTS] = np.nan, 20, 30
        sites["s0"] = Site(sites["s0"].model, train_data=spoilt, holdout_data=sites["s0"].holdout_data)
        return InMemory(sites, "y", masked=masked)

    filled, gapped = swarm(fill), swarm(np.nan)
    assert filled.facts.task.scale == pytest.approx(gapped.facts.task.scale)
    if rows < 100 or fill != 3.21e9:  # a whole column of one unusual value may be true
        np.testing.assert_allclose(filled.facts.scales, gapped.facts.scales, 0.01)
        np.testing.assert_allclose(filled.predict(ASKED)["mean"], gapped.predict(ASKED)["mean"], 1e-3)


def test_long_tails_and_sparse_columns_hold_no_fill_values():
    draws = np.random.default_rng(0)
    tables = [people(seed).assign(mass=draws.lognormal(0, 2, 150), heat=0.0) for seed in range(6)]
    tables[0].loc[:4, "heat"] = 1000.0
    swarm = swarm_of(tables)
    np.testing.assert_allclose(swarm.facts.scales, pd.concat(table[:100] for table in tables)[INPUTS].std(ddof=0))
    assert swarm.survey.warnings == ()


def test_a_holdout_that_the_model_has_seen_is_noticed():
    table = people(0)
    leaky = Site(KNeighborsRegressor(1).fit(table[INPUTS], table.y), train_data=table[:100], holdout_data=table[100:])
    survey = InMemory({"leaky": leaky, "a": regressor(people(1)), "b": regressor(people(2))}, "y").survey
    assert len(survey.warnings) == 1 and survey.warnings[0].startswith("site leaky: its holdout errors are far smaller")


class TooSure(Gaussian):
    def predict(self, rows, return_std=False):
        mean, std = super().predict(rows, True)
        return mean, std * 1e-6


@EITHER_WAY
def test_a_tiny_claimed_spread_is_named_with_the_answer(masked):
    sound = {f"s{number}": Gaussian(number) for number in range(3)}
    assert InMemory(sound, masked=masked).predict(some_rows())["warnings"] == ()
    (warning,) = InMemory(sound | {"sure": TooSure(3)}, masked=masked).predict(some_rows())["warnings"]
    assert warning.startswith("site sure claims a spread")


@pytest.mark.parametrize(("usual", "odd"), [(regressor, classifier), (classifier, regressor)])
def test_the_other_kind_of_model_loses_only_its_own_vote(usual, odd):
    sites = {"a": usual(people(0)), "b": usual(people(1))}
    answer, without = (InMemory(each, "y").predict(ASKED) for each in (sites | {"odd": odd(people(2))}, sites))
    assert "but the swarm predicts" in answer["abstentions"]["odd"].why
    np.testing.assert_allclose(*(each.get("mean", each.get("proba")) for each in (answer, without)))

    with pytest.raises(InputError, match="one or the other"):
        InMemory({"a": sites["a"], "odd": odd(people(2))}, "y")
    silent = {name: odd(people(2), allow=["evaluate"]) for name in "xy"}
    assert set(InMemory({"a": sites["a"]} | silent, "y").facts.excluded) == {"x", "y"}


@pytest.mark.parametrize("listed", [None, ("0", "1")])
def test_a_minority_with_other_labels_is_left_out(listed):
    sites = {"a": classifier(people(0), ("no", "yes")), "b": classifier(people(1)), "c": classifier(people(2))}
    facts = InMemory(sites, "y", classes=listed).facts
    assert facts.task.classes == ("0", "1") and "`labels`" in facts.excluded["a"]


def lender(y):
    return Site(None, train_data=people(5, 60).assign(y=np.resize(y, 60)))


def test_a_lender_s_numbers_are_classes_if_the_swarm_has_classes():
    sites = {"a": classifier(people(0)), "codes": lender([0, 1, 2]), "amounts": lender([0.5, 1.25])}
    swarm = InMemory(sites, "y")
    assert swarm.facts.task.classes == ("0", "1", "2") and list(swarm.facts.excluded) == ["amounts"]
    assert swarm.facts.task.places(swarm.sites["codes"].train.y[:3]).tolist() == [0, 1, 2]
    np.testing.assert_allclose(swarm.predict(ASKED)["proba"][:, :2], sites["a"].model.predict_proba(ASKED))


@pytest.mark.parametrize(
    ("y", "listed", "task", "warned"),
    [
        ([0, 1], None, "classification", True),
        ([1, 2, 3], None, "regression", True),
        ([1, 2, 3], ("1", "2", "3"), "classification", False),
        ([0.5, 2.5], None, "regression", False),
        (["ill", "well"], None, "classification", False),
    ],
)
def test_with_no_model_anywhere_the_task_is_stated(y, listed, task, warned):
    survey = InMemory({name: lender(y) for name in "abc"}, "y", classes=listed, masked=True).survey
    assert survey.facts.task.name == task
    assert any("no site has a model" in text for text in survey.warnings) == warned


@pytest.mark.slow
def test_thousands_of_columns_and_classes():
    draws = np.random.default_rng(0)

    class Many:
        classes_ = np.arange(3000)

        def predict_proba(self, rows):
            return np.full((len(rows), 3000), 1 / 3000)

    sites = {name: Site(Many(), train_data=(draws.normal(size=(12, 1500)), np.arange(12))) for name in "abc"}
    swarm = InMemory(sites, masked=True)
    np.testing.assert_allclose(swarm.predict(draws.normal(size=(1, 1500)))["proba"], 1 / 3000)
    assert swarm.survey.warnings == ()
