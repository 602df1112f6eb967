"""Who is in an attempt, and on which tree."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from pydantic import TypeAdapter

from peerfuse.agents.protocol.mesh import Mesh
from peerfuse.agents.protocol.messages import Abort
from peerfuse.agents.protocol.questions import View
from peerfuse.experts.vote import LATE
from peerfuse.fusion.runtime.packing import WireError, pack, unpack
from peerfuse.topology.delays import has_delays, round_trips
from peerfuse.topology.tree import Tree, spanning_tree

MAX_COMPARED = 32  # members, whose reach an asker is told


class Member(NamedTuple):
    key: str
    stamp: int


@dataclass(frozen=True)
class Plan:
    tree: Tree
    members: dict[str, Member]


_PLAN = TypeAdapter(Plan)


@lru_cache(maxsize=4)
def read_plan(data: bytes) -> Plan:
    try:
        plan = _PLAN.validate_python(unpack(data))
    except ValueError:
        raise WireError("malformed plan") from None
    if set(plan.members) != set(plan.tree.members):
        raise WireError("the plan's tree and members differ")
    return plan


class Planned(NamedTuple):
    plan: Plan
    packed: bytes
    lineup_id: str  # changes when anyone joins, leaves, restarts or reloads
    missing: dict[str, str]
    reach: dict[str, float]  # see Report
    askers: frozenset[str]  # that every member grants all that it allows


class Objection(NamedTuple):
    """To a site whose key another doesn't list. It lasts until the site that made it reloads."""

    by: str
    stamp: int
    why: str


class Planner:
    """Plans over all who are in reach and are not objected to. The plan is kept until either changes."""

    def __init__(self, mesh: Mesh) -> None:
        self._mesh = mesh
        self._left_out: dict[str, Objection] = {}
        self._planned: Planned | None = None
        self._planned_at_version = -1
        self._lagging_until: dict[str, float] = {}

    def plan(self, now: float) -> Planned:
        mesh = self._mesh
        mesh.refresh(now)
        for name, objection in list(self._left_out.items()):
            record = mesh.view.records.get(objection.by)
            if record is None or record.stamp != objection.stamp:
                del self._left_out[name]
                self._planned = None
        if self._planned is None or self._planned_at_version != mesh.version:
            self._planned, self._planned_at_version = self._make_plan({}), mesh.version
        return self._planned

    def heed(self, abort: Abort) -> None:
        """Leave the strangers out of later plans; or the objector, if the stranger is this agent."""
        mesh = self._mesh
        record = mesh.view.records.get(abort.by)
        if record is None:
            return
        for name in abort.problem.names.keys() & mesh.roster.agents.keys():
            if name == mesh.name:
                self._left_out[abort.by] = Objection(abort.by, record.stamp, f"it doesn't list the key of {name}")
            else:
                self._left_out[name] = Objection(abort.by, record.stamp, abort.problem.message)
            self._planned = None

    def note_laggards(self, names: Iterable[str], now: float) -> None:
        """They count as late for one time-out, by when one that has frozen has been given up."""
        for name in names:
            if name != self._mesh.name:
                self._lagging_until[name] = now + self._mesh.roster.peer_timeout

    def without_laggards(self, now: float) -> Planned:
        """For jobs under `within`. They keep the survey of all the members, as they do when only a model is late."""
        planned = self.plan(now)
        self._lagging_until = {name: until for name, until in self._lagging_until.items() if now < until}
        late = {name: LATE for name in self._lagging_until if name in planned.plan.members}
        return self._make_plan(late)._replace(lineup_id=planned.lineup_id, askers=planned.askers) if late else planned

    def view(self, now: float) -> View:
        planned = self.plan(now)
        plan, missing = planned.plan, planned.missing
        links_down = [
            (name, other, why)
            for name in plan.members
            for other, why in self._mesh.view.records[name].down.items()
            if other in plan.members
        ]
        name, quorum, masked = self._mesh.name, self._mesh.roster.quorum, self._mesh.roster.masked
        return View(asked=name, tree=plan.tree, missing=missing, links_down=links_down, quorum=quorum, masked=masked)

    def _make_plan(self, late: dict[str, str]) -> Planned:
        left_out = late | {name: objection.why for name, objection in self._left_out.items()}
        view, roster = self._mesh.view, self._mesh.roster
        links = view.working_links(roster.standing, left_out)
        tree = spanning_tree(links, view.name)
        records = [view.records[name] for name in tree.members]
        members = {record.name: Member(record.about.key, record.stamp) for record in records}
        askers = frozenset(view.own.about.askers).intersection(*(record.about.askers for record in records))
        missing = view.why_missing(roster.agents, members)
        missing |= {name: why for name, why in left_out.items() if name in missing}
        plan = Plan(tree, members)
        central = [view.name, tree.root, *tree.parents][:MAX_COMPARED] if has_delays(links) else []
        seconds = {name: float(max(round_trips(links, name))) for name in central}
        return Planned(plan, pack(plan), hashlib.sha256(pack(members)).hexdigest()[:16], missing, seconds, askers)
