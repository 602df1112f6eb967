"""A swarm behind the gateway, which is an asker like any other."""

import asyncio
import contextlib
from pathlib import Path
from typing import Any

from peerfuse.client.calibrated import calibration_to_use
from peerfuse.client.connecting import find_running
from peerfuse.client.lineup import Lineup
from peerfuse.client.swarm import Swarm
from peerfuse.client.waiting import awaited
from peerfuse.errors import PeerfuseError, one_line
from peerfuse.fusion.tasks import classes_of
from peerfuse.launcher.serve.gathering import Gathering
from peerfuse.launcher.serve.service import Answer, Options, Outlook, Signature
from peerfuse.tables.names import column_key
from peerfuse.tables.reading import Table
from peerfuse.tables.rows import Rows


class SwarmService:
    def __init__(self, swarm: Swarm, path: Path, calibration: Path | None) -> None:
        self._swarm, self._path, self._calibration = swarm, path, calibration
        self._gathering = Gathering(self._ask)
        self._surveyed: object = None  # who was there, and with which models, when the next two were found
        self._signature: Signature | None = None
        self._warnings: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self._swarm.session.roster.name

    async def predict(self, rows: Rows | Table, options: Options) -> Answer:
        return await self._gathering.predict(rows, options)

    async def _ask(self, rows: Rows | Table, options: Options) -> Answer:
        result = await awaited(
            self._swarm.predicting(
                rows,
                options.rule,
                coverage=options.coverage,
                calibration=self._calibration,
                threshold=options.threshold,
                positive=options.positive,
                within=options.within,
            )
        )
        return Answer(result.to_columns(), result.rule, result.contributors, result.missing, result.classes)

    async def look(self) -> Outlook:
        try:
            status = await awaited(self._swarm.looking())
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
        return Outlook(why_not, self._signature, swarm=status, warnings=self._warnings)

    def close(self) -> None:
        self._swarm.close()

    async def _survey(self) -> None:
        session = self._swarm.session
        lineup = await awaited(session.finding_lineup(fresh=True))
        calibration = await asyncio.to_thread(calibration_to_use, session, self._calibration, None, None)
        self._signature, self._warnings = _signature(lineup, calibration is not None), lineup.warnings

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
    texts = {column_key(column) for profile in profiles for column in profile.texts}
    return Signature(
        lineup.facts.task,
        tuple(spellings.values()),
        frozenset(spellings.get(key, key) for key in texts),
        next((profile.width for profile in profiles if profile.width), None),
        label_sets=is_calibrated and bool(classes_of(lineup.facts.task)),
    )
