"""What a model says about a batch of rows."""

from dataclasses import dataclass

import numpy as np

from peerfuse._types import Array

OVERRAN = "the model ran past model_timeout"
STILL_BUSY = "the model is still busy with a call that ran past model_timeout"
LATE = "its vote was not ready in time; see `within`"
SEARCHING = "its model refused some row, and it had not found which in time; see `within`"


class ModelFailure(Exception):
    """The model gives no vote on this batch. The message is the reason that the asker sees."""


class TimedOut(ModelFailure):
    """It says nothing against the model's settings, and quotes no cell."""


class Late(TimedOut):
    """The model may be well, and only slower than the asker would wait."""


@dataclass(frozen=True)
class Vote:
    """`values` has a row for each row asked, and is zero where `ok` is false, for the reason `why`.

    Its columns are a probability for each class, or else mean and std. A std of NaN is not known.
    """

    values: Array
    ok: Array
    why: str = ""

    def differs_from(self, other: "Vote") -> Array:
        """On which rows both are given, and differ by more than rounding."""
        slack = 1e-6 * np.nanstd(self.values[self.ok, 0]) if self.ok.any() else 0
        alike = np.isclose(self.values, other.values, rtol=1e-6, atol=slack, equal_nan=True).all(axis=1)
        return np.asarray(self.ok & other.ok & ~alike)
