"""A black box behind one protocol: rows in, a checked vote out."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from peerfuse._types import Array
from peerfuse.errors import InputError, one_line
from peerfuse.experts.outputs.meaning import ROUNDING
from peerfuse.experts.schema.company import by_offset, by_type
from peerfuse.experts.schema.inputs import Form, Inputs
from peerfuse.experts.schema.judging import Reading, vote_despite
from peerfuse.experts.search import WATCH, answer_some
from peerfuse.experts.vote import ModelFailure, Vote
from peerfuse.tables.names import label
from peerfuse.tables.rows import Rows

__all__ = ["Expert", "ExpertKind", "ModelFailure", "Vote"]

ExpertKind = Literal["gaussian", "point", "density", "classifier", "untrained"]


class SeveralTargets(ModelFailure):
    """The model gives several numbers for each row."""


class ImpossibleAnswer(ModelFailure):
    """The model took the rows, and none of its answers can be right."""


@dataclass(frozen=True)
class Expert:
    model: Any
    kind: ExpertKind
    inputs: Inputs
    classes: tuple[str, ...] = ()  # the swarm's label for each of the model's own classes
    spread: float = float("nan")  # a point predictor's std, or the factor on a Gaussian's; NaN if not measured
    sample: Rows | None = None  # rows that the model is known to take
    gap: float | None = None  # a value that the model learned as a gap, and is given as one

    def vote(self, asked: Rows) -> Vote:
        """A row that the model can't take loses only itself. A model that takes none raises ModelFailure."""
        if self.kind == "untrained":
            raise ModelFailure("it has no model" if self.model is None else "the model has not been fitted")
        if not (asked.texts or asked.types or asked.mark or self.inputs.unlisted):
            return self.vote_as_read(asked)

        try:
            asked = self.inputs.selected(asked)
        except InputError as error:
            raise ModelFailure(str(error)) from None
        if asked.cells and (groups := by_type(self.inputs, asked)):
            return self._vote_apart(groups, self.vote)
        return vote_despite(*self.inputs.doubts(asked), self.vote_as_read, asked)

    def vote_as_read(self, asked: Rows, reading: Reading | None = None, /, search: bool = True) -> Vote:
        """With no thought for what else an open column could mean. `reading` gives types to some of them.

        Without `search`, a call that fails is not repeated to find the rows to blame.
        """
        if reading:
            return self.retyped(reading).vote_as_read(asked, search=search)
        try:
            apart = by_offset(self.inputs, self.inputs.selected(asked)) if asked.texts else ()
            rows, unreadable = (asked, None) if apart else self.inputs.tidy(asked)
        except ValueError as error:
            raise ModelFailure(str(error)) from None
        if apart:
            groups = [(index, asked.take(index)) for index in apart]
            return self._vote_apart(groups, partial(self.vote_as_read, search=search))
        if unreadable is None:
            return self._vote(rows, search)

        vote = Vote(np.zeros((len(rows), self._width)), np.zeros(len(rows), bool), unreadable.why)
        if len(readable := np.flatnonzero(~unreadable.rows)):
            some = self._vote(rows.take(readable), search)
            vote.values[readable], vote.ok[readable] = some.values, some.ok
        return vote

    def retyped(self, types: Reading) -> "Expert":
        return replace(self, inputs=self.inputs.retyped(types))

    def _vote(self, rows: Rows, search: bool) -> Vote:
        try:
            values, why = self.answer(rows), ""
        except ModelFailure as failure:
            if not search or isinstance(failure, SeveralTargets):
                raise
            values, why = self._answer_some(rows, failure), str(failure)
        if self.kind == "gaussian" and _all_sound(values):
            return Vote(values, np.ones(len(values), bool))

        ok = self._valid(values)
        if ok.all():
            return Vote(values, ok)
        failure_kind = ModelFailure if why else ImpossibleAnswer
        if not why:
            positive = self.kind != "gaussian" or not (values[:, 1] <= 0).any()
            why = "the model returned " + ("NaN or an impossible value" if positive else "a zero or negative spread")
        if not ok.any() and not self._healthy(rows):
            raise failure_kind(why)
        return Vote(np.where(ok[:, None], values, 0.0), ok, why)

    def answer(self, rows: Rows) -> Array:
        """One call of the model on tidy rows, with the shape checked."""
        if rows.texts and len(rows) == 1 == len(rows.names) and len(self.inputs.forms) > 1:
            # A model of texts that is handed a table answers once, about the column's name. Two rows show that.
            return self.answer(rows.take(np.zeros(2, int)))[:1]
        if self.gap is not None:
            are_numbers = [name not in rows.texts for name in rows.names]
            rows = replace(rows, values=np.where((rows.values == self.gap) & are_numbers, np.nan, rows.values))
        return self._in_some_form(self._answer, rows)

    def _answer(self, rows: Rows, form: Form) -> Array:
        count = len(rows)
        if self.kind == "classifier":
            if hasattr(self.model, "predict_proba"):
                proba = _shaped(self._call("predict_proba", rows, form), (count, len(self.classes)))
                return np.where((proba < 0) & (proba > -ROUNDING), 0.0, proba)
            said = np.array([label(value) for value in np.ravel(self._call("predict", rows, form))])
            return _shaped(said[:, None] == [label(value) for value in self.model.classes_], (count, len(self.classes)))

        values = np.empty((2, count)).T  # each column in one piece
        if self.kind == "gaussian":
            pair = self._call("predict", rows, form, return_std=True)
            if not isinstance(pair, (tuple, list)) or len(pair) != 2:
                raise ModelFailure("predict(rows, return_std=True) returned the wrong shape: not (mean, std)")
            values[:, 0] = _shaped(pair[0], (count,))
            values[:, 1] = _shaped(pair[1], (count,))
            if not math.isnan(self.spread):
                values[:, 1] *= self.spread
        elif hasattr(self.model, "predict"):
            values[:, 0], values[:, 1] = _shaped(self._call("predict", rows, form), (count,)), self.spread
        else:
            values[:, 0], values[:, 1] = np.mean(self.model.y_range), np.nan

        if self.kind == "density":
            at_start = self._log_density(rows, form, values[:, 0].copy())
            values[np.isnan(at_start) | (at_start == np.inf), 0] = np.nan
        return values

    def log_density(self, rows: Rows, y: Array) -> Array:
        """At each row of `y`, for the matching tidy row. NaN marks an impossible answer; -inf is a fair one."""
        many = rows.take(np.repeat(np.arange(len(rows)), y.shape[1]))
        values = self._in_some_form(self._log_density, many, y.flatten()).reshape(y.shape)
        return np.where(values == np.inf, np.nan, values)

    def _log_density(self, rows: Rows, form: Form, y: Array) -> Array:
        return _shaped(self._call("log_density", rows, form, y), (len(y),))

    def _in_some_form(self, ask: Callable[..., Array], rows: Rows, *args: Any) -> Array:
        failures = []
        for form in self.inputs.forms_for(rows):
            try:
                return ask(rows, form, *args)
            except ModelFailure as failure:
                failures.append(failure)
        raise failures[0]

    def _call(self, method: str, rows: Rows, form: Form, *args: Any, **options: Any) -> Any:
        try:
            return getattr(self.model, method)(self.inputs.present(rows, form), *args, **options)
        except (Exception, SystemExit) as error:
            raise ModelFailure(f"the model raised {one_line(error)}") from None

    def _valid(self, values: Array) -> Array:
        if self.kind == "classifier":
            return np.asarray((values >= 0).all(axis=1) & (np.abs(values.sum(axis=1) - 1) < 0.01))
        ok = np.abs(values[:, 0]) < 1e100  # squares and reciprocals of these must stay finite
        return np.asarray(ok & (values[:, 1] > 1e-100) & (values[:, 1] < 1e100) if self.kind == "gaussian" else ok)

    def _healthy(self, rows: Rows) -> bool:
        """Whether the rows, and not the model, are to blame when it answers none of them."""
        if self.sample is None:
            return bool(_gaps(rows).any(axis=1).all())
        try:
            return bool(self._valid(self.answer(self.sample)).any())
        except ModelFailure:
            return False

    def _answer_some(self, rows: Rows, failure: ModelFailure) -> Array:
        if (watch := WATCH.get()) and len(rows) > 1:
            watch.is_searching = True
        if self.sample is not None and not self._healthy(rows):
            raise failure
        return answer_some(self.answer, rows, self.inputs.unfamiliar(rows), self.sample, self._width)

    @property
    def _width(self) -> int:
        return len(self.classes) or 2

    def _vote_apart(self, groups: list[tuple[Array, Rows]], vote: Callable[[Rows], Vote]) -> Vote:
        """Each group has the places of its rows. A model that fails on all of them raises ModelFailure."""
        count, failures, why = sum(len(index) for index, _ in groups), [], ""
        values, ok = np.zeros((count, self._width)), np.zeros(count, bool)
        for index, rows in groups:
            try:
                some = vote(rows)
                values[index], ok[index], why = some.values, some.ok, why or some.why
            except ModelFailure as failure:
                failures.append(failure)
        if len(failures) == len(groups):
            raise failures[0]
        return Vote(values, ok, why or "".join(map(str, failures[:1])))


