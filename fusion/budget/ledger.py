"""What a site has spent of its privacy budget: a file in its `state_dir`, with an entry for each run.

A run is one `distill` with epsilon. Its whole cost is entered before its first release, and buys `SHARES` equal
shares. Every release uses some up, and is entered before anything is sent, so one that is tried again pays again.
"""

import contextlib
import hashlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from pydantic import Field, ValidationError

from peerfuse._files import write_whole
from peerfuse._types import Frozen
from peerfuse.errors import InputError
from peerfuse.experts.budget import Budget
from peerfuse.experts.site import LoadedSite
from peerfuse.fusion.private.gaussian import MOST_RHO, epsilon_of

SHARES = 48
MOST_RUNS = 1000


class Refusal(Exception):
    """Why the site can't pay. It is told to the asker, so it names no path."""


class Entry(Frozen):
    rho: float = Field(gt=0, le=MOST_RHO)  # of the whole run
    shares_used: int = Field(ge=0, le=SHARES)


class Ledger(Frozen):
    format: Literal["peerfuse ledger"] = "peerfuse ledger"
    version: Literal[1] = 1
    runs: dict[str, Entry]
    checksum: str

    @classmethod
    def of(cls, runs: dict[str, Entry]) -> "Ledger":
        lines = [f"{run} {entry.rho!r} {entry.shares_used}\n" for run, entry in runs.items()]
        return cls(runs=runs, checksum=hashlib.sha256("".join(lines).encode()).hexdigest())


class Left(Frozen):
    """The largest epsilon that the site would still pay for, at its delta."""

    epsilon: float
    delta: float
    problem: str | None = None  # why it pays for nothing, if its ledger can't be read


def budget_left(site: LoadedSite) -> Left | None:
    """None if the site has no budget."""
    if site.budget is None:
        return None
    try:
        return Left(epsilon=_epsilon_left(_read(site), site.budget), delta=site.budget.delta)
    except Refusal as refusal:
        return Left(epsilon=0, delta=site.budget.delta, problem=str(refusal))


def shares_left(site: LoadedSite, run: str, rho: float) -> int:
    """Of a run that costs `rho` in all. Raises Refusal if the site can't pay for it. Nothing is written."""
    return SHARES - _entry(_read(site), site, run, rho).shares_used


def spend(site: LoadedSite, run: str, rho: float, shares: int) -> None:
    """When this returns, the spending is on the disk. Otherwise it raises Refusal."""
    try:
        with _locked(site):
            runs = _read(site)
            used = _entry(runs, site, run, rho).shares_used + shares
            if used > SHARES:
                raise Refusal("it has released all that this run paid for")
            ledger = Ledger.of(runs | {run: Entry(rho=rho, shares_used=used)})
            write_whole(ledger_path(site), ledger.model_dump_json(indent=1).encode())
    except (OSError, InputError):
        raise Refusal("it can't write its privacy ledger; check its `state_dir`") from None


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
        return runs[run]

    if len(runs) >= MOST_RUNS:
        raise Refusal(f"its privacy ledger is at its limit of {MOST_RUNS:,} runs")
    entry = Entry(rho=rho, shares_used=0)
    if _epsilon_spent([*runs.values(), entry], budget.delta) > budget.epsilon:
        left, cost = _epsilon_left(runs, budget), epsilon_of(rho, budget.delta)
        state = f"has only {left:g} left" if left else "is spent"
        raise Refusal(f"its privacy budget of {budget.epsilon:g} {state}, and this run costs {cost:.4g}")
    return entry


def _epsilon_spent(entries: list[Entry], delta: float) -> float:
    """The runs' epsilons added up. The true total is the second term, which is less unless some are next to zero."""
    if not entries:
        return 0.0
    all_rho = sum(entry.rho for entry in entries)
    together = epsilon_of(all_rho, delta) if all_rho <= MOST_RHO else math.inf
    return max(sum(epsilon_of(entry.rho, delta) for entry in entries), together)


def _epsilon_left(runs: dict[str, Entry], budget: Budget) -> float:
    """Rounded down to three places, but for the error of the subtraction."""
    left = budget.epsilon - _epsilon_spent(list(runs.values()), budget.delta)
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
    if ledger != Ledger.of(ledger.runs):
        raise damaged
    return ledger.runs


@contextlib.contextmanager
def _locked(site: LoadedSite) -> Iterator[None]:
    """Against other threads and other processes. The system lets go of it when a process dies."""
    import fcntl  # an asker may run where there is none

    site.state_dir.mkdir(parents=True, exist_ok=True)
    with ledger_path(site).with_suffix(".lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
