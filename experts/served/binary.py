"""The binary extension of the Open Inference Protocol, which Triton's clients use unless told not to.

The body is JSON followed by the tensors' bytes, little-endian. Each string has its length, in four bytes, before it.
"""

import math
import struct

import numpy as np

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.experts.served.tensors import DTYPES, Tensor, datatype_of

JSON_LENGTH = "Inference-Header-Content-Length"
SIZE = "binary_data_size"
LENGTH = struct.Struct("<I")


def split(body: bytes, json_length: str | None) -> tuple[bytes, memoryview]:
    """The JSON, and what follows it."""
    if json_length is None:
        return body, memoryview(b"")
    if not (json_length.isdecimal() and len(json_length) < 20 and int(json_length) <= len(body)):
        raise InputError(f"{JSON_LENGTH} must be the number of bytes of JSON at the start of the body")
    return body[: int(json_length)], memoryview(body)[int(json_length) :]


def read_arrays(tensors: list[Tensor], rest: memoryview) -> list[Array]:
    """Each tensor's values, whether they are in its JSON or in the `rest` of the body."""
    arrays = []
    for tensor in tensors:
        size = (tensor.parameters or {}).get(SIZE)
        if size is None:
            arrays.append(tensor.array())
        elif isinstance(size, int) and 0 < size <= len(rest):
            arrays.append(_read(tensor, rest[:size]))
            rest = rest[size:]
        else:
            raise InputError(f"the {SIZE} of the tensor {tensor.name!r} doesn't fit the body")
    if len(rest):
        raise InputError(f"the body has {len(rest):,} bytes that no tensor's {SIZE} accounts for")
    return arrays


def to_bytes(array: Array) -> bytes:
    if datatype_of(array) != "BYTES":
        return array.tobytes()
    encoded = [text.encode() for text in array.ravel().tolist()]
    return b"".join(LENGTH.pack(len(text)) + text for text in encoded)


def _read(tensor: Tensor, data: memoryview) -> Array:
    try:
        if tensor.datatype == "BYTES":
            return np.array(_texts(data, math.prod(tensor.shape)), dtype=object).reshape(tensor.shape)
        return np.frombuffer(data, DTYPES[tensor.datatype]).reshape(tensor.shape)
    except UnicodeDecodeError:
        raise InputError(f"the tensor {tensor.name!r} is not UTF-8 text") from None
    except (ValueError, struct.error):
        raise InputError(f"the bytes of the tensor {tensor.name!r} don't fit its shape and datatype") from None


def _texts(data: memoryview, count: int) -> list[str]:
    texts, end = [], 0
    for _ in range(count):
        start = end + LENGTH.size
        end = start + LENGTH.unpack_from(data, end)[0]
        texts.append(str(data[start:end], "utf-8"))
    if end != len(data):
        raise ValueError("the lengths don't add up")
    return texts
