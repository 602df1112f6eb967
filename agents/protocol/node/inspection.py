"""The job behind `status`: each member says how it is, and whether it would vote for this asker.

Unlike other jobs it tells of the agent as well as the site, so each agent binds the method to its own state. It needs
no survey and no masks, and so works where those are what is wrong.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from typing import Annotated, NamedTuple, NoReturn

from peerfuse._types import ADDED, Frozen
from peerfuse.agents.config.differences import Summary, differences, summarise
from peerfuse.agents.protocol.links.mesh import Mesh
from peerfuse.agents.protocol.node.grants import UNLISTED, Grants
from peerfuse.experts.expert import ModelFailure
from peerfuse.experts.permissions import PRIVATE
from peerfuse.experts.site import LoadedSite
from peerfuse.experts.vote import Late
from peerfuse.fusion.budget.ledger import Left, budget_left
from peerfuse.fusion.runtime.facts import Facts
from peerfuse.fusion.runtime.job import EITHER_WAY, Job
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, gather, query

TRY_EVERY = 30.0  # seconds between trials of a model, unless it has failed since
TRIAL_SECONDS = 1.0  # a model that takes longer is only slow
VERSION = version("peerfuse")


class InspectOptions(Frozen):
    swarm_file: Summary | None = None  # the asker's, to compare with


class Troubles(NamedTuple):
    """What only the agent's process knows."""

    reload_failed: bool = False
    relays_lost: Mapping[str, str] = {}  # and why


class SiteStatus(Frozen):
    version: str | None = None
    fingerprint: str | None = None
    offers_votes: bool = False  # by its settings, to this asker
    no_vote: str | None = None  # why it would give none just now
    differs: tuple[str, ...] = ()
    round_trips: dict[str, float] = {}  # noqa: RUF012  (pydantic copies it)
    privacy_left: Left | None = None
    model_version: Annotated[str | None, ADDED] = None
    data_fingerprint: Annotated[str | None, ADDED] = None
    reload_failed: Annotated[bool, ADDED] = False  # why is only in its log, since that may quote its files
    relays_lost: Annotated[dict[str, str], ADDED] = {}  # noqa: RUF012
    twins: Annotated[tuple[str, ...], ADDED] = ()  # its neighbours that two processes run as


class Inspection(Frozen):
    sites: dict[str, SiteStatus]


def _unbound(*_: object) -> NoReturn:
    raise TypeError("only an agent can run an inspection")


INSPECT = Job(
    "inspect",
    InspectOptions,
    Inspection,
    None,
    EITHER_WAY,
    _unbound,
    needs_quorum=False,
    needs_survey=False,
    mixes=True,
)


class Inspector:
    def __init__(self, mesh: Mesh, grants: Grants, troubles: Callable[[], Troubles]) -> None:
        self._mesh, self._grants = mesh, grants
        self._troubles = troubles
        self._try_at = -math.inf

    def doubt_the_model(self) -> None:
        self._try_at = -math.inf

    def job(self, site: LoadedSite, asker_key: str, now: float) -> Job[InspectOptions, Inspection]:
        return replace(INSPECT, method=partial(self._inspect, site, asker_key, now))

    def _inspect(
        self, site: LoadedSite, key: str, now: float, me: Seat, _: Facts, options: InspectOptions
    ) -> Method[Inspection]:
        own = SiteStatus(no_vote=UNLISTED)
        if self._grants.lists(key) or key in self._mesh.roster.agent_by_key:
            declines = self._declines(site, key)
            links, troubles = self._mesh.links.items(), self._troubles()
            own = SiteStatus(
                version=VERSION,
                fingerprint=site.fingerprint if site.allow - {PRIVATE} else None,  # it depends on the site's rows
                offers_votes=declines is None,
                no_vote=declines or (yield from self._trial(site, now)),
                differs=differences(summarise(self._mesh.roster), options.swarm_file) if options.swarm_file else (),
                model_version=site.model_version,
                data_fingerprint=site.data_fingerprint if site.allow - {PRIVATE} else None,
                reload_failed=troubles.reload_failed,
                relays_lost=dict(troubles.relays_lost),
                twins=self._mesh.twins.of_peers(now),
                round_trips={peer: link.heartbeats.round_trip for peer, link in links if link.up},
                privacy_left=budget_left(self._grants.site_for(key, site)),
            )
        return Inspection(sites=(yield from gather(SiteStatus, own)))

    def _declines(self, site: LoadedSite, key: str) -> str | None:
        if "predict" not in self._grants.site_for(key, site).allow:
            return "it doesn't allow predict" + (" for this asker" if "predict" in site.allow else "")
        return "it has no fitted model" if site.expert.kind == "untrained" else None

    def _trial(self, site: LoadedSite, now: float) -> Method[str | None]:
        """On rows that the model is known to take, so that no asker's bad rows can make it look broken."""
        expert = site.expert
        if expert.sample is None or now < self._try_at:
            return None
        self._try_at = now + TRY_EVERY
        try:
            vote = yield from query(partial(expert.vote_as_read, expert.sample, search=False))
        except ModelFailure as failure:
            return None if isinstance(failure, Late) else str(failure)
        return None if vote.ok.any() else vote.why
