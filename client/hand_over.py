"""Handing over a model that the swarm has made."""

import math
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

from peerfuse._types import Array
from peerfuse.client.session import Session
from peerfuse.fusion.runtime.model_file import Stored

if TYPE_CHECKING:
    from peerfuse.client.estimator import FusedModel


def completed(
    session: Session,
    stored: Stored,
    not_members: Mapping[str, str],
    trace: dict[str, Array] | None = None,
    lost: Collection[str] = (),
) -> "FusedModel":
    """With what only the asker knows: the target's name and range, and the sites that never joined.

    Those that are `lost` count as missing even if they contributed for a while.
    """
    from peerfuse.client.estimator import as_estimator  # scikit-learn is slow to import

    absent = {**not_members, **stored.info.missing}
    present = set(stored.info.contributors) - set(lost)
    missing = {name: why for name, why in sorted(absent.items()) if name not in present}

    roster, limits = session.roster, None
    if roster.target_range and not stored.info.classes:
        limits = tuple(limit if math.isfinite(limit) else None for limit in roster.target_range)
    stored = stored.described(missing=missing, target=roster.target, target_range=limits)
    return as_estimator(stored, trace, session.encoder if stored.info.encoding else None)
