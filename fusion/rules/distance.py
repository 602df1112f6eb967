"""How near a row is to a site's own training inputs, which is where its model can be trusted."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.experts.cache import Cached
from peerfuse.experts.encoders.kept import RowEncoder
from peerfuse.experts.site import LoadedSite
from peerfuse.experts.vote import ModelFailure
from peerfuse.fusion.runtime.facts import Facts
from peerfuse.tables.rows import Rows

NEIGHBOURS = 3
MAX_REFERENCE = 10_000  # rows kept of a larger site
FLOOR_ROWS, FLOOR_QUANTILE = 500, 0.1
NEAREST, FARTHEST = 0.01, 100.0  # in pooled standard deviations; they also bound the range of a masked weight
LARGEST_CELL = 1e6  # in the same unit
UNEQUAL_TEXTS = 2.0  # the mean squared difference of two standardised random numbers
TIED = 1e-4  # squared distances within this share of each other are equal but for rounding
CELLS = 1 << 16  # distances held at a time, to stay in the processor's cache


class Neighbours(NamedTuple):
    """Of one training row, among the site's other training rows."""

    row: int
    nearest: Array  # the rows that tie for nearest
    distance: float


class _Words(NamedTuple):
    known: pd.Index
    codes: Array  # for each training row


class Neighbourhood:
    """Distance is the root mean square over the shared columns, standardised on all sites' rows together.

    Two unequal texts are as far apart as two random numbers. A missing value is left out of an asked row, and
    stands at the site's own mean in a training row, as a fill value does. An encoder's vectors, of length one, count
    for as much as all the other columns together.
    """

    def __init__(self, train: Rows, facts: Facts, encoder: RowEncoder | None = None) -> None:
        self._encoder = encoder if facts.encoded else None
        self._worth = max(1, len(facts.columns)) if self._encoder else 0  # of the vectors, in columns
        self._kept = np.arange(len(train))
        if len(train) > MAX_REFERENCE:
            self._kept = np.random.default_rng(0).choice(len(train), MAX_REFERENCE, replace=False)
            train = train.take(self._kept)
        self._train = train

        is_numeric = np.array(facts.scales) > 0
        self._numeric = [name for name, numeric in zip(facts.columns, is_numeric, strict=True) if numeric]
        self._centres = np.array(facts.centres)[is_numeric]
        self._scales = np.array(facts.scales)[is_numeric]
        self._limits = np.array(facts.limits)[is_numeric]

        self._texts: dict[str, _Words] = {}
        for name, numeric in zip(facts.columns, is_numeric, strict=True):
            if not numeric:
                codes, words = pd.factorize(train.words(name))
                self._texts[name] = _Words(pd.Index(words), codes.astype(np.int32))

        x = self._points(train)
        gaps = np.isnan(x)
        own_means = np.nansum(x, axis=0) / np.maximum((~gaps).sum(axis=0), 1)
        x = np.where(gaps, own_means, x)
        # (a - x)² = a² - 2ax + x², so one product with [a, 1] gives all but a². A gap adds the variance that it hides.
        self._reference = np.vstack([-2 * x.T, (x * x + gaps).T])

    def distance(self, rows: Rows) -> Array:
        """The mean distance to the nearest training rows."""
        return np.asarray(np.clip(self._nearest(rows, NEIGHBOURS), self._floor, FARTHEST).mean(axis=1))

    def of_own_rows(self, most: int) -> list[Neighbours]:
        """For so many training rows. They are spread from the centre outwards, so their order doesn't matter."""
        outwards = np.argsort(np.nansum(self._standardised(self._train) ** 2, axis=1), kind="stable")
        chosen = outwards[np.linspace(0, len(outwards) - 1, min(most, len(outwards))).astype(int)]
        count = min(NEIGHBOURS, len(outwards) - 1)

        found = []
        for part, block, own_squares, columns in self._blocks(self._train.take(chosen)):
            for row, squares in zip(chosen[part], (block + own_squares) / columns, strict=True):
                squares[row] = np.inf
                least = np.maximum(np.partition(squares, count - 1)[:count], 0)
                tied = squares <= least.min() * (1 + TIED) + 1e-12
                distance = np.clip(np.sqrt(least).mean(), NEAREST, FARTHEST)
                found.append(Neighbours(self._kept[row], self._kept[tied], distance))
        return found

    @cached_property
    def _floor(self) -> float:
        """No neighbour counts as nearer than the site's rows commonly are to each other.

        An exact match would otherwise take over the vote, and show that the row is in the site's data.
        """
        some = self._train.take(slice(0, None, max(1, len(self._train) // FLOOR_ROWS)))
        to_next = self._nearest(some, 2)[:, -1]  # the nearest is the row itself
        return max(NEAREST, float(np.quantile(to_next, FLOOR_QUANTILE)))

    def _standardised(self, rows: Rows) -> Array:
        away = np.column_stack([np.empty((len(rows), 0)), *map(rows.numbers, self._numeric)]) - self._centres
        away[np.abs(away) > self._limits] = np.nan
        return np.asarray(np.clip(away / self._scales, -LARGEST_CELL, LARGEST_CELL))

    def _points(self, rows: Rows) -> Array:
        if self._encoder is None:
            return self._standardised(rows)
        try:
            vectors = self._encoder.vectors(rows)
        except InputError as error:
            raise ModelFailure(str(error)) from None
        return np.hstack(
            [self._standardised(rows), vectors * (self._worth / len(self._encoder.encoding.columns)) ** 0.5]
        )

    def _nearest(self, rows: Rows, count: int) -> Array:
        """For each row, the distances to so many training rows, the nearest first."""
        found = np.empty((len(rows), min(count, len(self._train))))
        for part, block, own_squares, columns in self._blocks(rows):
            lines = np.arange(len(block))
            for rank in range(found.shape[1]):
                nearest = block.argmin(axis=1)
                found[part, rank] = block[lines, nearest]
                block[lines, nearest] = np.inf
            found[part] = np.sqrt(np.maximum(found[part] + own_squares, 0) / columns)
        return found

    def _blocks(self, rows: Rows) -> Iterator[tuple[slice, Array, Array, Array]]:
        """A few rows at a time. Their squared distances to all training rows are (block + own_squares) / columns."""
        x = self._points(rows)
        seen = ~np.isnan(x)
        x = np.where(seen, x, 0.0)
        asked = np.hstack([x, seen])
        own_squares = (x * x).sum(axis=1, keepdims=True)
        columns = np.maximum(
            seen[:, : len(self._numeric)].sum(axis=1, keepdims=True) + len(self._texts) + self._worth, 1
        )
        codes = [(words.known.get_indexer(rows.words(name)), words.codes) for name, words in self._texts.items()]

        step = max(8, CELLS // len(self._train))
        for start in range(0, len(rows), step):
            part = slice(start, start + step)
            block = asked[part] @ self._reference
            if codes:
                unequal = np.zeros(block.shape, np.min_scalar_type(len(codes)))
                for asked_codes, own_codes in codes:
                    unequal += asked_codes[part, None] != own_codes
                block += UNEQUAL_TEXTS * unequal
            yield part, block, own_squares[part], columns[part]


NEIGHBOURHOODS = Cached[Neighbourhood](most=2)  # by facts: askers that are granted less have their own


def distance(site: LoadedSite, facts: Facts, rows: Rows) -> Array:
    assert site.train is not None
    own = site.train.rows
    near = NEIGHBOURHOODS.get(site.cache, facts, lambda: Neighbourhood(own, facts, site.encoder))

    tidy = site.expert.inputs.tidy(rows)[0]
    return near.distance(tidy.select(tidy.names, own.names))  # a bare array's columns go by position
