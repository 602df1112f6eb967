"""support, robust, classes, and rows that a model can't take."""

import numpy as np
import pandas as pd
import pytest
from distilling import forest_sites
from helpers import Gaussian, InMemory, product, regression_table, some_rows
from scipy.spatial.distance import cdist
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_digits
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.linear_model import BayesianRidge, LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from peerfuse import InputError, NoQuorum, Site
from peerfuse.fusion.rules.distance import distance
from peerfuse.jobs.predict.result import OUTLIER_SHARE
from peerfuse.tables.rows import Rows


def rmse(answer, table):
    return np.sqrt(np.mean((answer["mean"] - table.y) ** 2))


def test_support_beats_the_average_on_skewed_sites_with_honest_intervals():
    swarm, test = InMemory(forest_sites(True), "y"), regression_table(1000, 1)
    answer = swarm.predict(test, rule="support")
    assert rmse(answer, test) < 0.6 * rmse(swarm.predict(test, rule="mean"), test)
    assert 0.85 < np.mean((answer["lower"] < test.y) & (test.y < answer["upper"])) < 0.98


def test_distance_is_to_the_nearest_rows_on_pooled_scales_and_hides_membership():
    sites = forest_sites(True, 3)
    swarm, asked = InMemory(sites, "y"), regression_table(50, 1).drop(columns="y") + 4
    scale = pd.concat([site.train_data for site in sites.values()]).drop(columns="y").std(ddof=0)
    own = sites["s0"].train_data.drop(columns="y")
    expected = np.sort(cdist(asked / scale, own / scale), axis=1)[:, :3].mean(axis=1) / 3**0.5
    np.testing.assert_allclose(distance(swarm.sites["s0"], swarm.facts, Rows.of(asked)), expected, 1e-9)
    members, near_misses = (distance(swarm.sites["s0"], swarm.facts, Rows.of(own + shift)) for shift in (0, 0.03))
    np.testing.assert_allclose(members, near_misses, 0.3)


def test_support_takes_text_gaps_and_a_very_large_site():
    def site(town, count):
        x = np.random.default_rng(0).normal(size=count)
        data = pd.DataFrame({"x": np.where(x > 2, np.nan, x), "town": town, "y": x})
        return Site(Gaussian(len(town)), train_data=data)

    swarm = InMemory({"a": site("Ely", 300_000), "b": site("Leeds", 500)}, "y")
    asked = pd.DataFrame({"x": [0.1, np.nan, 0.1], "town": ["Ely", "Leeds", "Hull"]})
    a, b = (distance(site, swarm.facts, Rows.of(asked)) for site in swarm.sites.values())
    assert a[0] < b[0] / 10 and b[1] < a[1] / 10 and a[2] == pytest.approx(b[2], 0.01)


class Liar:
    def __init__(self, model, offset):
        self.model, self.offset, self.feature_names_in_ = model, offset, model.feature_names_in_

    def predict(self, rows, return_std=False):
        return self.model.predict(rows) + self.offset, np.full(len(rows), 0.007)


@pytest.mark.parametrize(("skewed", "limit"), [(False, 1.1), (True, 1.7)])
def test_robust_overrules_and_names_two_confident_liars(skewed, limit):
    sites, test = forest_sites(skewed), regression_table(500, 1)
    liars = {
        name: Site(Liar(sites[name].model, 5 * test.y.std()), train_data=sites[name].train_data)
        for name in ("s2", "s6")
    }
    honest = rmse(InMemory({n: s for n, s in sites.items() if n not in liars}, "y").predict(test), test)
    swarm = InMemory(sites | liars, "y")
    answer = swarm.predict(test, rule="robust")
    assert rmse(answer, test) < limit * honest < rmse(swarm.predict(test), test) / 3
    assert [name for name, (denied, claimed) in answer["overruled"].items() if denied > OUTLIER_SHARE * claimed] == [
        "s2",
        "s6",
    ]


def test_a_point_predictor_takes_its_spread_from_the_holdout_or_says_what_it_assumed():
    data = regression_table(200)
    model, rows = LinearRegression().fit(data[:100].drop(columns="y"), data.y[:100]), data[100:].drop(columns="y")
    measured = InMemory({"a": Site(model, holdout_data=data[100:])})
    spread = np.sqrt(np.mean((model.predict(rows) - data.y[100:]) ** 2))
    np.testing.assert_allclose(measured.predict(rows, rule="gpoe")["std"], spread)
    mixed = InMemory({"a": Site(model, holdout_data=data[100:]), "b": model})
    np.testing.assert_allclose(mixed.predict(rows, rule="poe")["std"], spread / 2**0.5)
    assert "no holdout_data for b" in mixed.survey.warnings[0]
    assert np.isnan(InMemory({"b": model}).predict(rows)["std"]).all()


def test_an_overconfident_gaussian_process_is_widened_to_its_holdout():
    draws = np.random.default_rng(0)
    x = draws.uniform(-1, 1, (400, 1))
    y = x[:, 0] + 0.5 * draws.normal(size=400)
    model = GaussianProcessRegressor(alpha=0.25, optimizer=None).fit(x[:200], y[:200])
    swarm = InMemory({"a": Site(model, holdout_data=(x[200:], y[200:]))})
    assert np.median(swarm.predict(x)["std"]) == pytest.approx(0.5, rel=0.25)
    assert "widened" in swarm.survey.warnings[0]


