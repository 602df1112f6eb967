"""The closed list of operators and functions.

A gap goes through all of them, as in SQL and R: `x != 1` is neither true nor false where x is a gap. Only `isna`,
`notna` and `fillna` look at one, and `and`, `or` and `ifelse` pass over one that can't change their answer.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.jobs.study.language.syntax import Scalar
from peerfuse.jobs.study.language.values import Kind, Values
from peerfuse.tables.names import label, loosely

DAY = 86_400.0
TIME_ARITHMETIC: dict[tuple[Kind, str, Kind], Kind] = {
    ("times", "-", "times"): "durations",
    ("times", "+", "durations"): "times",
    ("times", "-", "durations"): "times",
    ("durations", "+", "durations"): "durations",
    ("durations", "-", "durations"): "durations",
}
ADVICE: dict[Kind, str] = {
    "words": "compare words with == or in, or have the sites declare the column in `types` or `na_values`",
    "times": "use days(end - start) or year()",
    "durations": "use days()",
}


class Function(NamedTuple):
    """`call` is given Values for its `arguments`, and then a tuple for a list and a plain value for each keyword."""

    call: Callable[..., Values]
    usage: str
    arguments: int = 1
    takes_a_list: bool = False
    keywords: tuple[str, ...] = ()


def literal(value: Scalar) -> Values:
    if isinstance(value, str):
        return Values("words", np.zeros(()), (value,))
    return Values("truths" if isinstance(value, bool) else "numbers", np.array(float(value)))


def numbers(values: Values) -> Array:
    if values.kind in ADVICE:
        raise InputError(f"it needs numbers, and is given {values.kind}; {ADVICE[values.kind]}")
    return values.data


def truths(values: Values) -> Array:
    if values.kind != "truths":
        raise InputError(f"it needs true or false, and is given {values.kind}; write a comparison, such as x == 1")
    return values.data


def _unless_gaps(kind: Kind, result: Array, *given: Values) -> Values:
    return Values(kind, np.where(reduce(np.logical_or, [each.gaps for each in given]), np.nan, result))


def _of_numbers(function: Callable[..., Array], *given: Values) -> Values:
    return _unless_gaps("numbers", function(*map(numbers, given)), *given)


def _add_or_subtract(sign: str, left: Values, right: Values) -> Values:
    function = np.add if sign == "+" else np.subtract
    left, right = _as_time(left, right), _as_time(right, left)
    if kind := TIME_ARITHMETIC.get((left.kind, sign, right.kind)):
        return Values(kind, function(left.data, right.data))
    return _of_numbers(function, left, right)


def _is_quoted(values: Values) -> bool:
    return values.kind == "words" and not values.data.ndim


def _as_time(values: Values, other: Values) -> Values:
    """Beside a time, a literal in quotes is a date."""
    if other.kind != "times" or not _is_quoted(values):
        return values
    time = pd.to_datetime(values.words[0], format="ISO8601", utc=True, errors="coerce")
    if pd.isna(time):
        raise InputError(f"{values.words[0]!r} is no date; write one as '2026-12-31'")
    return Values("times", np.array(time.timestamp()))


def _alike(left: Values, right: Values) -> tuple[Values, Values]:
    """The two as one kind; and if that is words, with one list of them."""
    left, right = _as_time(left, right), _as_time(right, left)
    kinds = {left.kind, right.kind}
    if kinds == {"numbers", "truths"}:
        return Values("numbers", left.data), Values("numbers", right.data)
    if kinds == {"words", "numbers"}:  # the 2 of a column that also has 3+
        left, right = (each if each.data.ndim else _spelled(each) for each in (left, right))
    if left.kind != right.kind:
        raise InputError(f"it mixes {left.kind} with {right.kind}")
    if left.kind != "words":
        return left, right
    words = tuple(dict.fromkeys(left.words + right.words))
    return Values("words", left.places(words), words), Values("words", right.places(words), words)


def _spelled(one: Values) -> Values:
    return one if one.kind == "words" else literal(label(float(one.data)))


def _check_spelling(column: Values, quoted: Values) -> None:
    """A site that writes "yes" would otherwise seem to have nobody with "Yes"."""
    if _is_quoted(quoted) and column.data.ndim:
        word = quoted.words[0]
        if word not in column.words and sum(loosely(own) == loosely(word) for own in column.words) == 1:
            raise InputError(f"a site spells {word!r} in another way; use its spelling, or compare lower(x)")


def _equal(left: Values, right: Values) -> Values:
    _check_spelling(left, right)
    _check_spelling(right, left)
    left, right = _alike(left, right)
    return _unless_gaps("truths", left.data == right.data, left, right)


def _order(function: Callable[..., Array], left: Values, right: Values) -> Values:
    left, right = _alike(left, right)
    if left.kind == "words":
        raise InputError(f"words have no order; {ADVICE['words']}")
    return _unless_gaps("truths", function(left.data, right.data), left, right)


def _among(values: Values, items: tuple[Scalar, ...]) -> Values:
    distinct, places = np.unique(values.data, return_inverse=True)
    few = replace(values, data=distinct)
    return reduce(_or, (_equal(few, literal(item)) for item in items)).take(places.reshape(values.data.shape))


def _not(values: Values) -> Values:
    return Values("truths", 1 - truths(values))


def _and(left: Values, right: Values) -> Values:
    return Values("truths", np.where((truths(left) == 0) | (truths(right) == 0), 0.0, left.data * right.data))


def _or(left: Values, right: Values) -> Values:
    return _not(_and(_not(left), _not(right)))


def _isna(values: Values) -> Values:
    return Values("truths", values.gaps.astype(float))


def _ifelse(condition: Values, yes: Values, no: Values) -> Values:
    yes, no = _alike(yes, no)
    chosen = np.where(truths(condition) == 1, yes.data, no.data)
    return Values(yes.kind, np.where(condition.gaps, np.nan, chosen), yes.words)


def _days(values: Values) -> Values:
    if values.kind != "durations":
        raise InputError(f"days takes a duration, and is given {values.kind}; write days(end - start), of two dates")
    return Values("numbers", values.data / DAY)


def _year(values: Values) -> Values:
    if values.kind != "times":
        raise InputError(f"year takes dates, and is given {values.kind}; the sites can declare them in `types`")
    years = np.floor(np.nan_to_num(values.data)).astype("M8[s]").astype("M8[Y]").astype(float)
    return _unless_gaps("numbers", 1970 + years, values)


def _lower(values: Values) -> Values:
    if values.kind != "words":
        raise InputError(f"lower takes words, and is given {values.kind}")
    codes, words = pd.factorize(np.array([word.strip().lower() for word in values.words], object))
    return Values("words", np.append(codes, np.nan)[values.codes], tuple(words))


def _cut(values: Values, edges: tuple[Scalar, ...], right: Scalar = True) -> Values:
    """As pandas cuts: a value outside the edges is in no band."""
    if len(edges) < 2 or any(isinstance(edge, str) for edge in edges) or (np.diff(edges) <= 0).any():
        raise InputError("cut needs two or more edges that rise, such as [-inf, 50, 65, inf]")
    band = np.searchsorted(np.array(edges, float), numbers(values), "left" if right else "right") - 1
    form = "({}, {}]" if right else "[{}, {})"
    names = tuple(form.format(label(low), label(high)) for low, high in pairwise(edges))
    return Values("words", np.where((band >= 0) & (band < len(names)), band, np.nan), names, ordered=True)


def _binary(call: Callable[..., Values], sign: str) -> Function:
    return Function(call, f"x {sign} y", arguments=2)


_ARITHMETIC = {"*": np.multiply, "/": np.divide, "//": np.floor_divide, "%": np.mod, "**": np.power}
_ORDERS = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}
_MATHS = (np.log, np.log2, np.log10, np.log1p, np.exp, np.sqrt, np.floor)

FUNCTIONS: dict[str, Function] = {
    **{sign: _binary(partial(_add_or_subtract, sign), sign) for sign in "+-"},
    **{sign: _binary(partial(_of_numbers, function), sign) for sign, function in _ARITHMETIC.items()},
    **{sign: _binary(partial(_order, function), sign) for sign, function in _ORDERS.items()},
    "==": _binary(_equal, "=="),
    "!=": _binary(lambda left, right: _not(_equal(left, right)), "!="),
    "in": Function(_among, "x in [1, 2]", takes_a_list=True),
    "not in": Function(lambda values, items: _not(_among(values, items)), "x not in [1, 2]", takes_a_list=True),
    "and": _binary(_and, "and"),
    "or": _binary(_or, "or"),
    "not": Function(_not, "not x"),
    **{each.__name__: Function(partial(_of_numbers, each), f"{each.__name__}(x)") for each in _MATHS},
    "abs": Function(partial(_of_numbers, np.abs), "abs(x)"),
    "minimum": Function(partial(_of_numbers, np.minimum), "minimum(x, y)", arguments=2),
    "maximum": Function(partial(_of_numbers, np.maximum), "maximum(x, y)", arguments=2),
    "I": Function(lambda values: values, "I(x + y)"),
    "isna": Function(_isna, "isna(x)"),
    "notna": Function(lambda values: _not(_isna(values)), "notna(x)"),
    "fillna": Function(lambda values, fill: _ifelse(_isna(values), fill, values), "fillna(x, 0)", arguments=2),
    "ifelse": Function(_ifelse, "ifelse(condition, x, y)", arguments=3),
    "days": Function(_days, "days(end - start)"),
    "year": Function(_year, "year(date)"),
    "lower": Function(_lower, "lower(x)"),
    "cut": Function(_cut, "cut(x, [0, 50, 65, inf], right=True)", takes_a_list=True, keywords=("right",)),
}
