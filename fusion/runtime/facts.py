"""What a survey finds, and every other job is given. Agents cache it until someone comes, goes or reloads."""

from pydantic import Field

from peerfuse._types import Frozen
from peerfuse.fusion.tasks import Regression, Task


class Facts(Frozen):
    task: Task = Regression()
    excluded: dict[str, str] = Field(default_factory=dict)  # the sites that don't fit the others, and why

    densities: bool = False  # some expert is not Gaussian
    unsure: bool = False  # some point predictor has no holdout
    unchecked: bool = False  # some expert claims a spread, and has no holdout to check it on
    adaptable: bool = False  # the rule `adaptive` has something to go by
    most_classes: int = 0  # that any one voter knows

    no_distance: str = ""  # why the sites can't measure how far a row is from their training rows
    knee: float = 0.0  # the distance beyond which a vote's weight falls steeply, under `adaptive`

    columns: tuple[str, ...] = ()  # the inputs that all sites share
    centres: tuple[float, ...] = ()  # their pooled means
    scales: tuple[float, ...] = ()  # their pooled standard deviations; 0 marks text
    limits: tuple[float, ...] = ()  # a value further than this from its centre is a fill value, such as 999999
