"""Every message of the protocol. On the wire each is a list: its place in `KINDS`, and then its fields."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple, cast

import numpy as np
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from peerfuse._types import Array
from peerfuse.agents.config.roster import MAX_SECONDS
from peerfuse.errors import InputError, NoQuorum, OutOfTime, PeerfuseError, one_line
from peerfuse.fusion.runtime.packing import Parcel, WireError, pack, unpack
from peerfuse.topology.membership import Record
from peerfuse.topology.summation import Schedule

AttemptId = tuple[str, int, int]  # the opener, the version of its record, and a count: each is above the last
LONGEST_TEXT = 2000  # of a problem
REASONS_SHOWN = 8
NOBODY: Mapping[str, str] = {}


class Problem(NamedTuple):
    """`retry`, `stranger` and `late` end an attempt. After `busy` the asker tries again. The others end the job."""

    kind: Literal["retry", "stranger", "late", "busy", "input", "quorum", "time", "failed"]
    message: str
    names: Mapping[str, str] = NOBODY  # the sites that are missing, or the one that is late or not listed

    @classmethod
    def of(cls, error: BaseException, site: str) -> "Problem":
        """Whatever the error holds, this can be sent."""
        text = one_line(error)[:LONGEST_TEXT]
        if isinstance(error, NoQuorum):
            return cls("quorum", text, {str(name): str(why)[:LONGEST_TEXT] for name, why in error.missing.items()})
        if isinstance(error, InputError):
            return cls("input", text)
        return cls("failed", f"the job failed at site {site}: {text}")

    @classmethod
    def out_of_time(cls, seconds: float, setback: str = "") -> "Problem":
        cause = f"; the last attempt ended because {setback}" if setback else ""
        return cls("time", f"out of time after {seconds:.3g} s{cause}; see `deadline`")

    def error(self) -> PeerfuseError:
        if self.kind != "quorum":
            return {"input": InputError, "time": OutOfTime}.get(self.kind, PeerfuseError)(self.message)
        by_reason = defaultdict(list)
        for name, why in self.names.items():
            by_reason[why].append(name)
        reasons = [f"{', '.join(names)}: {why}" for why, names in by_reason.items()][:REASONS_SHOWN]
        listed = f" ({'; '.join(reasons)})" if reasons else ""
        return NoQuorum(f"no quorum: {self.message}{listed}", dict(self.names))


OVER = Problem("retry", "the job is over")  # to members, in place of a last total that they have no use for


class Ask(NamedTuple):
    """From an asker: a job."""

    job: int
    kind: str
    options: Parcel
    seconds: Annotated[float, Field(gt=0, le=MAX_SECONDS)]
    schedule: Schedule = "once"
    masked: bool = False
    small: bool = False  # it goes ahead of bulk jobs, and may share an attempt
    within: Annotated[float, Field(gt=0, le=MAX_SECONDS)] | None = None  # the time that models have for their votes


class Cancel(NamedTuple):
    """From an asker: it no longer waits for that job."""

    job: int


class Cost(NamedTuple):
    """Of the attempt that succeeded."""

    sums: int = 0
    messages: int = 0  # of Eq. 11
    bytes: int = 0  # of rows, terms and notes, over all links
    queries: int = 0
    model_seconds: dict[str, float] | None = None  # by site, in a bulk job; infinite for a model that overran

    def share(self, of_rows: float) -> "Cost":
        """For one of the jobs that shared the attempt."""
        return Cost(self.sums, self.messages, round(self.bytes * of_rows), round(self.queries * of_rows))


class Report(NamedTuple):
    """How a job went, whatever its kind."""

    root: str
    edges: tuple[tuple[str, str], ...]
    missing: dict[str, str]  # the sites that were not members, and why
    lineup_id: str
    reach: dict[str, float]  # over wide-area links: the seconds that a sum takes if opened at each member
    dropped: int  # attempts
    cost: Cost

    @property
    def members(self) -> list[str]:
        return sorted([self.root, *(child for _, child in self.edges)])


class Answer(NamedTuple):
    """To an asker: an outcome or a problem. After a refusal, those `in_reach` of the opener need not be asked."""

    job: int
    outcome: Parcel | None = None
    report: Report | None = None
    problem: Problem | None = None
    in_reach: tuple[str, ...] = ()


class News(NamedTuple):
    records: list[Record]
    wants_all: bool = False


class Start(NamedTuple):
    """Down the tree from the opener. `plan` and `facts` stay packed, because agents cache what they mean."""

    attempt: AttemptId
    plan: bytes
    facts: bytes
    asker: str  # its key
    quorum: int
    ask: Ask

    @property
    def opener(self) -> str:
        return self.attempt[0]


class Term(NamedTuple):
    """An Eq. 11 message."""

    attempt: AttemptId
    step: int
    round: int
    values: Array | None
    notes: dict[str, Parcel]
    queries: int
    model_seconds: dict[str, float] | None


class Letter(NamedTuple):
    """From one member to another, relayed along the tree."""

    attempt: AttemptId
    sender: str
    to: str
    parcel: Parcel


class Abort(NamedTuple):
    attempt: AttemptId
    by: str
    problem: Problem


class Ended(NamedTuple):
    """To a neighbour: the sender's method has returned, after so many sums."""

    attempt: AttemptId
    sums: int


Message = Ask | Answer | News | Start | Term | Letter | Abort | Ended | Cancel
Addressed = tuple[str, Term | Letter | Abort | Ended]  # with the neighbour that it goes to
KINDS: tuple[type[Message], ...] = (Ask, Answer, News, Start, Term, Letter, Abort, Ended, Cancel)
_CHECKS = [TypeAdapter(kind, config=ConfigDict(arbitrary_types_allowed=True)).validator for kind in KINDS]


def encode(message: Message) -> bytes:
    return pack([KINDS.index(type(message)), *message])


def decode(data: bytes) -> Message:
    value = unpack(data)
    if type(value) is not list or not value or type(value[0]) is not int or not 0 <= value[0] < len(KINDS):
        raise WireError("unknown kind of message")
    place, *fields = value
    if message := _quickly(KINDS[place], fields):
        return message
    try:
        return cast(Message, _CHECKS[place].validate_python(fields))
    except ValidationError:
        raise WireError(f"malformed {KINDS[place].__name__}") from None


def _quickly(kind: type[Message], fields: list[Any]) -> Message | None:
    """The two messages that every agent reads in every job. This accepts nothing that the full check would not."""
    match fields:
        case [[str(), int(), int()] as attempt, int(), int(), np.ndarray() | None, dict() as notes, int(), None]:
            if kind is Term and not notes:
                return Term(tuple(attempt), *fields[1:])
        case [[str(), int(), int()] as attempt, bytes(), bytes(), str(), int(), list() as ask] if kind is Start:
            match ask:
                case [int(), str(), np.ndarray(), float() as seconds, "once", bool(), bool(), None]:
                    if 0 < seconds <= MAX_SECONDS:
                        return Start(tuple(attempt), *fields[1:5], Ask(*ask))  # type: ignore[call-arg]
    return None
