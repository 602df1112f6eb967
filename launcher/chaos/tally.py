"""Judging the jobs of a run as they end, and counting how they went."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from peerfuse.agents.config.roster import Roster
from peerfuse.client.connection import Reply
from peerfuse.client.result import Result
from peerfuse.errors import NoQuorum, OutOfTime, one_line
from peerfuse.fusion.predict.options import Fusion
from peerfuse.launcher.chaos.checking import FromBallots, FromModels, judge_answer


class Ended(NamedTuple):
    """A job, with its answer or its error."""

    batch: int
    began: float
    ended: float
    answer: list[Reply[Fusion]] | Exception
    maybe_wrong: set[str]  # the sites that may have played a wrong model in it


class Tally:
    def __init__(self, reference: FromModels | FromBallots, roster: Roster, tell: Callable[[str], None]) -> None:
        self._reference, self._roster, self._tell = reference, roster, tell
        self.outcomes: Counter[str] = Counter()
        self.checks: Counter[str] = Counter()
        self.served: set[int] = set()  # the seconds of the run in which a right answer came
        self.longest = 0.0
        self._last_told = ""

    def add(self, job: Ended) -> None:
        outcome, text = self._judge(job)
        self.outcomes[outcome] += 1
        self.longest = max(self.longest, job.ended - job.began)
        if outcome == "right":
            self.served.add(int(job.ended))

        if text != self._last_told:
            self._tell(f"{job.ended:7.2f} s    {text}")
            self._last_told = text

    def _judge(self, job: Ended) -> tuple[str, str]:
        """The outcome, and the words for it."""
        if isinstance(job.answer, NoQuorum):
            return "no_quorum", "no quorum"
        if isinstance(job.answer, OutOfTime):
            return "out_of_time", "out of time"
        if isinstance(job.answer, Exception):
            return "error", f"error: {one_line(job.answer)}"

        try:
            verdict = judge_answer(self._reference, self._roster, job.batch, job.answer, job.maybe_wrong)
        except Exception as error:
            return "error", f"error: an answer could not be checked: {one_line(error)}"
        self.checks[verdict.check] += 1

        result = Result(job.answer, self._roster.masked)
        voters = f"answers from {len(result.contributors)} sites"
        if result.missing:
            voters += f", without {', '.join(result.missing)}"
        return ("right", f"right {voters}") if verdict.right else ("wrong", f"wrong {voters}".upper())
