"""The job that makes a model of a forest: it is blended with the kernel, given a spread, and judged."""

from dataclasses import replace

import numpy as np
from scipy.special import log_softmax

from peerfuse._types import Array, Frozen
from peerfuse.fusion.distill.fitting import fit_spread
from peerfuse.fusion.distill.judging import LARGEST_MISS, Verdict, judge
from peerfuse.fusion.distill.memory import memory_of, recall
from peerfuse.fusion.distill.sources import Lesson, Sources, Teaching
from peerfuse.fusion.distill.surrogate import Surrogate, limited
from peerfuse.fusion.facts import Facts
from peerfuse.fusion.forest.model import Blend, Form, Parts
from peerfuse.fusion.forest.starting import for_a_forest
from peerfuse.fusion.forest.trees import Trees
from peerfuse.fusion.formats.model_file import ModelInfo, Stored
from peerfuse.fusion.runtime.job import Job
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, add_up, compute, decide
from peerfuse.fusion.runtime.sums import COUNTS

SHARES = np.arange(11) / 10
SHARPNESSES = np.arange(6, 17) / 10
SHARPNESS_PRIOR = 10.0  # the loss that doubling the logits must gain, so that a few easy rows can't bring it about
ROWS_A_SPREAD_FEATURE = 30
SIZES = 2.0 ** np.arange(-10, 4, 1 / 32)  # that a spread may be multiplied by
COVERAGE, REACH = 0.9, 1.645  # so many standard deviations each way are to hold that share of the checks


class FinishOptions(Teaching):
    form: Form  # with the candidates for the spread's features, the best first
    trees: Trees
    kernel: Stored | None


class Finish(Frozen):
    form: Form
    spread: Array | None
    verdict: Verdict
    info: ModelInfo
    labels_from: list[str]


def finish(me: Seat, facts: Facts, options: FinishOptions) -> Method[Finish]:
    memory = memory_of(me, options)
    sources = yield from recall(me, facts, options, memory)
    if options.kernel is None:
        sources = for_a_forest(me, options, sources)

    model = Blend(options.form, options.trees, Surrogate.of(options.kernel) if options.kernel else None)
    parts, checks = yield from compute(lambda: _said(model, sources.checks(), facts.task.outputs))
    if model.kernel:
        model = yield from _best(me, model, parts, checks[0], "kernel_share", SHARES)
    if model.form.objective.classifies:
        model = yield from _best(me, model, parts, checks[0], "sharpness", SHARPNESSES)
    else:
        model = yield from _with_spread(me, model, sources, parts, checks)

    verdict = yield from judge(model, facts.task, model.form.objective.unit, sources)
    memory.clear()
    info = sources.info(facts.task, tuple(column.name for column in model.form.binner.columns))
    return Finish(form=model.form, spread=model.spread, verdict=verdict, info=info, labels_from=sources.labellers)


def _said(model: Blend, lessons: list[Lesson], outputs: int) -> tuple[Parts, tuple[Array, Array]]:
    """The model's parts on the lessons' rows, and those lessons' answers and variances."""
    nothing, no_bins = np.empty((0, outputs)), np.empty((0, len(model.form.binner.features)), np.uint8)
    each = [(no_bins, nothing, nothing, nothing, np.empty(0))]
    each += [(*model.parts(lesson.rows), lesson.y, lesson.variance) for lesson in lessons if len(lesson.y)]
    bins, forest, kernel, y, variance = map(np.concatenate, zip(*each, strict=True))
    return Parts(bins, forest, kernel), (y, variance)


def _best(me: Seat, model: Blend, parts: Parts, y: Array, setting: str, values: Array) -> Method[Blend]:
    """With the value of one setting that has the least summed loss on the checks."""
    tried = [replace(model, form=model.form.model_copy(update={setting: value})) for value in values.tolist()]
    losses = yield from add_up((yield from compute(lambda: np.array([_loss(each, parts, y) for each in tried]))))
    losses = losses + [SHARPNESS_PRIOR * (each.form.sharpness - 1) ** 2 for each in tried]
    return tried[(yield from decide(me, int, int(losses.argmin())))]


def _loss(model: Blend, parts: Parts, y: Array) -> float:
    out, objective = model.mixed(parts), model.form.objective
    if objective.classifies:
        return float(-(y * log_softmax(out, axis=1)).sum())
    return float((np.minimum(np.abs(out - y) / objective.unit, LARGEST_MISS) ** 2).sum())


def _with_spread(me: Seat, model: Blend, sources: Sources, parts: Parts, checks: tuple[Array, Array]) -> Method[Blend]:
    # The sums behind a spread's shape would show holdout rows, so without masks those only set its size.
    shaping = (parts, checks) if me.masked else (yield from compute(lambda: _said(model, sources.taught(), 1)))
    rows = yield from add_up(np.array(len(shaping[0].bins)), COUNTS)
    features = model.form.spread_features[: rows // ROWS_A_SPREAD_FEATURE]
    model = replace(model, form=model.form.model_copy(update={"spread_features": features}))

    def misses(parts: Parts, truth: tuple[Array, Array]) -> tuple[Array, Array]:
        mean, (y, variance) = model.mixed(parts)[:, 0], truth
        relative = np.hypot(mean - y[:, 0], np.sqrt(variance)) / model.spread_unit(mean)
        return model.spread_terms(parts.bins, mean), np.minimum(relative, LARGEST_MISS) ** 2

    spread = yield from fit_spread(*misses(*shaping))
    spread = yield from decide(me, Array, np.round(spread, 6))

    terms, squares = misses(parts, checks)
    stds_off = np.sqrt(squares / np.exp(limited(terms @ spread, spread)))
    if sources.tuners or sources.labellers:
        within = yield from add_up(np.sort(stds_off).searchsorted([*REACH * SIZES, np.inf], "right"), COUNTS)
        size = SIZES[min(within.searchsorted(COVERAGE * within[-1]), len(SIZES) - 1)] if within[-1] else 1.0
    else:  # the checks are models' answers with a variance, and no single truth lies in or out
        rows, total = yield from add_up(np.array([len(stds_off), np.sum(stds_off**2)]))
        size = (total / max(rows, 1) + 1e-18) ** 0.5
    return replace(model, spread=np.concatenate([[spread[0] + 2 * np.log(size)], spread[1:]]))


FOREST_FINISH = Job("forest_finish", FinishOptions, Finish, permission="distill", masks=Teaching.masks, method=finish)
