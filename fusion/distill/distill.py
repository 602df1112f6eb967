"""Distilling the swarm into one surrogate that needs no agent."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
from pydantic import Field
from scipy.special import softmax

from peerfuse._types import Array, Frozen
from peerfuse.errors import InputError
from peerfuse.fusion.distill import colbi, theory
from peerfuse.fusion.distill import fitting as regression
from peerfuse.fusion.distill.examples import MAX_ROWS, ROWS_PER_FEATURE, prepare
from peerfuse.fusion.distill.fitting import Examples
from peerfuse.fusion.distill.surrogate import Encoder, Kind, Surrogate, limited, spread_features
from peerfuse.fusion.facts import Facts
from peerfuse.fusion.formats.model_file import ModelInfo, Stored
from peerfuse.fusion.predict.casting import cast
from peerfuse.fusion.predict.predict import MAX_CELLS, MAX_ITERATIONS, choose_rule
from peerfuse.fusion.predict.roll import borrow_spread, call_roll
from peerfuse.fusion.rules import rule as rules
from peerfuse.fusion.runtime.steps import Method, Seat, add_up, compute, gather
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
    rule: rules.Rule = "auto"
    use_labels: bool = False
    iterations: int = Field(default=60, ge=0, le=MAX_ITERATIONS)
    seed: int = Field(default=0, ge=0)


def distill(me: Seat, facts: Facts, job: DistillOptions) -> Method[dict[str, Any]]:
    _check_privacy(me, facts, job)
    lessons = yield from prepare(me, facts, job.rows, job.rule, job.use_labels)
    encoder, taught, checks = lessons.encoder, lessons.taught, lessons.holdout
    hidden = _hidden_features(job, encoder, lessons.private_rows, job.rows)
    if not lessons.tuners:  # choose on a fifth of the examples, and then fit on all
        fresh = np.arange(len(taught.z)) % 5 == 4
        taught, checks = taught.take(~fresh), taught.take(fresh)
    fit = yield from regression.fit(me, job.surrogate, encoder, hidden, job.seed, taught, checks)
    model = Surrogate(encoder, fit.features, fit.weights, None, lessons.y_centre, lessons.y_scale)
    if not facts.classes:
        # The sums behind a spread would show holdout rows, so without masks those only set its size.
        model = replace(model, spread=(yield from _spread(model, checks if me.masked else lessons.taught, checks)))
        if not lessons.tuners:
            (weights,) = yield from regression.solved_by_opener(me, fit.features, lessons.taught, np.array([fit.ridge]))
            model = replace(model, weights=weights)

    details: dict[str, Any] = {"solver": job.solver, "ridge": fit.ridge, "length_scale": fit.length}
    missing, extras = lessons.missing, dict[str, Any]()
    if job.rows is not None and job.solver == "colbi":
        model, extras, published = yield from _published(me, facts, job, job.rows, model, fit.ridge)
        details, missing = details | published, missing | extras.pop("failed")
    on_holdouts = yield from _compare(model, lessons.holdout)
    details |= {
        "features": fit.features.size,
        "probes": "the sites' own rows" if job.rows is None else len(job.rows),
        "labels_from": lessons.labellers,
        "holdout_error": on_holdouts and (1 - on_holdouts["agreement"] if facts.classes else on_holdouts["rmse"]),
        "fidelity": (yield from _compare(model, lessons.holdout_as_said if lessons.tuners else checks)),
    }
    own_details, arrays = model.parts()
    info = ModelInfo(
        kind="distilled",
        columns=encoder.columns,
        named=encoder.columns != tuple(map(str, range(len(encoder.columns)))),
        classes=facts.classes,
        contributors=tuple(name for name in me.members if name not in missing),
        missing=missing,
        tuned_on=tuple(lessons.tuners),
        details=own_details | details,
    )
    return {"model": Stored(info=info, arrays=arrays).model_dump(), **extras}


def _spread(model: Surrogate, shaping: Examples, sizing: Examples) -> Method[Array]:
    def misses(examples: Examples) -> tuple[Array, Array]:
        mean = model.features.times(examples.z, model.weights)[:, 0]
        return spread_features(examples.z, mean), (mean - examples.y[:, 0]) ** 2 + examples.variance

    spread = yield from regression.fit_spread(*(yield from compute(lambda: misses(shaping))))
    psi, squares = yield from compute(lambda: misses(sizing))
    count, ratio = yield from add_up(np.array([len(psi), np.sum(squares / np.exp(limited(psi @ spread, spread)))]))
    if not count:
        raise InputError("the sites could answer too few of the rows to distil a model from")
    spread[0] += np.log(ratio / count + 1e-18)
    return spread


def _check_privacy(me: Seat, facts: Facts, job: DistillOptions) -> None:
    if job.solver == "colbi":
        if job.rows is None or job.use_labels:
            raise InputError(
                "the colbi solver shows each site's surrogate, so it can't use the sites' own rows; give --probes"
            )
        me.refuse_masks("the colbi solver")
    if job.rows is None and not facts.columns:
        raise InputError(f"the sites' own rows can't be used ({facts.no_support}); give --probes")
    if (job.rows is None or job.use_labels) and not me.masked:
        raise InputError(
            "unmasked sums of the sites' own rows would give those rows away; set masked = true, or give only --probes"
        )
    if job.rows is not None and not MIN_PROBES <= len(job.rows) <= MAX_ROWS:
        raise InputError(f"give from {MIN_PROBES} to {MAX_ROWS:,} probes; there are {len(job.rows):,}")


def _hidden_features(job: DistillOptions, encoder: Encoder, private: int, probes: Rows | None) -> int:
    inputs, hidden = 1 + len(encoder.reach), HIDDEN[job.surrogate]
    if inputs > MAX_INPUTS:
        raise InputError(f"the rows encode to {inputs:,} inputs, over the limit of {MAX_INPUTS:,} for a surrogate")
    if probes is not None and not job.use_labels:
        return min(hidden, COLBI_HIDDEN) if job.solver == "colbi" else hidden
    if (room := private // ROWS_PER_FEATURE - inputs) < min(hidden, 1):
        raise InputError(
            f"the sites have {private} rows in all, too few to hide among {inputs} features; give --probes"
        )
    return min(hidden, room)


def _published(
    me: Seat, facts: Facts, job: DistillOptions, probes: Rows, model: Surrogate, ridge: float
) -> Method[tuple[Surrogate, dict[str, Any], dict[str, Any]]]:
    """The features and the ridge are those chosen above. The weights come from the paper's two stages."""
    if (rule := choose_rule(job.rule, "auto", facts)) == "robust":
        raise InputError("the colbi solver adds up gradients, which the robust rule can't screen; choose another")
    if model.weights.size * len(me.members) * (job.iterations + 1) > MAX_CELLS // 2:
        raise InputError("the trace would be over the limit for one job; lower --iterations")
    ballot = yield from cast(me, facts, probes, rule == "support")
    if facts.unsure:
        yield from borrow_spread(ballot, facts.y_centre)
    before = me.queries
    own, own_theory = yield from colbi.imitate(me, ballot, probes, model, job.seed)
    roll, imitating = (yield from call_roll(me, ballot)), me.queries
    weight = rules.weight(rule, ballot, rules.trust(rule, me.name, ballot, rules.Weighting())) * (
        roll.voters >= me.needed
    )
    share = weight / np.maximum((yield from add_up(weight)), 1e-300)
    phi = yield from compute(lambda: model.features(model.encoder(probes)))
    trace, gap = yield from colbi.fuse(me, phi, own, share, 1e-3 if facts.classes else ridge, job.iterations)
    during, later = yield from add_up(np.array([imitating - before, me.queries - imitating]))
    details = {
        "gap_to_one_sum": gap,
        "imitation_queries": int(during),
        "queries_after_imitation": int(later),
        "theory": (yield from gather(own_theory)),
    }
    failed = {name: note["failed"] for name, note in roll.notes.items() if "failed" in note}
    return replace(model, weights=trace[-1].mean(axis=-1)), {"trace": trace, "failed": failed}, details


def _compare(model: Surrogate, theirs: Examples) -> Method[dict[str, Any] | None]:
    out = yield from compute(lambda: model.features.times(theirs.z, model.weights))
    if model.spread is None:
        counts = yield from add_up(theory.tally(softmax(out, axis=1), theirs.y))
        return theory.beside_measurement(counts) if counts[0] else None
    rows, squares = yield from add_up(np.array([len(out), ((out - theirs.y) ** 2).sum()]))
    return {"rows": round(rows), "rmse": (squares / rows) ** 0.5 * model.y_scale} if rows else None
