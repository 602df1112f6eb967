"""The gateway under 64 connections: beside MLServer, and while agents die. `python benchmarks/gateway.py [PART...]`.

MLServer is looked for in .venv-serving, or in the environment that PEERFUSE_SERVING_ENV names.
"""

import asyncio
import itertools
import json
import os
import re
import signal
import socket
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from common import COLUMNS, COMMAND, closed_form, report, ridge, rows, run_parts  # isort: skip
import joblib
import numpy as np
import urllib3
import uvloop

CONNECTIONS, TURNS, TURN_SECONDS = 64, 5, 3
ROWS = rows(1000)
NAMES = [f"x{column}" for column in range(COLUMNS)]
MODELS = {name: ridge(number) for number, name in enumerate("abcde")}
MLSERVER = Path(os.environ.get("PEERFUSE_SERVING_ENV", Path(__file__).parent.parent / ".venv-serving"), "bin/mlserver")
TUNED = {"debug": False, "parallel_workers": 0}
MLSERVER_SETUPS = {  # the server's settings, and the model's
    "as it comes, but with no log of requests": ({"debug": False}, {}),
    "with no worker process": (TUNED, {}),
    "with no worker process, and batching": (TUNED, {"max_batch_size": CONNECTIONS // 2, "max_batch_time": 0.002}),
}


class Reply(NamedTuple):
    row: int
    status: int
    body: bytes
    seconds: float


def as_object(row):
    return {"rows": [dict(zip(NAMES, row, strict=True))]}


def as_tensor(row):
    return {"inputs": [{"name": "rows", "shape": [1, COLUMNS], "datatype": "FP64", "data": row}]}


def load(port, path, content_of, seconds, midway=lambda: None):
    """Each connection asks about one row after another. The client is bare, since it shares the servers' cores."""
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
    bodies = [json.dumps(content_of(row)).encode() for row in ROWS.tolist()]
    requests, replies = itertools.cycle(enumerate(head.encode() % len(body) + body for body in bodies)), []

    async def connection(end):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        while (began := time.monotonic()) < end:
            row, request = next(requests)
            writer.write(request)
            header = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(re.search(rb"content-length: (\d+)", header)[1]))
            replies.append(Reply(row, int(header[9:12]), body, time.monotonic() - began))
        writer.close()

    async def all_connections():
        asyncio.get_running_loop().call_later(seconds / 2, midway)
        await asyncio.gather(*(connection(time.monotonic() + seconds) for _ in range(CONNECTIONS)))

    began = time.monotonic()
    uvloop.run(all_connections())
    return replies, len(replies) / (time.monotonic() - began)


def wrong_answers(replies):
    """How many differ from the closed form over the sites that they name, or from MLServer's one model."""
    expected, wrong = {"": MODELS["a"].predict(ROWS)}, 0
    for reply in replies:
        content = json.loads(reply.body)
        if "rows" in content:
            said, sites = content["rows"][0]["prediction"], ",".join(content["contributors"])
        else:
            said, sites = content["outputs"][0]["data"][0], content["parameters"].get("contributors", "")
        if sites not in expected:
            expected[sites] = closed_form([MODELS[name] for name in sites.split(",")], ROWS)
        wrong += abs(said - expected[sites][reply.row]) > 1e-9
    return wrong


@contextmanager
def running(command, **options):
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def gateway():
    """Its port, and the process id of each agent."""
    with tempfile.TemporaryDirectory() as folder:
        for name, model in MODELS.items():
            joblib.dump(model, f"{folder}/{name}.joblib")
        sites = "".join(f'[agents.{name}]\nmodel = "{name}.joblib"\nfeatures = {NAMES}\n' for name in MODELS)
        Path(folder, "swarm.toml").write_text(f'rule = "poe"\nquorum = 3\n{sites}')
        with running([*COMMAND, "up", "swarm.toml"], cwd=folder, stdout=subprocess.PIPE) as up:
            pids = {name: int(pid) for name, pid in re.findall(r"(\w+) \(pid (\d+)\)", up.stdout.readline())}
            with running([*COMMAND, "serve", "swarm.toml", "--port", "0"], cwd=folder, stdout=subprocess.PIPE) as serve:
                yield int(serve.stdout.readline().rpartition(":")[2]), pids


@contextmanager
def mlserver(settings, model_settings):
    with ExitStack() as stack:
        holders = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(3)]
        ports = dict(
            zip(("http_port", "grpc_port", "metrics_port"), (s.getsockname()[1] for s in holders), strict=True)
        )
    with tempfile.TemporaryDirectory() as folder:
        joblib.dump(MODELS["a"], f"{folder}/model.joblib")
        model = {"name": "a", "implementation": "mlserver_sklearn.SKLearnModel", **model_settings}
        Path(folder, "model-settings.json").write_text(json.dumps(model))
        Path(folder, "settings.json").write_text(json.dumps({"host": "127.0.0.1", **ports, **settings}))
        with running([MLSERVER.absolute(), "start", "."], cwd=folder, stdout=subprocess.DEVNULL):
            await_status(ports["http_port"], "/v2/models/a/ready", 200)
            yield ports["http_port"]


