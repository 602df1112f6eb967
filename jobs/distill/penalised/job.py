"""The jobs of a penalised model: settling its features, some steps of descent, and judging it.

The asker holds the weights between them. A site keeps only its rows as a matrix, and can always make that again.
"""

from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field
from scipy import sparse

from peerfuse._types import Array, Frozen
from peerfuse.errors import InputError
from peerfuse.fusion.runtime.facts import Facts
from peerfuse.fusion.runtime.job import Job
from peerfuse.fusion.runtime.model_file import ModelInfo, Stored
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, add_up, compute
from peerfuse.fusion.runtime.sums import COUNTS, bounded
from peerfuse.fusion.runtime.together import together
from peerfuse.jobs.distill.memory import memory_of, recall
from peerfuse.jobs.distill.objective import Objective, pooled_objective
from peerfuse.jobs.distill.penalised.descent import Problem, descend
from peerfuse.jobs.distill.penalised.model import Penalised
from peerfuse.jobs.distill.penalised.vectoriser import Matrix, Vectoriser, pooled_vectoriser
from peerfuse.jobs.distill.samples import DistillOptions, Family, Sample, Sources
from peerfuse.jobs.distill.verdict import LARGEST_MISS, Verdict, judge

FEWEST_ROWS = 20
MOST_WEIGHTS = 1 << 21  # in one sum
MOST_STEPS = 200  # of one stage
LOSS_OVER_GRADIENT = 32  # a mean loss is divided by this, to share a sum with the gradient
LARGEST_LOSS = 2.0**20  # of one validation row


class Setup(Frozen):
    vectoriser: Vectoriser
    objective: Objective
    rows: int = Field(ge=1)  # of all sites, that the penalty is tuned with
    mean_squares: Array  # of each column of their matrix
    info: ModelInfo

    @property
    def shape(self) -> tuple[int, int]:
        """Of the coefficients."""
        return 1 + self.vectoriser.width, len(self.objective.start)


class StartOptions(DistillOptions):
    family: Family = "auto"


def start(me: Seat, facts: Facts, options: StartOptions) -> Method[Setup]:
    sources = yield from _sources(me, facts, options)
    training, task = (yield from compute(sources.training)), facts.task
    y = np.concatenate([np.empty((0, task.outputs)), *(sample.y for sample in training)])
    singles = yield from compute(lambda: [sample.one_row_each().rows for sample in training])  # to count people
    rows, people = (yield from add_up(np.array([len(y), sum(map(len, singles))]), COUNTS)).tolist()
    if rows < FEWEST_ROWS:
        raise InputError(f"a penalised model needs {FEWEST_ROWS} rows to learn from, and there are {rows}")

    family = "gaussian" if options.family == "auto" and task.has_spread else options.family
    names = tuple(name for name in options.probe_columns or facts.columns if name not in options.texts)
    objective, vectoriser = yield from together(
        me,
        pooled_objective(me, task, family, y, rows),
        pooled_vectoriser(me, names, options.texts, singles, people, task.outputs, options.encoding),
    )
    if not vectoriser.width:
        raise InputError(f"no column has values or words that {me.gate.min_count} people share, to learn from")
    if (weights := (1 + vectoriser.width) * len(objective.start)) > MOST_WEIGHTS:
        raise InputError(f"the columns and classes make {weights:,} weights, over the limit of {MOST_WEIGHTS:,}")

    x, _ = yield from compute(lambda: _design(vectoriser, objective, training))
    squares = yield from add_up(np.asarray((x**2).sum(axis=0)))
    info = sources.info(task, vectoriser.columns)
    return Setup(vectoriser=vectoriser, objective=objective, rows=rows, mean_squares=squares / rows, info=info)


class StageOptions(DistillOptions):
    setup: Setup
    lasso: bool
    penalties: tuple[Annotated[float, Field(gt=0)], ...] = Field(min_length=1, max_length=32)
    weights: Array  # to start from: a line for each penalty, or one for all
    steps: int = Field(ge=1, le=MOST_STEPS)
    on_everything: bool = False  # then no rows are set aside, though there are no holdouts


class Stage(Frozen):
    weights: Array
    settled: bool
    losses: Array  # the mean for each penalty, on the validation rows
    rows: int  # how many those are
    missing: dict[str, str]


class _Design(NamedTuple):
    x: Matrix
    targets: Array


def stage(me: Seat, facts: Facts, options: StageOptions) -> Method[Stage]:
    sources, setup = (yield from _sources(me, facts, options)), options.setup
    size, count = setup.shape[0] * setup.shape[1], len(options.penalties)
    if size * count > MOST_WEIGHTS or options.weights.shape not in ((1, size), (count, size)):
        raise InputError("the weights don't match the columns and the penalties")
    training, validation = yield from compute(lambda: _designs(me, options, sources))

    weights = np.broadcast_to(options.weights, (count, size)).astype(np.float64)
    weights, settled = yield from descend(_problem(me, options, training), weights, options.steps)

    def own_losses() -> Array:
        each = (setup.objective.losses(_scores(validation.x, own), validation.targets) for own in by_penalty)
        return np.array([len(validation.targets), *(np.minimum(losses, LARGEST_LOSS).sum() for losses in each)])

    by_penalty = weights.reshape(count, *setup.shape)
    totals = yield from add_up((yield from compute(own_losses)))
    rows, losses = totals[0], totals[1:]
    weights = weights.astype(np.float32 if setup.objective.classifies else np.float64)
    losses = losses / max(rows, 1)
    return Stage(weights=weights, settled=settled, losses=losses, rows=round(rows), missing=sources.missing)


