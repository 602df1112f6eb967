"""Whether new predictions are so surely better than the old that they may replace them. It is judged from sums."""

import math
from typing import NamedTuple

import numpy as np

from peerfuse._types import Array
from peerfuse.fusion.runtime.steps import Method
from peerfuse.fusion.tasks import Numbers, Predictions
from peerfuse.jobs.calibrate.minimise import add_up_losses

TOLERANCE = 0.02  # the share by which the new loss may turn out higher, at two standard errors
IMAGINED_ROWS = 2


class _Excess(NamedTuple):
    """The new loss less the old, summed over rows."""

    rows: float
    total: float
    squares: float

    @property
    def standard_error(self) -> float:
        """Of the total."""
        if self.rows < 2:
            return math.inf
        return math.sqrt(max(self.squares - self.total**2 / self.rows, 0) * self.rows / (self.rows - 1))

    def with_rows(self, count: int, excess: float) -> "_Excess":
        return _Excess(self.rows + count, self.total + count * excess, self.squares + count * excess**2)


def is_safely_better(new: Predictions, old: Predictions, y: Array, variance: float) -> Method[bool]:
    """A lower loss must not be bought with clearly more mistakes, or with spreads that follow the errors less well."""
    old_losses = old.surprises(y, variance)
    main = new.surprises(y, variance) - old_losses
    side = (yield from _side_losses(new, y)) - (yield from _side_losses(old, y))

    terms = [_moments(main), _moments(side), [old_losses.sum(), new.worst_excess(old, variance).sum(), 0]]
    totals = yield from add_up_losses(np.array(terms))
    seen, beside = _Excess(*totals[0]), _Excess(*totals[1])
    old_loss, worst, _ = totals[2]

    # A few rows may lack the very cases that the new gets wrong, such as a rare class. So some are imagined.
    feared = seen.with_rows(IMAGINED_ROWS, worst / max(seen.rows, 1))
    is_better = feared.total < 0 and feared.total + 2 * feared.standard_error < TOLERANCE * old_loss
    return bool(is_better and beside.total <= 2 * beside.standard_error)


def _moments(excess: Array) -> list[float]:
    known = excess[np.isfinite(excess)]
    return [len(known), float(known.sum()), float(known @ known)]


def _side_losses(said: Predictions, y: Array) -> Method[Array]:
    """With spreads, a Laplace negative log-likelihood once they are scaled to fit; otherwise the plain losses."""
    if not isinstance(said, Numbers):
        return said.losses(y)
    with np.errstate(all="ignore"):
        in_stds = np.abs(said.mean - y) / said.std
    rows, total, _ = yield from add_up_losses(_moments(in_stds))
    with np.errstate(all="ignore"):
        scale = total / rows
        return np.asarray(np.log(scale * said.std) + in_stds / scale)
