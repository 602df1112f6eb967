"""One agent's place in one attempt, and all that a method can reach of its site."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from peerfuse.errors import NoQuorum
from peerfuse.experts.expert import Expert, ModelFailure
from peerfuse.experts.permissions import Permission
from peerfuse.experts.site import LoadedSite
from peerfuse.experts.site_data import Labelled

MASKED_QUORUM = 3  # with two, each would learn the other's term from the total


class Meeting(NamedTuple):
    """What is the same for all members of an attempt."""

    members: tuple[str, ...]
    opener: str
    quorum: int = 1
    masked: bool = False


def voters_needed(quorum: int, masked: bool) -> int:
    return max(quorum, MASKED_QUORUM) if masked else quorum


@dataclass(slots=True)
class Seat:
    """A seat that has withdrawn has no data and no model. It still takes every step, so that its agent relays."""

    name: str
    members: tuple[str, ...]
    opener: str
    quorum: int
    masked: bool
    _site: LoadedSite | None
    refusal: str | None = None  # why it has withdrawn
    queries: int = 0  # rows, or (row, y) pairs, put to the black box so far

    def withdraw(self, why: str) -> None:
        self._site = None
        self.refusal = self.refusal or why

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
        return self._site.train if self._site else None

    @property
    def holdout(self) -> Labelled | None:
        return self._site.holdout if self._site else None

    def allows(self, permission: Permission) -> bool:
        """For what goes beyond the job's own permission."""
        return self._site is not None and permission in self._site.allow

    @property
    def opens(self) -> bool:
        return self.name == self.opener

    @property
    def needed(self) -> int:
        return voters_needed(self.quorum, self.masked)

    def require_quorum(self, absent: Mapping[str, str]) -> None:
        """`absent` says why each member that has no vote has none."""
        present = len(self.members) - len(absent)
        if present < self.needed:
            raise NoQuorum(f"{present} of the {self.needed} sites needed could vote", dict(absent))
