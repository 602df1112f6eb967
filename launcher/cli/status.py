"""peerfuse status"""

import contextlib
import time
from typing import Annotated, Any

import typer

from peerfuse.errors import NoQuorum
from peerfuse.launcher.cli.common import Json, Key, SwarmPath, Via
from peerfuse.launcher.console import print_json, printable, tree_lines

WATCH_EVERY = 1.0


def status(
    swarm: SwarmPath,
    watch: Annotated[bool, typer.Option("--watch", help="Keep looking, and print each change.")] = False,
    via: Via = None,
    key: Key = None,
    as_json: Json = False,
) -> None:
    """Show who is up, the tree, and why anyone can't be reached. Exits with 3 if there is no quorum."""
    from peerfuse.client.connecting import connect

    shown = None
    with connect(swarm, key) as running, contextlib.suppress(KeyboardInterrupt):
        while True:
            try:
                view = running.status(via)
            except NoQuorum as error:
                view = {"asked": None, "up": [], "missing": error.missing, "has_quorum": False}
            if view != shown:
                (print_json if as_json else _print_status)(shown := view)
            if not watch:
                raise typer.Exit(0 if view["has_quorum"] else NoQuorum.exit_code)
            time.sleep(WATCH_EVERY)


def _print_status(view: dict[str, Any]) -> None:
    lines = [f"{time.strftime('%H:%M:%S')}  no agent can be reached"]
    if view["asked"]:
        verdict = "there is a quorum" if view["has_quorum"] else f"NO QUORUM: it needs {view['quorum']}"
        count = f"{len(view['up'])} of {len(view['up']) + len(view['missing'])}"
        lines = [f"{time.strftime('%H:%M:%S')}  {count} agents are up, as {view['asked']} sees it; {verdict}"]
        lines += tree_lines(view["root"], view["tree"])
        lines += [f"{name} can't reach {other} directly: {why}" for name, other, why in view["links_down"]]
    lines += [f"{name} is missing: {why}" for name, why in view["missing"].items()]
    print("\n".join(map(printable, lines)), flush=True)
