"""The answer of a swarm that has several targets."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.fusion.rules.table import AUTO
from peerfuse.fusion.tasks.several import SeveralTargets, by_target, side_by_side, stacked
from peerfuse.jobs.predict.result import Result, _Votes


class SeveralResult(Result):
    """What `predict` gives where the swarm has several targets. In all else it is a `Result`.

    Attributes:
        prediction, std, lower, upper: With a column for each of `targets`.
        proba, classes: For yes/no labels, each target's probability of `classes[1]`; otherwise None.
        voters: For each row, the fewest that voted on any target.
        rule: "auto" if the targets' rules differ.

    Example:
        >>> result = swarm.predict(rows)
        >>> pd.DataFrame(result.prediction, columns=result.targets)
    """

    def __init__(self, results: Mapping[str, Result]) -> None:
        first, *others = each = list(results.values())
        self._results, self._batches, self._masked = dict(results), first._batches, first._masked
        self.targets = list(results)
        self.rule = first.rule if all(own.rule == first.rule for own in others) else AUTO
        self.voters = np.min([own.voters for own in each], axis=0)
        self.prediction = np.column_stack([own.prediction for own in each])
        self.std, self.lower, self.upper = (
            stacked([getattr(own, name) for own in each]) for name in ("std", "lower", "upper")
        )
        task = SeveralTargets({name: own.task for name, own in results.items()})
        self.task = task  # type: ignore[assignment]
        self.classes, self.label_sets = task.labels, None
        self.proba = task.chances_of_yes({name: own.said for name, own in results.items()})

    def about(self, target: str) -> Result:
        """The answer for one of the targets.

        Args:
            target: Its name.

        Returns:
            A `Result` for that target alone.

        Example:
            >>> result.about("price").to_frame()
        """
        if target not in self._results:
            raise InputError(f"there is no target {target!r}; the targets are {', '.join(self._results)}")
        return self._results[target]

    @cached_property
    def _votes(self) -> _Votes:
        """A site has voted on a row if it has for any target."""
        each = {target: own._votes for target, own in self._results.items()}
        votes = _Votes({}, {})
        for site in next(iter(each.values())).voted:
            votes.voted[site] = np.any([own.voted[site] for own in each.values()], axis=0)
            whys = {target: [own.reasons[site]] if site in own.reasons else [] for target, own in each.items()}
            if reasons := by_target(whys):
                votes.reasons[site] = "; ".join(reasons)
        return votes

    @property
    def models(self) -> dict[str, dict[str, str | None]]:
        return {name: model for own in self._results.values() for name, model in own.models.items()}

    @property
    def outliers(self) -> list[str]:
        return sorted({name for own in self._results.values() for name in own.outliers})

    @cached_property
    def status(self) -> Array:
        return self.to_columns()["status"]

    def to_columns(self) -> dict[str, Array]:
        return side_by_side({target: own.to_columns() for target, own in self._results.items()})
