"""A design: the columns that a formula makes, once the pooled rows have settled its levels and knots.

The columns, their order and their names are those of statsmodels' formulas (the library patsy).
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, product
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator
from scipy.interpolate import BSpline, CubicSpline
from scipy.linalg import qr

from peerfuse._types import Array, Frozen
from peerfuse.errors import InputError
from peerfuse.jobs.study.language.formula import HIGHEST_ORDER, MOST_TERMS, Factor, Formula, Term, read_factor
from peerfuse.jobs.study.language.functions import numbers
from peerfuse.jobs.study.language.syntax import Expression
from peerfuse.jobs.study.language.values import Values

INTERCEPT = "Intercept"
ROWS_AT_ONCE = 1 << 15


class Number(Frozen):
    coding: Literal["number"] = "number"

    def suffixes(self, full: bool) -> list[str]:
        return [""]

    def columns(self, values: Values, full: bool) -> Array:
        return numbers(values)[:, None]


class Category(Frozen):
    """A column for each level; but for the reference, unless it is coded in `full`."""

    coding: Literal["category"] = "category"
    levels: tuple[str, ...]
    reference: str

    def suffixes(self, full: bool) -> list[str]:
        return [f"[{level}]" if full else f"[T.{level}]" for level in self.levels if full or level != self.reference]

    def columns(self, values: Values, full: bool) -> Array:
        places = values.places(self.levels)[:, None]
        wanted = [place for place, level in enumerate(self.levels) if full or level != self.reference]
        return np.where(np.isnan(places), np.nan, places == wanted)


class Spline(Frozen):
    """B-splines, whose end pieces go on beyond the outer knots; or natural cubic ones, which are straight there."""

    coding: Literal["bs", "cr"]
    knots: tuple[float, ...] = Field(min_length=2, max_length=60)  # the outer ones too
    degree: int = Field(default=3, ge=1, le=5)
    first: int = Field(default=0, ge=0, le=1)  # a natural spline's columns add up to one, so its first may be left out
    means: tuple[float, ...] = ()  # if its columns are centred: their means before that

    def suffixes(self, full: bool) -> list[str]:
        width = len(self.knots) + (self.degree - 2 if self.coding == "bs" else -bool(self.means))
        return [f"[{place}]" for place in range(self.first, width)]

    def columns(self, values: Values, full: bool) -> Array:
        x, knots = numbers(values), np.array(self.knots)
        if self.coding == "bs":
            repeated = np.pad(knots, self.degree, "edge")
            return np.asarray(BSpline(repeated, np.eye(len(knots) + self.degree - 1), self.degree)(x)[:, 1:])

        curves, inside = CubicSpline(knots, np.eye(len(knots)), bc_type="natural"), np.clip(x, knots[0], knots[-1])
        basis = curves(inside) + curves(inside, 1) * (x - inside)[:, None]
        return np.asarray(basis @ qr(np.array(self.means)[:, None])[0][:, 1:] if self.means else basis[:, self.first :])


Coding = Annotated[Number | Category | Spline, Field(discriminator="coding")]
Block = dict[str, bool]  # the factors whose columns are multiplied together, and whether each is coded in full


class Design(Frozen):
    codings: dict[str, Coding]  # by the factor's text
    blocks: tuple[Block, ...]  # the intercept's has no factors

    @classmethod
    def of(cls, formula: Formula, codings: Mapping[str, Number | Category | Spline], intercept: bool) -> Self:
        categories = {text for text, coding in codings.items() if isinstance(coding, Category)}
        blocks = tuple(_blocks([(), *formula.terms] if intercept else formula.terms, categories))
        if (width := _width(codings, blocks)) > MOST_TERMS:
            raise InputError(f"the formula makes {width:,} terms, over the limit of {MOST_TERMS}")
        return cls(codings=dict(codings), blocks=blocks)

    @model_validator(mode="after")
    def _check(self) -> Self:
        """It may come from a peer, or a file."""
        if any(len(block) > HIGHEST_ORDER or block.keys() - self.codings for block in self.blocks):
            raise ValueError("a term doesn't match the factors")
        if max(len(self.codings), _width(self.codings, self.blocks)) > MOST_TERMS:
            raise ValueError("there are too many terms")
        return self

    @property
    def factors(self) -> dict[str, Factor]:
        return {text: read_factor(text) for text in self.codings}

    @property
    def expressions(self) -> list[Expression]:
        return [factor.expression for factor in self.factors.values()]

    @property
    def intercept(self) -> bool:
        return {} in self.blocks

    def without_intercept(self) -> "Design":
        return Design(codings=self.codings, blocks=tuple(filter(None, self.blocks)))

    @property
    def terms(self) -> list[str]:
        names, terms = {text: factor.name for text, factor in self.factors.items()}, []
        for block in self.blocks:
            each = [[names[text] + end for end in self.codings[text].suffixes(full)] for text, full in block.items()]
            terms += [":".join(reversed(parts)) or INTERCEPT for parts in product(*reversed(each))]
        return terms

    @property
    def formula_terms(self) -> list[list[str]]:
        """For each column, the names of the factors in it."""
        names = {text: factor.name for text, factor in self.factors.items()}
        return [[names[text] for text in block] for block in self.blocks for _ in range(_width(self.codings, [block]))]

    def matrix(self, values: Mapping[str, Values], rows: int) -> Array:
        """`values` are the factors', by their texts. A row with a gap, or with no known level, holds NaN."""
        given = {text: values[text] for text in self.codings}
        given |= {text: given[text].as_words() for text, own in self.codings.items() if isinstance(own, Category)}
        matrix = np.empty((rows, _width(self.codings, self.blocks)), order="F")
        for start in range(0, rows, ROWS_AT_ONCE):
            some = slice(start, min(start + ROWS_AT_ONCE, rows))
            parts = [self._block(block, given, some) for block in self.blocks]
            matrix[some] = np.hstack(parts) if parts else 0
        return matrix

    def _block(self, block: Block, values: Mapping[str, Values], some: slice) -> Array:
        columns = np.ones((some.stop - some.start, 1))
        for text, full in block.items():  # the first factor varies fastest
            own = self.codings[text].columns(values[text].take(some), full)
            columns = (own[:, :, None] * columns[:, None, :]).reshape(len(columns), -1)
        return columns


