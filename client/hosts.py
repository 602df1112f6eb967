"""Which sites' holdouts the swarm can be asked about."""

from typing import NamedTuple

from peerfuse.client.lineup import Lineup
from peerfuse.client.session import Session
from peerfuse.errors import InputError


class Hosts(NamedTuple):
    names: tuple[str, ...]
    unwilling: dict[str, str]  # the other sites of the swarm, and why
    most_rows: int | None  # of all the hosts together, if some site has a `rows_per_minute`


def find_hosts(session: Session, lineup: Lineup) -> Hosts:
    profiles = lineup.profiles
    names = tuple(name for name, own in profiles.items() if "share_holdout" in own.allow)
    if not names:
        raise InputError(
            "no site allows share_holdout; give labelled rows of your own, or ask the sites to add it to `allow`"
        )

    unwilling = {
        name: "it doesn't allow share_holdout" if name in profiles else "it is down, or allows nothing"
        for name in session.roster.agents
        if name not in names
    }
    limits = [own.rows_per_minute for own in profiles.values() if own.rows_per_minute]
    return Hosts(names, unwilling, min(limits, default=None))
