"""Trying a plug-in's job in the simulator, under faults and masks, against its author's pooled answer."""

import logging
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from peerfuse._features import Feature, built_in
from peerfuse.agents.config.settings import check_settings
from peerfuse.agents.protocol.questions import HEALTHY, Faults
from peerfuse.agents.simulation.simulator import Simulator
from peerfuse.agents.simulation.sites import line_swarm
from peerfuse.client.connection import needs_of
from peerfuse.client.plugin_jobs import JobResult, find_job
from peerfuse.errors import InputError
from peerfuse.experts.site import Site, load_site
from peerfuse.fusion.runtime.packing import open_parcel
from peerfuse.fusion.runtime.plugin_job import Attended

FEWEST_SITES = 5  # so that three are left, for masks, when one lacks the plug-in and one is lost
FAULTS = ("no fault", "killed", "frozen", "restarted", "cut off one way", "on a noisy network")
PEER_TIMEOUT = 1.0


def check_feature(
    plugin: str | Feature,
    tables: Sequence[pd.DataFrame],
    pooled: Callable[[pd.DataFrame], Mapping[str, Any]],
    *,
    options: Mapping[str, Any] | None = None,
    trials: int = 24,
    tolerance: float = 1e-6,
    seed: int = 0,
) -> list[str]:
    """Run a plug-in's job on simulated swarms, and compare each outcome with the answer from pooled rows.

    The trials differ in their topology and in masks. In some, a site doesn't list the plug-in, or doesn't allow it. In
    most, a site is killed, frozen or cut off while the job runs.

    Args:
        plugin: As for `Swarm.run`.
        tables: The training rows of five sites or more.
        pooled: From the rows of the sites that took part, in one table, to what fields of the outcome should hold.
        options: The job's.
        trials: How many swarms to try.
        tolerance: For numbers, both relative and absolute.
        seed: Fixes the trials.

    Returns:
        What went wrong, a sentence for each trial. An empty list means that nothing did.

    Example:
        >>> check_feature("correlation", tables, lambda rows: {"matrix": rows.corr()}, options={"columns": ["a", "b"]})
        []
    """
    if len(tables) < FEWEST_SITES:
        raise InputError(f"check_feature needs the tables of {FEWEST_SITES} sites or more; got {len(tables)}")
    check = _Check(plugin, tables, pooled, options or {}, tolerance)
    with _quiet():
        problems = [check.trial(number, random.Random(f"{seed} {number}")) for number in range(trials)]
    return [problem for problem in problems if problem]


class _Check:
    def __init__(
        self,
        plugin: str | Feature,
        tables: Sequence[pd.DataFrame],
        pooled: Callable[[pd.DataFrame], Mapping[str, Any]],
        options: Mapping[str, Any],
        tolerance: float,
    ) -> None:
        self._job, self._running = find_job(plugin)
        self._options = check_settings(self._job.options, options, self._job.name)
        self._pooled, self._tolerance = pooled, tolerance
        self._tables = dict(zip(line_swarm(len(tables), 0).roster.agents, tables, strict=True))
        listed = [plugin.partition(".")[0] if isinstance(plugin, str) else plugin]
        self._sites = {
            name: load_site(name, Site(None, train_data=table, plugins=listed)) for name, table in self._tables.items()
        }

    def trial(self, number: int, draws: random.Random) -> str | None:
        stance, names = self._job.masks_for(self._options).stance, list(self._sites)
        masked = stance == "required" or (stance == "allowed" and draws.random() < 0.5)
        fault, (victim, odd_one) = FAULTS[number % len(FAULTS)], draws.sample(names, 2)
        topology = draws.choice(["complete", "ring"] if fault != "no fault" else ["line", "star"])
        sim = line_swarm(len(names), number, topology=topology, quorum=3, masked=masked, peer_timeout=PEER_TIMEOUT)

        sim.sites = dict(self._sites)
        oddity = draws.choice(["", "doesn't list it", "doesn't allow it"])
        if oddity:
            features = built_in() if oddity == "doesn't list it" else sim.sites[odd_one].features
            sim.sites[odd_one] = replace(sim.sites[odd_one], features=features, allow=frozenset(["predict"]))
        for name in names:
            sim.start(name)
        sim.run(1.5)

        sim.at(sim.now + 0.15 * draws.random(), partial(_strike, sim, fault, victim))
        expected = set(names) - {odd_one if oddity else None}
        problem = self._problem(sim, expected, may_lack=victim if fault != "no fault" else None)
        setting = [
            topology,
            "masked" * masked,
            f"{victim} {fault}" * (fault != "no fault"),
            oddity and f"{odd_one} {oddity}",
        ]
        return problem and f"trial {number} ({', '.join(filter(None, setting))}): {problem}"

    def _problem(self, sim: Simulator, expected: set[str], may_lack: str | None) -> str | None:
        answer = sim.ask(self._running, self._options, needs=needs_of(self._running, None))
        if answer.problem or answer.outcome is None or answer.report is None:
            return str(answer.problem and answer.problem.error())
        result = JobResult.of(self._job, open_parcel(answer.outcome, Attended), answer.report)
        if unexcused := sorted(expected - {may_lack, *result.contributors}):
            return f"site {unexcused[0]} took no part: {result.missing[unexcused[0]]}"

        rows = pd.concat([self._tables[name] for name in result.contributors], ignore_index=True)
        for field, wanted in self._pooled(rows).items():
            if not self._agree(got := getattr(result.outcome, field), wanted):
                return f"its {field} is {got!r}, but the pooled rows give {wanted!r}"
        return None

    def _agree(self, got: Any, wanted: Any) -> bool:
        got, wanted = np.asarray(got), np.asarray(wanted)
        if got.shape != wanted.shape or not {got.dtype.kind, wanted.dtype.kind} <= set("fiub"):
            return np.array_equal(got, wanted)
        return np.allclose(got, wanted, self._tolerance, self._tolerance, equal_nan=True)


def _strike(sim: Simulator, fault: str, victim: str) -> None:
    if fault in ("killed", "restarted"):
        sim.kill(victim)
    if fault == "restarted":
        sim.start(victim)
    if fault == "frozen":
        sim.freeze(victim)
    if fault in ("cut off one way", "on a noisy network"):
        noise = Faults(loss=0.05, duplicate=0.3, reorder=0.3)
        one_way = HEALTHY.model_copy(update={"mute_to": tuple(sim.roster.agents)})
        sim.nodes[victim].player.inject(noise if fault == "on a noisy network" else one_way)


@contextmanager
def _quiet() -> Iterator[None]:
    """The simulated agents would log each fault."""
    log = logging.getLogger("peerfuse")
    level = log.level
    log.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        log.setLevel(level)
