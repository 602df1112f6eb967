"""The two types that every package builds on."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
