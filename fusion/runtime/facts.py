"""What a survey finds, and every other job is given. Agents cache it until someone comes, goes or reloads."""

from typing import Annotated, NamedTuple

from pydantic import Field

from peerfuse._types import ADDED, Frozen
from peerfuse.experts.people import MIN_COUNT
from peerfuse.fusion.tasks import Regression, Task
from peerfuse.fusion.tasks.several import SeveralTargets

IGNORED = 1e30  # the scale of a column in which all but a few people have one value, so that it counts for nothing


class Range(NamedTuple):
    """Of a column. A value outside it is far from all the sites' data."""

    column: str
    low: float
    high: float
    has_fills: bool  # the sites' own data has values such as 999999 there, for gaps


class Facts(Frozen):
    task: Task = Regression()
    excluded: dict[str, str] = Field(default_factory=dict)  # the sites that don't fit the others, and why
    min_count: Annotated[int, ADDED] = MIN_COUNT  # the largest of the sites'
    quorum: Annotated[int, ADDED] = 1  # the largest of the sites' own
    same_voters: Annotated[int, ADDED] = 0  # if any site asks for that: how many sites vote

    densities: bool = False  # some expert is not Gaussian
    unsure: bool = False  # some point predictor has no holdout
    unchecked: bool = False  # some expert claims a spread, and has no holdout to check it on
    adaptable: bool = False  # the rule `adaptive` has something to go by
    most_classes: int = 0  # that any one voter knows

    no_distance: str = ""  # why the sites can't measure how far a row is from their training rows
    encoded: Annotated[bool, ADDED] = False  # distances also count texts or images, by the encoder that all sites have
    knee: float = 0.0  # the distance beyond which a vote's weight falls steeply, under `adaptive`

    columns: tuple[str, ...] = ()  # the inputs that all sites share
    centres: tuple[float, ...] = ()  # their pooled means
    scales: tuple[float, ...] = ()  # their pooled standard deviations; 0 marks text
    limits: tuple[float, ...] = ()  # a value further than this from its centre is a fill value, such as 999999
    familiar: Annotated[tuple[Range, ...], ADDED] = ()

    targets: Annotated[dict[str, "Facts"], ADDED] = Field(default_factory=dict)  # if several. The above are the first's

    @property
    def whole_task(self) -> Task | SeveralTargets:
        return SeveralTargets({name: own.task for name, own in self.targets.items()}) if self.targets else self.task
