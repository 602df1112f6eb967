"""What a method may ask for. It yields a step, and is sent the step's result.

All members must yield the same sums in the same order. Their totals of reals differ in the last bits, so a method
branches only on counts, bounded numbers, notes and `decide`.
"""

from collections.abc import Callable, Generator
from typing import Any, NamedTuple, Protocol, TypeVar

from peerfuse._types import Array
from peerfuse.experts.expert import ModelFailure
from peerfuse.fusion.runtime.packing import Parcel, open_parcel, parcel
from peerfuse.fusion.runtime.sums import REALS, Holds

T = TypeVar("T")


class Sum(NamedTuple):
    """Add `values` over all members, and collect their notes. Masks hide the values, never a note."""

    values: Array | None = None
    holds: Holds = REALS
    note: object = None
    to: str | None = None  # the one member that needs the total. The others may get NO_TOTAL, and go on at once
    premise: bytes = b""  # masks cancel only between members that give the same; any other total is noise


class Total(NamedTuple):
    values: Any  # an array, or None if the sum had only notes
    notes: dict[str, Parcel]

    def read_notes(self, kind: type[T]) -> dict[str, T]:
        """By name, and checked. A member whose note was None has no entry."""
        return {name: open_parcel(self.notes[name], kind) for name in sorted(self.notes)}


NO_TOTAL = Total(None, {})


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
    """A step: every member gives an array, and all get the total.

    Args:
        values: This member's terms. All members give the same shape, and one with nothing to add gives zeros.
        holds: What they are, such as `COUNTS` or `REALS_IN_ANY_UNIT`. By default, reals of a moderate size.

    Returns:
        The total. That of reals may differ between members in its last bits.

    Example:
        >>> (rows,) = yield from add_up(np.array([len(numbers)]), COUNTS)
    """
    total: Total = yield Sum(values, holds)
    return total.values  # type: ignore[no-any-return]


def gather(kind: type[T], note: T | None) -> Method[dict[str, T]]:
    """A step: every member gives a note, and all get them all. Masks don't hide notes.

    Args:
        kind: The type that each note is checked against.
        note: This member's, or None.

    Returns:
        The notes that are not None, by the member's name.

    Example:
        >>> has_holdout = yield from gather(bool, me.holdout is not None)
    """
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


class Member(Protocol):
    """What `decide` needs of a seat."""

    name: str
    opener: str


def decide(me: Member, kind: type[T], choice: T | None) -> Method[T]:
    """A step: the opener makes a choice for all, so that they can branch on it.

    Args:
        me: The member's seat.
        kind: The type of the choice.
        choice: Only the opener's counts.

    Returns:
        The opener's choice, exactly the same on every member.

    Example:
        >>> converged = yield from decide(me, bool, bool(change < 1e-8))
    """
    notes = yield from gather(kind, choice if me.name == me.opener else None)
    return notes[me.opener]


def send(to: str, letter: object) -> Method[None]:
    yield Send(to, parcel(letter))


def receive(kind: type[T], sender: str) -> Method[T]:
    return open_parcel((yield Receive(sender)), kind)


def compute(call: Callable[[], T]) -> Method[T]:
    """A step: heavy arithmetic, done off the agent's loop so that its heartbeats go on.

    Args:
        call: A function of no arguments.

    Returns:
        What that returns.

    Example:
        >>> products = yield from compute(lambda: numbers.T @ numbers)
    """
    return (yield Compute(call))  # type: ignore[no-any-return]


def query(call: Callable[[], T]) -> Method[T]:
    """A step: a call of the site's model, which waits its turn and is held to `model_timeout`.

    Args:
        call: A function of no arguments.

    Returns:
        What that returns.

    Example:
        >>> vote = yield from query(lambda: me.expert.vote(me.holdout.rows))
    """
    return (yield Query(call))  # type: ignore[no-any-return]
