"""Scoring a swarm or a stored model on the asker's labelled rows. The labels stay with the asker."""

import hashlib
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from peerfuse._types import Array
from peerfuse.client.calibrated import tuning_for
from peerfuse.client.connection import Route
from peerfuse.client.evaluation.groups import groups_by, ranges
from peerfuse.client.evaluation.on_rows import EvaluationOnRows, Predicted, Standings, Vote, Workings
from peerfuse.client.evaluation.request import Request
from peerfuse.client.labelled import (
    find_column,
    fresh_lineup,
    labelled_for,
    poll_sites,
    read_labelled,
    require_same_lineup,
)
from peerfuse.client.predicting import fuse
from peerfuse.client.session import Asked, Session
from peerfuse.errors import InputError
from peerfuse.fusion.evaluate.adjustment import Adjustment
from peerfuse.fusion.evaluate.poll import POLL_TO_EVALUATE
from peerfuse.fusion.evaluate.recount import without_each_site
from peerfuse.fusion.evaluate.scoring import Standard, compare, constant_guess, in_own_set, score, taken
from peerfuse.fusion.rules.mean import PlainAverage
from peerfuse.fusion.rules.table import choose_rule
from peerfuse.fusion.tasks import classes_of

VOTE_RANGES, MOST_VOTE_CLASSES = 10, 40


def evaluate_swarm(session: Session, data: Any, request: Request) -> EvaluationOnRows:
    via, progress = request.via, request.progress
    lineup = fresh_lineup(session, via)
    facts, classes = lineup.facts, classes_of(lineup.facts.task)
    asked, y = labelled_for(session, lineup, data, request.target, request.by)
    widths = [own.width for own in lineup.profiles.values() if own.columns is None]
    asked, groups = _grouped(asked, request.by, widths)

    standard = request.standard(facts.task, y)
    tuning = tuning_for(session, request.rule, request.coverage, request.calibration, via=via)
    adjustment = tuning.adjustment or Adjustment()
    rule = choose_rule(tuning.rule, facts)

    poll = poll_sites(session, POLL_TO_EVALUATE, asked, lineup, via, progress)
    replies = fuse(
        session, asked, rule.name, request.coverage, weighting=tuning.weighting, route=Route(via), progress=progress
    )
    require_same_lineup(lineup, [report.lineup_id for _, report in replies])
    result = tuning.result(session, replies)

    predicted = Predicted(
        y=y,
        fused=result.said,
        plain_average=PlainAverage().fuse(poll.ballots, facts),
        sites={name: ballot.predictions() for name, ballot in poll.ballots.items()},
        label_sets=adjustment.label_sets(result.said, classes),
    )
    base = rule.base(facts)
    weights = {name: base.weight(name, ballot, facts, adjustment.weighting) for name, ballot in poll.ballots.items()}
    tree = result.tree

    return EvaluationOnRows(
        standard=standard,
        rule=result.rule,
        calibrated=adjustment.calibration is not None,
        missing=poll.missing | result.missing,
        fingerprints={name: lineup.profiles[name].fingerprint for name in poll.ballots},
        predicted=predicted,
        overall=_overall(predicted, standard),
        by=request.by,
        groups={name: _standings(predicted, rows, standard) for name, rows in groups.items()},
        without=without_each_site(rule, poll.ballots, facts, y, standard, adjustment),
        class_coverage=_class_coverage(predicted, classes),
        workings=Workings(_vote(weights, y, classes), result.outliers, tree.graph["root"], list(tree.edges)),
    )


def evaluate_model(path: Path, data: Any, request: Request) -> EvaluationOnRows:
    from peerfuse.client.estimator import load

    model = load(path)
    info = model.stored.info
    asked, y = read_labelled(data, request.target or info.target, info.columns, info.classes, request.by)
    asked, groups = _grouped(asked, request.by, [len(info.columns)])
    standard = request.standard(info.task, y)

    rows = asked.rows
    if asked.spare and not info.named:
        rows = rows.select([name for name in rows.names if name not in asked.spare])
    predicted = Predicted(y, model.answer(rows), plain_average=None, sites={}, label_sets=None)

    return EvaluationOnRows(
        standard=standard,
        rule=info.kind,
        of_model=True,
        fingerprints={path.name: fingerprint_of(path)},
        predicted=predicted,
        overall=_overall(predicted, standard),
        by=request.by,
        groups={name: _standings(predicted, rows, standard) for name, rows in groups.items()},
    )


def fingerprint_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _grouped(asked: Asked, by: str | None, widths: Collection[int | None]) -> tuple[Asked, dict[str, Array]]:
    """`widths` are those of the models that take whatever columns come. They get `by` only if they have room for it."""
    if by is None:
        return asked, {}
    name = find_column(asked, by)
    if len(asked.rows.names) not in widths:
        asked = asked._replace(spare=(*asked.spare, name))
    return asked, groups_by(name, asked.rows.column(name))


def _overall(predicted: Predicted, standard: Standard) -> Standings:
    if not predicted.fused.answered.any():
        raise InputError("none of the labelled rows got a prediction; `predict` on them says why")
    return _standings(predicted, np.ones(len(predicted.y), bool), standard)


def _standings(predicted: Predicted, rows: Array, standard: Standard) -> Standings:
    y, fused, average = predicted.y[rows], taken(predicted.fused, rows), predicted.plain_average
    return Standings(
        fusion=score(fused, y, standard, None if predicted.label_sets is None else predicted.label_sets[rows]),
        constant=compare(fused, constant_guess(y, standard.task), y, standard),
        plain_average=compare(fused, taken(average, rows), y, standard) if average else None,
        sites={name: compare(fused, taken(said, rows), y, standard) for name, said in predicted.sites.items()},
    )


def _class_coverage(predicted: Predicted, classes: tuple[str, ...]) -> dict[str, float]:
    if predicted.label_sets is None:
        return {}
    y, covered = predicted.y, in_own_set(predicted.label_sets, predicted.y)
    return {classes[place]: float(covered[y == place].mean()) for place in np.unique(y[y >= 0])}


def _vote(weights: dict[str, Array], y: Array, classes: tuple[str, ...]) -> Vote:
    total = np.maximum(np.sum(list(weights.values()), axis=0), 1e-300)
    shares = {name: weight / total for name, weight in weights.items()}

    if classes:
        counts = np.bincount(y[y >= 0], minlength=len(classes))
        commonest = np.sort(np.argsort(-counts)[:MOST_VOTE_CLASSES])
        groups = {classes[place]: y == place for place in commonest if counts[place]}
    else:
        groups = ranges(y, VOTE_RANGES)

    return Vote(
        groups=list(groups),
        overall={name: float(share.mean()) for name, share in shares.items()},
        by_group={name: [float(share[rows].mean()) for rows in groups.values()] for name, share in shares.items()},
    )
