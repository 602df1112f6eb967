"""The `peerfuse` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import os
import signal
import sys
import warnings
from collections.abc import Callable
from typing import Annotated, Any

import typer

import peerfuse
from peerfuse._features import built_in
from peerfuse.client.display.console import say
from peerfuse.errors import PeerfuseError, PeerfuseWarning, one_line
from peerfuse.launcher.chaos.cli import chaos
from peerfuse.launcher.cli.agent import agent
from peerfuse.launcher.cli.demo import demo
from peerfuse.launcher.cli.deploy import deploy
from peerfuse.launcher.cli.disclosures import disclosures
from peerfuse.launcher.cli.export import export
from peerfuse.launcher.cli.join import join, leave
from peerfuse.launcher.cli.keygen import keygen
from peerfuse.launcher.cli.relay import relay
from peerfuse.launcher.cli.serve import serve
from peerfuse.launcher.cli.split import split
from peerfuse.launcher.cli.status import status
from peerfuse.launcher.cli.up import up
from peerfuse.launcher.local.on_demand import Swarms
from peerfuse.launcher.reproduce.cli import reproduce
from peerfuse.launcher.simulate.cli import simulate

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, context_settings={"obj": Swarms()}
)
PANELS: dict[tuple[str, str], list[Callable[..., None]]] = {  # by who uses them, and what for
    ("newcomers", "Try it"): [demo, split],
    ("data scientists", "Ask a swarm"): [],
    ("data scientists", "Make one model"): [export],
    ("researchers", "Run a study"): [],
    ("privacy officers", "Consent and records"): [disclosures],
    ("operators", "Run a swarm"): [up, join, leave, agent, relay, serve, status, keygen, deploy],
    ("testers", "Put it to the test"): [chaos, simulate, reproduce],
}
for (users, purpose), commands in PANELS.items():
    commands[:0] = [feature.load(part) for feature in built_in() for part in feature.commands.get(purpose, ())]
    for command in commands:
        first_sentence = (command.__doc__ or "").partition(". ")[0].removesuffix(".")
        app.command(rich_help_panel=f"For {users}: {purpose.lower()}", short_help=first_sentence)(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"peerfuse {peerfuse.__version__}")
        raise typer.Exit


@app.callback(epilog="Start with `peerfuse demo`. `peerfuse COMMAND --help` lists a command's options.")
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
