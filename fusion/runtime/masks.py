"""The arithmetic of masked sums: fixed-point integers, hidden by pairwise masks that cancel in the total.

A real number is an integer modulo 2^256 in units of 2^-128, held as eight 32-bit digits. That spans 1/σ² and
`support` weights for targets from 1e-12 to 1e12. A count needs one digit.
"""

import hashlib
import itertools
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.fusion.runtime.steps import Compute, Method, Sum, T, Total

DIGIT, DIGITS, FRACTION_BITS = np.dtype(np.uint32), 8, 128
LARGEST = 2.0**115  # so that 4,096 terms can't overflow
HEAVY = 1 << 17  # numbers times partners, above which masking would hold up the agent's loop
SMALLEST_WEIGHT = 2.0**-88  # a total weight above this is right to 12 digits


def encode(values: Array) -> Array:
    """Digits, least first, along a new first axis. They are signed, and not yet carried."""
    if values.dtype.kind != "f":
        return values.astype(np.int64)[None]
    if not (np.abs(values) < LARGEST).all():
        raise InputError(f"a term is outside the ±{LARGEST:.0e} that masked sums can hold; rescale the target")
    digits = np.empty((DIGITS, *values.shape), np.int64)
    rest = values * 2.0 ** (FRACTION_BITS - 32 * (DIGITS - 1))
    for place in reversed(range(DIGITS)):  # each step is exact: it only moves the point, or drops leading bits
        whole = np.trunc(rest)
        digits[place] = whole
        rest = (rest - whole) * 2.0**32
    return digits


def carry(digits: Array) -> Array:
    for place in range(1, len(digits)):
        digits[place] += digits[place - 1] >> 32
    return digits.astype(DIGIT)


def add(terms: Sequence[Array]) -> Array:
    total = terms[0].astype(np.int64)
    for term in terms[1:]:
        total += term
    return carry(total)


def decode(digits: Array) -> Array:
    if len(digits) == 1:
        return np.asarray(digits[0].astype(np.int32), np.int64)
    sign = 1 - 2 * (digits[-1] >> 31).astype(np.int64)
    units = 2.0 ** (32 * np.arange(DIGITS) - FRACTION_BITS)
    return np.asarray(sign * np.tensordot(units, carry(digits * sign), axes=1))


def pair_secret(secret_key: bytes, public_key: bytes) -> bytes:
    """Known to the two ends alone. The label keeps it apart from CURVE's use of the same keys."""
    shared = X25519PrivateKey.from_private_bytes(secret_key).exchange(X25519PublicKey.from_public_bytes(public_key))
    return hashlib.blake2b(b"peerfuse masks 1", key=shared, digest_size=32).digest()


def hide(values: Array, name: str, secrets: Mapping[str, bytes], occasion: bytes) -> Array:
    """Of each pair, one adds a key stream and the other takes it away. `occasion` must never come twice."""
    digits = encode(values)
    zeros, stream = bytes(4 * digits.size), bytearray(4 * digits.size + 16)
    mask = np.frombuffer(stream, "<u4", digits.size).reshape(digits.shape)
    for other, secret in secrets.items():
        key = hashlib.blake2b(occasion, key=secret, digest_size=32).digest()
        Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor().update_into(zeros, stream)
        (np.add if name < other else np.subtract)(digits, mask, out=digits)
    return carry(digits)


def masked(method: Method[T], name: str, secrets: Mapping[str, bytes], attempt: bytes) -> Method[T]:
    """The same method, with the values of its sums hidden on the way out and its totals read on the way in."""
    counter, resume = itertools.count(), partial(method.send, None)
    while True:
        try:
            step = resume()
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]
        if isinstance(step, Sum) and step.values is not None:
            hidden = partial(hide, step.values, name, secrets, attempt + next(counter).to_bytes(8))
            digits = (yield Compute(hidden)) if step.values.size * len(secrets) > HEAVY else hidden()
            total: Total = yield Sum(digits, step.note, step.can_wait)
            resume = partial(method.send, Total(decode(total.values), total.notes))
        else:
            try:
                resume = partial(method.send, (yield step))
            except Exception as error:
                resume = partial(method.throw, error)
