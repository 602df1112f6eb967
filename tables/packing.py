"""Rows as they travel: msgpack values and numeric arrays. Strings go as UTF-8 in one array, however many there are."""

from typing import Annotated, Any, NotRequired, TypedDict

import numpy as np
import pyarrow as pa
from pydantic import PlainSerializer, PlainValidator

from peerfuse._types import Array
from peerfuse.tables.names import label
from peerfuse.tables.types import ColumnType, is_number


class PackedStrings(TypedDict):
    offsets: Array  # where each string starts, and where the last ends
    utf8: Array


class PackedRows(TypedDict):
    names: tuple[str, ...]
    values: Array
    texts: dict[str, PackedStrings]
    named: bool
    types: NotRequired[dict[str, dict[str, object]]]
    cells: NotRequired[dict[str, PackedStrings]]
    mark: NotRequired[str | None]


def pack_type(kind: ColumnType) -> dict[str, object]:
    """Only the fields that are not at their defaults. A level that msgpack can't hold goes as its spelling."""
    fields = {key: value for key, value in vars(kind).items() if value != getattr(ColumnType, key, None)}
    if kind.levels:
        fields["levels"] = [level if is_number(level) and abs(level) < 2**63 else label(level) for level in kind.levels]
    return fields


def pack_strings(strings: Any) -> PackedStrings:
    """From a list, or an Arrow array of large strings."""
    if isinstance(strings, list):
        strings = pa.array(strings, pa.large_string())
    if not len(strings):
        return {"offsets": np.zeros(1, np.int64), "utf8": np.zeros(0, np.uint8)}

    _, offsets, utf8 = strings.buffers()
    offsets = np.frombuffer(offsets, np.int64, len(strings) + 1, 8 * strings.offset)
    return {"offsets": offsets - offsets[0], "utf8": np.frombuffer(utf8, np.uint8)[offsets[0] : offsets[-1]]}


def unpack_strings(packed: Any) -> Any:
    """An Arrow array. It comes from a peer, so its offsets and its UTF-8 are checked."""
    parts: dict[str, Any] = packed if isinstance(packed, dict) else {}
    offsets, utf8 = parts.get("offsets", ()), parts.get("utf8")
    if not (_is_vector(offsets, np.int64) and _is_vector(utf8, np.uint8) and len(offsets)):
        raise ValueError("these are not packed strings")
    strings = pa.LargeStringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(utf8))
    strings.validate(full=True)  # its error is a ValueError
    return strings


def _is_vector(value: Any, dtype: type) -> bool:
    return isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype == dtype


Cells = Annotated[Any, PlainValidator(unpack_strings), PlainSerializer(pack_strings, Any)]
Words = Annotated[
    list[str], PlainValidator(lambda packed: unpack_strings(packed).to_pylist()), PlainSerializer(pack_strings, Any)
]
