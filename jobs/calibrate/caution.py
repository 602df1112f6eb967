"""Whether new predictions are so surely better than the old that they may replace them. It is judged from sums."""

import math
from typing import NamedTuple

import numpy as np

from peerfuse._types import Array
from peerfuse.fusion.evaluate.losses import losses, true_class_probability
from peerfuse.fusion.evaluate.minimise import add_up_losses
from peerfuse.fusion.formats.calibration_file import PROBABILITY_FLOOR
from peerfuse.fusion.predictions import Numbers, Predictions, Probabilities
from peerfuse.fusion.runtime.steps import Method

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


def surprises(said: Predictions, y: Array, variance: float) -> Array:
    """Each row's negative log-likelihood. Numbers count as Gaussians that all have that variance."""
    if isinstance(said, Numbers):
        return np.asarray((said.mean - y) ** 2 / (2 * variance))
    return np.asarray(-np.log(true_class_probability(said.proba, y) + PROBABILITY_FLOOR))


def is_safely_better(new: Predictions, old: Predictions, y: Array, variance: float) -> Method[bool]:
    """A lower loss must not be bought with clearly more mistakes, or with spreads that follow the errors less well."""
    old_losses = surprises(old, y, variance)
    main = surprises(new, y, variance) - old_losses
    side = (yield from _side_losses(new, y)) - (yield from _side_losses(old, y))

    terms = [_moments(main), _moments(side), [old_losses.sum(), _worst_excess(new, old, variance).sum(), 0]]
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
    """Mistakes; or for numbers, a Laplace negative log-likelihood once all spreads are scaled to fit."""
    if isinstance(said, Probabilities):
        return losses(said, y)
    with np.errstate(all="ignore"):
        in_stds = np.abs(said.mean - y) / said.std
    rows, total, _ = yield from add_up_losses(_moments(in_stds))
    with np.errstate(all="ignore"):
        scale = total / rows
        return np.asarray(np.log(scale * said.std) + in_stds / scale)


def _worst_excess(new: Predictions, old: Predictions, variance: float) -> Array:
    """Each row's, if its label were the class that suits `new` least, or a number one typical error away."""
    if isinstance(new, Numbers):
        assert isinstance(old, Numbers)
        apart = np.abs(new.mean - old.mean) / math.sqrt(variance)
        return np.asarray(apart**2 / 2 + apart)
    assert isinstance(old, Probabilities)
    return np.asarray(np.log((old.proba + PROBABILITY_FLOOR) / (new.proba + PROBABILITY_FLOOR)).max(axis=1))
