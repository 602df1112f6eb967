"""The rule `adaptive`, against its formulas and against known truths."""

import numpy as np
import pandas as pd
import pytest
from helpers import Gaussian, InMemory, regression_table, some_rows
from scipy.spatial.distance import cdist
from scipy.special import expit
from sklearn.datasets import load_digits
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor
from sklearn.tree import DecisionTreeClassifier

from peerfuse import NoQuorum, Site
from peerfuse.fusion.rules.table import RULES, choose_rule
from peerfuse.jobs.evaluate.poll import POLL_TO_EVALUATE, PollOptions
from peerfuse.tables.rows import Rows


def fitted(model, x, y, files=("train_data", "holdout_data")):
    cut = len(x) * 2 // 3
    data = {"train_data": (x[:cut], y[:cut]), "holdout_data": (x[cut:], y[cut:])}
    return Site(model.fit(x[:cut], y[:cut]), **{key: data[key] for key in files})


def rare_outcome(seed, count):
    draws = np.random.default_rng(seed)
    x = draws.normal(size=(count, 3))
    chance = expit(x[:, 0] + x[:, 1] - 3.8)
    return x, (draws.random(count) < chance).astype(int), chance


def banks(**options):
    weights = [None, "balanced", None, "balanced"]
    return {
        f"s{seed}": fitted(LogisticRegression(class_weight=weight), *rare_outcome(seed, 1500)[:2], **options)
        for seed, weight in enumerate(weights)
    }


def counts(seed, count):
    draws = np.random.default_rng(seed)
    x = draws.normal(size=(count, 2))
    return x, draws.poisson(np.exp(1.5 + x[:, 0])).astype(float)


def clinics(**options):
    return {f"s{seed}": fitted(PoissonRegressor(alpha=0), *counts(seed, 450), **options) for seed in range(4)}


def test_the_mean_is_that_of_the_formula():
    tables = [regression_table(90, seed).to_numpy() + np.array([seed, 0, 0, 0]) for seed in range(3)]
    sites = {f"s{seed}": fitted(LinearRegression(), table[:, :3], table[:, 3]) for seed, table in enumerate(tables)}
    pooled, asked = np.vstack([table[:60] for table in tables]), regression_table(20, 9).to_numpy()[:, :3]
    unit = pooled[:, :3].std(axis=0) * 3**0.5

    logs, differences, each = [], [], []
    for site in sites.values():
        x, y = site.train_data
        apart = cdist(x / unit, x / unit) + np.diag([np.inf] * len(x))
        logs += list(np.log(np.sort(apart)[:, :3].mean(axis=1)))
        differences += list((y - y[apart.argmin(axis=1)]) ** 2 / 2)
        nearest = np.maximum(np.sort(cdist(asked / unit, x / unit))[:, :3], np.quantile(apart.min(axis=1), 0.1))
        error = np.mean((site.model.predict(site.holdout_data[0]) - site.holdout_data[1]) ** 2)
        each.append((nearest.mean(axis=1), error, site.model.predict(asked)))
    knee = (0.3 + 4 * min(np.mean(differences) / pooled[:, 3].var(), 1) ** 2) * np.exp(np.mean(logs))
    weights = [1 / (d**4 + knee * d**3) / error for d, error, _ in each]

    answer = InMemory(sites).predict(asked)
    assert answer["rule"] == "adaptive"
    np.testing.assert_allclose(answer["mean"], np.average([mean for *_, mean in each], 0, weights), 1e-9)


def test_class_weights_are_undone_and_sound_models_are_left_alone():
    sites, (x, _, chance) = banks(), rare_outcome(9, 2000)
    swarm = InMemory(sites)
    assert swarm.predict(x, rule="mean")["proba"][:, 1].mean() > 3 * chance.mean()
    assert np.abs(swarm.predict(x)["proba"][:, 1] - chance).mean() < 0.2 * chance.mean()
    np.testing.assert_allclose(InMemory({"a": sites["s0"]}).predict(x)["proba"], sites["s0"].model.predict_proba(x))


