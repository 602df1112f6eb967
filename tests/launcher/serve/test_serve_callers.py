"""The gateway's dealings with its callers: their tokens, their connections, and the log of what they asked."""

import asyncio
import hashlib
import json
import signal
import socket

import numpy as np
import pytest
import uvicorn
from gateways import ROWS, TOKEN, records, serving, swarm_up, write_swarm
from helpers import wait_for
from sklearn.linear_model import BayesianRidge
from uvicorn.server import ServerState

from peerfuse.launcher.serve import connection, guards
from peerfuse.launcher.serve.coalesce import Gathering
from peerfuse.launcher.serve.service import Answer, Options
from peerfuse.tables.rows import Rows

OTHER = f"{TOKEN}-other"
HEAD = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer %s\r\nContent-Length: %d\r\n\r\n"


@pytest.mark.parametrize(
    "text, admitted",
    [(OTHER, [OTHER]), (f"{OTHER}\nshort", [OTHER]), ("", []), (f"{TOKEN}\n{OTHER}", [TOKEN, OTHER]), (None, [TOKEN])],
)
def test_only_the_tokens_that_the_file_now_has_are_taken(text, admitted, tmp_path, monkeypatch):
    monkeypatch.setattr(guards, "REREAD_EVERY", 0)
    (file := tmp_path / "tokens").write_text(TOKEN)
    access = guards.Access(file)
    file.unlink() if text is None else file.write_text(text)
    taken = [token for token in (TOKEN, OTHER, "short") if not access.refusal({"authorization": f"Bearer {token}"})]
    assert taken == admitted
    assert access.refusal({"host": "localhost"}).status == 401


@pytest.mark.parametrize("sent", [[], [b"GET / HT"], [HEAD % (b"x", 100), b"the start of a body that is refused"]])
async def test_a_connection_that_never_finishes_a_head_is_closed(sent, monkeypatch):
    async def refuse(scope, receive, send):
        await send({"type": "http.response.start", "status": 401, "headers": [(b"content-length", b"0")]})
        await send({"type": "http.response.body"})

    monkeypatch.setattr(connection, "HEAD_SECONDS", 0.2)
    config = uvicorn.Config(refuse, log_config=None, ws="none", timeout_keep_alive=600)
    loop = asyncio.get_running_loop()
    async with await loop.create_server(
        lambda: connection.Connection(config, ServerState(), {}), "127.0.0.1"
    ) as server:
        reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
        for part in sent:
            writer.write(part)
            if part.endswith(b"\r\n\r\n"):
                await reader.readuntil(b"\r\n\r\n")
        assert await asyncio.wait_for(reader.read(), 60) == b""
        writer.close()


async def test_a_shared_job_is_dropped_when_its_last_caller_leaves():
    started, dropped = asyncio.Event(), asyncio.Event()

    async def predict(rows, options):
        if len(rows) == 1:
            return Answer({"voters": np.ones(1)}, "poe", ["a"], {})
        started.set()
        try:
            await asyncio.Future()
        finally:
            dropped.set()

    gathering, row = Gathering(predict), Rows.of([[1.0]])
    await gathering.predict(row, Options())
    first, second = (asyncio.create_task(gathering.predict(row, Options())) for _ in range(2))
    await started.wait()
    first.cancel()
    await asyncio.wait([first])
    await asyncio.sleep(0.01)
    assert not dropped.is_set()
    second.cancel()
    await asyncio.wait_for(dropped.wait(), 60)


@pytest.mark.slow
def test_the_log_tells_who_asked_and_a_caller_who_leaves_holds_no_place(tmp_path):
    path, _ = write_swarm(tmp_path, BayesianRidge)
    log, body = tmp_path / "access.log", json.dumps({"rows": records(ROWS)}).encode()
    with swarm_up(path) as swarm, serving(path, "--access-log", log, token=TOKEN) as gateway:
        gateway.process.send_signal(signal.SIGHUP)
        gateway.post("/predict", body=body)
        gateway.get("/metrics", {})
        swarm.slow_model("east", 1000)
        with socket.create_connection(("127.0.0.1", gateway.port)) as caller:
            caller.sendall(HEAD % (TOKEN.encode(), len(body)) + body)
            wait_for(lambda: gateway.metric("requests_under_way") == 1)
        wait_for(lambda: gateway.metric("requests_under_way") == 0, 30)
        swarm.heal()

    answered, refused, left = map(json.loads, log.read_text().splitlines())
    assert [line["status"] for line in (answered, refused, left)] == [200, 401, 499]
    assert answered["caller"] == hashlib.sha256(TOKEN.encode()).hexdigest()[:12]
    assert answered["rows"] == len(ROWS)
    assert "rows" not in left
    assert TOKEN not in log.read_text()
