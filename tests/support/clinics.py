"""Sites with a rare outcome whose true probability is known."""

import numpy as np
import pandas as pd

import peerfuse


def risk(rows):
    return 1 / (1 + np.exp(3 - 1.5 * rows.a.to_numpy() - rows.b.to_numpy()))


def patients(count, seed):
    draws = np.random.default_rng(seed)
    rows = pd.DataFrame(draws.normal(size=(count, 3)), columns=["a", "b", "c"])
    return rows.assign(y=np.where(draws.uniform(size=count) < risk(rows), "ill", "well"))


class Clinic:
    """Its log-odds are the true ones, with `bias` added and an error of `slope` times the useless column."""

    feature_names_in_ = ("a", "b", "c")
    classes_ = ("ill", "well")

    def __init__(self, slope, bias=0.0):
        self.slope, self.bias = slope, bias

    def predict_proba(self, rows):
        odds = risk(rows) / (1 - risk(rows)) * np.exp(self.bias + self.slope * rows.c.to_numpy())
        return np.column_stack([odds, np.ones(len(rows))]) / (1 + odds[:, None])


def clinics(slopes=(1.2, -1.2, 1.0, -1.0), bias=0.0, holdout_rows=300, **settings):
    """`settings` has the further keywords of some sites, by name."""
    sites = {}
    for number, slope in enumerate(slopes):
        data = {"train_data": patients(100, number), "holdout_data": patients(holdout_rows, 10 + number)}
        sites[f"s{number}"] = peerfuse.Site(Clinic(slope, bias), **data | settings.get(f"s{number}", {}))
    return sites
