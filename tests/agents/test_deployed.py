"""Agents as separate organisations run them: `peerfuse agent`, with keys and site files. All on loopback."""

import random
import signal
import socket
import time
from dataclasses import replace

import numpy as np
import psutil
import pytest
import zmq
from helpers import Gaussian, cli, free_port, wait_for
from organisations import Organisations, X

import peerfuse
from peerfuse.agents.config.keys import KeyPair
from peerfuse.agents.config.roster import Peer
from peerfuse.agents.protocol.codec import encode
from peerfuse.agents.protocol.messages import News
from peerfuse.agents.protocol.questions import STATUS
from peerfuse.client.asker_files import Access
from peerfuse.client.connection import Connection, Route
from peerfuse.client.waiting import wait
from peerfuse.fusion.runtime.job import NoOptions
from peerfuse.topology.membership import Record


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    with Organisations(tmp_path_factory.mktemp("organisations")) as them:
        them.enrol("north"), them.enrol("south"), them.enrol("field", listens=False)
        them.publish("north", "south", "field")
        them.start("field", "south", "north")
        yield them


def test_a_site_with_no_port_votes_and_sees_who_asked(three):
    three.expect("north", "south", "field")
    assert not [c for c in psutil.Process(three.running["field"].pid).net_connections() if c.status == "LISTEN"]
    asked = [line for line in three.log_lines("field") if "asker" in line]
    assert (asked[-1]["asker"], asked[-1]["job"], asked[-1]["rows"]) == ("app", "predict", 5)
    assert (three.folder / "asker.key").stat().st_mode & 0o777 == 0o600
    assert "exists" in cli("keygen", three.folder / "asker.key", code=2).stderr


def test_a_deployed_agent_takes_no_faults(three):
    with three.connect() as swarm, pytest.raises(peerfuse.InputError, match="--allow-faults"):
        swarm.nan_model("north")


def test_status_names_each_cause(three, monkeypatch):
    def cause(roster, keys):
        connection = Connection(Access(roster, keys))
        with pytest.raises(peerfuse.NoQuorum) as caught:
            wait(connection.asking_agent(STATUS, NoOptions(), Route("north", only=True)))
        connection.close()
        return caught.value.missing["north"]

    def no_such_name(*args, **options):
        raise socket.gaierror

    roster, keys = three.roster(), three.keys()
    north = roster.agents["north"]
    assert "doesn't list ours" in cause(roster, KeyPair.generate())
    assert "wrong key" in cause(replace(roster, agents={"north": Peer(north.address, keys.public)}), keys)
    assert "refused" in cause(replace(roster, agents={"north": Peer(f"127.0.0.1:{free_port()}", north.key)}), keys)
    assert "another swarm name" in cause(replace(roster, name="other"), keys)
    monkeypatch.setattr("peerfuse.agents.protocol.asker.SPOKEN", (99,))
    assert "protocol version 3, not 99; it must upgrade" in cause(roster, keys)
    monkeypatch.setattr(socket, "getaddrinfo", no_such_name)
    assert "name lookup failed" in cause(roster, keys)


def test_a_client_with_no_key_gets_nothing(three):
    assert "--key" in cli("status", three.folder / "swarm.toml", code=2).stderr
    with zmq.Context() as context, context.socket(zmq.DEALER) as plain:
        plain.linger, monitor = 0, plain.get_monitor_socket(zmq.EVENT_DISCONNECTED | zmq.EVENT_HANDSHAKE_SUCCEEDED)
        plain.connect(f"tcp://{three.agents['north']['address']}")
        assert zmq.utils.monitor.recv_monitor_message(monitor)["event"] == zmq.EVENT_DISCONNECTED
        plain.disable_monitor(), monitor.close()


def test_agent_messages_and_garbage_from_an_asker_change_nothing(three):
    agent, draws = psutil.Process(three.running["north"].pid), random.Random(0)
    connection = Connection(Access(three.roster(), three.keys()))
    forged = encode(News([Record("south", 2**62, 1, (), {}, {})]))

    def send_garbage(line):
        link = line.asker._links.get("north")  # the agent's reply to earlier garbage may have closed it
        for _ in range(250 if link else 0):
            link.send(draws.choice([forged, forged[:-9], draws.randbytes(60)]), time.monotonic())
            line.asker._outbox.send("north", draws.randbytes(draws.choice([5, 200])))

    def flood(count):
        for _ in range(count // 500):
            wait(connection.asking_agent(STATUS, NoOptions(), Route("north", only=True)))
            line = connection._line(connection._process())
            line._poller.post(lambda line=line: send_garbage(line))
            line._call_back()
        return agent.memory_info().rss

    warm = flood(10_000)
    assert flood(100_000) - warm < 5e6
    connection.close()
    three.expect("north", "south", "field", via="north")
    assert "ignoring a message from app" in three.log("north")


def test_a_model_is_swapped_under_load_and_a_bad_one_is_not(three):
    three.expect("north", "south", "field")
    old = three.fused(three.models)
    with three.under_load() as seen:
        (three.folder / "south/model.joblib").write_text("half a file")
        three.running["south"].send_signal(signal.SIGHUP)
        wait_for(lambda: "reload failed" in three.log("south"))
        three.set_model("south", Gaussian(77))
        three.publish("south")
        new = three.fused(three.models)
        wait_for(lambda: np.allclose(seen[-1].prediction, new))
    assert all(np.allclose(answer.prediction, old) or np.allclose(answer.prediction, new) for answer in seen)


def test_a_site_joins_only_once_all_list_it_and_can_be_removed(three):
    three.enrol("west")
    three.publish("west", "north", "field")
    three.start("west")
    with three.connect() as swarm:
        wait_for(lambda: "south doesn't list" in swarm.predict(X, via="north").missing.get("west", ""))
    three.publish("south")
    three.expect("north", "south", "field", "west", via="north")
    del three.agents["west"]
    three.publish("north", "south", "field")
    assert not three.expect("north", "south", "field").missing


@pytest.mark.slow
def test_chaos_on_agents_that_allow_it(tmp_path):
    them = Organisations(tmp_path)
    for name in "abc":
        them.enrol(name)
    them.publish(*"abc")
    (tmp_path / "rows.csv").write_text("x,z\n1,2\n3,4\n")
    (tmp_path / "faults.toml").write_text('seconds = 3\n[[step]]\nat = 0.5\ndo = "nan_model"\nagent = "leaf"')
    with them:
        them.start(*"abc", flags=["--allow-faults"])
        them.expect(*"abc")
        done = cli("chaos", "swarm.toml", "rows.csv", "--scenario", "faults.toml", "--key", "asker.key", cwd=tmp_path)
        assert "right answers from 2 sites" in done.stdout
        them.expect(*"abc")
