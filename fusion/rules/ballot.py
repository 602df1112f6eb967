"""One site's vote on a batch of rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np

from peerfuse._types import Array, Frozen
from peerfuse.fusion.predictions import Numbers, Probabilities
from peerfuse.fusion.tasks import Classification, Task


class Abstention(Frozen):
    """The note of a site that has no vote on some rows, or on any."""

    why: str
    skipped: Array | None = None  # a packed bit for each row; None means all of them

    def skips(self, count: int) -> Array:
        return np.ones(count, bool) if self.skipped is None else np.unpackbits(self.skipped, count=count).view(bool)


class Peak(NamedTuple):
    """Of a density that is not Gaussian."""

    mode: Array
    width: Array  # the std of a Gaussian with as sharp a peak
    low: Array  # nearly all the mass lies between these
    high: Array


@dataclass(kw_only=True)
class _Ballot:
    """Every array has a harmless value where `ok` is false."""

    ROWWISE: ClassVar[tuple[str, ...]]  # the fields with an entry for each row

    ok: Array
    distance: Array | None = None  # from the site's training rows
    error: float = 1.0  # a classifier's holdout Brier score, or the factor from claimed to measured variance
    failure: str | None = None  # why the site has no vote at all
    why: str = ""  # why it has none on some rows

    def strike(self, rows: Array, why: str) -> None:
        """Give up the vote on these rows."""
        if (rows & self.ok).any():
            self.ok, self.why = self.ok & ~rows, why

    def fail(self, why: str) -> None:
        self.ok, self.failure = np.zeros_like(self.ok), why

    def abstention(self, masked: bool) -> Abstention | None:
        """Only the exceptions travel. Under masks, which rows a site skips stays its own business."""
        if self.failure is not None:
            return Abstention(why=self.failure)
        if masked or not self.why:
            return None
        return Abstention(why=self.why, skipped=np.packbits(~self.ok))

    def take(self, index: Array) -> Self:
        return replace(self, **{name: getattr(self, name)[index] for name in self._filled()})

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """One site's ballots on several batches. The rest comes from the batch that it did best on."""
        best = max(parts, key=lambda part: part.ok.sum())
        arrays = {name: np.concatenate([part._column(name) for part in parts]) for name in best._filled()}
        return replace(best, **arrays)  # type: ignore[arg-type]

    def _column(self, name: str) -> Array:
        """A blank ballot leaves some fields out."""
        values = getattr(self, name)
        return np.ones(len(self.ok)) if values is None else np.asarray(values)

    def _filled(self) -> list[str]:
        return [name for name in self.ROWWISE if getattr(self, name) is not None]


@dataclass(kw_only=True)
class NumberBallot(_Ballot):
    ROWWISE = ("ok", "distance", "mean", "std", "local_error")

    mean: Array
    std: Array  # NaN where a point predictor has no holdout
    peak: Peak | None = None
    local_error: Array | None = None  # as `error`, but among holdout rows with a prediction like each row's

    def predictions(self) -> Numbers:
        return Numbers(np.where(self.ok, self.mean, np.nan), np.where(self.ok, self.std, np.nan))


@dataclass(kw_only=True)
class ClassBallot(_Ballot):
    ROWWISE = ("ok", "distance", "proba")

    proba: Array  # a column for each of the swarm's classes
    known: Array  # which of them the site has seen
    rebase: Array | None = None  # for each, the factor that brings its probability to its rate on the holdout
    credit: float = 1.0  # under 1 for a model that does far worse than a constant on its holdout

    def rebased(self) -> Array:
        if self.rebase is None:
            return self.proba
        scaled = self.proba * self.rebase
        return np.asarray(scaled / np.where(self.ok, scaled.sum(axis=1), 1)[:, None])

    def predictions(self) -> Probabilities:
        return Probabilities(np.where(self.ok[:, None], self.proba, np.nan))


Ballot = NumberBallot | ClassBallot


def blank_ballot(task: Task, count: int, failure: str) -> Ballot:
    ok, ones = np.zeros(count, bool), np.ones(count)
    if isinstance(task, Classification):
        proba, known = np.zeros((count, task.outputs)), np.ones(task.outputs, bool)
        return ClassBallot(ok=ok, distance=ones, failure=failure, proba=proba, known=known)
    return NumberBallot(ok=ok, distance=ones, failure=failure, mean=ones * task.centre, std=ones * task.unit)
