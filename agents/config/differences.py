"""Comparing two copies of a swarm file, by what they mean."""

from peerfuse.agents.config.roster import Roster

Summary = dict[str, str]  # each setting, by its dotted name
POLICIES = (
    "topology",
    "quorum",
    "masked",
    "peer_timeout",
    "model_timeout",
    "deadline",
    "target_range",
    "classes",
    "rule",
)
MOST_SHOWN = 12
LONGEST_VALUE = 60


def summarise(roster: Roster) -> Summary:
    summary = {name: _spelled(getattr(roster, name)) for name in POLICIES}
    summary["target"] = _spelled(roster.target_setting)
    summary |= {f"columns.{name}": _spelled(values) for name, values in roster.columns.items()}
    for section, peers in {"agents": roster.agents, "askers": roster.askers, "relays": roster.relays}.items():
        for name, peer in peers.items():
            summary[f"{section}.{name}"] = ""
            summary[f"{section}.{name}.address"] = _spelled(peer.address)
            summary[f"{section}.{name}.public_key"] = " and ".join(f"{key[:8]}..." for key in sorted(peer.keys))
    return summary


def differences(its: Summary, ours: Summary) -> tuple[str, ...]:
    """As the asker, whose copy is `ours`, reads them."""
    found = []
    for name in sorted(its.keys() | ours.keys()):
        mine, theirs = ours.get(name), its.get(name)
        if mine == theirs:
            continue
        if mine is not None and theirs is not None:
            found.append(f"{name} is {theirs[:LONGEST_VALUE]}, not {mine[:LONGEST_VALUE]}")
        elif not name.endswith((".address", ".public_key")):
            found.append(f"it lacks {name}" if theirs is None else f"it also has {name}")
    more = [f"and {len(found) - MOST_SHOWN} more"] if len(found) > MOST_SHOWN else []
    return *found[:MOST_SHOWN], *more


def _spelled(value: object) -> str:
    if value is None:
        return "not set"
    return str(value).lower() if isinstance(value, bool) else str(value)
