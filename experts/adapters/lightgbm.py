"""LightGBM: its scikit-learn classes, its Booster, and its .txt file."""

import itertools
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from peerfuse._types import Array
from peerfuse.experts.adapters.boosters import BoosterClassifier, BoosterRegressor
from peerfuse.experts.adapters.contract import Adapted
from peerfuse.tables.types import NUMBER, ColumnType

MOST_FITS = 20_000  # ways of matching its lists of levels to its columns that are weighed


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
    """It lists the levels of each pandas category in turn, but doesn't say which columns those were."""
    names, lists = booster.feature_name(), booster.pandas_categorical
    types = dict.fromkeys(range(len(names)), NUMBER)
    if not lists:
        return types

    ranges = [summary["feature_infos"].get(name, {}) for name in names]  # it keeps none for a constant column
    found = re.search(r"\[categorical_feature: ([\d,]*)\]", booster.model_to_string(num_iteration=1))
    declared = {int(place) for place in found[1].split(",") if place} if found else set()
    unordered = [place for place, seen in enumerate(ranges) if seen.get("values") or place in declared]
    candidates = [place for place, seen in enumerate(ranges) if place in unordered or _are_codes(seen)]

    places = unordered if len(unordered) == len(lists) else _best_fit(lists, candidates, unordered, ranges)
    if places is None:  # the site's data, its settings or the asker must tell
        return {place: NUMBER for place in types if place not in candidates}
    return types | {place: ColumnType("category", tuple(levels)) for place, levels in zip(places, lists, strict=True)}


def _are_codes(seen: Any) -> bool:
    low, high = seen.get("min_value", 0), seen.get("max_value", 0)
    return bool(low % 1 == high % 1 == 0 and low >= 0)


def _best_fit(lists: list[Any], candidates: list[int], unordered: list[int], ranges: list[Any]) -> Sequence[int] | None:
    """An ordered category is split as a number, so only its highest code shows which column it is."""
    if math.comb(len(candidates), len(lists)) > MOST_FITS:
        return None
    fits: dict[tuple[int, int], list[Sequence[int]]] = {}
    for places in itertools.combinations(candidates, len(lists)):
        spare = [
            len(levels) - 1 - ranges[place].get("max_value", 0) for place, levels in zip(places, lists, strict=True)
        ]
        if min(spare) >= 0:
            fits.setdefault((len(set(unordered) & set(places)), spare.count(0)), []).append(places)
    best = fits[max(fits)] if fits else []
    return best[0] if len(best) == 1 else None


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
