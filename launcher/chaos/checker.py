"""The half of `chaos --compose` that runs in a container of its own, on the project's network and image.

It asks, checks and injects link and model faults. It has no access to Docker: the other half, in `compose.py`, strikes
containers for it. They talk in lines, over its standard input and output.
"""

import contextlib
import os
import queue
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict

from peerfuse.agents.config.setup import deployed_setup
from peerfuse.connecting import connect
from peerfuse.errors import InputError, PeerfuseError, one_line
from peerfuse.launcher.chaos.callers import Caller, Gateway, OverHttp, Predictions
from peerfuse.launcher.chaos.container_swarm import RETURN_SECONDS, ContainerSwarm, Strike
from peerfuse.launcher.chaos.run import Chaos
from peerfuse.launcher.chaos.scenario import Plan
from peerfuse.launcher.chaos.summary import Summary
from peerfuse.launcher.serve.guards import read_tokens
from peerfuse.tables.files.read import read_table

DONE, STOP = "done", "stop"  # what comes in after the orders: a strike has been made; the user has had enough


class Party(BaseModel):
    """A container, with the paths at which the checker finds its files."""

    name: str
    role: Literal["agent", "relay", "serve"]
    swarm: Path
    site: Path | None = None
    url: str | None = None
    token_file: Path | None = None


class Orders(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    plan: Plan
    parties: list[Party]
    key: Path
    rows: Path
    files: dict[Path, bytes]  # of the user's, which the checker's own user might not be allowed to read where they are


class Message(BaseModel):
    """From the checker. One of its fields is set."""

    tell: str | None = None
    strike: tuple[Strike, str] | None = None
    summary: Summary | None = None
    error: tuple[str, bool] | None = None  # and whether the input was at fault


class Conductor:
    """The other half, as the checker sees it."""

    def __init__(self) -> None:
        self._out = os.fdopen(os.dup(sys.stdout.fileno()), "w")
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # a model may print
        self._writing, self._replies = threading.Lock(), queue.SimpleQueue[str]()
        self._has_gone = False

    def send(self, message: Message) -> None:
        with self._writing, contextlib.suppress(OSError):
            print(message.model_dump_json(), file=self._out, flush=True)

    def tell(self, text: str) -> None:
        self.send(Message(tell=text))

    def strike(self, strike: Strike, name: str) -> None:
        if not self._has_gone:
            self.send(Message(strike=(strike, name)))
            self._replies.get()

    def listen(self, chaos: Chaos) -> None:
        for line in sys.stdin:
            if line.strip() == STOP:
                chaos.stop()
            else:
                self._replies.put(DONE)
        chaos.stop()
        self._has_gone = True
        self._replies.put(DONE)


def run(orders: Orders, conductor: Conductor) -> Summary:
    for path, content in orders.files.items():
        path.touch(0o600)
        path.write_bytes(content)
    if not orders.rows.exists():
        raise InputError("the project has no rows of its own to ask about; give a file of them, as ROWS")

    with connect(orders.parties[0].swarm, orders.key) as connected:
        names = [party.name for party in orders.parties]
        swarm = ContainerSwarm(connected.session, names, conductor.strike)
        if absent := swarm.repair():
            raise PeerfuseError(f"{absent[0]} is not in a whole swarm to begin with; see `peerfuse status`")

        agents = {party.name: party for party in orders.parties if party.role == "agent"}
        sites = None
        if agents.keys() == swarm.session.roster.agents.keys():
            sites = {name: deployed_setup(party.swarm, name, party.site).site for name, party in agents.items()}
        direct = Predictions(swarm.session, read_table(orders.rows), orders.plan.rule, sites)
        gateways = _gateways(orders, direct, conductor)
        if not all(map(_answers, gateways)):
            raise PeerfuseError("the gateway gives no prediction to begin with; see its log")

        chaos = Chaos(swarm, [direct, *gateways], orders.plan, conductor.tell, knows_models=sites is not None)
        threading.Thread(target=conductor.listen, args=(chaos,), daemon=True).start()
        try:
            summary = chaos.run()
        finally:
            absent = swarm.repair()
        return replace(summary, not_back=len(absent) + sum(not _answers(gateway) for gateway in gateways))


def _gateways(orders: Orders, direct: Predictions, conductor: Conductor) -> list[Caller]:
    callers: list[Caller] = []
    for party in orders.parties:
        if party.url and party.token_file and not direct.roster.calibration:
            callers.append(OverHttp(Gateway(party.name, party.url, read_tokens(party.token_file)[0].decode()), direct))
        elif party.role == "serve":
            conductor.tell(f"{party.name} is struck but not asked: that takes a token, plain HTTP and no calibration.")
    return callers


def _answers(caller: Caller) -> bool:
    """Whether it does, once it has had time to start."""
    deadline = time.monotonic() + RETURN_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(PeerfuseError):
            caller.ask(0)
            return True
        time.sleep(0.5)
    return False


def main() -> None:
    conductor = Conductor()
    try:
        conductor.send(Message(summary=run(Orders.model_validate_json(sys.stdin.readline()), conductor)))
    except Exception as error:
        conductor.send(Message(error=(one_line(error), isinstance(error, InputError))))
    os._exit(0)  # a thread may still be reading the input


if __name__ == "__main__":
    main()
