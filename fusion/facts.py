"""What a survey finds. Agents cache it until someone comes, goes or reloads."""

from functools import cached_property
from typing import Literal

from peerfuse._types import Frozen

Task = Literal["regression", "classification"]


class Facts(Frozen):
    task: Task
    classes: tuple[str, ...] = ()
    text_labels: bool = False  # every site has its classes as text, even those that spell numbers
    densities: bool = False  # some expert is not Gaussian
    unsure: bool = False  # some point predictor has no holdout
    no_support: str = ""  # why the sites' files don't allow the `support` rule
    columns: tuple[str, ...] = ()  # the inputs that all sites share, with their pooled scales; 0 marks text
    centres: tuple[float, ...] = ()
    scales: tuple[float, ...] = ()
    y_centre: float = 0.0
    y_scale: float | None = None

    @cached_property
    def class_index(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.classes)}
