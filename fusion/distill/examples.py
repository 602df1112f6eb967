"""What a surrogate is taught and checked on: asking the black boxes, and encoding their answers as examples."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from peerfuse._types import Array, Frozen
from peerfuse.errors import InputError
from peerfuse.experts.site_data import Labelled
from peerfuse.fusion.distill.fitting import Examples
from peerfuse.fusion.distill.surrogate import TEXT_WIDTH, Encoder
from peerfuse.fusion.facts import Facts
from peerfuse.fusion.predict.casting import cast_ballot
from peerfuse.fusion.predict.options import PredictOptions
from peerfuse.fusion.predict.predict import predict
from peerfuse.fusion.predictions import Numbers, Predictions, Probabilities
from peerfuse.fusion.runtime.seat import MASKED_QUORUM, Seat
from peerfuse.fusion.runtime.steps import Method, add_up, decide, gather
from peerfuse.fusion.runtime.sums import COUNTS
from peerfuse.fusion.tasks import Classification, Regression, Task
from peerfuse.tables.rows import Rows

ROWS_PER_FEATURE = 3  # with fewer, ΦᵀΦ gives rows away
MAX_ROWS = 20_000  # of probes, or of one site's rows; more are thinned out
NARROWEST_TEXT = 6


@dataclass(frozen=True)
class Material:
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


class Source(NamedTuple):
    """Some rows, and what a surrogate should say for them: real labels, or a model's predictions."""

    rows: Rows
    answers: Array | Predictions


class Role(Frozen):
    refusal: str | None
    has_holdout: bool
    gives_labels: bool


class Probed(Frozen):
    """What the opener tells the others of the swarm's answers at the probes."""

    absent: dict[str, str]
    answered: Array
    y_centre: float
    y_scale: float


def prepare(me: Seat, facts: Facts, probes: Rows | None, rule: str, use_labels: bool) -> Method[Material]:
    """The black boxes are asked first, so that it is known who takes part before any of their rows are added up."""
    at_probes = answered = None
    y_centre, y_scale = _y_scale(facts.task)
    if probes is not None:
        at_probes, probed = yield from _probe(me, facts, probes, rule)
        y_centre, y_scale = probed.y_centre, probed.y_scale
        answered = probes.take(probed.answered)  # a probe that got no prediction must not set the scales
    own = yield from _own_rows(me, facts, probes, use_labels)

    holdout = _usable(me.holdout, probes)
    said = (yield from cast_ballot(me, facts, holdout.rows)).predictions() if holdout else None
    gives_labels = own is not None and isinstance(own.answers, np.ndarray)
    roles = yield from gather(Role, Role(refusal=me.refusal, has_holdout=bool(holdout), gives_labels=gives_labels))

    missing = {name: role.refusal for name, role in roles.items() if role.refusal}
    me.require_quorum(missing)
    labellers = [name for name, role in roles.items() if role.gives_labels]
    if use_labels and len(labellers) < (1 if probes is None else MASKED_QUORUM):
        raise InputError("using labels needs sites that allow use_labels, and have the target in their train_data")
    tuners = [name for name, role in roles.items() if role.has_holdout]
    if me.masked and len(tuners) < MASKED_QUORUM:
        tuners, holdout = [], None

    if answered is None:
        encoder = yield from _pooled_encoder(facts, own.rows if own else None)
    else:
        encoder = _encoder_of_probes(answered)

    def examples(source: Source | None) -> Examples:
        if source is None:
            return Examples(np.empty((0, len(encoder.reach))), np.empty((0, facts.task.outputs)), np.empty(0))
        y, variance = _targets(facts.task, source.answers, y_centre, y_scale)
        return Examples(encoder(source.rows), y, variance).take(np.isfinite(y.sum(axis=1)))

    private = examples(own)
    private_rows = yield from add_up(np.array(len(private.z)), COUNTS)
    return Material(
        encoder=encoder,
        y_centre=y_centre,
        y_scale=y_scale,
        taught=private + examples(at_probes),
        holdout=examples(Source(holdout.rows, holdout.y) if holdout and holdout.y is not None else None),
        holdout_as_said=examples(Source(holdout.rows, said) if holdout and said else None),
        private_rows=int(private_rows),
        missing=missing,
        tuners=tuners,
        labellers=labellers,
    )


