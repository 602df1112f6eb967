"""Whether this agent joins an attempt, and on what terms."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from peerfuse.agents.config.keys import key_bytes
from peerfuse.agents.config.roster import Roster
from peerfuse.agents.protocol.links.asker_links import NO_ASKER
from peerfuse.agents.protocol.messages import AttemptId, Problem, Start
from peerfuse.agents.protocol.node.grants import UNLISTED, Grants
from peerfuse.agents.protocol.node.inspection import INSPECT, Inspector
from peerfuse.agents.protocol.node.plan import Plan
from peerfuse.errors import InputError
from peerfuse.experts.site import LoadedSite
from peerfuse.fusion.runtime.facts import Facts
from peerfuse.fusion.runtime.job import Job, Part
from peerfuse.fusion.runtime.masks import Masker, pair_secret
from peerfuse.fusion.runtime.packing import pack, unpack
from peerfuse.fusion.runtime.seat import Meeting
from peerfuse.fusion.survey.job import SURVEY


@lru_cache(maxsize=4)
def read_facts(data: bytes) -> Facts:
    """A survey has none to go by."""
    return Facts.model_validate(unpack(data)) if data else Facts()


class Admission:
    def __init__(
        self, name: str, secret_key: str, grants: Grants, inspector: Inspector, restamp: Callable[[], None]
    ) -> None:
        self.name, self._secret_key = name, secret_key
        self._grants, self._inspector, self._restamp = grants, inspector, restamp
        self._latest: dict[str, AttemptId] = {}  # of each opener's masked attempts
        self._checked: tuple[Plan, Roster] | None = None
        self._secrets: dict[str, bytes] = {}  # by the other's public key

    @property
    def roster(self) -> Roster:
        return self._grants.roster

    def adopt(self, secret_key: str) -> None:
        self._secret_key, self._secrets = secret_key, {}

    def objection(self, start: Start, plan: Plan, stamp: int) -> Problem | None:
        if plan.members[self.name].stamp != stamp:
            return Problem("retry", f"site {self.name} has restarted or reloaded since the attempt was planned")
        if stranger := self._stranger_in(plan):
            return Problem("stranger", f"site {self.name} doesn't list the key of {stranger}", {stranger: ""})
        if not start.ask.masked:
            if self.roster.masked and start.ask.kind != INSPECT.name:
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

    def take_part(
        self, start: Start, job: Job[Any, Any], plan: Plan, site: LoadedSite, now: float
    ) -> tuple[Part, float]:
        """Also returns when the model may first be asked."""
        ask, key, grants = start.ask, start.asker, self._grants
        if job is INSPECT:
            job = self._inspector.job(site, key, now)
        elif start.with_old and not job.mixes:
            raise InputError(f"agent {start.opener} runs an older peerfuse, and must upgrade for this job")
        members = plan.tree.members
        if start.relays:
            members = tuple(name for name in members if name not in start.relays)
        meeting = Meeting(members, start.opener, start.quorum, ask.masked, start.with_old)
        masker = self._masker(start, plan, members) if ask.masked else None
        granted = grants.site_for(key, site)
        part = job.take_part(granted, meeting, read_facts(start.facts), ask.options, masker, ask.target)

        seat = part.seat
        if not grants.lists(key) or (key == NO_ASKER and job is not SURVEY):
            seat.withdraw(UNLISTED)
            seat.refusal = UNLISTED  # it is told no more than that
        elif job.permission in site.allow and job.permission not in granted.allow:
            seat.refusal = f"it doesn't allow {job.permission} for this asker"
        elif granted.rows_per_minute and job.permission and not seat.refusal:
            longest_wait = 0 if ask.small else min(ask.seconds / 2, ask.within or math.inf)
            rows = part.rows
            is_free = rows is None or (ask.small and not part.is_shared and grants.shared_rows.claim(key, rows))
            wait = grants.make_room(key, site, 0 if is_free else len(rows or ()), longest_wait, now)
            seat.make_room = lambda rows: grants.make_room(key, site, rows, 0, now)
            if not isinstance(wait, str):
                if rows and ask.small and part.is_shared:
                    grants.shared_rows.note(key, rows)
                return part, now + wait
            seat.withdraw(wait)
        return part, now

    def _stranger_in(self, plan: Plan) -> str | None:
        if self._checked and self._checked[0] is plan and self._checked[1] is self.roster:
            return None
        for name, member in plan.members.items():
            if self.roster.agent_by_key.get(member.key) != name:
                return name
        self._checked = plan, self.roster
        return None

    def _masker(self, start: Start, plan: Plan, members: tuple[str, ...]) -> Masker:
        keys = {name: plan.members[name].key for name in members if name != self.name}
        for key in keys.values():
            if key not in self._secrets:
                self._secrets[key] = pair_secret(key_bytes(self._secret_key), key_bytes(key))
        secrets = {name: self._secrets[key] for name, key in keys.items()}
        return Masker(self.name, secrets, pack([start.attempt, start.plan, *start.relays]))
