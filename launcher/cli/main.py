"""The `peerfuse` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import os
import signal
import sys
import warnings
from typing import Annotated, Any

import typer

import peerfuse
from peerfuse.errors import PeerfuseError, PeerfuseWarning, one_line
from peerfuse.launcher.cli.agent import agent
from peerfuse.launcher.cli.calibrate import calibrate
from peerfuse.launcher.cli.chaos import chaos
from peerfuse.launcher.cli.demo import demo
from peerfuse.launcher.cli.deploy import deploy
from peerfuse.launcher.cli.describe import describe
from peerfuse.launcher.cli.distill import distill
from peerfuse.launcher.cli.ensemble import ensemble
from peerfuse.launcher.cli.evaluate import evaluate
from peerfuse.launcher.cli.export import export
from peerfuse.launcher.cli.join import join
from peerfuse.launcher.cli.keygen import keygen
from peerfuse.launcher.cli.predict import predict
from peerfuse.launcher.cli.relay import relay
from peerfuse.launcher.cli.reproduce import reproduce
from peerfuse.launcher.cli.serve import serve
from peerfuse.launcher.cli.simulate import simulate
from peerfuse.launcher.cli.split import split
from peerfuse.launcher.cli.status import status
from peerfuse.launcher.cli.train import train
from peerfuse.launcher.cli.up import up
from peerfuse.launcher.console import say

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
PANELS = {
    "Try it": (demo, split),
    "Ask a swarm": (predict, evaluate, calibrate, describe, serve),
    "Make one model": (distill, ensemble, train, export),
    "Run a swarm": (up, join, agent, relay, status, keygen, deploy),
    "Put it to the test": (chaos, simulate, reproduce),
}
for panel, commands in PANELS.items():
    for command in commands:
        app.command(rich_help_panel=panel)(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"peerfuse {peerfuse.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Fuse the predictions of black-box models across sites, with no shared data and no server."""


def main() -> None:
    said: set[str] = set()

    def show_warning(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
        if issubclass(category, PeerfuseWarning) and str(message) not in said:
            said.add(str(message))
            say(f"warning: {message}")

    warnings.showwarning = show_warning
    warnings.simplefilter("always", PeerfuseWarning)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    try:
        app(prog_name="peerfuse")
    except Exception as error:
        if os.environ.get("PEERFUSE_DEBUG"):
            raise
        expected = isinstance(error, PeerfuseError)
        say(f"error: {one_line(error)}" + ("" if expected else " (set PEERFUSE_DEBUG=1 to see where)"))
        sys.exit(error.exit_code if isinstance(error, PeerfuseError) else 1)
