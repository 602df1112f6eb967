"""What the file of a forest records."""

from peerfuse._types import Frozen
from peerfuse.fusion.distill.details import Origin
from peerfuse.fusion.distill.surrogate import Encoder
from peerfuse.fusion.forest.model import BlendForm
from peerfuse.fusion.forest.recipe import Recipe


class Growing(Frozen):
    """An entry in a forest's history: some rounds that the same sites grew."""

    last_round: int
    took_part: list[str]
    missing: dict[str, str]


class ForestDetails(Origin, BlendForm):
    encoder: Encoder | None  # of the kernel, if there is one
    y: tuple[float, float]
    trees: int
    link: str
    kernel_share: float
    recipe: Recipe | None  # a private forest has none
    importances: dict[str, float]  # each column's share of the squared error that the splits took away
    history: list[Growing]
