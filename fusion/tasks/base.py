"""What each kind of target provides: a task, its predictions, and a site's ballot."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
from pydantic import Field

from peerfuse._types import Array, Frozen
from peerfuse.errors import InputError
from peerfuse.experts.site import LoadedSite
from peerfuse.experts.vote import Vote
from peerfuse.fusion.tasks.metrics import Metric
from peerfuse.tables.column import Column
from peerfuse.tables.names import match_names

OTHER_METRIC_NAMES = {"logloss": "log_loss", "roc_auc": "auc", "error_rate": "error", "ap": "average_precision"}


class Cutoff(Frozen):
    """Say `positive` from this probability up, and otherwise the likeliest of the other classes."""

    threshold: float = Field(ge=0, le=1)
    positive: str


class Origin(NamedTuple):
    """What terms are measured from, and in, so that the target's offset and unit don't matter."""

    centre: float | Array = 0.0  # one for all rows, or one for each
    unit: float = 1.0


AS_GIVEN = Origin()


def check_coverage(coverage: object) -> None:
    if not isinstance(coverage, float | np.floating) or not 0 < coverage < 1:
        raise InputError(f"coverage is a share between 0 and 1, such as 0.9; got {coverage!r}")


class BasePredictions(ABC):
    """What a swarm, a site or a stored model says about some rows. A row with no prediction holds NaN."""

    @property
    @abstractmethod
    def outputs(self) -> Array:
        """A column for each of the task's outputs."""

    @property
    def variance(self) -> Array:
        """Of the truth about each row's outputs; NaN where it is not known. Probabilities say all that there is."""
        return np.zeros(len(self.outputs))

    @property
    def answered(self) -> Array:
        return ~np.isnan(self.outputs[:, 0])

    @abstractmethod
    def choose(self, classes: Sequence[str], cutoff: Cutoff | None) -> Array:
        """What is predicted for each row, encoded."""

    @abstractmethod
    def details(self, labels: Any) -> dict[str, Any]:
        """The columns that follow `prediction` in a table."""

    @abstractmethod
    def losses(self, y: Array) -> Array:
        """Each row's squared error, or whether it is wrong; NaN where there is no prediction."""

    @abstractmethod
    def surprises(self, y: Array, variance: float) -> Array:
        """Each row's negative log-likelihood. Numbers count as Gaussians that all have that variance."""

    @abstractmethod
    def worst_excess(self, old: "BasePredictions", variance: float) -> Array:
        """By how much each row's surprise could pass that of `old`, for a label that is unlucky but not absurd."""

    @abstractmethod
    def coverage(self, y: Array, label_sets: Array | None) -> dict[str, float]:
        """How often the intervals or label sets hold the truth, and how large they are. All rows are answered."""

    def with_interval(self, coverage: float) -> Self:
        """A Gaussian's central interval, unless there is one already. Only numbers have intervals."""
        return self

    def within(self, stds: Array | float) -> Self:
        """With an interval that reaches so many standard deviations each way."""
        return self

    def clipped(self, bounds: tuple[float, float] | None) -> Self:
        """With the predictions and intervals inside the target's range, if it has one."""
        return self

    def take(self, index: Array | slice) -> Self:
        return self._each_array(lambda name: getattr(self, name)[index])

    def only_where(self, keep: Array) -> Self:
        """With no prediction for the other rows."""
        return self._each_array(lambda name: np.where(keep, getattr(self, name).T, np.nan).T)

    def followed_by(self, others: Sequence["BasePredictions"]) -> Self:
        """In fresh arrays. The others must be of this kind."""
        return self._each_array(lambda name: np.concatenate([getattr(part, name) for part in (self, *others)]))

    def _each_array(self, make: Callable[[str], Array]) -> Self:
        return type(self)(**{name: make(name) for name, array in vars(self).items() if array is not None})


class Abstention(Frozen):
    """The note of a site that has no vote on some rows, or on any."""

    why: str
    skipped: Array | None = None  # a packed bit for each row; None means all of them

    def skips(self, count: int) -> Array:
        return np.ones(count, bool) if self.skipped is None else np.unpackbits(self.skipped, count=count).view(bool)


@dataclass(kw_only=True)
class BaseBallot(ABC):
    """One site's vote on a batch of rows, made ready for fusing. Arrays are harmless where `ok` is false."""

    ROWWISE: ClassVar[tuple[str, ...]]  # the fields with an entry for each row

    ok: Array
    distance: Array | None = None  # from the site's training rows
    error: float = 1.0  # a classifier's holdout Brier score, or the factor from claimed to measured variance
    failure: str | None = None  # why the site has no vote at all
    why: str = ""  # why it has none on some rows

    @abstractmethod
    def predictions(self) -> BasePredictions: ...

    @abstractmethod
    def terms(self, rule: Any, power: Array, origin: Origin) -> Array:
        """What this ballot adds to the sum under that rule."""

    @abstractmethod
    def credited(self, weight: Array) -> Array:
        """The weight, after what the site's holdout says of its model."""

    def shown(self) -> Self:
        """As the other members may see it."""
        return self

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


