"""How a distilled model fares beside the sites' own models, from sums over their holdouts."""

from collections.abc import Callable

import numpy as np

from peerfuse._types import Array, Frozen
from peerfuse.fusion.distill import theory
from peerfuse.fusion.distill.sources import Lesson, Sources
from peerfuse.fusion.predictions import Predictions
from peerfuse.fusion.runtime.steps import Method, add_up, compute
from peerfuse.fusion.tasks import Classification, Task
from peerfuse.tables.rows import Rows

CLEARLY = 1.64  # standard errors
LARGEST_MISS = 1e6  # in standard deviations of the target


class Difference(Frozen):
    """How far a model's numbers are from others."""

    rows: int
    rmse: float


class Contest(Frozen):
    """Errors on the holdout rows that both a site's own model and the distilled one answer."""

    rows: int
    own_error: float
    error: float
    worse: bool  # by more than chance


class Verdict(Frozen):
    """An error is an RMSE, or the share of wrong classes."""

    holdout_error: float | None
    fidelity: Difference | theory.Agreement | None  # to the sites' own models
    beside_own_models: Contest | None


def judge(model: Callable[[Rows], Predictions], task: Task, unit: float, sources: Sources) -> Method[Verdict]:
    """`unit` is about the spread of a target of numbers."""

    def answers(lessons: list[Lesson]) -> tuple[Array, Array]:
        nothing = np.empty((0, task.outputs))
        ours = [Lesson.of_answers(each.rows, model(each.rows)).y for each in lessons if len(each.y)]
        return np.concatenate([nothing, *ours]), np.concatenate([nothing, *(each.y for each in lessons)])

    ours, truth = yield from compute(lambda: answers([sources.holdout] if sources.holdout else []))
    theirs = sources.holdout_as_said.y if sources.holdout_as_said else np.full_like(truth, np.nan)
    losses, own_losses = _losses(ours, truth, task, unit), _losses(theirs, truth, task, unit)

    holdout_error = yield from _pooled_error(losses, task, unit)
    contest = yield from _contest(losses, own_losses, task, unit)
    if not sources.tuners:
        ours, theirs = yield from compute(lambda: answers(sources.checks()))
    fidelity = yield from _fidelity(ours, theirs, task, unit)
    return Verdict(holdout_error=holdout_error, fidelity=fidelity, beside_own_models=contest)


def _losses(said: Array, truth: Array, task: Task, unit: float) -> Array:
    """For each row; NaN if either has no answer."""
    if not isinstance(task, Classification):
        return np.asarray(np.minimum(np.abs(said - truth)[:, 0] / unit, LARGEST_MISS) ** 2)
    return np.where(np.isnan(said + truth)[:, 0], np.nan, said.argmax(axis=1) != truth.argmax(axis=1))


def _error(mean_loss: float, task: Task, unit: float) -> float:
    return float(mean_loss if isinstance(task, Classification) else mean_loss**0.5 * unit)


def _pooled_error(losses: Array, task: Task, unit: float) -> Method[float | None]:
    rows, total = yield from add_up(np.array([np.isfinite(losses).sum(), np.nansum(losses)]))
    return _error(total / rows, task, unit) if rows else None


def _contest(losses: Array, own_losses: Array, task: Task, unit: float) -> Method[Contest | None]:
    both = np.isfinite(losses + own_losses)
    ours, theirs = losses[both], own_losses[both]
    totals = yield from add_up(np.array([len(ours), ours.sum(), theirs.sum(), np.sum((ours - theirs) ** 2)]))
    if not totals[0]:
        return None

    rows = round(totals[0])
    loss, own_loss, square = totals[1:] / rows
    standard_error = (max(square - (loss - own_loss) ** 2, 0) / rows) ** 0.5
    worse = bool(loss - own_loss > CLEARLY * standard_error + 1e-9)
    return Contest(rows=rows, own_error=_error(own_loss, task, unit), error=_error(loss, task, unit), worse=worse)


def _fidelity(ours: Array, theirs: Array, task: Task, unit: float) -> Method[Difference | theory.Agreement | None]:
    both = np.isfinite(ours + theirs)[:, 0]
    ours, theirs = ours[both], theirs[both]
    if isinstance(task, Classification):
        tally = yield from add_up(theory.tally(ours, theirs))
        return theory.beside_measurement(tally) if tally[0] else None
    rows, squares = yield from add_up(np.array([len(ours), _losses(ours, theirs, task, unit).sum()]))
    return Difference(rows=round(rows), rmse=_error(squares / rows, task, unit)) if rows else None
