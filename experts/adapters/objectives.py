"""What the boosting libraries share: the words for objectives that don't predict the target, and links."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from peerfuse._types import Array

SURVIVAL, RANKS, SEVERAL = "survival", "ranks within a group", "several targets"
Link = Literal["identity", "log", "logit"]


def refusal(objective: str, predicts: str | None) -> str:
    """Empty if it `predicts` nothing but the target."""
    if predicts is None:
        return ""
    return (
        f"the model's objective {objective} predicts {predicts}, and a swarm fuses one number or class; "
        'to fuse its values as they are, set output = "number"'
    )


def off_centre(levels: Sequence[float], what: str = "quantile") -> str | None:
    """The median is a prediction of the target, and any other quantile is not."""
    return None if list(levels) == [0.5] else f"the {what} {', '.join(f'{level:.3g}' for level in levels)}"


def unknown(objective: str) -> str:
    return (
        f"its model's objective ({objective}) is not known here, so what its output means is assumed; "
        'set `output` to "number", "probabilities" or "logits"'
    )


def shifted(said: Array, offset: Array | None, link: Link) -> Array:
    """Predictions, with an offset added on the scale of their link."""
    if offset is None:
        return said
    if link == "identity":
        return np.asarray(said + offset)
    scaled = said * np.exp(offset)
    return np.asarray(scaled if link == "log" else scaled / (scaled + 1 - said))