@pytest.mark.parametrize("files", [("train_data", "holdout_data"), ("holdout_data",)], ids=str)
def test_intervals_follow_the_row_and_stay_inside_the_range(files):
    x, y = counts(9, 2000)
    answer = InMemory(clinics(files=files), target_range=(0, np.inf)).predict(x)
    held = pd.Series((answer["lower"] <= y) & (y <= answer["upper"])).groupby(pd.qcut(answer["mean"], 4), observed=True)
    assert held.mean().between(0.86, 0.98).all()
    assert answer["lower"].min() == 0


@pytest.mark.parametrize("how", [*({"rule": rule.name} for rule in RULES), {"solver": "cigar"}], ids=str)
def test_every_rule_keeps_to_the_range(how):
    sites, x = (
        {f"s{number}": Site(Gaussian(number), train_data=some_rows(20)) for number in range(3)},
        some_rows(50) * 3,
    )
    free, kept = (InMemory(sites, target_range=bounds).predict(x, **how) for bounds in (None, (-1, 0.5)))
    np.testing.assert_allclose(kept["mean"], np.clip(free["mean"], -1, 0.5))
    assert kept["lower"].min() == -1 and kept["upper"].max() == 0.5
    assert (free["mean"] != kept["mean"]).any()


@pytest.mark.parametrize("rule", ["adaptive", "support"])
def test_two_sites_left_under_masks_lack_a_quorum_whatever_the_rule(rule):
    left = dict(list(clinics().items())[:2])
    with pytest.raises(NoQuorum, match="2 of the 3 sites"):
        InMemory(left, masked=True).predict(np.zeros((1, 2)), rule=rule)


@pytest.mark.parametrize("files", [("train_data", "holdout_data"), ("holdout_data",)], ids=str)
@pytest.mark.parametrize(("make", "width"), [(banks, 3), (clinics, 2)])
def test_masks_and_polled_ballots_give_the_live_answer(make, width, files):
    sites, x = make(files=files), np.random.default_rng(0).normal(size=(30, width))
    swarm = InMemory(sites)
    ballots = swarm.ask(POLL_TO_EVALUATE, PollOptions(rows=Rows.of(x))).by_site
    polled = choose_rule("auto", swarm.facts).fuse(ballots, swarm.facts)
    live, masked = swarm.predict(x), InMemory(sites, masked=True).predict(x)
    for name, values in vars(polled).items():
        if values is not None:
            np.testing.assert_allclose(live[name], values, 1e-9)
            np.testing.assert_allclose(masked[name], values, 1e-9)


@pytest.mark.parametrize("files", [("train_data", "holdout_data"), ()], ids=str)
def test_a_site_that_knows_two_easy_classes_does_not_take_over(files):
    x, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(y))
    x, y = x[order], y[order]
    sites = {f"s{i}": fitted(LogisticRegression(max_iter=300), x[i:600:3], y[i:600:3], files) for i in range(3)}
    easy = np.flatnonzero(y[600:1300] < 2) + 600
    with_it = sites | {"easy": fitted(LogisticRegression(max_iter=300), x[easy], y[easy], files)}

    def wrong(sites, rule):
        return np.mean(InMemory(sites).predict(x[1300:], rule=rule)["proba"].argmax(axis=1) != y[1300:])

    assert wrong(with_it, "auto") < wrong(sites, "auto") + 0.01
    assert wrong(with_it, "auto") < wrong(with_it, "support" if files else "mean")


def test_a_classifier_that_is_sure_and_wrong_on_its_holdout_loses_its_say():
    x = np.random.default_rng(0).normal(size=(400, 2))
    y = (x[:, 0] > 0).astype(int)
    sound = fitted(LogisticRegression(), x, y)
    swapped = Site(LogisticRegression().fit(x, 1 - y), train_data=sound.train_data, holdout_data=sound.holdout_data)
    answer = InMemory({"sound": sound, "swapped": swapped}).predict(x)
    np.testing.assert_allclose(answer["proba"], sound.model.predict_proba(x), atol=0.002)


def test_without_train_data_any_number_of_sites_that_never_saw_a_class_cannot_outvote_it():
    def knowing(classes):
        return DecisionTreeClassifier().fit([[{"a": 0, "b": 5, "c": 20}[name]] for name in classes], list(classes))

    swarm = InMemory({"all": knowing("abc")} | {f"s{index}": knowing("ac") for index in range(9)})
    assert swarm.predict([[0.0], [5.0], [20.0]])["proba"].argmax(axis=1).tolist() == [0, 1, 2]
