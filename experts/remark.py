"""A warning about some of a site's rows, in one form for the site's own people and another for everyone else."""

import math
from typing import Self

import numpy as np

from peerfuse._types import Array


class Remark(str):
    """As text, it says which rows. Only `as_told` may leave the site."""

    before: str
    rows: int
    after: str

    @classmethod
    def about(cls, before: str, rows: Array, after: str = "") -> Self:
        """`rows` is true for each that it is about, and the sentence names them between `before` and `after`."""
        first, count = int(np.argmax(rows)) + 1, int(rows.sum())
        where = f"in row {first:,}" if count == 1 else f"in {count:,} rows, from row {first:,} on"
        return cls.of(f"{before} {where}{after}", before, count, after)

    @classmethod
    def of(cls, text: str, before: str, rows: int, after: str) -> Self:
        remark = cls(text)
        remark.before, remark.rows, remark.after = before, rows, after
        return remark


def following(start: str, text: str) -> str:
    """The two as one sentence, which is a Remark if `text` is."""
    if not isinstance(text, Remark):
        return start + text
    return Remark.of(start + text, start + text.before, text.rows, text.after)


def as_told(text: str, least_rows: float = math.inf) -> str:
    """It names no row, and counts them only if they are that many."""
    if not isinstance(text, Remark):
        return str(text)
    return f"{text.before} in {f'{text.rows:,}' if text.rows >= least_rows else 'some'} rows{text.after}"
