"""Scoring a swarm or a stored model on the asker's labelled rows. The labels stay with the asker."""

import hashlib
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from peerfuse._types import Array
from peerfuse.client.connection import Route
from peerfuse.client.session import Asked, Session
from peerfuse.errors import InputError
from peerfuse.fusion.rules.mean import PlainAverage
from peerfuse.fusion.rules.table import choose_rule
from peerfuse.fusion.tasks.metrics import at_true_class
from peerfuse.jobs.evaluate.groups import groups_by
from peerfuse.jobs.evaluate.labelled import (
    find_column,
    labelled_for,
    poll_sites,
    read_labelled,
    read_once,
    require_same_lineup,
)
from peerfuse.jobs.evaluate.poll import POLL_TO_EVALUATE, without_each_site
from peerfuse.jobs.evaluate.request import Request
from peerfuse.jobs.evaluate.results.base import Evaluation
from peerfuse.jobs.evaluate.results.of_targets import EvaluationOfTargets, of_each_target
from peerfuse.jobs.evaluate.results.on_rows import EvaluationOnRows
from peerfuse.jobs.evaluate.results.standings import Predicted, Standings, VoteShares, Workings
from peerfuse.jobs.evaluate.scores import Standard, compare, score
from peerfuse.jobs.predict.ask import fuse
from peerfuse.jobs.predict.calibration.adjustment import UNADJUSTED
from peerfuse.jobs.predict.tuning import tuning_for
from peerfuse.tables.images import labelled_images

if TYPE_CHECKING:
    from peerfuse.client.estimator import FusedModel


def evaluate_swarm(session: Session, data: Any, request: Request) -> Evaluation:
    if session.roster.has_several_targets:
        data = read_once(data)
        return of_each_target(session, request, lambda own, request: evaluate_swarm(own, data, request))

    via, progress = request.via, request.progress
    lineup = session.fitted_lineup(via, fresh=True)
    facts, classes = lineup.facts, lineup.facts.task.classes
    asked, y = labelled_for(session, lineup, data, request.target, request.by)
    widths = [own.width for own in lineup.profiles.values() if own.columns is None]
    asked, groups = _grouped(asked, request.by, widths)

    standard = request.standard(facts.task, y)
    tuning = tuning_for(session, request.rule, request.coverage, request.calibration, via=via)
    adjustment = tuning.adjustment or UNADJUSTED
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
        workings=Workings(
            _vote_shares(weights, facts.task.strata(y)), result.outliers, tree.graph["root"], list(tree.edges)
        ),
    )


def evaluate_model(path: Path, data: Any, request: Request, encoder: str | None = None) -> Evaluation:
    from peerfuse.client.estimator import load  # scikit-learn is slow to import

    model = load(path, encoder)
    if (opened := model.opened_encoder()) and isinstance(data, Path) and data.is_dir():
        data = labelled_images(data, opened.encoder.image_size)
    if not model.targets:
        return _evaluate_model(model, path, data, request)
    data, targets = read_once(data), model.targets
    if request.target:
        return _evaluate_model(model.about(request.target), path, data, request, targets)
    return EvaluationOfTargets.of(
        {name: _evaluate_model(model.about(name), path, data, request, targets) for name in targets}
    )


def _evaluate_model(
    model: "FusedModel", path: Path, data: Any, request: Request, targets: Sequence[str] = ()
) -> EvaluationOnRows:
    info = model.stored.info
    asked, y = read_labelled(data, request.target or info.target, info.columns, info.task, request.by, targets)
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
    y, fused, average = predicted.y[rows], predicted.fused.take(rows), predicted.plain_average
    return Standings(
        fusion=score(fused, y, standard, None if predicted.label_sets is None else predicted.label_sets[rows]),
        constant=compare(fused, standard.task.constant_guess(y), y, standard),
        plain_average=compare(fused, average.take(rows), y, standard) if average else None,
        sites={name: compare(fused, said.take(rows), y, standard) for name, said in predicted.sites.items()},
    )


def _class_coverage(predicted: Predicted, classes: tuple[str, ...]) -> dict[str, float]:
    if predicted.label_sets is None:
        return {}
    y, covered = predicted.y, at_true_class(predicted.label_sets, predicted.y)
    return {classes[place]: float(covered[y == place].mean()) for place in np.unique(y[y >= 0])}


def _vote_shares(weights: dict[str, Array], strata: dict[str, Array]) -> VoteShares:
    total = np.maximum(np.sum(list(weights.values()), axis=0), 1e-300)
    shares = {name: weight / total for name, weight in weights.items()}
    return VoteShares(
        groups=list(strata),
        overall={name: float(share.mean()) for name, share in shares.items()},
        by_group={name: [float(share[rows].mean()) for rows in strata.values()] for name, share in shares.items()},
    )
