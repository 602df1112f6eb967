"""One site scores the live swarm against its own model, on its own holdout. Only the scores leave it."""

import numpy as np
from pydantic import Field

from peerfuse._types import Array, Frozen
from peerfuse.experts.expert import ModelFailure
from peerfuse.experts.people import People, people_by_cell
from peerfuse.fusion.pooled.row_counts import fewest_people
from peerfuse.fusion.portable import predictor
from peerfuse.fusion.rules.table import RuleName, choose_rule
from peerfuse.fusion.runtime.facts import Facts
from peerfuse.fusion.runtime.gate import Gate
from peerfuse.fusion.runtime.job import Job, Masks
from peerfuse.fusion.runtime.model_file import Stored
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, compute, gather_or_absent, query
from peerfuse.fusion.survey.fills import check_target
from peerfuse.fusion.tasks import Ballot, task_of
from peerfuse.jobs.evaluate.holdouts import Heard, Holdouts, all_show_votes, ask_about, poll_about, share_holdouts
from peerfuse.jobs.evaluate.poll import without_each_site
from peerfuse.jobs.evaluate.scores import Rival, Scores, Standard, compare, loss_gain, score
from peerfuse.jobs.predict.calibration.adjustment import Adjustment
from peerfuse.jobs.predict.job import masks_for_rule
from peerfuse.jobs.predict.vote import cast_ballot
from peerfuse.tables.counts import RowCount
from peerfuse.tables.rows import Rows

MOST_ROWS = 5000  # enough to know an error to 1%


class HoldoutOptions(Frozen):
    host: str
    rule: RuleName
    adjustment: Adjustment
    standard: Standard
    most_rows: int = Field(default=MOST_ROWS, ge=1, le=MOST_ROWS)


class HoldoutScores(Frozen):
    """All are on the same rows: those that both the fusion and the site's own model answer."""

    fusion: Scores
    own: Rival | None  # None if the site has no vote of its own
    constant: Rival | None = None
    without: dict[str, Rival] = Field(default_factory=dict)  # the fusion without each site, if votes may be seen
    silent: dict[str, str] = Field(default_factory=dict)  # the members that voted on none of the rows, and why
    row_count: RowCount = RowCount()  # of its holdout


class HoldoutOutcome(Frozen):
    scores: HoldoutScores | None = None
    why: str = ""  # there are none


def evaluate_at_site(me: Seat, facts: Facts, options: HoldoutOptions) -> Method[HoldoutOutcome]:
    host, adjustment = options.host, options.adjustment
    holdouts = yield from share_holdouts(me, facts.task, (host,), me.gate.min_count, options.most_rows)
    if host not in holdouts.inputs:
        return HoldoutOutcome(why=holdouts.absent.get(host, ""))
    rows = holdouts.inputs[host]

    heard = yield from ask_about(me, facts, host, rows, options.rule, adjustment.weighting, adjustment.coverage)
    ballots: dict[str, Ballot] = {}
    if (yield from all_show_votes(me, "evaluate")):
        ballots = yield from poll_about(me, facts, rows)

    own_scores = _judge(me, facts, options, rows, holdouts, heard, ballots)
    scores, absent = yield from gather_or_absent(HoldoutScores, own_scores)
    return HoldoutOutcome(scores=scores.get(host), why=absent.get(host, ""))


def _judge(
    me: Seat,
    facts: Facts,
    options: HoldoutOptions,
    rows: Rows,
    holdouts: Holdouts,
    heard: Heard | None,
    ballots: dict[str, Ballot],
) -> Method[HoldoutScores]:
    if heard is None:
        raise ModelFailure("it is not the host")
    own = ballots.get(me.name) or (yield from cast_ballot(me, facts, rows))

    judged = heard.said.answered & own.ok if own.ok.any() else heard.said.answered
    if not me.gate.is_enough(holdouts.people, judged):
        causes = [heard.problem or "too few sites voted", *(f"{name}: {why}" for name, why in heard.silent.items())]
        few = f"under {me.gate.min_count} people of its holdout"
        raise ModelFailure(f"the swarm answered for {few} ({'; '.join(causes[:3])})")
    truth, people = holdouts.y[judged], None if holdouts.people is None else holdouts.people[judged]
    _refuse_exceptions(me.gate, people, truth)

    def scores() -> HoldoutScores:
        standard, adjustment, classes = options.standard, options.adjustment, facts.task.classes
        fused = adjustment.apply(heard.said.take(judged), classes)
        kept = {name: ballot.take(judged) for name, ballot in ballots.items()}
        found = HoldoutScores(
            fusion=score(fused, truth, standard, adjustment.label_sets(fused, classes)),
            own=compare(fused, own.take(judged).predictions(), truth, standard) if own.ok.any() else None,
            constant=compare(fused, facts.task.constant_guess(truth), truth, standard),
            without=without_each_site(choose_rule(options.rule, facts), kept, facts, truth, standard, adjustment),
            silent=heard.silent,
            row_count=_counted(me, judged),
        )
        # A site that alone votes on some rows leaves the others a score on the rest, which may be few.
        without = {name: own for name, own in found.without.items() if _is_apart(me.gate, own, found.fusion)}
        found = found.model_copy(update={"without": without})
        has_rare_class = me.gate.few(people_by_cell(people, truth, len(classes))).any() if classes else False
        return _over_all_classes(found, standard) if has_rare_class else found

    return (yield from compute(scores))


