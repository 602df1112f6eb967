"""A running swarm as a fitted scikit-learn estimator."""

import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from peerfuse._types import Array
from peerfuse.client.lineup import Lineup
from peerfuse.client.session import Asked, Session
from peerfuse.errors import InputError, warn
from peerfuse.fusion.rules.table import check_rule
from peerfuse.fusion.tasks import Classification, Task
from peerfuse.jobs.predict.ask import fuse
from peerfuse.jobs.predict.result import Result
from peerfuse.jobs.predict.tuning import GivenCalibration, Tuning, tuning_for
from peerfuse.tables.names import column_key, label, typed_labels

COVERAGE = 0.5  # an estimator gives no intervals, and every calibration has rows enough for this


class LiveModel(BaseEstimator):  # type: ignore[misc]
    """A row that too few sites vote on gets NaN or None, with a warning."""

    def __init__(self, session: Session, tuning: Tuning, task: Task, columns: tuple[str, ...]) -> None:
        self.session = session
        self.tuning = tuning
        self.task = task
        self.columns = columns  # all that some model takes, if all have names; an array's come in this order
        if columns:  # not properties, because SHAP writes to them on a copy
            self.feature_names_in_ = np.array(columns, dtype=object)
            self.n_features_in_ = len(columns)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: the swarm {self.session.roster.name}, rule {self.tuning.rule}>"

    def __deepcopy__(self, _: object) -> Self:
        """The copy shares the connection, which closes with the swarm."""
        return copy.copy(self)

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_clone__(self) -> Self:
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def fit(self, rows: Any = None, y: Any = None) -> Self:
        """Changes nothing: the sites fitted their own models. This lets it stand in a pipeline."""
        return self

    def _ask(self, data: Any) -> Result:
        asked = Asked.of(data)
        if not asked.rows.named and len(asked.rows.names) == len(self.columns) > 0:
            asked = asked._replace(rows=replace(asked.rows.select(asked.rows.names, self.columns), named=True))

        replies = fuse(self.session, asked, self.tuning.rule, weighting=self.tuning.weighting)
        result = self.tuning.result(self.session, replies)
        for name, why in result.missing.items():
            warn(f"site {name} is missing: {why}")
        if len(reasons := result.status[result.status != "ok"]):
            warn(f"{len(reasons):,} of {len(result):,} rows have no prediction; the first says: {reasons[0]}")
        return result


class LiveRegressor(RegressorMixin, LiveModel):  # type: ignore[misc]
    def predict(self, rows: Any, return_std: bool = False) -> Any:
        result = self._ask(rows)
        return (result.prediction, result.std) if return_std else result.prediction


class LiveClassifier(ClassifierMixin, LiveModel):  # type: ignore[misc]
    @property
    def classes_(self) -> Array:
        """Sorted, as scikit-learn's metrics assume."""
        return np.sort(typed_labels(self.task.classes, self.task.text_labels))

    def predict(self, rows: Any) -> Array:
        return self._ask(rows).prediction

    def predict_proba(self, rows: Any) -> Array:
        """The columns stay those of `classes_`, even if the one site that knows a class has left."""
        result = self._ask(rows)
        assert result.classes is not None
        fixed, present = (Classification(classes=tuple(map(label, each))) for each in (self.classes_, result.classes))
        if strangers := set(present.classes) - set(fixed.classes):
            raise InputError(f"the swarm has gained the class {min(strangers)}; call `as_estimator` again")
        return fixed.restate(result.said, present).proba


LIVE_MODELS = {"regression": LiveRegressor, "classification": LiveClassifier}


def live_model(
    session: Session, rule: str | None, calibration: GivenCalibration, threshold: float | None, positive: object
) -> LiveModel:
    if session.roster.has_several_targets:
        raise InputError("the live estimator is for one target; for several, use `predict`, or `distill` a model")
    lineup = session.fitted_lineup(fresh=True)
    tuning = tuning_for(session, rule, COVERAGE, calibration, threshold, positive)
    check_rule(tuning.rule)
    task = lineup.facts.task
    return LIVE_MODELS[task.name](session, tuning, task, _columns(lineup))


def _columns(lineup: Lineup) -> tuple[str, ...]:
    """In the first site's order and spelling, and then any that only others take."""
    found: dict[str, str] = {}
    for profile in lineup.profiles.values():
        if profile.columns is None:
            return ()
        for name in profile.columns:
            found.setdefault(column_key(name), name)
    return tuple(found.values())
