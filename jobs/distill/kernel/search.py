"""Choosing a surrogate's features, by their summed loss on the validation rows.

A Laplacian kernel suits rough targets. For smooth ones, a Gaussian kernel learns its metric, as the recursive feature
machines of Radhakrishnan et al. do: it is stretched along the directions in which its last fit changes most.
Where that still leaves it short of features, a few are tuned by their gradients, and blended with the rest.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from peerfuse._types import Array
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, add_up, compute, decide
from peerfuse.fusion.runtime.together import together
from peerfuse.jobs.distill.kernel.examples import Material
from peerfuse.jobs.distill.kernel.fit import Fit, blend, fit_ridge, train_hidden_layer, tune_frequencies
from peerfuse.jobs.distill.kernel.model import CHUNK, Basis, Features

FIRST_LENGTH, MOST_LENGTHS = 1.0, 6  # for each column, in standard deviations; each step doubles or halves it
SEARCH_FEATURES = 192  # the search goes by so few, as the bytes go with their square
MOST_INPUTS = 100  # for a metric, which has their square of entries
MOST_LAPS = 3  # of learning the metric
CLEARLY_BETTER = 0.97  # the share of another fit's loss, under which a further fit is worth its bytes
FAR_BEHIND = 1.2  # the same, over which it is given up
SHORT_OF_FEATURES = 0.75  # the same, for all the features against few
SHORTER = 2**-0.5


@dataclass(frozen=True)
class Search:
    me: Seat
    material: Material
    seed: int

    def best(self, basis: Basis, count: int, learns_metric: bool) -> Method[Fit]:
        """With `count` hidden features."""
        few, inputs = min(count, SEARCH_FEATURES), len(self.material.encoder.reach)
        if basis != "kernel":
            features = Features.drawn(basis, self.material.encoder, count, 1, self.seed)
            if basis == "neural":
                features = yield from train_hidden_layer(self.me, features, self.material.training)
            return (yield from self._fit(features, 1))

        walk = _best_length(partial(self._laplacian, few), FIRST_LENGTH)
        if learns_metric and inputs <= MOST_INPUTS:
            rough, (smooth, metric) = yield from together(self.me, walk, self._smoothest(few, inputs))
        else:
            rough, smooth = (yield from walk), None
        if few == count:
            return _best(rough, smooth or rough)

        # More features can follow finer detail, so the best length for them is often shorter.
        if smooth is None or smooth.loss > CLEARLY_BETTER * rough.loss:
            fits = [self._laplacian(count, length) for length in (rough.length, rough.length / 2)]
            return _best(*(yield from together(self.me, *fits)))
        return (yield from self._smooth_in_full(count, rough, smooth, metric))

    def _smooth_in_full(self, count: int, rough: Fit, smooth: Fit, metric: Array) -> Method[Fit]:
        """From the best fits with few features."""
        fits = [self._laplacian(count, rough.length / 2), self._gaussian(metric, count, smooth.length * SHORTER)]
        rough, full = yield from together(self.me, *fits)
        if full.loss > FAR_BEHIND * rough.loss:
            return _best(rough)

        metric = yield from self._metric(full)
        if full.loss >= SHORT_OF_FEATURES * smooth.loss or full.weights.shape[1] > 1:
            return _best(rough, full, (yield from self._gaussian(metric, count, full.length * SHORTER)))

        rest = self._gaussian(metric, count - SEARCH_FEATURES, full.length * SHORTER)
        tuned, drawn = yield from together(self.me, self._tuned(metric, full.length), rest)
        return _best(rough, full, (yield from blend(tuned, drawn, self.material.validation)))

    def _tuned(self, metric: Array, length: float) -> Method[Fit]:
        features = Features.gaussian(metric, SEARCH_FEATURES, length, self.seed)
        return (yield from self._fit((yield from tune_frequencies(self.me, features, self.material.training)), length))

    def _smoothest(self, count: int, inputs: int) -> Method[tuple[Fit, Array]]:
        """The best Gaussian kernel, and its metric."""
        metric = np.eye(inputs)
        best = yield from self._gaussian(metric, count, FIRST_LENGTH)
        for lap in range(MOST_LAPS):
            learned = yield from self._metric(best)
            fit_at = partial(self._gaussian, learned, count)
            fit = yield from (fit_at(best.length) if lap else _best_length(fit_at, best.length))
            goes_on = fit.loss < CLEARLY_BETTER * best.loss
            if fit.loss < best.loss:
                best, metric = fit, learned
            if not goes_on:
                break
        return best, metric

    def _metric(self, fit: Fit) -> Method[Array]:
        """The root of the summed outer products of the fit's gradients, scaled to a mean eigenvalue of one."""
        z = self.material.training.z
        z = z[:: len(z) // CHUNK + 1]

        def own_products() -> Array:
            return np.asarray(sum(each.T @ each for each in map(partial(fit.features.gradients, z), fit.weights.T)))

        sizes, directions = np.linalg.eigh((yield from add_up((yield from compute(own_products)))))
        sizes = np.maximum(sizes, 1e-30)
        return (yield from decide(self.me, Array, directions * np.sqrt(sizes / sizes.mean()) @ directions.T))

    def _laplacian(self, count: int, length: float) -> Method[Fit]:
        return self._fit(Features.drawn("kernel", self.material.encoder, count, length, self.seed), length)

    def _gaussian(self, metric: Array, count: int, length: float) -> Method[Fit]:
        return self._fit(Features.gaussian(metric, count, length, self.seed), length)

    def _fit(self, features: Features, length: float) -> Method[Fit]:
        return fit_ridge(self.me, features, length, self.material.training, self.material.validation)


def _best_length(fit_at: Callable[[float], Method[Fit]], first: float) -> Method[Fit]:
    """It walks downhill: to shorter lengths first, or else to longer."""
    best, step = (yield from fit_at(first)), 0.5
    for attempt in range(MOST_LENGTHS - 1):
        if (other := (yield from fit_at(best.length * step))).loss < best.loss:
            best = other
        elif attempt == 0:
            step = 2.0
        else:
            break
    return best


def _best(*fits: Fit) -> Fit:
    return min(fits, key=lambda fit: fit.loss)