def _probe(me: Seat, facts: Facts, probes: Rows, rule: str) -> Method[tuple[Source | None, Probed]]:
    """Every agent has the probes, so the opener alone gets a Source, and teaches them."""
    fusion = yield from predict(me, facts, PredictOptions(rows=probes, rule=rule))
    source = found = None
    if fusion is not None:
        source = Source(probes, fusion.said)
        absent = {name: note.why for name, note in fusion.abstentions.items() if note.skipped is None}
        centre, scale = _y_scale(facts.task, fusion.said)
        found = Probed(absent=absent, answered=fusion.voters >= me.needed, y_centre=centre, y_scale=scale)

    probed = yield from decide(me, Probed, found)
    if not probed.answered.any():
        raise InputError("the sites could answer none of the probes; predicting on them says why")
    if me.name in probed.absent:
        me.withdraw(probed.absent[me.name])
    return source, probed


def _own_rows(me: Seat, facts: Facts, probes: Rows | None, use_labels: bool) -> Method[Source | None]:
    """The site's training rows, if they are to be used. Without probes, a site that has none withdraws."""
    train, said = _usable(me.train, probes), None
    if probes is None and train is None:
        me.withdraw("it has no train_data")
    elif probes is None and train is not None:
        ballot = yield from cast_ballot(me, facts, train.rows)
        said = ballot.predictions()
        if ballot.failure is not None:
            me.withdraw(ballot.failure)

    if train is None or me.refusal:
        return None
    if use_labels and me.allows("use_labels") and train.y is not None:
        return Source(train.rows, train.y)
    return Source(train.rows, said) if said else None


def _usable(data: Labelled | None, probes: Rows | None) -> Labelled | None:
    """The site's own rows may lack columns that other sites use, and that the probes therefore have."""
    if data is None or (probes is not None and not data.rows.has(probes.names)):
        return None
    return data.thinned(MAX_ROWS)


def _targets(task: Task, answers: Array | Predictions, centre: float, scale: float) -> tuple[Array, Array]:
    """A column for each output, and the variance of the truth about it."""
    if isinstance(answers, Probabilities):
        return answers.proba, np.zeros(len(answers.proba))
    if isinstance(answers, Numbers):
        return (answers.mean[:, None] - centre) / scale, np.nan_to_num(answers.std / scale) ** 2
    if isinstance(task, Classification):
        return (answers[:, None] == np.array(task.classes)).astype(float), np.zeros(len(answers))
    return (answers[:, None] - centre) / scale, np.zeros(len(answers))


def _y_scale(task: Task, said: Predictions | None = None) -> tuple[float, float]:
    if isinstance(said, Numbers) and said.answered.any():
        return float(np.nanmean(said.mean)), float(np.nanstd(said.mean)) or 1.0
    return (task.centre, task.unit) if isinstance(task, Regression) else (0.0, 1.0)


def _pooled_encoder(facts: Facts, own: Rows | None) -> Method[Encoder]:
    has_gaps = [
        own is not None and scale > 0 and np.isnan(own.numbers(name)).any()
        for name, scale in zip(facts.columns, facts.scales, strict=True)
    ]
    totals = yield from add_up(np.array([*has_gaps, len(own or ())]), COUNTS)
    gaps, rows = totals[:-1] > 0, totals[-1]

    # Few rows hide few features. Texts may have half of those that the numbers leave.
    texts = facts.scales.count(0)
    numeric_features = len(facts.columns) - texts + gaps.sum()
    room = (rows // ROWS_PER_FEATURE - numeric_features) // 2
    width = int(np.clip(room // max(texts, 1), NARROWEST_TEXT, TEXT_WIDTH))
    return Encoder(
        columns=facts.columns, centres=facts.centres, scales=facts.scales, gaps=tuple(gaps.tolist()), text_width=width
    )


def _encoder_of_probes(probes: Rows) -> Encoder:
    values = np.column_stack([probes.numbers(name) for name in probes.names])
    finite = np.ma.masked_invalid(values)
    centres, scales = finite.mean(axis=0).filled(0), finite.std(axis=0).filled(0)
    scales = np.where(scales > 1e-12 * np.abs(centres), scales, 1)
    scales[[name in probes.texts for name in probes.names]] = 0
    gaps = np.isnan(values).any(axis=0)
    return Encoder(columns=probes.names, centres=tuple(centres), scales=tuple(scales), gaps=tuple(gaps.tolist()))
