"""Warnings go to the caller whose request raised them, and never to the log: they may quote a cell or a label."""

import warnings
from contextvars import ContextVar
from typing import Any

from peerfuse.errors import PeerfuseWarning

_remarks: ContextVar[list[str] | None] = ContextVar("remarks", default=None)


def divert_warnings() -> None:
    """For the whole process. `catch_warnings` can't tell apart the requests that are under way together."""

    def keep(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
        remarks = _remarks.get()
        if remarks is not None and issubclass(category, PeerfuseWarning) and str(message) not in remarks:
            remarks.append(str(message))

    warnings.simplefilter("always", PeerfuseWarning)
    warnings.showwarning = keep


def collect_remarks() -> list[str]:
    """A list that fills with the warnings of this task, and of the threads that it hands work to."""
    remarks: list[str] = []
    _remarks.set(remarks)
    return remarks
