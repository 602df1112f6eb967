"""What a survey finds, and every other job is given. Agents cache it until someone comes, goes or reloads."""

from peerfuse._types import Frozen
from peerfuse.fusion.tasks import Regression, Task


class Facts(Frozen):
    task: Task = Regression()
    densities: bool = False  # some expert is not Gaussian
    unsure: bool = False  # some point predictor has no holdout
    no_distance: str = ""  # why the sites can't measure how far a row is from their training rows
    columns: tuple[str, ...] = ()  # the inputs that all sites share
    centres: tuple[float, ...] = ()  # their pooled means
    scales: tuple[float, ...] = ()  # their pooled standard deviations; 0 marks text
