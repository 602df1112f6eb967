"""A target that is a number."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

import numpy as np

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.experts.cache import Cached
from peerfuse.experts.site import LoadedSite
from peerfuse.experts.vote import Vote
from peerfuse.fusion.tasks.base import AS_GIVEN, BaseBallot, BasePredictions, BaseTask, Cutoff, Origin
from peerfuse.fusion.tasks.holdout_terms import error_curve
from peerfuse.fusion.tasks.metrics import MAE, R2, RMSE
from peerfuse.tables.column import Column
from peerfuse.tables.convert import convert
from peerfuse.tables.types import NUMBER

STRATA = 10
ERROR_CURVE = Cached[tuple[Array, Array]]()


@dataclass(frozen=True)
class Numbers(BasePredictions):
    mean: Array
    std: Array  # NaN where it is not known
    lower: Array | None = None
    upper: Array | None = None

    @property
    def outputs(self) -> Array:
        return self.mean[:, None]

    @property
    def variance(self) -> Array:
        return self.std**2

    def choose(self, classes: Sequence[str], cutoff: Cutoff | None) -> Array:
        return self.mean

    def details(self, labels: Any) -> dict[str, Any]:
        return {"std": self.std, "lower": self.lower, "upper": self.upper}

    def losses(self, y: Array) -> Array:
        return np.asarray((self.mean - y) ** 2)

    def surprises(self, y: Array, variance: float) -> Array:
        return self.losses(y) / (2 * variance)

    def worst_excess(self, old: BasePredictions, variance: float) -> Array:
        """If the truth were one typical error away."""
        apart = np.abs(self.mean - old.outputs[:, 0]) / variance**0.5
        return np.asarray(apart**2 / 2 + apart)

    def covers(self, y: Array) -> Array:
        return np.asarray((y >= self.lower) & (y <= self.upper))

    def coverage(self, y: Array, label_sets: Array | None) -> dict[str, float]:
        assert self.lower is not None and self.upper is not None
        return {"coverage": float(self.covers(y).mean()), "width": float(np.mean(self.upper - self.lower))}

    def with_interval(self, coverage: float) -> "Numbers":
        return self if self.lower is not None else self.within(NormalDist().inv_cdf((1 + coverage) / 2))

    def within(self, stds: Array | float) -> "Numbers":
        reach = stds * self.std
        return Numbers(self.mean, self.std, self.mean - reach, self.mean + reach)

    def clipped(self, bounds: tuple[float, float] | None) -> "Numbers":
        if bounds is None:
            return self
        lower, upper = (None if end is None else np.clip(end, *bounds) for end in (self.lower, self.upper))
        return Numbers(np.clip(self.mean, *bounds), self.std, lower, upper)


class NumberRule(Protocol):
    def number_terms(self, mean: Array, variance: Array, power: Array, ballot: "NumberBallot") -> list[Array]: ...

    def read_numbers(self, total: Array, voters: Array) -> tuple[Array, Array]: ...


class Peak(NamedTuple):
    """Of a density that is not Gaussian."""

    mode: Array
    width: Array  # the std of a Gaussian with as sharp a peak
    low: Array  # nearly all the mass lies between these
    high: Array


@dataclass(kw_only=True)
class NumberBallot(BaseBallot):
    ROWWISE = ("ok", "distance", "mean", "std", "local_error")
    known: ClassVar[Array] = np.ones(1, bool)  # every site knows the one output

    mean: Array
    std: Array  # NaN where a point predictor has no holdout
    peak: Peak | None = None
    local_error: Array | None = None  # as `error`, but among holdout rows with a prediction like each row's

    def predictions(self) -> Numbers:
        return Numbers(np.where(self.ok, self.mean, np.nan), np.where(self.ok, self.std, np.nan))

    def terms(self, rule: NumberRule, power: Array, origin: Origin) -> Array:
        mean, std = self.mean, self.std
        if origin is not AS_GIVEN:
            mean, std = (mean - origin.centre) / origin.unit, std / origin.unit
        return np.array(rule.number_terms(mean, std * std, power, self))

    def credited(self, weight: Array) -> Array:
        return weight / self.error

    def shown(self) -> "NumberBallot":
        return replace(self, peak=None)


class Regression(BaseTask):
    """The target's pooled mean and standard deviation are known if the sites' data holds it."""

    name: Literal["regression"] = "regression"
    centre: float = 0.0
    scale: float | None = None
    holdout_scale: float | None = None  # in place of `scale`, and then with their centre, if only holdouts have it
    limit: float = np.inf  # a label further than this from the centre may be a fill value
    range: tuple[float, float] | None = None  # that predictions and intervals stay inside

    classes: ClassVar[tuple[str, ...]] = ()
    text_labels: ClassVar[bool] = False
    metrics = (RMSE, MAE, R2)
    error_metric = RMSE
    dtype = float
    has_spread = True
    plain_rule = "gpoe"
    distance_exponent = 4.0

    @property
    def outputs(self) -> int:
        return 1

    @property
    def unit(self) -> float:
        """Sums are taken in this unit, so that the target's own doesn't matter."""
        return self.scale or self.holdout_scale or 1.0

    @property
    def origin(self) -> Origin:
        return Origin(self.centre, self.unit) if self.scale or self.holdout_scale else AS_GIVEN

    def origin_among(self, ballots: Sequence[Any], voters: Array) -> Origin:
        total = np.sum([ballot.mean * ballot.ok for ballot in ballots], axis=0)
        return Origin(total / np.maximum(voters, 1), self.unit)

    def read(self, column: Column, target: str, source: str) -> Array:
        converted = convert(column, NUMBER)
        wrong = np.isinf(converted.column.values)
        if converted.unreadable is not None:
            wrong |= converted.unreadable
        if wrong.any():
            raise InputError(f"{source}: {target} should hold numbers, but has {column.spellings()[wrong][0]!r}")
        return converted.column.values

    def encode(self, y: Array) -> Array:
        if y.dtype.kind == "U":
            return np.full(len(y), np.nan)
        return y

    def decode(self, chosen: Array, answered: Array) -> Array:
        return chosen

    def as_outputs(self, encoded: Array) -> Array:
        return encoded[:, None]

    def scatter(self, squares: Array, rows: float) -> float:
        return float(squares[0])

    def strata(self, encoded: Array) -> dict[str, Array]:
        return ranges(encoded, STRATA)

    def ballot(self, site: LoadedSite, vote: Vote, adapted: bool) -> NumberBallot:
        mean, std = vote.values.T
        if vote.why:
            mean, std = np.where(vote.ok, mean, self.centre), np.where(vote.ok, std, self.unit)
        ballot = NumberBallot(ok=vote.ok, why=vote.why, mean=mean, std=std, error=site.misfit)
        if adapted and (answers := site.answers) is not None and site.expert.kind != "density":
            ballot.local_error = np.interp(mean, *ERROR_CURVE.get(site.cache, None, lambda: error_curve(site, answers)))
        return ballot

    def blank_ballot(self, count: int, failure: str) -> NumberBallot:
        ok, ones = np.zeros(count, bool), np.ones(count)
        return NumberBallot(ok=ok, distance=ones, failure=failure, mean=ones * self.centre, std=ones * self.unit)

    def read_total(self, rule: NumberRule, total: Array, voters: Array, origin: Origin) -> Numbers:
        mean, variance = rule.read_numbers(total, voters)
        if origin is AS_GIVEN:
            return Numbers(mean, np.sqrt(variance))
        return Numbers(mean * origin.unit + origin.centre, np.sqrt(variance) * origin.unit)

    def predictions(self, outputs: Array, std: Array | float = np.nan) -> Numbers:
        return Numbers(outputs[:, 0], np.full(len(outputs), std))

    def no_predictions(self, count: int) -> Numbers:
        return Numbers(*np.full((4, count), np.nan))

    def constant_guess(self, encoded: Array) -> Numbers:
        return Numbers(np.full(len(encoded), encoded.mean()), np.full(len(encoded), encoded.std()))


def ranges(values: Array, count: int) -> dict[str, Array]:
    """About that many, with equal shares of the rows. Each holds its lower end."""
    known = np.isfinite(values)
    edges = np.unique(np.quantile(values[known], np.linspace(0, 1, count + 1)))
    if len(edges) == 1:
        return {"all": known}

    # Three digits, or as many more as it takes to tell the edges apart.
    spellings = ([f"{edge:.{digits}g}" for edge in edges] for digits in range(3, 18))
    names = next(spelled for spelled in spellings if len(set(spelled)) == len(edges))
    cell = np.searchsorted(edges[1:-1], values, side="right")
    groups = {f"{names[place]} to {names[place + 1]}": known & (cell == place) for place in range(len(edges) - 1)}
    return {name: rows for name, rows in groups.items() if rows.any()}
