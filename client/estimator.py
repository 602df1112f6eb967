"""A model that the swarm made, as a scikit-learn estimator that needs no agent."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from peerfuse._files import check_writable, write_whole
from peerfuse._types import Array
from peerfuse.client.predicting import check_coverage
from peerfuse.client.result import best_labels, prediction_frame
from peerfuse.errors import InputError
from peerfuse.fusion.forest.details import ForestDetails
from peerfuse.fusion.formats.model_file import Stored, damaged
from peerfuse.fusion.glm.model import Glm
from peerfuse.fusion.portable import open_model, predictor
from peerfuse.fusion.predictions import Numbers, Predictions, Probabilities, joined
from peerfuse.fusion.tasks import Classification
from peerfuse.tables.names import match_names, typed_labels
from peerfuse.tables.rows import Rows

CHUNK = 1 << 15
UNANSWERED = "the model can't take this row: a value is missing, unseen or not a number"


class FusedModel(BaseEstimator):  # type: ignore[misc]
    """`info` is what the file records: its kind, columns, classes, contributors and what was measured."""

    def __init__(self, stored: Stored, trace: dict[str, Array] | None = None) -> None:
        self.stored = stored
        self.trace = trace  # after the colbi solver: each agent's weights, by iteration. It is not saved.

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.stored.info.kind}, from {len(self.contributors)} sites>"

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the model's file, which has a version, and so names no inner class."""
        return {"file": self.stored.to_bytes(), "trace": self.trace}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.trace = state["trace"]
        if "file" in state:
            self.stored = Stored.read("the pickled model", state["file"])
        else:  # version 0.1 pickled the file's parts
            parts = state["stored"].fields
            self.stored = Stored(info=parts["info"].fields, arrays=parts["arrays"])

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_clone__(self) -> Self:
        return self

    def fit(self, rows: Any = None, y: Any = None) -> Self:
        """Changes nothing: the swarm fitted it. This lets it stand in a pipeline."""
        return self

    @property
    def info(self) -> dict[str, Any]:
        return self.stored.info.model_dump()

    @property
    def contributors(self) -> list[str]:
        return list(self.stored.info.contributors)

    @property
    def missing(self) -> dict[str, str]:
        return dict(self.stored.info.missing)

    @property
    def n_features_in_(self) -> int:
        return len(self.stored.info.columns)

    @cached_property  # and not a property, because SHAP sets it on its copy
    def feature_names_in_(self) -> Array:
        if not self.stored.info.named:
            raise AttributeError("the model's columns have no names")
        return np.array(self.stored.info.columns, dtype=object)

    @property
    def feature_importances_(self) -> Array:
        """Of a forest: each column's share of the error that its splits took away."""
        if "importances" not in self.stored.info.details:
            raise AttributeError("only a model with a forest has feature_importances_")
        importances = self.stored.details(ForestDetails).importances
        return np.array([importances[name] for name in self.stored.info.columns])

    def summary(self, coverage: float = 0.95) -> pd.DataFrame:
        """A glm's estimates, or which columns mattered to a forest.

        Args:
            coverage: Of a glm's confidence intervals.

        Returns:
            For a glm, by term: `estimate`, `std_error`, `lower`, `upper` and `p_value`; and unless it is linear, the
            `odds_ratio` or `rate_ratio` with `ratio_lower` and `ratio_upper`. For a forest, by column: `importance`.
        """
        check_coverage(coverage)
        if isinstance(model := open_model(self.stored), Glm):
            return model.summary(coverage)
        if "importances" not in self.stored.info.details:
            raise InputError("only a glm or a model with a forest has a summary; `info` says what this one is")
        columns = pd.Index(self.stored.info.columns, name="column")
        table = pd.DataFrame({"importance": self.feature_importances_}, columns)
        return table.sort_values("importance", ascending=False, kind="stable")

    def save(self, path: str | Path) -> None:
        """Write the file that `peerfuse.load` opens."""
        self.stored.save(path)

    def export(self, path: str | Path, rows: Any = None) -> None:
        """Write the model as ONNX, once the graph has been checked against it. Needs the extra `onnx`.

        The graph has an input of shape [n, 1] for each column, under its name: strings for text, and else doubles.
        Its outputs are `prediction`, and `std` or `probabilities`.

        Args:
            path: The file to write.
            rows: More rows to check it on. A kernel, linear or neural surrogate takes its categories from them.
        """
        from peerfuse.fusion.export.exporting import to_onnx

        check_writable(Path(path))
        write_whole(path, to_onnx(self.stored, None if rows is None else self._own_columns(rows)))

    def to_frame(self, rows: Any, coverage: float = 0.9) -> pd.DataFrame:
        """The table that `peerfuse predict` writes for these rows."""
        check_coverage(coverage)
        said, info = self.answer(rows), self.stored.info
        if isinstance(said, Numbers):
            said = said.with_interval(coverage).clipped(info.limits)
        frame = prediction_frame(said, typed_labels(info.classes, info.text_labels))
        return frame.assign(
            voters=np.where(said.answered, len(self.contributors), 0),
            status=np.where(said.answered, "ok", UNANSWERED),
        )

    @cached_property
    def _predictor(self) -> Callable[[Rows], Predictions]:
        return predictor(self.stored)

    def answer(self, data: Any) -> Predictions:
        rows = self._own_columns(data)
        if len(rows) <= CHUNK:
            return self._predictor(rows)
        return joined([self._predictor(rows.take(slice(at, at + CHUNK))) for at in range(0, len(rows), CHUNK)])

    def _own_columns(self, data: Any) -> Rows:
        rows, info = Rows.of(data).flattened(), self.stored.info
        if not len(rows):
            raise InputError("there are no rows to predict")

        if rows.named and info.named:
            found = match_names(info.columns, rows.names)
            if absent := [name for name in info.columns if name not in found]:
                raise InputError(
                    f"the model needs the column {absent[0]!r}; the rows have {', '.join(rows.names[:12])}"
                )
            sources = list(found.values())
        else:
            sources = [name for name in rows.names if name != info.target]
            if len(sources) != len(info.columns):
                raise InputError(f"the model takes {len(info.columns)} columns, but the rows have {len(sources)}")
        return replace(rows.select(sources, info.columns), named=True)


