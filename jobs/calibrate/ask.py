"""Calibrating a running swarm, on the asker's labelled rows or on the sites' holdouts. No label travels."""

from typing import Any

import numpy as np

from peerfuse.client.connection import Route
from peerfuse.client.hosts import find_hosts
from peerfuse.client.labelled import fresh_lineup, labelled_for, poll_sites, require_same_lineup
from peerfuse.client.predicting import fuse
from peerfuse.client.session import Session
from peerfuse.client.stages import Progress
from peerfuse.errors import InputError, warn
from peerfuse.fusion.evaluate.calibrate_at_sites import CALIBRATE_AT_SITES, CalibrateOptions
from peerfuse.fusion.evaluate.calibration import MAX_ROWS, learn, rules_to_try
from peerfuse.fusion.evaluate.conformal import exact_scores
from peerfuse.fusion.evaluate.contest import Evidence
from peerfuse.fusion.evaluate.minimise import run_by_oneself
from peerfuse.fusion.evaluate.poll import POLL_TO_CALIBRATE
from peerfuse.fusion.formats.calibration_file import Calibration
from peerfuse.fusion.predictions import Predictions, joined
from peerfuse.fusion.rules.base import Rule, Weighting
from peerfuse.fusion.rules.table import check_rule
from peerfuse.fusion.runtime.steps import Method, compute
from peerfuse.fusion.tasks import classes_of


def calibrate_swarm(
    session: Session, labelled: Any, target: str | None, rule: str | None, via: str | None, progress: Progress | None
) -> Calibration:
    """At the sites, if there are no `labelled` rows."""
    rule = check_rule(rule or session.roster.rule)
    if labelled is not None:
        return _on_rows(session, labelled, target, rule, via, progress)
    if target:
        raise InputError("`target` is for labelled rows of your own; the sites know theirs")
    return _at_sites(session, rule, via)


def _on_rows(
    session: Session, data: Any, target: str | None, rule: str, via: str | None, progress: Progress | None
) -> Calibration:
    lineup = fresh_lineup(session, via)
    facts = lineup.facts
    rules = rules_to_try(rule, facts, masked=False)

    labelled = labelled_for(session, lineup, data, target, by=None)
    asked, y = labelled.take(np.random.default_rng(0).permutation(len(labelled.y))[:MAX_ROWS])
    poll = poll_sites(session, POLL_TO_CALIBRATE, asked, lineup, via, progress)

    def answers(rule: Rule, weighting: Weighting) -> Predictions:
        replies = fuse(session, asked, rule.name, weighting=weighting, route=Route(via))
        require_same_lineup(lineup, [report.lineup_id for _, report in replies])
        return joined([fusion.said for fusion, _ in replies])

    def ask(rule: Rule, weighting: Weighting) -> Method[Predictions]:
        return compute(lambda: answers(rule, weighting))

    learned = run_by_oneself(learn(Evidence(y, ask, poll.ballots, tuple(poll.ballots)), facts, rules))
    scores = exact_scores(learned.said, learned.y, classes_of(facts.task))
    fingerprints = {name: lineup.profiles[name].fingerprint for name in poll.ballots}
    return learned.as_calibration(facts, scores, fingerprints, poll.missing)


def _at_sites(session: Session, rule: str, via: str | None) -> Calibration:
    hosts = find_hosts(session, fresh_lineup(session, via))
    options = CalibrateOptions(hosts=hosts.names, rule=rule, most_rows=min(hosts.most_rows or MAX_ROWS, MAX_ROWS))
    outcome, report = session.connection.ask(CALIBRATE_AT_SITES, options, Route(via))

    for name, why in (hosts.unwilling | outcome.hosts_absent | report.missing).items():
        warn(f"the holdout of site {name} is not in the calibration: {why}")
    if not outcome.could_weight and not session.roster.masked:
        warn("the sites are not weighted, because not all of them allow calibrate")

    learned = outcome.calibration
    return learned.model_copy(update={"missing": learned.missing | report.missing})
