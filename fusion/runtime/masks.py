"""Pairwise masks, which make each member's terms look like noise and cancel in the total."""

import hashlib
import itertools
from collections.abc import Mapping

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from peerfuse._types import Array
from peerfuse.fusion.runtime import sums

AES_BLOCK = 16


def pair_secret(secret_key: bytes, public_key: bytes) -> bytes:
    """Known to the two ends alone. The label keeps it apart from CURVE's use of the same keys."""
    shared = X25519PrivateKey.from_private_bytes(secret_key).exchange(X25519PublicKey.from_public_bytes(public_key))
    return hashlib.blake2b(b"peerfuse masks 1", key=shared, digest_size=32).digest()


class Masker:
    """One member's masks in one attempt. `secrets` has one for each other member; `attempt` must never come twice."""

    def __init__(self, name: str, secrets: Mapping[str, bytes], attempt: bytes) -> None:
        self._name, self._secrets, self._attempt = name, secrets, attempt
        self._sums = itertools.count()

    def hide(self, words: Array, premise: bytes = b"") -> Array:
        """The next sum's encoded terms. Of each pair of members, one adds a key stream and the other takes it away."""
        occasion = self._attempt + next(self._sums).to_bytes(8) + premise
        zeros, stream = bytes(words.nbytes), bytearray(words.nbytes + AES_BLOCK)
        mask: Array = np.frombuffer(stream, words.dtype, words.size).reshape(words.shape)

        one_word = len(words) == 1
        hidden = words.astype(words.dtype if one_word else np.int64)
        for other, secret in self._secrets.items():
            key = hashlib.blake2b(occasion, key=secret, digest_size=32).digest()
            Cipher(algorithms.AES(key), modes.CTR(bytes(AES_BLOCK))).encryptor().update_into(zeros, stream)
            if self._name < other:
                hidden += mask
            else:
                hidden -= mask
        return hidden if one_word else sums.carry(hidden)
