"""Asking a swarm without pause while a scenario injects faults, and checking every answer.

One thread fires the faults, and one asks for each caller. Another checks, so that this isn't timed as the swarm's.
"""

import contextlib
import itertools
import math
import os
import queue
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

from peerfuse.launcher.chaos.callers import Caller
from peerfuse.launcher.chaos.inject import Injector
from peerfuse.launcher.chaos.scenario import Plan, Scenario
from peerfuse.launcher.chaos.summary import Answer, Ended, Scoreboard, Summary, Usage, UsageChange
from peerfuse.launcher.local.swarm import LocalSwarm
from peerfuse.swarm import Swarm


def usage_of(swarm: Swarm) -> Usage | None:
    if not isinstance(swarm, LocalSwarm) or not Path("/proc/self/statm").exists():
        return None

    pages = descriptors = 0
    for pid in swarm.nursery.running().values():
        with contextlib.suppress(OSError):  # it has just died
            pages = max(pages, int(Path(f"/proc/{pid}/statm").read_text().split()[1]))
            descriptors = max(descriptors, len(os.listdir(f"/proc/{pid}/fd")))
    return Usage(pages * os.sysconf("SC_PAGE_SIZE") / 1e6, descriptors)


def count_alive(pids: Iterable[int]) -> int:
    alive = 0
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, 0)
            alive += 1
    return alive


RANDOM_SECONDS = 30.0
HANG_GRACE = 3.0  # past the deadline
STEP_SECONDS = 3.0  # one that takes longer, as a container's start does, puts off those that follow
PAUSE_AFTER_ERROR = 0.05
MOST_UNCHECKED = 10_000  # answers; the callers then wait for the checks


class Chaos:
    def __init__(
        self, swarm: Swarm, callers: Sequence[Caller], plan: Plan, tell: Callable[[str], None], knows_models: bool
    ) -> None:
        self._swarm, self._callers, self._plan = swarm, callers, plan
        self._injector = Injector(swarm, plan.seed, self._now, tell, knows_models)
        self._tally = Scoreboard(tell, plan.keeps_answers)
        self._unchecked: queue.Queue[Ended | None] = queue.Queue(MOST_UNCHECKED)  # None comes last
        self._stop = threading.Event()
        self._began = time.monotonic()
        self._hangs_after = swarm.session.roster.deadline + HANG_GRACE
        self._asked_at = dict.fromkeys(callers, math.inf)  # of the job that each has under way

    def stop(self) -> None:
        """From any thread: end the run early."""
        self._stop.set()

    def run(self) -> Summary:
        plan = self._plan
        scenario = plan.scenario or self._injector.draw(plan.seconds or RANDOM_SECONDS, plan.seed)
        for step in scenario.step:
            self._injector.check(step)
        self._swarm.heal()  # an agent that takes no faults says so now
        for caller in self._callers:  # and what fails with no fault is no finding. The first checks are the slowest
            for turn in range(len(caller.jobs)):
                caller.ask(turn)(())

        usage_before = usage_of(self._swarm)
        self._began = time.monotonic()
        asking = [_start(partial(self._keep_asking, caller)) for caller in self._callers]
        checker = _start(self._keep_checking)
        try:
            seconds = self._play(scenario)
        finally:
            self._stop.set()
            self._swarm.heal()

        for thread in asking:
            thread.join(self._hangs_after)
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
            no_gateway=tally.outcomes["no_gateway"],
            error=tally.outcomes["error"],
            hangs=int(any(thread.is_alive() for thread in asking) or tally.longest > self._hangs_after),
            availability=sum(second < seconds for second in tally.served) / max(math.ceil(seconds), 1),
            longest_job=tally.longest,
            timeline=self._injector.timeline,
            usage=usage,
            checks=dict(tally.checks),
            right_by_job=dict(tally.right_by_job),
            answers=tuple(tally.answers),
        )

    def _play(self, scenario: Scenario) -> float:
        """Returns the seconds that it lasted. A written scenario is played out, however late its steps come."""
        last_step = max((step.at for step in scenario.step), default=0)
        seconds = self._plan.seconds or scenario.seconds or last_step + self._swarm.session.roster.peer_timeout + 2
        end, late = seconds, 0.0
        for step in sorted(scenario.step, key=lambda step: step.at):
            if step.at + late <= end and self._sleep_until(step.at + late):
                self._injector.fire(step)
                if self._now() > step.at + late + STEP_SECONDS:
                    late = self._now() - step.at
                    end = seconds + late if self._plan.scenario else seconds
        return end if self._sleep_until(end) else self._now()

    def _sleep_until(self, when: float) -> bool:
        """False if the run has been stopped, or a job has hung, which ends it."""
        while self._now() - min(self._asked_at.values()) <= self._hangs_after and not self._stop.is_set():
            if self._now() >= when:
                return True
            time.sleep(max(0, min(0.2, when - self._now())))
        return False

    def _keep_asking(self, caller: Caller) -> None:
        for turn, job in itertools.cycle(enumerate(caller.jobs)):
            if self._stop.is_set():
                return

            began = self._asked_at[caller] = self._now()
            answer: Answer | Exception
            try:
                answer = caller.ask(turn)
            except Exception as error:
                answer = error
            ended, self._asked_at[caller] = self._now(), math.inf

            self._unchecked.put(Ended(job, caller.through, began, ended, answer, self._injector.maybe_wrong(began)))
            if isinstance(answer, Exception):
                self._stop.wait(PAUSE_AFTER_ERROR)

    def _keep_checking(self) -> None:
        while job := self._unchecked.get():
            if voters := self._tally.add(job):
                self._injector.note_answer(job.began, job.ended, [*voters, *filter(None, [job.through])])

    def _now(self) -> float:
        return time.monotonic() - self._began


def _start(work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return thread
