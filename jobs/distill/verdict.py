"""How a distilled model fares beside the sites' own models, from sums over their holdouts."""

from collections.abc import Callable

import numpy as np
from pydantic import Field

from peerfuse._types import Array, Frozen
from peerfuse.fusion.runtime.model_file import Details
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, add_up, compute
from peerfuse.fusion.runtime.together import together
from peerfuse.fusion.tasks import Predictions, Task
from peerfuse.jobs.distill import theory
from peerfuse.jobs.distill.samples import Sample, Sources
from peerfuse.jobs.distill.theory import Agreement
from peerfuse.tables.counts import RowCount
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


NOT_JUDGED = Verdict(holdout_error=None, fidelity=None, beside_own_models=None)


def judge(me: Seat, model: Callable[[Rows], Predictions], task: Task, unit: float, sources: Sources) -> Method[Verdict]:
    """`unit` is about the spread of a target of numbers."""
    unit, least = unit if task.has_spread else 1.0, me.gate.min_count

    def answers(samples: list[Sample]) -> tuple[Array, Array]:
        nothing = np.empty((0, task.outputs))
        ours = [Sample.of_answers(each.rows, model(each.rows)).y for each in samples if len(each.y)]
        return np.concatenate([nothing, *ours]), np.concatenate([nothing, *(each.y for each in samples)])

    ours, truth = yield from compute(lambda: answers([sources.holdout] if sources.holdout else []))
    theirs = sources.holdout_as_said.y if sources.holdout_as_said else np.full_like(truth, np.nan)
    losses, own_losses = _losses(ours, truth, task, unit), _losses(theirs, truth, task, unit)

    if not sources.tuners:
        ours, theirs = yield from compute(lambda: answers(sources.validation()))
    holdout_error, contest, fidelity = yield from together(
        me,
        _pooled_error(losses, task, unit, least),
        _contest(losses, own_losses, task, unit, least),
        _fidelity(ours, theirs, task, unit, least),
    )
    return Verdict(holdout_error=holdout_error, fidelity=fidelity, beside_own_models=contest)


def _losses(said: Array, truth: Array, task: Task, unit: float) -> Array:
    """For each row; NaN if either has no answer."""
    if not task.classes:
        return np.asarray(np.minimum(np.abs(said - truth)[:, 0] / unit, LARGEST_MISS) ** 2)
    return np.where(np.isnan(said + truth)[:, 0], np.nan, said.argmax(axis=1) != truth.argmax(axis=1))


def _pooled_error(losses: Array, task: Task, unit: float, least: int) -> Method[float | None]:
    rows, total = yield from add_up(np.array([np.isfinite(losses).sum(), np.nansum(losses)]))
    return task.as_error(total / rows) * unit if rows >= least else None


def _contest(losses: Array, own_losses: Array, task: Task, unit: float, least: int) -> Method[Contest | None]:
    both = np.isfinite(losses + own_losses)
    ours, theirs = losses[both], own_losses[both]
    totals = yield from add_up(np.array([len(ours), ours.sum(), theirs.sum(), np.sum((ours - theirs) ** 2)]))
    if totals[0] < least:
        return None

    rows = round(totals[0])
    loss, own_loss, square = totals[1:] / rows
    standard_error = (max(square - (loss - own_loss) ** 2, 0) / rows) ** 0.5
    worse = bool(loss - own_loss > CLEARLY * standard_error + 1e-9)
    return Contest(rows=rows, own_error=task.as_error(own_loss) * unit, error=task.as_error(loss) * unit, worse=worse)


def _fidelity(
    ours: Array, theirs: Array, task: Task, unit: float, least: int
) -> Method[Difference | theory.Agreement | None]:
    both = np.isfinite(ours + theirs)[:, 0]
    ours, theirs = ours[both], theirs[both]
    if task.classes:
        counted = yield from add_up(theory.agreement_counts(ours, theirs))
        return theory.beside_measurement(counted) if counted[0] >= least else None
    rows, squares = yield from add_up(np.array([len(ours), _losses(ours, theirs, task, unit).sum()]))
    return Difference(rows=round(rows), rmse=task.as_error(squares / rows) * unit) if rows >= least else None


class Provenance(Details):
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
    row_count: RowCount | None = None  # of the sites' own rows, if it learned from them
