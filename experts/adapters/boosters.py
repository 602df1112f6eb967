"""A Booster has one `predict`, whose meaning depends on its objective. These give it scikit-learn's methods."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from peerfuse._types import Array


@dataclass(frozen=True)
class BoosterRegressor:
    native: Any
    run: Callable[[Any, Any], Array]  # of the booster and the rows

    def predict(self, rows: Any) -> Array:
        return self.run(self.native, rows)


@dataclass(frozen=True)
class BoosterVoter(BoosterRegressor):
    """It gives a class, and no probabilities."""

    classes_: range


@dataclass(frozen=True)
class BoosterClassifier(BoosterVoter):
    def predict_proba(self, rows: Any) -> Array:
        proba = np.asarray(self.run(self.native, rows), np.float64).reshape(len(rows), -1)
        return np.hstack([1 - proba, proba]) if proba.shape[1] == 1 else proba
