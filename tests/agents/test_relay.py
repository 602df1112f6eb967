"""Parties that can only dial out: through relays, and through proxies."""

import base64
import contextlib
import random
import select
import signal
import socket
import socketserver
import threading
import time
import tracemalloc
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from helpers import cli, wait_for
from organisations import Organisations, X, wait_for_more

import peerfuse
from peerfuse.agents.config.keys import KeyPair
from peerfuse.agents.protocol.links.asker_links import asker_peer
from peerfuse.agents.relay.switchboard import MAX_OPENED, Switchboard
from peerfuse.agents.transport.proxy import connect_through
from peerfuse.agents.transport.relay_frames import HEADER, FrameKind, RelayFrame, decode

SITES = ("east", "north", "west")
PASSWORD = "s3cret-word"


class Proxy(socketserver.BaseRequestHandler):
    """HTTP CONNECT and SOCKS5, each with a password. It keeps all that it carries."""

    def handle(self):
        with self.request.makefile("rb", 0) as stream, contextlib.suppress(OSError):
            address, granted = self.socks(stream) if stream.read(1) == b"\x05" else self.http(stream)
            with socket.create_connection(address) as far:
                self.request.sendall(granted)
                other = {far: self.request, self.request: far}
                while data := (ready := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                    self.server.carried[int(address[1])] += data
                    other[ready].sendall(data)

    def http(self, stream):
        head = b"".join(iter(stream.readline, b"\r\n"))
        if base64.b64encode(f"user:{PASSWORD}".encode()) not in head:
            self.request.sendall(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n")
            raise OSError
        return tuple(head.split()[1].decode().split(":")), b"HTTP/1.1 200 OK\r\n\r\n"

    def socks(self, stream):
        stream.read(stream.read(1)[0])
        self.request.sendall(b"\x05\x02")
        stream.read(stream.read(2)[1])
        assert stream.read(stream.read(1)[0]) == PASSWORD.encode()
        self.request.sendall(b"\x01\x00")
        assert stream.read(4) == b"\x05\x01\x00\x01"
        return (socket.inet_ntoa(stream.read(4)), int.from_bytes(stream.read(2))), b"\x05\x00\x00\x01" + bytes(6)


@pytest.fixture(scope="module")
def proxy():
    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Proxy)
    server.daemon_threads, server.carried = True, defaultdict(bytearray)
    server.url = lambda scheme, password=PASSWORD: f"{scheme}://user:{password}@127.0.0.1:{server.server_address[1]}"
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("no_proxy", raising=False)
        patch.delenv("NO_PROXY", raising=False)
        yield server
    server.shutdown()
    server.socket.close()


@pytest.fixture(scope="module")
def closed(tmp_path_factory, proxy):
    """No site has a port, and two are behind a proxy."""
    with Organisations(tmp_path_factory.mktemp("relayed")) as them:
        them.add_relay("hub"), them.add_relay("spare")
        them.enrol("east", listens=False, proxy=proxy.url("http"))
        them.enrol("north", listens=False, proxy=proxy.url("socks5"))
        them.enrol("west", listens=False)
        them.publish(*SITES, "hub", "spare")
        them.start(*SITES, "hub", "spare")
        yield them


def port_of(entry):
    return int(entry["address"].rpartition(":")[2])


def test_sites_with_no_port_answer_through_relays_and_proxies(closed, proxy):
    closed.expect(*SITES)
    closed.expect(*SITES, via="north", proxy=proxy.url("http"))
    for name in SITES:
        connections = psutil.Process(closed.running[name].pid).net_connections("tcp")
        assert "LISTEN" not in {connection.status for connection in connections}
        assert name == "west" or {each.raddr.port for each in connections} == {proxy.server_address[1]}
        assert PASSWORD not in closed.log(name)
    assert proxy.carried and X[0, 0].tobytes() not in b"".join(proxy.carried.values())


def test_a_large_job_crosses_the_relays_whole(closed):
    rows = X.repeat(40_000, axis=0)
    with closed.connect() as swarm:
        assert swarm.predict(rows, "poe").prediction == pytest.approx(closed.fused(SITES).repeat(40_000))


def test_a_wrong_password_is_named_and_not_shown(closed, proxy):
    with closed.connect(proxy=proxy.url("http", "wrong-word")) as swarm, pytest.raises(peerfuse.NoQuorum) as caught:
        swarm.predict(X)
    assert "407" in str(caught.value.missing) and "wrong-word" not in f"{caught.value} {caught.value.missing}"


def test_a_host_in_no_proxy_is_dialled_directly(closed, proxy, monkeypatch):
    monkeypatch.setenv("no_proxy", "example.org,127.0.0.1")
    closed.expect(*SITES, proxy=proxy.url("http", "wrong-word"))


def test_a_relay_serves_only_listed_keys_and_dials_nobody(closed):
    KeyPair.generate().write(closed.folder / "stranger.key")
    done = cli("status", closed.folder / "swarm.toml", "--key", closed.folder / "stranger.key", code=3)
    assert "doesn't list ours" in done.stdout and "refused the unlisted key" in closed.log("hub")
    port = port_of(closed.relays["hub"])
    assert {each.laddr.port for each in psutil.Process(closed.running["hub"].pid).net_connections("tcp")} == {port}


@pytest.mark.slow
def test_losing_either_relay_costs_no_job(closed):
    closed.expect(*SITES)
    with closed.under_load() as seen:
        for relay in ("hub", "spare"):
            closed.kill(relay)
            wait_for_more(seen)
            closed.start(relay)
            wait_for(lambda relay=relay: all(f"{name} has connected" in closed.log(relay) for name in SITES))
            wait_for_more(seen)
    closed.assert_all_voted(seen)


@pytest.mark.slow
def test_a_frozen_relay_costs_no_job(closed):
    closed.expect(*SITES)
    with closed.under_load() as seen:
        for relay in ("hub", "spare"):
            given_up = {name: closed.log(name).count("can't be reached") for name in SITES}
            back = {name: closed.log(name).count("connected to the relay") for name in SITES}
            closed.running[relay].send_signal(signal.SIGSTOP)
            wait_for(lambda was=given_up: all(closed.log(name).count("can't be reached") > was[name] for name in SITES))
            wait_for_more(seen)
            closed.running[relay].send_signal(signal.SIGCONT)
            wait_for(lambda was=back: all(closed.log(name).count("connected to the") > was[name] for name in SITES))
    closed.assert_all_voted(seen)


@pytest.mark.slow
def test_a_direct_link_is_preferred(tmp_path, proxy):
    with Organisations(tmp_path) as them:
        them.add_relay("hub")
        them.enrol("east"), them.enrol("west", listens=False, proxy=proxy.url("http"))
        them.publish("east", "west", "hub")
        them.start("hub", "east")
        them.start("west")
        them.expect("east", "west", via="east")
        with them.connect() as swarm:
            swarm.predict(rows := X.repeat(40_000, axis=0), via="east")
    direct, relayed = (len(proxy.carried[port_of(entry)]) for entry in (them.agents["east"], them.relays["hub"]))
    assert direct > rows.nbytes / 2 > 10 * relayed


@pytest.mark.parametrize("host, named", [("east.test", b"east.test"), ("::1", b"[::1]")])
@pytest.mark.parametrize(
    "packets", [[b"HTTP/1.1 204 No Content\r\n\r\nhello"], [b"HTTP/1.0 200 OK\r\n", b"Via: p\r\n\r\nhello"]]
)
def test_a_tunnel_begins_just_after_the_proxy_s_head_however_that_is_cut(packets, host, named):
    def answer():
        with listener.accept()[0] as near, near.makefile("rb") as stream:
            head = b"".join(iter(stream.readline, b"\r\n"))
            for packet in packets:
                near.sendall(packet)
                time.sleep(0.05)
        return head

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        asked = pool.submit(answer)
        with connect_through(f"http://me:p%40ss@127.0.0.1:{listener.getsockname()[1]}", host, 7400, 30) as far:
            assert far.recv(100) == b"hello"
    assert asked.result().startswith(b"CONNECT %s:7400 HTTP/1.1\r\nHost: %s:7400\r\n" % (named, named))
    assert base64.b64encode(b"me:p@ss") in asked.result()


class Line:
    def __init__(self, peer):
        self.peer, self.got = peer, []

    def send(self, frame):
        self.got = [*self.got[-3:], decode(frame)]


def test_a_stream_joins_two_parties_and_no_third():
    board, north, south, asker = Switchboard(), Line("north"), Line("south"), Line(asker_peer("app", "key", "1"))
    for line in (north, south, asker):
        board.receive(line, RelayFrame(FrameKind.PING).encode(), 0)
    board.receive(asker, RelayFrame(FrameKind.OPEN, 1, b"north").encode(), 0)
    number = north.got[-1].stream
    board.receive(asker, RelayFrame(FrameKind.DATA, 1, b"for north").encode(), 0)
    for stream in (1, number):
        board.receive(south, RelayFrame(FrameKind.DATA, stream, b"forged").encode(), 0)
    board.receive(south, RelayFrame(FrameKind.OPEN, 1, asker.peer.encode()).encode(), 0)
    assert north.got[-1] == (FrameKind.DATA, number, b"for north")
    assert asker.got[-1].kind == FrameKind.PING and south.got[-1] == (FrameKind.CLOSE, 1, b"absent")
    board.forget(asker)
    assert north.got[-1] == (FrameKind.CLOSE, number, b"")


@pytest.mark.slow
def test_fuzzed_frames_leave_the_switchboard_whole_and_its_memory_flat():
    draws, board = random.Random(0), Switchboard()
    lines = [Line(name) for name in ("north", "north", "south", asker_peer("app", "key", "1"))]

    def fuzz(count):
        for now in range(count):
            stream = draws.choice([draws.randrange(8), draws.randrange(1 << 32)])
            body = draws.choice([b"north", b"south", draws.randbytes(draws.randrange(40))])
            frame = HEADER.pack(draws.choice([1, 1, 1, 2]), draws.choice([0, 1, 1, 2, 3, 200]), stream) + body
            board.receive(draws.choice(lines), draws.choice([frame, frame, frame[:3], draws.randbytes(9)]), now)
            if draws.random() < 1e-4:
                board.forget(draws.choice(lines))
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        warm = fuzz(20_000)
        assert fuzz(60_000) - warm < 300_000
    finally:
        tracemalloc.stop()
    for caller in board.callers.values():
        assert caller.opened == sum(number % 2 for number in caller.streams) <= MAX_OPENED
        assert all(other.streams[its] == (caller, number) for number, (other, its) in caller.streams.items())
