"""LightGBM: its scikit-learn classes, its Booster, and its .txt file."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from peerfuse._types import Array
from peerfuse.experts.adapters.boosters import BoosterClassifier, BoosterRegressor
from peerfuse.experts.adapters.contract import Adapted
from peerfuse.tables.types import NUMBER, ColumnType


def read(path: Path) -> Any:
    import lightgbm

    return lightgbm.Booster(model_str=path.read_text("utf-8"))


def adapt(model: Any) -> Adapted:
    is_wrapper = hasattr(model, "get_params")
    if is_wrapper and not model.__sklearn_is_fitted__():
        return Adapted(model)

    booster = model.booster_ if is_wrapper else model
    summary = booster.dump_model(num_iteration=1)
    names = tuple(booster.feature_name())
    named = bool(booster.pandas_categorical) or not all(re.fullmatch(r"Column_\d+", name) for name in names)
    return Adapted(
        model if is_wrapper else _with_methods(booster, summary),
        names if named else None,
        len(names),
        types=_types(booster, summary),
        forms=("frame",) if named else ("array",),
        may_give_std=False,
    )


def _types(booster: Any, summary: Any) -> dict[int, ColumnType]:
    """It lists the levels of each pandas category in turn, but doesn't say which columns those were.

    It does say which it split as categories. An ordered one is split as a number, from 0 to its highest code.
    """
    names, lists = booster.feature_name(), booster.pandas_categorical or []
    declared = re.search(r"\[categorical_feature: ([\d,]*)\]", booster.model_to_string(num_iteration=1))
    listed = {int(place) for place in declared[1].split(",") if place} if declared else set()
    ranges = [summary["feature_infos"].get(name, {}) for name in names]
    split_as_category = [place for place, seen in enumerate(ranges) if seen.get("values") or place in listed]
    may_be_codes = [place for place, seen in enumerate(ranges) if place in split_as_category or _are_codes(seen, lists)]

    types = dict.fromkeys(range(len(names)), NUMBER)
    if not lists:
        return types
    for places in (may_be_codes, split_as_category):
        if len(places) == len(lists):
            return types | {
                place: ColumnType("category", tuple(levels)) for place, levels in zip(places, lists, strict=True)
            }
    return {place: NUMBER for place in types if place not in may_be_codes}  # the site's data or the asker must tell


def _are_codes(seen: Any, lists: list[list[Any]]) -> bool:
    low, high = seen.get("min_value", 0), seen.get("max_value", 0)
    return bool(low % 1 == high % 1 == 0 and 0 <= low <= high < max(map(len, lists), default=0))


def _with_methods(booster: Any, summary: Any) -> BoosterRegressor:
    objective = summary.get("objective", "custom").split()[0]
    if objective == "binary":
        return BoosterClassifier(booster, _predict, range(2))
    if objective in ("multiclass", "multiclassova"):
        return BoosterClassifier(booster, _shares, range(summary["num_class"]))
    return BoosterRegressor(booster, _predict)


def _predict(booster: Any, rows: Any) -> Array:
    return np.asarray(booster.predict(rows))


def _shares(booster: Any, rows: Any) -> Array:
    """One class against the rest, each, doesn't add up to one."""
    proba = _predict(booster, rows)
    return np.asarray(proba / proba.sum(axis=1, keepdims=True))
