"""Agents, relays and askers as separate organisations run them, each with its own folder and copy of the swarm file."""

import contextlib
import json
import signal
import subprocess
import threading

import joblib
import numpy as np
import tomli_w
import urllib3
from helpers import COMMAND, Gaussian, free_port, product, some_rows, wait_for, with_test_modules
from prometheus_client.parser import text_string_to_metric_families

import peerfuse
from peerfuse.agents.config.keys import KeyPair
from peerfuse.agents.config.settings import SwarmFile, read_settings

X = some_rows()


class Organisations:
    def __init__(self, folder, **settings):
        self.folder, self.settings = folder, {"quorum": 2, "peer_timeout": 4} | settings
        self.agents, self.askers, self.relays, self.models, self.running = {}, {}, {}, {}, {}
        self.commands = {}  # by name: what to run in place of `peerfuse`
        self.add_asker("app", "asker.key")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.running.values():
            process.send_signal(signal.SIGCONT)
            process.terminate()
        assert [process.wait(30) for process in self.running.values()] == [0] * len(self.running)
        assert not [name for name in self.running if "Traceback" in self.log(name)]

    def add_asker(self, name, key_file):
        (keys := KeyPair.generate()).write(self.folder / key_file)
        self.askers[name] = {"public_key": keys.public}

    def add_relay(self, name, address=None):
        (keys := KeyPair.generate()).write(self.folder / name / "secret.key")
        self.relays[name] = {"public_key": keys.public, "address": address or f"127.0.0.1:{free_port()}"}

    def enrol(self, name, listens=True, **settings):
        (keys := KeyPair.generate()).write(self.folder / name / "secret.key")
        self.agents[name] = {"public_key": keys.public} | ({"address": f"localhost:{free_port()}"} if listens else {})
        self.set_model(name, Gaussian(len(self.agents)))
        self.set_site(name, **settings)

    def set_site(self, name, **settings):
        text = tomli_w.dumps({"model": "model.joblib", "secret_key": "secret.key"} | settings)
        (self.folder / name / "site.toml").write_text(text)

    def set_model(self, name, model):
        self.models[name] = model
        joblib.dump(model, self.folder / name / "model.joblib")

    def publish(self, *names, **changes):
        """To those named, who reload it. The askers get it too, unless it has `changes` of its own."""
        members = {"agents": self.agents, "askers": self.askers, "relays": self.relays}
        for name in names if changes else (*names, "."):
            (self.folder / name / "next.toml").write_text(tomli_w.dumps(self.settings | members | changes))
            (self.folder / name / "next.toml").replace(self.folder / name / "swarm.toml")
            if name in self.running:
                self.reload(name)

    def reload(self, name):
        reloads = self.log(name).count("reloaded")
        self.running[name].send_signal(signal.SIGHUP)
        wait_for(lambda: self.log(name).count("reloaded") > reloads)

    def start(self, *names, flags=(), env=None):
        for name in names:
            own = ["relay", "--key", "secret.key"] if name in self.relays else ["agent", "--site", "site.toml"]
            command = [*self.commands.get(name, COMMAND), *own, "swarm.toml", "--name", name, "--log-json", *flags]
            with (self.folder / name / "log").open("w") as log:
                self.running[name] = subprocess.Popen(
                    command,
                    cwd=self.folder / name,
                    env=with_test_modules() | (env or {}),
                    stdout=subprocess.DEVNULL,
                    stderr=log,
                )
        wait_for(lambda: all("ready" in self.log(name) for name in names))

    def kill(self, name):
        process = self.running.pop(name)
        process.kill()
        process.wait()

    def log(self, name):
        return (self.folder / name / "log").read_text()

    def log_lines(self, name):
        return [json.loads(line) for line in self.log(name).splitlines()]

    def connect(self, key_file="asker.key", **options):
        return peerfuse.connect(self.folder / "swarm.toml", key=self.folder / key_file, **options)

    def roster(self):
        return read_settings(SwarmFile, self.folder / "swarm.toml").roster(self.folder)

    def keys(self, name=None):
        return KeyPair.read(self.folder / name / "secret.key" if name else self.folder / "asker.key")

    def fused(self, names):
        return product([self.models[name] for name in names], X)[0]

    def expect(self, *names, via=None, **options):
        def all_are_up():
            with contextlib.suppress(peerfuse.NoQuorum):
                return swarm.status(via)["up"] == sorted(names)

        with self.connect(**options) as swarm:
            wait_for(all_are_up)
            result = swarm.predict(X, "poe", via=via)
        np.testing.assert_allclose(result.prediction, self.fused(names), 1e-9)
        return result

    @contextlib.contextmanager
    def under_load(self, threads=3):
        """Gives a list that fills with results and errors. Some are from before the block, and some from after."""
        seen, stop = [], threading.Event()

        def keep_asking():
            while not stop.is_set():
                try:
                    seen.append(swarm.predict(X, "poe"))
                except peerfuse.PeerfuseError as error:
                    seen.append(error)

        with self.connect() as swarm:
            asking = [threading.Thread(target=keep_asking) for _ in range(threads)]
            for thread in asking:
                thread.start()
            try:
                wait_for_more(seen)
                yield seen
                wait_for_more(seen)
            finally:
                stop.set()
                for thread in asking:
                    thread.join()

    def assert_all_voted(self, seen):
        faults = [(answer, getattr(answer, "missing", None)) for answer in seen if isinstance(answer, Exception)]
        faults += [answer.missing for answer in seen if not isinstance(answer, Exception) and answer.missing]
        assert not faults, faults[:5]
        assert np.allclose([answer.prediction for answer in seen], self.fused(self.agents), 1e-9)


def wait_for_more(seen, count=20):
    enough = len(seen) + count
    wait_for(lambda: len(seen) >= enough)


def get(address, path):
    return urllib3.request("GET", f"http://{address}{path}", retries=False)


def metric(address, name, **labels):
    families = text_string_to_metric_families(get(address, "/metrics").data.decode())
    samples = [each for family in families for each in family.samples if each.name == f"peerfuse_{name}"]
    return sum(each.value for each in samples if labels.items() <= each.labels.items())
