"""Values as bytes: a msgpack head, and then the raw bytes of the arrays that it refers to.

Everything read here comes from a peer. It becomes plain data or a WireError, and nothing else.

What a job sends (options, notes, letters and its outcome) is packed by itself, as a parcel. The protocol carries
parcels unopened, so a value that won't pack or unpack fails its own job, and can't touch an agent.
"""

import struct
from collections.abc import Callable
from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from typing import Any, NewType, TypeVar, get_type_hints

import msgpack
import numpy as np
from pydantic import ConfigDict, TypeAdapter

from peerfuse._types import ADDED, Array, Frozen
from peerfuse.errors import InputError
from peerfuse.tables.rows import Rows

MAX_MESSAGE = 256 << 20
MAX_HEAD = 8 << 20  # all that is not an array
MAX_NESTING = 16
MAX_ITEMS = 1 << 17  # lists and maps at one depth
DTYPES = [
    np.dtype(code) for code in ("<f8", "<f4", "<f2", "<i8", "<i4", "<i2", "|i1", "<u8", "<u4", "<u2", "|u1", "|b1")
]
Parcel = NewType("Parcel", Array)  # of bytes. As an array, it travels with no copy and counts as no text
NO_OPTIONS = Parcel(np.empty(0, np.uint8))  # in place of those that are not kept
T = TypeVar("T")
_LENGTH = struct.Struct("<Q")
_ARRAY = 1
_BOXES = {list, dict}
_NOT_BOXES = bytes({*range(256)} - {*range(0x80, 0xA0), *range(0xDC, 0xE0)})  # bytes that open no msgpack list or map
DTYPE_CODES = {dtype: code for code, dtype in enumerate(DTYPES)}
_REFERENCE = [struct.Struct(f"<{2 + dims}Q") for dims in range(9)]  # the place in DTYPES, the offset, and the shape


class WireError(Exception):
    """A peer sent something that this protocol never sends."""


def pack(value: Any, with_old: bool = False) -> bytes:
    """`with_old` leaves out the fields that the last release doesn't have."""
    buffers: list[Any] = []
    used = 0

    def plain(item: Any) -> Any:
        nonlocal used
        if isinstance(item, np.ndarray):
            if item.dtype not in DTYPE_CODES:
                raise TypeError(f"an array of {item.dtype} doesn't travel")
            reference = _REFERENCE[item.ndim].pack(DTYPE_CODES[item.dtype], used, *item.shape)
            buffers.extend([item.ravel(), bytes(-item.nbytes % 8)])
            used += item.nbytes + -item.nbytes % 8
            return tuple.__new__(msgpack.ExtType, (_ARRAY, reference))  # without its checks of our own constants
        if isinstance(item, Rows):
            return item.pack()
        if isinstance(item, np.generic):
            return item.item()
        if isinstance(item, Frozen) or is_dataclass(item):
            released, added = _fields(type(item))  # type: ignore[arg-type]
            values = {name: getattr(item, name) for name in released}
            for name, default in () if with_old else added:
                if isinstance(own := getattr(item, name), np.ndarray) or own != default:
                    values[name] = own
            return values
        raise TypeError(f"a {type(item).__name__} doesn't travel")

    # A file name that is not UTF-8 can turn up in any error's text.
    head = msgpack.Packer(default=plain, buf_size=4096, unicode_errors="backslashreplace").pack(value)
    if len(head) > MAX_HEAD or len(head) + used + 16 > MAX_MESSAGE:
        raise InputError(f"a message is over the limit of {MAX_MESSAGE >> 20} MiB, or {MAX_HEAD >> 20} MiB of text")
    return b"".join([_LENGTH.pack(len(head)), head, bytes(-len(head) % 8), *buffers])


def unpack(data: bytes | memoryview, any_depth: bool = False) -> Any:
    """Arrays are read-only views of `data`. `any_depth` is for a caller that checks the value against a fixed shape."""

    def array(code: int, reference: bytes) -> Any:
        dtype, offset, *shape = _REFERENCE[len(reference) // 8 - 2].unpack(reference)
        if code != _ARRAY or offset > len(data):
            raise ValueError("not an array")
        return np.ndarray(shape, DTYPES[dtype], data, start + offset)

    try:
        (length,) = _LENGTH.unpack_from(data)
        if length > MAX_HEAD:
            raise ValueError("the head is too long")
        start = 8 + length + -length % 8
        value = msgpack.unpackb(head := bytes(data[8 : 8 + length]), ext_hook=array)
    except (ValueError, TypeError, IndexError, OverflowError, struct.error, msgpack.UnpackException) as error:
        raise WireError(f"unreadable message: {type(error).__name__}") from None
    most_boxes = len(head.translate(None, _NOT_BOXES))
    if most_boxes > (MAX_ITEMS if any_depth else MAX_NESTING):
        _check_nesting(value)
    return value


def parcel(value: object, with_old: bool = False) -> Parcel:
    return Parcel(np.frombuffer(pack(value, with_old), np.uint8))


def head_of(sent: Parcel) -> memoryview:
    """All but the contents of its arrays."""
    length = int.from_bytes(sent.data[: _LENGTH.size], "little")
    return sent.data[: _LENGTH.size + length + -length % 8]


def open_parcel(sent: Parcel, kind: type[T]) -> T:
    """Raises WireError or pydantic's ValidationError unless it holds a `kind`."""
    return _checker(kind)(unpack(sent.data.cast("B")))  # type: ignore[arg-type, no-any-return]


@cache
def _checker(kind: Any) -> Callable[[Any], Any]:
    if isinstance(kind, type) and issubclass(kind, Frozen):
        return kind.__pydantic_validator__.validate_python
    # In a tuple, because a dataclass takes the setting only from something round it.
    adapter = TypeAdapter(tuple[kind], config=ConfigDict(arbitrary_types_allowed=True))
    return lambda value: adapter.validate_python((value,))[0]


@cache
def _fields(kind: Any) -> tuple[list[str], list[tuple[str, Any]]]:
    """The names of those that the last release has; and the ADDED ones, each with its default."""
    if issubclass(kind, Frozen):
        every = kind.model_fields
        added = {
            name: own.get_default(call_default_factory=True) for name, own in every.items() if ADDED in own.metadata
        }
    else:
        every, hints = {own.name: own for own in fields(kind)}, get_type_hints(kind, include_extras=True)
        marked = [own for name, own in every.items() if ADDED in getattr(hints[name], "__metadata__", ())]
        added = {own.name: own.default if own.default_factory is MISSING else own.default_factory() for own in marked}
    return [name for name in every if name not in added], list(added.items())


def _check_nesting(value: Any) -> None:
    level = [value] if type(value) in _BOXES else []
    for _ in range(MAX_NESTING + 1):
        if not level:
            return
        if len(level) > MAX_ITEMS:
            break
        inner: list[Any] = []
        for box in level:
            for item in box.values() if type(box) is dict else box:
                if type(item) in _BOXES:
                    inner.append(item)
        level = inner
    raise WireError("the message is nested too deeply, or has too many parts")
