"""What a method may ask for. It yields a step, and is sent the step's result.

All members must yield the same sums in the same order. Their totals of reals differ in the last bits, so a method
branches only on counts, bounded numbers, notes and `decide`.
"""

from collections.abc import Callable, Generator
from typing import Any, NamedTuple, TypeVar

from peerfuse._types import Array
from peerfuse.experts.expert import ModelFailure
from peerfuse.fusion.runtime.packing import Parcel, open_parcel, parcel
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.sums import REALS, Holds

T = TypeVar("T")


class Sum(NamedTuple):
    """Add `values` over all members, and collect their notes. Masks hide the values, never a note."""

    values: Array | None = None
    holds: Holds = REALS
    note: object = None
    likely_last: bool = False  # if the job ends here, the opener may answer first and pass the total on later
    premise: bytes = b""  # masks cancel only between members that give the same; any other total is noise


class Total(NamedTuple):
    values: Any  # an array, or None if the sum had only notes
    notes: dict[str, Parcel]

    def read_notes(self, kind: type[T]) -> dict[str, T]:
        """By name, and checked. A member whose note was None has no entry."""
        return {name: open_parcel(self.notes[name], kind) for name in sorted(self.notes)}


class Query(NamedTuple):
    """Call the black box, off the agent's loop and under `model_timeout`. May raise ModelFailure."""

    call: Callable[[], Any]


class Compute(NamedTuple):
    """Heavy arithmetic, off the agent's loop."""

    call: Callable[[], Any]


class Send(NamedTuple):
    """To a named member. A method that sends must end with a sum, so that relays stay until all has arrived."""

    to: str
    parcel: Parcel


class Receive(NamedTuple):
    sender: str


Step = Sum | Query | Compute | Send | Receive
Method = Generator[Step, Any, T]


def add_up(values: Array, holds: Holds = REALS) -> Method[Array]:
    total: Total = yield Sum(values, holds)
    return total.values  # type: ignore[no-any-return]


def gather(kind: type[T], note: T | None) -> Method[dict[str, T]]:
    """Every member's note, except those that are None, by name."""
    total: Total = yield Sum(note=note)
    return total.read_notes(kind)


def gather_or_absent(kind: type[T], make: Method[T]) -> Method[tuple[dict[str, T], dict[str, str]]]:
    """The notes of those who could `make` one, and the reasons of those for whom it raised ModelFailure."""
    either: tuple[T | None, str]
    try:
        either = (yield from make), ""
    except ModelFailure as failure:
        either = None, str(failure)
    said = yield from gather(tuple[kind | None, str], either)  # type: ignore[valid-type]
    notes = {name: note for name, (note, _) in said.items() if note is not None}
    return notes, {name: why for name, (_, why) in said.items() if name not in notes}


def decide(me: Seat, kind: type[T], choice: T | None) -> Method[T]:
    """The opener's choice, exactly the same on every member. What the others pass is ignored."""
    notes = yield from gather(kind, choice if me.opens else None)
    return notes[me.opener]


def send(to: str, letter: object) -> Method[None]:
    yield Send(to, parcel(letter))


def receive(kind: type[T], sender: str) -> Method[T]:
    return open_parcel((yield Receive(sender)), kind)


def compute(call: Callable[[], T]) -> Method[T]:
    return (yield Compute(call))  # type: ignore[no-any-return]


def query(call: Callable[[], T]) -> Method[T]:
    return (yield Query(call))  # type: ignore[no-any-return]
