"""Using a calibration when predicting."""

from pathlib import Path

from peerfuse.client.lineup import Lineup
from peerfuse.client.session import Session
from peerfuse.errors import InputError, warn
from peerfuse.fusion.formats.calibration_file import Calibration
from peerfuse.fusion.rules.table import AUTO


def calibration_to_use(
    session: Session, given: str | Path | None, rule: str | None, via: str | None
) -> Calibration | None:
    """The one that the asker gave, or else the swarm file's, unless the asker wants another rule than that one's."""
    path = given or session.roster.calibration
    if not path:
        return None
    learned = Calibration.read(Path(path))
    other_rule = rule not in (None, AUTO, learned.rule)
    if other_rule and not given:
        return None

    other_task = learned.task != session.lineup(via).facts.task.name
    if other_rule or (other_task and learned.task != session.lineup(via, fresh=True).facts.task.name):
        raise InputError(
            f"{path} calibrates {learned.task} with the rule {learned.rule}; calibrate again, or leave it out"
        )
    return learned


def warn_if_outdated(learned: Calibration, lineup: Lineup, contributors: list[str]) -> None:
    for name in sorted({*learned.fingerprints, *contributors}):
        if name not in contributors:
            warn(f"site {name} was calibrated but did not vote, so the intervals may not hold")
        elif name not in learned.fingerprints:
            warn(f"site {name} voted but was not calibrated; calibrate again")
        elif name in lineup.profiles and lineup.profiles[name].fingerprint != learned.fingerprints[name]:
            warn(f"the model of site {name} has changed since the calibration; calibrate again")
