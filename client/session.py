"""An asker's dealings with one swarm. The public `Swarm` and the commands are built on this."""

from typing import Any, NamedTuple, Self, get_args

from peerfuse.agents.config.roster import Roster
from peerfuse.client.asker_files import Access, AskerFiles
from peerfuse.client.batch_sizes import BatchSizes
from peerfuse.client.connection import Connection, Route
from peerfuse.client.lineup import Lineup
from peerfuse.client.waiting import Waiting, blocking, wait
from peerfuse.errors import InputError, warn
from peerfuse.fusion.survey.survey import SURVEY, SurveyOptions
from peerfuse.tables.reading import Table
from peerfuse.tables.rows import Rows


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

    def finding_fitted_lineup(self, via: str | None = None) -> Waiting[Lineup]:
        """The same, for a job that needs the sites' models."""
        try:
            (yield from self.finding_lineup(via)).require_fitted()
        except InputError:
            (yield from self.finding_lineup(via, fresh=True)).require_fitted()
        return self.lineup()

    def selecting(self, asked: Asked, via: str | None = None) -> Waiting[Rows]:
        """The columns that the sites present need, as they travel."""
        rows, source, spare = asked
        try:
            return (yield from self.finding_lineup(via)).select(rows, self.roster.target, source, spare)
        except InputError:  # the site that wants more may have left or reloaded since we last looked
            return (yield from self.finding_lineup(via, fresh=True)).select(rows, self.roster.target, source, spare)

    fitted_lineup = blocking(finding_fitted_lineup)
    select = blocking(selecting)

    def check_agents(self, *names: str) -> None:
        for name in names:
            if name not in self.roster.agents:
                raise InputError(f"there is no agent {name!r}; the agents are {', '.join(self.roster.agents)}")


class HasSession:
    """The base of the groups of methods that make up a `Swarm`."""

    session: Session  # for peerfuse's own packages; it is not part of the public surface


def check_choice(what: str, value: object, choices: Any) -> None:
    """`choices` is a Literal type."""
    if value not in choices.__args__:
        raise InputError(f"there is no {what} {value!r}; choose from {', '.join(get_args(choices))}")
