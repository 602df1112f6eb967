"""Several targets on real agents, under masks. `python benchmarks/several_targets.py DATA_DIR [yeast] [jura]`.

Five sites share the training rows at random, and each keeps a fifth of its rows as a holdout. The pooled models are
fitted to all those rows, and to the training rows alone, from which `distill` learns. The loss is the mean over the
targets of the log loss, or of the RMSE over the target's spread.
"""

import sys
import time
import warnings
from pathlib import Path

from common import report  # isort: skip  (it limits the threads before numpy starts them)
import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import log_loss
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import peerfuse
from peerfuse.agents.simulation.in_memory import InMemorySwarm
from peerfuse.experts.site import load_site
from peerfuse.jobs.predict.job import PREDICT
from peerfuse.jobs.predict.options import PredictOptions
from peerfuse.tables.rows import Rows

SITES = 5
SPLITS = {"yeast": 1, "jura": 5}  # yeast comes with its own, and one of jura's has only 108 rows to test on
TARGETS = {"yeast": [f"Class{number}" for number in range(1, 15)], "jura": ["Cd", "Co", "Cu"]}
MODELS = {  # the sites have the first
    "yeast": {
        "logistic": make_pipeline(StandardScaler(), OneVsRestClassifier(LogisticRegression(C=0.01))),
        "forest": RandomForestClassifier(200, min_samples_leaf=3, random_state=0),
        "boosting": MultiOutputClassifier(HistGradientBoostingClassifier(max_iter=40, max_depth=3, max_bins=32)),
    },
    "jura": {
        "ridge": make_pipeline(StandardScaler(), MultiOutputRegressor(RidgeCV(np.logspace(-2, 3)))),
        "forest": MultiOutputRegressor(RandomForestRegressor(200, random_state=0)),
        "boosting": MultiOutputRegressor(HistGradientBoostingRegressor()),
    },
}


def outputs(model, rows):
    """[rows, targets]: the numbers, or each label's probability of yes."""
    if not hasattr(model, "classes_"):
        return model.predict(rows)
    proba = model.predict_proba(rows)
    return np.column_stack([own[:, 1] for own in proba]) if isinstance(proba, list) else proba


def loss(said, truth):
    if truth.isin([0, 1]).all(axis=None):
        return np.mean([log_loss(truth[name], said[:, place]) for place, name in enumerate(truth)])
    return np.mean(np.sqrt(((said - truth) ** 2).mean()) / truth.std())


class OneOutput:
    """A site's model, as a model of one of its targets."""

    def __init__(self, model, place):
        self.model, self.place, self.feature_names_in_ = model, place, model.feature_names_in_
        if hasattr(model, "classes_"):
            self.classes_, self.predict_proba = (0, 1), self._no_and_yes

    def _no_and_yes(self, rows):
        yes = outputs(self.model, rows)[:, self.place]
        return np.column_stack([1 - yes, yes])

    def predict(self, rows):
        return self.model.predict(rows)[:, self.place]


def alone(sites, targets, place, rows):
    """The answer of a masked swarm that has only that target. It runs in memory."""
    others, loaded = [name for name in targets if name != targets[place]], {}
    for name, site in sites.items():
        data = {key: getattr(site, key).drop(columns=others) for key in ("train_data", "holdout_data")}
        loaded[name] = load_site(name, peerfuse.Site(OneOutput(site.model, place), **data), targets[place])
    swarm = InMemorySwarm(loaded, masked=True)
    return swarm.ask(PREDICT, PredictOptions(rows=Rows.of(rows))).said.outputs[:, -1]


def measure(name, table, seed):
    """Each contender's loss."""
    targets, table = TARGETS[name], table.sample(frac=1, random_state=seed)
    is_test = table.pop("split") == "test" if "split" in table else np.arange(len(table)) < 0.3 * len(table)
    train, rows, truth = table[~is_test], table[is_test].drop(columns=targets), table[is_test][targets]

    sites = {}
    for number in range(SITES):
        own = train[number::SITES]
        holdout, own = own[: len(own) // 5], own[len(own) // 5 :]
        model = clone(next(iter(MODELS[name].values()))).fit(own[rows.columns], own[targets])
        sites[f"s{number}"] = peerfuse.Site(model, train_data=own, holdout_data=holdout)

    with peerfuse.LocalSwarm(sites, target=targets, masked=True, deadline=600) as swarm:
        result, began = swarm.predict(rows), time.perf_counter()
        distilled = swarm.distill(use_labels=True)
    report(f"{name}: distilling", time.perf_counter() - began, "s")
    live, said = result.prediction, distilled.predict(rows)
    if result.proba is not None:
        live, said = result.proba, distilled.predict_proba(rows)

    gap = max(np.abs(alone(sites, targets, place, rows) - live[:, place]).max() for place in range(len(targets)))
    print(f"{name}: the live answer differs from that of a swarm for one target by {gap:.1e} at most")
    pools = {"all rows": train, "training rows": pd.concat(site.train_data for site in sites.values())}
    losses = {
        f"{kind} on {which}": loss(outputs(clone(model).fit(pool[rows.columns], pool[targets]), rows), truth)
        for which, pool in pools.items()
        for kind, model in MODELS[name].items()
    }
    return losses | {"live": loss(live, truth), "distilled": loss(said, truth)}


if __name__ == "__main__":
    warnings.simplefilter("ignore", peerfuse.PeerfuseWarning)
    for name in sys.argv[2:] or TARGETS:
        table = pd.read_csv(Path(sys.argv[1], f"{name}.csv"))
        losses = pd.DataFrame(measure(name, table, seed) for seed in range(SPLITS[name])).mean()
        for what, own in losses.items():
            print(f"{name}: {what:<28}{own:.4f}")
