"""An asker's dealings with one swarm. The public `Swarm` and the commands are built on this."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeVar, get_args

from peerfuse.agents.config.roster import Roster
from peerfuse.client.asker_files import Access, AskerFiles
from peerfuse.client.batch_sizes import BatchSizes
from peerfuse.client.connection import Connection, Route, TargetConnection
from peerfuse.client.lineup import Lineup
from peerfuse.client.waiting import Waiting, blocking, wait
from peerfuse.errors import InputError, warn
from peerfuse.fusion.survey.job import SURVEY, SurveyOptions
from peerfuse.tables.files.read import Table
from peerfuse.tables.names import match_names
from peerfuse.tables.rows import Rows

T = TypeVar("T")


class Asked(NamedTuple):
    """The asker's rows, with all their columns."""

    rows: Rows
    source: str = "the rows"  # for messages
    spare: tuple[str, ...] = ()  # columns that are no inputs

    @classmethod
    def of(cls, data: Any, what: str = "rows to predict") -> Self:
        """From a Table, or anything that `Rows.of` takes."""
        asked = cls(Rows.of(data), data.source, data.spare) if isinstance(data, Table) else cls(Rows.of(data))
        if not len(asked.rows):
            raise InputError(f"there are no {what}")
        return asked


class Session:
    """It pickles, with the asker's secret key. The copy opens a connection of its own."""

    encoder: str | None = None  # that of a local swarm's sites, whose settings are the asker's own

    def __init__(self, access: Access, files: AskerFiles | None = None) -> None:
        """A local swarm has no `files`."""
        self.connection, self.local = Connection(access, files), files is None
        self.batch_sizes = BatchSizes(access.roster.model_timeout, access.roster.deadline)
        self._lineup: Lineup | None = None

    def __reduce__(self) -> tuple[type[Self], tuple[Access, AskerFiles | None]]:
        return type(self), (self.connection.access, self.connection.files)

    @property
    def roster(self) -> Roster:
        return self.connection.roster

    def lineup(self, via: str | None = None, fresh: bool = False) -> Lineup:
        """Who was present when last asked. Look afresh before refusing anything on its word."""
        return self._lineup if self._lineup and not fresh else wait(self.finding_lineup(via, fresh))

    def finding_lineup(self, via: str | None = None, fresh: bool = False) -> Waiting[Lineup]:
        if self._lineup and not fresh:
            return self._lineup
        survey, report = yield from self.connection.asking(SURVEY, SurveyOptions(), Route(via, small=True))
        known = self._lineup.warnings if self._lineup else ()
        lineup = self._lineup = Lineup(report.lineup_id, survey.facts, survey.profiles, survey.warnings)
        for text in survey.warnings:
            if text not in known:
                warn(text)
        return lineup

    def finding_fitted_lineup(self, via: str | None = None, fresh: bool = False) -> Waiting[Lineup]:
        """The same, for a job that needs the sites' models."""
        if self._lineup and self._lineup.is_fitted and not fresh:
            return self._lineup
        try:
            (yield from self.finding_lineup(via, fresh)).require_fitted()
        except InputError:
            (yield from self.finding_lineup(via, fresh=True)).require_fitted()
        return self.lineup()

    def selecting(self, asked: Asked, via: str | None = None) -> Waiting[Rows]:
        """The columns that the sites present need, as they travel."""
        rows, source, spare = asked
        roster = self.roster
        targets = roster.targets or ((roster.target,) if roster.target else ())
        try:
            return (yield from self.finding_lineup(via)).select(rows, targets, source, spare)
        except InputError:  # the site that wants more may have left or reloaded since we last looked
            return (yield from self.finding_lineup(via, fresh=True)).select(rows, targets, source, spare)

    fitted_lineup = blocking(finding_fitted_lineup)
    select = blocking(selecting)

    def about(self, target: str) -> "Session":
        """As if the swarm had only that one of its several targets."""
        found = match_names([target], self.roster.targets)
        if not found:
            raise InputError(f"there is no target {target!r}; the targets are {', '.join(self.roster.targets)}")
        return _TargetSession(self, found[target])

    def for_each_target(self, work: Callable[["Session"], T]) -> dict[str, T]:
        """One after another. An error says which target it is about."""
        done = {}
        for target in self.roster.targets:
            try:
                done[target] = work(self.about(target))
            except InputError as error:
                error.args = (f"{error} (for {target})",)
                raise
        return done

    def check_agents(self, *names: str) -> None:
        for name in names:
            if name not in self.roster.agents:
                raise InputError(f"there is no agent {name!r}; the agents are {', '.join(self.roster.agents)}")


class _TargetSession(Session):
    def __init__(self, whole: Session, target: str) -> None:
        self._whole, self._target = whole, target
        self.connection = TargetConnection(whole.connection, target)
        self.local, self.batch_sizes, self._lineup = whole.local, whole.batch_sizes, None

    def finding_lineup(self, via: str | None = None, fresh: bool = False) -> Waiting[Lineup]:
        return (yield from self._whole.finding_lineup(via, fresh)).about(self._target)


def check_choice(what: str, value: object, choices: Any) -> None:
    """`choices` is a Literal type."""
    if value not in choices.__args__:
        raise InputError(f"there is no {what} {value!r}; choose from {', '.join(get_args(choices))}")
