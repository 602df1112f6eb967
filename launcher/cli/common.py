"""Arguments and steps that several commands share."""

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from peerfuse.client import registry
from peerfuse.launcher.console import say
from peerfuse.launcher.local import nursery

if TYPE_CHECKING:
    from peerfuse.client.swarm import Swarm

SwarmPath = Annotated[Path, typer.Argument(metavar="SWARM", help="A swarm file.")]
Key = Annotated[Path | None, typer.Option(help="The asker's key file, for a deployed swarm. Or set PEERFUSE_KEY_FILE.")]
Via = Annotated[str | None, typer.Option(metavar="AGENT", help="Ask this agent first.")]
Json = Annotated[bool, typer.Option("--json", help="Print the summary as JSON.")]
Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="Fixes every random choice.")]
Target = Annotated[str | None, typer.Option(metavar="COL", help="The label column, if the swarm file names none.")]
RuleName = Annotated[str | None, typer.Option("--rule", help="auto, adaptive, poe, gpoe, mean, support or robust.")]
Coverage = Annotated[float, typer.Option(help="The share of true values that intervals should hold.")]
CalibrationPath = Annotated[Path | None, typer.Option("--calibration", help="A file from `calibrate`.")]


def warm_up(path: Path) -> None:
    """Call before any heavy import. A wrong guess costs only an idle process, and errors are `open_swarm`'s to name."""
    with contextlib.suppress(OSError):
        if path.suffix == ".toml" and not registry.look_up(path):
            with path.open("rb") as file:
                if b"public_key" not in file.read(1 << 16):
                    nursery.start_early()


def open_swarm(path: Path, key: Path | None) -> "Swarm":
    """The swarm that is running, or else one started for this command."""
    from peerfuse.client.connecting import find_running
    from peerfuse.launcher.local.swarm import LocalSwarm

    if (running := find_running(path, key)) is not None:
        say(f"using the running swarm of {path}")
        return running
    swarm = LocalSwarm(path)
    say(f"started {len(swarm.pids)} agents for this command; `peerfuse up` would keep them running")
    return swarm


def say_missing(missing: dict[str, str]) -> None:
    for name, why in missing.items():
        say(f"warning: site {name} is missing: {why}")