def _counted(me: Seat, judged: Array) -> RowCount:
    """`judged` has an entry for each row of the holdout that the models were asked about."""
    count = me.site.holdout_table.count if me.site.holdout_table else RowCount(had=len(judged))
    count = count.without("more than the job takes", count.used - len(judged)).without("no answer", np.sum(~judged))
    people = fewest_people(me.site.holdout_table, np.array(list(count.left_out.values()), int))
    return count.withholding(dict(zip(count.left_out, people, strict=True)), me.gate.min_count)


def _refuse_exceptions(gate: Gate, people: People, y: Array) -> None:
    if gate.own_exceptions(people, y[:, None].astype(float))[0].any():
        raise ModelFailure(f"all but under {gate.min_count} people of its holdout have the same target")


def _is_apart(gate: Gate, rival: Rival, fusion: Scores) -> bool:
    return not gate.few(np.array([rival.scores.rows, fusion.rows - rival.scores.rows])).any()


def _over_all_classes(found: HoldoutScores, standard: Standard) -> HoldoutScores:
    """Without the metrics that go class by class, such as the AUC, which would be about a rare class's few people."""
    by_class = {metric.name for metric in standard.task.metrics if not metric.is_loss} - {"accuracy"}

    def kept(scores: Scores) -> Scores:
        return Scores(rows=scores.rows, values={k: None if k in by_class else v for k, v in scores.values.items()})

    def rival(own: Rival) -> Rival:
        metric_gain = None if standard.metric.name in by_class else own.metric_gain
        return Rival(scores=kept(own.scores), gain=own.gain, metric_gain=metric_gain)

    without = {name: rival(own) for name, own in found.without.items()}
    changes = {"fusion": kept(found.fusion), "own": found.own and rival(found.own), "without": without}
    return found.model_copy(update={**changes, "constant": None})


# To vote on another site's holdout is to predict. Hosting needs `share_holdout` besides.
EVALUATE_AT_SITE = Job(
    "evaluate at a site",
    HoldoutOptions,
    HoldoutOutcome,
    permission="predict",
    masks=lambda options: masks_for_rule(options.rule),
    method=evaluate_at_site,
)


SCORED_ROWS = 20_000


class ScoreOptions(Frozen):
    model: Stored


class ModelScores(Frozen):
    sites: dict[str, HoldoutScores]
    absent: dict[str, str]


def score_at_sites(me: Seat, facts: Facts, options: ScoreOptions) -> Method[ModelScores]:
    sites, absent = yield from gather_or_absent(HoldoutScores, _score(me, facts, options.model))
    return ModelScores(sites=sites, absent=absent)


def _score(me: Seat, facts: Facts, model: Stored) -> Method[HoldoutScores]:
    """Only the RMSE or the error rate leaves the site. One that has no model scores the stored one alone."""
    expert, task = me.expert, model.info.task
    has_model = expert.kind != "untrained"
    own_task = task_of(np.unique(expert.classes).tolist()) if has_model else task
    if me.holdout is None:
        raise ModelFailure("it has no holdout_data")
    data = me.holdout.thinned(SCORED_ROWS)
    assert data.y is not None
    y, own_y = task.encode(data.y), own_task.encode(data.y)
    encoding, encoder = model.info.encoding, me.site.encoder
    if encoding and not (encoder and encoder.encoding.matches(encoding)):
        raise ModelFailure(f"the model needs the encoder {encoding.encoder.name}, which is not its `encoder`")
    rows = encoder.encoded(data.rows, encoding) if encoder and encoding else data.rows
    columns = (*model.info.columns, *(encoding.vector_names if encoding else ()))
    if not rows.has(columns) or own_task.name != task.name or np.isnan(y).all():
        raise ModelFailure("its holdout doesn't have the model's columns and kind of target")
    check_target(me.site, data, facts.task)

    vote = (yield from query(lambda: expert.vote(data.rows))) if has_model else None
    said = yield from compute(lambda: predictor(model)(rows.select(columns)))
    judged = said.answered if vote is None else vote.ok & said.answered
    if not me.gate.is_enough(data.people, judged):
        raise ModelFailure(f"under {me.gate.min_count} people of its holdout get an answer from each model")
    _refuse_exceptions(me.gate, data.take(judged).people, own_y[judged])
    theirs, metric, rival = said.losses(y)[judged], task.error_metric, None

    def scores(losses: Array) -> Scores:
        return Scores(rows=len(losses), values=dict.fromkeys((metric.name, "error"), task.as_error(losses.mean())))

    if vote is not None:
        own = own_task.ballot(me.site, vote, adapted=False).predictions().losses(own_y)[judged]
        gain = loss_gain(theirs, own, metric.is_root)
        rival = Rival(scores=scores(own), gain=gain, metric_gain=gain)
    return HoldoutScores(fusion=scores(theirs), own=rival, row_count=_counted(me, judged))


SCORE = Job(
    "score",
    ScoreOptions,
    ModelScores,
    permission="score",
    masks=Masks("refused", "a score for each site"),
    method=score_at_sites,
    needs_quorum=False,
    slow_import="onnx",
)