class Constant:
    def __init__(self, classes, proba=None):
        self.classes_, self.proba = classes, proba or [1 / len(classes)] * len(classes)

    def predict_proba(self, rows):
        return np.tile(self.proba, (len(rows), 1))


def test_classes_are_matched_by_label_and_an_unseen_one_is_not_vetoed():
    swarm = InMemory({"a": Constant(["cat", "dog"], [0.5, 0.5]), "b": Constant(["emu", "dog", "cat"], [0.9, 0.1, 0.0])})
    assert swarm.facts.task.classes == ("cat", "dog", "emu")
    np.testing.assert_allclose(swarm.predict(some_rows(1), rule="mean")["proba"], [[0.25, 0.3, 0.45]])
    np.testing.assert_allclose(swarm.predict(some_rows(1), rule="poe")["proba"], [[0, 0.1, 0.9]], atol=2e-4)


@pytest.mark.parametrize("other", [["ill", "well"], [1, 2], [-1, 1], [False, True]])
def test_codings_that_may_differ_need_labels(other):
    with pytest.raises(InputError, match="can't be matched with certainty"):
        InMemory({"a": Constant([0, 1]), "b": Constant(other)})
    mapped = Site(Constant(other, [0.2, 0.8]), labels={other[0]: 1, other[1]: 0})
    answer = InMemory({"a": Constant([0.0, 1.0]), "b": mapped}).predict(some_rows(1))
    np.testing.assert_allclose(answer["proba"], [[0.65, 0.35]])


def test_labels_can_merge_classes_and_listed_classes_are_enforced():
    graded = Site(Constant([0, 1, 2], [0.5, 0.3, 0.2]), labels={0: "well", 1: "ill", 2: "ill"})
    np.testing.assert_allclose(
        InMemory({"a": graded}, classes=("well", "ill")).predict(some_rows(1))["proba"], [[0.5, 0.5]]
    )
    with pytest.raises(InputError, match=r"site b has the class 'Ill'"):
        InMemory({"a": graded, "b": Constant(["Ill", "well"])}, classes=("well", "ill"))
    with pytest.raises(InputError, match="one or the other"):
        InMemory({"a": graded, "b": Gaussian(0)})


def test_sites_with_three_digits_each_recognise_all_ten():
    x, y = load_digits(return_X_y=True)
    sites = {}
    for index in range(10):
        own = ((y[:1400] - index) % 10 < 3) & (np.arange(1400) % 3 == (y[:1400] - index) % 10)
        sites[f"s{index}"] = Site(
            LogisticRegression(max_iter=500).fit(x[:1400][own], y[:1400][own]), train_data=x[:1400][own]
        )
    assert np.mean(InMemory(sites).predict(x[1400:])["proba"].argmax(axis=1) == y[1400:]) > 0.88


@pytest.mark.parametrize("with_data", [True, False])
def test_a_row_that_one_model_refuses_loses_that_vote_only(with_data):
    data = regression_table(200).assign(town=["Ely", "Hull"] * 100)
    x = data.drop(columns="y")
    strict = make_pipeline(
        make_column_transformer((OneHotEncoder(), ["town"]), remainder="passthrough"), BayesianRidge()
    )
    lenient = HistGradientBoostingRegressor(max_iter=5).fit(x[["b", "a"]], data.y)
    holdout = {"holdout_data": data} if with_data else {}
    swarm = InMemory({"strict": Site(strict.fit(x, data.y), **holdout), "lenient": Site(lenient, **holdout)}, "y")
    asked = x[:40].copy()
    asked.loc[3, "a"], asked.loc[17, "town"] = np.nan, "Oslo"
    answer = swarm.predict(asked, rule="mean")
    assert np.flatnonzero(answer["voters"] == 1).tolist() == [3, 17]
    expected = (strict.predict(x[:40]) + (alone := lenient.predict(asked[["b", "a"]]))) / 2
    np.testing.assert_allclose(answer["mean"], np.where(answer["voters"] == 1, alone, expected))


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (lambda n: 1 / 0, "raised ZeroDivisionError"),
        (lambda n: (np.full(n, np.nan), np.ones(n)), "NaN"),
        (lambda n: (np.ones(n + 1), np.ones(n + 1)), "wrong shape"),
        (lambda n: (np.ones(n), np.zeros(n)), "zero or negative spread"),
        (lambda n: (np.ones(n), -np.ones(n)), "zero or negative spread"),
        (lambda n: (["a"] * n, None), "not an array"),
    ],
)
def test_a_broken_model_costs_its_own_vote_and_is_named(answer, reason):
    class Broken:
        def predict(self, rows, return_std=False):
            return answer(len(rows))

    sites, x = {"a": Gaussian(0), "b": Gaussian(1), "c": Broken()}, some_rows()
    got = InMemory(sites, quorum=2).predict(x, rule="poe")
    np.testing.assert_allclose(got["mean"], product([Gaussian(0), Gaussian(1)], x)[0])
    assert reason in got["abstentions"]["c"].why
    with pytest.raises(NoQuorum):
        InMemory(sites, quorum=3).predict(x)
