"""The asker's side of a penalised model: which penalties to try, and the model's file.

The penalties stand on a ladder, from strong to weak. A small model tries every third rung at once, and then the rungs
beside the best. A large one can afford few at a time, so it walks from a likely rung for as long as the loss falls.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from peerfuse._types import Array
from peerfuse.fusion.runtime.model_file import Stored
from peerfuse.jobs.distill.penalised.job import PENALISED_FINISH, PENALISED_STAGE, PENALISED_START, Setup
from peerfuse.jobs.distill.penalised.model import Penalised, PenalisedDetails, PenalisedForm
from peerfuse.jobs.distill.run import Distillation, Fitting, Surrogate, Traffic, ask, side_by_side, without
from peerfuse.jobs.distill.samples import OWN_ROWS
from peerfuse.jobs.distill.verdict import NOT_JUDGED

STRIDE = 3  # rungs
WEIGHTS_AT_ONCE, SCORES_AT_ONCE = 1 << 13, 1 << 17  # of all the penalties that share a sum
STEPS, STEPS_IF_LARGE, USUAL_TRIES = 50, 25, 3  # the most steps for one try of some penalties
STEPS_IF_ENCODED = 20  # in place of STEPS_IF_LARGE: an encoder's vectors need fewer than hashed words do
LASSO_WEIGHTS, LASSO_ROWS_A_FEATURE = 20_000, 20  # with more of either, a lasso is too dear or gains nothing
LASSO_HURDLE = 3  # validation rows' worth of loss, which it must gain: few rows often favour it by chance
STAGES_A_DEADLINE = 3
SECONDS_A_WEIGHT, SECONDS_A_PRODUCT = 8e-6, 2e-9  # how long a step is taken to be, until one has been timed


class Ladder(NamedTuple):
    lasso: bool
    top: float
    ratio: float  # over one stride
    last_rung: int
    likely_rung: int

    def penalty(self, rung: int) -> float:
        return float(self.top * self.ratio ** (-rung / STRIDE))


class Fit(NamedTuple):
    loss: float
    lasso: bool
    penalty: float
    weights: Array


@dataclass
class Path:
    """All that the asker holds between stages."""

    setup: Setup
    steps_taken: int = 0
    validation_rows: int = 1
    missing: dict[str, str] = field(default_factory=dict)  # from any stage
    refit: Fit | None = None  # of the best penalty on all rows, if some had been set aside

    @property
    def size(self) -> int:
        return math.prod(self.setup.shape)

    @property
    def at_once(self) -> int:
        """How many penalties of one ladder share a sum."""
        return max(1, min(WEIGHTS_AT_ONCE // self.size, SCORES_AT_ONCE // (self.setup.rows * self.setup.shape[1])))

    @property
    def most_steps(self) -> int:
        if self.size <= WEIGHTS_AT_ONCE or not self.setup.objective.classifies:
            return STEPS
        kinds = {block.kind for block in self.setup.vectoriser.blocks}
        return STEPS_IF_ENCODED if "vectors" in kinds and "words" not in kinds else STEPS_IF_LARGE


def fit(run: Distillation) -> Fitting[Stored]:
    return (yield from complete(run, (yield from start(run))))


def start(run: Distillation) -> Fitting[Path]:
    return Path((yield from ask(PENALISED_START, family=run.request.family)))


def complete(run: Distillation, path: Path) -> Fitting[Stored]:
    """The model by itself."""
    tuned = yield from search(run, path)
    finished = yield from ask(PENALISED_FINISH, model=tuned)
    details = tuned.details(PenalisedDetails)
    form = details.penalised.model_copy(update={"spread": finished.spread})
    details = details.model_copy(
        update={**dict(finished.verdict), "penalised": form, "labels_from": finished.labels_from}
    )
    lost = {f"site {name} in some steps": why for name, why in path.missing.items() if name in tuned.info.contributors}
    return without(refitted(Stored.of(tuned.info, details, tuned.arrays), path), lost)


def search(run: Distillation, path: Path) -> Fitting[Stored]:
    """The model with the best penalty, not yet judged."""
    fits = yield from side_by_side(*(_best_on(ladder, run, path) for ladder in _ladders(path)))
    hurdle = 1 + LASSO_HURDLE / path.validation_rows
    best: Fit = min(fits, key=lambda each: each.loss * (hurdle if each.lasso else 1))
    if not path.setup.info.tuned_on:
        (path.refit,) = yield from _try(run, path, best.lasso, [best.penalty], best.weights, on_everything=True)
    run.work["penalised"] = path.steps_taken, path.steps_taken
    return _stored(run, path.setup, best)


def refitted(stored: Stored, path: Path) -> Stored:
    """With the coefficients from all rows, now that those set aside have served to judge it."""
    if path.refit is None or "coefficients" not in stored.arrays:
        return stored
    return Stored(
        info=stored.info, arrays=stored.arrays | {"coefficients": path.refit.weights.reshape(path.setup.shape)}
    )


def _ladders(path: Path) -> list[Ladder]:
    squares, rows = path.setup.mean_squares, path.setup.rows
    ladders = [Ladder(False, top=100 * float(squares.sum()) / rows, ratio=10, last_rung=36, likely_rung=9)]
    if path.size <= LASSO_WEIGHTS and rows <= LASSO_ROWS_A_FEATURE * len(squares):
        ladders.append(Ladder(True, top=float(squares.max()) ** 0.5 / 3, ratio=3, last_rung=18, likely_rung=6))
    return ladders


def _best_on(ladder: Ladder, run: Distillation, path: Path) -> Fitting[Fit]:
    weights = np.zeros(path.setup.shape, np.float32)
    weights[0] = path.setup.objective.start
    fits: dict[int, Fit] = {}

    def try_rungs(rungs: list[int], weights: Array) -> Fitting[int]:
        """Of the first few. Returns the best of all so far."""
        rungs = rungs[: path.at_once]
        tried = yield from _try(run, path, ladder.lasso, [ladder.penalty(rung) for rung in rungs], weights)
        fits.update(zip(rungs, tried, strict=True))
        return _likeliest({rung: fit.loss for rung, fit in fits.items()}, path.validation_rows)

    def untried(*rungs: int) -> list[int]:
        return [rung for rung in rungs if 0 <= rung <= ladder.last_rung and rung not in fits]

    strides = sorted(range(0, ladder.last_rung + 1, STRIDE), key=lambda rung: abs(rung - ladder.likely_rung))
    best = yield from try_rungs(strides, weights)
    while rungs := untried(best + STRIDE, best - STRIDE):
        best = yield from try_rungs(rungs, fits[best].weights)

    if path.at_once > 1 or len(fits) <= USUAL_TRIES:  # those beside the best, and itself for some more steps
        side = min((1, -1), key=lambda side: fits.get(best + side * STRIDE, fits[best]).loss)
        rungs = untried(best + side, best - side, best + 2 * side, best - 2 * side)
        best = yield from try_rungs([*rungs, best], fits[best].weights)
    return fits[best]


def _likeliest(losses: dict[int, float], rows: int) -> int:
    """The rung nearest the mean of all, weighted by their likelihoods. The least loss on few rows is partly chance."""
    rungs, each = np.array(sorted(losses.items())).T
    each = np.maximum(each, 1e-300)
    weights = (each.min() / each) ** (rows / 2) * (np.gradient(rungs) if len(rungs) > 1 else 1)
    return int(rungs[np.abs(rungs - np.average(rungs, weights=weights)).argmin()])


def _try(
    run: Distillation, path: Path, lasso: bool, penalties: list[float], weights: Array, on_everything: bool = False
) -> Fitting[list[Fit]]:
    """From the same weights for each penalty. It is one stage, unless that would come near the deadline."""
    options = {"setup": path.setup, "lasso": lasso, "penalties": tuple(penalties), "on_everything": on_everything}
    seconds_a_step = len(penalties) * path.size * (SECONDS_A_WEIGHT + SECONDS_A_PRODUCT * path.setup.rows)
    weights, left = weights.reshape(1, -1), path.most_steps
    while left:
        steps = min(left, max(2, int(run.deadline / STAGES_A_DEADLINE / seconds_a_step)))
        stage = yield from ask(PENALISED_STAGE, weights=weights, steps=steps, **options)
        weights, left, seconds_a_step = stage.weights, 0 if stage.settled else left - steps, run.seconds / steps

        path.missing |= run.absent | stage.missing
        path.steps_taken, path.validation_rows = path.steps_taken + steps, max(stage.rows, 1)
        run.work["penalised"] = path.steps_taken, max(USUAL_TRIES * path.most_steps, path.steps_taken + path.most_steps)
    return [Fit(float(stage.losses[line]), lasso, penalty, weights[line]) for line, penalty in enumerate(penalties)]


def _stored(run: Distillation, setup: Setup, best: Fit) -> Stored:
    form = PenalisedForm(vectoriser=setup.vectoriser, objective=setup.objective, lasso=best.lasso, penalty=best.penalty)
    model = Penalised(form, best.weights.reshape(setup.shape))

    squares = setup.mean_squares * np.square(model.coefficients[1:]).sum(axis=1)
    shares = {block.column: float(own.sum() / (squares.sum() or 1)) for block, own in form.vectoriser.by_block(squares)}
    details = PenalisedDetails(
        **dict(NOT_JUDGED),
        penalised=form,
        features=form.vectoriser.width,
        probes=run.options.probe_count or OWN_ROWS,
        labels_from=[],
        importances={name: shares.get(name, 0.0) for name in form.vectoriser.columns},
    )
    return Stored.of(setup.info, details, model.arrays())


WORDS_A_ROW = 0.5  # that enough rows have, in short texts
COUNTING_WORDS, SCALING_BYTES, OTHER_SUMS = 1 << 20, 1500, 15  # the first two are bytes, for each column


def traffic(run: Distillation) -> Traffic:
    outputs = run.facts.task.outputs if run.facts.task.outputs > 2 else 1
    encoding = run.options.encoding
    hashed = len(run.options.texts) - (len(encoding.columns) if encoding else 0)
    encoded = len(encoding.vector_names) if encoding else 0
    size = int(1 + len(run.columns) + encoded + hashed * WORDS_A_ROW * run.rows) * outputs
    word = 8 if run.facts.task.has_spread else 4
    if size > WEIGHTS_AT_ONCE:
        steps, a_step = USUAL_TRIES * STEPS_IF_LARGE, size
    else:
        steps, a_step = min(2 * STEPS, 4 * size), min(10 * size, WEIGHTS_AT_ONCE)
    starting = hashed * COUNTING_WORDS + len(run.columns) * SCALING_BYTES
    return Traffic(starting + steps * a_step * word, steps + OTHER_SUMS)


PENALISED = Surrogate(fit, traffic, takes=("family", "probes", "texts"))
