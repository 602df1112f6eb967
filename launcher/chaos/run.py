"""Asking a swarm without pause while a scenario injects faults, and checking every answer.

One thread fires the faults and another asks. A third checks, so that its work doesn't count as the swarm's.
"""

import itertools
import math
import queue
import threading
import time
from collections.abc import Callable
from pathlib import Path

from peerfuse.client.connection import Reply
from peerfuse.client.predicting import fuse
from peerfuse.client.result import Result
from peerfuse.client.session import Asked
from peerfuse.client.swarm import Swarm
from peerfuse.experts.site import load_site
from peerfuse.fusion.predict.options import Fusion
from peerfuse.launcher.chaos.checking import FromBallots, FromModels, judge_answer
from peerfuse.launcher.chaos.injecting import Injector
from peerfuse.launcher.chaos.processes import usage_of
from peerfuse.launcher.chaos.scenario import Scenario
from peerfuse.launcher.chaos.summary import Summary, UsageChange
from peerfuse.launcher.chaos.tally import Ended, Tally
from peerfuse.launcher.local.swarm import LocalSwarm, read_sites
from peerfuse.tables.reading import Table
from peerfuse.tables.rows import Rows

BATCHES = 3  # asked in turn, so that an answer to an earlier job can't pass for the right one
BATCH_ROWS = 16
HANG_GRACE = 3.0  # past the deadline
PAUSE_AFTER_ERROR = 0.05
MOST_UNCHECKED = 10_000  # answers; the asker then waits for the checks


class Chaos:
    def __init__(
        self, swarm: Swarm, path: Path, table: Table, rule: str | None, seed: int, tell: Callable[[str], None]
    ) -> None:
        self._swarm, self._roster = swarm, swarm.session.roster
        self._batches = _batches_of(swarm, table)

        self._reference: FromModels | FromBallots
        if isinstance(swarm, LocalSwarm):
            self._rule = rule or self._roster.rule
            _, sites, folder = read_sites(path, {})
            loaded = {name: load_site(name, site, self._roster.target, folder) for name, site in sites.items()}
            self._reference = FromModels(loaded, self._roster, self._batches)
        else:
            self._rule = rule or "mean"
            self._reference = FromBallots(swarm.session, self._batches, self._rule)

        self._injector = Injector(swarm, seed, self._now, tell)
        self._tally = Tally(self._reference, self._roster, tell)
        self._unchecked: queue.Queue[Ended | None] = queue.Queue(MOST_UNCHECKED)  # None comes last
        self._stop = threading.Event()
        self._began = time.monotonic()
        self._hangs_after = self._roster.deadline + HANG_GRACE
        self._asked_at = math.inf  # of the job that is under way

    def run(self, scenario: Scenario) -> Summary:
        for step in scenario.step:
            self._injector.check(step)
        self._swarm.heal()  # an agent that takes no faults says so now
        judge_answer(self._reference, self._roster, 0, self._ask(0))  # the first check is the slowest

        last_step = max((step.at for step in scenario.step), default=0)
        seconds = scenario.seconds or last_step + self._roster.peer_timeout + 2
        usage_before = usage_of(self._swarm)
        self._began = time.monotonic()
        asker, checker = _start(self._keep_asking), _start(self._keep_checking)
        try:
            self._play(scenario, seconds)
        finally:
            self._stop.set()
            self._swarm.heal()

        asker.join(self._hangs_after)
        took, usage = self._now(), UsageChange(usage_before, usage_of(self._swarm))
        self._unchecked.put(None)
        checker.join()

        tally = self._tally
        return Summary(
            seconds=took,
            jobs=tally.outcomes.total(),
            right=tally.outcomes["right"],
            wrong=tally.outcomes["wrong"],
            no_quorum=tally.outcomes["no_quorum"],
            out_of_time=tally.outcomes["out_of_time"],
            error=tally.outcomes["error"],
            hangs=int(asker.is_alive() or tally.longest > self._hangs_after),
            availability=sum(second < seconds for second in tally.served) / math.ceil(seconds),
            longest_job=tally.longest,
            timeline=self._injector.timeline,
            usage=usage,
            checks=dict(tally.checks),
        )

    def _play(self, scenario: Scenario, seconds: float) -> None:
        for step in sorted(scenario.step, key=lambda step: step.at):
            if step.at <= seconds and self._sleep_until(step.at):
                self._injector.fire(step)
        self._sleep_until(seconds)

    def _sleep_until(self, when: float) -> bool:
        """False if a job has hung, which ends the run."""
        while self._now() - self._asked_at <= self._hangs_after:
            if self._now() >= when:
                return True
            time.sleep(max(0, min(0.2, when - self._now())))
        return False

    def _keep_asking(self) -> None:
        for batch in itertools.cycle(range(len(self._batches))):
            if self._stop.is_set():
                return

            began = self._asked_at = self._now()
            answer: list[Reply[Fusion]] | Exception
            try:
                answer = self._ask(batch)
            except Exception as error:
                answer = error
            ended, self._asked_at = self._now(), math.inf

            self._unchecked.put(Ended(batch, began, ended, answer, self._injector.maybe_wrong(began)))
            if isinstance(answer, Exception):
                self._stop.wait(PAUSE_AFTER_ERROR)
            else:
                self._injector.note_answer(began, ended, Result(answer, self._roster.masked).contributors)

    def _keep_checking(self) -> None:
        while job := self._unchecked.get():
            self._tally.add(job)

    def _ask(self, batch: int) -> list[Reply[Fusion]]:
        return fuse(self._swarm.session, Asked(self._batches[batch]), self._rule)

    def _now(self) -> float:
        return time.monotonic() - self._began


def _batches_of(swarm: Swarm, table: Table) -> list[Rows]:
    """The first rows, in the columns that the sites take."""
    asked = Asked.of(table)
    starts = range(0, min(len(asked.rows), BATCHES * BATCH_ROWS), BATCH_ROWS)
    parts = [asked.rows.take(slice(start, start + BATCH_ROWS)) for start in starts]
    return [swarm.session.select(asked._replace(rows=part)) for part in parts]


def _start(work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return thread
