"""What sites tell each other of their encoder, and what a model file records of it. It names nothing to be opened."""

from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import Field

from peerfuse._types import Array, Frozen
from peerfuse.tables.names import column_key
from peerfuse.tables.rows import Rows

IMAGE = "image"  # the name of the one column, where the rows are images
VECTOR = " (vector) "  # between a column's name and a place in its vector
PLACES = 32  # numbers in a fingerprint
TOLERANCE = 0.03  # all-MiniLM-L6-v2 moves by 0.001 in float16, 0.013 in bfloat16, and 0.17 with weights of 8 bits


class EncoderMark(Frozen):
    """Its fingerprint is what it makes of some fixed inputs, so it is the same in any format and on any device."""

    name: str = Field(max_length=200)  # for people
    takes: Literal["texts", "images"]
    width: int = Field(ge=1, le=1 << 16)
    fingerprint: tuple[float, ...] = Field(min_length=PLACES, max_length=PLACES)

    def matches(self, other: "EncoderMark") -> bool:
        apart = np.linalg.norm(np.subtract(self.fingerprint, other.fingerprint))
        is_near = apart <= TOLERANCE * np.linalg.norm(self.fingerprint)
        return (self.takes, self.width) == (other.takes, other.width) and bool(is_near)


class Encoding(Frozen):
    """An encoder, and the columns that it is given."""

    encoder: EncoderMark
    columns: tuple[str, ...] = Field(min_length=1)

    def __str__(self) -> str:
        return self.encoder.name + (f" on {', '.join(self.columns)}" if self.encoder.takes == "texts" else "")

    def matches(self, other: "Encoding") -> bool:
        ours, theirs = ({column_key(name) for name in each.columns} for each in (self, other))
        return ours == theirs and self.encoder.matches(other.encoder)

    @property
    def vector_names(self) -> list[str]:
        return [name for column in self.columns for name in vector_names(column, self.encoder.width)]

    def beside(self, rows: Rows, vectors: Array) -> Rows:
        """The rows, with a column for each number of their vectors. Images give way to a column of zeros."""
        if not rows.names:
            rows = Rows((IMAGE,), np.zeros((len(rows), 1)), {})
        return replace(rows, names=(*rows.names, *self.vector_names), values=np.hstack([rows.values, vectors]))


def vector_names(column: str, width: int) -> list[str]:
    return [f"{column}{VECTOR}{place}" for place in range(width)]


def without_vectors(rows: Rows) -> Rows:
    return rows.select([name for name in rows.names if VECTOR not in name])


def agreed_encoding(encodings: dict[str, Encoding | None]) -> tuple[Encoding | None, str]:
    """The one that all these sites have; or else, if any has one, how they differ."""
    first, its = next(((name, own) for name, own in encodings.items() if own), ("", None))
    for name, own in encodings.items() if its else ():
        if own is None:
            return None, f"site {first} has the encoder {its}, and site {name} has none; give each the same `encoder`"
        if its and not its.encoder.matches(own.encoder):
            return None, (
                f"the encoders of sites {first} ({its.encoder.name}) and {name} ({own.encoder.name}) have different "
                "fingerprints; give each the same `encoder`"
            )
        if its and not its.matches(own):
            return None, f"site {first} encodes other columns ({its}) than site {name} ({own}); set their `types`"
    return its, ""


def fingerprint_of(vectors: Array) -> tuple[float, ...]:
    """Sums of their values under fixed signs, which come from no library's random numbers."""
    values = vectors.astype(np.float64).ravel()
    places = np.arange(1, PLACES * len(values) + 1, dtype=np.int64).reshape(PLACES, -1)
    signs = (places * places % 1_000_003) % 2 * 2 - 1
    return tuple((signs @ values).round(5).tolist())
