"""Whether this agent joins an attempt, and on what terms."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from peerfuse.agents.config.keys import key_bytes
from peerfuse.agents.config.roster import Roster
from peerfuse.agents.protocol.messages import AttemptId, Problem, Start
from peerfuse.errors import InputError
from peerfuse.experts.site import LoadedSite
from peerfuse.fusion.facts import Facts
from peerfuse.fusion.jobs import JOBS
from peerfuse.fusion.runtime import masks
from peerfuse.fusion.runtime.packing import WireError, pack, unpack
from peerfuse.fusion.runtime.steps import Method, Seat
from peerfuse.topology.tree import Tree

log = logging.getLogger("peerfuse")
_PLAN = TypeAdapter(tuple[str, tuple[tuple[str, str], ...], dict[str, tuple[str, int]]])


@dataclass(frozen=True)
class Plan:
    """Who is in an attempt: the tree, and each member's public key and stamp."""

    tree: Tree
    members: dict[str, tuple[str, int]]

    def pack(self) -> bytes:
        return pack([self.tree.root, self.tree.edges, self.members])


@lru_cache(maxsize=4)
def read_plan(data: bytes) -> Plan:
    try:
        root, edges, members = _PLAN.validate_python(unpack(data))
        plan = Plan(Tree(root, edges), members)
    except ValueError:
        raise WireError("malformed plan") from None
    if set(members) != set(plan.tree.members):
        raise WireError("the plan's tree and members differ")
    return plan


@lru_cache(maxsize=4)
def read_facts(data: bytes) -> Facts | None:
    return Facts.model_validate(unpack(data)) if data else None


class Admission:
    def __init__(self, name: str, roster: Roster, secret_key: str, restamp: Callable[[], None]) -> None:
        self.name, self.roster, self._secret_key = name, roster, secret_key
        self._restamp = restamp
        self._latest: dict[str, AttemptId] = {}
        self._checked: tuple[Plan, Roster] | None = None
        self._secrets: dict[str, bytes] = {}  # by the other's public key
        self._rows_left, self._counted_at = float("inf"), 0.0

    def objection(self, start: Start, plan: Plan, stamp: int) -> Problem | None:
        if self._checked is None or self._checked[0] is not plan or self._checked[1] is not self.roster:
            for name, (key, _) in plan.members.items():
                if name not in self.roster.agents or self.roster.agents[name].key != key:
                    return Problem("stranger", f"site {self.name} doesn't list its key", {name: ""})
            self._checked = plan, self.roster
        opener = start.attempt[0]
        if plan.members[self.name][1] != stamp:
            return Problem("retry", f"site {self.name} has restarted or reloaded since the attempt was planned", {})
        # Masks depend on the stamps and the attempt. Attempts only count up under one stamp, so none comes twice.
        if start.ask.masked:
            if start.attempt <= self._latest.get(opener, ("", 0, 0)):
                self._latest.clear()
                self._restamp()
                return Problem("retry", f"site {self.name} has seen a later attempt already", {})
            self._latest[opener] = start.attempt
        if self.roster.masked and not start.ask.masked:
            return Problem("input", f"site {self.name} has masked = true, but the swarm file of {opener} doesn't", {})
        return None

    def _pair_secrets(self, plan: Plan) -> dict[str, bytes]:
        """What this agent shares with each other member, for masks."""
        keys = {name: key for name, (key, _) in plan.members.items() if name != self.name}
        for key in keys.values():
            if key not in self._secrets:
                self._secrets[key] = masks.pair_secret(key_bytes(self._secret_key), key_bytes(key))
        return {name: self._secrets[key] for name, key in keys.items()}

    def seat(self, start: Start, plan: Plan, site: LoadedSite, now: float) -> tuple[Seat, Method[dict[str, Any]]]:
        ask = start.ask
        if ask.kind not in JOBS:
            raise InputError(f"site {self.name} doesn't know that kind of job; upgrade it")
        kind = JOBS[ask.kind]
        try:
            options = kind.options.model_validate(ask.options)
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(f"bad option {'.'.join(map(str, first['loc']))[:60]}: {first['msg']}") from None
        rows, refusal = len(getattr(options, "rows", None) or ()), None
        if kind.permission:
            if kind.permission not in site.allow:
                refusal = f"it doesn't allow {kind.permission}"
            elif not self._within_rate(rows, site.rows_per_minute, now):
                refusal = f"it is over its limit of {site.rows_per_minute:,} rows a minute"
            if log.isEnabledFor(logging.INFO):
                fields = {"asker": start.asker[:64], "via": start.attempt[0], "job": ask.kind, "rows": rows}
                outcome = f"refused: {refusal}" if refusal else "taking part"
                log.info(
                    "%r asked for %s on %d rows, via %s; %s",
                    fields["asker"],
                    ask.kind,
                    rows,
                    fields["via"],
                    outcome,
                    extra={"fields": fields},
                )
        seat = Seat(site, plan.tree.members, start.attempt[0], start.quorum, ask.masked, refusal)
        method = kind.method(seat, read_facts(start.facts), options)
        if ask.masked:
            method = masks.masked(method, self.name, self._pair_secrets(plan), pack([start.attempt, start.plan]))
        return seat, method

    def _within_rate(self, rows: int, limit: int | None, now: float) -> bool:
        if limit is None:
            return True
        self._rows_left = min(limit, self._rows_left + (now - self._counted_at) * limit / 60)
        self._counted_at = now
        if rows > self._rows_left:
            return False
        self._rows_left -= rows
        return True
