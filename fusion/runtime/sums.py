"""What a sum holds, and how its terms are written, added and read. Every runner uses this, with masks or without.

Counts and bounded numbers travel as unsigned integers that wrap round, just wide enough for the total. So they add
up exactly, in any order, and a mask costs no extra byte. Reals travel as floats, or under masks as such integers
too. An integer too wide for one word is several 32-bit digits. Words lie along a new first axis, least first.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from typing import Literal

import numpy as np

from peerfuse._types import Array
from peerfuse.errors import InputError

DIGIT_BITS = 32
LARGEST_FLOAT = 2.0**1000  # so that no total overflows


@dataclass(frozen=True)
class Holds:
    """Each member's terms lie within ±`largest`. As integers, they count units of 2 ** -`fraction_bits`."""

    kind: Literal["counts", "bounded", "reals"]
    largest: float
    fraction_bits: int


def counts(largest: int) -> Holds:
    """Whole numbers, or booleans. The total is an array of int64."""
    return Holds("counts", largest, 0)


def bounded(largest: float, fraction_bits: int) -> Holds:
    """Numbers that are rounded to that many binary places, so that every member gets exactly the same total."""
    return Holds("bounded", largest, fraction_bits)


VOTES = counts(1)
COUNTS = counts(2**48)
REALS = Holds("reals", 2.0**115, 128)  # the range under masks, which suits standardised numbers and their squares
REALS_IN_ANY_UNIT = Holds("reals", LARGEST_FLOAT, 1000)  # eight times the bytes under masks


def encode(values: Array, holds: Holds, members: int, masked: bool) -> Array:
    """One member's terms as they travel, before any mask. A term out of range is an error, never a wrong total."""
    as_floats = holds.kind == "reals" and not masked
    largest = LARGEST_FLOAT if as_floats else holds.largest
    values = np.asarray(values, np.float64)
    if as_floats and np.vdot(values, values) < math.inf:  # the usual case, in one pass
        return values
    if not np.abs(values).max(initial=0) <= largest:  # NaN fails this too
        raise out_of_range(largest)
    if as_floats:
        return values
    if holds.kind == "counts" and (values % 1).any():
        raise ValueError("a sum of counts was given a fraction")

    bits = _bits(holds, members)
    if bits > 64:
        return carry(to_digits(values, holds.fraction_bits, math.ceil(bits / DIGIT_BITS), DIGIT_BITS))
    word = np.min_scalar_type(2**bits - 1)
    return np.asarray(np.rint(np.ldexp(values, holds.fraction_bits))[None].astype(np.int64).astype(word))


def out_of_range(largest: float) -> InputError:
    return InputError(f"a term is outside the ±{largest:.3g} that its sum can hold; look for absurd values")


def alike(first: Array | None, second: Array | None) -> bool:
    """Whether two members' encoded terms can be added."""
    if first is None or second is None:
        return first is second
    return (first.shape, first.dtype) == (second.shape, second.dtype)


def add(terms: Sequence[Array]) -> Array:
    """The one place where encoded terms are added."""
    first, *others = terms
    if not others:
        return first
    if first.dtype.kind == "f" or len(first) == 1:
        return np.asarray(sum(others, first))
    total = first.astype(np.int64)
    for term in others:
        total += term
    return carry(total)


def decode(total: Array, holds: Holds) -> Array:
    if total.dtype.kind == "f":
        return total
    if len(total) == 1:
        whole = np.asarray(total.view(f"i{total.itemsize}")[0], np.int64)
        return whole if holds.kind == "counts" else np.asarray(np.ldexp(whole, -holds.fraction_bits))

    sign = 1 - 2 * (total[-1] >> (DIGIT_BITS - 1)).astype(np.int64)
    units = np.ldexp(1.0, DIGIT_BITS * np.arange(len(total)) - holds.fraction_bits)
    return np.asarray(sign * np.tensordot(units, carry(total * sign), axes=1))


def carry(digits: Array) -> Array:
    """Signed 64-bit digits, brought into their 32 bits. It writes to `digits`."""
    for place in range(1, len(digits)):
        digits[place] += digits[place - 1] >> DIGIT_BITS
    return digits.astype(np.uint32)


@lru_cache(maxsize=256)
def _bits(holds: Holds, members: int) -> int:
    """For the total, with its sign."""
    units = math.ceil(Fraction(holds.largest) * Fraction(2) ** holds.fraction_bits)
    return (members * units).bit_length() + 1


def to_digits(values: Array, fraction_bits: int, count: int, digit_bits: int) -> Array:
    """Each has the sign of its number. Every step is exact: it only moves the point, or drops leading bits."""
    digits, rest = np.empty((count, *values.shape), np.int64), values
    for place in reversed(range(count)):
        unit = 2.0 ** (digit_bits * place - fraction_bits)
        whole = np.trunc(rest / unit) if place else np.rint(rest / unit)
        digits[place] = whole
        rest = rest - whole * unit
    return digits
