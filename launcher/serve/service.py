"""What the gateway serves, whether that is a swarm or a model file."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Protocol

from pydantic import BaseModel, ConfigDict, Field, WithJsonSchema

from peerfuse._types import Array
from peerfuse.fusion.tasks import Regression, Task
from peerfuse.tables.reading import Table
from peerfuse.tables.rows import Rows

Label = Annotated[Any, WithJsonSchema({"type": ["string", "number", "boolean", "null"]})]


class Options(BaseModel):
    """The keywords of `predict` that a request may give."""

    model_config = ConfigDict(extra="forbid")

    rule: str | None = Field(None, description="How votes are fused. By default, the swarm file's.", examples=["mean"])
    coverage: float = Field(0.9, gt=0, lt=1, description="The share of true values that intervals should hold.")
    within: float | None = Field(None, gt=0, description="Seconds. Sites that have not voted by then are left out.")
    threshold: float | None = Field(None, ge=0, le=1, description="Predict `positive` from this probability up.")
    positive: Label = Field(None, description="The class that `threshold` is for.")


@dataclass(frozen=True)
class Answer:
    columns: dict[str, Array]  # those of `predict`
    rule: str | None  # a model file has none
    contributors: list[str]
    missing: dict[str, str]
    classes: Array | None = None


@dataclass(frozen=True)
class Signature:
    """What the models take and give."""

    task: Task = field(default_factory=Regression)
    columns: tuple[str, ...] = ()  # none if the models have no names for them
    texts: frozenset[str] = frozenset()  # the columns that are known to hold words
    width: int | None = None  # of rows that have no names, if it is known
    label_sets: bool = False


@dataclass(frozen=True)
class Outlook:
    """How things stood at the last look."""

    why_not: str | None  # it can't predict
    signature: Signature | None = None  # the last that was known
    swarm: dict[str, Any] | None = None  # as `Swarm.status` gives it
    model: dict[str, Any] | None = None  # the `kind` and `contributors` of a model file
    warnings: tuple[str, ...] = ()

    @property
    def ready(self) -> bool:
        return self.why_not is None


class Service(Protocol):
    @property
    def name(self) -> str: ...

    async def predict(self, rows: Rows | Table, options: Options) -> Answer: ...

    async def look(self) -> Outlook: ...

    def close(self) -> None: ...
