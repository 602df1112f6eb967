"""A swarm behind the gateway, which is an asker like any other."""

import asyncio
import contextlib
from pathlib import Path
from typing import Any

from peerfuse.client.lineup import Lineup
from peerfuse.client.waiting import awaited
from peerfuse.connecting import find_running
from peerfuse.errors import PeerfuseError, one_line
from peerfuse.jobs.predict.ask import predicting
from peerfuse.jobs.predict.tuning import calibration_to_use, looking_with_calibration
from peerfuse.launcher.serve.coalesce import Gathering
from peerfuse.launcher.serve.service import Answer, Options, Outlook, Signature
from peerfuse.swarm import Swarm
from peerfuse.tables.files.read import Table
from peerfuse.tables.names import column_key
from peerfuse.tables.rows import Rows


class SwarmService:
    def __init__(self, swarm: Swarm, path: Path, calibration: Path | None) -> None:
        self._swarm, self._path, self._calibration = swarm, path, calibration
        self._gathering = Gathering(self._ask)
        self._surveyed: object = None  # who was there, and with which models, when the next three were found
        self._signature: Signature | None = None
        self._warnings: tuple[str, ...] = ()
        self._has_a_rate = False

    @property
    def name(self) -> str:
        return self._swarm.session.roster.name

    async def predict(self, rows: Rows | Table, options: Options) -> Answer:
        if options.within or self._has_a_rate:  # to ask again alone would cost the time, or the rate, twice
            return await self._ask(rows, options)
        return await self._gathering.predict(rows, options)

    async def _ask(self, rows: Rows | Table, options: Options) -> Answer:
        result = await awaited(
            predicting(
                self._swarm.session,
                rows,
                options.rule,
                coverage=options.coverage,
                calibration=self._calibration,
                threshold=options.threshold,
                positive=options.positive,
                within=options.within,
            )
        )
        jobs = result.jobs
        several = {"models": result.models, "jobs": jobs} if len(jobs) > 1 else {}
        return Answer(
            result.to_columns(),
            result.rule,
            result.contributors,
            result.missing,
            result.task.labels_by_column,
            result.unfamiliar,
            {"job": jobs[0]["job"], "models": jobs[0]["models"]} | several,
        )

    async def look(self) -> Outlook:
        try:
            status = await awaited(looking_with_calibration(self._swarm.session, given=self._calibration))
        except PeerfuseError as error:
            status = self._out_of_reach(error)
            await self._follow_a_restart()

        why_not = status["why_not"]
        if status["can_predict"] and (present := (status["up"], status["sites"])) != self._surveyed:
            try:
                await self._survey()
                self._surveyed = present
            except PeerfuseError as error:
                why_not = one_line(error)
        stale = [f"the calibration is stale: {why}" for why in status["calibration_stale"]]
        return Outlook(why_not, self._signature, swarm=status, warnings=(*self._warnings, *stale))

    def close(self) -> None:
        self._swarm.close()

    async def _survey(self) -> None:
        session = self._swarm.session
        lineup = await awaited(session.finding_lineup(fresh=True))
        one = session.about(session.roster.targets[0]) if session.roster.targets else session
        calibration = await asyncio.to_thread(calibration_to_use, one, self._calibration, None, None)
        self._signature, self._warnings = _signature(lineup, calibration is not None), lineup.warnings
        self._has_a_rate = any(own.rows_per_minute for own in lineup.profiles.values())

    def _out_of_reach(self, error: PeerfuseError) -> dict[str, Any]:
        """The status of a swarm in which no agent answers."""
        roster, reasons = self._swarm.session.roster, getattr(error, "missing", {})
        return {
            "can_predict": False,
            "why_not": "no agent can be reached",
            "up": [],
            "missing": {name: reasons.get(name, "it can't be reached") for name in roster.agents},
            "quorum": roster.quorum,
            "root": None,
            "tree": [],
            "round_trips": [],
            "links_down": [],
            "sites": {},
            "calibration_stale": [],
        }

    async def _follow_a_restart(self) -> None:
        """Each run of `peerfuse up` has new ports and keys."""
        if not self._swarm.session.local:
            return
        with contextlib.suppress(PeerfuseError):
            found = find_running(self._path, None)
            if found and found.session.roster.agents != self._swarm.session.roster.agents:
                old, self._swarm, self._surveyed = self._swarm, found, None
                await asyncio.to_thread(old.close)


def _signature(lineup: Lineup, is_calibrated: bool) -> Signature:
    profiles = lineup.profiles.values()
    spellings: dict[str, str] = {}
    for profile in profiles:
        for column in profile.columns or ():
            spellings.setdefault(column_key(column), column)
    texts = {column_key(column) for profile in profiles for column in (*profile.texts, *profile.times)}
    facts = {f"{target}_": own for target, own in lineup.facts.targets.items()} or {"": lineup.facts}
    return Signature(
        lineup.facts.whole_task,
        tuple(spellings.values()),
        frozenset(spellings.get(key, key) for key in texts),
        next((profile.width for profile in profiles if profile.width), None),
        label_sets=tuple(f"{prefix}label_set" for prefix, own in facts.items() if is_calibrated and own.task.classes),
        free_texts=frozenset(name for own in profiles for name in own.texts if name not in own.measurable),
    )
