"""A model that the swarm made, as a scikit-learn estimator that needs no agent."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from peerfuse._files import check_writable, write_whole
from peerfuse._types import Array
from peerfuse.client.explain import contributions
from peerfuse.errors import InputError, warn
from peerfuse.experts.encoders.encoder import Encoder
from peerfuse.experts.encoders.kept import RowEncoder
from peerfuse.experts.encoders.mark import Encoding
from peerfuse.fusion.portable import Predictor, kind_of, predictor, to_onnx
from peerfuse.fusion.runtime.model_file import BUNDLE, Stored, damaged, unbundled
from peerfuse.fusion.tasks import Numbers, Predictions, Task, check_coverage, joined
from peerfuse.fusion.tasks.several import SeveralTargets, side_by_side, stacked
from peerfuse.tables.names import match_names, typed_labels
from peerfuse.tables.rows import Rows

CHUNK = 1 << 15
UNANSWERED = "the model can't take this row: a value is missing, unseen or not a number"


class FusedModel(BaseEstimator):  # type: ignore[misc]
    """What `distill`, `ensemble`, `train` and `load` give: a fitted scikit-learn regressor or classifier.

    It has `predict` and `score`. A regressor's `predict` takes `return_std`, and a classifier has `predict_proba` and
    `classes_`.

    Attributes:
        info: What its file records: its kind, columns, classes, contributors and what was measured.
        contributors, missing: The sites that it was made from; and the others, each with the reason.
        targets: Their names if it has several, and otherwise None.
        trace: After the colbi solver, each agent's weights by iteration. It is not saved.

    Example:
        >>> model = load("fused.npz")
        >>> model.score(rows, targets)
    """

    targets: Sequence[str] | None = None  # their names, if it has several

    def __init__(
        self, stored: Stored, trace: dict[str, Array] | None = None, encoder: str | Path | None = None
    ) -> None:
        self.stored = stored
        self.encoder = encoder  # the user's own name for the encoder that it needs, if it needs one
        self.trace = trace  # after the colbi solver: each agent's weights, by iteration. It is not saved.

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.stored.info.kind}, from {len(self.contributors)} sites>"

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the model's file, which has a version, and so names no inner class."""
        return {"file": self.stored.to_bytes(), "trace": self.trace, "encoder": self.encoder and str(self.encoder)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.trace, self.encoder = state["trace"], state.get("encoder")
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
        """Changes nothing: the swarm fitted it. This lets it stand in a pipeline. Given rows, it warns of that."""
        if rows is not None:
            warn("`fit` changes nothing in a model that the swarm made; to learn from new rows, make it again")
        return self

    @property
    def info(self) -> dict[str, Any]:
        return self.stored.info.model_dump()

    @property
    def task(self) -> Task | SeveralTargets:
        return self.stored.info.task

    def about(self, target: str) -> "FusedModel":
        """The model for just one of its several `targets`.

        Args:
            target: Its name.

        Returns:
            A model of that target alone.

        Example:
            >>> model.about("price").predict(rows)
        """
        raise InputError("this model has only one target")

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
        if not isinstance(importances := self.stored.info.details.get("importances"), dict):
            raise AttributeError("only a model with a forest has feature_importances_")
        return np.array([importances[name] for name in self.stored.info.columns])

    def summary(self, coverage: float = 0.95) -> pd.DataFrame:
        """A glm's estimates, or which columns mattered to a forest.

        Args:
            coverage: Of a glm's confidence intervals.

        Returns:
            For a glm, by term: `estimate`, `std_error`, `lower`, `upper` and `p_value`; and unless it is linear, the
            `odds_ratio` or `rate_ratio` with `ratio_lower` and `ratio_upper`. For a forest, by column: `importance`.

        Example:
            >>> swarm.distill(surrogate="glm", use_labels=True).summary()
        """
        check_coverage(coverage)
        if (summary := kind_of(self.stored).summary) is None:
            raise InputError(f"a model of the kind {self.stored.info.model_name} has no summary; see its `info`")
        return summary(self.stored, coverage)

    def explain(self, row: Any, others: Any) -> pd.DataFrame:
        """What each column adds to the prediction for one row, as Shapley values.

        Args:
            row: A table of one row.
            others: The rows to compare it with, such as typical ones. Up to 256 of them are used.

        Returns:
            A line `baseline`, which is the mean prediction for the others, and a line for each column. The lines add
            up to the row's prediction. There is one column, `prediction`, or one for each class's probability.

        Raises:
            InputError: If the model can't answer the row, has several targets, or needs an encoder.

        Example:
            >>> model.explain(rows[:1], rows).prediction.sort_values()
        """
        if self.targets or self.encoding:
            raise InputError("`explain` is for a model of one target that needs no encoder; `about` picks one target")
        info = self.stored.info
        lines = contributions(lambda rows: self.answer(rows).outputs, self._own_columns(row), self._own_columns(others))
        outputs = [f"p_{name}" for name in info.classes] or ["prediction"]
        return pd.DataFrame(lines, pd.Index(["baseline", *info.columns], name="column"), outputs)

    def save(self, path: str | Path) -> None:
        """Write the file that `peerfuse.load` opens.

        Args:
            path: By custom it ends in .npz.

        Example:
            >>> model.save("fused.npz")
        """
        self.stored.save(path)

    def export(self, path: str | Path, rows: Any = None) -> None:
        """Write the model as ONNX, once the graph has been checked against it. Needs the extra `onnx`.

        The graph has an input of shape [n, 1] for each column, under its name: strings for text, and else doubles.
        A column that has an encoder takes its vectors, as floats. The outputs are `prediction`, and `std` or
        `probabilities`.

        Args:
            path: The file to write.
            rows: More rows to check it on. A kernel, linear or neural surrogate takes its categories from them.

        Example:
            >>> model.export("fused.onnx", rows)
        """
        check_writable(Path(path))
        write_whole(path, to_onnx(self.stored, None if rows is None else self._own_columns(rows)))

    def to_frame(
        self, rows: Any, coverage: float = 0.9, *, threshold: float | None = None, positive: object = None
    ) -> pd.DataFrame:
        """The table that `peerfuse predict` writes for these rows.

        Args:
            rows, coverage, threshold, positive: As for `Swarm.predict`.

        Returns:
            For each row its `prediction`; its `std`, `lower` and `upper`, or its probabilities; `voters` and `status`.

        Example:
            >>> model.to_frame(rows, coverage=0.95)
        """
        check_coverage(coverage)
        info = self.stored.info
        cutoff = info.task.cutoff(threshold, positive)
        said = self.answer(rows).with_interval(coverage).clipped(info.limits)
        frame = pd.DataFrame(info.task.table(said, cutoff))
        return frame.assign(
            voters=np.where(said.answered, len(self.contributors), 0),
            status=np.where(said.answered, "ok", UNANSWERED),
        )

    @cached_property
    def _predictor(self) -> Predictor:
        return predictor(self.stored)

    def answer(self, data: Any) -> Predictions:
        rows = self._own_columns(data)
        if len(rows) <= CHUNK:
            return self._predictor(rows)
        return joined([self._predictor(rows.take(slice(at, at + CHUNK))) for at in range(0, len(rows), CHUNK)])

    @cached_property
    def encoding(self) -> Encoding | None:
        """The encoder that it needs, and the columns that it is for."""
        return self.stored.info.encoding

    def opened_encoder(self) -> RowEncoder | None:
        """None if it needs none. The name in its file is only ever shown: what is opened is what the user named."""
        if self.encoding is None:
            return None
        needed = self.encoding.encoder
        if not self.encoder:
            raise InputError(
                f"the model needs the encoder {needed.name!r}; give its folder or its hub name as `encoder` (--encoder)"
            )
        name, opened = self.__dict__.get("_opened", (None, None))
        if name != self.encoder:
            opened = RowEncoder(Encoder(self.encoder), self.encoding.columns)
            if not needed.matches(opened.encoder.mark):
                raise InputError(
                    f"the model was made with the encoder {needed.name!r}, and {self.encoder} has another fingerprint; "
                    "give the one that the sites used"
                )
            self._opened = self.encoder, opened
        return opened  # type: ignore[no-any-return]

    def _own_columns(self, data: Any) -> Rows:
        """With the vectors of its texts or images beside them."""
        rows, encoding = Rows.of(data), self.encoding
        if not len(rows):
            raise InputError("there are no rows to predict")
        if encoding is None:
            return self._selected(rows.flattened())
        if encoding.vector_names[0] in rows.names:
            return rows
        if rows.names and encoding.encoder.takes == "texts":
            rows = self._selected(rows)

        opened = self.opened_encoder()
        assert opened is not None
        for column in encoding.columns:
            if remark := opened.encoder.cut_short(opened.encoder.items(rows, column)):
                warn(remark)
        return opened.encoded(rows, encoding)

    def _selected(self, rows: Rows) -> Rows:
        info = self.stored.info
        if rows.named and info.named:
            found = match_names(info.columns, rows.names)
            if absent := [name for name in info.columns if name not in found]:
                raise InputError(
                    f"the model needs the column {absent[0]!r}; the rows have {', '.join(rows.names[:12])}"
                )
            sources = list(found.values())
        else:
            sources = [name for name in rows.names if name not in (self.targets or [info.target or ""])]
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
        return self.answer(rows).outputs

    def predict(self, rows: Any) -> Array:
        return np.asarray(self.stored.info.task.table(self.answer(rows))["prediction"])


class FusedTargets(FusedModel):
    """A model for each of several targets. Its arrays have a column for each."""

    @cached_property
    def _models(self) -> dict[str, FusedModel]:
        return {target: as_estimator(stored, encoder=self.encoder) for target, stored in unbundled(self.stored).items()}

    @cached_property
    def encoding(self) -> Encoding | None:
        return next(filter(None, (own.encoding for own in self._models.values())), None)

    @property
    def targets(self) -> list[str]:  # type: ignore[override]
        return list(self._models)

    @property
    def task(self) -> SeveralTargets:
        return SeveralTargets({target: own.stored.info.task for target, own in self._models.items()})

    def about(self, target: str) -> FusedModel:
        if not (found := match_names([target], self.targets)):
            raise InputError(f"there is no target {target!r}; the model's are {', '.join(self.targets)}")
        return self._models[found[target]]

    def predict(self, rows: Any, return_std: bool = False) -> Any:
        rows = self._own_columns(rows)
        tables = [own.stored.info.task.table(own.answer(rows)) for own in self._models.values()]
        prediction, std = (stacked([table.get(name) for table in tables]) for name in ("prediction", "std"))
        return (prediction, std) if return_std else prediction

    def predict_proba(self, rows: Any) -> Array:
        """For yes/no labels: each one's probability of yes."""
        rows = self._own_columns(rows)
        chances = self.task.chances_of_yes({target: own.answer(rows) for target, own in self._models.items()})
        if chances is None:
            raise InputError("the targets are not yes/no labels; use `about(target)` for one of them")
        return chances

    def to_frame(self, rows: Any, coverage: float = 0.9, **cutoff: Any) -> pd.DataFrame:
        rows = self._own_columns(rows)
        frames = {target: own.to_frame(rows, coverage, **cutoff) for target, own in self._models.items()}
        return pd.DataFrame(
            side_by_side({target: {name: own[name].to_numpy() for name in own} for target, own in frames.items()})
        )

    def summary(self, coverage: float = 0.95) -> pd.DataFrame:
        return pd.concat({target: own.summary(coverage) for target, own in self._models.items()}, names=["target"])

    def export(self, path: str | Path, rows: Any = None) -> None:
        raise InputError(f"a graph has one target; export each, as `load(path).about({self.targets[0]!r}).export(...)`")


def as_estimator(
    stored: Stored, trace: dict[str, Array] | None = None, encoder: str | Path | None = None
) -> FusedModel:
    if stored.info.kind == BUNDLE:
        return FusedTargets(stored, encoder=encoder)
    return (FusedClassifier if stored.info.classes else FusedRegressor)(stored, trace, encoder)


def load(path: str | Path, encoder: str | Path | None = None) -> FusedModel:
    """Open a file from `distill`, `ensemble` or `train`. Nothing in it is unpickled.

    Args:
        path: The model file.
        encoder: For a model of texts or images that follows one: its folder, or its name on the hub. The file says
            which it needs, and never causes a download by itself.

    Returns:
        A fitted scikit-learn estimator, with `to_frame`, `save`, `export`, `contributors`, `missing` and `info`.

    Example:
        >>> load("fused.npz").predict(rows)
    """
    model = as_estimator(Stored.read(path), encoder=encoder)
    try:
        for each in map(model.about, model.targets) if model.targets else [model]:
            each._predictor  # noqa: B018
            if not all(np.isfinite(array).all() for array in each.stored.arrays.values()):
                raise damaged(path)
            if each.stored.info.kind == "distilled":
                names = (*each.stored.info.columns, *(each.encoding.vector_names if each.encoding else ()))
                each.answer(Rows(names, np.zeros((1, len(names))), {}))
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, IndexError):
        raise damaged(path) from None
    if encoder and model.opened_encoder() is None:
        warn(f"{path} needs no encoder, so {encoder} is not used")
    return model
