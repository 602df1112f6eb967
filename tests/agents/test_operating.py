"""What a site's operator decides and sees: askers, keys, `status`, logs, metrics and signals."""

import json
import shutil
import socket
import subprocess

import pytest
import urllib3
import yaml
from helpers import COMMAND, ROOT, cli, free_port, wait_for, with_test_modules
from organisations import Organisations, X, get, metric, wait_for_more

import peerfuse
from peerfuse.agents.config.keys import KeyPair

SITES = ("east", "north", "west")
needs_prometheus = pytest.mark.skipif(not shutil.which("promtool"), reason="needs prometheus and promtool")


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Organisations(tmp_path_factory.mktemp("operating")) as them:
        them.metrics = {name: f"127.0.0.1:{free_port()}" for name in SITES}
        them.add_asker("guest", "guest.key")
        for name in SITES:
            them.enrol(name, metrics=them.metrics[name])
        them.publish(*SITES)
        them.start(*SITES)
        yield them


@pytest.fixture
def three(running):
    running.expect(*SITES)
    yield running
    for name in SITES:
        running.set_site(name, metrics=running.metrics[name])
    running.publish(*SITES)


def status(them, *flags, code, key="asker.key"):
    return cli("status", them.folder / "swarm.toml", "--key", them.folder / key, *flags, code=code)


def test_a_site_that_deletes_an_asker_never_votes_for_it_again(three):
    with three.connect("guest.key") as guest, three.connect() as app:
        assert not guest.predict(X, "poe", via="east").missing
        three.publish("west", askers={"app": three.askers["app"]})
        for via in ("east", "north", "west"):
            result = guest.predict(X, "poe", via=via)
            assert "doesn't list this asker" in result.missing["west"]
            assert result.prediction == pytest.approx(three.fused(["east", "north"]))
        assert not app.predict(X, "poe").missing


def test_a_site_narrows_what_each_asker_gets(three):
    three.set_site("west", metrics=three.metrics["west"], askers={"guest": {"allow": ["status"]}})
    three.set_site("north", metrics=three.metrics["north"], askers={"guest": {"rows_per_minute": 3}})
    three.publish("north", "west")
    with three.connect("guest.key") as guest, three.connect() as app:
        assert guest.status()["up"] == list(SITES)
        assert list(guest.predict(X[:2], "poe").missing) == ["west"]
        with pytest.raises(peerfuse.NoQuorum) as caught:
            guest.predict(X, "poe", within=1)
        assert set(caught.value.missing) == {"north", "west"}
        assert not app.predict(X, "poe").missing


def test_status_says_what_would_stop_a_prediction_and_whose_file_differs(three):
    view = json.loads(status(three, "--json", code=0).stdout)
    assert view["can_predict"] and {site["version"] for site in view["sites"].values()} == {peerfuse.__version__}
    assert len({site["fingerprint"] for site in view["sites"].values()}) == 3

    for changes in ({"masked": True}, {"quorum": 3, "askers": {"guest": three.askers["guest"]}}):
        three.publish("north", "west", **changes)
        with three.connect() as swarm:
            view = swarm.status("east")
            try:
                succeeds = bool(swarm.predict(X, via="east"))
            except peerfuse.PeerfuseError:
                succeeds = False
        assert view["can_predict"] == succeeds
    assert not succeeds and "WOULD FAIL" in status(three, "--via", "east", code=3).stdout

    three.publish("north", "west")
    three.publish("north", quorum=3)
    assert "north has another swarm file: quorum" in status(three, "--via", "east", code=0).stdout


def test_each_site_logs_each_job_under_one_id_and_no_row(three):
    with three.connect() as swarm:
        swarm.predict([[123.456789, 2.0]] * 7, "poe")

    def last_line(name):
        return [line for line in three.log_lines(name) if line.get("rows") == 7 and "outcome" in line]

    lines = [wait_for(lambda name=name: last_line(name))[-1] for name in SITES]
    assert {(line["id"], line["asker"], line["job"], line["outcome"]) for line in lines} == {
        (lines[0]["id"], "app", "predict", "ok")
    }
    assert all(line["bytes"] > 0 and line["seconds"] >= 0 for line in lines)
    assert not [
        name for name in SITES if "123.45" in three.log(name) + get(three.metrics[name], "/metrics").data.decode()
    ]


def test_unlisted_keys_are_all_counted_and_seldom_logged(three):
    (stranger := KeyPair.generate()).write(three.folder / "stranger.key")
    with three.connect("stranger.key") as swarm:
        for _ in range(5):
            with pytest.raises(peerfuse.NoQuorum):
                swarm.predict(X)
    wait_for(lambda: metric(three.metrics["east"], "refused_keys_total") >= 5)
    logged = [line for line in three.log_lines("east") if line.get("refused_key") == stranger.public]
    assert 1 <= len(logged) < 5


