"""Looking at a swarm: who is up, and whether a prediction would succeed."""

from typing import Any

import pandas as pd

from peerfuse.agents.config.differences import summarise
from peerfuse.agents.protocol.node.inspection import INSPECT, InspectOptions, SiteStatus
from peerfuse.agents.protocol.questions import STATUS, View
from peerfuse.client.connection import Route
from peerfuse.client.display.html import notebook_table
from peerfuse.client.session import Session
from peerfuse.client.waiting import Waiting, blocking
from peerfuse.errors import NoQuorum, PeerfuseError, warn
from peerfuse.fusion.runtime.job import NoOptions
from peerfuse.fusion.runtime.seat import voters_needed
from peerfuse.fusion.survey.job import SURVEY, SurveyOptions


def glancing(session: Session, via: str | None = None, only: bool = False) -> Waiting[View]:
    """What one agent knows by itself, and so tells at once."""
    return session.connection.asking_agent(STATUS, NoOptions(), Route(via, only))


glance = blocking(glancing)


def looking(session: Session, via: str | None = None) -> Waiting[dict[str, Any]]:
    unreachable: dict[str, str] = {}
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


def _obstacle(session: Session, view: View, sites: dict[str, SiteStatus], route: Route) -> Waiting[str | None]:
    """What would stop a prediction. The survey that it needs raises whatever would stop that."""
    no_vote = {name: site.no_vote for name, site in sites.items() if site.no_vote}
    needed = voters_needed(view.quorum, session.roster.masked or view.masked)
    if len(sites) - len(no_vote) >= needed and not session.connection.access.is_site:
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


def notebook_view(session: Session) -> str:
    """The sites, as a table."""
    roster = session.roster
    summary = f"The swarm {roster.name}: quorum {roster.quorum}, rule {roster.rule}"
    notes = [f"{summary}, masked." if roster.masked else f"{summary}."]
    try:
        profiles = session.lineup(fresh=True).profiles
    except PeerfuseError as error:
        profiles = {}
        notes.append(f"It doesn't answer: {error}")

    lines = {name: {"present": "no"} for name in roster.agents}
    for name, own in profiles.items():
        lines[name] = {
            "present": "yes",
            "model": own.kind,
            "columns": str(len(own.columns) if own.columns else own.width or ""),
            "classes": str(len(own.classes) or ""),
            "fingerprint": own.fingerprint,
            "allows": ", ".join(own.allow),
        }
    frame = pd.DataFrame(list(lines.values()), pd.Index(list(lines), name="site"))
    return notebook_table(frame, *notes, most_rows=None)
