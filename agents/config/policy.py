"""A site's policy is its own: what it takes from the swarm file can only be stricter than what its site file says."""

from dataclasses import replace
from typing import Any

from peerfuse._features import BUILT_IN
from peerfuse.agents.config.roster import Roster, target_fields
from peerfuse.agents.config.settings import MAJORITY, OWN_POLICY_VERSION, AskerLimits, SiteFile, SwarmFile
from peerfuse.errors import InputError
from peerfuse.experts.people import MIN_COUNT
from peerfuse.experts.permissions import HARMLESS_JOBS
from peerfuse.experts.site import LoadedSite


def agreed_to(swarm: SwarmFile) -> dict[str, Any]:
    """The swarm's settings that bear on what leaves a site, as a site file repeats them."""
    target = {"target": swarm.target} if swarm.target else {}
    return target | {"quorum": swarm.quorum or MAJORITY, "masked": swarm.masked}


def stated_in_full(own: SiteFile, swarm: SwarmFile) -> dict[str, Any]:
    """What a site file must add to stand alone: the defaults of its policy, and what it agrees to of the swarm's."""
    can_vote = own.model is not None and own.privacy_budget is None
    defaults = {"allow": list(HARMLESS_JOBS) if can_vote else [], "min_count": MIN_COUNT, "state_dir": "state"}
    unstated = {key: value for key, value in (defaults | agreed_to(swarm)).items() if getattr(own, key) is None}
    return {"version": OWN_POLICY_VERSION} | unstated


def own_roster(roster: Roster, own: SiteFile, name: str) -> Roster:
    """With the stricter of the two files' `quorum` and `masked`, and with the site's own `target`."""
    shared = roster.target_setting
    if own.target and shared and own.target != shared:
        raise InputError(
            f"site {name} has agreed to the target {own.target!r}, but the swarm file's is {shared!r}; "
            "change one of them"
        )
    stands_alone = own.version >= OWN_POLICY_VERSION
    quorum = own.quorum or (MAJORITY if stands_alone else 1)
    return replace(
        roster,
        quorum=max(roster.quorum, len(roster.agents) // 2 + 1 if isinstance(quorum, str) else quorum),
        masked=roster.masked or bool(own.masked),
        **target_fields(own.target if stands_alone else own.target or shared),
    )


def not_yet_agreed(swarm: SwarmFile, own: SiteFile) -> list[str]:
    """Warnings for where the swarm file has moved on since a site file that stands alone was written."""
    if own.version < OWN_POLICY_VERSION:
        return []
    warnings = []
    if swarm.target and not own.target:
        warnings.append(f"the swarm's target is not used here; to agree to it, add target = {swarm.target!r}")
    if swarm.masked and not own.masked:
        warnings.append("an edit of the swarm file could switch masks off; to prevent that, set masked = true")
    return [f"{text} in the site file" for text in warnings]


def in_words(site: LoadedSite, roster: Roster, askers: dict[str, AskerLimits]) -> dict[str, str]:
    """The policy in force, by setting, for the log. What is not set is left out."""
    policy = {
        "allow": ", ".join(sorted(site.allow)) or "nothing",
        "plugins": ", ".join(name for name in site.features.versions if name not in BUILT_IN),
        "min_count": site.min_count,
        "person": site.register.person,
        "opt_outs": site.register.opted_out and f"{len(site.register.opted_out):,} people",
        "quorum": roster.quorum,
        "masked": str(roster.masked).lower(),
        "same_voters": site.same_voters and "true",
        "target": roster.target or ", ".join(roster.targets),
        "rows_per_minute": site.rows_per_minute,
        "privacy_budget": site.budget and f"{site.budget.epsilon:g} at delta {site.budget.delta:g}",
        "rows_per_person": site.budget and site.register.person and site.budget.rows_per_person,
        "state_dir": site.state_dir.absolute(),
        "askers": ", ".join(roster.askers) or "none",
    }
    for name, limits in askers.items():
        for key, value in limits.model_dump(exclude_none=True).items():
            policy[f"askers.{name}.{key}"] = (", ".join(value) or "nothing") if key == "allow" else value
    return {key: str(value) for key, value in policy.items() if value}
