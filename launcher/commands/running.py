"""up, agent, status, keygen and deploy."""

import contextlib
import logging
import signal
import sys
import time
from pathlib import Path
from typing import Annotated, Any

import typer

from peerfuse.errors import InputError, NoQuorum
from peerfuse.launcher.commands.common import Json, Key, SwarmPath, Via
from peerfuse.launcher.console import print_json, printable, say, tree_lines

WATCH_EVERY = 1.0


def up(swarm: SwarmPath) -> None:
    """Run a local swarm until stopped. Other commands use it. SIGHUP makes its agents reread their models."""
    from peerfuse.agents.config.settings import SwarmFile, read_settings
    from peerfuse.client import registry
    from peerfuse.launcher.local import LocalSwarm

    if read_settings(SwarmFile, swarm).deployed:
        raise InputError(f"{swarm} has public keys, so each site runs its own `peerfuse agent`")
    with registry.claim(swarm) as publish, LocalSwarm(swarm, log_level=logging.INFO) as running:
        publish(running._roster.agents, running._asker_keys)
        hangups: list[int] = []
        signal.signal(signal.SIGHUP, lambda number, _: hangups.append(number))
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        print("ready: " + ", ".join(f"{name} (pid {pid})" for name, pid in running.pids.items()), flush=True)
        with contextlib.suppress(KeyboardInterrupt):
            while True:
                time.sleep(0.2)
                while hangups:
                    hangups.pop()
                    for name in running.pids:
                        running._nursery.signal(name, signal.SIGHUP)


def agent(
    swarm: SwarmPath,
    name: Annotated[str, typer.Option(help="Which of the swarm file's agents this is.")],
    site: Annotated[Path | None, typer.Option(help="The site's own settings.")] = None,
    log_json: Annotated[bool, typer.Option("--log-json", help="Log one JSON object a line.")] = False,
    allow_faults: Annotated[bool, typer.Option("--allow-faults", help="Let listed askers inject faults.")] = False,
    health_file: Annotated[
        Path | None,
        typer.Option(envvar="PEERFUSE_HEALTH_FILE", help="Touch this file every 2 s while the agent works."),
    ] = None,
) -> None:
    """Run one agent of a deployed swarm. SIGHUP makes it reread its files."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until the agent is there to handle it
    from peerfuse.agents.config.setup import deployed_setup
    from peerfuse.agents.runtime.logs import start_logging
    from peerfuse.agents.runtime.process import Agent

    start_logging(name, logging.INFO, log_json)
    running = Agent(lambda: deployed_setup(swarm, name, site), allow_faults)
    print(f"ready: {name}", flush=True)
    running.run(health_file)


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


def keygen(
    file: Annotated[Path | None, typer.Argument(help="Where to write the secret key; secret.key by default.")] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="The same, as an option.")] = None,
    as_json: Json = False,
) -> None:
    """Make a key pair for an agent or an asker. Prints the line for the swarm file."""
    from peerfuse.agents.config.keys import KeyPair

    keys, path = KeyPair.generate(), output or file or Path("secret.key")
    keys.write(path)
    say(f"wrote {path}; it stays on this machine, and only the public key is shared")
    if as_json:
        print_json({"public_key": keys.public, "secret_key": str(path)})
    else:
        print(f'public_key = "{keys.public}"')


def deploy(
    swarm: SwarmPath,
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to write.")] = Path("deployment"),
    kubernetes: Annotated[
        bool, typer.Option("--kubernetes", help="Write manifests in place of a Compose project.")
    ] = False,
    image: Annotated[str, typer.Option(help="The image built from peerfuse's Dockerfile.")] = "peerfuse:latest",
) -> None:
    """Write a Compose project, or Kubernetes manifests, with a container for each agent."""
    from peerfuse.launcher.deployment import write_deployment

    for line in write_deployment(swarm, output, image, kubernetes):
        print(line)
