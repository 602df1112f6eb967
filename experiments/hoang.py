"""The set-up of Hoang et al. §6: experts trained on small, disjoint samples of one table."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.datasets import load_diabetes
from sklearn.linear_model import BayesianRidge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from peerfuse.experts.rows import Array
from peerfuse.experts.sparse_gp import SparseGP


class Split(NamedTuple):
    models: dict[str, Any]
    rows: pd.DataFrame  # the test rows
    y: Array
    probes: pd.DataFrame  # unlabelled, and seen by no model


def diabetes() -> tuple[pd.DataFrame, pd.Series]:
    x, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    return x, y.rename("progression")


def train_experts(x: pd.DataFrame, y: pd.Series, gps: int, ridges: int, each: int, tests: int, seed: int) -> Split:
    """`gps` sparse Gaussian processes and `ridges` Bayesian ridge regressions, on `each` rows apiece."""
    order, used = np.random.default_rng(seed).permutation(len(x)), (gps + ridges) * each
    models = {f"gp{i}": SparseGP(min(50, each // 2), random_state=seed) for i in range(gps)}
    models |= {f"ridge{i}": make_pipeline(StandardScaler(), BayesianRidge()) for i in range(ridges)}
    with threadpool_limits(1):  # the matrices are too small to gain from threads
        for model, own in zip(models.values(), order[:used].reshape(-1, each), strict=True):
            model.fit(x.iloc[own], y.iloc[own])
    test, probes = order[used : used + tests], order[used + tests : used + tests + each]
    return Split(models, x.iloc[test].reset_index(drop=True), y.iloc[test].to_numpy(), x.iloc[probes])


def rmse(predicted: Array, y: Array) -> Array:
    return np.asarray(np.sqrt(np.mean((predicted - y) ** 2, axis=-1)))