def _problem(me: Seat, options: StageOptions, own: _Design) -> Problem:
    """A column's mean square is at most one, so a mean gradient is no larger than the residuals are."""
    objective, rows, shape = options.setup.objective, options.setup.rows, options.setup.shape
    word_bits = 31 - len(me.members).bit_length()
    holds = bounded(1, word_bits) if objective.classifies else bounded(64, 2 * word_bits - 6)
    is_quadratic = objective.link == "identity"

    def own_terms(weights: Array) -> Array:
        scores = _scores(own.x, weights.reshape(shape))
        misses = objective.expected(scores) - own.targets
        loss = objective.losses(scores, own.targets).sum() / (2 if is_quadratic else 1)
        terms = np.concatenate([[loss / LOSS_OVER_GRADIENT], misses.sum(axis=0), (own.x.T @ misses).ravel()])
        return np.asarray(np.clip(terms / rows, -holds.largest, holds.largest))

    def slopes(weights: Array) -> Method[tuple[Array, Array]]:
        totals = yield from add_up((yield from compute(lambda: np.array([own_terms(each) for each in weights]))), holds)
        return np.where(totals[:, 0] < holds.largest, totals[:, 0] * LOSS_OVER_GRADIENT, np.inf), totals[:, 1:]

    on_each_weight = np.outer(options.penalties, np.arange(shape[0] * shape[1]) >= shape[1])  # but for the intercepts
    none = np.zeros((len(options.penalties), 1))
    ridge, lasso = (none, on_each_weight) if options.lasso else (on_each_weight, none)
    variance = 1 / (4 * shape[1]) if objective.classifies else 1.0  # about that of a target, given its row
    curvature = np.repeat(np.append(1, np.maximum(options.setup.mean_squares, 1 / rows)), shape[1]) * variance
    return Problem(slopes, ridge, lasso, curvature, is_quadratic, tolerance=1e-5 if objective.classifies else 1e-8)


def _scores(x: Matrix, coefficients: Array) -> Array:
    return np.asarray(x @ coefficients[1:] + coefficients[0])


def _designs(me: Seat, options: StageOptions, sources: Sources) -> tuple[_Design, _Design]:
    """Of this site's training and validation rows."""
    setup, derived = options.setup, memory_of(me, options).derived
    key = setup.vectoriser, setup.objective, options.on_everything, sources.roles
    kept_for, designs = derived.get(__name__, (None, []))
    if kept_for != key:
        training = sources.everything() if options.on_everything else sources.training()
        designs = [_design(setup.vectoriser, setup.objective, each) for each in (training, sources.validation())]
        derived[__name__] = key, designs
    return designs[0], designs[1]


def _design(vectoriser: Vectoriser, objective: Objective, samples: list[Sample]) -> _Design:
    parts = [vectoriser(sample.rows) for sample in samples if len(sample.y)] or [np.empty((0, vectoriser.width))]
    targets = [np.empty((0, len(objective.start))), *(objective.targets(sample.y) for sample in samples)]
    x = sparse.vstack(parts, format="csr") if sparse.issparse(parts[0]) else np.vstack(parts)
    return _Design(x, np.clip(np.concatenate(targets), -LARGEST_MISS, LARGEST_MISS))


class FinishOptions(DistillOptions):
    model: Stored


class Finish(Frozen):
    verdict: Verdict
    spread: float | None
    labels_from: list[str]


def finish(me: Seat, facts: Facts, options: FinishOptions) -> Method[Finish]:
    sources, model = (yield from _sources(me, facts, options)), Penalised.of(options.model)
    judging = judge(me, model, facts.task, model.form.objective.unit, sources)
    verdict, spread = yield from together(me, judging, _spread(model, sources))
    memory_of(me, options).clear()
    return Finish(verdict=verdict, spread=spread, labels_from=sources.labellers)


def _spread(model: Penalised, sources: Sources) -> Method[float | None]:
    if model.form.objective.classifies:
        return None

    def own_squares(sample: Sample) -> Array:
        mean = model.outputs(sample.rows)[:, 0]
        relative = np.hypot(mean - sample.y[:, 0], np.sqrt(sample.variance)) / model.form.objective.spread_unit(mean)
        return np.array([len(mean), np.sum(np.minimum(relative, LARGEST_MISS) ** 2)])

    own = yield from compute(lambda: [own_squares(each) for each in sources.validation() if len(each.y)])
    rows, squares = yield from add_up(sum(own, np.zeros(2)))
    return float(np.sqrt(squares / rows)) if rows else None


def _sources(me: Seat, facts: Facts, options: DistillOptions) -> Method[Sources]:
    return (yield from recall(me, facts, options, memory_of(me, options))).allowing("penalised", me, options)


MASKS = DistillOptions.masks
PENALISED_START = Job("penalised_start", StartOptions, Setup, permission="distill", masks=MASKS, method=start)
PENALISED_STAGE = Job("penalised_stage", StageOptions, Stage, permission="distill", masks=MASKS, method=stage)
PENALISED_FINISH = Job("penalised_finish", FinishOptions, Finish, permission="distill", masks=MASKS, method=finish)
