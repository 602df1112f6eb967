"""Which model and which data each site had. Every answer carries this, packed once for each survey."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from pydantic import TypeAdapter

from peerfuse.fusion.runtime.packing import pack, unpack
from peerfuse.fusion.survey.profile import Profile


class Version(NamedTuple):
    fingerprint: str
    model_version: str | None
    data_fingerprint: str  # empty if it has no data, or is of the last release


_VERSIONS = TypeAdapter(dict[str, Version])


def versions_of(profiles: Mapping[str, Profile]) -> dict[str, Version]:
    return {name: Version(own.fingerprint, own.model_version, own.data_fingerprint) for name, own in profiles.items()}


def pack_versions(profiles: Mapping[str, Profile]) -> bytes:
    return pack(versions_of(profiles))


@lru_cache(maxsize=8)
def read_versions(packed: bytes) -> Mapping[str, Version]:
    """There are none from an opener of the last release, or for a job that needs no survey."""
    return _VERSIONS.validate_python(unpack(packed)) if packed else {}


def changes(before: Mapping[str, Version], now: Mapping[str, Version]) -> dict[str, str]:
    """For each site that is in both, "model" or "data" if that is not what it was."""
    found = {}
    for name in sorted(before.keys() & now.keys()):
        old, new = before[name], now[name]
        if old.fingerprint != new.fingerprint:
            found[name] = "model"
        elif old.data_fingerprint and old.data_fingerprint != new.data_fingerprint:
            found[name] = "data"
    return found
