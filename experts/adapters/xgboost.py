"""XGBoost: its scikit-learn classes, its Booster, and its .ubj and .json files."""

import itertools
import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from peerfuse._types import Array
from peerfuse.experts.adapters.base import Adapted
from peerfuse.experts.adapters.objectives import RANKS, SEVERAL, SURVIVAL, off_centre, refusal, unknown
from peerfuse.experts.outputs.source import Says, Scorer, only
from peerfuse.tables.types import NUMBER, ColumnType

REGRESSIONS = ("squarederror", "squaredlogerror", "pseudohubererror", "absoluteerror", "quantileerror", "linear")
GIVES: dict[str, Says] = {
    **{f"reg:{loss}": "number" for loss in (*REGRESSIONS, "gamma", "tweedie")},
    "count:poisson": "number",
    "reg:logistic": "share",
    "binary:logistic": "probabilities",
    "binary:logitraw": "logits",
    "binary:hinge": "label",
    "multi:softprob": "probabilities",
    "multi:softmax": "logits",  # it is asked for its margins
}
OTHERS = {"survival": SURVIVAL, "rank": RANKS}  # by the first word of the objective


def read(path: Path) -> Any:
    """As the class that saved it, which tells whether its probabilities are those of a class."""
    import xgboost

    booster = xgboost.Booster(model_file=path)
    saved_by = (booster.attr("scikit_learn") or "").lower()
    for word, kind in {"classifier": xgboost.XGBClassifier, "regressor": xgboost.XGBRegressor}.items():
        if word in saved_by:
            (model := kind()).load_model(path)
            return model
    return booster


def adapt(model: Any) -> Adapted:
    is_wrapper = hasattr(model, "get_booster")
    if is_wrapper and not model.__sklearn_is_fitted__():
        return Adapted(model)

    booster = model.get_booster() if is_wrapper else model
    names, width = booster.feature_names, booster.num_features()
    types = dict.fromkeys(range(width), NUMBER)
    if names and "c" in (booster.feature_types or ()):  # without names, it was given the codes themselves
        types |= _categories(booster)

    settings = json.loads(booster.save_config())["learner"]
    objective, instead = settings["objective"]["name"], _instead(settings)
    is_custom = callable(getattr(model, "objective", None))  # the Booster then names the default objective
    return Adapted(
        _scorer(model, booster, objective, int(settings["learner_model_param"]["num_class"])),
        names and tuple(names),
        width,
        types=types,
        forms=("frame",) if names else ("array",),
        may_give_std=False,
        refusal=refusal(objective, instead),
        doubt=unknown("a function") if is_custom else "" if objective in GIVES else unknown(objective),
        forgets_gaps=True,
    )


def trees_in_use(booster: Any) -> Any:
    """After early stopping, the scikit-learn classes stop at the best tree, and a Booster has to be told to."""
    best = booster.attr("best_iteration")
    is_linear = json.loads(booster.save_config())["learner"]["gradient_booster"]["name"] == "gblinear"
    return booster if best is None or is_linear else booster[: int(best) + 1]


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


def _instead(settings: Any) -> str | None:
    """What it predicts, if that is not one target."""
    objective = settings["objective"]
    if "quantile_loss_param" in objective:
        levels = objective["quantile_loss_param"]["quantile_alpha"].strip("[]()").split(",")
        return off_centre([float(level) for level in levels])
    if int(settings["learner_model_param"]["num_target"]) > 1:
        return SEVERAL
    return OTHERS.get(objective["name"].partition(":")[0])


def _scorer(model: Any, booster: Any, objective: str, count: int) -> Scorer:
    """A scikit-learn class is taken at its word, unless its methods give something else than they say."""
    says = GIVES.get(objective, "linear")
    if hasattr(model, "predict_proba") and objective != "binary:logitraw":
        output = only("probabilities", model.classes_, len(model.classes_))
        return Scorer(model, _probabilities, output, is_plain=True, takes_offset=count < 2)
    if model is not booster and count < 2 and says in ("number", "share", "probabilities"):
        return Scorer(model, _predictions, only("number"), is_plain=True, takes_offset=True)

    classes = () if says in ("number", "share", "linear") and count < 2 else range(max(2, count))
    run = partial(_run, missing=getattr(model, "missing", np.nan), margins=says == "logits")
    return Scorer(trees_in_use(booster), run, only(says, classes, max(1, count)), takes_offset=count < 2)


def _probabilities(model: Any, rows: Any, offset: Array | None = None) -> Any:
    return model.predict_proba(rows, base_margin=offset)


def _predictions(model: Any, rows: Any, offset: Array | None = None) -> Any:
    return model.predict(rows, base_margin=offset)


def _run(booster: Any, rows: Any, offset: Array | None = None, *, missing: float, margins: bool) -> Any:
    import xgboost

    matrix = xgboost.DMatrix(rows, missing=missing, base_margin=offset, enable_categorical=True)
    return booster.predict(matrix, output_margin=margins)
