"""Three sites and an asker, each on a network of its own that leads only to the relays; one through Tinyproxy."""

import contextlib
import io
import os
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import COMMAND, wait_for, with_test_modules
from organisations import Organisations

import peerfuse

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        os.getuid() != 0 or not (shutil.which("ip") and shutil.which("tinyproxy")),
        reason="needs root, iproute2 and tinyproxy",
    ),
]
SITES = ("east", "north", "west")
HUB = "10.77.0.1"
# A relay that writes down all that it carries, after it has taken off its own layer of encryption.
TAPPED_RELAY = """
from peerfuse.agents.relay.switchboard import Switchboard
from peerfuse.launcher.cli.main import main

capture, receive = open("capture", "wb", 0), Switchboard.receive
Switchboard.receive = lambda self, line, data, now: (capture.write(data), receive(self, line, data, now))
main()
"""


class Hosts(contextlib.ExitStack):
    """None of them forwards packets, and none has a way to the machine's own network."""

    def __init__(self):
        super().__init__()
        self.wires = 0

    def add(self, *names):
        for name in names:
            if subprocess.run(["ip", "netns", "add", self.space(name)]).returncode:
                pytest.skip("network namespaces can't be made here")
            self.callback(subprocess.run, ["ip", "netns", "delete", self.space(name)])
            self.run(name, "sh", "-c", "ip link set lo up; echo 0 >/proc/sys/net/ipv4/ip_forward")

    def wire(self, inner, outer):
        """Returns the outer end's address."""
        self.wires += 1
        device, outer_ip = f"wire{self.wires}", f"10.77.{self.wires}.1"
        self.run(inner, "ip", "link", "add", device, "type", "veth", "peer", device, "netns", self.space(outer))
        for name, ip in ((outer, outer_ip), (inner, f"10.77.{self.wires}.2")):
            self.run(name, "sh", "-ec", f"ip address add {ip}/24 dev {device}; ip link set {device} up")
        self.run(inner, "ip", "route", "add", "default", "via", outer_ip)
        return outer_ip

    def space(self, name):
        return f"peerfuse-{os.getpid()}-{name}"

    def inside(self, name):
        return ["ip", "netns", "exec", self.space(name)]

    def run(self, name, *command, **options):
        done = subprocess.run([*self.inside(name), *command], capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


def test_parties_that_can_only_dial_out_answer_as_a_local_swarm_and_the_relay_reads_nothing(tmp_path):
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(3000, 2)), columns=["haemoglobin", "creatinine"])
    rows.to_csv(tmp_path / "rows.csv", index=False)
    with Hosts() as hosts, Organisations(tmp_path) as them:
        hosts.add("hub", "proxy", "asker", *SITES)
        hosts.run("hub", "ip", "address", "add", HUB, "dev", "lo")
        for name in ("proxy", "asker", "north", "west"):
            hosts.wire(name, "hub")
        proxy = hosts.wire("east", "proxy")
        (tmp_path / "proxy.conf").write_text(f"Port 3128\nListen {proxy}\nTimeout 600\nBasicAuth east s3cret\n")
        tinyproxy = subprocess.Popen([*hosts.inside("proxy"), "tinyproxy", "-d", "-c", tmp_path / "proxy.conf"])
        hosts.callback(tinyproxy.wait)
        hosts.callback(tinyproxy.kill)

        for relay, port in (("hub", 443), ("spare", 444)):
            them.add_relay(relay, f"{HUB}:{port}")
            them.commands[relay] = [*hosts.inside("hub"), sys.executable, "-P", "-c", TAPPED_RELAY]
        for name in SITES:
            them.enrol(name, listens=False, **{"proxy": f"http://east:s3cret@{proxy}:3128"} if name == "east" else {})
            them.commands[name] = [*hosts.inside(name), *COMMAND]
        them.publish(*SITES, "hub", "spare")
        them.start(*SITES, "hub", "spare")

        def ask(*words):
            return hosts.run("asker", *COMMAND, *words, "--key", "asker.key", cwd=tmp_path, env=with_test_modules())

        wait_for(lambda: "3 of 3" in ask("status", "swarm.toml", "--wait", "60"))
        answers = [pd.read_csv(io.StringIO(ask("predict", "swarm.toml", "rows.csv")))]
        them.kill("hub")
        answers.append(pd.read_csv(io.StringIO(ask("predict", "swarm.toml", "rows.csv"))))
        assert not [name for name in SITES if hosts.run(name, "ss", "-Hltn") or "s3cret" in them.log(name)]

    with peerfuse.LocalSwarm(them.models) as local:
        expected = local.predict(rows)
    for answer in answers:
        np.testing.assert_allclose(answer[["prediction", "std"]], np.c_[expected.prediction, expected.std], 1e-9)

    captured = b"".join((tmp_path / relay / "capture").read_bytes() for relay in ("hub", "spare"))
    assert len(captured) > 6 * rows.to_numpy().nbytes and b"north" in captured  # it does see who is called
    assert b"haemoglobin" not in captured and b"predict" not in captured
    assert not [cell for cell in rows.haemoglobin[:200] if np.float64(cell).tobytes()[2:] in captured]
    seen = np.frombuffer(captured[: len(captured) // 8 * 8], np.uint8).reshape(-1, 8)
    assert np.isin(seen, (0x3F, 0xBF, 0x40, 0xC0)).mean() < 0.02  # rows and terms are floats, which start with these
