"""Calibrating on the sites' holdouts, from sums over their rows."""

from dataclasses import replace

from pydantic import Field

from peerfuse._types import Frozen
from peerfuse.errors import InputError
from peerfuse.fusion.rules.base import Rule, Weighting
from peerfuse.fusion.rules.table import RuleName
from peerfuse.fusion.runtime.facts import Facts
from peerfuse.fusion.runtime.job import Job
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, gather
from peerfuse.fusion.tasks import Ballot, Predictions
from peerfuse.jobs.calibrate.conformal import CONFORMAL
from peerfuse.jobs.calibrate.contest import Evidence
from peerfuse.jobs.calibrate.learn import MAX_ROWS, learn, rules_to_try
from peerfuse.jobs.evaluate.holdouts import all_show_votes, ask_about, poll_about, share_holdouts
from peerfuse.jobs.evaluate.poll import POLL_TO_EVALUATE
from peerfuse.jobs.predict.calibration.file import Calibration
from peerfuse.jobs.predict.job import masks_for_rule


class CalibrateOptions(Frozen):
    hosts: tuple[str, ...] = Field(min_length=1)
    rule: RuleName
    most_rows: int = Field(default=MAX_ROWS, ge=1, le=MAX_ROWS)  # of all the hosts together


class Calibrated(Frozen):
    calibration: Calibration
    hosts_absent: dict[str, str]
    could_weight: bool  # whether single votes could be seen


def calibrate_at_sites(me: Seat, facts: Facts, options: CalibrateOptions) -> Method[Calibrated]:
    rules = rules_to_try(options.rule, facts, me.masked)
    least, most = 2 * me.gate.min_count, options.most_rows // len(options.hosts)  # the rows are used in two parts
    holdouts = yield from share_holdouts(me, facts.task, options.hosts, least, most, one_each=True)
    if not holdouts.inputs:
        causes = [f"site {name}: {why}" for name, why in holdouts.absent.items()]
        raise InputError("; ".join(["no site could share its holdout", *causes[:1]]))

    own_ballots: dict[str, Ballot] = {}
    to_weight: set[str] = set()
    if could_weight := (yield from all_show_votes(me, "calibrate")):
        for host, rows in holdouts.inputs.items():
            ballots = yield from poll_about(me, facts, rows)
            to_weight |= set(ballots)
            if host == me.name:
                own_ballots = ballots

    silent: dict[str, str] | None = None  # on this member's holdout, if it is a host

    def ask(rule: Rule, weighting: Weighting) -> Method[Predictions]:
        nonlocal silent
        said = facts.task.no_predictions(0)
        for host, rows in holdouts.inputs.items():
            if heard := (yield from ask_about(me, facts, host, rows, rule.name, weighting)):
                said, silent = heard.said, heard.silent
        return said

    learned = yield from learn(Evidence(holdouts.y, ask, own_ballots, tuple(sorted(to_weight))), facts, rules)
    scores = yield from CONFORMAL[facts.task.name].pooled(learned.said, learned.y, facts.task.classes, me.gate)

    first, *others = (yield from gather(dict[str, str], silent)).values()
    missing = {name: why for name, why in first.items() if all(name in other for other in others)}
    voting = None if me.refusal or me.name in missing else me.site.fingerprint
    fingerprints = yield from gather(str, voting)

    calibration = learned.as_calibration(facts, scores, fingerprints, missing, tuple(holdouts.inputs))
    return Calibrated(calibration=calibration, hosts_absent=holdouts.absent, could_weight=could_weight)


CALIBRATE_AT_SITES = Job(
    "calibrate at the sites",
    CalibrateOptions,
    Calibrated,
    permission="predict",
    masks=lambda options: masks_for_rule(options.rule),
    method=calibrate_at_sites,
)
POLL = replace(POLL_TO_EVALUATE, name="calibrate", permission="calibrate")
