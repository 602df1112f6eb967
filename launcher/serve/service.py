"""What the gateway serves, whether that is a swarm or a model file."""

import asyncio
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Protocol

from pydantic import BaseModel, ConfigDict, Field, WithJsonSchema

from peerfuse._types import Array
from peerfuse.client.estimator import load
from peerfuse.errors import InputError
from peerfuse.fusion.portable import kind_of
from peerfuse.fusion.tasks import Regression, Task
from peerfuse.fusion.tasks.several import SeveralTargets
from peerfuse.tables.files.read import Table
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
    classes: dict[str, Array] = field(default_factory=dict)  # for each column that holds one of them
    unfamiliar: Array | None = None  # for each row; a model file can't tell
    provenance: dict[str, Any] = field(default_factory=dict)  # of a swarm: `job`, `models`, and `jobs` if several


@dataclass(frozen=True)
class Signature:
    """What the models take and give."""

    task: Task | SeveralTargets = field(default_factory=Regression)
    columns: tuple[str, ...] = ()  # none if the models have no names for them
    texts: frozenset[str] = frozenset()  # the columns that are known to hold words or times
    width: int | None = None  # of rows that have no names, if it is known
    label_sets: tuple[str, ...] = ()  # the columns of the answer that hold them
    free_texts: frozenset[str] = frozenset()  # the columns in which an empty string is a text, and no gap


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


class ModelService:
    def __init__(self, path: Path, encoder: str | None = None) -> None:
        self.name, self._model = path.stem, load(path, encoder)
        self._model.opened_encoder()  # so that a missing one stops the command, and not each request
        info, targets = self._model.stored.info, self._model.targets
        first = self._model.about(targets[0]) if targets else self._model
        texts = kind_of(first.stored).texts
        own_texts = frozenset(texts(first.stored) if texts else ())
        self._signature = Signature(self._model.task, info.columns if info.named else (), own_texts, len(info.columns))
        if (encoding := self._model.encoding) and encoding.encoder.takes == "images":
            self._signature = Signature(self._model.task)  # arrays, of any size
        elif encoding:
            encoded = frozenset(encoding.columns)
            self._signature = replace(self._signature, texts=own_texts | encoded, free_texts=encoded)

    async def predict(self, rows: Rows | Table, options: Options) -> Answer:
        if given := [name for name in ("rule", "within") if getattr(options, name)]:
            raise InputError(f"`{given[0]}` is for a swarm; a model file has no use for it")
        return await asyncio.to_thread(self._predict, rows, options)

    async def look(self) -> Outlook:
        info = self._model.stored.info
        return Outlook(None, self._signature, model={"kind": info.kind, "contributors": info.contributors})

    def close(self) -> None:
        """It holds nothing open."""

    def _predict(self, rows: Rows | Table, options: Options) -> Answer:
        model = self._model
        if isinstance(rows, Table) and not model.stored.info.named:
            rows = replace(rows, frame=rows.frame.drop(columns=list(rows.spare)))
        frame = model.to_frame(rows, options.coverage, threshold=options.threshold, positive=options.positive)
        columns = {name: frame[name].to_numpy() for name in frame}
        return Answer(columns, None, model.contributors, model.missing, model.task.labels_by_column)
