"""A black box behind one protocol: rows in, a checked vote out."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from peerfuse._types import Array
from peerfuse.errors import InputError, one_line
from peerfuse.experts.inputs import Inputs
from peerfuse.tables.names import label
from peerfuse.tables.rows import Rows

Kind = Literal["gaussian", "point", "density", "classifier", "untrained"]
MAX_RETRIES = 400  # calls spent, for each batch, on finding the rows that a model refuses
ROUNDING = 1e-4  # how far below zero a probability may lie: in float32, a sure forest's 1 - p comes out negative


class ModelFailure(Exception):
    """The model gives no vote on this batch. The message is the reason that the asker sees."""


@dataclass(frozen=True)
class Vote:
    """`values` has a row for each row asked, and is zero where `ok` is false, for the reason `why`.

    Its columns are a probability for each class, or else mean and std. A std of NaN is not known.
    """

    values: Array
    ok: Array
    why: str = ""


@dataclass(frozen=True)
class Expert:
    model: Any
    kind: Kind
    inputs: Inputs
    classes: tuple[str, ...] = ()  # the swarm's label for each of the model's own classes
    spread: float = float("nan")  # a point predictor's std, or the factor on a Gaussian's; NaN if not measured
    sample: Rows | None = None  # rows that the model is known to take

    def vote(self, asked: Rows) -> Vote:
        """A row that the model can't take loses only itself. A model that takes none raises ModelFailure."""
        try:
            rows, unreadable = self.inputs.tidy(asked)
        except InputError as error:
            raise ModelFailure(str(error)) from None
        try:
            values, why = self.answer(rows), ""
        except ModelFailure as failure:
            values, why = self._answer_some(rows, failure), str(failure)
        if self.kind == "gaussian" and unreadable is None and _all_sound(values):
            return Vote(values, np.ones(len(values), bool))
        unreadable = np.zeros(len(rows), bool) if unreadable is None else unreadable
        ok = self._valid(values) & ~unreadable
        if ok.all():
            return Vote(values, ok)
        if unreadable.any():
            why = "a row has text where the model takes a number"
        elif not why:
            positive = self.kind != "gaussian" or not (values[:, 1] <= 0).any()
            why = "the model returned " + ("NaN or an impossible value" if positive else "a zero or negative spread")
        if not ok.any() and not unreadable.all() and not self._healthy(rows):
            raise ModelFailure(why)
        return Vote(np.where(ok[:, None], values, 0.0), ok, why)

    def answer(self, rows: Rows) -> Array:
        """One call of the model on tidy rows, with the shape checked."""
        count = len(rows)
        if self.kind == "untrained":
            raise ModelFailure("the model has not been fitted")
        if self.kind == "classifier":
            if hasattr(self.model, "predict_proba"):
                proba = _shaped(self._call("predict_proba", rows), (count, len(self.classes)))
                return np.where((proba < 0) & (proba > -ROUNDING), 0.0, proba)
            said = np.array([label(value) for value in np.ravel(self._call("predict", rows))])
            return _shaped(said[:, None] == [label(value) for value in self.model.classes_], (count, len(self.classes)))
        values = np.empty((2, count)).T  # each column in one piece
        if self.kind == "gaussian":
            pair = self._call("predict", rows, return_std=True)
            if not isinstance(pair, (tuple, list)) or len(pair) != 2:
                raise ModelFailure("predict(rows, return_std=True) returned the wrong shape: not (mean, std)")
            values[:, 0] = _shaped(pair[0], (count,))
            values[:, 1] = _shaped(pair[1], (count,))
            if not math.isnan(self.spread):
                values[:, 1] *= self.spread
        elif hasattr(self.model, "predict"):
            values[:, 0], values[:, 1] = _shaped(self._call("predict", rows), (count,)), self.spread
        else:
            values[:, 0], values[:, 1] = np.mean(self.model.y_range), np.nan
        if self.kind == "density":
            values[np.isnan(self.log_density(rows, values[:, :1])[:, 0]), 0] = np.nan
        return values

    def log_density(self, rows: Rows, y: Array) -> Array:
        """At each row of `y`, for the matching tidy row. NaN marks an impossible answer; -inf is a fair one."""
        many = Rows(rows.names, np.repeat(rows.values, y.shape[1], axis=0), rows.texts, rows.named)
        values = _shaped(self._call("log_density", many, y.flatten()), (y.size,)).reshape(y.shape)
        return np.where(values == np.inf, np.nan, values)

    def _call(self, method: str, rows: Rows, *args: Any, **options: Any) -> Any:
        errors = []
        for form in self.inputs.forms:
            try:
                return getattr(self.model, method)(self.inputs.shape(rows, form), *args, **options)
            except (Exception, SystemExit) as error:
                errors.append(error)
        raise ModelFailure(f"the model raised {one_line(errors[0])}")

    def _valid(self, values: Array) -> Array:
        if self.kind == "classifier":
            return np.asarray((values >= 0).all(axis=1) & (np.abs(values.sum(axis=1) - 1) < 0.01))
        ok = np.abs(values[:, 0]) < 1e100  # squares and reciprocals of these must stay finite
        return np.asarray(ok & (values[:, 1] > 1e-100) & (values[:, 1] < 1e100) if self.kind == "gaussian" else ok)

    def _healthy(self, rows: Rows) -> bool:
        """Whether the rows, and not the model, are to blame when it answers none of them."""
        if self.sample is None:
            return not np.isfinite(rows.values).all(axis=1).any()
        try:
            return bool(self._valid(self.answer(self.sample)).any())
        except ModelFailure:
            return False

    def _answer_some(self, rows: Rows, failure: ModelFailure) -> Array:
        """Ask about the likely culprits apart from the rest, and halve whatever is still refused."""
        if self.sample is not None and not self._healthy(rows):
            raise failure
        values = np.full((len(rows), len(self.classes) or 2), np.nan)
        # Rows with the same gaps fare alike, so they are not worth halving.
        marks = np.column_stack([~np.isfinite(rows.values), self.inputs.unfamiliar(rows)])
        _, group = np.unique(np.packbits(marks, axis=1), axis=0, return_inverse=True)
        pending = np.split(np.argsort(group.ravel(), kind="stable"), np.cumsum(np.bincount(group.ravel()))[:-1])
        if marks.any() and self._fill(values, rows, np.flatnonzero(~marks[:, -1])):
            pending = [part for part in pending if marks[part[0], -1]]
        for tries in range(MAX_RETRIES):
            if not pending or (tries > 30 and self.sample is None and np.isnan(values).all()):
                break
            part = pending.pop(0)
            if not self._fill(values, rows, part) and len(part) > 1 and not marks[part[0]].any():
                pending += np.array_split(part, 2)
        return values

    def _fill(self, values: Array, rows: Rows, index: Array) -> bool:
        try:
            values[index] = self.answer(rows.take(index))
        except ModelFailure:
            return False
        return True


def _all_sound(values: Array) -> bool:
    """The usual case of `_valid` for a Gaussian, in two passes. NaN fails both comparisons."""
    return bool(len(values) and np.vdot(values.T, values.T) < 1e200 and np.minimum.reduce(values[:, 1]) > 1e-100)


def _shaped(answer: Any, shape: tuple[int, ...]) -> Array:
    try:
        values = np.asarray(answer, dtype=np.float64)
    except (TypeError, ValueError, RuntimeError):
        raise ModelFailure(f"the model returned {type(answer).__name__}, not an array of numbers") from None
    if values.shape not in (shape, (*shape, 1)):
        raise ModelFailure(f"the model returned the wrong shape: {values.shape}, not {shape}")
    return values.reshape(shape)
