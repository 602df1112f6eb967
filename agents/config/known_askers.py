"""Which keys a site's limits for an asker apply to.

A site file names askers, and the swarm file gives each name its key. So that nobody slips out of their limits by an
edit of the swarm file, a site remembers the keys that it has seen under each of those names.
"""

from collections.abc import Collection
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from peerfuse._files import write_whole
from peerfuse._types import Frozen
from peerfuse.agents.config.roster import Roster
from peerfuse.errors import InputError


class KnownAskers(Frozen):
    format: Literal["peerfuse askers"] = "peerfuse askers"
    version: Literal[1] = 1
    names: dict[str, str]  # by public key


def limited_keys(roster: Roster, limited: Collection[str], path: Path, warnings: list[str]) -> dict[str, str]:
    """For each key that has limits, the name in the site file under which they stand. `path` is the site's memory."""
    if not limited:
        return {}
    before = _read(path)
    known = {key: name for key, name in roster.asker_by_key.items() if name in limited}
    known |= {key: name for key, name in before.items() if name in limited}
    if known != before:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"can't make {path.parent}: {error.strerror}; check `state_dir`") from None
        write_whole(path, KnownAskers(names=known).model_dump_json(indent=1).encode())

    for key, name in roster.asker_by_key.items():
        if known.get(key, name) != name:
            warnings.append(f"the asker {name!r} has a key that was {known[key]!r}'s, so it keeps those limits")
    if unseen := sorted(set(limited) - set(known.values())):
        warnings.append(f"the swarm file has no asker {unseen[0]!r}, so its limits hold for every asker that has none")
        return dict.fromkeys(roster.asker_by_key, unseen[0]) | known
    return known


def _read(path: Path) -> dict[str, str]:
    try:
        return KnownAskers.model_validate_json(path.read_bytes()).names
    except FileNotFoundError:
        return {}
    except (OSError, ValidationError):
        raise InputError(f"{path} can't be read; check the askers' keys in the swarm file, and delete it") from None
