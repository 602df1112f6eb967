"""Sites behind a relay, through what goes wrong in running them: reloads, keys, the relay, and a second process."""

import shutil
import signal

import pytest
from helpers import cli, free_port, wait_for
from organisations import Organisations, X, get, metric, wait_for_more

import peerfuse
from peerfuse.agents.config.keys import KeyPair
from peerfuse.client.asker_files import Access

pytestmark = pytest.mark.slow
SITES = ("east", "north", "west")


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Organisations(tmp_path_factory.mktemp("day-two"), peer_timeout=3) as them:
        them.metrics = {name: f"127.0.0.1:{free_port()}" for name in ("hub", "east")}
        them.add_relay("hub")
        them.enrol("east", metrics=them.metrics["east"])
        them.enrol("north", listens=False), them.enrol("west", listens=False)
        them.publish(*SITES, "hub")
        them.start("hub", flags=["--metrics", them.metrics["hub"]])
        them.start(*SITES, flags=["--allow-faults"])
        yield them


@pytest.fixture
def them(running):
    running.expect(*SITES)
    return running


def site_status(them, name):
    with them.connect() as swarm:
        return swarm.status()["sites"][name]


def test_a_site_looks_at_the_swarm_with_its_own_key_and_can_do_no_more(them, monkeypatch):
    with them.under_load(1) as seen, them.connect("north/secret.key") as own:
        views = [own.status(via) for via in SITES]
    them.assert_all_voted(seen)
    assert [view["up"] for view in views] == [list(SITES)] * 3
    assert all(view["can_predict"] for view in views)

    monkeypatch.setattr(Access, "is_site", False)  # the agents hold to it, whatever the asker's code does
    with them.connect("north/secret.key") as own:
        for attempt in (lambda: own.predict(X), lambda: own.nan_model("east")):
            with pytest.raises(peerfuse.InputError, match="good only for `status`"):
                attempt()


def test_an_answer_s_job_is_in_every_site_s_log(them):
    with them.connect() as swarm:
        job = swarm.predict(X).job
    for name in SITES:
        assert wait_for(lambda name=name: [line for line in them.log_lines(name) if line.get("id") == job])


def test_a_failed_reload_shows_until_one_succeeds(them):
    (them.folder / "east/model.joblib").write_text("not a model")
    them.running["east"].send_signal(signal.SIGHUP)
    wait_for(lambda: metric(them.metrics["east"], "reload_failed"))
    said = cli("status", "swarm.toml", "--key", "asker.key", cwd=them.folder).stdout
    assert "east's last reload failed" in said
    them.expect(*SITES)

    them.set_model("east", them.models["east"])
    them.reload("east")
    assert not site_status(them, "east")["reload_failed"]


def test_a_key_that_is_retired_at_home_first_loses_no_vote(them):
    entry = them.agents["north"]
    with them.under_load() as seen:
        for _ in range(3):
            new = KeyPair.generate()
            entry["public_key"] = [entry["public_key"], new.public]
            them.publish(*SITES, "hub")
            wait_for_more(seen)
            (them.folder / "north/secret.key").unlink()
            new.write(them.folder / "north/secret.key")
            entry["public_key"] = new.public
            them.publish("north", quorum=2)
            wait_for_more(seen, 100)
            them.publish("east", "west", "hub")
    them.assert_all_voted(seen)


def test_a_second_process_is_named_and_the_first_stands_by(them):
    shutil.copytree(them.folder / "west", them.folder / "second")
    with them.under_load(1) as seen:
        first = them.running["first"] = them.running.pop("west")
        (them.folder / "west").rename(them.folder / "first")
        (them.folder / "second").rename(them.folder / "west")
        them.start("west")
        wait_for(lambda: metric(them.metrics["east"], "two_processes", site="west"))
        settled = len(seen)
        wait_for_more(seen, 300)
        assert site_status(them, "east")["twins"] == ["west"]
    assert "another process runs as this site" in them.log("first")
    them.assert_all_voted(seen[settled:])
    assert not [report for answer in seen[settled:] for _, report in answer._batches if report.dropped]

    them.kill("west")
    them.expect(*SITES)
    shutil.rmtree(them.folder / "west")
    (them.folder / "first").rename(them.folder / "west")
    them.running["west"] = them.running.pop("first")
    assert first.poll() is None


def test_a_relay_has_metrics_and_its_loss_shows_at_the_sites(them):
    hub, east = them.metrics.values()
    wait_for(lambda: metric(hub, "relay_site_up") == 3 and metric(hub, "relay_bytes_total") > 0)
    assert get(hub, "/ready").status == 200
    assert metric(east, "relay_up", relay="hub") == 1

    them.kill("hub")
    wait_for(lambda: metric(east, "relay_up", relay="hub") == 0)
    assert list(site_status(them, "east")["relays_lost"]) == ["hub"]
    them.start("hub", flags=["--metrics", hub])
    wait_for(lambda: metric(east, "relay_up", relay="hub") == 1)
