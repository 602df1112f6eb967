"""What a site has spent of its privacy budget: a file in its `state_dir`, with an entry for each run.

A run is one `distill` with epsilon. Its whole cost is entered before its first release, and buys `SHARES` equal
shares. Every release uses some up, and is entered before anything is sent, so one that is tried again pays again.
Shares that turn out not to be needed are given back, and a run that has used none has cost nothing.
"""

import contextlib
import hashlib
import math
import tempfile
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import Field, ValidationError

from peerfuse._files import write_whole
from peerfuse._types import Frozen
from peerfuse.errors import InputError
from peerfuse.experts.privacy import Budget
from peerfuse.experts.site import LoadedSite
from peerfuse.fusion.budget.gaussian import MOST_RHO, epsilon_of

SHARES = 48
MOST_RUNS = 1000


class Refusal(Exception):
    """Why the site can't pay. It is told to the asker, so it names no path."""


class Entry(Frozen):
    rho: float = Field(gt=0, le=MOST_RHO)  # of the whole run
    shares_used: int = Field(ge=0, le=SHARES)
    asker: str = ""  # version 1 has neither of these
    date: str = ""


class Ledger(Frozen):
    format: Literal["peerfuse ledger"] = "peerfuse ledger"
    version: Literal[1, 2] = 2
    runs: dict[str, Entry]
    checksum: str

    @classmethod
    def of(cls, runs: dict[str, Entry]) -> "Ledger":
        lines = [f"{run} {own.rho!r} {own.shares_used} {own.date} {own.asker}".rstrip() for run, own in runs.items()]
        return cls(runs=runs, checksum=hashlib.sha256("".join(f"{line}\n" for line in lines).encode()).hexdigest())


class Left(Frozen):
    """The largest epsilon that the site would still pay for, for this asker, at its delta."""

    epsilon: float
    delta: float
    problem: str | None = None  # why it pays for nothing, if its ledger can't be read or written


def budget_left(site: LoadedSite) -> Left | None:
    """None if the site has no budget."""
    if site.budget is None:
        return None
    try:
        runs = _read(site)
        _try_the_disk(site)
        left = min(_epsilon_left(entries, budget) for _, budget, entries in _limits(runs, site, site.budget))
        return Left(epsilon=left, delta=site.budget.delta)
    except Refusal as refusal:
        return Left(epsilon=0, delta=site.budget.delta, problem=str(refusal))


def shares_left(site: LoadedSite, run: str, rho: float) -> int:
    """Of a run that costs `rho` in all. Raises Refusal if the site can't pay for it. Nothing is entered."""
    used = _entry(_read(site), site, run, rho).shares_used
    if not used:
        _try_the_disk(site)  # or the other sites would pay for a run that can't start
    return SHARES - used


def spend(site: LoadedSite, run: str, rho: float, shares: int) -> bool:
    """When this returns, the spending is on the disk; otherwise it raises Refusal. Returns whether the run is new."""
    with _locked(site):
        runs = _read(site)
        entry = _entry(runs, site, run, rho)
        if entry.shares_used + shares > SHARES:
            raise Refusal("it has released all that this run paid for")
        _write(site, runs | {run: entry.model_copy(update={"shares_used": entry.shares_used + shares})})
    return run not in runs


def give_back(site: LoadedSite, run: str, shares: int) -> bool:
    """For shares that were spent on a release of which nothing was sent. Returns whether the run now costs nothing."""
    with _locked(site):
        runs = _read(site)
        entry = runs.pop(run)
        if used := entry.shares_used - shares:
            runs[run] = entry.model_copy(update={"shares_used": used})
        _write(site, runs)
    return not used


def ledger_path(site: LoadedSite) -> Path:
    return site.state_dir / f"ledger-{site.name}.json"


def _entry(runs: dict[str, Entry], site: LoadedSite, run: str, rho: float) -> Entry:
    """The run's entry, or a new one if the budget covers it."""
    budget = site.budget
    if budget is None:
        raise Refusal("it has no privacy_budget")
    if run in runs:
        if runs[run].rho != rho:
            raise Refusal("this run began with another epsilon or delta")
        if runs[run].asker not in ("", site.asker.name):
            raise Refusal("another asker paid for this run")
        return runs[run]

    if len(runs) >= MOST_RUNS:
        raise Refusal(f"its privacy ledger is at its limit of {MOST_RUNS:,} runs")
    entry = Entry(rho=rho, shares_used=0, asker=site.asker.name, date=f"{datetime.now(UTC):%Y-%m-%d}")
    for whose, limit, entries in _limits(runs, site, budget):
        if _epsilon_spent([*entries, entry], limit.delta) > limit.epsilon:
            left, cost = _epsilon_left(entries, limit), epsilon_of(rho, limit.delta)
            state = f"has only {left:g} left" if left else "is spent"
            raise Refusal(f"its privacy budget of {limit.epsilon:g}{whose} {state}, and this run costs {cost:.4g}")
    return entry


def _limits(runs: dict[str, Entry], site: LoadedSite, budget: Budget) -> Iterator[tuple[str, Budget, list[Entry]]]:
    """The asker's share, if it has one, and the whole budget; each with the runs that count against it."""
    name, share, _ = site.asker
    if share is not None:
        yield " for this asker", Budget(share, budget.delta), [own for own in runs.values() if own.asker == name]
    yield "", budget, list(runs.values())


def _epsilon_spent(entries: list[Entry], delta: float) -> float:
    """The runs' epsilons added up. The true total is the second term, which is less unless some are next to zero."""
    if not entries:
        return 0.0
    all_rho = sum(entry.rho for entry in entries)
    together = epsilon_of(all_rho, delta) if all_rho <= MOST_RHO else math.inf
    return max(sum(epsilon_of(entry.rho, delta) for entry in entries), together)


def _epsilon_left(entries: list[Entry], budget: Budget) -> float:
    """Rounded down to three places, but for the error of the subtraction."""
    left = budget.epsilon - _epsilon_spent(entries, budget.delta)
    return math.floor(max(left, 0) * 1000 + 1e-9) / 1000


def _read(site: LoadedSite) -> dict[str, Entry]:
    path = ledger_path(site)
    damaged = Refusal(f"its privacy ledger is damaged; restore {path.name} in its `state_dir`")
    try:
        ledger = Ledger.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        if path.is_symlink():
            raise damaged from None
        return {}
    except OSError as error:
        raise Refusal(f"it can't read its privacy ledger: {error.strerror}") from None
    except ValidationError as error:
        if any(each["loc"] == ("version",) for each in error.errors()):
            raise Refusal("its privacy ledger was written by a newer peerfuse; upgrade the site") from None
        raise damaged from None
    if ledger.checksum != Ledger.of(ledger.runs).checksum:
        raise damaged
    return ledger.runs


def _write(site: LoadedSite, runs: dict[str, Entry]) -> None:
    write_whole(ledger_path(site), Ledger.of(runs).model_dump_json(indent=1).encode())


def _try_the_disk(site: LoadedSite) -> None:
    with _locked(site), tempfile.TemporaryFile(dir=site.state_dir, buffering=0) as trial:
        trial.write(bytes(4096))


@contextlib.contextmanager
def _locked(site: LoadedSite) -> Iterator[None]:
    """Against other threads and other processes. The system lets go of it when a process dies."""
    import fcntl  # an asker may run where there is none

    try:
        site.state_dir.mkdir(parents=True, exist_ok=True)
        with ledger_path(site).with_suffix(".lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
    except (OSError, InputError):
        raise Refusal("it can't write its privacy ledger; check its `state_dir`") from None
