"""What the members' training rows say together: the distance d of a row from each site, and the knee."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import pandas as pd

from peerfuse._types import Array
from peerfuse.agents.simulation.oracle.nearness import (
    FARTHEST,
    NEAREST,
    Points,
    distances,
    floor_of,
    mean_distance,
    nearest,
)
from peerfuse.experts.site import LoadedSite
from peerfuse.experts.site_data import Labelled
from peerfuse.tables.names import column_key
from peerfuse.tables.rows import Rows

POOLS_ITS_ROWS = {"predict", "distill", "train", "forest", "describe"}  # a site that allows any of these
MOST_ROWS, PAIRED_ROWS = 10_000, 500  # of one site
TIED = 1e-4  # the share by which squared distances may differ, and be equal
CONSTANT = 4e-15  # the share of its mean under which a column's spread is only rounding


class Pool:
    """Of the members of an attempt, whether or not they vote in it."""

    def __init__(self, sites: Mapping[str, LoadedSite], classes: tuple[str, ...], masked: bool) -> None:
        self.sites, self._classes = sites, classes
        self.voters = [name for name, site in sites.items() if _votes(site)]
        self._train = {name: site.train for name, site in sites.items() if site.train and site.allow & POOLS_ITS_ROWS}
        self._floors: dict[str, float] = {}
        self.knee_is_unsure = False  # rounding decided which rows it was found from

        inputs = [sites[name].expert.inputs for name in self._train]
        shared = [{column_key(column) for column in each.measurable} for each in inputs]
        columns = [name for each in inputs[:1] for name in each.measurable if _in_all(column_key(name), shared)]
        texts = {column_key(name) for each in inputs for name in each.categories or ()}
        self._texts = [name for name in columns if column_key(name) in texts]
        self._numbers = [name for name in columns if column_key(name) not in texts]

        enough_rows = set(self.voters) <= set(self._train) and len(self._train) >= (3 if masked else 1)
        self.has_distances = enough_rows and bool(columns)

    @cached_property
    def target_size(self) -> float:
        """The largest label, which bounds what rounding can do."""
        tables = [table for site in self.sites.values() for table in (site.train, site.holdout) if table]
        labels = [table.y for table in tables if table.y is not None and table.y.dtype.kind == "f"]
        return float(np.fmax.reduce(np.abs(np.concatenate([[0], *labels]))))

    def distance(self, name: str, rows: Rows) -> Array:
        train, tidy = self._kept(name).rows, self.sites[name].expert.inputs.tidy(rows)[0]
        own = self._points(train, train)
        if name not in self._floors:
            self._floors[name] = floor_of(own)
        return mean_distance(self._points(tidy.select(tidy.names, train.names), train), own, self._floors[name])

    @cached_property
    def knee(self) -> float:
        spacings: list[float] = []
        labels: list[float] = []
        differences: list[float] = []
        for name in self.voters:
            train = self._kept(name)
            if len(train.rows) < 2:
                continue

            points, y = self._points(train.rows, train.rows), self._labels(train)
            paired = self._paired(points)
            apart = distances(points.take(paired), points)
            apart[np.arange(len(paired)), paired] = np.inf
            spacings += list(np.clip(nearest(apart, min(3, len(y) - 1)).mean(axis=1), NEAREST, FARTHEST))

            for row, squares in zip(paired, apart**2, strict=True):
                theirs = y[(squares <= squares.min() * (1 + TIED) + 1e-12) & ~np.isnan(y)]
                if len(theirs) and not np.isnan(y[row]):
                    labels.append(y[row])
                    differences.append(np.mean(theirs != y[row] if self._classes else (theirs - y[row]) ** 2 / 2))

        anyway = self._how_labels_differ(np.array(labels)) if labels else 0
        noise = min(sum(differences) / max(anyway, 1e-300), 1)
        return float((0.3 + 4 * noise**2) * np.exp(np.mean(np.log(spacings or [1]))))

    def _how_labels_differ(self, labels: Array) -> float:
        if self._classes:
            return float(len(labels) - np.sum(np.bincount(labels.astype(int)) ** 2) / len(labels))
        centre = np.nanmean(np.concatenate([self._labels(train) for train in self._train.values()]))
        return float(np.sum((labels - centre) ** 2))

    def _paired(self, points: Points) -> Array:
        """Some rows, at even steps in order of their distance from the pooled centre."""
        squares = np.nansum(points.numbers**2, axis=1)
        order = np.argsort(squares, kind="stable")
        places = np.linspace(0, len(order) - 1, min(PAIRED_ROWS, len(order))).astype(int)

        if len(order) > PAIRED_ROWS:
            as_far = np.isclose(squares[order[1:]], squares[order[:-1]], rtol=1e-12, atol=0)
            numbers = np.nan_to_num(points.numbers[order])
            self.knee_is_unsure |= bool((as_far & (numbers[1:] != numbers[:-1]).any(axis=1)).any())
        return np.asarray(order[places])

    def _labels(self, train: Labelled) -> Array:
        """Numbers, or places among the classes; NaN for any that is neither."""
        if train.y is None:
            return np.full(len(train.rows), np.nan)
        if not self._classes:
            return train.y
        places = pd.Index(self._classes).get_indexer(train.y)
        return np.where(places < 0, np.nan, places)

    def _kept(self, name: str) -> Labelled:
        return self._train[name].thinned(MOST_ROWS)

    def _points(self, rows: Rows, train: Rows) -> Points:
        """A gap in a text, and any text that the site's `train` doesn't have, are one more value."""
        centres, scales = self._scales
        codes = [pd.Index(pd.unique(train.words(name))).dropna().get_indexer(rows.words(name)) for name in self._texts]
        return Points((self._as_numbers(rows) - centres) / scales, np.column_stack([np.empty((len(rows), 0)), *codes]))

    @cached_property
    def _scales(self) -> tuple[Array, Array]:
        """A constant column is measured in its own size, or in 1."""
        pooled = pd.DataFrame(np.concatenate([self._as_numbers(train.rows) for train in self._train.values()]))
        centres = pooled.mean().fillna(0).to_numpy()
        spreads = (pooled - centres).std(ddof=0).to_numpy()
        return centres, np.where(spreads > CONSTANT * np.abs(centres), spreads, np.maximum(np.abs(centres), 1))

    def _as_numbers(self, rows: Rows) -> Array:
        return np.column_stack([np.empty((len(rows), 0)), *map(rows.numbers, self._numbers)])


def _votes(site: LoadedSite) -> bool:
    return site.expert.kind != "untrained" and "predict" in site.allow


def _in_all(key: str, sets: list[set[str]]) -> bool:
    return all(key in each for each in sets)
