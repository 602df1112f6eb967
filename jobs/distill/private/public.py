"""Ranges, categories and classes, from the swarm file or from public probes. The sites' rows have no say in them."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.fusion.pooled.columns import InputColumn
from peerfuse.fusion.survey.profile import FEW_VALUES
from peerfuse.jobs.distill.forest.bins import Binner, Binning, Gaps, Quantiles, Ranks
from peerfuse.jobs.distill.forest.trees import LAST_BIN
from peerfuse.jobs.distill.private.requests import LARGEST, MOST_CLASSES, MOST_FEATURES, Public
from peerfuse.jobs.distill.private.rows import keys_of
from peerfuse.tables.column import Column
from peerfuse.tables.names import label, match_names, sorted_labels
from peerfuse.tables.rows import Rows
from peerfuse.tables.spelling import looks_like_a_date
from peerfuse.tables.types import is_number

MOST_LEVELS = 1024
MOST_ORDERS = 12  # of one column's categories, which its splits choose among
EXAMPLE = 'age = [0, 120] or sex = ["female", "male"]'


class Knowledge(NamedTuple):
    """As the swarm file has it."""

    columns: Mapping[str, Sequence[Any]]
    target: str | None = None
    classes: tuple[str, ...] | None = None
    target_range: tuple[float, float] | None = None


class _Values(NamedTuple):
    """What one column may hold: some levels, or numbers between the first and the last of `points`."""

    kind: Literal["number", "time", "codes", "words"]
    levels: tuple[str, ...] = ()
    points: Array = np.empty(0)


def settle_public(known: Knowledge, probes: Rows | None, seed: int) -> tuple[Public, dict[str, str]]:
    """`[columns]` wins over the probes. Also returns the probes' columns that can't be used, and why."""
    listed = {name: _listed(name, values) for name, values in known.columns.items()}
    spelled = {own: name for name, own in match_names(listed, probes.names if probes else ()).items()}
    found: dict[str, _Values | None] = {}
    if probes:
        found = {spelled.get(own, own): None if own in spelled else _seen(probes.column(own)) for own in probes.names}
    found |= listed

    target = match_names([known.target or ""], list(found)).get(known.target or "")
    classes, target_range = _target(known, found.pop(target) if target else None, target in listed)

    columns = {name: values for name, values in found.items() if values}
    if not columns:
        raise InputError(
            "a private model can't take its columns from the sites' rows; "
            f"list each under [columns] in the swarm file, as in {EXAMPLE}, or give public probes"
        )
    public = Public(binner=_binner(columns, seed), classes=classes, target_range=target_range)
    why = "in the probes it is free text, or never varies; list it under [columns]"
    return public, {f"the column {name}": why for name in found if name not in columns}


def _listed(name: str, values: Sequence[Any]) -> _Values:
    """Two numbers or two dates are a range. Anything else is categories."""
    are_numbers = all(is_number(value) or isinstance(value, bool) for value in values)
    are_dates = all(isinstance(value, str) and looks_like_a_date(value) for value in values)
    if len(values) == 2 and (are_numbers or are_dates):
        ends = Column.of(pd.Series(values, dtype=object)).numbers()
        if all(isinstance(value, bool) for value in values):
            ends = np.sort(ends)
        if not -LARGEST <= ends[0] < ends[1] <= LARGEST:
            raise InputError(f"[columns] gives {name} the range {list(values)}; write two finite ends, the lower first")
        return _Values("number" if are_numbers else "time", points=np.linspace(ends[0], ends[1], LAST_BIN + 2))

    if not 2 <= len(values) <= MOST_LEVELS or len(set(keys_of(values))) < len(values):
        raise InputError(
            f"[columns] must give {name} a range, or from 2 to {MOST_LEVELS:,} categories, each once, as in {EXAMPLE}"
        )
    return _Values("codes" if are_numbers else "words", tuple(label(float(v) if are_numbers else v) for v in values))


def _seen(column: Column) -> _Values | None:
    """None for free text, and for a column that never varies."""
    are_dates = column.kind == "datetime" or (bool(column.texts) and all(map(looks_like_a_date, column.texts or ())))
    if not are_dates and column.kind in ("label", "category", "text"):
        counts = pd.Series(column.words()).value_counts()
        counts = counts[~pd.Index(keys_of(list(counts.index))).duplicated()]
        if not 2 <= len(counts) <= max(FEW_VALUES, counts.sum() / 2):
            return None
        return _Values("codes" if column.texts is None else "words", sorted_labels(set(counts.index[:MOST_LEVELS])))

    numbers = column.numbers()
    numbers = numbers[np.abs(numbers) <= LARGEST]
    if not len(numbers) or numbers.min() == numbers.max():
        return None
    shares = np.linspace(0, 1, (LAST_BIN + 1) // 2)
    points = np.union1d(np.quantile(numbers, shares), np.linspace(numbers.min(), numbers.max(), len(shares)))
    if len(distinct := np.unique(numbers)) <= FEW_VALUES and (distinct % 1 == 0).all():
        return _Values("time" if are_dates else "number", tuple(map(label, distinct)), points)
    return _Values("time" if are_dates else "number", points=points)


def _target(known: Knowledge, values: _Values | None, listed: bool) -> tuple[tuple[str, ...], tuple[float, float]]:
    """Its classes, or its range. `values` are from `[columns]` if it is `listed`, and else from the probes."""
    classes = known.classes or (values.levels if values and not len(values.points) else ())
    if len(classes) > MOST_CLASSES:
        raise InputError(f"there are {len(classes):,} classes, and the limit for a private model is {MOST_CLASSES}")
    if classes:
        return classes, (-1.0, 1.0)

    low, high = known.target_range or (-np.inf, np.inf)
    may_be_classes = values and values.levels and not listed and not known.target_range
    if values and not may_be_classes:
        low, high = (end if np.isfinite(end) else values.points[at] for at, end in ((0, low), (-1, high)))
    if not -LARGEST <= low < high <= LARGEST:
        raise InputError(
            "a private model can't learn from the sites' rows what its target is; "
            "set `classes` in the swarm file, or a `target_range` with two finite ends"
        )
    return (), (float(low), float(high))


def _binner(columns: dict[str, _Values], seed: int) -> Binner:
    draws = np.random.default_rng(seed)
    features: list[Binning] = []
    for place, values in enumerate(columns.values()):
        if len(values.points):
            cuts = np.unique(values.points[:-1])[-LAST_BIN:]
            features += [Quantiles(column=place, cuts=tuple(cuts), middle=len(cuts) // 2), Gaps(column=place)]
        else:
            count = len(values.levels)
            features += [_order(place, count, draws) for _ in range(min(2 * count, MOST_ORDERS))]

    if len(features) > MOST_FEATURES:
        raise InputError(
            f"the {len(columns):,} columns make {len(features):,} features, over the limit of {MOST_FEATURES:,}; "
            "keep those that matter most"
        )
    inputs = [
        InputColumn(name=name, kind=values.kind, levels=() if len(values.points) else values.levels)
        for name, values in columns.items()
    ]
    return Binner(columns=tuple(inputs), features=tuple(features))


def _order(column: int, levels: int, draws: np.random.Generator) -> Ranks:
    """At random. Whatever is not listed goes with one of the levels, and with another in the next order."""
    ranks = draws.permutation(levels) * min(levels, LAST_BIN) // levels
    return Ranks(column=column, ranks=(*ranks.tolist(), int(draws.choice(ranks))))
