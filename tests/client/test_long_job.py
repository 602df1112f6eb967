"""Long work across an outage, the death of its asker, and a change of a site's data."""

import os
import signal
import threading
from dataclasses import replace

import numpy as np
import pytest
from helpers import FORMATS, regression_table, wait_for

from peerfuse import InputError, LocalSwarm, NoQuorum, PeerfuseWarning, Site
from peerfuse.client.long_work.checkpoint import Answered, Begun, Checkpoint
from peerfuse.client.long_work.long_job import LongJob
from peerfuse.experts.permissions import PERMISSIONS
from peerfuse.fusion.runtime.packing import open_parcel
from peerfuse.jobs.distill.private.boost import ROUNDS
from peerfuse.jobs.distill.private.job import Release

ROWS = regression_table(20, 9).drop(columns="y")
FOREST = {"surrogate": "forest", "use_labels": True}


class Died(Exception):
    pass


def dying_at(call):
    calls = iter(range(1, 1000))

    def progress(done, total):
        if next(calls) == call:
            raise Died

    return progress


def test_a_record_that_a_crash_cut_short_is_dropped_and_written_over(tmp_path):
    path, begun = tmp_path / "run.checkpoint", Begun(settings="s", run="r", target=None, is_paid_for=False)
    answers = [Answered(run="r", number=number, question=str(number), seconds=1) for number in range(3)]
    checkpoint = Checkpoint(path)
    for entry in (begun, *answers):
        checkpoint.add(entry)
    whole = path.read_bytes()
    for cut in range(1, 60, 7):
        path.write_bytes(whole[:-cut])
        again = Checkpoint(path)
        assert again.runs["s"].answers == answers[:2]
        again.add(answers[2])
        assert path.read_bytes() == whole


@pytest.mark.parametrize("content, words", [(b"a,b\n", "not a checkpoint"), (b"peerfuse checkpoint 2\n", "newer")])
def test_another_file_is_left_as_it_is(content, words, tmp_path):
    (path := tmp_path / "other").write_bytes(content)
    with pytest.raises(InputError, match=words):
        Checkpoint(path)
    assert path.read_bytes() == content


def test_a_checkpoint_of_version_1_opens():
    ((begun, answers),) = Checkpoint(FORMATS / "3/distill.checkpoint").runs.values()
    assert begun.is_paid_for
    assert [open_parcel(answer.outcome, Release).took_part for answer in answers] == [["a", "b", "c"]] * 2


@pytest.fixture(scope="module")
def lending(tmp_path_factory):
    folder, sites = tmp_path_factory.mktemp("long"), {}
    for seed, name in enumerate("abc"):
        regression_table(60, seed).to_csv(folder / f"{name}.csv", index=False)
        settings = {"allow": PERMISSIONS, "privacy_budget": 100, "state_dir": folder / name}
        sites[name] = Site(None, train_data=folder / f"{name}.csv", **settings)
    public = {"target": "y", "target_range": [-10, 10], "columns": {name: [-3, 3] for name in "abc"}}
    with LocalSwarm(sites, **public) as swarm:
        yield folder, swarm


def left(swarm):
    return [site["privacy_left"]["epsilon"] for site in swarm.status()["sites"].values()]


@pytest.mark.slow
def test_a_private_run_outlasts_its_asker_and_an_outage_and_pays_once(lending, tmp_path):
    pytest.importorskip("opendp")
    _, swarm = lending
    private, before = {"use_labels": True, "epsilon": 20, "checkpoint": tmp_path / "run"}, left(swarm)
    with pytest.raises(Died):
        swarm.distill(**private, progress=dying_at(5))
    with pytest.raises(InputError, match="a private run with other settings"):
        swarm.distill(**private, seed=1)

    back = threading.Timer(2, swarm.restart, ["c"])

    def lose_a_site(done, total):
        if done == 10:
            swarm.kill("c")
            back.start()

    with pytest.warns(PeerfuseWarning, match="waiting up to 120 s for c"):
        model = swarm.distill(**private, progress=lose_a_site)
    back.join()
    assert model.info["details"]["history"] == [{"last_round": ROUNDS, "took_part": list("abc"), "missing": {}}]
    assert left(swarm) == pytest.approx(np.subtract(before, 20), abs=0.01)


@pytest.mark.slow
def test_a_forest_is_resumed_as_if_nothing_had_happened_unless_the_data_changes(lending, tmp_path, monkeypatch):
    folder, swarm = lending
    ask, jobs = swarm.session.connection.ask, []
    monkeypatch.setattr(swarm.session.connection, "ask", lambda *args: jobs.append(1) or ask(*args))
    whole = swarm.distill(**FOREST)
    needed = len(jobs)
    with pytest.raises(Died):
        swarm.distill(**FOREST, checkpoint=tmp_path / "run", progress=dying_at(1))
    done = len(jobs) - needed
    resumed = swarm.distill(**FOREST, checkpoint=tmp_path / "run")
    np.testing.assert_allclose(resumed.predict(ROWS), whole.predict(ROWS), 1e-6)
    assert len(jobs) - needed - done < needed

    def data_of_b():
        return swarm.status()["sites"]["b"]["data_fingerprint"]

    old = data_of_b()

    def reload_b(done, total):
        if data_of_b() == old:
            regression_table(60, 7).to_csv(folder / "b.csv", index=False)
            os.kill(swarm.pids["b"], signal.SIGHUP)
            wait_for(lambda: data_of_b() != old)

    with pytest.warns(PeerfuseWarning, match="the data of site b changed part-way"):
        assert swarm.distill(**FOREST, progress=reload_b).info["details"]["changed"] == {"b": "data"}
    with pytest.warns(PeerfuseWarning, match="starts afresh"), pytest.raises(Died):
        swarm.distill(**FOREST, checkpoint=tmp_path / "run", progress=dying_at(1))


@pytest.mark.slow
def test_an_outage_is_waited_for_only_until_the_deadline(lending, monkeypatch):
    _, swarm = lending
    monkeypatch.setattr(LongJob, "roster", replace(swarm.session.roster, deadline=4))
    with pytest.warns(PeerfuseWarning, match="waiting up to 4 s"), pytest.raises(NoQuorum):
        swarm.distill(**FOREST, on_estimate=lambda size: swarm.kill("c"))
    swarm.restart("c")
