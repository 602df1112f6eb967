"""What passes between the asker and the swarm for each stage of training, and what its files record."""

from typing import Literal

from pydantic import Field

from peerfuse._types import Frozen
from peerfuse.experts.trainable import State
from peerfuse.fusion.runtime.model_file import Details
from peerfuse.jobs.train.scaling import Scaling
from peerfuse.tables.counts import RowCount

Scheme = Literal["ring", "weighted", "average"]


class Recipe(Frozen):
    scheme: Scheme
    epochs: int = Field(default=1, ge=1, le=10_000)
    iterations: int = Field(default=9, ge=1, le=100_000)
    batch_size: int = Field(default=32, ge=1, le=1_000_000)
    learning_rate: float = Field(default=0.002, gt=0, le=10)
    server: str | None = None
    seed: int = Field(default=0, ge=0, lt=2**32)


class Stage(Frozen):
    """An entry in a model's history."""

    took_part: list[str]
    missing: dict[str, str]


class FusedStage(Stage):
    weights: dict[str, float]
    server: str


class Checkpoint(Details):
    """With the parameters, all that the asker holds between stages."""

    recipe: Recipe
    scaling: Scaling
    done: dict[str, int] = Field(default_factory=dict)  # batches that each site has given to the ring
    history: list[FusedStage | Stage] = Field(default_factory=list)
    over: bool = False
    row_count: RowCount | None = None  # at the start


class StartOptions(Frozen):
    recipe: Recipe


class Started(Frozen):
    """The first parameters, and the scaling that all later stages keep."""

    state: State
    scaling: Scaling
    text_labels: bool
    row_count: RowCount


class StageOptions(Frozen):
    recipe: Recipe
    scaling: Scaling
    state: State
    done: dict[str, int]
    iteration: int = Field(ge=0)


class Advanced(Frozen):
    state: State
    stage: FusedStage | Stage
    done: dict[str, int]
    over: bool
    progress: tuple[int, int]  # batches of the ring, or iterations: done, and in all


class Layers(Details):
    """A scikit-learn model, which its arrays alone define."""

    activation: str
    output: str


class Network(Details):
    """A PyTorch module, as an ONNX graph."""

    places: list[int]  # of the swarm's classes among its outputs


class Finished(Frozen):
    arrays: State
    form: Layers | Network
    holdout_error: float | None


class TrainedDetails(Details):
    holdout_error: float | None
    recipe: Recipe
    scaling: Scaling
    history: list[FusedStage | Stage]
    row_count: RowCount | None = None


class TrainedLayers(TrainedDetails, Layers):
    pass


class TrainedNetwork(TrainedDetails, Network):
    pass
