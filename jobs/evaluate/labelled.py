"""The asker's labelled rows, and every site's own vote on them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from peerfuse._types import Array
from peerfuse.client.batches import ask_in_batches
from peerfuse.client.connection import Route
from peerfuse.client.lineup import Lineup
from peerfuse.client.long_work.stages import Progress
from peerfuse.client.session import Asked, Session
from peerfuse.errors import InputError, PeerfuseError, warn
from peerfuse.experts.site_data import column_of_target
from peerfuse.fusion.runtime.job import Job
from peerfuse.fusion.tasks import Ballot, Task
from peerfuse.jobs.evaluate.poll import Ballots, PollOptions, joined_ballots
from peerfuse.jobs.predict.options import cells_per_row
from peerfuse.tables.column import Column
from peerfuse.tables.files.read import Table, read_table
from peerfuse.tables.images import labelled_images
from peerfuse.tables.names import match_names
from peerfuse.tables.rows import Rows


class LabelledRows(NamedTuple):
    asked: Asked  # without the target
    y: Array  # numbers, or places among the classes, with -1 for any other label

    def take(self, index: Array) -> "LabelledRows":
        return LabelledRows(self.asked._replace(rows=self.asked.rows.take(index)), self.y[index])


def read_labelled(
    data: Any,
    target: str | None,
    inputs: Collection[str],
    task: Task,
    by: str | None = None,
    targets: Sequence[str] = (),
) -> LabelledRows:
    """The rows that have a target, from a path, a table that includes it, or a pair `(rows, targets)`.

    With no `target`, it is the one column that is neither among `inputs` nor the one to group `by`. Where there
    are several `targets`, it is one of them, and the others are no inputs.
    """
    if isinstance(data, str | Path) and Path(data).is_dir():
        data = labelled_images(Path(data))
    if isinstance(data, tuple) and len(data) == 2 and not isinstance(data[0], str):
        asked, given = _asked(data[0]), column_of_target(data[1], target, targets, "the labelled data")
        column, target = _given_targets(given, len(asked.rows)), str(target) if targets else "the target"
    else:
        asked = _asked(data)
        target = _target_column(asked, target, [*inputs, by] if by else inputs)
        if by and match_names([by], [target]):
            raise InputError(f"`by` is {by!r}, the target itself; group by another column")
        column = asked.rows.column(target)
        taken = {target, *match_names(targets, asked.rows.names).values()}
        asked = asked._replace(rows=asked.rows.select([name for name in asked.rows.names if name not in taken]))

    y = task.read(column, target, asked.source)
    present = ~np.isnan(y)
    if not present.any():
        raise InputError(f"{asked.source} has no row with a value for {target}")

    labelled = LabelledRows(asked, y)
    if not present.all():
        warn(f"{np.sum(~present):,} rows of {asked.source} have no {target}, and are left out")
        labelled = labelled.take(present)
    return labelled._replace(y=labelled.y.astype(task.dtype))


def labelled_for(session: Session, lineup: Lineup, data: Any, target: str | None, by: str | None) -> LabelledRows:
    inputs = {name for profile in lineup.profiles.values() for name in profile.columns or ()}
    return read_labelled(data, target or session.roster.target, inputs, lineup.facts.task, by, session.roster.targets)


def read_once(data: Any) -> Any:
    """So that each of several targets doesn't read a file again."""
    return read_table(data) if isinstance(data, str | Path) else data


def find_column(asked: Asked, name: str) -> str:
    """The rows' own spelling of a column that must be there."""
    found = match_names([name], asked.rows.names)
    if not found:
        raise InputError(f"{asked.source} has no column {name!r}; its columns are {', '.join(asked.rows.names[:20])}")
    return found[name]


def _asked(data: Any) -> Asked:
    data = read_once(data)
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


def require_same_lineup(lineup: Lineup, seen: Collection[str]) -> None:
    if any(each != lineup.id for each in seen):
        raise PeerfuseError("a site came, went or reloaded part-way; ask again")