def await_status(port, path, status):
    """The seconds that it took."""
    began = time.monotonic()
    while time.monotonic() < began + 60:
        with suppress(urllib3.exceptions.HTTPError):
            if urllib3.request("GET", f"http://127.0.0.1:{port}{path}", retries=False).status == status:
                return time.monotonic() - began
        time.sleep(0.05)
    raise TimeoutError(f"{path} never gave {status}")


def speed(_):
    """They take turns, so that a slow spell of the machine hits all alike."""
    with ExitStack() as stack:
        port, _ = stack.enter_context(gateway())
        targets = {
            "the gateway over five models: /predict": (port, "/predict", as_object),
            "the gateway over five models: /v2": (port, "/v2/models/peerfuse/infer", as_tensor),
        }
        for name, setup in MLSERVER_SETUPS.items():
            targets[f"MLServer, one model, {name}"] = (
                stack.enter_context(mlserver(*setup)),
                "/v2/models/a/infer",
                as_tensor,
            )

        rates, latencies = {name: [] for name in targets}, {name: [] for name in targets}
        for target in targets.values():
            load(*target, seconds=1)
        for _, (name, target) in itertools.product(range(TURNS), targets.items()):
            replies, rate = load(*target, TURN_SECONDS)
            assert {reply.status for reply in replies} == {200} and not wrong_answers(replies)
            rates[name].append(rate)
            latencies[name] += [reply.seconds for reply in replies]
    for name, own in rates.items():
        turns = ", ".join(f"{rate:,.0f}" for rate in own)
        spread = f"in turn {turns}; 99 in 100 within {1e3 * np.quantile(latencies[name], 0.99):.0f} ms"
        report(name, statistics.median(own), f"requests a second ({spread})")


def dying(_):
    """The agents that are killed are the centres of the tree, through which the gateway asks."""
    with gateway() as (port, pids):

        def kill_the_centre():
            centre = urllib3.request("GET", f"http://127.0.0.1:{port}/status").json()["swarm"]["root"]
            os.kill(pids.pop(centre), signal.SIGKILL)

        for _ in range(2):
            replies, _ = load(port, "/predict", as_object, 6, midway=kill_the_centre)
            answered = [reply for reply in replies if reply.status == 200]
            assert json.loads(answered[-1].body)["contributors"] == sorted(pids)
            outcome = f"{len(replies) - len(answered)} errors, {wrong_answers(answered)} wrong"
            slowest = f"the slowest took {max(reply.seconds for reply in replies):.2f} s"
            report(f"an agent is killed, leaving {len(pids)}", len(replies), f"requests: {outcome}; {slowest}")

        kill_the_centre()
        report("a third is killed, leaving no quorum: /ready gives 503 after", await_status(port, "/ready", 503), "s")
        replies, _ = load(port, "/predict", as_object, 3)
        statuses = dict(Counter(reply.status for reply in replies))
        report("the slowest answer then", max(reply.seconds for reply in replies), f"s; by status: {statuses}")


if __name__ == "__main__":
    run_parts(__doc__, [speed, dying], need_sites=[])
