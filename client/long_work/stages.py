"""The one driver for long work. Each stage is a job of its own, so a fault costs one stage and not the whole.

Between stages the asker holds all the state, and may save it as a checkpoint file.
"""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

from peerfuse._files import check_writable
from peerfuse.client.waiting import Cancellation
from peerfuse.errors import InputError
from peerfuse.fusion.runtime.model_file import Stored, damaged

Progress = Callable[[int, int], None]  # work done, and in all
State = TypeVar("State")


class Advance(NamedTuple):
    """The state after a stage, and how far that is."""

    state: Any
    done: int
    total: int


class Stages(Protocol):
    def is_over(self, state: Any) -> bool: ...

    def advance(self, state: Any) -> Advance: ...


class StagedWork(Stages, Protocol):
    """Work that can be resumed. A state is a Stored of the kind "checkpoint"."""

    def start(self) -> Stored: ...

    def can_resume(self, state: Stored) -> bool:
        """Whether the same work, with the same settings, saved it."""

    def finish(self, state: Stored) -> Stored:
        """The model."""


def run_in_stages(work: StagedWork, checkpoint: str | Path | None = None, progress: Progress | None = None) -> Stored:
    """`checkpoint` is resumed from if it is there, written after each stage, and left for the caller to remove.

    Cancelling the call, or raising from `progress`, stops the work. The checkpoint then has the last whole stage.
    """
    path = Path(checkpoint) if checkpoint else None
    if path and path.exists():
        state = _resumed(work, path)
    else:
        if path:
            check_writable(path)
        state = work.start()

    save = partial(Stored.save, path=path) if path else None
    return work.finish(advance_to_the_end(work, state, progress, save))


def advance_to_the_end(
    work: Stages, state: State, progress: Progress | None = None, keep: Callable[[State], None] | None = None
) -> State:
    """`keep` is given the state after each stage."""
    furthest = 0.0
    while not work.is_over(state):
        Cancellation.current().check()
        state, done, total = work.advance(state)
        if keep:
            keep(state)
        if progress:  # the total may change, but the share that is done never shrinks
            furthest = max(furthest, done / max(total, 1))
            progress(max(done, math.floor(furthest * total)), total)
    return state


def _resumed(work: StagedWork, path: Path) -> Stored:
    state = Stored.read(path)
    try:
        fits = state.info.kind == "checkpoint" and work.can_resume(state)
    except ValueError:
        raise damaged(path) from None
    if not fits:
        raise InputError(f"{path} is not a checkpoint of these settings; use the same ones, or remove it")
    return state
