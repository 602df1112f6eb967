"""CatBoost: its three classes, and its .cbm and .json files."""

import importlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from peerfuse._types import Array
from peerfuse.experts.adapters.contract import Adapted
from peerfuse.experts.adapters.scikit_learn import PROSE, dropped_threshold
from peerfuse.tables.rows import positions
from peerfuse.tables.types import LABEL, NUMBER

# It hashes a category's spelling, so 11 and "11" are the same. It takes no gap there, so "NA" is a word.
HASHED = replace(LABEL, literal=True)


def read(path: Path) -> Any:
    """As the class that suits its loss. Only CatBoostRegressor undoes the logarithm of Poisson and Tweedie."""
    catboost = importlib.import_module("catboost")
    form = path.suffix.lower().removeprefix(".")
    classifies = len(catboost.CatBoost().load_model(str(path), form).classes_) > 0
    return (catboost.CatBoostClassifier() if classifies else catboost.CatBoostRegressor()).load_model(str(path), form)


def adapt(model: Any) -> Adapted:
    if not model.is_fitted():
        return Adapted(model)

    names = tuple(model.feature_names_)  # n_features_in_ is 0 after pickling
    named = names != positions(len(names))
    types = dict.fromkeys(range(len(names)), NUMBER)
    types |= dict.fromkeys(model.get_cat_feature_indices(), HASHED)
    types |= dict.fromkeys(model.get_text_feature_indices(), PROSE)

    threshold = float(dict(model.get_metadata()).get("binclass_probability_threshold", 0.5))
    uncertain = model.get_all_params().get("loss_function") == "RMSEWithUncertainty"
    if uncertain:
        model = _Uncertain(model)
    elif not hasattr(model, "predict_proba"):
        model = _Classifier(model, model.classes_) if len(model.classes_) else model
    return Adapted(
        model,
        names if named else None,
        len(names),
        types=types,
        forms=("frame",) if named else ("array",),
        may_give_std=uncertain,
        warnings=() if threshold == 0.5 else (dropped_threshold(threshold),),
    )


@dataclass(frozen=True)
class _Classifier:
    """The plain CatBoost class gives raw scores unless it is asked otherwise."""

    native: Any
    classes_: Array

    def predict_proba(self, rows: Any) -> Array:
        return np.asarray(self.native.predict(rows, prediction_type="Probability"))


@dataclass(frozen=True)
class _Uncertain:
    native: Any

    def predict(self, rows: Any, return_std: bool = False) -> Any:
        mean, variance = self.native.predict(rows, prediction_type="RMSEWithUncertainty").T
        return (mean, np.sqrt(variance)) if return_std else mean
