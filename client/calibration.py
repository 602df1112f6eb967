"""Calibrating a running swarm. The labels stay with the asker."""

from dataclasses import replace

import numpy as np

from peerfuse.client.batches import Progress
from peerfuse.client.labelled import poll_sites
from peerfuse.client.swarm import Swarm, check_choice
from peerfuse.fusion.evaluate import calibration
from peerfuse.fusion.predict.predict import choose_rule
from peerfuse.fusion.rules.rule import Fused, Rule
from peerfuse.tables.reading import Table


def calibrate_swarm(
    swarm: Swarm, table: Table, target: str | None, rule: str | None, via: str | None, progress: Progress | None = None
) -> tuple[calibration.Calibration, dict[str, str]]:
    """The calibration, and the sites that are not in it."""
    check_choice("rule", rule or "auto", Rule)
    poll = poll_sites(swarm, "calibrate", table, target, via, progress)
    facts = poll.lineup.facts
    rule = choose_rule(rule or swarm._roster.rule, "auto", facts)
    answerable = np.flatnonzero(np.sum([b.ok for b in poll.ballots.values()], axis=0) >= swarm._roster.quorum)
    fit, rest = (answerable[part] for part in calibration.split_rows(len(answerable)))
    base = choose_rule("auto", "auto", facts) if rule == "robust" else rule
    weighting = calibration.learn_weighting(base, calibration.some_rows(poll.ballots, fit), facts, poll.y[fit])

    # The widths come from what the swarm itself answers with those weights, on rows that didn't set them.
    held_out = replace(poll.table, frame=poll.table.frame.iloc[rest])
    result = swarm._fuse(held_out, {"rule": rule, "weighting": weighting.model_dump()}, via=via)
    fused = Fused(proba=result.proba) if facts.classes else Fused(result.prediction, result.std)
    learned = calibration.Calibration.model_validate(
        {
            "task": facts.task,
            "rule": rule,
            "weighting": weighting,
            "fingerprints": {name: poll.lineup.profiles[name].fingerprint for name in poll.ballots},
            "scores": calibration.conformal_scores(fused, poll.y[rest]),
        }
    )
    return learned, poll.missing
