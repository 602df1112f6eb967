"""LightGBM: its scikit-learn classes, its Booster, and its .txt file."""

import itertools
import math
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from peerfuse._types import Array
from peerfuse.experts.adapters.base import Adapted
from peerfuse.experts.adapters.objectives import RANKS, Link, off_centre, refusal, shifted, unknown
from peerfuse.experts.outputs.source import Says, Scorer, only
from peerfuse.tables.types import NUMBER, ColumnType

MOST_FITS = 20_000  # ways of matching its lists of levels to its columns that are weighed
GIVES: dict[str, tuple[Says, Link | None]] = {
    **dict.fromkeys(("regression", "regression_l1", "huber", "fair", "mape", "quantile"), ("number", "identity")),
    **dict.fromkeys(("poisson", "gamma", "tweedie"), ("number", "log")),
    "binary": ("probabilities", "logit"),
    "cross_entropy": ("share", "logit"),
    **dict.fromkeys(("multiclass", "multiclassova"), ("probabilities", None)),
}
OTHERS = {"lambdarank": RANKS, "rank_xendcg": RANKS, "cross_entropy_lambda": "an intensity"}
FROM_THE_AVERAGE = ("regression", "poisson", "gamma", "tweedie", "binary", "cross_entropy")
NEEDS_OFFSET = (
    "its model seems to have been fitted with init_score, which LightGBM doesn't keep; "
    "set `offset` or `exposure` to that column, or `output` if there was none"
)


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
    objective, *options = summary.get("objective", "custom").split()
    instead = off_centre([booster.params.get("alpha", 0.9)]) if objective == "quantile" else OTHERS.get(objective)
    doubt = NEEDS_OFFSET if objective in FROM_THE_AVERAGE and _starts_from_elsewhere(booster, summary) else ""
    return Adapted(
        _scorer(model, booster, objective, options, summary["num_class"]),
        names if named else None,
        len(names),
        types=_types(booster, summary),
        forms=("frame",) if named else ("array",),
        may_give_std=False,
        refusal=refusal(objective, instead),
        doubt=doubt if objective in GIVES else unknown(objective),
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


def _starts_from_elsewhere(booster: Any, summary: Any) -> bool:
    """Unless it is given init_score, its first tree holds the average, and is marked as not shrunk.

    An average of zero is not added either. The first tree's root is then zero too, if it saw all the rows alike.
    """
    settings = dict(re.findall(r"^\[(\w+): (.*)\]$", booster.model_to_string(num_iteration=1), re.MULTILINE))
    usual = {"boosting": "gbdt", "boost_from_average": "1", "bagging_freq": "0", "scale_pos_weight": "1"}
    if not summary["tree_info"] or any(settings.get(name) != value for name, value in usual.items()):
        return False
    first = summary["tree_info"][0]
    return bool(first["shrinkage"] != 1 and abs(first["tree_structure"].get("internal_value", 0)) > 1e-6)


def _scorer(model: Any, booster: Any, objective: str, options: list[str], count: int) -> Scorer:
    """A scikit-learn class is taken at its word, unless its methods give something else than they say."""
    says, link = GIVES.get(objective, ("linear", None))
    takes_offset = link is not None and set(options) <= {"sigmoid:1"}
    classes = range(max(2, count)) if says == "probabilities" or count > 1 else ()
    is_plain = False
    if hasattr(model, "predict_proba"):
        is_plain = says != "linear" and objective != "multiclassova"
        says, classes = "logits" if says == "linear" else "probabilities", model.classes_
    elif model is not booster and count == 1 and says != "linear":
        is_plain, says, classes = True, "number", ()
    run = partial(_run, link=link or "identity")
    return Scorer(model, run, only(says, classes, count), is_plain, takes_offset)


def _run(model: Any, rows: Any, offset: Array | None = None, *, link: Link) -> Array:
    return shifted(np.asarray(getattr(model, "booster_", model).predict(rows)), offset, link)
