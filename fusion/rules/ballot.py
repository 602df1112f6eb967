"""One site's vote on a batch of rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from peerfuse._types import Array
from peerfuse.fusion.facts import Facts


@dataclass
class Ballot:
    """Every array has a harmless value where `ok` is false."""

    ok: Array
    mean: Array
    std: Array  # NaN where a point predictor has no holdout
    proba: Array | None = None  # a column for each of the swarm's classes
    known: Array | None = None  # which of them the site has seen
    distance: Array | None = None
    error: float = 1.0  # a classifier's holdout Brier score, or the factor from claimed to measured variance
    mode: Array | None = None  # for a density: its peak, the std of a Gaussian with as sharp a peak, and its range
    width: Array | None = None
    span: tuple[Array, Array] | None = None
    failure: str | None = None  # why the site has no vote at all
    why: str = ""  # why it has none on some rows

    @classmethod
    def blank(cls, count: int, facts: Facts, failure: str) -> "Ballot":
        classes, ones = len(facts.classes), np.ones(count)
        proba, known = (np.zeros((count, classes)), np.ones(classes, bool)) if classes else (None, None)
        return cls(np.zeros(count, bool), np.zeros(count), ones, proba, known, ones, failure=failure)

    def note(self, masked: bool) -> dict[str, Any] | None:
        """Only the exceptions travel. Under masks, which rows a site skips stays its own business."""
        if self.failure is not None:
            return {"failed": self.failure}
        return None if masked or not self.why else {"why": self.why, "skipped": np.packbits(~self.ok)}
