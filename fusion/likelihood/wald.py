"""The table of a fit's estimates, with Wald's intervals and p-values."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from peerfuse._types import Array

RATIOS = {"binomial": "odds_ratio", "poisson": "rate_ratio", "cox": "hazard_ratio"}


def wald_table(
    terms: Sequence[str], estimates: Array, std_errors: Array, family: str, coverage: float, freedom: int | None = None
) -> pd.DataFrame:
    """With the residuals' degrees of `freedom`, it goes by Student's t. A family with a log link adds its ratios."""
    with np.errstate(divide="ignore", invalid="ignore"):
        distance = np.abs(estimates / std_errors)
    if freedom is None:
        reach, p_values = ndtri((1 + coverage) / 2), 2 * ndtr(-distance)
    else:
        reach, p_values = stdtrit(freedom, (1 + coverage) / 2), 2 * stdtr(freedom, -distance)

    table = pd.DataFrame(
        {
            "estimate": estimates,
            "std_error": std_errors,
            "lower": estimates - reach * std_errors,
            "upper": estimates + reach * std_errors,
            "p_value": p_values,
        },
        pd.Index(terms, name="term"),
    )
    if ratio := RATIOS.get(family):
        with np.errstate(over="ignore"):
            table[[ratio, "ratio_lower", "ratio_upper"]] = np.exp(table[["estimate", "lower", "upper"]].to_numpy())
    return table
