"""The job that distils the swarm into one surrogate that is linear in features."""

from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import Field

from peerfuse._types import Array, Frozen
from peerfuse.errors import InputError
from peerfuse.fusion.runtime.facts import Facts
from peerfuse.fusion.runtime.job import Job, Masks
from peerfuse.fusion.runtime.model_file import Stored
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, add_up, compute
from peerfuse.fusion.runtime.sums import COUNTS
from peerfuse.jobs.distill.kernel import fit as fitting
from peerfuse.jobs.distill.kernel.colbi import colbi
from peerfuse.jobs.distill.kernel.examples import ROWS_PER_FEATURE, Material, prepare
from peerfuse.jobs.distill.kernel.fit import Examples, Fit
from peerfuse.jobs.distill.kernel.model import Basis, ColbiDetails, KernelDetails, KernelModel, limited, spread_features
from peerfuse.jobs.distill.kernel.search import Search
from peerfuse.jobs.distill.memory import memory_of, recall
from peerfuse.jobs.distill.samples import OWN_ROWS, DistillOptions
from peerfuse.jobs.distill.verdict import NOT_JUDGED, judge
from peerfuse.jobs.predict.options import MAX_ITERATIONS

Solver = Literal["auto", "colbi"]
HIDDEN = {"linear": 0, "kernel": 1024, "neural": 128}
COLBI_HIDDEN = 128  # its messages hold every agent's weights
MAX_INPUTS = 2000


class KernelOptions(DistillOptions):
    surrogate: Basis = "kernel"
    solver: Solver = "auto"
    iterations: int = Field(default=60, ge=0, le=MAX_ITERATIONS)
    to_blend: bool = False  # then it is never fitted to the validation rows, and is neither given a spread nor judged


class Distilled(Frozen):
    model: Stored
    trace: Array | None = None  # of the colbi solver: the weights by iteration, with the members along the last axis
    error: float | None = None  # if it is to be blended: the RMSE on the validation rows, unless they are too few


def distill(me: Seat, facts: Facts, options: KernelOptions) -> Method[Distilled]:
    if not (options.probe_columns or facts.columns):
        raise InputError(f"a {options.surrogate} surrogate needs a column of numbers or categories")
    probes, memory = options.rows, memory_of(me, options)
    sources = yield from recall(me, facts, options, memory)
    if not options.to_blend:
        memory.clear()

    material = yield from prepare(me, facts, sources, bool(options.probe_columns))
    model, fit = yield from _fit(me, facts, options, material)
    if facts.task.has_spread and not sources.tuners and not options.to_blend:
        everything = material.training + material.validation
        (weights,) = yield from fitting.solved_by_opener(me, fit.features, everything, np.array([fit.ridge]))
        model = replace(model, weights=weights)

    info, climbed = sources.info(facts.task, model.encoder.columns), None
    if probes is not None and options.solver == "colbi":
        climbed = yield from colbi(me, facts, probes, model, options.rule, fit.ridge, options.iterations, options.seed)
        model = replace(model, weights=climbed.trace[-1].mean(axis=-1))
        contributors = tuple(name for name in info.contributors if name not in climbed.absent)
        info = info.model_copy(update={"contributors": contributors, "missing": info.missing | climbed.absent})

    verdict = NOT_JUDGED if options.to_blend else (yield from judge(me, model, facts.task, model.y_scale, sources))
    details = KernelDetails(
        **dict(model.details()),
        **dict(verdict),
        solver=options.solver,
        ridge=fit.ridge,
        length_scale=fit.length,
        features=fit.features.size,
        probes=options.probe_count or OWN_ROWS,
        labels_from=sources.labellers,
    )
    if climbed:
        details = ColbiDetails(
            **dict(details),
            gap_to_one_sum=climbed.gap_to_one_sum,
            imitation_queries=climbed.imitation_queries,
            queries_after_imitation=climbed.later_queries,
            theory=climbed.agreements,
        )
    error = None
    if options.to_blend and facts.task.has_spread:
        rows = yield from add_up(np.array(len(material.validation.z)), COUNTS)
        error = float(np.sqrt(fit.loss / rows)) * material.y_scale if rows >= me.gate.min_count else None
    stored = Stored.of(info, details, model.arrays())
    return Distilled(model=stored, trace=climbed.trace if climbed else None, error=error)


def _fit(me: Seat, facts: Facts, options: KernelOptions, material: Material) -> Method[tuple[KernelModel, Fit]]:
    """The surrogate, and the settings chosen for it."""
    training, validation = material.training, material.validation
    hidden = _hidden_features(options, material)
    fit = yield from Search(me, material, options.seed).best(options.surrogate, hidden, options.solver != "colbi")

    model = KernelModel(material.encoder, fit.features, fit.weights, None, material.y_centre, material.y_scale)
    if facts.task.has_spread and not options.to_blend:
        # The sums behind a spread would show holdout rows, so without masks those only set its size.
        model = replace(model, spread=(yield from _spread(model, validation if me.masked else training, validation)))
    return model, fit


def _spread(model: KernelModel, shaping: Examples, sizing: Examples) -> Method[Array]:
    def misses(examples: Examples) -> tuple[Array, Array]:
        mean = model.features.times(examples.z, model.weights)[:, 0]
        return spread_features(examples.z, mean), (mean - examples.y[:, 0]) ** 2 + examples.variance

    spread = yield from fitting.fit_spread(*(yield from compute(lambda: misses(shaping))))
    psi, squares = yield from compute(lambda: misses(sizing))
    count, ratio = yield from add_up(np.array([len(psi), np.sum(squares / np.exp(limited(psi @ spread, spread)))]))
    if not count:
        raise InputError("the sites could answer too few of the rows to distil a model from")
    spread[0] += np.log(ratio / count + 1e-18)
    return spread


def _hidden_features(options: KernelOptions, material: Material) -> int:
    private_rows = material.private_rows if options.uses_own_rows else None
    hidden = hidden_features(options.surrogate, 1 + len(material.encoder.reach), private_rows)
    return min(hidden, COLBI_HIDDEN) if options.solver == "colbi" else hidden


def hidden_features(basis: str, inputs: int, private_rows: int | None) -> int:
    """As many as the sites' own rows can hide among, unless there are only probes."""
    if inputs > MAX_INPUTS:
        raise InputError(f"the rows encode to {inputs:,} inputs, over the limit of {MAX_INPUTS:,} for a surrogate")
    if private_rows is None:
        return HIDDEN[basis]

    room = private_rows // ROWS_PER_FEATURE - inputs
    if room < min(HIDDEN[basis], 1):
        raise InputError(
            f"the sites have {private_rows} rows in all, too few to hide among {inputs} features; "
            "give probes, or choose the surrogate penalised"
        )
    return min(HIDDEN[basis], room)


def _masks(options: KernelOptions) -> Masks:
    if options.solver != "colbi":
        return options.masks()
    if options.uses_own_rows:
        raise InputError("the colbi solver shows each site's surrogate, so it can't use their rows; give probes")
    return Masks("refused", "the colbi solver")


DISTILL = Job("distill", KernelOptions, Distilled, permission="distill", masks=_masks, method=distill)
