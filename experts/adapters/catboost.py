"""CatBoost: its three classes, and its .cbm and .json files."""

import importlib
import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from peerfuse._types import Array
from peerfuse.experts.adapters.base import Adapted
from peerfuse.experts.adapters.objectives import RANKS, SEVERAL, SURVIVAL, Link, off_centre, refusal, shifted, unknown
from peerfuse.experts.adapters.scikit_learn import PROSE, dropped_threshold
from peerfuse.experts.outputs.source import Scorer, only
from peerfuse.tables.rows import positions
from peerfuse.tables.types import LABEL, NUMBER

# It hashes a category's spelling, so 11 and "11" are the same. It takes no gap there, so "NA" is a word.
HASHED = replace(LABEL, literal=True)

LINKS: dict[str, Link] = {
    **dict.fromkeys(("RMSE", "MAE", "MAPE", "RMSPE", "Lq", "Huber", "LogCosh", "Quantile", "Expectile"), "identity"),
    **dict.fromkeys(("Poisson", "Tweedie"), "log"),
    **dict.fromkeys(("Logloss", "CrossEntropy", "Focal"), "logit"),
}
UNCERTAIN, MULTICLASS = "RMSEWithUncertainty", ("MultiClass", "MultiClassOneVsAll")
OTHERS = {
    **dict.fromkeys(("Cox", "SurvivalAft"), SURVIVAL),
    **dict.fromkeys(("PairLogit", "PairLogitPairwise", "YetiRank", "YetiRankPairwise", "LambdaMart"), RANKS),
    **dict.fromkeys(("QueryRMSE", "QuerySoftMax", "QueryCrossEntropy", "GroupQuantile"), RANKS),
    **dict.fromkeys(("StochasticFilter", "StochasticRank"), RANKS),
    **dict.fromkeys(("MultiRMSE", "MultiRMSEWithMissingValues", "MultiLogloss", "MultiCrossEntropy"), SEVERAL),
    "MultiQuantile": "several quantiles",
    "LogLinQuantile": "the logarithm of a quantile",
}


def read(path: Path) -> Any:
    """As the class that suits its loss."""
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
    objective, _, options = model.get_all_params().get("loss_function", "none").partition(":")
    instead = OTHERS.get(objective)
    if objective in ("Quantile", "Expectile"):
        instead = off_centre(
            [float(level) for level in re.findall(r"alpha=([^;]+)", options)] or [0.5], objective.lower()
        )
    return Adapted(
        _scorer(model, objective),
        names if named else None,
        len(names),
        types=types,
        forms=("frame",) if named else ("array",),
        may_give_std=objective == UNCERTAIN,
        warnings=() if threshold == 0.5 else (dropped_threshold(threshold),),
        refusal=refusal(objective, instead),
        doubt="" if objective in (*LINKS, *MULTICLASS, UNCERTAIN) else unknown(objective),
    )


def _scorer(model: Any, objective: str) -> Scorer:
    """Only CatBoostRegressor undoes the logarithm of Poisson and Tweedie, and only CatBoostClassifier the logit."""
    if objective == UNCERTAIN:
        return Scorer(model, partial(_run, asked=UNCERTAIN, link=None), only("number"), gives_variance=True)
    link, classes = LINKS.get(objective), () if objective in OTHERS else tuple(model.classes_)
    if classes:
        is_plain = hasattr(model, "predict_proba") and objective != "MultiClassOneVsAll"
        output = only("probabilities", classes, 1 if link else len(classes))
        run = partial(_run, asked="Probability", link=link)
    else:
        is_plain = link is not None and isinstance(model, importlib.import_module("catboost").CatBoostRegressor)
        output = only("number" if link else "linear")
        run = partial(_run, asked="Exponent" if link == "log" else "RawFormulaVal", link=link)
    return Scorer(model, run, output, is_plain, takes_offset=link is not None)


def _run(model: Any, rows: Any, offset: Array | None = None, *, asked: str, link: Link | None) -> Array:
    said = np.asarray(importlib.import_module("catboost").CatBoost.predict(model, rows, prediction_type=asked))
    return said if link is None else shifted(said[:, -1] if said.ndim > 1 else said, offset, link)
