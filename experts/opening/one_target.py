"""A model of several targets, seen as a model of one of them. Its outputs are in the order of the list `target`."""

import pickle
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.experts.adapters.base import Adapted
from peerfuse.experts.adapters.pytorch import is_bare_module
from peerfuse.experts.opening.probe import declared_kind
from peerfuse.experts.outputs.meaning import softmax
from peerfuse.experts.outputs.settle import Told
from peerfuse.experts.outputs.source import Scorer, Source

_shared: ContextVar[dict[Any, Any]] = ContextVar("shared calls")


class SharedCalls:
    """One job's memory, so that a model which is asked about the same rows for each target is called only once."""

    def __init__(self) -> None:
        self._answers: dict[Any, Any] = {}

    def during(self, call: Callable[[], Any]) -> Any:
        token = _shared.set(self._answers)
        try:
            return call()
        finally:
            _shared.reset(token)


class OneOf(NamedTuple):
    """Which of several targets a site is being opened for."""

    targets: tuple[str, ...]
    place: int
    loaded: tuple[Any, str]  # the model and its fingerprint, which they all share


def one_target(adapted: Adapted, told: Told, which: OneOf, interpret: Callable[[Adapted, Told], Any]) -> Any:
    """`interpret` gives a graph, a network or a served model the methods of scikit-learn."""
    model = adapted.model
    if isinstance(model, Scorer) and hasattr(model.native, "fit"):
        model = model.native
    place, count = which.place, len(which.targets)
    if len(getattr(model, "classes_", ())):
        return (_Classifier if hasattr(model, "predict_proba") else _Labeller)(model, place, count)

    if isinstance(model, Source) or is_bare_module(model):
        if told.output is None and not told.has_numbers:
            raise InputError(
                'the model gives a number for each target; set `output` to "number", or for yes/no labels to '
                '"probabilities" or "logits"'
            )
        model = interpret(adapted, replace(told, output="number"))
    if told.output in ("probabilities", "logits"):
        return _YesOrNo(model, place, count, told.output == "logits")

    kind = declared_kind(model)
    if kind == "density":
        raise InputError("a model with log_density has one target, but `target` lists several")
    return model if kind == "untrained" else (_Gaussian if kind == "gaussian" else _Point)(model, place, count)


@dataclass
class _OneOutput:
    model: Any
    place: int
    count: int

    @property
    def n_features_in_(self) -> Any:
        return self.model.n_features_in_

    def _call(self, method: str, rows: Any, **options: Any) -> Any:
        shared = _shared.get(None)
        if shared is None:
            return getattr(self.model, method)(rows, **options)
        key = method, *options, pickle.dumps(rows)  # each target has its own copy of the rows
        if key not in shared:
            shared[key] = getattr(self.model, method)(rows, **options)
        return shared[key]

    def _column(self, answer: Any) -> Array:
        values = np.asarray(answer)
        if values.ndim != 2 or values.shape[1] != self.count:
            given = int(np.prod(values.shape[1:]))
            raise ValueError(f"it gives {given} output{'s' * (given != 1)} a row, but `target` lists {self.count}")
        return values[:, self.place]


class _Point(_OneOutput):
    def predict(self, rows: Any) -> Array:
        return self._column(self._call("predict", rows))


class _Gaussian(_OneOutput):
    def predict(self, rows: Any, return_std: bool = False) -> Any:
        if not return_std:
            return self._column(self._call("predict", rows))
        mean, std = self._call("predict", rows, return_std=True)
        return self._column(mean), self._column(std)


class _Labeller(_Point):
    @property
    def classes_(self) -> Any:
        """scikit-learn lists each target's classes, or else the model has learned zeros and ones."""
        listed = self.model.classes_
        if not np.ndim(listed[0]):
            return (0, 1)
        if len(listed) != self.count:
            raise InputError(f"the model has {len(listed)} targets, but `target` lists {self.count}")
        return listed[self.place]


class _Classifier(_Labeller):
    _is_multilabel = False

    def predict_proba(self, rows: Any) -> Array:
        proba = self._call("predict_proba", rows)
        if isinstance(proba, list):
            return np.asarray(proba[self.place])
        if not self._is_multilabel:  # one target's classes may happen to be as many as the targets
            self.predict(rows)
            self._is_multilabel = True
        yes = self._column(proba)
        return np.column_stack([1 - yes, yes])


@dataclass
class _YesOrNo(_OneOutput):
    gives_logits: bool
    classes_ = (0, 1)

    def predict_proba(self, rows: Any) -> Array:
        yes = self._column(self._call("predict", rows)).astype(np.float64)
        if self.gives_logits:
            return softmax(np.column_stack([np.zeros_like(yes), yes]))
        return np.column_stack([1 - yes, yes])
