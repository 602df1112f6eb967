"""The asker's labelled rows, and every site's own vote on them."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from peerfuse._types import Array
from peerfuse.client.batches import ask_in_batches
from peerfuse.client.connection import Route
from peerfuse.client.lineup import Lineup
from peerfuse.client.session import Asked, Session
from peerfuse.client.stages import Progress
from peerfuse.errors import InputError, PeerfuseError, warn
from peerfuse.fusion.evaluate.poll import Ballots, PollOptions, joined_ballots
from peerfuse.fusion.predict.options import cells_per_row
from peerfuse.fusion.rules.ballot import Ballot
from peerfuse.fusion.runtime.job import Job
from peerfuse.fusion.tasks import classes_of
from peerfuse.tables.column import Column
from peerfuse.tables.converting import convert
from peerfuse.tables.names import match_names
from peerfuse.tables.reading import Table, read_table
from peerfuse.tables.rows import Rows
from peerfuse.tables.types import NUMBER, ColumnType


class LabelledRows(NamedTuple):
    asked: Asked  # without the target
    y: Array  # numbers, or places among the classes, with -1 for any other label

    def take(self, index: Array) -> "LabelledRows":
        return LabelledRows(self.asked._replace(rows=self.asked.rows.take(index)), self.y[index])


def read_labelled(
    data: Any, target: str | None, inputs: Collection[str], classes: tuple[str, ...], by: str | None = None
) -> LabelledRows:
    """The rows that have a target, from a path, a table that includes it, or a pair `(rows, targets)`.

    With no `target`, it is the one column that is neither among `inputs` nor the one to group `by`.
    """
    if isinstance(data, tuple) and len(data) == 2 and not isinstance(data[0], str):
        asked, target = _asked(data[0]), "the target"
        column = _given_targets(data[1], len(asked.rows))
    else:
        asked = _asked(data)
        target = _target_column(asked, target, [*inputs, by] if by else inputs)
        if by and match_names([by], [target]):
            raise InputError(f"`by` is {by!r}, the target itself; group by another column")
        column = asked.rows.column(target)
        asked = asked._replace(rows=asked.rows.select([name for name in asked.rows.names if name != target]))

    y = _places(column, classes, asked.source) if classes else _numbers(column, target, asked.source)
    present = ~np.isnan(y)
    if not present.any():
        raise InputError(f"{asked.source} has no row with a value for {target}")

    labelled = LabelledRows(asked, y)
    if not present.all():
        warn(f"{np.sum(~present):,} rows of {asked.source} have no {target}, and are left out")
        labelled = labelled.take(present)
    return labelled._replace(y=labelled.y.astype(int)) if classes else labelled


def labelled_for(session: Session, lineup: Lineup, data: Any, target: str | None, by: str | None) -> LabelledRows:
    inputs = {name for profile in lineup.profiles.values() for name in profile.columns or ()}
    return read_labelled(data, target or session.roster.target, inputs, classes_of(lineup.facts.task), by)


def find_column(asked: Asked, name: str) -> str:
    """The rows' own spelling of a column that must be there."""
    found = match_names([name], asked.rows.names)
    if not found:
        raise InputError(f"{asked.source} has no column {name!r}; its columns are {', '.join(asked.rows.names[:20])}")
    return found[name]


def _asked(data: Any) -> Asked:
    if isinstance(data, str | Path):
        data = read_table(data)
    asked = Asked.of(data, "labelled rows")
    return asked if isinstance(data, Table) else asked._replace(source="the labelled data")


def _target_column(asked: Asked, target: str | None, others: Collection[str]) -> str:
    names = asked.rows.names
    if len(names) < 2:
        raise InputError("labelled rows need inputs and a target: give a table with both, or a pair (rows, targets)")
    if target is not None:
        return find_column(asked, target)

    taken = match_names(others, names).values()
    unused = [name for name in names if name not in taken]
    if len(unused) != 1:
        raise InputError(
            f"which column of {asked.source} holds the labels? Give `target` (--target), or set it in the swarm file"
        )
    return unused[0]


def _given_targets(targets: Any, count: int) -> Column:
    array = np.asarray(targets, dtype=None if hasattr(targets, "dtype") else object)
    if array.shape not in ((count,), (count, 1)):
        raise InputError(f"there are {count:,} rows, so give as many targets; their shape is {array.shape}")
    return Column.of(pd.Series(array.ravel()))


def _numbers(column: Column, target: str, source: str) -> Array:
    """NaN for a gap."""
    converted = convert(column, NUMBER)
    wrong = np.isinf(converted.column.values)
    if converted.unreadable is not None:
        wrong |= converted.unreadable
    if wrong.any():
        raise InputError(f"{source}: {target} should hold numbers, but has {column.spellings()[wrong][0]!r}")
    return converted.column.values


def _places(column: Column, classes: tuple[str, ...], source: str) -> Array:
    """NaN for a gap. A cell is the class that it spells, so "None" may be one; or else that it seems, as 1.0 is 1."""
    as_spelled = pd.Series(convert(column, ColumnType("label", classes)).column.words(), dtype=object)
    as_seems = pd.Series(replace(column, cells=None).words(), dtype=object)
    places = _find_classes(as_spelled, classes).fillna(_find_classes(as_seems, classes))

    present = as_spelled.notna()
    strange = present & places.isna()
    if strange.any():
        stranger = as_spelled[strange].iloc[0]
        problem = f"{source} has the label {stranger!r}, but the classes are {', '.join(classes[:12])}"
        if strange.sum() > present.sum() / 2:
            raise InputError(f"{problem}; use the same coding")
        warn(f"{problem}; such rows count as errors")
    return np.asarray(places.mask(strange, -1), float)


def _find_classes(words: pd.Series, classes: tuple[str, ...]) -> pd.Series:
    place = {name: index for index, name in enumerate(classes)}
    found = match_names(words.dropna().unique(), classes)
    return words.map({word: place[name] for word, name in found.items()}).astype(float)


@dataclass(frozen=True)
class Poll:
    ballots: dict[str, Ballot]  # of the sites that voted on any row
    missing: dict[str, str]


def poll_sites(
    session: Session,
    job: Job[PollOptions, Ballots],
    asked: Asked,
    lineup: Lineup,
    via: str | None,
    progress: Progress | None,
) -> Poll:
    def options_for(rows: Rows) -> PollOptions:
        return PollOptions(rows=rows)

    cells = cells_per_row(lineup.facts, len(lineup.profiles), shares_ballots=True)
    replies = list(ask_in_batches(session, job, asked, options_for, cells, Route(via), progress))
    require_same_lineup(lineup, [report.lineup_id for _, report in replies])

    poll = Poll({}, dict(replies[0].report.missing))
    for name, ballot in joined_ballots([batch for batch, _ in replies]).items():
        if ballot.ok.any():
            poll.ballots[name] = ballot
        else:
            poll.missing[name] = ballot.failure or ballot.why
    if not poll.ballots:
        raise InputError(f"no site can take the rows of {asked.source}: {next(iter(poll.missing.values()))}")
    return poll


def fresh_lineup(session: Session, via: str | None) -> Lineup:
    lineup = session.lineup(via, fresh=True)
    lineup.require_fitted()
    return lineup


def require_same_lineup(lineup: Lineup, seen: Collection[str]) -> None:
    if any(each != lineup.id for each in seen):
        raise PeerfuseError("a site came, went or reloaded part-way; ask again")
