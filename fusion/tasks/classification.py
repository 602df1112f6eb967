"""A target that is one of some classes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Literal, Protocol

import numpy as np
import pandas as pd
from pydantic import Field

from peerfuse._types import Array
from peerfuse.errors import InputError, warn
from peerfuse.experts.cache import Cached
from peerfuse.experts.site import LoadedSite
from peerfuse.experts.vote import Vote
from peerfuse.fusion.tasks.base import BaseBallot, BasePredictions, BaseTask, Cutoff, Origin
from peerfuse.fusion.tasks.holdout_terms import credit, rebasing_factors
from peerfuse.fusion.tasks.metrics import CLASS_METRICS, ERROR_RATE, at_true_class
from peerfuse.tables.column import Column
from peerfuse.tables.convert import convert
from peerfuse.tables.names import label, match_names, typed_labels
from peerfuse.tables.types import ColumnType

CLASS_RECORDS = Cached[tuple[Array | None, float]](most=4)  # by the swarm's classes
UNMEASURED_BRIER = 0.5  # for a classifier with no holdout: that of a coin
LEAST_CHANCE = 1e-5  # so that a class that was ruled out can be given one
MOST_STRATA = 40
YES_OR_NO = {frozenset({"0", "1"}): "1", frozenset({"-1", "1"}): "1", frozenset({"False", "True"}): "True"}


@dataclass(frozen=True)
class Probabilities(BasePredictions):
    proba: Array  # a column for each class

    @property
    def outputs(self) -> Array:
        return self.proba

    def choose(self, classes: Sequence[str], cutoff: Cutoff | None) -> Array:
        if cutoff is None or cutoff.positive not in classes:  # the one site that knows that class may have left
            return np.asarray(self.proba.argmax(axis=1))
        positive = classes.index(cutoff.positive)
        others = np.where(np.arange(len(classes)) == positive, -1, self.proba)
        return np.where(self.proba[:, positive] >= cutoff.threshold, positive, others.argmax(axis=1))

    def details(self, labels: Any) -> dict[str, Any]:
        return {f"p_{name}": column for name, column in zip(labels, self.proba.T, strict=True)}

    def losses(self, y: Array) -> Array:
        return np.where(self.answered, self.proba.argmax(axis=1) != y, np.nan)

    def surprises(self, y: Array, variance: float) -> Array:
        return np.asarray(-np.log(at_true_class(self.proba, y) + LEAST_CHANCE))

    def worst_excess(self, old: BasePredictions, variance: float) -> Array:
        return np.asarray(np.log((old.outputs + LEAST_CHANCE) / (self.proba + LEAST_CHANCE)).max(axis=1))

    def coverage(self, y: Array, label_sets: Array | None) -> dict[str, float]:
        if label_sets is None:
            return {}
        return {"coverage": float(at_true_class(label_sets, y).mean()), "set_size": float(label_sets.sum(1).mean())}


class ClassRule(Protocol):
    def class_terms(self, ballot: "ClassBallot", power: Array) -> list[Array]: ...

    def read_classes(self, total: Array) -> Array: ...


@dataclass(kw_only=True)
class ClassBallot(BaseBallot):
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

    def terms(self, rule: ClassRule, power: Array, origin: Origin) -> Array:
        return np.vstack(rule.class_terms(self, power))

    def credited(self, weight: Array) -> Array:
        return weight * self.credit


class Classification(BaseTask):
    name: Literal["classification"] = "classification"
    classes: tuple[str, ...] = Field(min_length=1)
    text_labels: bool = False  # whether classes that spell numbers are still text

    centre: ClassVar[float] = 0.0
    unit: ClassVar[float] = 1.0
    limit: ClassVar[float] = np.inf
    range: ClassVar[None] = None
    metrics = CLASS_METRICS
    error_metric = ERROR_RATE
    dtype = int
    has_spread = False
    plain_rule = "mean"
    distance_exponent = 8.0  # steep, because a site that never saw a row's class is sure of a wrong one

    @property
    def outputs(self) -> int:
        return len(self.classes)

    @property
    def labels(self) -> Array:
        return typed_labels(self.classes, self.text_labels)

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.classes)}

    def places(self, labels: Sequence[str] | Array) -> Array:
        """Where each label stands among the classes, with -1 for any other. A number stands for its spelling."""
        return np.array([self._places.get(label(name), -1) for name in labels], np.intp)

    def widen(self, proba: Array, labels: Sequence[str]) -> Array:
        """From a column for each of `labels` to one for each class. Columns with the same label add up."""
        if tuple(labels) == self.classes:
            return proba
        wide = np.zeros((len(self.classes), len(proba)))
        np.add.at(wide, self.places(labels), proba.T)
        return wide.T

    def read(self, column: Column, target: str, source: str) -> Array:
        """A cell is the class that it spells, so "None" may be one; or else that it seems, as 1.0 is 1."""
        as_spelled = pd.Series(convert(column, ColumnType("label", self.classes)).column.words(), dtype=object)
        as_seems = pd.Series(replace(column, cells=None).words(), dtype=object)
        places = self._find(as_spelled).fillna(self._find(as_seems))

        present = as_spelled.notna()
        strange = present & places.isna()
        if strange.any():
            problem = f"{source} has the label {as_spelled[strange].iloc[0]!r}, but the classes are {self.listed}"
            if strange.sum() > present.sum() / 2:
                raise InputError(f"{problem}; use the same coding")
            warn(f"{problem}; such rows count as errors")
        return np.asarray(places.mask(strange, -1), float)

    def _find(self, words: pd.Series) -> pd.Series:
        found = match_names(words.dropna().unique(), self.classes)
        return words.map({word: self._places[name] for word, name in found.items()}).astype(float)

    @property
    def listed(self) -> str:
        """The classes, for a message."""
        return ", ".join(self.classes[:12])

    def encode(self, y: Array) -> Array:
        return self.places(y)

    def decode(self, chosen: Array, answered: Array) -> Array:
        labels = self.labels[chosen]
        if not answered.all():
            labels = labels.astype(object)
            labels[~answered] = None
        return np.asarray(labels)

    def as_outputs(self, encoded: Array) -> Array:
        return np.where(encoded[:, None] >= 0, encoded[:, None] == np.arange(self.outputs), np.nan)

    def scatter(self, squares: Array, rows: float) -> float:
        return float(rows - squares @ squares / rows)

    def strata(self, encoded: Array) -> dict[str, Array]:
        counts = np.bincount(encoded[encoded >= 0], minlength=self.outputs)
        commonest = np.sort(np.argsort(-counts)[:MOST_STRATA])
        return {self.classes[place]: encoded == place for place in commonest if counts[place]}

    def ballot(self, site: LoadedSite, vote: Vote, adapted: bool) -> ClassBallot:
        own_classes = site.expert.classes
        proba = self.widen(vote.values / np.where(vote.ok, vote.values.sum(axis=1), 1)[:, None], own_classes)
        known = self.widen(np.ones((1, len(own_classes))), own_classes)[0] > 0
        ballot = ClassBallot(ok=vote.ok, why=vote.why, proba=proba, known=known, error=site.error or UNMEASURED_BRIER)
        if adapted and (answers := site.answers) is not None:

            def record() -> tuple[Array | None, float]:
                proba, truth = self.widen(answers.said, own_classes), self.places(answers.y)
                factors = rebasing_factors(proba, truth, known)
                return factors, credit(proba if factors is None else proba * factors, truth)

            ballot.rebase, ballot.credit = CLASS_RECORDS.get(site.cache, self.classes, record)
        return ballot

    def blank_ballot(self, count: int, failure: str) -> ClassBallot:
        proba, known = np.zeros((count, self.outputs)), np.ones(self.outputs, bool)
        return ClassBallot(ok=np.zeros(count, bool), distance=np.ones(count), failure=failure, proba=proba, known=known)

    def read_total(self, rule: ClassRule, total: Array, voters: Array, origin: Origin) -> Probabilities:
        proba = rule.read_classes(total)
        return Probabilities((proba / proba.sum(axis=0)).T)

    def predictions(self, outputs: Array, std: Array | float = np.nan) -> Probabilities:
        return Probabilities(outputs)

    def no_predictions(self, count: int) -> Probabilities:
        return Probabilities(np.full((count, self.outputs), np.nan))

    def restate(self, said: Any, of: BaseTask) -> Probabilities:
        if of.classes == self.classes:
            return Probabilities(said.proba)
        return Probabilities(np.where(said.answered[:, None], self.widen(said.proba, of.classes), np.nan))

    def including(self, others: Sequence[BaseTask]) -> "Classification":
        if all(task.classes == self.classes for task in others):
            return self
        lists = sorted((task.classes for task in (self, *others)), key=len, reverse=True)
        every = dict.fromkeys(name for listed in lists for name in listed)
        return Classification(classes=tuple(every), text_labels=self.text_labels)

    def constant_guess(self, encoded: Array) -> Probabilities:
        known = encoded[encoded >= 0]
        counts = np.bincount(known, minlength=self.outputs) if len(known) else np.ones(self.outputs)
        return Probabilities(np.tile(counts / counts.sum(), (len(encoded), 1)))

    def cutoff(self, threshold: object, positive: object) -> Cutoff | None:
        if threshold is None and positive is None:
            return None
        if threshold is None:
            raise InputError("`positive` needs a `threshold`: the probability from which that class is predicted")
        if isinstance(threshold, bool) or not isinstance(threshold, int | float | np.number) or not 0 <= threshold <= 1:
            raise InputError(f"`threshold` is a probability between 0 and 1, such as 0.1; got {threshold!r}")
        name = self.find_positive(positive)
        if name is None:
            raise InputError(f"`threshold` needs `positive`, the class that it is for: one of {self.listed}")
        return Cutoff(threshold=float(threshold), positive=name)

    def find_positive(self, positive: object) -> str | None:
        if positive is None:
            return YES_OR_NO.get(frozenset(self.classes))
        found = match_names([label(positive)], self.classes)
        if not found:
            raise InputError(f"`positive` is {label(positive)!r}, but the classes are {self.listed}")
        return found[label(positive)]
