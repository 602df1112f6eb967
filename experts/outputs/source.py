"""A model whose numbers must be read before they are a vote, and what it says of them itself."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeVar

import numpy as np

from peerfuse._types import Array

T = TypeVar("T")
ONLY = "out"  # the name of an output that has none
VARIANCE = "variance"

# What a model's objective, or its last operator, shows an output to be.
#   share   between 0 and 1: a probability, or a proportion
#   linear  unbounded, as from a linear layer: logits, or a number
Says = Literal["number", "probabilities", "logits", "label", "share", "linear"]


@dataclass(frozen=True)
class Output:
    name: str
    width: int
    says: Says | None = None
    classes: tuple[Any, ...] = ()  # if the model lists them
    values: Array | None = None  # on some rows, with a line for each

    @classmethod
    def seen(cls, name: str, values: Array) -> "Output":
        """One of which only its values are known."""
        return cls(name, values.shape[1], values=values)

    @property
    def is_fractional(self) -> bool:
        if self.says is not None or self.values is None:
            return self.says != "label"
        return bool(self.values.dtype.kind == "f")


class Trial(Protocol):
    def __call__(self, ask: Callable[[Any], T], /) -> T:
        """What `ask` returns for some rows that suit the site, in the first form that it takes."""


class Source(ABC):
    """A graph, a network, a served model, or a library's model with its objective."""

    @abstractmethod
    def outputs(self, trial: Trial) -> list[Output]: ...

    @abstractmethod
    def infer(self, rows: Any, names: Sequence[str]) -> dict[str, Array]:
        """At least those outputs, each with a line for each row."""


@dataclass(frozen=True)
class Scorer(Source):
    """A model of one output, which is known without a trial."""

    native: Any
    run: Callable[..., Any]  # of `native` and the rows; and of an offset for each, if it `takes_offset`
    output: Output
    is_plain: bool = False  # whether `native`'s own methods already give what `output` says
    takes_offset: bool = False
    gives_variance: bool = False  # in a last column

    def outputs(self, trial: Trial) -> list[Output]:
        return [self.output, Output(VARIANCE, 1)] if self.gives_variance else [self.output]

    def infer(self, rows: Any, names: Sequence[str]) -> dict[str, Array]:
        said = np.asarray(self.run(self.native, rows)).reshape(len(rows), -1)
        return {ONLY: said[:, :-1], VARIANCE: said[:, -1:]} if self.gives_variance else {ONLY: said}


def only(says: Says | None, classes: Sequence[Any] = (), width: int | None = None) -> Output:
    """A model's one output. For two classes, it is by default one number: that of the second."""
    return Output(ONLY, width or (len(classes) if len(classes) > 2 else 1), says, tuple(classes))