class FusedRegressor(RegressorMixin, FusedModel):  # type: ignore[misc]
    def predict(self, rows: Any, return_std: bool = False) -> Any:
        said = self.answer(rows)
        assert isinstance(said, Numbers)
        return (said.mean, said.std) if return_std else said.mean


class FusedClassifier(ClassifierMixin, FusedModel):  # type: ignore[misc]
    @property
    def classes_(self) -> Array:
        return typed_labels(self.stored.info.classes, self.stored.info.text_labels)

    def predict_proba(self, rows: Any) -> Array:
        said = self.answer(rows)
        assert isinstance(said, Probabilities)
        return said.proba

    def predict(self, rows: Any) -> Array:
        return best_labels(self.predict_proba(rows), self.classes_)


def as_estimator(stored: Stored, trace: dict[str, Array] | None = None) -> FusedModel:
    return (FusedClassifier if isinstance(stored.info.task, Classification) else FusedRegressor)(stored, trace)


def load(path: str | Path) -> FusedModel:
    """Open a file from `distill`, `ensemble` or `train`. Nothing in it is unpickled.

    Args:
        path: The model file.

    Returns:
        A fitted scikit-learn estimator, with `to_frame`, `save`, `export`, `contributors`, `missing` and `info`.
    """
    model = as_estimator(Stored.read(path))
    try:
        model._predictor  # noqa: B018
        if not all(np.isfinite(array).all() for array in model.stored.arrays.values()):
            raise damaged(path)
        if model.stored.info.kind == "distilled":
            model.answer(np.zeros((1, model.n_features_in_)))
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, IndexError):
        raise damaged(path) from None
    return model
