"""Real processes and sockets."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import cloudpickle
import joblib
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from helpers import Gaussian, OnlyDensity, alive, gaussians, product, some_rows, wait_for, with_test_modules
from sklearn.linear_model import SGDRegressor

from peerfuse import InputError, LocalSwarm, NoQuorum, OutOfTime, PeerfuseError, Site

MODELS, X = gaussians(10), some_rows()


def check(result, without=()):
    assert sorted(result.missing) == sorted(without)
    expected = product([MODELS[name] for name in result.contributors], X)
    np.testing.assert_allclose([result.prediction, result.std], expected, 1e-9)


def recovered(swarm):
    wait_for(lambda: all(not swarm.status(name)["missing"] for name in swarm.pids))


@pytest.fixture(scope="module")
def ten():
    with LocalSwarm(MODELS, peer_timeout=2, rule="poe") as swarm:
        yield swarm


@pytest.fixture
def swarm(ten):
    recovered(ten)
    ten.predict(X)
    yield ten
    ten.heal()
    for name in set(ten.pids) - set(ten.status()["up"]):
        ten.restart(name)


@pytest.mark.parametrize("schedule", ["once", "rounds"])
def test_every_agent_gives_the_closed_form(swarm, schedule):
    assert len({os.getpid(), *swarm.pids.values()}) == 11
    for name in MODELS:
        check(result := swarm.predict(X, via=name, schedule=schedule))
    assert nx.is_tree(result.tree) and result.diameter == nx.diameter(result.tree)
    assert result.messages == 18 * (result.diameter if schedule == "rounds" else 1)
    assert (result.iterations, result.queries) == (1, 50)
    assert list(result.to_frame()) == ["prediction", "std", "lower", "upper", "voters", "status"]


def test_cigar_takes_d_rounds_for_each_sum_and_traces_every_agent(swarm):
    result = swarm.predict(X, solver="cigar", iterations=40)
    assert result.messages == (2 * 40 + 3) * 18 * result.diameter
    for name, own in result.trace.items():
        np.testing.assert_allclose(own[0], MODELS[name].predict(X))
        np.testing.assert_allclose(own[40], product(MODELS.values(), X)[0], atol=1e-3)


def test_several_askers_at_once_with_many_batches(swarm):
    tables, steps = [some_rows(count, count) for count in (1, 257, 700, 40_000)], []
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: swarm.predict(x, progress=lambda *step: steps.append(step)), tables))
    for x, result in zip(tables, results, strict=True):
        np.testing.assert_allclose(result.prediction, product(MODELS.values(), x)[0], 1e-9, 1e-12)
    assert len([step for step in steps if step[1] == 40_000]) > 2


@pytest.mark.parametrize("role", ["leaf", "centre", "asked"])
def test_a_death_in_mid_job_gives_the_survivors_answer(swarm, role):
    view = swarm.status()
    victim = view["root"] if role == "centre" else view["tree"][-1][1]
    pid = swarm.pids[victim]
    swarm.kill(victim, step=1)
    check(swarm.predict(X, via=victim if role == "asked" else view["tree"][0][1]), [victim])
    swarm.restart(victim)
    recovered(swarm)
    check(swarm.predict(X))
    assert swarm.pids[victim] != pid


def test_a_frozen_agent_is_given_up_and_returns(swarm, monkeypatch):
    asked, submit = [], swarm.session.connection.submit

    def noting(job, options, route, *more):
        asked.append((job.name, route.via))
        return submit(job, options, route, *more)

    monkeypatch.setattr(swarm.session.connection, "submit", noting)
    swarm.freeze("s00", step=1)
    check(result := swarm.predict(X, via="s00"), ["s00"])
    assert result.missing["s00"] and asked[1:] == [("predict", "s00"), ("survey", None)]
    swarm.thaw("s00")
    recovered(swarm)
    check(swarm.predict(X))


def test_four_dead_is_an_answer_and_five_is_no_quorum(swarm):
    for name in list(MODELS)[:4]:
        swarm.kill(name)
    wait_for(lambda: len(swarm.status()["up"]) == 6)
    check(swarm.predict(X), list(MODELS)[:4])
    swarm.kill("s04")
    with pytest.raises(NoQuorum) as caught:
        swarm.predict(X)
    assert set(caught.value.missing) >= set(list(MODELS)[:5])


def test_only_the_larger_side_of_a_partition_answers(swarm):
    few = ["s00", "s01", "s05", "s09"]
    swarm.partition(few)
    with pytest.raises(NoQuorum):
        swarm.predict(X, via="s01")
    wait_for(lambda: len(swarm.status("s02")["up"]) == 6)
    check(swarm.predict(X), few)


def test_a_bad_network_changes_no_answer(swarm):
    swarm.disturb(delay=0.005, loss=0.1, duplicate=0.3, reorder=0.3)
    swarm.cut(*swarm.status()["tree"][0])
    for _ in range(3):
        check(swarm.predict(X))


def test_model_faults(swarm):
    swarm.nan_model("s00")
    swarm.slow_model("s01", 2.5)  # longer than the peer time-out
    check(result := swarm.predict(X), ["s00"])
    assert "NaN" in result.missing["s00"] and "s00" in result.tree
    swarm.heal()
    swarm.wrong_model("s02")
    assert swarm.predict(some_rows(50), "robust").outliers == ["s02"]


def test_a_row_without_enough_voters_keeps_its_place_and_says_why(swarm):
    rows = X.copy()
    rows[2, 0] = np.nan
    result = swarm.predict(rows)
    assert [status == "ok" for status in result.status] == [True, True, False, True, True]
    assert np.isnan(result.prediction[2]) and result.status[2].startswith("too few voters: 0 of the 6")
    assert result.voted["s03"].tolist() == [True, True, False, True, True]
    assert swarm.predict(rows[2:3]).voters.tolist() == [0]


@pytest.mark.slow
def test_stuck_crashing_unwilling_and_rationed_models():
    class Stuck(Gaussian):
        def predict(self, rows, return_std=False):
            time.sleep(1000)

    class Crashes(Gaussian):
        def predict(self, rows, return_std=False):
            os._exit(1)

    others = {"stuck": Stuck(0), "crashes": Crashes(0), "shy": Site(Gaussian(0), allow=["distill"])}
    sites = gaussians(2) | others | {"s02": Site(MODELS["s02"], rows_per_minute=12)}
    with LocalSwarm(sites, quorum=2, model_timeout=2, rule="poe") as swarm:
        check(result := swarm.predict(X), ["stuck", "crashes", "shy"])
        assert "model_timeout" in result.missing["stuck"] and "allow" in result.missing["shy"]
        assert "crashes" not in result.tree
        assert "12 rows a minute" in wait_for(lambda: swarm.predict(X).missing.get("s02"))


@pytest.mark.slow
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_masked_answers_equal_plain_ones_also_when_an_agent_dies(unit):
    models = gaussians(5, unit=unit)
    with LocalSwarm(models, masked=True, topology="ring", quorum=2) as swarm:
        swarm.predict(X)
        swarm.kill("s01", step=2)
        result = swarm.predict(X, "poe")
        assert list(result.missing) == ["s01"] and result.voted is None
        np.testing.assert_allclose(result.prediction, product([models[n] for n in result.contributors], X)[0], 1e-10)
        for options in ({"rule": "robust"}, {"solver": "cigar"}):
            with pytest.raises(InputError, match="masked"):
                swarm.predict(X, **options)
        swarm.nan_model("s00"), swarm.nan_model("s02")
        with pytest.raises(NoQuorum, match="2 of the 3"):
            swarm.predict(X)


@pytest.mark.slow
def test_an_asker_that_was_idle_past_the_time_out_is_answered():
    with LocalSwarm(gaussians(1), peer_timeout=2) as swarm:
        swarm.predict(X)
        time.sleep(2.5)  # the agent forgets the asker, while its last heartbeats wait unread
        check(swarm.predict(X))


@pytest.mark.slow
def test_the_grid_search_runs_masked_over_a_networkx_graph():
    with LocalSwarm(gaussians(4, OnlyDensity), topology=nx.path_graph(4), masked=True) as swarm:
        result = swarm.predict(pd.DataFrame(X, columns=["a", "b"]), "poe")
    assert result.diameter == 3
    np.testing.assert_allclose(result.prediction, product(gaussians(4).values(), X)[0], atol=1e-4)
    with pytest.raises(PeerfuseError, match="closed"):
        swarm.predict(X)


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_agent_outlives_a_script_that_has_no_main_guard(number, tmp_path):
    (tmp_path / "script.py").write_text(
        "import signal, time, peerfuse\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "class Mine:\n"
        "    def predict(self, rows, return_std=False): return rows[:, 0], rows[:, 0]\n"
        "swarm = peerfuse.LocalSwarm({'a': Mine(), 'b': Mine(), 'c': Mine()})\n"
        "assert swarm.predict([[2.0]]).prediction[0] == 2\n"
        "swarm.freeze('b')\n"
        "print(*swarm.pids.values(), flush=True)\n"
        "time.sleep(100)\n"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, tmp_path / "script.py"], env=with_test_modules(), **pipes) as script:
        pids = [int(pid) for pid in script.stdout.readline().split()]
        assert len(pids) == 3 and all(map(alive, pids))
        script.send_signal(number)
    wait_for(lambda: not any(map(alive, pids)))


@pytest.mark.slow
def test_members_that_do_not_all_arrive_are_named(monkeypatch):
    monkeypatch.setattr("peerfuse.launcher.local.swarm.JOIN_SECONDS", 0.2)
    alone = SimpleNamespace(tree=SimpleNamespace(members=["s00"]))
    monkeypatch.setattr("peerfuse.launcher.local.swarm.glance", lambda *_: alone)
    with pytest.raises(OutOfTime, match="s01 started, but did not join"):
        LocalSwarm(gaussians(2))


@pytest.mark.slow
def test_odd_error_text_costs_one_vote_and_a_refitted_site_is_seen(tmp_path):
    class Failing(Gaussian):
        def predict(self, rows, return_std=False):
            raise OSError("can't open " + os.fsdecode(b"caf\xe9.bin"))

    joblib.dump(SGDRegressor(), tmp_path / "m.joblib")
    with LocalSwarm({"s00": tmp_path / "m.joblib", "odd": tmp_path / "m.joblib"}, quorum=1, rule="poe") as swarm:
        with pytest.raises(InputError, match="not been fitted"):
            swarm.predict(X)
        for name, model in {"s00": MODELS["s00"], "odd": Failing(0)}.items():
            (tmp_path / "m.joblib").write_bytes(cloudpickle.dumps(model))
            swarm.restart(name)
        for via in swarm.pids:
            check(result := swarm.predict(X, via=via), ["odd"])
            assert "can't open caf" in result.missing["odd"]
