"""Handing over a model that the swarm has made."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from peerfuse._types import Array
from peerfuse.client.session import Session
from peerfuse.fusion.formats.model_file import Stored

if TYPE_CHECKING:
    from peerfuse.client.estimator import FusedModel


def completed(
    session: Session, stored: Stored, not_members: Mapping[str, str], trace: dict[str, Array] | None = None
) -> "FusedModel":
    """With what only the asker knows: the target's name, and the sites that never joined."""
    from peerfuse.client.estimator import as_estimator  # scikit-learn is slow to import

    absent = {**not_members, **stored.info.missing}
    missing = {name: why for name, why in sorted(absent.items()) if name not in stored.info.contributors}
    return as_estimator(stored.described(missing=missing, target=session.roster.target), trace)
