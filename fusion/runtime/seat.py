"""One agent's place in one attempt, and all that a method can reach of its site."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from peerfuse.errors import NoQuorum
from peerfuse.experts.expert import Expert, ModelFailure
from peerfuse.experts.permissions import Permission
from peerfuse.experts.site import LoadedSite
from peerfuse.experts.site_data import Labelled
from peerfuse.fusion.runtime.gate import Gate

MASKED_QUORUM = 3  # with two, each would learn the other's term from the total


class Meeting(NamedTuple):
    """What is the same for all members of an attempt."""

    members: tuple[str, ...]
    opener: str
    quorum: int = 1
    masked: bool = False
    with_old: bool = False  # a party of the last release takes part


def voters_needed(quorum: int, masked: bool) -> int:
    return max(quorum, MASKED_QUORUM) if masked else quorum


@dataclass(slots=True)
class Seat:
    """A member's place in a job: all that a method can reach of its site.

    A seat that has withdrawn has no data and no model. It still takes every step, so that its agent relays.

    Attributes:
        name, members, opener: Its own site; all that take part; and the one that was asked.
        masked: Whether sums are masked.
        refusal: Why it has withdrawn, or None.

    Example:
        >>> rows = 0 if me.train is None else len(me.train.rows)
    """

    name: str
    members: tuple[str, ...]
    opener: str
    quorum: int
    masked: bool
    with_old: bool
    _site: LoadedSite | None
    gate: Gate  # what the job may release about rows
    refusal: str | None = None  # why it has withdrawn
    queries: int = 0  # rows, or (row, y) pairs, put to the black box so far
    purpose: str = ""  # for the site's record of disclosures, such as a study's name and formula
    epsilon: float = 0.0  # that the site has paid for this attempt
    used: list[str] = field(default_factory=list)  # the permissions under which anything leaves the site
    granted: Mapping[str, frozenset[str]] | None = None  # by asker; it stays known after a withdrawal
    make_room: Callable[[int], float | str] | None = None  # takes rows from `rows_per_minute`, or says why it can't

    def withdraw(self, why: str) -> None:
        """Give up the site's data and model for the rest of the job. The method must still take every step.

        Args:
            why: The reason that the asker is given.

        Example:
            >>> me.withdraw("it has no holdout_data")
        """
        self._site = None
        self.refusal = self.refusal or why

    def narrow_to(self, target: str) -> None:
        """From now on its site has only that one of its targets."""
        if self._site and target in self._site.targets:
            self._site = self._site.about(target)
        else:
            self.withdraw(f"its own files don't list the target {target}")

    @property
    def site(self) -> LoadedSite:
        """Once withdrawn, this raises ModelFailure with the reason, as a model that can't vote does."""
        if self._site is None:
            raise ModelFailure(self.refusal)
        return self._site

    @property
    def expert(self) -> Expert:
        return self.site.expert

    @property
    def train(self) -> Labelled | None:
        """Its training `rows` that have a target, and the targets `y`. None if it has none, or has withdrawn."""
        return self._site.train if self._site else None

    @property
    def holdout(self) -> Labelled | None:
        """The same for its holdout."""
        return self._site.holdout if self._site else None

    def allows(self, permission: Permission) -> bool:
        """For what goes beyond the job's own permission. If it is allowed, the site records it as disclosed.

        Args:
            permission: An entry of `allow`.

        Returns:
            Whether the site allows this asker that.

        Example:
            >>> if not me.allows("use_labels"):
            ...     me.withdraw("it doesn't allow use_labels")
        """
        if self.would_allow(permission) and permission not in self.used:
            self.used.append(permission)
        return self.would_allow(permission)

    def would_allow(self, permission: Permission) -> bool:
        return self._site is not None and permission in self._site.allow

    def count_rows(self, rows: int) -> None:
        """For rows that are put to the model and don't come from the asker. Over its limit, the site withdraws."""
        if self.make_room and isinstance(why := self.make_room(rows), str):
            self.withdraw(why)

    @property
    def opens(self) -> bool:
        """Whether it is the member that was asked, whose outcome is the one that counts."""
        return self.name == self.opener

    @property
    def needed(self) -> int:
        return voters_needed(self.quorum, self.masked)

    def require_quorum(self, absent: Mapping[str, str]) -> None:
        """`absent` says why each member that has no vote has none."""
        present = len(self.members) - len(absent)
        if present < self.needed:
            raise NoQuorum(f"{present} of the {self.needed} sites needed could vote", dict(absent))
