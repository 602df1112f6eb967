"""A site's privacy budget, as its settings give it."""

import importlib
import math
from dataclasses import dataclass
from numbers import Integral, Real

from peerfuse.errors import InputError

DELTA = 1e-6
LEAST_DELTA, MOST_DELTA = 1e-30, 0.01
MOST_ROWS_PER_PERSON = 1000


@dataclass(frozen=True)
class Budget:
    epsilon: float
    delta: float
    rows_per_person: int = 1  # that a run uses, and so covers


def checked_budget(
    epsilon: float | None, delta: float | None, person: str | None = None, rows_per_person: int | None = None
) -> Budget | None:
    if rows_per_person is not None:
        if epsilon is None or person is None:
            raise InputError("`rows_per_person` does nothing without `person` and a `privacy_budget`; set those too")
        if not isinstance(rows_per_person, Integral) or not 1 <= rows_per_person <= MOST_ROWS_PER_PERSON:
            raise InputError(f"`rows_per_person` is from 1 to {MOST_ROWS_PER_PERSON:,}; got {rows_per_person!r}")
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
    return Budget(float(epsilon), float(delta), int(rows_per_person or 1))
