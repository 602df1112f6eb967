"""A site's own tables: opening them, and parting their inputs from their target."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.experts.people import People, Register, cover_for_opt_outs, people_by_cell
from peerfuse.experts.schema.inputs import Inputs
from peerfuse.tables.column import Column
from peerfuse.tables.names import label, match_names
from peerfuse.tables.rows import Rows
from peerfuse.tables.sources import read_source


@dataclass(frozen=True)
class Labelled:
    rows: Rows
    y: Array | None  # numbers, or the swarm's labels as strings; None if the table has no target
    people: People = None

    def take(self, index: Array) -> "Labelled":
        y, people = (None if each is None else each[index] for each in (self.y, self.people))
        return Labelled(self.rows.take(index), y, people)

    def people_by_class(self) -> Counter[str]:
        """With its target read as classes."""
        codes, found = pd.factorize(np.empty(0) if self.y is None else self.y)
        return Counter(
            dict(zip(map(label, found), people_by_cell(self.people, codes, len(found)).tolist(), strict=True))
        )

    def common_classes(self, min_count: int) -> tuple[str, ...]:
        """Those that the site may name as its own."""
        return tuple(sorted(name for name, people in self.people_by_class().items() if people >= min_count))

    def thinned(self, most: int) -> "Labelled":
        """At most that many rows, and the same ones every time."""
        count = len(self.rows)
        return self if count <= most else self.take(np.random.default_rng(0).choice(count, most, replace=False))


class Opened(NamedTuple):
    """A table as it came, under the site's own column names."""

    key: str  # the setting that gave it
    rows: Rows
    target: Column | None
    people: People = None
    opted_out: int = 0  # rows, which it no longer has
    target_name: str = "target"
    other_targets: Rows | None = None  # of a swarm that has several; they are no inputs

    def take(self, index: Array) -> "Opened":
        target = self.target and Rows.of_columns({"": self.target}).take(index).column("")
        people = None if self.people is None else self.people[index]
        others = self.other_targets and self.other_targets.take(index)
        return self._replace(rows=self.rows.take(index), target=target, people=people, other_targets=others)

    def with_cover(self, min_count: int) -> "Opened":
        """If anyone has opted out, without some other people too."""
        if self.people is None or not self.opted_out:
            return self
        kept = cover_for_opt_outs(self.rows, self.people, min_count)
        if not len(kept):
            raise InputError(f"{self.key} has too few people who are not in `opt_outs`; leave the table out")
        return self.take(kept)


def open_data(
    data: Any,
    key: str,
    features: Sequence[str] | None,
    rename: Mapping[str, str],
    target: str | None,
    folder: Path,
    register: Register = Register(),  # noqa: B008
    targets: Sequence[str] = (),
) -> Opened | None:
    """Without the column that names people, and without the people who opted out. `targets` lists several."""
    if data is None:
        return None
    y: Column | None
    others = None
    if isinstance(data, tuple) and len(data) == 2 and not isinstance(data[0], str):
        rows, y = Rows.of(data[0]), _one_target(column_of_target(data[1], target, targets, key), key)
        if len(rows) != len(y.values):
            raise InputError(f"{key} has {len(rows)} rows but {len(y.values)} targets")
        rows, people, opted_out = register.identify(rows, key)
    else:
        rows, people, opted_out = register.identify(read_source(data, key, folder), key)
        rows, others = _part_other_targets(rows, rename, [name for name in targets if name != target])
        rows, y, target = _part_target(rows, key, features, rename, target)
    table = Opened(key, rows, y, people, int(opted_out.sum()), target or "target", others)
    return table.take(np.flatnonzero(~opted_out)) if table.opted_out else table


def _part_target(
    rows: Rows, key: str, features: Sequence[str] | None, rename: Mapping[str, str], target: str | None
) -> tuple[Rows, Column | None, str | None]:
    """The other columns, the target, and the table's name for it."""
    if target:
        own = {shared: own for own, shared in rename.items()}.get(target, target)
        found = list(match_names([own], rows.names).values())
    else:  # the one column that the model doesn't take
        used = match_names(features or rows.names, rows.names).values()
        found = [name for name in rows.names if name not in used]
    if len(found) != 1:
        return rows, None, target
    if len(rows.names) == 1:
        raise InputError(f"{key} has only the target {found[0]!r}, and no column to predict it from")
    return rows.select([name for name in rows.names if name != found[0]]), rows.column(found[0]), found[0]


def _part_other_targets(rows: Rows, rename: Mapping[str, str], others: Sequence[str]) -> tuple[Rows, Rows | None]:
    own = {shared: own for own, shared in rename.items()}
    found = list(match_names([own.get(name, name) for name in others], rows.names).values())
    if not found:
        return rows, None
    return rows.select([name for name in rows.names if name not in found]), rows.select(found)


def column_of_target(given: Any, target: str | None, targets: Sequence[str], source: str) -> Any:
    """From the second of a pair `(rows, targets)`. Several go by name if they have names, and otherwise in order."""
    if not targets or target is None:
        return given
    if isinstance(given, pd.DataFrame) and all(isinstance(name, str) for name in given.columns):
        if not (found := match_names([target], list(given.columns))):
            raise InputError(f"the targets of {source} have no column {target!r}")
        return given[found[target]]
    array = np.asarray(given, dtype=None if hasattr(given, "dtype") else object)
    if array.shape[1:] != (len(targets),):
        raise InputError(
            f"{source} needs a column for each of the {len(targets)} targets; their shape is {array.shape}"
        )
    return array[:, targets.index(target)]


def _one_target(y: Any, key: str) -> Column:
    array = np.asarray(y, dtype=None if hasattr(y, "dtype") else object)
    if array.dtype.names:
        raise InputError(
            f"{key} has a survival target ({', '.join(array.dtype.names)}); a swarm fuses a number or a class"
        )
    if array.ndim == 0 or array.size != len(array):
        raise InputError(f"{key} has several targets for each row; list their names in `target`")
    return Column.of(pd.Series(array.ravel()))


def own_columns(table: Opened, inputs: Inputs) -> Rows:
    """The model's columns under the swarm's names, and not yet read in the site's types."""
    rows = table.rows
    if inputs.columns is None or inputs.own_names is None or not rows.names:
        return inputs.selected(rows)
    if not rows.named and len(rows.names) == len(inputs.columns):
        return replace(rows.select(rows.names, inputs.columns), named=True)

    own, shared = match_names(inputs.own_names, rows.names), match_names(inputs.columns, rows.names)
    sources = [own.get(a) or shared.get(b) for a, b in zip(inputs.own_names, inputs.columns, strict=True)]
    if None in sources:
        raise InputError(f"{table.key} has no column {inputs.own_names[sources.index(None)]!r}, which the model takes")
    return rows.select([str(source) for source in sources], inputs.columns)
