"""Calibrating a running swarm. The labels stay with the asker."""

from dataclasses import replace

import numpy as np

from peerfuse.client.connection import Route
from peerfuse.client.labelled import poll_sites
from peerfuse.client.predicting import fuse
from peerfuse.client.session import Asked, Session
from peerfuse.client.stages import Progress
from peerfuse.fusion.evaluate.calibration import conformal_scores, learn_weighting, split_rows
from peerfuse.fusion.evaluate.poll import POLL_TO_CALIBRATE
from peerfuse.fusion.formats.calibration_file import Calibration
from peerfuse.fusion.predictions import joined
from peerfuse.fusion.rules.table import check_rule, choose_rule
from peerfuse.tables.reading import Table


def calibrate_swarm(
    session: Session,
    table: Table,
    target: str | None = None,
    rule_name: str | None = None,
    via: str | None = None,
    progress: Progress | None = None,
) -> tuple[Calibration, dict[str, str]]:
    """The calibration, and the sites that are not in it."""
    rule_name = check_rule(rule_name or session.roster.rule)
    poll = poll_sites(session, POLL_TO_CALIBRATE, table, target, via, progress)
    facts = poll.lineup.facts
    rule = choose_rule(rule_name, facts)

    voters = np.sum([ballot.ok for ballot in poll.ballots.values()], axis=0)
    answerable = np.flatnonzero(voters >= session.roster.quorum)
    fit, rest = (answerable[part] for part in split_rows(len(answerable)))
    ballots = {name: ballot.take(fit) for name, ballot in poll.ballots.items()}
    weighting = learn_weighting(rule.base(facts), ballots, facts, poll.y[fit])

    # The widths come from what the swarm itself answers with those weights, on rows that didn't set them.
    held_out = replace(poll.table, frame=poll.table.frame.iloc[rest], cells=poll.table.cells.iloc[rest])
    replies = fuse(session, Asked.of(held_out), rule.name, weighting=weighting, route=Route(via))
    learned = Calibration(
        task=facts.task.name,
        rule=rule.name,
        weighting=weighting,
        fingerprints={name: poll.lineup.profiles[name].fingerprint for name in poll.ballots},
        scores=conformal_scores(joined([fusion.said for fusion, _ in replies]), poll.y[rest]),
    )
    return learned, poll.missing
