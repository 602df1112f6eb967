"""MLflow: a model's folder on this machine. It is opened by the library that made it, where we know that library."""

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.experts.adapters.base import Adapted
from peerfuse.experts.outputs.source import ONLY, Output, Source, Trial, only
from peerfuse.tables.names import match_names
from peerfuse.tables.types import BOOLEAN, DATETIME, INTEGER, LABEL, NUMBER

# MLflow's own `predict` would give a classifier's labels, and not its probabilities.
FLAVOURS = ("sklearn", "xgboost", "lightgbm", "catboost", "statsmodels", "pytorch")
TYPES = {
    "double": NUMBER,
    "float": NUMBER,
    "long": INTEGER,
    "integer": INTEGER,
    "boolean": BOOLEAN,
    "string": LABEL,
    "datetime": DATETIME,
}


@dataclass(frozen=True)
class Logged:
    model: Any
    inputs: Any  # the schema in its signature, or None


def read(folder: Path, read_onnx: Callable[[Path], Any]) -> Logged:
    if not (folder / "MLmodel").is_file():
        raise InputError(f"{folder} is a folder with no MLmodel file; set `model` to a file, or to an MLflow model")
    flavours = yaml.safe_load((folder / "MLmodel").read_text("utf-8"))["flavors"]
    inputs = importlib.import_module("mlflow.models").Model.load(str(folder)).get_input_schema()

    if "onnx" in flavours:
        return Logged(read_onnx(folder / flavours["onnx"]["data"]), inputs)
    for flavour in FLAVOURS:
        if flavour in flavours:
            return Logged(importlib.import_module(f"mlflow.{flavour}").load_model(str(folder)), inputs)
    return Logged(_Function(importlib.import_module("mlflow.pyfunc").load_model(str(folder)), inputs), inputs)


def adapt(logged: Logged, adapt_inner: Callable[[Any], Adapted]) -> Adapted:
    """The signature fills in what the model doesn't say itself."""
    adapted, schema = adapt_inner(logged.model), logged.inputs
    if schema is None:
        return replace(adapted, opaque=adapted.opaque or isinstance(logged.model, _Function))
    if schema.is_tensor_spec():
        shape = tuple(schema.inputs[0].shape[1:])
        if len(schema.inputs) > 1 or not shape or min(shape) < 1 or adapted.width or adapted.shape:
            return adapted
        return replace(
            adapted, width=shape[0] if len(shape) == 1 else None, shape=(shape[1:] and shape) or None, forms=("array",)
        )

    signed = {str(column.name): TYPES.get(getattr(column.type, "name", "")) for column in schema.inputs}
    if not schema.has_input_names() or adapted.width not in (None, len(signed)):
        return adapted
    names = adapted.names or tuple(signed)
    found = match_names(names, list(signed))
    types = {place: kind for place, name in enumerate(names) if (kind := signed.get(found.get(name, "")))}
    return replace(adapted, names=names, width=len(names), types=types | dict(adapted.types))


@dataclass(frozen=True)
class _Function(Source):
    """A model of the flavour python_function. MLflow won't narrow a float64 to the float32 of a signature."""

    model: Any
    inputs: Any

    def outputs(self, trial: Trial) -> list[Output]:
        try:
            return [Output.seen(name, values) for name, values in trial(self.infer).items()]
        except InputError:  # made-up rows prove nothing, and the site's own are tried again
            return [only(None)]

    def infer(self, rows: Any, names: Sequence[str] = ()) -> dict[str, Array]:
        said = self._predict(rows)
        named = said if isinstance(said, dict | pd.DataFrame) and len(list(said)) > 1 else {ONLY: said}
        return {str(name): _matrix(values, len(rows)) for name, values in named.items()}

    def _predict(self, rows: Any) -> Any:
        if self.inputs is not None and self.inputs.is_tensor_spec():
            rows = rows.astype(self.inputs.inputs[0].type)
        elif self.inputs is not None and self.inputs.has_input_names():
            for column in self.inputs.inputs:
                kind = getattr(column.type, "name", "")
                if kind == "float" or (
                    kind == "integer" and (rows[column.name].astype(np.int32) == rows[column.name]).all()
                ):
                    rows[column.name] = rows[column.name].astype(column.type.to_numpy())
        return self.model.predict(rows)


def _matrix(values: Any, count: int) -> Array:
    matrix = np.asarray(next(iter(values.values())) if isinstance(values, dict) else values).reshape(count, -1)
    return matrix.astype(object) if matrix.dtype.kind == "U" else matrix
