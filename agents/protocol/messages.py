"""Every message of the protocol. On the wire each is a list: its place in `KINDS`, and then its fields."""

from typing import Annotated, Any, Literal, NamedTuple, cast

import numpy as np
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from peerfuse.agents.config.roster import MAX_SECONDS
from peerfuse.errors import InputError, NoQuorum, OutOfTime, PeerfuseError, one_line
from peerfuse.fusion.runtime.packing import WireError, pack, unpack
from peerfuse.topology.membership import Record
from peerfuse.topology.summation import Schedule

AttemptId = tuple[str, int, int]  # the opener, the version of its record, and a count: each is above the last


class Problem(NamedTuple):
    """`retry` and `stranger` end an attempt. The others end the job."""

    kind: Literal["retry", "stranger", "input", "quorum", "time", "failed"]
    message: str
    names: dict[str, str]  # the sites that are missing, or the one that is not listed

    @classmethod
    def of(cls, error: Exception, site: str) -> "Problem":
        if isinstance(error, NoQuorum):
            return cls("quorum", str(error), error.missing)
        if isinstance(error, InputError):
            return cls("input", str(error), {})
        return cls("failed", f"the job failed at site {site}: {one_line(error)}", {})

    def error(self) -> PeerfuseError:
        if self.kind == "quorum":
            alike: dict[str, list[str]] = {}
            for name, why in self.names.items():
                alike.setdefault(why, []).append(name)
            listed = "; ".join(f"{', '.join(names)}: {why}" for why, names in list(alike.items())[:8])
            return NoQuorum(f"no quorum: {self.message}" + (f" ({listed})" if listed else ""), self.names)
        return {"input": InputError, "time": OutOfTime}.get(self.kind, PeerfuseError)(self.message)


class Ask(NamedTuple):
    """From an asker: a job."""

    job: int
    kind: str
    options: dict[str, Any]
    seconds: Annotated[float, Field(gt=0, le=MAX_SECONDS)]
    schedule: Schedule = "once"
    masked: bool = False


class Answer(NamedTuple):
    """To an asker. `members` were in the opener's reach, and need not be asked again after a refusal."""

    job: int
    result: dict[str, Any]
    problem: Problem | None = None
    members: tuple[str, ...] = ()


class News(NamedTuple):
    records: list[Record]
    wants_all: bool = False


class Start(NamedTuple):
    """Down the tree from the opener. `plan` and `facts` stay packed, because agents cache what they mean."""

    attempt: AttemptId
    plan: bytes
    facts: bytes
    asker: str
    quorum: int
    ask: Ask


class Term(NamedTuple):
    """An Eq. 11 message."""

    attempt: AttemptId
    step: int
    round: int
    values: np.ndarray[Any, Any] | None
    notes: dict[str, Any]
    queries: int


class Letter(NamedTuple):
    """From one member to another, relayed along the tree."""

    attempt: AttemptId
    sender: str
    to: str
    payload: Any


class Abort(NamedTuple):
    attempt: AttemptId
    by: str
    problem: Problem


Message = Ask | Answer | News | Start | Term | Letter | Abort
Addressed = tuple[str, Message]  # with the neighbour that it goes to
KINDS: tuple[type[Message], ...] = (Ask, Answer, News, Start, Term, Letter, Abort)
_CHECKS = [TypeAdapter(kind, config=ConfigDict(arbitrary_types_allowed=True)).validator for kind in KINDS]


def encode(message: Message) -> bytes:
    return pack([KINDS.index(type(message)), *message])


def decode(data: bytes) -> Message:
    value = unpack(data)
    if type(value) is not list or not value or type(value[0]) is not int or not 0 <= value[0] < len(KINDS):
        raise WireError("unknown kind of message")
    if (message := _quickly(value)) is not None:
        return message
    try:
        message = _CHECKS[value[0]].validate_python(value[1:])
    except ValidationError:
        raise WireError(f"malformed {KINDS[value[0]].__name__}") from None
    return cast(Message, message)


def _quickly(value: list[Any]) -> Message | None:
    """The two messages that every agent reads in every job. This accepts nothing that the full check would not."""
    match value:
        case [4, [str(), int(), int()] as attempt, int(), int(), np.ndarray() | None, dict() as notes, int()] if (
            not notes
        ):
            return Term(tuple(attempt), *value[2:])
        case [
            3,
            [str(), int(), int()] as attempt,
            bytes(),
            bytes(),
            str(),
            int(),
            [int(), str(), dict(), float() as seconds, "once", bool()] as ask,
        ] if 0 < seconds <= MAX_SECONDS:
            return Start(tuple(attempt), *value[2:6], Ask(*ask))  # type: ignore[call-arg]
    return None
