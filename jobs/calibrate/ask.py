"""Calibrating a running swarm, on the asker's labelled rows or on the sites' holdouts. No label travels."""

from typing import Any

import numpy as np

from peerfuse.client.connection import Route
from peerfuse.client.long_work.stages import Progress
from peerfuse.client.session import Session
from peerfuse.errors import InputError, warn
from peerfuse.fusion.rules.base import Rule, Weighting
from peerfuse.fusion.rules.table import check_rule
from peerfuse.fusion.runtime.steps import Method, compute
from peerfuse.fusion.survey.versions import read_versions, versions_of
from peerfuse.fusion.tasks import Predictions, joined
from peerfuse.jobs.calibrate.conformal import CONFORMAL
from peerfuse.jobs.calibrate.contest import Evidence
from peerfuse.jobs.calibrate.job import CALIBRATE_AT_SITES, POLL, CalibrateOptions
from peerfuse.jobs.calibrate.learn import MAX_ROWS, learn, rules_to_try
from peerfuse.jobs.calibrate.minimise import run_by_oneself
from peerfuse.jobs.evaluate.ask_at_sites import find_hosts
from peerfuse.jobs.evaluate.labelled import labelled_for, poll_sites, read_once, require_same_lineup
from peerfuse.jobs.predict.ask import fuse
from peerfuse.jobs.predict.calibration.file import Calibration, Calibrations


def calibrate_swarm(
    session: Session, labelled: Any, target: str | None, rule: str | None, via: str | None, progress: Progress | None
) -> Calibration | Calibrations:
    """At the sites, if there are no `labelled` rows."""
    rule = check_rule(rule or session.roster.rule)
    if not session.roster.has_several_targets:
        return _calibrate(session, labelled, target, rule, via, progress)
    if target:
        raise InputError("the swarm's several targets are calibrated together; leave out `target`")
    labelled = read_once(labelled)
    return Calibrations(
        targets=session.for_each_target(lambda own: _calibrate(own, labelled, None, rule, via, progress))
    )


def _calibrate(
    session: Session, labelled: Any, target: str | None, rule: str, via: str | None, progress: Progress | None
) -> Calibration:
    if labelled is not None:
        return _on_rows(session, labelled, target, rule, via, progress)
    if target:
        raise InputError("`target` is for labelled rows of your own; the sites know theirs")
    return _at_sites(session, rule, via)


def _on_rows(
    session: Session, data: Any, target: str | None, rule: str, via: str | None, progress: Progress | None
) -> Calibration:
    lineup = session.fitted_lineup(via, fresh=True)
    facts = lineup.facts
    rules = rules_to_try(rule, facts, masked=False)

    labelled = labelled_for(session, lineup, data, target, by=None)
    asked, y = labelled.take(np.random.default_rng(0).permutation(len(labelled.y))[:MAX_ROWS])
    poll = poll_sites(session, POLL, asked, lineup, via, progress)

    def answers(rule: Rule, weighting: Weighting) -> Predictions:
        replies = fuse(session, asked, rule.name, weighting=weighting, route=Route(via))
        require_same_lineup(lineup, [report.lineup_id for _, report in replies])
        return joined([fusion.said for fusion, _ in replies])

    def ask(rule: Rule, weighting: Weighting) -> Method[Predictions]:
        return compute(lambda: answers(rule, weighting))

    learned = run_by_oneself(learn(Evidence(y, ask, poll.ballots, tuple(poll.ballots)), facts, rules))
    scores = CONFORMAL[facts.task.name].exact(learned.said, learned.y, facts.task.classes)
    fingerprints = {name: lineup.profiles[name].fingerprint for name in poll.ballots}
    return learned.as_calibration(facts, scores, fingerprints, poll.missing).with_data_of(versions_of(lineup.profiles))


def _at_sites(session: Session, rule: str, via: str | None) -> Calibration:
    hosts = find_hosts(session, session.fitted_lineup(via, fresh=True))
    options = CalibrateOptions(hosts=hosts.names, rule=rule, most_rows=min(hosts.most_rows or MAX_ROWS, MAX_ROWS))
    outcome, report = session.connection.ask(CALIBRATE_AT_SITES, options, Route(via))

    for name, why in (hosts.unwilling | outcome.hosts_absent | report.missing).items():
        warn(f"the holdout of site {name} is not in the calibration: {why}")
    if not outcome.could_weight and not session.roster.masked:
        warn("the sites are not weighted, because not all of them allow calibrate")

    learned = outcome.calibration
    learned = learned.with_data_of(read_versions(report.versions))
    return learned.model_copy(update={"missing": learned.missing | report.missing})
