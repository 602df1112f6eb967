"""`Swarm.predict`"""

from typing import Any, cast

import numpy as np

from peerfuse.agents.config.roster import MAX_SECONDS
from peerfuse.client.batches import asking_in_batches
from peerfuse.client.calibrated import GivenCalibration, tuning_for
from peerfuse.client.connection import ANY_ROUTE, Reply, Route
from peerfuse.client.result import Result
from peerfuse.client.session import Asked, HasSession, Session, check_choice
from peerfuse.client.stages import Progress
from peerfuse.client.waiting import Waiting, blocking
from peerfuse.errors import InputError, warn
from peerfuse.fusion.predict.options import MAX_ITERATIONS, Cigar, Fusion, PredictOptions, Solver, cells_per_row
from peerfuse.fusion.predict.predict import PREDICT
from peerfuse.fusion.rules.base import Weighting
from peerfuse.fusion.rules.table import AUTO, check_rule, find_rule, is_screening
from peerfuse.tables.rows import Rows
from peerfuse.topology.summation import Schedule


class Predicting(HasSession):
    def predicting(
        self,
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
        """Fuse the sites' predictions.

        Args:
            rows: A DataFrame or an array. Only the columns that some model takes are sent.
            rule: How votes are fused. By default, the swarm file's.
            coverage: The share of true values that intervals, or label sets, should hold.
            calibration: What `calibrate` gave, or its file. By default, the swarm file's.
            threshold: Predict `positive` from this probability up. By default, the likeliest class is predicted.
            positive: The class that `threshold` is for. Among 0 and 1, or False and True, it may be left out.
            within: Seconds. A site whose model has not voted by then is left out, and named as missing.
            via: The agent to ask first.
            solver: "auto", or "cigar" for the paper's gradient ascent.
            schedule: "once", or "rounds" for Eq. 11 as printed, which is the default for "cigar".
            iterations: Of the cigar solver.
            seed: Of the cigar solver.
            progress: Called after each batch, with the rows done and the rows in all.

        Returns:
            A `Result`, with an entry for each row.

        Raises:
            NoQuorum: Too few sites could vote.
            OutOfTime: A batch passed the swarm's deadline.
        """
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

        session, asked = self.session, Asked.of(rows)
        yield from session.finding_fitted_lineup(via)
        tuning = tuning_for(session, rule, coverage, calibration, threshold, positive, via)
        replies = yield from fusing(
            session,
            asked,
            tuning.rule,
            coverage,
            Cigar(iterations=iterations, seed=seed) if solver == "cigar" else None,
            tuning.weighting,
            Route(via, schedule=cast(Schedule, schedule), within=within and float(within)),
            progress,
        )
        for text in dict.fromkeys(text for fusion, _ in replies for text in fusion.warnings):
            warn(text)
        return tuning.result(session, replies)

    predict = blocking(predicting)


def check_coverage(coverage: object) -> None:
    if not isinstance(coverage, float | np.floating) or not 0 < coverage < 1:
        raise InputError(f"coverage is a share between 0 and 1, such as 0.9; got {coverage!r}")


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

    replies = yield from asking_in_batches(session, PREDICT, asked, options_for, cells, route, progress)
    if len(replies) > 1 and len({fusion.rule for fusion, _ in replies}) > 1:  # `auto` changed its mind part-way
        rule = min((fusion.rule for fusion, _ in replies), key=lambda name: find_rule(name).base(facts).needs_distance)
        replies = yield from asking_in_batches(session, PREDICT, asked, options_for, cells, route)
    return replies


fuse = blocking(fusing)
