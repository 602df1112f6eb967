"""Who is in an attempt, and on which tree."""

import hashlib
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import networkx as nx
from pydantic import TypeAdapter

from peerfuse.agents.protocol.codec import PROTOCOL_VERSION
from peerfuse.agents.protocol.links.mesh import Mesh
from peerfuse.agents.protocol.messages import NO_FEATURES, NOBODY, UPGRADE, Abort
from peerfuse.agents.protocol.questions import View
from peerfuse.experts.vote import LATE
from peerfuse.fusion.runtime.packing import WireError, pack, unpack
from peerfuse.topology.delays import NEGLIGIBLE, has_delays, round_trips
from peerfuse.topology.membership import About
from peerfuse.topology.tree import Tree, spanning_tree

MOST_PLANS = 32
WORTH_A_NEW_TREE = 0.75  # of the time that a sum takes on the old one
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
    with_old: bool  # some member is of the last release
    relays: tuple[str, ...]  # see Start

    @property
    def seats(self) -> int:
        """How many take part."""
        return len(self.plan.members) - len(self.relays)


class Objection(NamedTuple):
    """To a site whose key another doesn't list. It lasts until either of the two has reloaded."""

    stamps: dict[str, int]  # of both, in the plan that was objected to
    why: str


class Planner:
    """Plans over all who are in reach and are not objected to. A plan is kept until either changes."""

    def __init__(self, mesh: Mesh) -> None:
        self._mesh = mesh
        self._left_out: dict[str, Objection] = {}
        self._plans: dict[Hashable, Planned] = {}  # by what is needed of the members, and who is left out
        self._planned_at_version = -1
        self._last: tuple[set[frozenset[str]], Tree] | None = None  # the links that worked, and the tree on them
        self._lagging_until: dict[str, float] = {}

    def plan(self, now: float, needs: Mapping[str, int] = NO_FEATURES, without: Mapping[str, str] = NOBODY) -> Planned:
        """Among those that have the features that it `needs`. `without` gives the reason for each who is left out."""
        mesh = self._mesh
        if self._planned_at_version != mesh.version:
            mesh.refresh(now)
            self._planned_at_version, self._plans = mesh.version, {}
            for name, objection in list(self._left_out.items()):
                if not self._still_holds(objection):
                    del self._left_out[name]

        key = (tuple(needs.items()), tuple(without.items())) if needs or without else ()
        if key not in self._plans:
            if len(self._plans) >= MOST_PLANS:
                self._plans.clear()
            self._plans[key] = self._make_plan(needs, without)
        return self._plans[key]

    def lacking(self, needs: Mapping[str, int], names: Iterable[str]) -> dict[str, str]:
        """Those of the agents that can't take part in a job which needs these features, and why."""
        reasons = {name: _why_not(self._mesh.view.records[name].about, needs) for name in names}
        return {name: why for name, why in reasons.items() if why}

    def heed(self, abort: Abort, plan: Plan) -> None:
        """Leave the strangers out of later plans; or the objector, if the stranger is this agent."""
        if abort.by not in plan.members:
            return
        for name in abort.problem.names.keys() & plan.members.keys():
            is_own = name == self._mesh.name
            why = f"it doesn't list the key of {name}" if is_own else abort.problem.message
            objection = Objection({each: plan.members[each].stamp for each in (abort.by, name)}, why)
            if self._still_holds(objection):  # the news of a new key may have come first
                self._left_out[abort.by if is_own else name] = objection
                self._plans.clear()

    def _still_holds(self, objection: Objection) -> bool:
        records = self._mesh.view.records
        return all(name in records and records[name].stamp == stamp for name, stamp in objection.stamps.items())

    def note_laggards(self, names: Iterable[str], now: float) -> None:
        """They count as late for one time-out, by when one that has frozen has been given up."""
        for name in names:
            if name != self._mesh.name:
                self._lagging_until[name] = now + self._mesh.roster.peer_timeout

    def without_laggards(self, planned: Planned, needs: Mapping[str, int], now: float) -> Planned:
        """For jobs under `within`. They keep the survey of all the members, as they do when only a model is late."""
        self._lagging_until = {name: until for name, until in self._lagging_until.items() if now < until}
        late = {name: LATE for name in self._lagging_until if name in planned.plan.members}
        if not late:
            return planned
        gone = {name: why for name, why in planned.missing.items() if name not in planned.plan.members}
        prompt = self.plan(now, needs, gone | late)
        return prompt._replace(lineup_id=planned.lineup_id, askers=planned.askers, with_old=planned.with_old)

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

    def _make_plan(self, needs: Mapping[str, int], without: Mapping[str, str]) -> Planned:
        view, roster = self._mesh.view, self._mesh.roster
        lacking = self.lacking(needs, self._mesh.members)
        too_old = {name: why for name, why in lacking.items() if view.records[name].about.protocol < PROTOCOL_VERSION}
        left_out = {**without, **too_old} | {name: objection.why for name, objection in self._left_out.items()}
        links = view.working_links(roster.standing, left_out)
        tree = spanning_tree(links, view.name) if without or too_old else self._steady_tree(links)
        tree = tree.spanning(set(tree.members) - lacking.keys()) if lacking else tree

        records = [view.records[name] for name in tree.members]
        members = {record.name: Member(record.about.key, record.stamp) for record in records}
        relays = tuple(name for name in members if name in lacking)
        missing = view.why_missing(roster.agents, members.keys() - relays)
        missing |= {name: why for name, why in (left_out | lacking).items() if name in missing}
        central = [view.name, tree.root, *tree.parents][:MAX_COMPARED] if has_delays(links) else []
        plan = Plan(tree, members)
        return Planned(
            plan,
            pack(plan),
            lineup_id=hashlib.sha256(pack([members, relays])).hexdigest()[:16],
            missing=missing,
            reach={name: float(max(round_trips(links, name))) for name in central},
            askers=frozenset(view.own.about.askers).intersection(*(record.about.askers for record in records)),
            with_old=any(record.about.protocol < PROTOCOL_VERSION for record in records),
            relays=relays,
        )

    def _steady_tree(self, links: nx.Graph) -> Tree:
        """The last one, until a link comes or goes, or another is clearly quicker."""
        name, working = self._mesh.name, set(map(frozenset, links.edges))
        tree = spanning_tree(links, name)
        if self._last and self._last[0] == working:
            old, new = (max(round_trips(each.on(links), name)) for each in (self._last[1], tree))
            if new + NEGLIGIBLE >= WORTH_A_NEW_TREE * old:
                tree = self._last[1]
        self._last = working, tree
        return tree


def _why_not(about: About, needs: Mapping[str, int]) -> str | None:
    for feature, version in needs.items():
        if about.protocol < PROTOCOL_VERSION:
            return UPGRADE
        if feature not in about.features:
            return f"it doesn't list {feature} in its `plugins`"
        if about.features[feature] != version:
            return f"it has version {about.features[feature]} of {feature}, and the asker has {version}"
    return None
