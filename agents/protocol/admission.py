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


class Ration:
    """The rows that a site still has room for, over all askers. A minute's worth can be saved up."""

    def __init__(self) -> None:
        self._rows, self._counted_at = math.inf, 0.0

    def take(self, rows: int, per_minute: int, longest_wait: float, now: float) -> float | None:
        """The seconds until there is room for them, which is then theirs; or None if that is too long."""
        self._rows = min(per_minute, self._rows + (now - self._counted_at) * per_minute / 60)
        self._counted_at = now
        wait = max(rows - self._rows, 0) * 60 / per_minute
        if wait > longest_wait:
            return None
        self._rows -= rows
        return wait


class Admission:
    def __init__(self, name: str, roster: Roster, secret_key: str, restamp: Callable[[], None]) -> None:
        self.name, self.roster, self._secret_key = name, roster, secret_key
        self._restamp = restamp
        self._latest: dict[str, AttemptId] = {}  # of each opener's masked attempts
        self._checked: tuple[Plan, Roster] | None = None
        self._secrets: dict[str, bytes] = {}  # by the other's public key
        self._ration = Ration()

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

    def take_part(self, start: Start, plan: Plan, site: LoadedSite, now: float) -> tuple[Part, float]:
        """Also returns when the model may first be asked."""
        ask = start.ask
        job = find_job(ask.kind)
        if job is None:
            raise InputError(f"site {self.name} doesn't know that kind of job; upgrade it")
        meeting = Meeting(plan.tree.members, start.opener, start.quorum, ask.masked)
        masker = self._masker(start, plan) if ask.masked else None
        part = job.take_part(site, meeting, read_facts(start.facts), ask.options, masker)

        not_before, rows = now, len(part.rows or ())
        if site.rows_per_minute and job.permission and not part.seat.refusal:
            longest_wait = 0 if ask.small else min(ask.seconds / 2, ask.within or math.inf)
            wait = self._ration.take(rows, site.rows_per_minute, longest_wait, now)
            if wait is None:
                part.seat.withdraw(f"it is over its limit of {site.rows_per_minute:,} rows a minute")
            else:
                not_before += wait
        if job.permission and log.isEnabledFor(logging.INFO):
            _log_job(start, rows, part.seat.refusal)
        return part, not_before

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


def _log_job(start: Start, rows: int, refusal: str | None) -> None:
    asker, kind = start.asker[:64], start.ask.kind
    outcome = f"refused: {refusal}" if refusal else "taking part"
    fields = {"asker": asker, "via": start.opener, "job": kind, "rows": rows}
    log.info(
        "%r asked for %s on %d rows, via %s; %s", asker, kind, rows, start.opener, outcome, extra={"fields": fields}
    )
