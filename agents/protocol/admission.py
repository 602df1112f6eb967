"""Whether this agent joins an attempt, and on what terms."""

import logging
import math
from collections.abc import Callable
from functools import lru_cache

from peerfuse.agents.config.keys import key_bytes
from peerfuse.agents.config.roster import Roster
from peerfuse.agents.protocol.messages import AttemptId, Problem, Start
from peerfuse.agents.protocol.plan import Plan
from peerfuse.errors import InputError
from peerfuse.experts.site import LoadedSite
from peerfuse.fusion.facts import Facts
from peerfuse.fusion.jobs import find_job
from peerfuse.fusion.runtime.job import Part
from peerfuse.fusion.runtime.masks import Masker, pair_secret
from peerfuse.fusion.runtime.packing import pack, unpack
from peerfuse.fusion.runtime.seat import Meeting

log = logging.getLogger("peerfuse")


@lru_cache(maxsize=4)
def read_facts(data: bytes) -> Facts:
    """A survey has none to go by."""
    return Facts.model_validate(unpack(data)) if data else Facts()


class Admission:
    def __init__(self, name: str, roster: Roster, secret_key: str, restamp: Callable[[], None]) -> None:
        self.name, self.roster, self._secret_key = name, roster, secret_key
        self._restamp = restamp
        self._latest: dict[str, AttemptId] = {}  # of each opener's masked attempts
        self._checked: tuple[Plan, Roster] | None = None
        self._secrets: dict[str, bytes] = {}  # by the other's public key
        self._rows_left, self._counted_at = math.inf, 0.0

    def objection(self, start: Start, plan: Plan, stamp: int) -> Problem | None:
        if stranger := self._stranger_in(plan):
            return Problem("stranger", f"site {self.name} doesn't list its key", {stranger: ""})
        if plan.members[self.name].stamp != stamp:
            return Problem("retry", f"site {self.name} has restarted or reloaded since the attempt was planned")
        if not start.ask.masked:
            if self.roster.masked:
                why = f"site {self.name} has masked = true, but the swarm file of {start.opener} doesn't"
                return Problem("input", why)
            return None

        # Masks depend on the stamps and the attempt. Attempts only count up under one stamp, so none comes twice.
        if start.opener in self._latest and start.attempt <= self._latest[start.opener]:
            self._latest.clear()
            self._restamp()
            return Problem("retry", f"site {self.name} has seen a later attempt already")
        self._latest[start.opener] = start.attempt
        return None

    def take_part(self, start: Start, plan: Plan, site: LoadedSite, now: float) -> Part:
        ask = start.ask
        job = find_job(ask.kind)
        if job is None:
            raise InputError(f"site {self.name} doesn't know that kind of job; upgrade it")
        meeting = Meeting(plan.tree.members, start.opener, start.quorum, ask.masked)
        masker = self._masker(start, plan) if ask.masked else None
        part = job.take_part(site, meeting, read_facts(start.facts), ask.options, masker)

        if job.permission:
            rows = len(part.rows or ())
            if not part.seat.refusal and not self._within_rate(rows, site.rows_per_minute, now):
                part.seat.withdraw(f"it is over its limit of {site.rows_per_minute:,} rows a minute")
            if log.isEnabledFor(logging.INFO):
                _log_job(start, rows, part.seat.refusal)
        return part

    def _stranger_in(self, plan: Plan) -> str | None:
        if self._checked and self._checked[0] is plan and self._checked[1] is self.roster:
            return None
        for name, member in plan.members.items():
            if name not in self.roster.agents or self.roster.agents[name].key != member.key:
                return name
        self._checked = plan, self.roster
        return None

    def _masker(self, start: Start, plan: Plan) -> Masker:
        keys = {name: member.key for name, member in plan.members.items() if name != self.name}
        for key in keys.values():
            if key not in self._secrets:
                self._secrets[key] = pair_secret(key_bytes(self._secret_key), key_bytes(key))
        secrets = {name: self._secrets[key] for name, key in keys.items()}
        return Masker(self.name, secrets, pack([start.attempt, start.plan]))

    def _within_rate(self, rows: int, limit: int | None, now: float) -> bool:
        if limit is None:
            return True
        self._rows_left = min(limit, self._rows_left + (now - self._counted_at) * limit / 60)
        self._counted_at = now
        if rows > self._rows_left:
            return False
        self._rows_left -= rows
        return True


def _log_job(start: Start, rows: int, refusal: str | None) -> None:
    asker, kind = start.asker[:64], start.ask.kind
    outcome = f"refused: {refusal}" if refusal else "taking part"
    fields = {"asker": asker, "via": start.opener, "job": kind, "rows": rows}
    log.info(
        "%r asked for %s on %d rows, via %s; %s", asker, kind, rows, start.opener, outcome, extra={"fields": fields}
    )
