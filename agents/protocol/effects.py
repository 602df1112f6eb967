"""What a node or an asker wants done, as one value; and the one way in which every driver carries it out."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

Signal = Literal["kill", "freeze"]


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


class Call(NamedTuple):
    """Something to run off the loop."""

    ticket: int
    function: Callable[[], Any]
    quick: bool = False  # or likely to be, so that the loop may as well wait a moment for it

    def run(self) -> Returned:
        """Never raises."""
        try:
            return Returned(self.ticket, self.function(), None)
        except Exception as error:
            return Returned(self.ticket, None, error)
        except BaseException as error:  # such as sys.exit() in a model
            return Returned(self.ticket, None, RuntimeError(f"it raised {type(error).__name__}"))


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
        self._effects.traffic.append(Frame(peer, frame))

    def hang_up(self, peer: str) -> None:
        self._effects.traffic.append(HangUp(peer))

    def call(self, call: Call) -> None:
        self._effects.calls.append(call)

    def signal(self, signal: Signal) -> None:
        self._effects.signal = signal

    def take(self) -> Effects:
        effects, self._effects = self._effects, Effects()
        return effects
