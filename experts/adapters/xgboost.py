"""XGBoost: its scikit-learn classes, its Booster, and its .ubj and .json files."""

import itertools
import json
from pathlib import Path
from typing import Any

import numpy as np

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.experts.adapters.boosters import BoosterClassifier, BoosterRegressor, BoosterVoter
from peerfuse.experts.adapters.contract import Adapted
from peerfuse.tables.types import NUMBER, ColumnType


def read(path: Path) -> Any:
    """As the class that saved it. After early stopping, the scikit-learn classes stop at the best tree."""
    import xgboost

    booster = xgboost.Booster(model_file=path)
    if (saved_by := booster.attr("scikit_learn")) is None:
        return booster
    model = xgboost.XGBClassifier() if "classifier" in saved_by.lower() else xgboost.XGBRegressor()
    model.load_model(path)
    return model


def adapt(model: Any) -> Adapted:
    is_wrapper = hasattr(model, "get_booster")
    if is_wrapper and not model.__sklearn_is_fitted__():
        return Adapted(model)

    booster = model.get_booster() if is_wrapper else model
    names, width = booster.feature_names, booster.num_features()
    types = dict.fromkeys(range(width), NUMBER)
    if names and "c" in (booster.feature_types or ()):  # without names, it was given the codes themselves
        types |= _categories(booster)
    return Adapted(
        model if is_wrapper else _with_methods(booster),
        names and tuple(names),
        width,
        types=types,
        forms=("frame",) if names else ("array",),
        may_give_std=False,
    )


def learner(booster: Any) -> Any:
    """The whole model, as its JSON file holds it."""
    return json.loads(booster.save_raw("json"))["learner"]


def _categories(booster: Any) -> dict[int, ColumnType]:
    """XGBoost has kept the levels since 3.1."""
    trees = learner(booster)["gradient_booster"]
    stored = trees.get("gbtree", trees)["model"].get("cats", {}).get("enc", [])
    return {
        place: ColumnType("category", _levels(stored[place]) if stored else ())
        for place, kind in enumerate(booster.feature_types)
        if kind == "c"
    }


def _levels(stored: Any) -> tuple[Any, ...]:
    if "offsets" not in stored:
        return tuple(stored["values"])
    if not all(0 <= byte < 128 for byte in stored["values"]):
        return ()  # it counts characters but keeps bytes, so words with accents are cut short
    text = bytes(stored["values"]).decode()
    return tuple(text[start:end] for start, end in itertools.pairwise(stored["offsets"]))


def _with_methods(booster: Any) -> BoosterRegressor:
    settings = json.loads(booster.save_config())["learner"]
    objective, sizes = settings["objective"]["name"], settings["learner_model_param"]
    if int(sizes["num_target"]) > 1:
        raise InputError("the model predicts several targets; a swarm fuses one")
    if objective == "binary:logistic":
        return BoosterClassifier(booster, _predict, range(2))
    if objective == "binary:hinge":
        return BoosterVoter(booster, _predict, range(2))
    if objective == "binary:logitraw":
        return BoosterClassifier(booster, _from_margins, range(2))
    if int(sizes["num_class"]) > 1:
        run = _predict if objective == "multi:softprob" else _from_margins
        return BoosterClassifier(booster, run, range(int(sizes["num_class"])))
    return BoosterRegressor(booster, _predict)


def _predict(booster: Any, rows: Any, margins: bool = False) -> Array:
    import xgboost

    return np.asarray(booster.predict(xgboost.DMatrix(rows, enable_categorical=True), output_margin=margins))


def _from_margins(booster: Any, rows: Any) -> Array:
    from scipy.special import expit, softmax

    margins = _predict(booster, rows, margins=True)
    return np.asarray(expit(margins) if margins.ndim == 1 else softmax(margins, axis=1))
