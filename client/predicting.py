"""`Swarm.predict`"""

from pathlib import Path
from typing import Any, cast

import numpy as np

from peerfuse.client.batches import ask_in_batches
from peerfuse.client.calibrated import calibration_to_use, warn_if_outdated
from peerfuse.client.connection import ANY_ROUTE, Reply, Route
from peerfuse.client.result import Result
from peerfuse.client.session import Asked, HasSession, Session, check_choice
from peerfuse.client.stages import Progress
from peerfuse.errors import InputError
from peerfuse.fusion.predict.options import MAX_ITERATIONS, Cigar, Fusion, PredictOptions, Solver, cells_per_row
from peerfuse.fusion.predict.predict import PREDICT
from peerfuse.fusion.rules.base import Weighting
from peerfuse.fusion.rules.table import AUTO, check_rule, is_screening
from peerfuse.tables.rows import Rows
from peerfuse.topology.summation import Schedule


class Predicting(HasSession):
    def predict(
        self,
        rows: Any,
        rule: str | None = None,
        *,
        coverage: float = 0.9,
        calibration: str | Path | None = None,
        via: str | None = None,
        solver: str = "auto",
        schedule: str | None = None,
        iterations: int = 40,
        seed: int = 0,
        progress: Progress | None = None,
    ) -> Result:
        """Fuse the sites' predictions.

        Args:
            rows: A DataFrame or an array. Only the columns that some model takes are sent.
            rule: How votes are fused. By default, the swarm file's.
            coverage: The share of true values that intervals, or label sets, should hold.
            calibration: A file from `calibrate`. By default, the swarm file's.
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
        if seed < 0:
            raise InputError(f"the seed can't be negative; got {seed}")

        session = self.session
        learned = calibration_to_use(session, calibration, rule, via)
        threshold = learned.threshold(coverage) if learned else None
        replies = fuse(
            session,
            Asked.of(rows),
            learned.rule if learned else rule or session.roster.rule,
            coverage,
            Cigar(iterations=iterations, seed=seed) if solver == "cigar" else None,
            learned.weighting if learned else None,
            Route(via, schedule=cast(Schedule, schedule)),
            progress,
        )
        result = Result(replies, session.roster.masked, threshold)
        if learned:
            warn_if_outdated(learned, session.lineup(), result.contributors)
        return result


def check_coverage(coverage: object) -> None:
    if not isinstance(coverage, float | np.floating) or not 0 < coverage < 1:
        raise InputError(f"coverage is a share between 0 and 1, such as 0.9; got {coverage!r}")


def fuse(
    session: Session,
    asked: Asked,
    rule: str,
    coverage: float = 0.9,
    cigar: Cigar | None = None,
    weighting: Weighting | None = None,
    route: Route = ANY_ROUTE,
    progress: Progress | None = None,
) -> list[Reply[Fusion]]:
    """The swarm's reply to each batch, with no calibration applied."""
    facts = session.fitted_lineup(route.via).facts
    cells = cells_per_row(facts, len(session.roster.agents), is_screening(rule), cigar)

    def options_for(rows: Rows) -> PredictOptions:
        return PredictOptions(rows=rows, rule=rule, coverage=coverage, cigar=cigar, weighting=weighting)

    replies = []
    for reply in ask_in_batches(session, PREDICT, asked, options_for, cells, route, progress):
        rule = reply.outcome.rule  # `auto` must not change its mind between batches
        replies.append(reply)
    return replies
