"""The set-up of Hoang et al. §6: experts trained on small, disjoint samples of one table."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.linear_model import BayesianRidge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from peerfuse._types import Array
from peerfuse.experiments.hoang.sparse_gp import SparseGP

SIZES = {"diabetes": (30, 35), "aimpeak": (500, 500), "protein": (500, 500)}  # rows for each expert, and to test


class Split(NamedTuple):
    models: dict[str, Any]
    rows: pd.DataFrame  # the test rows
    y: Array
    probes: pd.DataFrame  # unlabelled, and seen by no model
    pooled: tuple[pd.DataFrame, pd.Series]  # all the experts' rows


class OnlyQueries:
    """A Gaussian model that shows nothing but its log-density, as the paper's black boxes do."""

    def __init__(self, model: Any, y: pd.Series) -> None:
        self._model, self.y_range = model, (y.min() - 3 * y.std(), y.max() + 3 * y.std())

    def log_density(self, rows: pd.DataFrame, y: Array) -> Array:
        mean, std = self._model.predict(rows, return_std=True)
        return np.asarray(-(((y - mean) / std) ** 2) / 2 - np.log(std * (2 * np.pi) ** 0.5))


def train_experts(x: pd.DataFrame, y: pd.Series, gps: int, ridges: int, each: int, tests: int, seed: int) -> Split:
    """`gps` sparse Gaussian processes and `ridges` Bayesian ridge regressions, on `each` rows apiece."""
    order, used = np.random.default_rng(seed).permutation(len(x)), (gps + ridges) * each
    models = {f"gp{i}": SparseGP(min(50, each // 2), random_state=seed) for i in range(gps)}
    models |= {f"ridge{i}": make_pipeline(StandardScaler(), BayesianRidge()) for i in range(ridges)}
    with threadpool_limits(1):  # the matrices are too small to gain from threads
        for model, own in zip(models.values(), order[:used].reshape(-1, each), strict=True):
            model.fit(x.iloc[own], y.iloc[own])
    test, probes = order[used : used + tests], order[used + tests : used + tests + each]
    return Split(
        models,
        x.iloc[test].reset_index(drop=True),
        y.iloc[test].to_numpy(),
        x.iloc[probes],
        (x.iloc[order[:used]], y.iloc[order[:used]]),
    )


def pooled_error(split: Split, seed: int) -> float:
    with threadpool_limits(1):
        return float(rmse(SparseGP(50, random_state=seed).fit(*split.pooled).predict(split.rows), split.y))


def rmse(predicted: Array, y: Array) -> Array:
    return np.asarray(np.sqrt(np.mean((predicted - y) ** 2, axis=-1)))
