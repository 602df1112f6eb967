"""The job that distils the swarm into one surrogate that is linear in features."""

from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import Field

from peerfuse._types import Array, Frozen
from peerfuse.errors import InputError
from peerfuse.fusion.distill import fitting
from peerfuse.fusion.distill.colbi import colbi
from peerfuse.fusion.distill.details import ColbiDetails, DistilledDetails
from peerfuse.fusion.distill.examples import ROWS_PER_FEATURE, Material, prepare
from peerfuse.fusion.distill.fitting import Examples, Fit
from peerfuse.fusion.distill.judging import judge
from peerfuse.fusion.distill.memory import memory_of, recall
from peerfuse.fusion.distill.sources import OWN_ROWS, Teaching
from peerfuse.fusion.distill.surrogate import Kind, Surrogate, limited, spread_features
from peerfuse.fusion.facts import Facts
from peerfuse.fusion.formats.model_file import Stored
from peerfuse.fusion.predict.options import MAX_ITERATIONS
from peerfuse.fusion.runtime.job import Job, Masks
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, add_up, compute
from peerfuse.fusion.tasks import Regression

Solver = Literal["auto", "colbi"]
HIDDEN = {"linear": 0, "kernel": 1024, "neural": 128}
COLBI_HIDDEN = 128  # its messages hold every agent's weights
MAX_INPUTS = 2000


class DistillOptions(Teaching):
    surrogate: Kind = "kernel"
    solver: Solver = "auto"
    iterations: int = Field(default=60, ge=0, le=MAX_ITERATIONS)
    to_blend: bool = False  # then it is never fitted to the checks, on which the blend is chosen


class Distilled(Frozen):
    model: Stored
    trace: Array | None = None  # of the colbi solver: the weights by iteration, with the members along the last axis


def distill(me: Seat, facts: Facts, options: DistillOptions) -> Method[Distilled]:
    probes, memory = options.rows, memory_of(me, options)
    sources = yield from recall(me, facts, options, memory)
    if not options.to_blend:
        memory.clear()

    material = yield from prepare(me, facts, sources, bool(options.probe_columns))
    model, fit = yield from _fit(me, facts, options, material)
    if isinstance(facts.task, Regression) and not sources.tuners and not options.to_blend:
        everything = material.taught + material.checks
        (weights,) = yield from fitting.solved_by_opener(me, fit.features, everything, np.array([fit.ridge]))
        model = replace(model, weights=weights)

    info, climbed = sources.info(facts.task, model.encoder.columns), None
    if probes is not None and options.solver == "colbi":
        climbed = yield from colbi(me, facts, probes, model, options.rule, fit.ridge, options.iterations, options.seed)
        model = replace(model, weights=climbed.trace[-1].mean(axis=-1))
        contributors = tuple(name for name in info.contributors if name not in climbed.absent)
        info = info.model_copy(update={"contributors": contributors, "missing": info.missing | climbed.absent})

    details = DistilledDetails(
        **dict(model.details()),
        **dict((yield from judge(model, facts.task, model.y_scale, sources))),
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
    return Distilled(model=Stored.of(info, details, model.arrays()), trace=climbed.trace if climbed else None)


def _fit(me: Seat, facts: Facts, options: DistillOptions, material: Material) -> Method[tuple[Surrogate, Fit]]:
    """The surrogate, and the settings chosen for it."""
    taught, checks = material.taught, material.checks
    hidden = _hidden_features(options, material)
    fit = yield from fitting.fit(me, options.surrogate, material.encoder, hidden, options.seed, taught, checks)

    model = Surrogate(material.encoder, fit.features, fit.weights, None, material.y_centre, material.y_scale)
    if isinstance(facts.task, Regression):
        # The sums behind a spread would show holdout rows, so without masks those only set its size.
        model = replace(model, spread=(yield from _spread(model, checks if me.masked else taught, checks)))
    return model, fit


def _spread(model: Surrogate, shaping: Examples, sizing: Examples) -> Method[Array]:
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


def _hidden_features(options: DistillOptions, material: Material) -> int:
    inputs, hidden = 1 + len(material.encoder.reach), HIDDEN[options.surrogate]
    if inputs > MAX_INPUTS:
        raise InputError(f"the rows encode to {inputs:,} inputs, over the limit of {MAX_INPUTS:,} for a surrogate")
    if not options.uses_own_rows:
        return min(hidden, COLBI_HIDDEN) if options.solver == "colbi" else hidden

    room = material.private_rows // ROWS_PER_FEATURE - inputs
    if room < min(hidden, 1):
        raise InputError(
            f"the sites have {material.private_rows} rows in all, too few to hide among {inputs} features; give probes"
        )
    return min(hidden, room)


def _masks(options: DistillOptions) -> Masks:
    if options.solver != "colbi":
        return options.masks()
    if options.uses_own_rows:
        raise InputError("the colbi solver shows each site's surrogate, so it can't use their rows; give probes")
    return Masks("refused", "the colbi solver")


DISTILL = Job("distill", DistillOptions, Distilled, permission="distill", masks=_masks, method=distill)
