"""What an asker's calibration and threshold do to the swarm's answer."""

from pydantic import Field

from peerfuse._types import Array, Frozen
from peerfuse.fusion.rules.base import UNWEIGHTED, Weighting
from peerfuse.fusion.tasks import Cutoff, Predictions
from peerfuse.jobs.predict.calibration.file import Calibration
from peerfuse.jobs.predict.calibration.label_sets import class_thresholds, in_label_sets


class Adjustment(Frozen):
    coverage: float = Field(default=0.9, gt=0, lt=1)
    calibration: Calibration | None = None
    target_range: tuple[float, float] | None = None
    cutoff: Cutoff | None = None

    @property
    def weighting(self) -> Weighting:
        return self.calibration.weighting if self.calibration else UNWEIGHTED

    def apply(self, said: Predictions, classes: tuple[str, ...]) -> Predictions:
        learned = self.calibration
        if learned is None:
            return said
        if learned.tempering:
            said = learned.tempering.apply(said, classes)
        stds: Array | float = learned.threshold(self.coverage)
        if learned.size_scores:
            stds = learned.size_scores.thresholds(said.outputs[:, 0], self.coverage, otherwise=float(stds))
        return said.within(stds).clipped(self.target_range)

    def label_sets(self, said: Predictions, classes: tuple[str, ...]) -> Array | None:
        """From adjusted probabilities: whether each class is in each row's set. Only a calibration gives sets."""
        learned = self.calibration
        if learned is None or not classes:
            return None
        if learned.class_scores is None:
            return in_label_sets(said.outputs, learned.threshold(self.coverage))
        return in_label_sets(said.outputs, class_thresholds(learned.class_scores, classes, self.coverage))


UNADJUSTED = Adjustment()
