"""Distilling the swarm into one surrogate that needs no agent."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
from pydantic import Field
from scipy.special import softmax

from peerfuse.errors import InputError
from peerfuse.experts.rows import Array, Rows
from peerfuse.experts.site_data import Labelled
from peerfuse.fusion import colbi, regression, rules, theory
from peerfuse.fusion.ballot import Ballot, borrow_spread, call_roll, cast
from peerfuse.fusion.model_file import ModelInfo, Stored
from peerfuse.fusion.predict import MAX_CELLS, MAX_ITERATIONS, PredictJob, choose_rule, predict
from peerfuse.fusion.regression import Examples
from peerfuse.fusion.steps import MASKED_QUORUM, Method, Options, Seat, add_up, compute, decide, gather
from peerfuse.fusion.surrogate import Encoder, Kind, Surrogate
from peerfuse.fusion.survey import Facts

Solver = Literal["auto", "colbi"]
MAX_ROWS, MIN_PROBES = 20_000, 10  # of probes, or of one site's rows; more are thinned out
HIDDEN = {"linear": 0, "kernel": 1024, "neural": 128}
COLBI_HIDDEN = 128  # its messages hold every agent's weights
MAX_INPUTS = 2000
ROWS_PER_FEATURE = 3  # with fewer, ΦᵀΦ gives rows away


class DistillJob(Options):
    rows: Rows | None = None  # the probes; without them, each site's own training inputs
    surrogate: Kind = "kernel"
    solver: Solver = "auto"
    rule: rules.Rule = "auto"
    use_labels: bool = False
    iterations: int = Field(default=60, ge=0, le=MAX_ITERATIONS)
    seed: int = Field(default=0, ge=0)


def distill(me: Seat, facts: Facts, job: DistillJob) -> Method[dict[str, Any]]:
    _check_privacy(me, facts, job)
    site, probes = me.site, job.rows
    # Every query of the black box comes first, so that it is known who takes part before anything is added up.
    train = site.train.thinned(MAX_ROWS) if site.train and (probes is None or job.use_labels) else None
    if probes is None and train is None:
        me.refusal = me.refusal or "it has no train_data"
    labelled = train is not None and train.y is not None and job.use_labels and "use_labels" in site.allow
    if probes is None:
        asked = yield from cast(me, facts, train.rows if train else _no_rows(), False)
        fused, failure = None, asked.failure
    else:
        answer = yield from predict(me, facts, PredictJob(rows=probes, rule=job.rule))
        fused = rules.Fused(answer.get("mean"), answer.get("std"), answer.get("proba")) if me.opens else None
        failure = (yield from decide(me, answer.get("notes", {}))).get(me.name, {}).get("failed")
    me.refusal = me.refusal or failure
    holdout = site.holdout.thinned(MAX_ROWS) if site.holdout and not me.refusal else None
    said = (yield from cast(me, facts, holdout.rows, False)) if holdout else None
    if probes is not None and holdout is not None and not set(probes.names) <= set(holdout.rows.names):
        holdout = None  # it lacks columns that other sites use
    roles = yield from gather(
        {"failed": me.refusal, "holdout": holdout is not None, "labels": labelled and not me.refusal}
    )
    missing = {name: role["failed"] for name, role in roles.items() if role["failed"]}
    me.require_quorum(missing)
    tuners, labellers = ([name for name, role in roles.items() if role[key]] for key in ("holdout", "labels"))
    if job.use_labels and len(labellers) < (1 if probes is None else MASKED_QUORUM):
        raise InputError("--use-labels needs sites that allow use_labels, and have the target in their train_data")
    if me.masked and len(tuners) < MASKED_QUORUM:
        tuners, holdout = [], None
    train = None if me.refusal or (probes is not None and not labelled) else train

    encoder = yield from _encoder(facts, probes, train)
    y_centre, y_scale = yield from decide(me, _y_scale(facts, fused))
    taught = nothing = Examples(np.empty((0, len(encoder.reach))), np.empty((0, len(facts.classes) or 1)), np.empty(0))

    def examples(rows: Rows, source: Array | rules.Fused) -> Examples:
        y, variance = _targets(facts, source, y_centre, y_scale)
        return Examples(encoder(rows), y, variance).take(np.isfinite(y.sum(axis=1)))

    if train:
        taught = examples(train.rows, train.y if labelled and train.y is not None else _as_fused(asked))
    (private,) = yield from add_up(np.array([len(taught.z)]))
    if probes is not None and fused is not None:
        taught = taught + examples(probes, fused)  # every agent has the probes, so the opener alone teaches them
    hidden = _hidden_features(job, encoder, int(private), probes)

    if tuners:
        checks = examples(holdout.rows, holdout.y) if holdout and holdout.y is not None else nothing
        fitted = yield from regression.fit(me, job.surrogate, encoder, hidden, job.seed, taught, checks)
    else:  # choose on a fifth of the examples, and then fit on all
        fresh = np.arange(len(taught.z)) % 5 == 4
        checks = taught.take(fresh)
        fitted = yield from regression.fit(me, job.surrogate, encoder, hidden, job.seed, taught.take(~fresh), checks)
    model = Surrogate(encoder, fitted.features, fitted.weights, None, y_centre, y_scale)
    out = yield from compute(lambda: fitted.features.times(checks.z, fitted.weights))
    squares = ((out - checks.y) ** 2).sum(axis=1)
    count, error, wrong = yield from add_up(
        np.array([len(out), squares.sum(), np.sum(out.argmax(1) != checks.y.argmax(1))])
    )
    if not count:
        raise InputError("the sites could answer too few of the rows to distil a model from")
    if not facts.classes:
        model = replace(
            model, spread=(yield from regression.fit_spread(checks.z, out[:, 0], squares + checks.variance, count))
        )
        if not tuners:
            model = model.with_weights(
                (yield from regression.solved_by_opener(me, fitted.features, taught, np.array([fitted.ridge])))[0]
            )

    details: dict[str, Any] = {"ridge": fitted.ridge, "length_scale": fitted.length, "features": fitted.features.size}
    extras: dict[str, Any] = {}
    if probes is not None and job.solver == "colbi":
        model, extras, published = yield from _published(me, facts, job, probes, model, fitted.ridge)
        details |= published
        missing |= extras.pop("failed")
        out = fitted.features.times(checks.z, model.weights)
        error, wrong = yield from add_up(
            np.array([((out - checks.y) ** 2).sum(), np.sum(out.argmax(1) != checks.y.argmax(1))], float)
        )
    details["holdout_error"] = (
        (wrong / count if facts.classes else (error / count) ** 0.5 * y_scale) if tuners else None
    )
    # Fidelity is to each site's own model on its holdout; or else to what the surrogate was taught.
    if tuners:
        checks = examples(holdout.rows, _as_fused(said)) if holdout and said else nothing
    details["fidelity"] = yield from _fidelity(model, checks)
    details |= {"probes": "the sites' own rows" if probes is None else len(probes), "labels_from": labellers}
    own_details, arrays = model.parts()
    info = ModelInfo(
        kind="distilled",
        columns=encoder.columns,
        named=encoder.columns != tuple(map(str, range(len(encoder.columns)))),
        classes=facts.classes,
        contributors=tuple(name for name in me.members if name not in missing),
        missing=missing,
        tuned_on=tuple(tuners),
        details=own_details | details | {"solver": job.solver},
    )
    return {"model": Stored(info=info, arrays=arrays).model_dump(), **extras}


def _check_privacy(me: Seat, facts: Facts, job: DistillJob) -> None:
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


def _no_rows() -> Rows:
    return Rows((), np.empty((0, 0)), {})


def _as_fused(ballot: Ballot) -> rules.Fused:
    if ballot.proba is not None:
        return rules.Fused(proba=np.where(ballot.ok[:, None], ballot.proba, np.nan))
    return rules.Fused(np.where(ballot.ok, ballot.mean, np.nan), ballot.std)


def _targets(facts: Facts, source: Array | rules.Fused, centre: float, scale: float) -> tuple[Array, Array]:
    if not isinstance(source, rules.Fused):
        y = source[:, None] == np.array(facts.classes) if facts.classes else (source[:, None] - centre) / scale
        return y.astype(float), np.zeros(len(y))
    if source.proba is not None:
        return source.proba, np.zeros(len(source.proba))
    assert source.mean is not None and source.std is not None
    return (source.mean[:, None] - centre) / scale, np.nan_to_num(source.std / scale) ** 2


def _y_scale(facts: Facts, fused: rules.Fused | None) -> tuple[float, float]:
    if fused is None or fused.mean is None or np.isnan(fused.mean).all():
        return facts.y_centre, facts.y_scale or 1.0
    return float(np.nanmean(fused.mean)), float(np.nanstd(fused.mean)) or 1.0


def _encoder(facts: Facts, probes: Rows | None, train: Labelled | None) -> Method[Encoder]:
    if probes is None:
        own = [
            bool(train and scale and np.isnan(train.rows.numbers(name)).any())
            for name, scale in zip(facts.columns, facts.scales, strict=True)
        ]
        gaps = yield from add_up(np.array(own, int))
        return Encoder(
            columns=facts.columns, centres=facts.centres, scales=facts.scales, gaps=tuple((gaps > 0).tolist())
        )
    values = np.ma.masked_invalid(probes.values)
    centres, scales = values.mean(axis=0).filled(0), values.std(axis=0).filled(0)
    scales = np.where(scales > 1e-12 * np.abs(centres), scales, 1) * [name not in probes.texts for name in probes.names]
    gaps = np.isnan(probes.values).sum(axis=0)
    return Encoder(columns=probes.names, centres=tuple(centres), scales=tuple(scales), gaps=tuple((gaps > 0).tolist()))


def _hidden_features(job: DistillJob, encoder: Encoder, private: int, probes: Rows | None) -> int:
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
    me: Seat, facts: Facts, job: DistillJob, probes: Rows, model: Surrogate, ridge: float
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
    return model.with_weights(trace[-1].mean(axis=-1)), {"trace": trace, "failed": failed}, details


def _fidelity(model: Surrogate, theirs: Examples) -> Method[dict[str, Any] | None]:
    out = yield from compute(lambda: model.features.times(theirs.z, model.weights))
    if model.spread is None:
        counts = yield from add_up(theory.tally(softmax(out, axis=1), theirs.y))
        return theory.beside_measurement(counts) if counts[0] else None
    rows, squares = yield from add_up(np.array([len(out), ((out - theirs.y) ** 2).sum()]))
    return {"rows": round(rows), "rmse": (squares / rows) ** 0.5 * model.y_scale} if rows else None
