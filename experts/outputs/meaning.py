"""A settled meaning, and a source with the methods that follow from it."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from pydantic import field_serializer

from peerfuse._types import Array, Frozen
from peerfuse.experts.outputs.source import Source
from peerfuse.tables.names import label

ROUNDING = 1e-4  # how far outside 0 to 1 a probability may lie: in float32, a sure forest's 1 - p comes out negative
EXACT = 1e-3  # probabilities whose sum is this near to one are left as they are


class Spread(Frozen):
    output: str
    is_variance: bool = False
    is_log: bool = False

    def std(self, values: Array) -> Array:
        with np.errstate(invalid="ignore", over="ignore"):
            values = np.exp(values) if self.is_log else values
            return np.sqrt(values) if self.is_variance else values


class Meaning(Frozen):
    """Of `outputs`, side by side. One probability or logit for two classes is that of the second."""

    kind: Literal["number", "probabilities", "logits", "label"]
    outputs: tuple[str, ...]
    classes: tuple[Any, ...] = ()
    spread: Spread | None = None

    @field_serializer("classes")
    def _as_plain_values(self, classes: tuple[Any, ...]) -> list[Any]:
        return [name.item() if isinstance(name, np.generic) else name for name in classes]

    def read(self, said: dict[str, Array]) -> Array:
        """A line for each row: a probability for each class, or else the numbers as they are."""
        values = np.hstack([said[name] for name in self.outputs])
        if self.kind == "label":
            named = np.array([label(value) for value in values[:, 0]])
            return np.asarray(named[:, None] == [label(name) for name in self.classes], np.float64)
        values = values.astype(np.float64)
        if self.kind == "number":
            return values
        if values.shape[1] == 1 < len(self.classes):
            values = np.hstack([np.zeros_like(values) if self.kind == "logits" else 1 - values, values])
        return softmax(values) if self.kind == "logits" else adding_up(values)


def softmax(logits: Array) -> Array:
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def adding_up(proba: Array) -> Array:
    """Rounded, quantised and one-against-the-rest probabilities are scaled to a sum of one. Other numbers get NaN."""
    total = proba.sum(axis=1, keepdims=True)
    with np.errstate(invalid="ignore", divide="ignore"):
        scaled = np.where(np.abs(total - 1) <= EXACT, proba, proba / total)
    return np.where(in_unit_range(proba).all(axis=1, keepdims=True), scaled, np.nan)


def in_unit_range(values: Array) -> Array:
    return np.asarray((values > -ROUNDING) & (values < 1 + EXACT))


@dataclass(frozen=True)
class Interpreted:
    source: Source
    meaning: Meaning

    def values(self, rows: Any) -> Array:
        return self.meaning.read(self.source.infer(rows, self.meaning.outputs))


class _Point(Interpreted):
    def predict(self, rows: Any) -> Array:
        return self.values(rows)


class _Gaussian(Interpreted):
    def predict(self, rows: Any, return_std: bool = False) -> Any:
        spread = self.meaning.spread
        if spread is None or not return_std:
            return self.values(rows)
        said = self.source.infer(rows, [*self.meaning.outputs, spread.output])
        return self.meaning.read(said), spread.std(said[spread.output].astype(np.float64))


class _Classifier(Interpreted):
    @property
    def classes_(self) -> tuple[Any, ...]:
        return self.meaning.classes

    def predict_proba(self, rows: Any) -> Array:
        return self.values(rows)


def interpreted(source: Source, meaning: Meaning) -> Interpreted:
    """With scikit-learn's methods."""
    if meaning.classes:
        return _Classifier(source, meaning)
    return _Gaussian(source, meaning) if meaning.spread else _Point(source, meaning)


def source_of(model: Any) -> Any:
    """What is behind an interpreted model. Any other model is its own source."""
    return model.source if isinstance(model, Interpreted) else model
