"""The two types that every package builds on."""

from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict

Array = np.ndarray[Any, Any]


class Frozen(BaseModel):
    """Data that travels between processes, or is stored. It is checked when it is made, and never changes.

    Example:
        >>> class Options(Frozen):
        ...     columns: tuple[str, ...]
        ...     ridge: float = 0.0
    """

    model_config = ConfigDict(frozen=True, extra="forbid", arbitrary_types_allowed=True)

    def __setstate__(self, state: dict[Any, Any]) -> None:
        """A pickle of an earlier release lacks the fields that have been added since."""
        super().__setstate__(state)
        for name, own in type(self).model_fields.items():
            if name not in self.__dict__ and not own.is_required():
                self.__dict__[name] = own.get_default(call_default_factory=True)


# Marks a field that the last release doesn't have, and would refuse: `name: Annotated[int, ADDED] = 0`. It travels
# only if it is not at its default, and no party of that release takes part. So its default must be safe.
ADDED = "added in this protocol version"
