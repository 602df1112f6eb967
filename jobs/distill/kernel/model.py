"""A surrogate: rows are encoded as numbers, mapped to features φ, and the answer is linear in those."""

import hashlib
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import pandas as pd
from scipy.special import softmax

from peerfuse._types import Array, Frozen
from peerfuse.fusion.runtime.model_file import Details, Stored
from peerfuse.fusion.tasks import Numbers, Predictions, Probabilities
from peerfuse.jobs.distill.theory import Agreement
from peerfuse.jobs.distill.verdict import Provenance
from peerfuse.tables.names import loosely, tidy_word
from peerfuse.tables.rows import Rows
from peerfuse.tables.spelling import BLANKS

Basis = Literal["kernel", "linear", "neural"]
TEXT_WIDTH = 32
SPREAD_RANGE = 3.0  # a row's log-variance stays this near to the typical one
FARTHEST = 1e6  # standard deviations
CHUNK = 1024


class Standardiser(Frozen):
    """Numbers are standardised. A text becomes a fixed pattern of signs, so no list of categories is shared or kept."""

    columns: tuple[str, ...]
    centres: tuple[float, ...]
    scales: tuple[float, ...]  # 0 marks a text column
    gaps: tuple[bool, ...]  # whether a missing number gets a flag of its own, besides standing at the centre
    text_width: int = TEXT_WIDTH
    blanks_are_gaps: bool = False  # whether words such as "None" are, as they are when they come from a file
    exact: tuple[str, ...] = ()  # the columns in which letter case and spacing matter, as they do in AA and aa

    def __call__(self, rows: Rows) -> Array:
        parts = []
        for name, centre, scale, gap in zip(self.columns, self.centres, self.scales, self.gaps, strict=True):
            if scale:
                z = (rows.numbers(name) - centre) / scale
                parts += [np.clip(np.nan_to_num(z), -FARTHEST, FARTHEST), *[np.isnan(z)] * gap]
            else:
                codes, words = pd.factorize(rows.words(name))
                parts.append(np.array([self.pattern(name, word) for word in (*words, "")])[codes])
        return np.column_stack(parts)

    def pattern(self, column: str, word: str) -> Array:
        """The empty word stands for a gap."""
        if self.blanks_are_gaps and word in BLANKS:
            word = ""
        spelling = tidy_word(word) if column in self.exact else loosely(word)
        digest = hashlib.sha256(f"{column}\0{spelling}".encode()).digest()
        bits = np.unpackbits(np.frombuffer(digest, np.uint8), count=self.text_width)
        return (2.0 * bits - 1) * float(self.text_width**-0.5)

    @property
    def reach(self) -> Array:
        """For each encoded input, the factor that makes two unequal texts about as far apart as two numbers."""
        each = [
            [1.0] * (1 + gap) if scale else [self.text_width**-0.5] * self.text_width
            for scale, gap in zip(self.scales, self.gaps, strict=True)
        ]
        return np.concatenate(each)


@dataclass(frozen=True)
class Features:
    """φ(z) = 1, z, and cos or relu of (z · projection + offset)."""

    kind: Basis
    projection: Array
    offset: Array

    @classmethod
    def drawn(cls, kind: Basis, encoder: Standardiser, count: int, length: float, seed: int) -> Self:
        """From the seed alone: no row is ever a centre. Cauchy frequencies give the Laplacian kernel."""
        draws, reach = np.random.default_rng(seed), encoder.reach[:, None]
        if kind == "neural":
            return cls(
                kind, draws.normal(size=(len(reach), count)) / len(encoder.columns) ** 0.5, draws.normal(0, 0.5, count)
            )
        frequencies = draws.standard_cauchy((len(reach), count)) * reach / (length * len(encoder.columns))
        return cls(kind, frequencies, draws.uniform(0, 2 * np.pi, count))

    @classmethod
    def gaussian(cls, metric: Array, count: int, length: float, seed: int) -> Self:
        """Of the Gaussian kernel on z · `metric`."""
        draws = np.random.default_rng(seed)
        frequencies = metric @ draws.normal(size=(len(metric), count)) / (length * len(metric) ** 0.5)
        return cls("kernel", frequencies, draws.uniform(0, 2 * np.pi, count))

    def __call__(self, z: Array) -> Array:
        inner = z @ self.projection + self.offset
        hidden = np.maximum(inner, 0) if self.kind == "neural" else np.cos(inner, out=inner)
        return np.hstack([np.ones((len(z), 1)), z, hidden * (2 / max(1, len(self.offset))) ** 0.5])

    @property
    def size(self) -> int:
        return 1 + sum(self.projection.shape)

    def times(self, z: Array, weights: Array) -> Array:
        return np.concatenate([self(z[at : at + CHUNK]) @ weights for at in range(0, max(1, len(z)), CHUNK)])

    def gradients(self, z: Array, weights: Array) -> Array:
        """Of a kernel's φ(z) · weights, for one column of weights: a line for each row."""
        linear, hidden = np.split(weights[1:], [len(self.projection)])
        slopes = -np.sin(z @ self.projection + self.offset) * hidden * (2 / len(hidden)) ** 0.5
        return np.asarray(linear + slopes @ self.projection.T)


