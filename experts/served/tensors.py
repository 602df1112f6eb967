"""The Open Inference Protocol's tensors, to and from NumPy. A gap is null in JSON."""

import math
from typing import Annotated, Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel, Field

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.tables.rows import MAX_RANK

Datatype = Literal[
    "BOOL", "UINT8", "UINT16", "UINT32", "UINT64", "INT8", "INT16", "INT32", "INT64", "FP16", "FP32", "FP64", "BYTES"
]
DTYPES: dict[Datatype, np.dtype[Any]] = {
    "BOOL": np.dtype("?"),
    "UINT8": np.dtype("u1"),
    "UINT16": np.dtype("<u2"),
    "UINT32": np.dtype("<u4"),
    "UINT64": np.dtype("<u8"),
    "INT8": np.dtype("i1"),
    "INT16": np.dtype("<i2"),
    "INT32": np.dtype("<i4"),
    "INT64": np.dtype("<i8"),
    "FP16": np.dtype("<f2"),
    "FP32": np.dtype("<f4"),
    "FP64": np.dtype("<f8"),
    "BYTES": np.dtype(object),
}
# What JSON may hold for each of NumPy's kinds. NumPy itself would read "1" as a number, and 1.5 as an integer.
JSON_TYPES: dict[str, set[type]] = {"b": {bool}, "i": {int}, "u": {int}, "f": {int, float}, "O": {str}}


class TensorSpec(BaseModel):
    """What a model's metadata says of an input or an output. A size of -1 may vary."""

    name: str
    datatype: Datatype
    shape: list[int]


class Tensor(BaseModel):
    """Its data is in row-major order, flat or nested."""

    name: str
    datatype: Datatype
    shape: list[Annotated[int, Field(ge=0, lt=2**31)]] = Field(min_length=1, max_length=MAX_RANK + 1)
    data: list[Any] | None = None
    parameters: dict[str, Any] | None = None

    @classmethod
    def of(cls, name: str, array: Array) -> Self:
        """An array of objects must hold strings and gaps."""
        data = array.ravel().tolist()
        for place in np.flatnonzero(pd.isna(array)):
            data[place] = None
        return cls(name=name, datatype=datatype_of(array), shape=list(array.shape), data=data)

    def array(self) -> Array:
        """Floats have NaN for a gap. Any other type that has one comes as objects, with None."""
        data, dtype = self.data or [], DTYPES[self.datatype]
        for _ in self.shape[1:]:
            if data and all(isinstance(part, list) for part in data):
                data = [value for part in data for value in part]
        if len(data) != math.prod(self.shape) or not data:
            raise InputError(f"the tensor {self.name!r} has the shape {self.shape}, but {len(data):,} values")

        found = set(map(type, data))
        if not found <= {type(None), *JSON_TYPES[dtype.kind]}:
            raise self._misfit()
        try:
            with np.errstate(over="raise"):
                array = np.array(data, object if type(None) in found and dtype.kind != "f" else dtype)
        except (OverflowError, FloatingPointError):
            raise self._misfit() from None
        if dtype.kind in "iu" and array.tolist() != data:  # NumPy 1 wraps round
            raise self._misfit()
        return array.reshape(self.shape)

    def _misfit(self) -> InputError:
        return InputError(f"the tensor {self.name!r} has a value that is not {self.datatype}; check its `datatype`")


def datatype_of(array: Array) -> Datatype:
    return next((name for name, dtype in DTYPES.items() if dtype == array.dtype), "BYTES")
