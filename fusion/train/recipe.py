"""How a model is to be trained."""

from typing import Literal

from pydantic import Field

from peerfuse._types import Frozen

Scheme = Literal["ring", "weighted", "average"]


class Recipe(Frozen):
    scheme: Scheme
    epochs: int = Field(default=1, ge=1, le=10_000)
    iterations: int = Field(default=9, ge=1, le=100_000)
    batch_size: int = Field(default=32, ge=1, le=1_000_000)
    learning_rate: float = Field(default=0.002, gt=0, le=10)
    server: str | None = None
    seed: int = Field(default=0, ge=0, lt=2**32)
