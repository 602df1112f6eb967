"""Fuse the predictions of black-box models across sites, with no shared data and no server.

The names in `__all__`, the commands and the file formats are the public surface. The subpackages are not.
"""

import importlib
from typing import TYPE_CHECKING, Any

from peerfuse._pickles import stand_in_for_old_modules
from peerfuse.errors import InputError, NoQuorum, OutOfTime, PeerfuseError, PeerfuseWarning

if TYPE_CHECKING:
    from peerfuse.client.estimator import load
    from peerfuse.connecting import connect, connect_async
    from peerfuse.experts.check import check_expert
    from peerfuse.experts.site import Site
    from peerfuse.jobs.predict.result import Result
    from peerfuse.launcher.local.swarm import LocalSwarm

__version__ = "0.3.0"
__all__ = [
    "InputError",
    "LocalSwarm",
    "NoQuorum",
    "OutOfTime",
    "PeerfuseError",
    "PeerfuseWarning",
    "Result",
    "Site",
    "check_expert",
    "connect",
    "connect_async",
    "load",
]

# Imported on first use, so that `--help` needs no numpy.
_HOMES = {
    "LocalSwarm": "launcher.local.swarm",
    "Result": "jobs.predict.result",
    "Site": "experts.site",
    "check_expert": "experts.check",
    "connect": "connecting",
    "connect_async": "connecting",
    "load": "client.estimator",
}

stand_in_for_old_modules()


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'peerfuse' has no attribute {name!r}")
    return getattr(importlib.import_module(f"peerfuse.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
