"""`Swarm.evaluate`, `Swarm.calibrate`, `Swarm.as_estimator`, and a swarm's table in a notebook."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from peerfuse.client.calibrated import GivenCalibration
from peerfuse.client.calibration import calibrate_swarm
from peerfuse.client.evaluation.base import Evaluation
from peerfuse.client.evaluation.measuring import evaluate_swarm
from peerfuse.client.evaluation.measuring_at_sites import evaluate_swarm_at_sites
from peerfuse.client.evaluation.request import Request
from peerfuse.client.notebook import notebook_table
from peerfuse.client.session import HasSession
from peerfuse.client.stages import Progress
from peerfuse.errors import InputError, PeerfuseError
from peerfuse.fusion.formats.calibration_file import Calibration

if TYPE_CHECKING:
    from peerfuse.client.live_estimator import LiveModel


class Judging(HasSession):
    def evaluate(
        self,
        labelled: Any = None,
        metric: str | None = None,
        by: str | None = None,
        *,
        target: str | None = None,
        rule: str | None = None,
        coverage: float = 0.9,
        calibration: GivenCalibration = None,
        threshold: float | None = None,
        positive: object = None,
        via: str | None = None,
        progress: Progress | None = None,
    ) -> Evaluation:
        """Score the fusion against each site alone. No label travels.

        Args:
            labelled: A path, a DataFrame that includes the target, or a pair `(rows, targets)`. Without it, each site
                that allows `share_holdout` scores the swarm on its own holdout, whose inputs go to every site.
            metric: What the verdict goes by: "rmse" (the default), "mae" or "r2"; for classes "log_loss" (the
                default), "error", "accuracy", "balanced_accuracy", "auc", "average_precision", "brier", "precision",
                "recall" or "specificity".
            by: A column of `labelled`, to score each of its groups as well.
            target: The column of labels. By default, the swarm file's.
            rule, coverage, calibration, threshold, via: As for `predict`.
            positive: The class that `threshold` and the average precision are about.
            progress: Called with the work done and the work in all.

        Returns:
            An `Evaluation`, with a `verdict`, `to_frame()`, `to_dict()` and `save(path)`.

        Example:
            >>> swarm.evaluate(labelled, metric="auc", by="region").save("report.html")
        """
        _check_names(metric=metric, by=by)
        request = Request(
            metric=metric,
            by=by,
            target=target,
            rule=rule,
            coverage=coverage,
            calibration=calibration,
            threshold=threshold,
            positive=positive,
            via=via,
            progress=progress,
        )
        if labelled is None:
            return evaluate_swarm_at_sites(self.session, request)
        return evaluate_swarm(self.session, labelled, request)

    def calibrate(
        self,
        labelled: Any = None,
        rule: str | None = None,
        *,
        target: str | None = None,
        via: str | None = None,
        progress: Progress | None = None,
    ) -> Calibration:
        """Learn the rule, the sites' weights, a correction of probabilities, and interval widths or label sets.

        Args:
            labelled: Rows like those that you will ask about, given as for `evaluate`. Without them, the holdouts of
                the sites that allow `share_holdout` are used, and their inputs go to every site.
            rule: Keep to this rule. By default the swarm file's; "auto" tries them all.
            target: The column of labels. By default, the swarm file's.
            via: The agent to ask first.
            progress: Called with the rows done and the rows in all.

        Returns:
            A `Calibration`, to pass to `predict` or to `save`. The swarm itself doesn't change.

        Example:
            >>> swarm.calibrate(labelled).save("calibration.json")
        """
        _check_names(rule=rule)
        return calibrate_swarm(self.session, labelled, target, rule, via, progress)

    def as_estimator(
        self,
        rule: str | None = None,
        *,
        calibration: GivenCalibration = None,
        threshold: float | None = None,
        positive: object = None,
    ) -> "LiveModel":
        """The live swarm as a fitted scikit-learn estimator. Every prediction asks the sites, so they must be running.

        Args:
            rule, calibration, threshold, positive: As for `predict`.

        Returns:
            A regressor or a classifier. It pickles; the pickle holds the asker's secret key, so treat it as one.

        Example:
            >>> permutation_importance(swarm.as_estimator(), rows, targets)
        """
        from peerfuse.client.live_estimator import live_model

        return live_model(self.session, rule, calibration, threshold, positive)

    def _repr_html_(self) -> str:
        roster = self.session.roster
        summary = f"The swarm {roster.name}: quorum {roster.quorum}, rule {roster.rule}"
        notes = [f"{summary}, masked." if roster.masked else f"{summary}."]
        try:
            profiles = self.session.lineup(fresh=True).profiles
        except PeerfuseError as error:
            profiles = {}
            notes.append(f"It doesn't answer: {error}")

        lines = {name: {"present": "no"} for name in roster.agents}
        for name, own in profiles.items():
            lines[name] = {
                "present": "yes",
                "model": own.kind,
                "columns": str(len(own.columns) if own.columns else own.width or ""),
                "classes": str(len(own.classes) or ""),
                "fingerprint": own.fingerprint,
                "allows": ", ".join(own.allow),
            }
        frame = pd.DataFrame(list(lines.values()), pd.Index(list(lines), name="site"))
        return notebook_table(frame, *notes, most_rows=None)


def _check_names(**names: object) -> None:
    """These follow `labelled`, where scikit-learn would have the targets."""
    for keyword, name in names.items():
        if name is not None and not isinstance(name, str):
            raise InputError(
                f"`{keyword}` is one name; got {type(name).__name__}. Targets go in a pair: `labelled=(rows, targets)`"
            )
