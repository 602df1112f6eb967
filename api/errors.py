"""The errors that reach users. Each knows the exit code of the command that it ends."""

import warnings


class PeerfuseError(Exception):
    """Base class of everything that peerfuse raises on purpose."""

    exit_code = 1


class InputError(PeerfuseError, ValueError):
    """A file, setting or argument is wrong. The message names it and says what to do."""

    exit_code = 2


class NoQuorum(PeerfuseError):
    """Too few sites could vote. `missing` maps each absent site to the reason."""

    exit_code = 3

    def __init__(self, message: str, missing: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.missing = missing or {}


class OutOfTime(PeerfuseError, TimeoutError):
    """A job passed its deadline."""

    exit_code = 3


class PeerfuseWarning(UserWarning):
    """An answer rests on an assumption, or lacks something that was asked for."""


def warn(text: str) -> None:
    warnings.warn(text, PeerfuseWarning, stacklevel=3)


def one_line(error: BaseException) -> str:
    """Another library's exception, short enough to end a sentence of ours."""
    try:
        text = str(error).strip()
    except Exception:  # its own __str__ is broken
        text = ""
    if isinstance(error, PeerfuseError):
        return " ".join(text.split())
    first_line = " ".join(text.partition("\n")[0].split())[:200]
    return f"{type(error).__name__}: {first_line}" if first_line else type(error).__name__
