"""Looking at a swarm: who is up, and whether a prediction would succeed."""

from typing import Any

from peerfuse.agents.config.summary import summarise
from peerfuse.agents.protocol.inspection import INSPECT, InspectOptions, SiteStatus
from peerfuse.agents.protocol.questions import STATUS, View
from peerfuse.client.connection import Route
from peerfuse.client.session import HasSession, Session
from peerfuse.client.waiting import Waiting, blocking
from peerfuse.errors import NoQuorum, PeerfuseError, warn
from peerfuse.fusion.runtime.job import NoOptions
from peerfuse.fusion.runtime.seat import voters_needed
from peerfuse.fusion.survey.survey import SURVEY, SurveyOptions


def glancing(session: Session, via: str | None = None, only: bool = False) -> Waiting[View]:
    """What one agent knows by itself, and so tells at once."""
    return session.connection.asking_agent(STATUS, NoOptions(), Route(via, only))


glance = blocking(glancing)


class Status(HasSession):
    def looking(self, via: str | None = None) -> Waiting[dict[str, Any]]:
        """Look at the swarm through one agent.

        Args:
            via: The agent to ask. If it can't be reached, another is asked, with a warning.

        Returns:
            Who was `asked`, and `unreachable` if that was not `via`; who is `up`, and who is `missing` and why; the
            `quorum`, and whether it `has_quorum`; whether this asker `can_predict`, or `why_not`; the `root` and the
            edges of the `tree` that a job would use; the `round_trips` of links in seconds, and the `links_down`; and
            for each of the `sites` its `version`, its model's `fingerprint`, whether it `offers_votes` to this asker,
            why it has `no_vote`, how its swarm file `differs`, and its `privacy_left`.
        """
        session, unreachable = self.session, {}
        try:
            view = yield from glancing(session, via, only=via is not None)
        except NoQuorum as error:
            if via is None:
                raise
            unreachable = error.missing
            view = yield from glancing(session)
            warn(f"{via} can't be reached ({unreachable.get(via)}), so {view.asked} was asked")

        sites: dict[str, SiteStatus] = {}
        try:
            route = Route(view.asked, small=True)
            options = InspectOptions(swarm_file=None if session.local else summarise(session.roster))
            inspection, report = yield from session.connection.asking(INSPECT, options, route)
            sites = inspection.sites
            if report.members != list(view.tree.members):
                view = yield from glancing(session, view.asked)
            why_not = yield from _obstacle(session, view, sites, route)
        except PeerfuseError as error:
            why_not = str(error)
        return _as_dict(session, view, sites, why_not) | {"unreachable": unreachable}

    status = blocking(looking)


def _obstacle(session: Session, view: View, sites: dict[str, SiteStatus], route: Route) -> Waiting[str | None]:
    """What would stop a prediction. The survey that it needs raises whatever would stop that."""
    no_vote = {name: site.no_vote for name, site in sites.items() if site.no_vote}
    needed = voters_needed(view.quorum, session.roster.masked or view.masked)
    if len(sites) - len(no_vote) >= needed:
        survey, _ = yield from session.connection.asking(SURVEY, SurveyOptions(), route)
        for name, why in survey.facts.excluded.items():
            if name in sites and name not in no_vote:
                sites[name], no_vote[name] = sites[name].model_copy(update={"no_vote": why}), why
    voters = len(sites) - len(no_vote)
    return None if voters >= needed else f"{voters} of the {needed} sites needed would vote"


def _as_dict(session: Session, view: View, sites: dict[str, SiteStatus], why_not: str | None) -> dict[str, Any]:
    up = list(view.tree.members)
    unknown = {name: f"{view.asked} doesn't list it" for name in session.roster.agents if name not in up}
    trips = {(min(a, b), max(a, b)): seconds for a, site in sites.items() for b, seconds in site.round_trips.items()}
    return {
        "asked": view.asked,
        "up": up,
        "missing": unknown | view.missing,
        "quorum": view.quorum,
        "has_quorum": len(up) >= view.quorum,
        "can_predict": why_not is None,
        "why_not": why_not,
        "root": view.tree.root,
        "tree": [list(edge) for edge in view.tree.edges],
        "round_trips": [[a, b, seconds] for (a, b), seconds in sorted(trips.items())],
        "links_down": [list(link) for link in view.links_down],
        "sites": {name: sites[name].model_dump(mode="json", exclude={"round_trips"}) for name in sorted(sites)},
    }
