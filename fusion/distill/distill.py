"""The job that distils the swarm into one surrogate."""

from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import Field
from scipy.special import softmax

from peerfuse._types import Array, Frozen
from peerfuse.errors import InputError
from peerfuse.fusion.distill import fitting, theory
from peerfuse.fusion.distill.colbi import colbi
from peerfuse.fusion.distill.details import ColbiDetails, Difference, DistilledDetails
from peerfuse.fusion.distill.examples import MAX_ROWS, ROWS_PER_FEATURE, Material, prepare
from peerfuse.fusion.distill.fitting import Examples, Fit
from peerfuse.fusion.distill.surrogate import Kind, Surrogate, limited, spread_features
from peerfuse.fusion.facts import Facts
from peerfuse.fusion.formats.model_file import ModelInfo, Stored, are_names
from peerfuse.fusion.predict.options import MAX_ITERATIONS
from peerfuse.fusion.rules.table import AUTO, RuleName, is_screening
from peerfuse.fusion.runtime.job import EITHER_WAY, Job, Masks
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, add_up, compute
from peerfuse.fusion.tasks import Regression, classes_of, has_text_labels
from peerfuse.tables.rows import Rows

Solver = Literal["auto", "colbi"]
MIN_PROBES = 10
HIDDEN = {"linear": 0, "kernel": 1024, "neural": 128}
COLBI_HIDDEN = 128  # its messages hold every agent's weights
MAX_INPUTS = 2000


class DistillOptions(Frozen):
    rows: Rows | None = None  # the probes; without them, each site's own training inputs
    surrogate: Kind = "kernel"
    solver: Solver = "auto"
    rule: RuleName = AUTO
    use_labels: bool = False
    iterations: int = Field(default=60, ge=0, le=MAX_ITERATIONS)
    seed: int = Field(default=0, ge=0)

    @property
    def uses_own_rows(self) -> bool:
        return self.rows is None or self.use_labels


class Distilled(Frozen):
    model: Stored
    trace: Array | None  # of the colbi solver: the weights by iteration, with the members along the last axis


def distill(me: Seat, facts: Facts, options: DistillOptions) -> Method[Distilled]:
    probes = options.rows
    if probes is None and not facts.columns:
        raise InputError(f"the sites' own rows can't be used ({facts.no_distance}); give probes")
    if probes is not None and not MIN_PROBES <= len(probes) <= MAX_ROWS:
        raise InputError(f"give from {MIN_PROBES} to {MAX_ROWS:,} probes; there are {len(probes):,}")

    material = yield from prepare(me, facts, probes, options.rule, options.use_labels)
    model, fit, checks = yield from _fit(me, facts, options, material)
    missing, climbed = material.missing, None
    if probes is not None and options.solver == "colbi":
        climbed = yield from colbi(me, facts, probes, model, options.rule, fit.ridge, options.iterations, options.seed)
        model = replace(model, weights=climbed.trace[-1].mean(axis=-1))
        missing = missing | climbed.absent

    details = DistilledDetails(
        **dict(model.details()),
        solver=options.solver,
        ridge=fit.ridge,
        length_scale=fit.length,
        features=fit.features.size,
        probes="the sites' own rows" if probes is None else len(probes),
        labels_from=material.labellers,
        holdout_error=_error((yield from _compare(model, material.holdout))),
        fidelity=(yield from _compare(model, material.holdout_as_said if material.tuners else checks)),
    )
    if climbed:
        details = ColbiDetails(
            **dict(details),
            gap_to_one_sum=climbed.gap_to_one_sum,
            imitation_queries=climbed.imitation_queries,
            queries_after_imitation=climbed.later_queries,
            theory=climbed.agreements,
        )
    info = ModelInfo(
        kind="distilled",
        columns=model.encoder.columns,
        named=are_names(model.encoder.columns),
        classes=classes_of(facts.task),
        text_labels=has_text_labels(facts.task),
        contributors=tuple(name for name in me.members if name not in missing),
        missing=missing,
        tuned_on=tuple(material.tuners),
    )
    return Distilled(model=Stored.of(info, details, model.arrays()), trace=climbed.trace if climbed else None)


def _fit(
    me: Seat, facts: Facts, options: DistillOptions, material: Material
) -> Method[tuple[Surrogate, Fit, Examples]]:
    """The surrogate, the settings chosen for it, and this site's examples that they were chosen on."""
    taught, checks = material.taught, material.holdout
    if not material.tuners:  # choose on a fifth of the examples, and then fit on all
        fresh = np.arange(len(taught.z)) % 5 == 4
        taught, checks = taught.take(~fresh), taught.take(fresh)

    hidden = _hidden_features(options, material)
    fit = yield from fitting.fit(me, options.surrogate, material.encoder, hidden, options.seed, taught, checks)
    model = Surrogate(material.encoder, fit.features, fit.weights, None, material.y_centre, material.y_scale)
    if isinstance(facts.task, Regression):
        # The sums behind a spread would show holdout rows, so without masks those only set its size.
        model = replace(model, spread=(yield from _spread(model, checks if me.masked else material.taught, checks)))
        if not material.tuners:
            (weights,) = yield from fitting.solved_by_opener(me, fit.features, material.taught, np.array([fit.ridge]))
            model = replace(model, weights=weights)
    return model, fit, checks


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


def _compare(model: Surrogate, theirs: Examples) -> Method[Difference | theory.Agreement | None]:
    """Over all sites' examples. None if there are none."""
    out = yield from compute(lambda: model.features.times(theirs.z, model.weights))
    if model.spread is None:
        tally = yield from add_up(theory.tally(softmax(out, axis=1), theirs.y))
        return theory.beside_measurement(tally) if tally[0] else None
    rows, squares = yield from add_up(np.array([len(out), ((out - theirs.y) ** 2).sum()]))
    return Difference(rows=round(rows), rmse=(squares / rows) ** 0.5 * model.y_scale) if rows else None


def _error(comparison: Difference | theory.Agreement | None) -> float | None:
    if isinstance(comparison, theory.Agreement):
        return 1 - comparison.agreement
    return comparison.rmse if comparison else None


def _masks(options: DistillOptions) -> Masks:
    if options.solver == "colbi":
        if options.uses_own_rows:
            raise InputError("the colbi solver shows each site's surrogate, so it can't use their rows; give probes")
        return Masks("refused", "the colbi solver")
    if options.rows is not None and is_screening(options.rule):
        if options.use_labels:
            raise InputError(f"labels are used only under masks, and the {options.rule} rule only without; drop one")
        return Masks("refused", f"the {options.rule} rule")
    return Masks("required", "distilling from anything but probes") if options.uses_own_rows else EITHER_WAY


DISTILL = Job("distill", DistillOptions, Distilled, permission="distill", masks=_masks, method=distill)
