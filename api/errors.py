"""The errors that reach users. Each knows the exit code of the command that it ends."""

import sys
import warnings


class PeerfuseError(Exception):
    """Base class of everything that peerfuse raises on purpose.

    Attributes:
        code: A short name for a failure that peerfuse itself acts on, and otherwise empty. The message is for people.
        exit_code: Of the command that it ends.

    Example:
        >>> try:
        ...     swarm.predict(rows)
        ... except PeerfuseError as error:
        ...     print(error)
    """

    exit_code = 1
    code = ""  # for a failure that peerfuse itself acts on. It travels with the message, which is only for people


class InputError(PeerfuseError, ValueError):
    """A file, setting or argument is wrong. The message names it and says what to do.

    Example:
        >>> try:
        ...     swarm.predict(rows, rule="median")
        ... except InputError as error:
        ...     print(error)  # it lists the rules that there are
    """

    exit_code = 2


class NoQuorum(PeerfuseError):
    """Too few sites could vote.

    Args:
        message: What went wrong, for people.
        missing: Each absent site, with the reason. It is kept as the attribute of that name.

    Example:
        >>> try:
        ...     swarm.predict(rows)
        ... except NoQuorum as error:
        ...     print(error.missing)
    """

    exit_code = 3

    def __init__(self, message: str, missing: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.missing = missing or {}


class OutOfTime(PeerfuseError, TimeoutError):
    """A job passed its deadline.

    Example:
        >>> try:
        ...     swarm.predict(rows)
        ... except OutOfTime:
        ...     print(swarm.status()["missing"])
    """

    exit_code = 3


class PeerfuseWarning(UserWarning):
    """An answer rests on an assumption, or lacks something that was asked for.

    Example:
        >>> warnings.simplefilter("error", PeerfuseWarning)  # to stop at the first
    """


def warn(text: str) -> None:
    """As from the user's own line, so that Python shows that and not one of ours."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("peerfuse."):
        frame, level = frame.f_back, level + 1
    warnings.warn(text, PeerfuseWarning, stacklevel=level)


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
