"""What a method may ask for. It yields a step and is sent the step's result.

The same method then runs in memory, in the simulator and over ZeroMQ. All members must yield the same sums in
the same order. Their totals differ in the last bits, so a method branches only on counts, notes and `decide`.
"""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from peerfuse._types import Array
from peerfuse.errors import InputError, NoQuorum
from peerfuse.experts.site import LoadedSite

T = TypeVar("T")
MASKED_QUORUM = 3  # with two, each would learn the other's term from the total


class Sum(NamedTuple):
    """Add `values` over all members, and collect their notes. Masks hide the values, never a note."""

    values: Array | None = None
    note: Any = None
    can_wait: bool = False  # if the job ends here, the opener may answer first and pass the total on later


class Total(NamedTuple):
    values: Any  # an array, or None if the sum had only notes
    notes: dict[str, Any]


class Query(NamedTuple):
    """Call the black box, off the agent's loop and under `model_timeout`. May raise ModelFailure."""

    call: Callable[[], Any]


class Compute(NamedTuple):
    """Heavy arithmetic, off the agent's loop."""

    call: Callable[[], Any]


class Send(NamedTuple):
    """To a named member. A method that sends must end with a sum, so that relays stay until all has arrived."""

    to: str
    payload: Any


class Receive(NamedTuple):
    sender: str


Step = Sum | Query | Compute | Send | Receive
Method = Generator[Step, Any, T]


@dataclass
class Seat:
    """One agent's place in one attempt."""

    site: LoadedSite
    members: tuple[str, ...]
    opener: str
    quorum: int = 1
    masked: bool = False
    refusal: str | None = None  # why the site only relays in this job
    queries: int = 0  # rows, or (row, y) pairs, put to the black box so far

    @property
    def name(self) -> str:
        return self.site.name

    @property
    def opens(self) -> bool:
        return self.name == self.opener

    @property
    def needed(self) -> int:
        return max(self.quorum, MASKED_QUORUM) if self.masked else self.quorum

    def require_quorum(self, absent: dict[str, str]) -> None:
        if (count := len(self.members) - len(absent)) < self.needed:
            raise NoQuorum(f"{count} of the {self.needed} sites needed could vote", absent)

    def refuse_masks(self, what: str) -> None:
        if self.masked:
            raise InputError(f"{what} needs single sites' values, which `masked = true` promises to hide")


def add_up(values: Array) -> Method[Array]:
    total: Total = yield Sum(values)
    return total.values  # type: ignore[no-any-return]


def gather(note: Any) -> Method[dict[str, Any]]:
    """Every member's note, except those that are None, by name."""
    total: Total = yield Sum(note=note)
    return dict(sorted(total.notes.items()))


def decide(me: Seat, choice: T) -> Method[T]:
    """The opener's choice, exactly the same on every member."""
    notes = yield from gather(choice if me.opens else None)
    return notes[me.opener]  # type: ignore[no-any-return]


def compute(call: Callable[[], T]) -> Method[T]:
    return (yield Compute(call))  # type: ignore[no-any-return]


def query(call: Callable[[], T]) -> Method[T]:
    return (yield Query(call))  # type: ignore[no-any-return]
