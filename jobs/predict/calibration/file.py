"""The file that `calibrate` writes: JSON.

Version 2 added everything after `scores`. Without those, a file means what version 1 did: probabilities stay as the
rule gives them, and one threshold serves all rows. Version 3 added `data_fingerprints`.
"""

import contextlib
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, ValidationError, model_validator

from peerfuse._files import write_whole
from peerfuse._types import Array, Frozen
from peerfuse.errors import InputError
from peerfuse.fusion.rules.base import Weighting
from peerfuse.fusion.rules.table import RuleName
from peerfuse.fusion.survey.versions import Version, changes
from peerfuse.fusion.tasks import Predictions, Probabilities, Task
from peerfuse.fusion.tasks.classification import LEAST_CHANCE

MAX_FILE_BYTES = 64 << 20
MAX_POWER, MAX_SHIFT = 30.0, 30.0


class Tempering(Frozen):
    """A class's probability p becomes one in proportion to exp(shift) · p^power. For two, that is Platt scaling."""

    power: float = Field(gt=0, le=MAX_POWER)
    shifts: dict[str, Annotated[float, Field(ge=-MAX_SHIFT, le=MAX_SHIFT)]]  # by class; 0 for any other

    def apply(self, said: Predictions, classes: tuple[str, ...]) -> Probabilities:
        shifts = np.array([self.shifts.get(name, 0.0) for name in classes])
        odds = np.exp(shifts) * (said.outputs + LEAST_CHANCE) ** self.power
        return Probabilities(odds / odds.sum(axis=1, keepdims=True))


class ScoresBySize(Frozen):
    """Conformal scores for each range of the prediction, so that intervals hold for large ones as for small."""

    edges: tuple[float, ...]  # between the ranges, in order; each range holds its lower end
    scores: tuple[tuple[float, ...], ...]

    @model_validator(mode="after")
    def _has_scores_for_each_range(self) -> Self:
        if len(self.scores) != len(self.edges) + 1:
            raise ValueError("the scores do not match the edges")
        return self

    def thresholds(self, predictions: Array, coverage: float, otherwise: float) -> Array:
        """For each prediction. A range with too few rows for the coverage takes `otherwise`."""
        each = []
        for scores in self.scores:
            rank = conformal_rank(len(scores), coverage)
            each.append(scores[rank - 1] if rank <= len(scores) else otherwise)
        return np.asarray(np.array(each)[np.searchsorted(self.edges, predictions, side="right")])


class _File(Frozen):
    def save(self, path: str | Path) -> None:
        """Write it as JSON.

        Args:
            path: The file to write.

        Example:
            >>> calibration.save("calibration.json")
        """
        write_whole(path, self.model_dump_json(indent=1).encode() + b"\n")

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            with path.open("rb") as file:
                return cls.model_validate_json(file.read(MAX_FILE_BYTES).removeprefix(b"\xef\xbb\xbf"))
        except OSError as error:
            raise InputError(f"can't read the calibration {path}: {error.strerror}") from None
        except ValidationError as error:
            newer = any(entry["loc"] == ("version",) for entry in error.errors())
            problem = "is for a newer peerfuse; upgrade, or" if newer else "is damaged or not a calibration;"
            raise InputError(f"{path} {problem} run `peerfuse calibrate` again") from None


class Calibration(_File):
    """What `calibrate` learned. Give it, or the file that `save` writes, as the `calibration` of `predict`.

    Attributes:
        rule: The rule that was chosen.
        weighting: The `weights` of the sites, and the `exponent` of the distance.
        tempering: How probabilities are corrected, if that helped.
        missing: The sites that had no part in it, and why.

    Example:
        >>> calibration = swarm.calibrate(labelled)
        >>> swarm.predict(rows, calibration=calibration)
    """

    format: Literal["peerfuse calibration"] = "peerfuse calibration"
    version: Literal[1, 2, 3] = 3
    task: Literal["regression", "classification"]
    rule: RuleName
    weighting: Weighting
    fingerprints: dict[str, str]
    data_fingerprints: dict[str, str] = Field(default_factory=dict)
    scores: tuple[float, ...] = Field(min_length=1, repr=False)  # |error| / std, or 1 − p(true class), in order
    class_scores: dict[str, tuple[float, ...]] | None = Field(default=None, repr=False)  # the same, by true class
    size_scores: ScoresBySize | None = Field(default=None, repr=False)
    tempering: Tempering | None = None
    holdouts: tuple[str, ...] = ()  # the sites whose holdouts it was learned from, if not from the asker's rows
    missing: dict[str, str] = Field(default_factory=dict)

    def with_data_of(self, versions: Mapping[str, Version]) -> Self:
        """It then knows the sites' data too, on which the weights of their votes depend."""
        known = {name: own.data_fingerprint for name, own in versions.items() if name in self.fingerprints}
        return self.model_copy(update={"data_fingerprints": known})

    def why_stale(self, voters: Mapping[str, Version]) -> list[str]:
        """How these sites differ from those that it was learned on."""
        before = {
            name: Version(own, None, self.data_fingerprints.get(name, "")) for name, own in self.fingerprints.items()
        }
        changed = changes(before, voters)
        return [
            *(f"the {what} of site {name} has changed since the calibration" for name, what in changed.items()),
            *(f"site {name} votes but was not calibrated" for name in sorted(voters.keys() - before.keys())),
        ]

    def threshold(self, coverage: float) -> float:
        """The score that a new row stays within with probability `coverage`, if it is like the labelled ones."""
        rank = conformal_rank(len(self.scores), coverage)
        if rank > len(self.scores):
            most = len(self.scores) / (len(self.scores) + 1)
            raise InputError(f"the calibration has rows for a coverage of {most:.3f} at most; calibrate on more")
        return self.scores[rank - 1]

    def misfit(self, task: Task) -> str:
        """What it calibrates, if that is not this task. Classes may have come or gone with a site, but not both."""
        if self.task != task.name:
            return f"{self.task} with the rule {self.rule}"
        own, theirs = set(self.class_scores or ()), set(task.classes)  # version 1 doesn't list them
        if own <= theirs or theirs <= own:
            return ""
        return f"the classes {', '.join(sorted(own)[:12])}, but the swarm's are {', '.join(task.classes[:12])}"


class Calibrations(_File):
    """What `calibrate` learned for a swarm with several targets. It is used as a `Calibration` is.

    Attributes:
        targets: The `Calibration` of each.

    Example:
        >>> swarm.calibrate(labelled).targets["Cd"].rule
    """

    format: Literal["peerfuse calibrations"] = "peerfuse calibrations"
    version: Literal[1] = 1
    targets: dict[str, Calibration] = Field(min_length=1)

    def why_stale(self, voters: Mapping[str, Version]) -> list[str]:
        """How these sites differ from those that it was learned on."""
        return list(dict.fromkeys(why for own in self.targets.values() for why in own.why_stale(voters)))


def read_calibration(path: Path) -> Calibration | Calibrations:
    try:
        return Calibration.read(path)
    except InputError:
        with contextlib.suppress(OSError), path.open("rb") as file:
            if b'"peerfuse calibrations"' in file.read(MAX_FILE_BYTES):
                return Calibrations.read(path)
        raise


def conformal_rank(count: int, coverage: float) -> int:
    """Which of `count` scores, from the least, is the threshold. It is past the last if they are too few."""
    return max(1, math.ceil((count + 1) * coverage - 1e-9))
