"""Hoang et al.'s Eq. 11 and 12: every agent of a tree learns the sum of all their terms."""

from collections.abc import Callable, Mapping, Sequence
from typing import Generic, Literal, TypeVar

T = TypeVar("T")
Schedule = Literal["once", "rounds"]


def message(own: T, heard: Mapping[str, T], to: str | None, add: Callable[[list[T]], T]) -> T:
    """Eq. 11: the own term, plus what the other neighbours sent. With `to=None` it is Eq. 12, the total.

    The paper subtracts the message from `to`. Leaving it out is the same sum without the cancellation error.
    """
    terms = [own]
    for name in sorted(heard):
        if name != to:
            terms.append(heard[name])
    return add(terms)


class TreeSum(Generic[T]):
    """One agent's side of one sum. `advance` returns the (neighbour, round, message) triples that are now due.

    With `rounds=d`, every link carries a message each way in each of d rounds, as printed. With `rounds=None`
    a link's message is sent once, when it has reached its final value.
    """

    def __init__(self, neighbours: Sequence[str], add: Callable[[list[T]], T], rounds: int | None) -> None:
        self.total: T | None = None
        self._neighbours, self._add, self._rounds = neighbours, add, rounds
        self._heard: dict[int, dict[str, T]] = {}
        self._unsent = list(neighbours)
        self._round = 0  # rounds sent so far

    def hear(self, neighbour: str, round_: int, term: T) -> None:
        """A message has a place of its own, so a repeated one is never counted twice."""
        if neighbour in self._neighbours and max(self._round, 1) <= round_ <= self._round + 1:
            self._heard.setdefault(round_, {}).setdefault(neighbour, term)

    def advance(self, own: T) -> list[tuple[str, int, T]]:
        return self._once(own) if self._rounds is None else self._in_rounds(own, self._rounds)

    def towards(self, own: T, next_hop: str | None) -> T | None:
        """For a total that only one member needs: the message to the neighbour on the way to it, or there the total.

        It is None until all the other neighbours have been heard. Nothing is sent back.
        """
        heard = self._heard.get(1, {})
        if len(heard) - (next_hop in heard) < len(self._neighbours) - (next_hop is not None):
            return None
        return message(own, heard, next_hop, self._add)

    def _once(self, own: T) -> list[tuple[str, int, T]]:
        heard = self._heard.get(1, {})
        silent = len(self._neighbours) - len(heard)
        if silent > 1:
            return []
        due = []
        for name in self._unsent[:]:
            if not silent or name not in heard:
                self._unsent.remove(name)
                due.append((name, 1, message(own, heard, name, self._add)))
        if not silent:
            self.total = message(own, heard, None, self._add)
        return due

    def _in_rounds(self, own: T, rounds: int) -> list[tuple[str, int, T]]:
        due: list[tuple[str, int, T]] = []
        while self._round == 0 or len(self._heard.get(self._round, ())) == len(self._neighbours):
            heard = self._heard.pop(self._round, {})
            if self._round == rounds:
                self.total = message(own, heard, None, self._add)
                break
            self._round += 1
            due += [(name, self._round, message(own, heard, name, self._add)) for name in self._neighbours]
        return due
