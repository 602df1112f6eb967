"""Using a calibration and a threshold when predicting."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from peerfuse.client.connection import Reply
from peerfuse.client.lineup import Lineup
from peerfuse.client.result import Result
from peerfuse.client.session import Session
from peerfuse.errors import InputError, warn
from peerfuse.fusion.evaluate.adjustment import Adjustment, make_cutoff
from peerfuse.fusion.evaluate.label_sets import scarce_classes
from peerfuse.fusion.formats.calibration_file import Calibration
from peerfuse.fusion.predict.options import Fusion
from peerfuse.fusion.rules.base import Weighting
from peerfuse.fusion.rules.table import AUTO
from peerfuse.fusion.tasks import classes_of

GivenCalibration = str | Path | Calibration | None


class Tuning(NamedTuple):
    """The rule and the weights to ask the swarm for, and what is then done to its answer."""

    rule: str
    weighting: Weighting | None = None
    adjustment: Adjustment | None = None

    def result(self, session: Session, replies: Sequence[Reply[Fusion]]) -> Result:
        result = Result(replies, session.roster.masked, self.adjustment)
        if self.adjustment and self.adjustment.calibration:
            warn_if_outdated(self.adjustment.calibration, session.lineup(), result.contributors)
        return result


def tuning_for(
    session: Session,
    rule: str | None,
    coverage: float,
    calibration: GivenCalibration = None,
    threshold: float | None = None,
    positive: object = None,
    via: str | None = None,
) -> Tuning:
    """From the keywords of `predict`. What is wrong with them is refused before any row is sent."""
    learned = calibration_to_use(session, calibration, rule, via)
    rule = rule or session.roster.rule
    if learned is None and threshold is None and positive is None:
        return Tuning(rule)

    classes = classes_of(session.fitted_lineup(via).facts.task)
    adjustment = Adjustment(
        coverage=float(coverage),
        calibration=learned,
        target_range=session.roster.target_range,
        cutoff=None if threshold is None and positive is None else make_cutoff(threshold, positive, classes),
    )
    if learned is None:
        return Tuning(rule, None, adjustment)

    _check_coverage_is_known(learned, classes, coverage)
    return Tuning(learned.rule, learned.weighting, adjustment)


def calibration_to_use(
    session: Session, given: GivenCalibration, rule: str | None, via: str | None
) -> Calibration | None:
    """The one that the asker gave, or else the swarm file's, unless the asker wants another rule than that one's."""
    source = given or session.roster.calibration
    if not source:
        return None
    if isinstance(source, Calibration):
        learned, name = source, "`calibration`"
    else:
        learned, name = _read(Path(source)), str(source)

    other_rule = rule not in (None, AUTO, learned.rule)
    if other_rule and not given:
        return None

    other_task = learned.task != session.lineup(via).facts.task.name
    if other_rule or (other_task and learned.task != session.lineup(via, fresh=True).facts.task.name):
        raise InputError(
            f"{name} calibrates {learned.task} with the rule {learned.rule}; calibrate again, or leave it out"
        )
    return learned


def _read(path: Path) -> Calibration:
    """Parsing takes longer than predicting a row, so it is done only when the file has changed."""
    try:
        status = path.stat()
    except OSError:
        return Calibration.read(path)  # which says what is wrong
    return _read_once(path, (status.st_ino, status.st_size, status.st_ctime_ns))


@lru_cache(maxsize=8)
def _read_once(path: Path, _stamp: tuple[int, ...]) -> Calibration:
    return Calibration.read(path)


def _check_coverage_is_known(learned: Calibration, classes: tuple[str, ...], coverage: float) -> None:
    learned.threshold(coverage)
    if learned.class_scores is None:
        return
    if scarce := scarce_classes(learned.class_scores, classes, coverage):
        warn(
            f"the calibration has too few rows of {', '.join(scarce[:12])} for a coverage of {coverage:g} in each "
            "class, so label sets cover these only together, or always hold them; calibrate on more"
        )


def warn_if_outdated(learned: Calibration, lineup: Lineup, contributors: list[str]) -> None:
    for name in sorted({*learned.fingerprints, *contributors}):
        if name not in contributors:
            warn(f"site {name} was calibrated but did not vote, so the intervals may not hold")
        elif name not in learned.fingerprints:
            warn(f"site {name} voted but was not calibrated; calibrate again")
        elif name in lineup.profiles and lineup.profiles[name].fingerprint != learned.fingerprints[name]:
            warn(f"the model of site {name} has changed since the calibration; calibrate again")
