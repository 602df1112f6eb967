"""What a swarm predicts. Each kind of target has a file, which holds all that differs between kinds."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from peerfuse.fusion.tasks.base import AS_GIVEN, Abstention, Cutoff, Origin, check_coverage
from peerfuse.fusion.tasks.classification import ClassBallot, Classification, Probabilities
from peerfuse.fusion.tasks.regression import NumberBallot, Numbers, Peak, Regression

__all__ = [
    "AS_GIVEN", "Abstention", "Ballot", "ClassBallot", "Classification", "Cutoff", "NumberBallot", "Numbers", "Origin",
    "Peak", "Predictions", "Probabilities", "Regression", "Task", "check_coverage", "joined", "task_of",
]  # fmt: skip

Task = Annotated[Regression | Classification, Field(discriminator="name")]
Predictions = Numbers | Probabilities
Ballot = NumberBallot | ClassBallot


def task_of(classes: Sequence[str], text_labels: bool = False) -> Task:
    """For files and models, which list classes if they classify and none if they don't."""
    return Classification(classes=tuple(classes), text_labels=text_labels) if classes else Regression()


def joined(parts: Sequence[Predictions]) -> Predictions:
    return parts[0].followed_by(parts[1:])
