"""What a node or an asker wants done, as one value; and the one way in which every driver carries it out."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

from peerfuse.agents.protocol.messages import Answer, AttemptId, job_id
from peerfuse.errors import PeerfuseError
from peerfuse.fusion.runtime.job import Job

Signal = Literal["kill", "freeze"]
_new = tuple.__new__  # a NamedTuple's own constructor is a Python function


class Frame(NamedTuple):
    peer: str
    data: bytes


class HangUp(NamedTuple):
    """Close the connection. The next frame for that peer dials afresh."""

    peer: str


class Returned(NamedTuple):
    """The end of a call, for `Node.returned`."""

    ticket: int
    value: Any
    error: Exception | None
    seconds: float = 0.0  # in the function alone. On a busy machine, the way there and back takes far longer


class Call(NamedTuple):
    """Something to run off the loop."""

    ticket: int
    function: Callable[[], Any]
    quick: bool = False  # or likely to be, so that the loop may as well wait a moment for it

    def run(self) -> Returned:
        """Never raises."""
        began, value, failure = time.monotonic(), None, None
        try:
            value = self.function()
        except Exception as error:
            failure = error
        except BaseException as error:  # such as sys.exit() in a model
            failure = RuntimeError(f"it raised {type(error).__name__}")
        return _new(Returned, (self.ticket, value, failure, time.monotonic() - began))


class Network(Protocol):
    """Real sockets, or the simulator's."""

    def send(self, peer: str, frame: bytes) -> None: ...

    def hang_up(self, peer: str) -> None: ...


class Host(Protocol):
    """An agent's process, or the simulator's. An asker needs none."""

    def call(self, call: Call) -> None: ...

    def signal(self, signal: Signal, /) -> None: ...


@dataclass(slots=True)
class Effects:
    traffic: list[Frame | HangUp] = field(default_factory=list)  # in order
    calls: list[Call] = field(default_factory=list)
    signal: Signal | None = None  # a fault that the process is to play on itself

    def carry_out(self, network: Network, host: Host | None = None) -> None:
        """The signal comes first, so that an agent that is to fail before a sum doesn't send its term."""
        if host and self.signal:
            host.signal(self.signal)
        for item in self.traffic:
            if isinstance(item, Frame):
                network.send(*item)
            else:
                network.hang_up(item.peer)
        if host:
            for call in self.calls:
                host.call(call)


class Outbox:
    """Where the parts of one state machine put their effects."""

    def __init__(self) -> None:
        self._effects = Effects()

    def send(self, peer: str, frame: bytes) -> None:
        self._effects.traffic.append(_new(Frame, (peer, frame)))

    def hang_up(self, peer: str) -> None:
        self._effects.traffic.append(HangUp(peer))

    def call(self, call: Call) -> None:
        self._effects.calls.append(call)

    def signal(self, signal: Signal) -> None:
        self._effects.signal = signal

    def take(self) -> Effects:
        effects, self._effects = self._effects, Effects()
        return effects


Outcome = Literal["ok", "refused", "no vote", "dropped", "failed"]


class Audit(NamedTuple):
    """One site's part in one attempt. A job has a new attempt if one is dropped, and small jobs may share one."""

    attempt: AttemptId
    asker: str  # as this site lists its key; else the key
    job: str
    rows: int  # the asker's
    refusal: str | None = None
    what: str = ""  # the kind of thing that leaves the site
    purpose: str = ""
    own_rows: int = 0  # in those of the site's tables that the job draws on
    epsilon: float = 0.0  # that the site pays
    outcome: Outcome | None = None  # None as it begins
    seconds: float = 0.0
    model_seconds: float = 0.0
    bytes: int = 0  # sent and received

    @property
    def id(self) -> str:
        """The same at every site."""
        return job_id(self.attempt)


class Unrecorded(PeerfuseError):
    """What would leave the site can't be recorded, so it must not leave."""


class Observer(Protocol):
    def audit(self, audit: Audit) -> None:
        """At each site, when its part begins and when it ends. As it begins, this may raise Unrecorded."""

    def amend(self, before: Audit, audit: Audit) -> None:
        """In between, if more is about to leave the site than was said. It may raise Unrecorded."""

    def answered(self, job: Job[Any, Any], answer: Answer, seconds: float) -> None:
        """At the agent that was asked."""
