"""statsmodels: the results of `fit`, from a formula or from a table of regressors."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.experts.adapters.contract import Adapted
from peerfuse.tables.column import Column
from peerfuse.tables.types import NUMBER, ColumnType, type_of_levels

# In a formula: a name in quotes or backticks, or a bare one that is neither a function nor an attribute.
VARIABLE = re.compile(r"""'([^']*)'|"([^"]*)"|`([^`]*)`|(?<![\w.])([^\W\d]\w*)(?![\w(])""")


def adapt(results: Any) -> Adapted:
    if not hasattr(results, "params") or not hasattr(results, "model"):
        raise InputError("the model has not been fitted; save the results that its `fit` returns")
    model = results.model
    if _is_a(model, "PHReg"):
        raise InputError("the model predicts survival, and a swarm fuses a number or a class")
    if _is_a(model, "TimeSeriesModel"):
        raise InputError("the model forecasts a time series, and a swarm asks about rows")

    classes = _classes(model)
    if getattr(model, "formula", None) is not None:
        frame = model.data.frame
        names = _variables(str(model.formula), list(frame))
        types = {place: _type_of(pd.Series(frame[name])) for place, name in enumerate(names)}
        return Adapted(
            _with_methods(results, classes), names, len(names), types=types, forms=("frame",), may_give_std=False
        )

    regressors = [str(name) for name in model.exog_names[: model.k_vars if _is_a(model, "OrderedModel") else None]]
    regressors = regressors[: len(regressors) - getattr(model, "k_extra", 0) * (not _is_a(model, "OrderedModel"))]
    constant = regressors.index("const") if "const" in regressors else None
    names = tuple(name for name in regressors if name != "const")
    named = type(model.data).__name__ == "PandasData" and not all(re.fullmatch(r"x\d+", name) for name in names)
    return Adapted(
        _with_methods(results, classes, constant, len(regressors)),
        names if named else None,
        len(names) if named or constant is None else None,  # a bare array may come with its column of ones
        types=dict.fromkeys(range(len(names)), NUMBER),
        forms=("array",),
        may_give_std=False,
    )


def _is_a(model: Any, name: str) -> bool:
    return any(kind.__name__ == name for kind in type(model).__mro__)


def _variables(formula: str, columns: list[Any]) -> tuple[str, ...]:
    """The columns that the right-hand side names, in the order of the table that it was fitted on."""
    mentioned = {"".join(parts) for parts in VARIABLE.findall(formula.partition("~")[2])}
    return tuple(name for name in columns if name in mentioned)


def _type_of(series: pd.Series) -> ColumnType:
    column = Column.of(series)
    if column.kind == "label":
        return type_of_levels(series.dropna().unique().tolist())
    return column.type or NUMBER


def _classes(model: Any) -> tuple[Any, ...]:
    """None for a regression. A binomial model of proportions is one."""
    if _is_a(model, "MNLogit"):
        return tuple(model._ynames_map.values())
    if _is_a(model, "OrderedModel"):
        return tuple(model.labels)
    if not _is_a(model, "BinaryModel") and type(getattr(model, "family", None)).__name__ != "Binomial":
        return ()
    if model.endog is not None and not np.isin(model.endog, (0, 1)).all():
        return ()

    # A formula makes two columns of a target of words, such as y[no] and y[yes], and the first is predicted.
    columns = model.data.ynames if isinstance(model.data.ynames, list) else []
    levels = [re.fullmatch(r".*?\[(.*)\]", name) for name in columns]
    return tuple(found[1] for found in reversed(levels) if found) or (0, 1)


def _with_methods(results: Any, classes: tuple[Any, ...], constant: int | None = None, width: int = 0) -> "_Regressor":
    if classes:
        return _Classifier(results, constant, width, classes)
    return _Regressor(results, constant, width)


@dataclass(frozen=True)
class _Regressor:
    results: Any
    constant: int | None  # where `add_constant` put its column of ones
    width: int  # with that column

    def predict(self, rows: Any) -> Array:
        if self.constant is not None and rows.shape[1] == self.width - 1:
            rows = np.insert(rows, self.constant, 1.0, axis=1)
        return np.asarray(self.results.predict(rows), np.float64)


@dataclass(frozen=True)
class _Classifier(_Regressor):
    classes_: tuple[Any, ...]

    def predict_proba(self, rows: Any) -> Array:
        proba = self.predict(rows)
        return np.column_stack([1 - proba, proba]) if proba.ndim == 1 else proba
