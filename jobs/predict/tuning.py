"""Using a calibration and a threshold when predicting."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from peerfuse.agents.config.roster import Roster
from peerfuse.client.connection import Reply
from peerfuse.client.lineup import Lineup
from peerfuse.client.session import Session
from peerfuse.client.status import looking
from peerfuse.client.waiting import Waiting
from peerfuse.errors import InputError, warn
from peerfuse.fusion.rules.base import Weighting
from peerfuse.fusion.rules.table import AUTO, check_rule
from peerfuse.fusion.survey.versions import Version, versions_of
from peerfuse.jobs.predict.calibration.adjustment import Adjustment
from peerfuse.jobs.predict.calibration.file import Calibration, Calibrations, read_calibration
from peerfuse.jobs.predict.calibration.label_sets import scarce_classes
from peerfuse.jobs.predict.options import Fusion
from peerfuse.jobs.predict.result import Result

GivenCalibration = str | Path | Calibration | Calibrations | None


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
    asked_for, rule = rule, check_rule(rule or session.roster.rule)
    learned = calibration_to_use(session, calibration, asked_for, via)
    if learned is None and threshold is None and positive is None:
        return Tuning(rule)

    task = session.fitted_lineup(via).facts.task
    adjustment = Adjustment(
        coverage=float(coverage),
        calibration=learned,
        target_range=session.roster.target_range,
        cutoff=task.cutoff(threshold, positive),
    )
    if learned is None:
        return Tuning(rule, None, adjustment)

    _check_coverage_is_known(learned, task.classes, coverage)
    return Tuning(learned.rule, learned.weighting, adjustment)


def calibration_to_use(
    session: Session, given: GivenCalibration, rule: str | None, via: str | None
) -> Calibration | None:
    """The one that the asker gave, or else the swarm file's, unless the asker wants another rule than that one's."""
    source = given or session.roster.calibration
    if not source:
        return None
    if isinstance(source, Calibration | Calibrations):
        every, name = source, "`calibration`"
    else:
        every, name = _read(Path(source)), str(source)
    learned = _for_target(every, session.roster, name)

    other_rule = rule not in (None, AUTO, learned.rule)
    if other_rule and not given:
        return None

    misfit = f"{learned.task} with the rule {learned.rule}" if other_rule else ""
    if not misfit and learned.misfit(session.lineup(via).facts.task):
        misfit = learned.misfit(session.lineup(via, fresh=True).facts.task)
    if misfit:
        raise InputError(f"{name} calibrates {misfit}; calibrate again, or leave it out")
    return learned


def _for_target(learned: Calibration | Calibrations, roster: Roster, name: str) -> Calibration:
    if isinstance(learned, Calibration):
        if roster.targets:
            raise InputError(f"{name} calibrates one target, but the swarm has several; calibrate again")
        return learned
    if roster.target not in learned.targets:
        raise InputError(f"{name} calibrates the targets {', '.join(learned.targets)}; calibrate again")
    return learned.targets[roster.target]


def _read(path: Path) -> Calibration | Calibrations:
    """Parsing takes longer than predicting a row, so it is done only when the file has changed."""
    try:
        status = path.stat()
    except OSError:
        return read_calibration(path)  # which says what is wrong
    return _read_once(path, (status.st_ino, status.st_size, status.st_ctime_ns))


@lru_cache(maxsize=8)
def _read_once(path: Path, _stamp: tuple[int, ...]) -> Calibration | Calibrations:
    return read_calibration(path)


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
    voters = {name: own for name, own in lineup.profiles.items() if name in contributors}
    for why in learned.why_stale(versions_of(voters)):
        warn(f"{why}; calibrate again")
    for name in sorted(learned.fingerprints.keys() - set(contributors)):
        warn(f"site {name} was calibrated but did not vote, so the intervals may not hold")


def looking_with_calibration(
    session: Session, via: str | None = None, given: Path | None = None
) -> Waiting[dict[str, Any]]:
    """The swarm's status, with the reasons why the calibration that is given, or else the swarm file's, is stale."""
    status = yield from looking(session, via)
    voters = {
        name: Version(site["fingerprint"], None, site["data_fingerprint"] or "")
        for name, site in status["sites"].items()
        if site["fingerprint"] and not site["no_vote"]
    }
    try:
        path = given or session.roster.calibration
        stale = _read(path).why_stale(voters) if path else []
    except InputError as error:
        stale = [str(error)]
    return status | {"calibration_stale": stale}
