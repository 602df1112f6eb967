"""`Swarm.predict`"""

import itertools
from typing import Any, cast

import numpy as np

from peerfuse.agents.config.roster import MAX_SECONDS
from peerfuse.client.batches import asking_in_batches
from peerfuse.client.connection import ANY_ROUTE, Reply, Route
from peerfuse.client.long_work.stages import Progress
from peerfuse.client.session import Asked, Session, check_choice
from peerfuse.client.waiting import Waiting, blocking
from peerfuse.errors import InputError, NoQuorum, PeerfuseError, warn
from peerfuse.experts.vote import SEARCHING
from peerfuse.fusion.rules.base import Weighting
from peerfuse.fusion.rules.table import AUTO, check_rule, find_rule, is_screening
from peerfuse.fusion.runtime.job import facts_about
from peerfuse.fusion.survey.versions import changes, read_versions
from peerfuse.fusion.tasks import check_coverage
from peerfuse.fusion.tasks.several import by_target
from peerfuse.jobs.predict.drift import warning_about
from peerfuse.jobs.predict.job import PREDICT
from peerfuse.jobs.predict.options import MAX_ITERATIONS, Cigar, Fusion, PredictOptions, Solver, cells_per_row
from peerfuse.jobs.predict.result import Result
from peerfuse.jobs.predict.several.job import PREDICT_SEVERAL, SeveralOptions
from peerfuse.jobs.predict.several.result import SeveralResult
from peerfuse.jobs.predict.tuning import GivenCalibration, Tuning, tuning_for
from peerfuse.tables.rows import Rows
from peerfuse.topology.summation import Schedule

CALLS_TO_SEARCH = 16  # about as many as it takes to find one bad row in a shared job


def predicting(
    session: Session,
    rows: Any,
    rule: str | None = None,
    *,
    coverage: float = 0.9,
    calibration: GivenCalibration = None,
    threshold: float | None = None,
    positive: object = None,
    within: float | None = None,
    via: str | None = None,
    solver: str = "auto",
    schedule: str | None = None,
    iterations: int = 40,
    seed: int = 0,
    progress: Progress | None = None,
) -> Waiting[Result]:
    schedule = schedule or ("rounds" if solver == "cigar" else "once")
    check_rule(rule or AUTO)
    check_choice("solver", solver, Solver)
    check_choice("schedule", schedule, Schedule)
    check_coverage(coverage)
    if not 0 <= iterations <= MAX_ITERATIONS:
        raise InputError(f"iterations must be from 0 to {MAX_ITERATIONS}; got {iterations}")
    if within is not None and not (isinstance(within, int | float | np.number) and 0 < within <= MAX_SECONDS):
        raise InputError(f"within is a number of seconds, such as 0.2; got {within!r}")
    if seed < 0:
        raise InputError(f"the seed can't be negative; got {seed}")

    asked = Asked.of(rows)
    route = Route(via, schedule=cast(Schedule, schedule), within=within and float(within))
    yield from session.finding_fitted_lineup(via)
    if session.roster.has_several_targets:
        if solver == "cigar":
            raise InputError("the cigar solver is for one target, but the swarm has several; leave it out")
        tunings = session.for_each_target(
            lambda own: tuning_for(own, rule, coverage, calibration, threshold, positive, via)
        )
        return (yield from _predicting_several(session, asked, tunings, coverage, route, progress))

    tuning = tuning_for(session, rule, coverage, calibration, threshold, positive, via)
    replies = yield from fusing(
        session,
        asked,
        tuning.rule,
        coverage,
        Cigar(iterations=iterations, seed=seed) if solver == "cigar" else None,
        tuning.weighting,
        route,
        progress,
    )
    result = tuning.result(session, replies)
    for text in _warnings(result, replies):
        warn(text)
    return result


def _warnings(result: Result, replies: list[Reply[Fusion]]) -> list[str]:
    texts = list(dict.fromkeys(text for fusion, _ in replies for text in fusion.warnings))
    if any(fusion.unfamiliar for fusion, _ in replies):
        texts.append(warning_about(result.unfamiliar_by_column))
    for (_, before), (_, after) in itertools.pairwise(replies):
        for name, what in changes(read_versions(before.versions), read_versions(after.versions)).items():
            texts.append(f"the {what} of site {name} changed between two batches of the rows; `jobs` says where")
    return texts


def _predicting_several(
    session: Session, asked: Asked, tunings: dict[str, Tuning], coverage: float, route: Route, progress: Progress | None
) -> Waiting[Result]:
    rules = {target: (own.rule, own.weighting) for target, own in tunings.items()}
    facts, members = session.lineup().facts, len(session.roster.agents)
    cells = sum(
        cells_per_row(facts_about(facts, target), members, is_screening(own.rule)) for target, own in tunings.items()
    )

    def options_for(rows: Rows) -> SeveralOptions:
        return SeveralOptions(rows=rows, coverage=coverage, rules=rules)

    replies = yield from asking_in_batches(session, PREDICT_SEVERAL, asked, options_for, cells, route, progress)
    each = {target: [Reply(own.by_target[target], report) for own, report in replies] for target in tunings}
    if any(len({fusion.rule for fusion, _ in own}) > 1 for own in each.values()):
        raise PeerfuseError("a site came or went part-way, and `auto` changed its rule; ask again")
    results = {target: tunings[target].result(session, own) for target, own in each.items()}
    for text in by_target({target: _warnings(results[target], own) for target, own in each.items()}):
        warn(text)
    return SeveralResult(results)


def fusing(
    session: Session,
    asked: Asked,
    rule: str,
    coverage: float = 0.9,
    cigar: Cigar | None = None,
    weighting: Weighting | None = None,
    route: Route = ANY_ROUTE,
    progress: Progress | None = None,
) -> Waiting[list[Reply[Fusion]]]:
    """The swarm's reply to each batch, with no calibration applied."""
    facts = (yield from session.finding_fitted_lineup(route.via)).facts
    cells = cells_per_row(facts, len(session.roster.agents), is_screening(rule), cigar)

    def options_for(rows: Rows) -> PredictOptions:
        return PredictOptions(rows=rows, rule=rule, coverage=coverage, cigar=cigar, weighting=weighting)

    try:
        replies = yield from asking_in_batches(session, PREDICT, asked, options_for, cells, route, progress)
        was_held_up = route.within and any(
            note.why == SEARCHING for own, _ in replies for note in own.abstentions.values()
        )
    except NoQuorum as error:
        if not (was_held_up := SEARCHING in error.missing.values()):
            raise
    if was_held_up and route.within:  # by a bad row, which may be another caller's
        route = route._replace(within=min(CALLS_TO_SEARCH * route.within, MAX_SECONDS))
        replies = yield from asking_in_batches(session, PREDICT, asked, options_for, cells, route, progress)
    if len(replies) > 1 and len({fusion.rule for fusion, _ in replies}) > 1:  # `auto` changed its mind part-way
        rule = min((fusion.rule for fusion, _ in replies), key=lambda name: find_rule(name).base(facts).needs_distance)
        replies = yield from asking_in_batches(session, PREDICT, asked, options_for, cells, route)
    return replies


fuse = blocking(fusing)
predict = blocking(predicting)