def _gaps(rows: Rows) -> Array:
    """For each row of a table, which cells are not finite. For each row of an array, whether any is not."""
    gaps = ~np.isfinite(rows.values)
    return np.asarray(gaps if rows.names else gaps.reshape(len(rows), -1).any(axis=1, keepdims=True))


def _all_sound(values: Array) -> bool:
    """The usual case of `_valid` for a Gaussian, in two passes. NaN fails both comparisons."""
    return bool(len(values) and np.vdot(values.T, values.T) < 1e200 and np.minimum.reduce(values[:, 1]) > 1e-100)


def _shaped(answer: Any, shape: tuple[int, ...]) -> Array:
    try:
        values = np.asarray(answer, dtype=np.float64)
    except (TypeError, ValueError, RuntimeError):
        raise ModelFailure(f"the model returned {type(answer).__name__}, not an array of numbers") from None
    if values.shape not in (shape, (*shape, 1)):
        if len(shape) == 1 and values.ndim == 2 and len(values) == shape[0]:
            raise SeveralTargets(
                f"the model returned the wrong shape: {values.shape}. List several targets in `target`; "
                "if these are probabilities, the model needs predict_proba and classes_"
            )
        raise ModelFailure(f"the model returned the wrong shape: {values.shape}, not {shape}")
    return values.reshape(shape)
