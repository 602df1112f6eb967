"""The job that makes a model of a forest: it is blended with the other parts, given a spread, and judged."""

from dataclasses import replace

import numpy as np
from scipy.special import log_softmax

from peerfuse._types import Array, Frozen
from peerfuse.fusion.runtime.facts import Facts
from peerfuse.fusion.runtime.job import Job
from peerfuse.fusion.runtime.model_file import ModelInfo, Stored
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, add_up, compute, decide
from peerfuse.fusion.runtime.sums import COUNTS
from peerfuse.fusion.runtime.together import together
from peerfuse.jobs.distill.forest.model import Blend, Form, Parts
from peerfuse.jobs.distill.forest.trees import Trees
from peerfuse.jobs.distill.kernel.fit import fit_spread
from peerfuse.jobs.distill.kernel.model import KernelModel, limited
from peerfuse.jobs.distill.memory import memory_of, recall
from peerfuse.jobs.distill.penalised.model import Penalised
from peerfuse.jobs.distill.samples import DistillOptions, Sample, Sources
from peerfuse.jobs.distill.verdict import LARGEST_MISS, Verdict, judge

WORTH_A_PART = 0.005  # of the loss, which a penalised model must gain: it may bring columns that rows must then have
SHARPNESSES = np.arange(6, 17) / 10
SHARPNESS_PRIOR = 10.0  # the loss that doubling the logits must gain, so that a few easy rows can't bring it about
ROWS_A_SPREAD_FEATURE = 30
SIZES = 2.0 ** np.arange(-10, 4, 1 / 32)  # that a spread may be multiplied by
COVERAGE, REACH = 0.9, 1.645  # so many standard deviations each way are to hold that share of the validation rows


class FinishOptions(DistillOptions):
    form: Form  # with the candidates for the spread's features, the best first
    trees: Trees
    kernel: Stored | None = None
    penalised: Stored | None = None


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
        sources = sources.allowing("forest", me, options)

    kernel = KernelModel.of_blend(options.kernel) if options.kernel else None
    penalised = Penalised.of(options.penalised) if options.penalised else None
    model = Blend(options.form, options.trees, kernel, penalised=penalised)
    parts, truth = yield from compute(lambda: _said(model, sources.validation(), facts.task.outputs))
    if kernel or penalised:
        model = yield from _best(me, model, parts, truth[0], _shares(model))

    unit = model.form.objective.unit
    if model.form.objective.classifies:
        model = yield from _best(me, model, parts, truth[0], [{"sharpness": each} for each in SHARPNESSES.tolist()])
        verdict = yield from judge(me, model, facts.task, unit, sources)
    else:
        judging = judge(me, model, facts.task, unit, sources)
        verdict, model = yield from together(me, judging, _with_spread(me, model, sources, parts, truth))
    memory.clear()
    info = sources.info(facts.task, model.columns)
    return Finish(form=model.form, spread=model.spread, verdict=verdict, info=info, labels_from=sources.labellers)


def _said(model: Blend, samples: list[Sample], outputs: int) -> tuple[Parts, tuple[Array, Array]]:
    """The model's parts on the samples' rows, and those samples' answers and variances."""
    nothing, no_bins = np.empty((0, outputs)), np.empty((0, len(model.form.binner.features)), np.uint8)
    each = [(no_bins, nothing, nothing, nothing, nothing, np.empty(0))]
    each += [(*model.parts(sample.rows), sample.y, sample.variance) for sample in samples if len(sample.y)]
    *parts, y, variance = map(np.concatenate, zip(*each, strict=True))
    return Parts(*parts), (y, variance)


def _shares(model: Blend) -> list[dict[str, float]]:
    """All ways of sharing ten tenths among the parts."""
    return [
        {"kernel_share": kernel / 10, "penalised_share": penalised / 10}
        for penalised in range(11 if model.penalised else 1)
        for kernel in range(11 - penalised if model.kernel else 1)
    ]


def _best(me: Seat, model: Blend, parts: Parts, y: Array, choices: list[dict[str, float]]) -> Method[Blend]:
    """With those changes to its form that have the least summed loss on the validation rows."""
    tried = [replace(model, form=model.form.model_copy(update=choice)) for choice in choices]
    losses = yield from add_up((yield from compute(lambda: np.array([_loss(each, parts, y) for each in tried]))))
    losses = losses * [1 + WORTH_A_PART * bool(each.form.penalised_share) for each in tried]
    losses = losses + [SHARPNESS_PRIOR * (each.form.sharpness - 1) ** 2 for each in tried]
    return tried[(yield from decide(me, int, int(losses.argmin())))]


def _loss(model: Blend, parts: Parts, y: Array) -> float:
    out, objective = model.mixed(parts), model.form.objective
    if objective.classifies:
        return float(-(y * log_softmax(out, axis=1)).sum())
    return float((np.minimum(np.abs(out - y) / objective.unit, LARGEST_MISS) ** 2).sum())


def _with_spread(me: Seat, model: Blend, sources: Sources, parts: Parts, truth: tuple[Array, Array]) -> Method[Blend]:
    # The sums behind a spread's shape would show holdout rows, so without masks those only set its size.
    shaping = (parts, truth) if me.masked else (yield from compute(lambda: _said(model, sources.training(), 1)))
    rows = yield from add_up(np.array(len(shaping[0].bins)), COUNTS)
    features = model.form.spread_features[: rows // ROWS_A_SPREAD_FEATURE]
    model = replace(model, form=model.form.model_copy(update={"spread_features": features}))

    def misses(parts: Parts, truth: tuple[Array, Array]) -> tuple[Array, Array]:
        mean, (y, variance) = model.mixed(parts)[:, 0], truth
        relative = np.hypot(mean - y[:, 0], np.sqrt(variance)) / model.form.objective.spread_unit(mean)
        return model.spread_terms(parts.bins, mean), np.minimum(relative, LARGEST_MISS) ** 2

    spread = yield from fit_spread(*misses(*shaping))
    spread = yield from decide(me, Array, np.round(spread, 6))

    terms, squares = misses(parts, truth)
    stds_off = np.sqrt(squares / np.exp(limited(terms @ spread, spread)))
    if sources.tuners or sources.labellers:
        within = yield from add_up(np.sort(stds_off).searchsorted([*REACH * SIZES, np.inf], "right"), COUNTS)
        size = SIZES[min(within.searchsorted(COVERAGE * within[-1]), len(SIZES) - 1)] if within[-1] else 1.0
    else:  # the validation rows have models' answers with a variance, and no single truth lies in or out
        rows, total = yield from add_up(np.array([len(stds_off), np.sum(stds_off**2)]))
        size = (total / max(rows, 1) + 1e-18) ** 0.5
    return replace(model, spread=np.concatenate([[spread[0] + 2 * np.log(size)], spread[1:]]))


FOREST_FINISH = Job(
    "forest_finish", FinishOptions, Finish, permission="distill", masks=DistillOptions.masks, method=finish
)
