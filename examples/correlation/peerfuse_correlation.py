"""A peerfuse plug-in: Pearson's correlations of all sites' rows together, from two sums."""

import numpy as np
import pandas as pd

from peerfuse.plugins import (
    REALS_IN_ANY_UNIT,
    Array,
    Discloses,
    Feature,
    Frozen,
    Job,
    Masks,
    Method,
    Seat,
    add_up,
    compute,
    read_numbers,
)


class Options(Frozen):
    columns: tuple[str, ...]


class Correlations(Frozen):
    columns: tuple[str, ...]
    matrix: Array
    rows: int  # that have a number in every column

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.matrix, self.columns, self.columns)


def correlate(me: Seat, facts: object, options: Options) -> Method[Correlations]:
    """Every site runs this, on its own rows."""
    numbers = yield from read_numbers(me, options.columns)

    *sums, rows = yield from add_up(np.append(numbers.sum(axis=0), len(numbers)), REALS_IN_ANY_UNIT)
    centred = numbers - np.array(sums) / rows  # before squaring, so that a large mean costs no digits
    own_products = yield from compute(lambda: centred.T @ centred)
    products = yield from add_up(own_products, REALS_IN_ANY_UNIT)

    spreads = np.sqrt(np.diag(products))
    return Correlations(columns=options.columns, matrix=products / np.outer(spreads, spreads), rows=round(rows))


FEATURE = Feature(
    "correlation",
    version=1,
    permissions={"correlation": Discloses("sums and cross-products of the columns that the asker names")},
    jobs={"correlation": Job("correlation", Options, Correlations, "correlation", Masks("allowed"), correlate)},
)
