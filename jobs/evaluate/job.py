"""One site scores the live swarm against its own model, on its own holdout. Only the scores leave it."""

from pydantic import Field

from peerfuse._types import Array, Frozen
from peerfuse.experts.expert import ModelFailure
from peerfuse.fusion.evaluate.adjustment import Adjustment
from peerfuse.fusion.evaluate.holdouts import LEAST_ROWS, Heard, all_show_votes, ask_about, poll_about, share_holdouts
from peerfuse.fusion.evaluate.recount import without_each_site
from peerfuse.fusion.evaluate.scoring import Rival, Scores, Standard, compare, constant_guess, score, taken
from peerfuse.fusion.facts import Facts
from peerfuse.fusion.predict.casting import cast_ballot
from peerfuse.fusion.rules.ballot import Ballot
from peerfuse.fusion.rules.table import RuleName, choose_rule, is_screening
from peerfuse.fusion.runtime.job import EITHER_WAY, Job, Masks
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, compute, gather_or_absent
from peerfuse.fusion.tasks import classes_of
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


class HoldoutOutcome(Frozen):
    scores: HoldoutScores | None = None
    why: str = ""  # there are none


def evaluate_at_site(me: Seat, facts: Facts, options: HoldoutOptions) -> Method[HoldoutOutcome]:
    host, adjustment = options.host, options.adjustment
    holdouts = yield from share_holdouts(me, facts.task, (host,), LEAST_ROWS, options.most_rows)
    if host not in holdouts.inputs:
        return HoldoutOutcome(why=holdouts.absent.get(host, ""))
    rows = holdouts.inputs[host]

    heard = yield from ask_about(me, facts, host, rows, options.rule, adjustment.weighting, adjustment.coverage)
    ballots: dict[str, Ballot] = {}
    if (yield from all_show_votes(me, "evaluate")):
        ballots = yield from poll_about(me, facts, rows)

    own_scores = _judge(me, facts, options, rows, holdouts.y, heard, ballots)
    scores, absent = yield from gather_or_absent(HoldoutScores, own_scores)
    return HoldoutOutcome(scores=scores.get(host), why=absent.get(host, ""))


def _judge(
    me: Seat,
    facts: Facts,
    options: HoldoutOptions,
    rows: Rows,
    y: Array,
    heard: Heard | None,
    ballots: dict[str, Ballot],
) -> Method[HoldoutScores]:
    if heard is None:
        raise ModelFailure("it is not the host")
    own = ballots.get(me.name) or (yield from cast_ballot(me, facts, rows))

    judged = heard.said.answered & own.ok if own.ok.any() else heard.said.answered
    if judged.sum() < LEAST_ROWS:
        causes = [heard.problem or "too few sites voted", *(f"{name}: {why}" for name, why in heard.silent.items())]
        raise ModelFailure(f"the swarm answered under {LEAST_ROWS} rows of its holdout ({'; '.join(causes[:3])})")

    def scores() -> HoldoutScores:
        standard, adjustment, classes = options.standard, options.adjustment, classes_of(facts.task)
        fused = adjustment.apply(taken(heard.said, judged), classes)
        truth = y[judged]
        kept = {name: ballot.take(judged) for name, ballot in ballots.items()}
        return HoldoutScores(
            fusion=score(fused, truth, standard, adjustment.label_sets(fused, classes)),
            own=compare(fused, own.take(judged).predictions(), truth, standard) if own.ok.any() else None,
            constant=compare(fused, constant_guess(truth, facts.task), truth, standard),
            without=without_each_site(choose_rule(options.rule, facts), kept, facts, truth, standard, adjustment),
            silent=heard.silent,
        )

    return (yield from compute(scores))


def masks_for_rule(rule: str) -> Masks:
    return Masks("refused", f"the {rule} rule") if is_screening(rule) else EITHER_WAY


# To vote on another site's holdout is to predict. Hosting needs `share_holdout` besides.
EVALUATE_AT_SITE = Job(
    "evaluate at a site",
    HoldoutOptions,
    HoldoutOutcome,
    permission="predict",
    masks=lambda options: masks_for_rule(options.rule),
    method=evaluate_at_site,
)
