"""The asker's labelled rows, and every site's own vote on them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from peerfuse._types import Array
from peerfuse.client.batches import ask_in_batches
from peerfuse.client.connection import Route
from peerfuse.client.lineup import Lineup
from peerfuse.client.session import Asked, Session
from peerfuse.client.stages import Progress
from peerfuse.errors import InputError, PeerfuseError, warn
from peerfuse.fusion.evaluate.poll import Ballots, PollOptions
from peerfuse.fusion.predict.options import cells_per_row
from peerfuse.fusion.rules.ballot import Ballot
from peerfuse.fusion.runtime.job import Job
from peerfuse.fusion.tasks import classes_of
from peerfuse.tables.names import label, match_names
from peerfuse.tables.reading import Table


def split_target(table: Table, target: str | None, inputs: set[str], classes: tuple[str, ...]) -> tuple[Table, Array]:
    """The rows that have a target, and their targets: numbers, or indices into `classes` with -1 for any other."""
    columns = [str(name) for name in table.frame]
    if target is None:
        unused = [name for name in columns if name not in match_names(inputs, columns).values()]
        if len(unused) != 1:
            raise InputError(
                f"which column of {table.source} holds the labels? Give --target, or set `target` in the swarm file"
            )
        target = unused[0]
    column = table.frame[target := table.column(target)]
    present = column.notna().to_numpy()
    if classes:
        words = pd.Series([label(value) for value in column[present]])
        fits = match_names(words.unique(), classes)
        y = words.map({word: classes.index(fit) for word, fit in fits.items()}).fillna(-1).to_numpy(int)
        if (y < 0).any():
            problem = (
                f"{table.source} has the label {words[y < 0].iloc[0]!r}, but the classes are {', '.join(classes[:12])}"
            )
            if (y < 0).mean() > 0.5:
                raise InputError(f"{problem}; use the same coding")
            warn(f"{problem}; such rows count as errors")
    else:
        y = pd.to_numeric(column[present], errors="coerce").to_numpy(float, na_value=np.nan)
        if not np.isfinite(y).all():
            raise InputError(
                f"{table.source}: {target} should hold numbers, but has {column[present][~np.isfinite(y)].iloc[0]!r}"
            )
    if not present.any():
        raise InputError(f"{table.source} has no row with a value for {target}")
    if not present.all():
        warn(f"{np.sum(~present):,} rows of {table.source} have no {target}, and are left out")
    return replace(table, frame=table.frame[present], cells=table.cells[present], spare=(target,)), y


@dataclass(frozen=True)
class Poll:
    table: Table
    y: Array
    lineup: Lineup
    ballots: dict[str, Ballot]
    missing: dict[str, str]


def poll_sites(
    session: Session,
    job: Job[PollOptions, Ballots],
    table: Table,
    target: str | None,
    via: str | None,
    progress: Progress | None,
) -> Poll:
    lineup = session.lineup(via, fresh=True)
    lineup.require_fitted()
    inputs = {name for profile in lineup.profiles.values() for name in profile.columns or ()}
    table, y = split_target(table, target or session.roster.target, inputs, classes_of(lineup.facts.task))

    cells = cells_per_row(lineup.facts, len(lineup.profiles), shares_ballots=True)
    asked = Asked.of(table)
    replies = list(
        ask_in_batches(session, job, asked, lambda rows: PollOptions(rows=rows), cells, Route(via), progress)
    )
    if any(report.lineup_id != lineup.id for _, report in replies):
        raise PeerfuseError("a site came, went or reloaded part-way; ask again")

    missing, ballots = dict(replies[0].report.missing), {}
    for name, first in replies[0].outcome.by_site.items():
        parts: list[Any] = [batch.by_site[name] for batch, _ in replies]
        ballot = first.joined(parts)
        if ballot.ok.any():
            ballots[name] = ballot
        else:
            missing[name] = ballot.failure or ballot.why
    if not ballots:
        raise InputError(f"no site can take the rows of {table.source}: {next(iter(missing.values()))}")
    return Poll(table, y, lineup, ballots, missing)
