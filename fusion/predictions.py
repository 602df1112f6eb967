"""What a swarm, a site or a stored model says about some rows. A row with no prediction holds NaN."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from peerfuse._types import Array


@dataclass(frozen=True)
class Numbers:
    mean: Array
    std: Array  # NaN where it is not known
    lower: Array | None = None
    upper: Array | None = None

    @property
    def answered(self) -> Array:
        return ~np.isnan(self.mean)

    def with_interval(self, coverage: float) -> "Numbers":
        """A Gaussian's central interval, unless there is one already."""
        if self.lower is not None:
            return self
        return self.within(NormalDist().inv_cdf((1 + coverage) / 2))

    def within(self, stds: float) -> "Numbers":
        """With an interval that reaches so many standard deviations each way."""
        reach = stds * self.std
        return Numbers(self.mean, self.std, self.mean - reach, self.mean + reach)

    def clipped(self, bounds: tuple[float, float] | None) -> "Numbers":
        """With the predictions and intervals inside the target's range, if it has one."""
        if bounds is None:
            return self
        lower, upper = (None if end is None else np.clip(end, *bounds) for end in (self.lower, self.upper))
        return Numbers(np.clip(self.mean, *bounds), self.std, lower, upper)


@dataclass(frozen=True)
class Probabilities:
    proba: Array  # a column for each class

    @property
    def answered(self) -> Array:
        return ~np.isnan(self.proba[:, 0])


Predictions = Numbers | Probabilities


def only_where(said: Predictions, keep: Array) -> Predictions:
    """With no prediction for the other rows."""
    return _combined([said], lambda arrays: np.where(keep, arrays[0].T, np.nan).T)


def joined(parts: Sequence[Predictions]) -> Predictions:
    """One after another, in fresh arrays. They must be of one kind."""
    return _combined(parts, np.concatenate)


def _combined(parts: Sequence[Predictions], combine: Callable[[list[Array]], Array]) -> Predictions:
    first = parts[0]
    filled = [name for name, array in vars(first).items() if array is not None]
    return type(first)(**{name: combine([getattr(part, name) for part in parts]) for name in filled})