def spread_features(z: Array, mean: Array) -> Array:
    """What the log-variance is linear in: the inputs, and the standardised prediction."""
    mean = np.clip(mean, -3, 3)
    return np.column_stack([np.ones(len(z)), mean, mean**2 - 1, np.clip(z, -3, 3)])


class Scaled(Details):
    encoder: Standardiser
    y: tuple[float, float]  # the target's centre and scale


class KernelForm(Scaled):
    surrogate: Basis


class KernelDetails(Provenance, KernelForm):
    pass


class ColbiDetails(KernelDetails):
    gap_to_one_sum: float | None
    imitation_queries: int
    queries_after_imitation: int
    theory: dict[str, Agreement]  # of each site's own surrogate


@dataclass(frozen=True)
class KernelModel:
    encoder: Standardiser
    features: Features
    weights: Array  # a column for each class, giving its logit; or one, giving the standardised mean
    spread: Array | None = None  # for regression: the weights of the log-variance
    y_centre: float = 0.0
    y_scale: float = 1.0

    def __call__(self, rows: Rows) -> Predictions:
        z = self.encoder(rows)
        out = self.features.times(z, self.weights)
        for name, centre, scale in zip(self.encoder.columns, self.encoder.centres, self.encoder.scales, strict=True):
            if scale:  # an infinity, or text in place of a number, is a mistake and not a gap
                numbers = rows.numbers(name)
                out[np.abs(numbers - centre) >= FARTHEST * scale] = np.nan
                if name in rows.texts:
                    out[np.isnan(numbers) & pd.notna(rows.words(name))] = np.nan
        if self.spread is None:
            return Probabilities(softmax(out, axis=1))
        log_variance = limited(spread_features(z, out[:, 0]) @ self.spread, self.spread)
        return Numbers(out[:, 0] * self.y_scale + self.y_centre, np.exp(log_variance / 2) * self.y_scale)

    def outputs(self, rows: Rows) -> Array:
        """A logit for each class, or one column of means in the target's own unit."""
        return self.features.times(self.encoder(rows), self.weights) * self.y_scale + self.y_centre

    def details(self) -> KernelForm:
        return KernelForm(surrogate=self.features.kind, encoder=self.encoder, y=(self.y_centre, self.y_scale))

    def mean_arrays(self) -> dict[str, Array]:
        return {"projection": self.features.projection, "offset": self.features.offset, "weights": self.weights}

    def arrays(self) -> dict[str, Array]:
        return self.mean_arrays() if self.spread is None else self.mean_arrays() | {"spread": self.spread}

    @classmethod
    def of_blend(cls, stored: Stored) -> Self:
        """The kernel in a blend, which has no spread of its own."""
        scales, arrays = stored.details(Scaled), stored.arrays
        features = Features("kernel", arrays["projection"], arrays["offset"])
        return cls(scales.encoder, features, arrays["weights"], None, *scales.y)

    @classmethod
    def of(cls, stored: Stored) -> Self:
        details, arrays = stored.details(KernelForm), stored.arrays
        features = Features(details.surrogate, arrays["projection"], arrays["offset"])
        spread = arrays["spread"] if stored.info.task.has_spread else None
        return cls(details.encoder, features, arrays["weights"], spread, *details.y)


def limited(log_variance: Array, spread: Array) -> Array:
    return np.asarray(np.clip(log_variance, spread[0] - SPREAD_RANGE, spread[0] + SPREAD_RANGE))


def headline(stored: Stored) -> str:
    details = stored.details(KernelDetails)
    return f"A {details.surrogate} surrogate with {details.features:,} features and ridge {details.ridge:.2g}."
