"""What the file of a distilled model records."""

from pydantic import Field

from peerfuse.fusion.distill.judging import Contest, Difference
from peerfuse.fusion.distill.surrogate import SurrogateDetails
from peerfuse.fusion.distill.theory import Agreement
from peerfuse.fusion.formats.model_file import Details


class Origin(Details):
    """How any distilled model came about. The ridge and the length scale are None if it has no such settings."""

    solver: str = "auto"
    ridge: float | None = None
    length_scale: float | None = None
    features: int
    probes: int | str  # how many, or what stood in for them
    labels_from: list[str]
    holdout_error: float | None
    fidelity: Difference | Agreement | None  # to the sites' own models
    beside_own_models: Contest | None = None
    left_out: dict[str, str] = Field(default_factory=dict)  # what the model does without, and why


class DistilledDetails(Origin, SurrogateDetails):
    pass


class ColbiDetails(DistilledDetails):
    gap_to_one_sum: float | None
    imitation_queries: int
    queries_after_imitation: int
    theory: dict[str, Agreement]  # of each site's own surrogate