def test_metrics_count_jobs_and_bytes(three):
    east = three.metrics["east"]
    before = metric(east, "answers_total", kind="predict", outcome="ok")
    with three.connect() as swarm:
        for _ in range(4):
            swarm.predict(X, "poe", via="east")
    assert metric(east, "answers_total", kind="predict", outcome="ok") == before + 4
    wait_for(lambda: metric(east, "link_bytes_total", peer="north", direction="sent") and metric(east, "link_up") == 2)
    assert metric(east, "model_seconds_count") and 0 < metric(east, "link_round_trip_seconds", peer="west") < 4


@needs_prometheus
@pytest.mark.slow
def test_prometheus_scrapes_the_agents_and_takes_the_rules(three, tmp_path):
    rules, address = ROOT / "operations/alerts.yml", f"127.0.0.1:{free_port()}"
    subprocess.run(["promtool", "test", "rules", ROOT / "tests/agents/alerts_test.yml"], check=True)
    subprocess.run(["promtool", "check", "metrics"], input=get(three.metrics["east"], "/metrics").data, check=True)

    scraping = {"job_name": "peerfuse", "static_configs": [{"targets": list(three.metrics.values())}]}
    settings = {"global": {"scrape_interval": "1s"}, "rule_files": [str(rules)], "scrape_configs": [scraping]}
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(settings))

    def ready_agents():
        try:
            found = get(address, "/api/v1/query?query=sum(peerfuse_ready)").json()["data"]["result"]
        except (urllib3.exceptions.HTTPError, ValueError):
            return None
        return found and found[0]["value"][1]

    with subprocess.Popen(
        ["prometheus", f"--web.listen-address={address}", "--storage.tsdb.path=data", "--config.file=prometheus.yml"],
        cwd=tmp_path,
    ) as prometheus:
        try:
            wait_for(lambda: ready_agents() == "3")
        finally:
            prometheus.terminate()


@pytest.mark.slow
def test_all_keys_are_rotated_under_load_with_no_lost_vote(tmp_path):
    with Organisations(tmp_path) as them:
        them.add_relay("hub")
        them.enrol("east"), them.enrol("north"), them.enrol("west", listens=False)
        everyone = (*SITES, "hub")
        them.publish(*everyone)
        them.start(*everyone)
        them.expect(*SITES)
        entries = them.agents | them.relays | them.askers
        new = {name: KeyPair.generate() for name in entries}

        with them.under_load() as seen:
            for name, entry in entries.items():
                entry["public_key"] = [entry["public_key"], new[name].public]
            them.publish(*everyone)
            for name in entries:
                wait_for_more(seen, 100)
                arrivals = them.log("hub").count("app has connected")
                new[name].write(tmp_path / "next.key")
                (tmp_path / "next.key").replace(tmp_path / ("asker.key" if name == "app" else f"{name}/secret.key"))
                if name != "app":
                    them.reload(name)
            wait_for(lambda: them.log("hub").count("app has connected") > arrivals)
            wait_for_more(seen, 100)
            for name, entry in entries.items():
                entry["public_key"] = new[name].public
            them.publish(*everyone)
        them.assert_all_voted(seen)
        them.expect(*SITES)


@pytest.mark.slow
def test_readiness_follows_the_quorum_and_liveness_does_not(tmp_path):
    address, notes = f"127.0.0.1:{free_port()}", socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    notes.bind(str(tmp_path / "notify"))
    notes.settimeout(60)
    with notes, Organisations(tmp_path) as them:
        them.enrol("east", metrics=address), them.enrol("west")
        them.publish("east", "west")
        flags = ["--health-file", tmp_path / "alive", "--ready-file", tmp_path / "ready"]
        them.start("east", flags=flags, env={"NOTIFY_SOCKET": str(tmp_path / "notify")})
        assert notes.recv(100) == b"READY=1" and notes.recv(100).startswith(b"WATCHDOG=1\n")

        def signs():
            files = [(tmp_path / name).exists() for name in ("alive", "ready")]
            return [get(address, path).status for path in ("/live", "/ready")], files

        wait_for(lambda: signs() == ([200, 503], [True, False]))
        waiting = subprocess.Popen(
            [*COMMAND, "status", "swarm.toml", "--key", "asker.key", "--wait", "100"], cwd=tmp_path
        )
        them.start("west")
        assert waiting.wait() == 0
        wait_for(lambda: signs() == ([200, 200], [True, True]))
        them.kill("west")
        wait_for(lambda: signs() == ([200, 503], [True, False]))
        assert "west can't be reached" in status(them, "--via", "west", code=3).stderr


def test_a_stop_while_the_model_loads_is_not_blamed_on_it_and_an_open_key_is_named(tmp_path):
    them = Organisations(tmp_path, quorum=1)
    them.enrol("east", model="slow:model")
    them.publish("east")
    (tmp_path / "east/slow.py").write_text("import time\nprint('loading', flush=True)\ntime.sleep(100)")
    (tmp_path / "east/secret.key").chmod(0o644)
    command = [*COMMAND, "agent", "swarm.toml", "--name", "east", "--site", "site.toml"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=tmp_path / "east", env=with_test_modules(), **pipes) as agent:
        assert agent.stdout.readline() == "loading\n"
        agent.terminate()
        said = agent.stderr.read()
    assert agent.returncode == 0 and "model" not in said and "chmod 600" in said
