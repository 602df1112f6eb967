"""What a surrogate is taught and checked on: asking the black boxes, and encoding their answers as examples."""

from dataclasses import dataclass

import numpy as np

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.experts.site_data import Labelled
from peerfuse.fusion.distill.fitting import Examples
from peerfuse.fusion.distill.surrogate import TEXT_WIDTH, Encoder
from peerfuse.fusion.facts import Facts
from peerfuse.fusion.predict.casting import cast
from peerfuse.fusion.predict.predict import PredictOptions, predict
from peerfuse.fusion.rules import rule as rules
from peerfuse.fusion.rules.ballot import Ballot
from peerfuse.fusion.runtime.steps import MASKED_QUORUM, Method, Seat, add_up, decide, gather
from peerfuse.tables.rows import Rows

ROWS_PER_FEATURE = 3  # with fewer, ΦᵀΦ gives rows away
MAX_ROWS = 20_000  # of probes, or of one site's rows; more are thinned out


@dataclass(frozen=True)
class Lessons:
    """The examples are this site's own. All the rest is the same at every site."""

    encoder: Encoder
    y_centre: float
    y_scale: float
    taught: Examples
    holdout: Examples  # with its labels
    holdout_as_said: Examples  # with the answers of the site's own model
    private_rows: int  # how many of all the taught rows are the sites' own
    missing: dict[str, str]
    tuners: list[str]  # the sites whose holdouts count
    labellers: list[str]


def prepare(me: Seat, facts: Facts, probes: Rows | None, rule: rules.Rule, use_labels: bool) -> Method[Lessons]:
    """The black boxes are asked first, so that it is known who takes part before any of their rows are added up."""
    site, fused = me.site, None
    train = site.train.thinned(MAX_ROWS) if site.train else None
    answers: Array | rules.Fused | None = None  # for the training rows, if they are to be used
    if probes is not None:
        answer = yield from predict(me, facts, PredictOptions(rows=probes, rule=rule))
        fused = rules.Fused(answer.get("mean"), answer.get("std"), answer.get("proba")) if me.opens else None
        me.refusal = (yield from decide(me, answer.get("notes", {}))).get(me.name, {}).get("failed")
    elif train is None:
        me.refusal = me.refusal or "it has no train_data"
    else:
        ballot = yield from cast(me, facts, train.rows, False)
        answers, me.refusal = _as_fused(ballot), ballot.failure
    labels = train.y if train and use_labels and "use_labels" in site.allow and not me.refusal else None
    answers = answers if labels is None else labels
    train = None if me.refusal or answers is None else train
    holdout = site.holdout.thinned(MAX_ROWS) if site.holdout and not me.refusal else None
    if probes is not None:  # the site's own rows may lack columns that other sites use
        holdout, train = (
            data if data and set(probes.names) <= set(data.rows.names) else None for data in (holdout, train)
        )
    said = _as_fused((yield from cast(me, facts, holdout.rows, False))) if holdout else None

    roles = yield from gather(
        {"failed": me.refusal, "holdout": bool(holdout), "labels": bool(train) and labels is not None}
    )
    missing = {name: role["failed"] for name, role in roles.items() if role["failed"]}
    me.require_quorum(missing)
    tuners, labellers = ([name for name, role in roles.items() if role[key]] for key in ("holdout", "labels"))
    if use_labels and len(labellers) < (1 if probes is None else MASKED_QUORUM):
        raise InputError("--use-labels needs sites that allow use_labels, and have the target in their train_data")
    if me.masked and len(tuners) < MASKED_QUORUM:
        tuners, holdout = [], None
    answered = None
    if probes is not None:  # a probe that got no prediction must not set the scales
        answered = probes.take((yield from decide(me, answer["voters"] >= me.needed if me.opens else np.empty(0))))
        if not len(answered):
            raise InputError("the sites could answer none of the probes; `peerfuse predict` on them says why")
    encoder = yield from _encoder(facts, answered, train)
    y_centre, y_scale = yield from decide(me, _y_scale(facts, fused))

    def examples(rows: Rows | None, source: Array | rules.Fused | None) -> Examples:
        if rows is None or source is None:
            return Examples(np.empty((0, len(encoder.reach))), np.empty((0, len(facts.classes) or 1)), np.empty(0))
        y, variance = _targets(facts, source, y_centre, y_scale)
        return Examples(encoder(rows), y, variance).take(np.isfinite(y.sum(axis=1)))

    own = examples(train.rows if train else None, answers)
    (private,) = yield from add_up(np.array([len(own.z)]))
    taught = own + examples(probes, fused)  # every agent has the probes, so the opener alone teaches them
    rows, y = (holdout.rows, holdout.y) if holdout else (None, None)
    return Lessons(
        encoder,
        y_centre,
        y_scale,
        taught,
        examples(rows, y),
        examples(rows, said),
        int(private),
        missing,
        tuners,
        labellers,
    )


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
        *counts, rows = yield from add_up(np.array([*own, len(train.rows) if train else 0]))
        gaps, texts = np.array(counts), facts.scales.count(0)
        # Few rows hide few features. Texts may have half of those that the numbers leave.
        room = (rows // ROWS_PER_FEATURE - len(own) + texts - np.count_nonzero(gaps)) // 2
        width = int(np.clip(room // max(texts, 1), 6, TEXT_WIDTH))
        return Encoder(
            columns=facts.columns,
            centres=facts.centres,
            scales=facts.scales,
            gaps=tuple((gaps > 0).tolist()),
            text_width=width,
        )
    values = np.ma.masked_invalid(probes.values)
    centres, scales = values.mean(axis=0).filled(0), values.std(axis=0).filled(0)
    scales = np.where(scales > 1e-12 * np.abs(centres), scales, 1) * [name not in probes.texts for name in probes.names]
    gaps = np.isnan(probes.values).sum(axis=0)
    return Encoder(columns=probes.names, centres=tuple(centres), scales=tuple(scales), gaps=tuple((gaps > 0).tolist()))
