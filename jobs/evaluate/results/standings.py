"""What an evaluation on the asker's rows is made of."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from peerfuse._types import Array
from peerfuse.fusion.tasks import Predictions
from peerfuse.jobs.evaluate.scores import Rival, Scores

AVERAGE, CONSTANT = "plain average", "constant guess"


@dataclass(frozen=True)
class Standings:
    """The fusion and its rivals, on all the rows or on a group of them. A stored model has only the constant guess."""

    fusion: Scores
    constant: Rival
    plain_average: Rival | None
    sites: dict[str, Rival]

    @property
    def rivals(self) -> list[tuple[str, Rival]]:
        average = [(AVERAGE, self.plain_average)] if self.plain_average else []
        return [*self.sites.items(), (CONSTANT, self.constant), *average]

    def to_dict(self) -> dict[str, Any]:
        average = {"plain_average": self.plain_average.to_dict()} if self.plain_average else {}
        return {
            "sites": {name: rival.to_dict() for name, rival in self.sites.items()},
            "constant": self.constant.to_dict(),
            **average,
            "fusion": self.fusion.to_dict(),
        }


class Predicted(NamedTuple):
    """What the report's curves are drawn from."""

    y: Array
    fused: Predictions
    plain_average: Predictions | None
    sites: dict[str, Predictions]
    label_sets: Array | None


class VoteShares(NamedTuple):
    """Each site's mean share of the weight: over all rows, and for each class or tenth of the target's range."""

    groups: list[str]
    overall: dict[str, float]
    by_group: dict[str, list[float]]


class Workings(NamedTuple):
    """How the swarm came by its answers."""

    vote: VoteShares
    outliers: list[str]
    root: str
    tree: list[tuple[str, str]]
