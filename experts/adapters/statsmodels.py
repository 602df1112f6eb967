"""statsmodels: the results of `fit`, from a formula or from a table of regressors."""

import inspect
import re
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.experts.adapters.base import Adapted
from peerfuse.experts.adapters.objectives import off_centre, refusal, unknown
from peerfuse.experts.outputs.source import Output, Scorer, only
from peerfuse.tables.column import Column
from peerfuse.tables.types import NUMBER, ColumnType, type_of_levels

# In a formula: a name in quotes or backticks, or a bare one that is neither a function nor an attribute.
VARIABLE = re.compile(r"""'([^']*)'|"([^"]*)"|`([^`]*)`|(?<![\w.])([^\W\d]\w*)(?![\w(])""")

# By a class that the model descends from.
KNOWN = ("RegressionModel", "GLM", "DiscreteModel", "OrderedModel", "RLM", "MixedLM", "BetaModel", "_BayesMixedGLM")
REFUSED = {
    "PHReg": "predicts survival, and a swarm fuses a number or a class",
    "TimeSeriesModel": "forecasts a time series, and a swarm asks about rows",
    "_MultivariateOLS": "predicts several targets; a swarm fuses one",
    "GLMGam": "needs its smoothed columns apart; write them into a GLM's formula with bs() or cr()",
    **dict.fromkeys(("_ConditionalModel", "QIF", "Factor", "MANOVA"), "makes no predictions"),
    **dict.fromkeys(
        ("NominalGEE", "OrdinalGEE"), "predicts from a table of its own making; use MNLogit or OrderedModel"
    ),
}


def adapt(results: Any) -> Adapted:
    model = getattr(results, "model", results)
    name = type(model).__name__
    if why := next((why for kind, why in REFUSED.items() if _is_a(model, kind)), None):
        raise InputError(f"the model, a {name}, {why}")
    if not getattr(model, "_no_exog_infl", True):
        raise InputError(f"the model, a {name}, needs the columns of exog_infl apart; wrap it in a class of your own")
    if (_is_a(model, "GenericZeroInflated") or _is_a(model, "HurdleCountModel")) and model.exog is None:
        raise InputError(f"the model, a {name}, can't predict without its data; save it without remove_data")
    if not hasattr(results, "params") or not hasattr(results, "model"):
        raise InputError("the model has not been fitted; save the results that its `fit` returns")

    says: dict[str, Any] = {
        "may_give_std": False,
        "refusal": refusal(name, off_centre([results.q])) if _is_a(model, "QuantReg") else "",
        "doubt": "" if any(_is_a(model, kind) for kind in KNOWN) else unknown(name),
        "offsets": _offsets(model),
    }
    scorer = partial(
        Scorer, output=_output(model), takes_offset="offset" in inspect.signature(model.predict).parameters
    )
    if getattr(model, "formula", None) is not None:
        frame = model.data.frame
        names = _variables(str(model.formula), list(frame))
        types = {place: _type_of(pd.Series(frame[name])) for place, name in enumerate(names)}
        return Adapted(scorer(results, _run), names, len(names), types=types, forms=("frame",), **says)

    regressors = _regressors(results)
    constant = regressors.index("const") if "const" in regressors else None
    names = tuple(name for name in regressors if name != "const")
    named = type(model.data).__name__ == "PandasData" and not all(re.fullmatch(r"x\d+", name) for name in names)
    return Adapted(
        scorer(results, partial(_run, constant=constant, width=len(regressors))),
        names if named else None,
        len(names) if named or constant is None else None,  # a bare array may come with its column of ones
        types=dict.fromkeys(range(len(names)), NUMBER),
        forms=("array",),
        **says,
    )


def _regressors(results: Any) -> list[str]:
    """Its list of names also has those of other parameters. After `remove_data` it may have no list."""
    model = results.model
    if model.exog is not None:
        count = model.exog.shape[1]
    else:
        counts = (getattr(model, name) for name in ("k_vars", "k_fe", "K") if hasattr(model, name))
        count = next(counts, len(results.params) - getattr(model, "k_extra", 0))
    if model.exog_names is None:
        return ["const" if place == model.data.const_idx else f"x{place}" for place in range(count)]
    return [name for name in map(str, model.exog_names) if not name.startswith(("inflate_", "zm_"))][:count]


def _offsets(model: Any) -> Mapping[str, str | None]:
    """It keeps the offset and the log of the exposure, but not where they came from. A formula's table may show."""
    kept: dict[str, Any] = {name: getattr(model, name, None) for name in ("exposure", "offset")}
    parts = {name: part for name, part in kept.items() if np.any(part)}
    wiped = [name for name, part in kept.items() if part is None and getattr(model, f"_has_{name}", False)]
    frame = getattr(model.data, "frame", None)
    if parts and not wiped and isinstance(frame, pd.DataFrame) and frame.index.is_unique:
        numbers = frame.loc[model.data.row_labels].select_dtypes("number").astype(float)
        found = dict(filter(None, (_column_of(part, numbers) for part in parts.values())))
        if len(found) == len(parts):
            return found
    return dict.fromkeys([*parts, *wiped])


def _column_of(part: Array, numbers: pd.DataFrame) -> tuple[str, str] | None:
    """The setting and the column that give this term on every row, if just one does."""
    readings = {"offset": part, "exposure": np.exp(part)}
    found = [(key, name) for key, term in readings.items() for name in numbers if np.allclose(numbers[name], term)]
    return found[0] if len(found) == 1 else None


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


def _output(model: Any) -> Output:
    """A binomial model of proportions predicts a number. Saved without its data, it doesn't show which it is."""
    if _is_a(model, "MNLogit"):
        return only("probabilities", list(model._ynames_map.values()), model.J)
    if _is_a(model, "OrderedModel"):
        return only("probabilities", list(model.labels), len(model.labels))
    if not _is_a(model, "BinaryModel") and type(getattr(model, "family", None)).__name__ != "Binomial":
        return only("number")
    targets = model.data.orig_endog if model.endog is None else model.endog
    if targets is None:
        return only("share", (0, 1))
    if not np.isin(targets, (0, 1)).all():
        return only("number")

    # A formula makes two columns of a target of words, such as y[no] and y[yes], and the first is predicted.
    columns = model.data.ynames if isinstance(model.data.ynames, list) else []
    levels = [re.fullmatch(r".*?\[(.*)\]", name) for name in columns]
    return only("probabilities", [found[1] for found in reversed(levels) if found] or (0, 1))


def _run(results: Any, rows: Any, offset: Array | None = None, *, constant: int | None = None, width: int = 0) -> Any:
    """`constant` is where `add_constant` put its column of ones, and `width` counts that column."""
    if constant is not None and rows.shape[1] == width - 1:
        rows = np.insert(rows, constant, 1.0, axis=1)
    return results.predict(rows) if offset is None else results.predict(rows, offset=offset)
