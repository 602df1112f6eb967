"""A site's privacy budget, as its settings give it."""

import importlib
import math
from dataclasses import dataclass
from numbers import Real

from peerfuse.errors import InputError

DELTA = 1e-6
LEAST_DELTA, MOST_DELTA = 1e-30, 0.01


@dataclass(frozen=True)
class Budget:
    epsilon: float
    delta: float


def checked_budget(epsilon: float | None, delta: float | None) -> Budget | None:
    if epsilon is None:
        if delta is not None:
            raise InputError("`privacy_delta` does nothing by itself; set `privacy_budget` too, such as 3.0")
        return None

    delta = DELTA if delta is None else delta
    if not isinstance(epsilon, Real) or not 0 < epsilon < math.inf:
        raise InputError(f"`privacy_budget` is an epsilon above 0, such as 3.0; got {epsilon!r}")
    if not isinstance(delta, Real) or not LEAST_DELTA <= delta <= MOST_DELTA:
        raise InputError(f"`privacy_delta` is from {LEAST_DELTA:g} to {MOST_DELTA:g}, such as 1e-6; got {delta!r}")

    try:  # now, so that the first job neither fails for want of it nor waits for it
        importlib.import_module("opendp.measurements")
    except ImportError:
        raise InputError('a `privacy_budget` needs an extra: pip install "peerfuse[privacy]"') from None
    return Budget(float(epsilon), float(delta))