class BaseTask(Frozen):
    """A kind of target. Its values are *encoded* as numbers: themselves, or a class's place, with -1 for any other.

    Every task also has `name`, `classes`, `text_labels`, `centre`, `unit`, `limit` and `range`.
    """

    metrics: ClassVar[tuple[Metric, ...]]  # the first decides, unless the asker names another
    error_metric: ClassVar[Metric]  # the one whose rows' losses are `Predictions.losses`
    dtype: ClassVar[type]  # of encoded values
    has_spread: ClassVar[bool]  # whether a prediction comes with a std
    plain_rule: ClassVar[str]  # what `auto` is, if nothing tells the sites apart
    distance_exponent: ClassVar[float]  # how steeply a vote's weight falls with the distance from the site's rows

    if TYPE_CHECKING:

        @property
        def name(self) -> str: ...

        @property
        def classes(self) -> tuple[str, ...]: ...

    @property
    @abstractmethod
    def outputs(self) -> int:
        """How many numbers a model gives for a row."""

    @property
    def labels(self) -> Array | None:
        """The classes in the type that users gave them, if there are any."""
        return None

    @property
    def labels_by_column(self) -> dict[str, Array]:
        """For the columns of `table` that hold a class."""
        return {} if (labels := self.labels) is None else {"prediction": labels}

    @property
    def origin(self) -> Origin:
        return AS_GIVEN

    def origin_among(self, ballots: Sequence[Any], voters: Array) -> Origin:
        """The one that loses least to rounding, for someone who holds every ballot."""
        return AS_GIVEN

    @abstractmethod
    def read(self, column: Column, target: str, source: str) -> Array:
        """An asker's column of true values, encoded, with NaN for a gap. The names are for messages."""

    @abstractmethod
    def encode(self, y: Array) -> Array:
        """A site's true values, with NaN for any of another kind."""

    @abstractmethod
    def decode(self, chosen: Array, answered: Array) -> Array:
        """The predictions as users see them."""

    @abstractmethod
    def as_outputs(self, encoded: Array) -> Array:
        """What a perfect model would give: a column for each output. NaN stays, and an unknown class becomes it."""

    @abstractmethod
    def scatter(self, squares: Array, rows: float) -> float:
        """The sum of squares about the mean, from each standardised output's sum of squares over so many rows."""

    @abstractmethod
    def strata(self, encoded: Array) -> dict[str, Array]:
        """Some named groups of rows with like values, as a flag for every row."""

    @abstractmethod
    def ballot(self, site: LoadedSite, vote: Vote, adapted: bool) -> BaseBallot:
        """If `adapted`, with what the site's holdout says about each vote."""

    @abstractmethod
    def blank_ballot(self, count: int, failure: str) -> BaseBallot: ...

    @abstractmethod
    def read_total(self, rule: Any, total: Array, voters: Array, origin: Origin) -> BasePredictions:
        """The fusion, from the sum of the ballots' terms."""

    @abstractmethod
    def predictions(self, outputs: Array, std: Array | float = np.nan) -> BasePredictions:
        """From a column for each output. `std` is used if the task has a spread."""

    @abstractmethod
    def no_predictions(self, count: int) -> BasePredictions: ...

    @abstractmethod
    def constant_guess(self, encoded: Array) -> BasePredictions:
        """The best answer that ignores the row, for these very values."""

    def including(self, others: Sequence["BaseTask"]) -> Self:
        """With all the outputs that the others have. A class comes and goes with the one site that knows it."""
        return self

    def restate(self, said: Any, of: "BaseTask") -> Any:
        """Predictions that were made for another task, which this one includes."""
        return said

    def table(self, said: BasePredictions, cutoff: Cutoff | None = None) -> dict[str, Any]:
        """The columns of the result, from `prediction` on."""
        prediction = self.decode(said.choose(self.classes, cutoff), said.answered)
        return {"prediction": prediction, **said.details(self.labels)}

    def cutoff(self, threshold: object, positive: object) -> Cutoff | None:
        """From what an asker gave."""
        if threshold is not None or positive is not None:
            raise InputError("`threshold` and `positive` are for classes, but the target is a number")
        return None

    def find_positive(self, positive: object) -> str | None:
        """The class that the asker named, or else the one that plainly means yes."""
        if positive is not None:
            raise InputError("`positive` names a class, but the target is a number")
        return None

    def as_error(self, mean_loss: float) -> float:
        """The RMSE, or the error rate, from the mean of `Predictions.losses`."""
        return float(mean_loss**0.5 if self.error_metric.is_root else mean_loss)

    def find_metric(self, name: str | None) -> Metric:
        if name is None:
            return self.metrics[0]
        own = {metric.name: metric for metric in self.metrics}
        known = {"error": self.error_metric, **own}
        known |= {other: own[usual] for other, usual in OTHER_METRIC_NAMES.items() if usual in own}
        found = match_names([str(name)], list(known))
        if not found:
            raise InputError(f"there is no metric {name!r} for {self.name}; choose from {', '.join(own)}")
        return known[found[str(name)]]