def _width(codings: Mapping[str, Number | Category | Spline], blocks: Sequence[Block]) -> int:
    return sum(math.prod(len(codings[text].suffixes(full)) for text, full in block.items()) for block in blocks)


def _blocks(terms: Sequence[Term], categories: set[str]) -> Iterator[Block]:
    """Terms with the same numbers go together, the simplest first. Each adds only what those before it don't span."""
    by_numbers: dict[frozenset[str], list[Term]] = {frozenset(): []}
    for term in terms:
        by_numbers.setdefault(frozenset(term) - categories, []).append(term)

    for together in by_numbers.values():
        spanned: set[frozenset[str]] = set()
        for term in sorted(together, key=len):
            own = [text for text in term if text in categories]
            subsets = [subset for size in range(len(own) + 1) for subset in combinations(own, size)]
            lacking = [dict.fromkeys(subset, False) for subset in subsets if frozenset(subset) not in spanned]
            spanned.update(map(frozenset, subsets))
            for part in _joined(lacking):
                yield {text: part.get(text, False) for text in term if text in part or text not in categories}


def _joined(parts: list[Block]) -> list[Block]:
    """`a` and `a:b`, where b lacks its reference, are together `a:b` with b in full."""
    for short, long in combinations(range(len(parts)), 2):
        if len(parts[long]) == len(parts[short]) + 1 and parts[short].items() <= parts[long].items():
            parts[long] = {text: parts[short].get(text, True) for text in parts[long]}
            return _joined(parts[:short] + parts[short + 1 :])
    return parts
