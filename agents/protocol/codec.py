"""Messages as bytes. Each is a packed list: its place in `KINDS`, and then its fields.

The two that every member reads for every small job are only a header and raw numbers. A packed list starts with a
length whose eighth byte is zero, and theirs says which they are.
"""

import re
import struct
from typing import Any, cast

import numpy as np
from pydantic import ConfigDict, TypeAdapter, ValidationError

from peerfuse.agents.config.roster import MAX_SECONDS
from peerfuse.agents.protocol.messages import KINDS, Ask, Message, News, Problem, Repeat, Report, Start, Term
from peerfuse.fusion.runtime.packing import DTYPE_CODES, DTYPES, WireError, pack, unpack
from peerfuse.topology.membership import About, Record

PROTOCOL_VERSION = 3
OLDER_VERSION = 2  # that of the last release

_CHECKS = [TypeAdapter(kind, config=ConfigDict(arbitrary_types_allowed=True)).validator for kind in KINDS]
_MARK_AT, _PACKED, _REPEAT, _TERM = 7, 0, 1, 2
# Each starts with the length of the opener's name, which ends the message. The attempt's numbers follow the mark.
_REPEAT_HEAD = struct.Struct("<H?4xBQQQdd")  # the rest: `is_body`; `kept`, `seconds`, `within`
_TERM_HEAD = struct.Struct("<HB4xBQQQIII4x")  # the rest: the dtype; `queries`, `step`, the shape

# How many fields the last release knows of each. It refuses more, so those that were added since have defaults.
_OLDER_FIELDS: dict[type, int] = {Ask: 8, Start: 6, Problem: 3, Report: 7, About: 3}
_FEATURE = "~"  # no key has this character


def encode(message: Message | Repeat, version: int = PROTOCOL_VERSION) -> bytes:
    """For a party that speaks that version."""
    if type(message) is Repeat:
        (opener, epoch, count), kept, seconds, within, is_body, options = message
        name = opener.encode()
        head = _REPEAT_HEAD.pack(len(name), is_body, _REPEAT, epoch, count, kept, seconds, within or 0.0)
        return b"".join((head, options, name))
    if version < PROTOCOL_VERSION:
        return pack([KINDS.index(type(message)), *_as_older(message)])
    if type(message) is Term:
        (opener, epoch, count), step, round_, values, notes, queries, model_seconds = message
        if round_ == 1 and values is not None and values.ndim == 2 and not (notes or model_seconds):
            name = opener.encode()
            head = _TERM_HEAD.pack(
                len(name), DTYPE_CODES[values.dtype], _TERM, epoch, count, queries, step, *values.shape
            )
            return b"".join((head, values.ravel().data, name))
    return pack([KINDS.index(type(message)), *message])


def decode(data: bytes) -> Message | Repeat:
    """Of either version."""
    try:
        mark = data[_MARK_AT]
        if mark == _TERM:
            length, dtype, _, epoch, count, queries, step, lines, columns = _TERM_HEAD.unpack_from(data)
            values: Any = np.ndarray((lines, columns), DTYPES[dtype], data, _TERM_HEAD.size)
            return Term((data[-length:].decode(), epoch, count), step, 1, values, {}, queries, None)
        if mark == _REPEAT:
            length, is_body, _, epoch, count, kept, seconds, within = _REPEAT_HEAD.unpack_from(data)
            if not (0 < seconds <= MAX_SECONDS and 0 <= within <= MAX_SECONDS and 0 < length <= 256):
                raise ValueError
            options = memoryview(data)[_REPEAT_HEAD.size : -length]
            return Repeat((data[-length:].decode(), epoch, count), kept, seconds, within or None, is_body, options)
    except (ValueError, TypeError, IndexError, struct.error):
        raise WireError("malformed header") from None

    value = unpack(data, any_depth=True)
    if type(value) is not list or not value or type(value[0]) is not int or not 0 <= value[0] < len(KINDS):
        raise WireError("unknown kind of message")
    try:
        message = cast(Message, _CHECKS[value[0]].validate_python(value[1:]))
    except ValidationError:
        raise WireError(f"malformed {KINDS[value[0]].__name__}") from None
    if type(message) is News:
        return message._replace(records=[_with_its_features(record) for record in message.records])
    return message


def _as_older(value: Any) -> Any:
    if isinstance(value, About):  # an older agent passes this record on, so the features ride among the askers
        features = [f"{_FEATURE}{name}{_FEATURE}{version}" for name, version in value.features.items()]
        value = value._replace(askers=(*value.askers, *features))
    if isinstance(value, tuple | list):
        return [_as_older(item) for item in value[: _OLDER_FIELDS.get(type(value))]]
    return value


def _with_its_features(record: Record) -> Record:
    """The inverse, for a record that has come through an older agent."""
    about = record.about
    if about.features or not any(entry.startswith(_FEATURE) for entry in about.askers):
        return record
    riding = [entry[1:].rpartition(_FEATURE) for entry in about.askers if entry.startswith(_FEATURE)]
    features = {name: int(version) for name, _, version in riding if re.fullmatch("[0-9]{1,9}", version)}
    askers = tuple(entry for entry in about.askers if not entry.startswith(_FEATURE))
    return record._replace(about=about._replace(askers=askers, features=features))
