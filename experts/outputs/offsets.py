"""The columns that a fitted model needs beside its features: an exposure, or an offset on the scale of its link."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from peerfuse._types import Array


@dataclass(frozen=True)
class WithOffset:
    """Takes a Scorer's `run` its offset from the rows. The model's own columns are the first `width` of them."""

    run: Callable[..., Any]
    width: int
    exposure: int | None  # the place of its column
    offset: int | None

    def __call__(self, native: Any, rows: Any) -> Array:
        cells = rows.iloc if isinstance(rows, pd.DataFrame) else rows
        total = np.zeros(len(rows))
        if self.offset is not None:
            total += np.asarray(cells[:, self.offset], np.float64)
        if self.exposure is not None:
            with np.errstate(invalid="ignore", divide="ignore"):
                total += np.log(np.asarray(cells[:, self.exposure], np.float64))

        usable = np.isfinite(total)
        said = np.asarray(self.run(native, cells[:, : self.width], np.where(usable, total, 0)), np.float64)
        return np.where(usable[:, None], said.reshape(len(rows), -1), np.nan)
