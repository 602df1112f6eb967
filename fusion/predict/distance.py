"""How near a row is to a site's own training inputs, which is where its model can be trusted."""

import numpy as np
import pandas as pd

from peerfuse._types import Array
from peerfuse.experts.site import LoadedSite
from peerfuse.fusion.facts import Facts
from peerfuse.tables.rows import Rows

NEIGHBOURS = 3
MAX_REFERENCE = 10_000  # rows kept of a larger site
FLOOR_QUANTILE = 0.1
NEAREST, FARTHEST = 0.01, 100.0  # in pooled standard deviations; they also bound the range of a masked weight
CELLS = 1 << 16  # distances held at a time, to stay in the processor's cache


class Neighbourhood:
    """Distance is the root mean square over the shared columns, standardised on all sites' rows together.

    Two unequal texts are as far apart as two random numbers. A missing value is left out of an asked row, and
    stands at the site's own mean in a training row.
    """

    def __init__(self, train: Rows, facts: Facts) -> None:
        if len(train) > MAX_REFERENCE:
            train = train.take(np.random.default_rng(0).choice(len(train), MAX_REFERENCE, replace=False))
        scales = np.array(facts.scales)
        self._numeric = [name for name, scale in zip(facts.columns, scales, strict=True) if scale]
        self._centres, self._scales = np.array(facts.centres)[scales > 0], scales[scales > 0]
        self._texts = {}
        for name in facts.columns:
            if name not in self._numeric:
                codes, words = pd.factorize(train.words(name))
                self._texts[name] = codes.astype(np.int32), pd.Index(words)
        x = self._standardised(train)
        gaps = np.isnan(x)
        x = np.where(gaps, np.nansum(x, axis=0) / np.maximum((~gaps).sum(axis=0), 1), x)
        self._reference = np.vstack([-2 * x.T, (x * x + gaps).T])  # a gap adds the variance of what it hides
        # No neighbour counts as nearer than the site's rows commonly are to each other. An exact match would
        # otherwise take over the vote, and show that the row is in the site's data.
        own = self._nearest(train.take(slice(0, None, max(1, len(train) // 500))), 2)[:, -1]
        self._floor = max(NEAREST, float(np.quantile(own, FLOOR_QUANTILE)))

    def distance(self, rows: Rows) -> Array:
        return np.asarray(np.clip(self._nearest(rows, NEIGHBOURS), self._floor, FARTHEST).mean(axis=1))

    def _standardised(self, rows: Rows) -> Array:
        x = np.column_stack([np.empty((len(rows), 0)), *map(rows.numbers, self._numeric)])
        return np.asarray(np.clip((x - self._centres) / self._scales, -1e6, 1e6))

    def _nearest(self, rows: Rows, count: int) -> Array:
        x, size = self._standardised(rows), self._reference.shape[1]
        seen = ~np.isnan(x)
        x = np.where(seen, x, 0.0)
        asked, dims = np.hstack([x, seen]), seen.sum(axis=1) + len(self._texts)
        codes = [(words.get_indexer(rows.words(name)), own) for name, (own, words) in self._texts.items()]
        squares = np.empty((len(rows), min(count, size)))
        step = max(8, CELLS // size)
        for start in range(0, len(rows), step):
            part = slice(start, start + step)
            block = asked[part] @ self._reference
            if codes:
                unequal = np.zeros(block.shape, np.min_scalar_type(len(codes)))
                for theirs, own in codes:
                    unequal += theirs[part, None] != own
                block += 2.0 * unequal
            line = np.arange(len(block))
            for rank in range(squares.shape[1]):
                nearest = block.argmin(axis=1)
                squares[part, rank] = block[line, nearest]
                block[line, nearest] = np.inf
        return np.asarray(np.sqrt(np.maximum(squares + (x * x).sum(axis=1)[:, None], 0) / np.maximum(dims, 1)[:, None]))


def distance(site: LoadedSite, facts: Facts, rows: Rows) -> Array:
    assert site.train is not None
    if site.cache.get("neighbourhood", (None,))[0] != facts:
        site.cache["neighbourhood"] = facts, Neighbourhood(site.train.rows, facts)
    near: Neighbourhood = site.cache["neighbourhood"][1]
    tidy = site.expert.inputs.tidy(rows)[0]
    return near.distance(tidy.select(tidy.names, site.train.rows.names))  # a bare array's columns go by position
