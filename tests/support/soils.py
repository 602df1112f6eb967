"""Sites whose models predict three numbers, or three yes/no labels, and the same sites with only one of them."""

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.multiclass import OneVsRestClassifier

from peerfuse import Site

INPUTS, METALS, LABELS = ["a", "b"], ["lead", "zinc", "tin"], ["acid", "wet", "stony"]
MODELS = {
    "ridge": Ridge,
    "forest": lambda: RandomForestClassifier(5, max_depth=3, random_state=0),
    "one against the rest": lambda: OneVsRestClassifier(LogisticRegression()),
}


def samples(count, seed):
    """The metals have very different units."""
    draws = np.random.default_rng(seed)
    a, b = draws.normal(seed % 3 / 2, 1, (2, count))
    noise = draws.normal(size=(6, count))
    metals = {"lead": a + 0.3 * noise[0], "zinc": 5000 + 300 * (b + noise[1]), "tin": (a - b + noise[2]) / 1000}
    labels = {"acid": a + noise[3] > 0.5, "wet": b + noise[4] > 0, "stony": a - b + noise[5] > 0}
    return pd.DataFrame({"a": a, "b": b, **metals, **{name: flags * 1 for name, flags in labels.items()}})


def soil_sites(model, targets):
    sites = {}
    for seed in range(3):
        train, holdout = (samples(count, seed + start)[INPUTS + targets] for count, start in ((70, 0), (40, 3)))
        fitted = MODELS[model]().fit(train[INPUTS], train[targets])
        sites[f"s{seed}"] = Site(fitted, train_data=train, holdout_data=holdout)
    return sites


class OneNumber:
    feature_names_in_ = INPUTS

    def __init__(self, model, place):
        self.model, self.place = model, place

    def predict(self, rows):
        return self.model.predict(rows)[:, self.place]


class OneLabel(OneNumber):
    classes_ = (0, 1)

    def predict_proba(self, rows):
        proba = self.model.predict_proba(rows)
        if isinstance(proba, list):
            return proba[self.place]
        return np.column_stack([1 - proba[:, self.place], proba[:, self.place]])


def alone(sites, targets, target):
    kind, columns = OneLabel if target in LABELS else OneNumber, [*INPUTS, target]
    return {
        name: Site(
            kind(site.model, targets.index(target)),
            train_data=site.train_data[columns],
            holdout_data=site.holdout_data[columns],
        )
        for name, site in sites.items()
    }
