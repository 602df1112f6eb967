"""What the file of a distilled model records."""

from peerfuse._types import Frozen
from peerfuse.fusion.distill.surrogate import SurrogateDetails
from peerfuse.fusion.distill.theory import Agreement


class Difference(Frozen):
    """How far a surrogate's numbers are from others."""

    rows: int
    rmse: float


class DistilledDetails(SurrogateDetails):
    solver: str
    ridge: float
    length_scale: float
    features: int
    probes: int | str  # how many, or what stood in for them
    labels_from: list[str]
    holdout_error: float | None
    fidelity: Difference | Agreement | None  # to the sites' own models


class ColbiDetails(DistilledDetails):
    gap_to_one_sum: float | None
    imitation_queries: int
    queries_after_imitation: int
    theory: dict[str, Agreement]  # of each site's own surrogate
