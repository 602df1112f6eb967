"""Shared attempts, `within`, cancelling, windows and round trips, on virtual time."""

import logging
from dataclasses import replace

import numpy as np
import pytest

from peerfuse import Site
from peerfuse.agents.protocol.node import opener
from peerfuse.agents.protocol.questions import Faults
from peerfuse.agents.simulation.sites import Line, line_swarm
from peerfuse.experts.site import load_site
from peerfuse.fusion.runtime.packing import open_parcel
from peerfuse.fusion.survey.job import SURVEY
from peerfuse.jobs.predict.errands import predicting
from peerfuse.jobs.predict.job import PREDICT
from peerfuse.jobs.predict.options import Fusion
from peerfuse.launcher.simulate.trial import check_answer

CALLS = []


@pytest.fixture(autouse=True)
def quiet(caplog):
    caplog.set_level(logging.CRITICAL, "peerfuse")
    CALLS.clear()


class Watched(Line):
    """Notes the rows of each call, and raises on a row of 100 or more."""

    def predict(self, rows, return_std=False):
        CALLS.append(len(rows))
        if (worst := np.max(rows)) >= 100:
            raise ValueError(f"can't take {worst:g}")
        return super().predict(rows)


def started(count=3, faults=None, **settings):
    sim = line_swarm(count, 0, **settings)
    sim.sites["a001"] = load_site("a001", Site(Watched(1)))
    for name in sim.roster.agents:
        sim.start(name)
        sim.nodes[name].player.inject((faults or {}).get(name, Faults()))
    sim.run(10)
    timed(sim, [-1])
    CALLS.clear()
    return sim


def submit(sim, x, rule="poe", asker="asker", small=True, **how):
    errand = predicting(np.array(x, float), rule)
    return errand, sim.submit(asker, errand.job, errand.options, small=small, **how)


def answers(sim, jobs):
    sim.run(200, lambda: all(job.answer for _, job in jobs))
    return [check_answer(errand, job.answer, sim.roster) for errand, job in jobs]


def timed(sim, x, **how):
    began = sim.now
    ((voters, _),) = answers(sim, [submit(sim, x, **how)])
    return sim.now - began, voters


def abstentions(job):
    return {name: note.why for name, note in open_parcel(job.answer.outcome, Fusion).abstentions.items()}


def test_jobs_that_wait_together_share_a_call_unless_their_options_or_askers_differ():
    sim = started()
    sim.model_seconds["a001"] = 0.1
    jobs = [submit(sim, [-number]) for number in range(1, 13)]
    jobs += [submit(sim, [-1, -2], "gpoe"), submit(sim, [-3], "gpoe"), submit(sim, [-1] * 5, asker="asker1")]
    assert all(len(voters) == 3 for voters, _ in answers(sim, jobs))
    assert sorted(CALLS) == [1, 3, 5, 11]
    assert jobs[5][1].answer.report.cost.queries == 3


def test_a_crowd_is_served_in_two_even_shifts():
    sim = started()
    sim.model_seconds["a001"] = 0.1
    answers(sim, [submit(sim, [-number]) for number in range(1, 65)])
    assert CALLS == [1, 32, 31]


def test_the_second_shift_is_refused_as_soon_as_the_first_is():
    sim = started()
    sim.model_seconds["a001"] = 0.1
    jobs = [submit(sim, [-number]) for number in range(1, 65)]
    sim.run(0.05)
    for node in sim.nodes.values():
        node.mesh.roster = replace(node.mesh.roster, quorum=4)
    sim.run(3)
    assert [job.answer and job.answer.problem.kind for _, job in jobs[1:]] == ["quorum"] * 63


def test_one_job_s_bad_rows_never_show_in_another_s_answer():
    sim = started()
    sim.model_seconds["a001"] = 0.1
    jobs = [submit(sim, x) for x in ([-1], [-2], [111, -1], [-3], [222, -1])]
    sim.run(5)
    assert [abstentions(job) for _, job in jobs] == [
        {},
        {},
        {"a001": "the model raised ValueError: can't take 111"},
        {},
        {"a001": "the model raised ValueError: can't take 222"},
    ]
    answers(sim, [jobs[1], jobs[3]])


def test_rows_that_are_asked_again_alone_count_once_against_a_rate():
    sim = line_swarm(3, 0)
    sim.sites["a001"] = load_site("a001", Site(Watched(1), rows_per_minute=16))
    for name in sim.roster.agents:
        sim.start(name)
    sim.run(10)
    sim.model_seconds["a001"] = 0.1
    jobs = [submit(sim, [x]) for x in (-1, *range(100, 110))]
    sim.run(3)
    assert [abstentions(job)["a001"][-3:] for _, job in jobs[1:]] == [str(x) for x in range(100, 110)]
    assert len(timed(sim, [-1] * 5)[1]) == 3
    assert len(timed(sim, [-1] * 5)[1]) == 2


def test_bad_options_fail_only_their_own_job():
    sim = started()
    first, (errand, _) = submit(sim, [-1]), submit(sim, [-2])
    bad = sim.submit("asker", errand.job, errand.options.model_copy(update={"coverage": 7}), small=True)
    answers(sim, [first, submit(sim, [-3])])
    sim.run(1)
    assert "coverage" in bad.answer.problem.message


def test_past_the_queue_s_limit_jobs_wait(monkeypatch):
    monkeypatch.setattr(opener, "MAX_WAITING", 5)
    sim = started()
    assert len(answers(sim, [submit(sim, [-1 - number / 100]) for number in range(40)])) == 40


@pytest.mark.parametrize("masked", [False, True])
def test_within_leaves_the_late_out_subject_to_quorum(masked):
    sim = started(5, masked=masked)
    sim.model_seconds["a003"] = 2
    for _ in range(3):  # also while it is still busy with the call before
        took, voters = timed(sim, [-1], within=0.2)
        assert 0.19 < took < 0.25 and voters == ["a000", "a001", "a002", "a004"]
    assert len(timed(sim, [-1])[1]) == 5
    sim.model_seconds |= {"a001": 2, "a002": 2}
    _, job = submit(sim, [-1], within=0.2, via="a000")
    sim.run(0.3)
    assert job.answer.problem.kind == "quorum" and "within" in job.answer.problem.names["a003"]


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("victim", ["a001", "a004"])  # a relay, and a leaf
def test_within_does_not_wait_for_an_agent_that_has_frozen(victim, masked):
    sim = started(5, masked=masked)
    sim.freeze(victim)
    (first, voters), (second, _) = timed(sim, [-1], within=0.2), timed(sim, [-1], within=0.2)
    assert first < 0.35 and second < 0.05 and victim not in voters and len(voters) == 4
    sim.thaw(victim)
    sim.run(6)
    assert len(timed(sim, [-1], within=0.2)[1]) == 5


def test_within_gives_no_quorum_at_once_if_too_many_have_frozen():
    sim = started(3)
    sim.freeze("a001"), sim.freeze("a002")
    _, job = submit(sim, [-1], within=0.2, via="a000")
    sim.run(0.6)
    assert job.answer.problem.kind == "quorum" and set(job.answer.problem.names) == {"a001", "a002"}


def test_a_cancelled_job_stops_at_every_site():
    sim = started()
    sim.model_seconds["a001"] = 1
    jobs = [submit(sim, [-1] * 3, small=False) for _ in range(5)]
    sim.run(0.1)
    for _, job in jobs:
        sim.cancel(job)
    sim.run(0.3)
    assert not any(node.attempts for node in sim.nodes.values())
    assert timed(sim, [-1])[0] < 2
    assert CALLS == [3, 1] and not any(job.answer for _, job in jobs)


def test_a_small_job_goes_ahead_of_bulk_ones_at_a_model():
    sim = started()
    sim.model_seconds["a001"] = 1
    bulk = [submit(sim, [-1] * 100, small=False) for _ in range(3)]
    sim.run(0.1)
    answers(sim, [submit(sim, [-1]), *bulk])
    assert CALLS == [100, 1, 100, 100]


SLOW_LINK = Faults(delay=0.05, bytes_per_second=1.25e6)


def test_a_slow_link_is_kept_busy_and_a_small_job_still_gets_through():
    sim = started(faults=dict.fromkeys(["a000", "a001", "a002"], SLOW_LINK))
    began, bulk = sim.now, [submit(sim, -np.ones(50_000), small=False) for _ in range(10)]
    beside = []
    while not bulk[-1][1].answer:
        beside.append(timed(sim, [-1])[0])
    terms_alone = 10 * 50_000 * 16 / SLOW_LINK.bytes_per_second
    assert sim.now - began < 1.25 * terms_alone
    assert np.median(beside) < 0.2
    assert max(beside) < 0.5
    answers(sim, bulk)


def test_a_cancelled_job_s_bytes_do_not_go_ahead_of_the_next():
    sim = started(faults={"a000": SLOW_LINK})
    _, huge = submit(sim, -np.ones(2_000_000), small=False)
    sim.run(1)
    sim.cancel(huge)
    assert timed(sim, -np.ones(10_000), small=False)[0] < 0.6


def test_a_far_site_does_not_relay_between_two_near_ones():
    sim = line_swarm(3, 0)
    sim.delays = {
        frozenset(pair): 0.15 for pair in (("a000", "a001"), ("a000", "a002"), ("a000", sim.peer_of("asker")))
    }
    sim.delays[frozenset(("a001", "a002"))] = 0.01
    for name in sim.roster.agents:
        sim.start(name)
    sim.run(6)
    for _ in range(3):
        took, _ = timed(sim, [-1])
        sim.run(2)
    assert took < 0.35
    for via in ("a001", "a002"):
        _, job = submit(sim, [-1], via=via)
        sim.run(3)
        assert {"a001", "a002"} in map(set, job.answer.report.edges)


def test_a_bulk_job_waits_for_its_ration_and_a_small_one_does_not():
    sim = started()
    sim.reload("a002", replace(sim.sites["a002"], rows_per_minute=600))
    sim.run(1)
    assert timed(sim, [-1] * 600, small=False)[0] < 1
    took, voters = timed(sim, [-1] * 300, small=False)
    assert took == pytest.approx(30, abs=1) and len(voters) == 3
    assert timed(sim, [-1] * 5)[1] == ["a000", "a001"]


def test_agents_that_are_all_short_of_processor_give_nobody_up():
    sim = started(5, peer_timeout=2.0)
    epochs = {name: [link.epoch for link in node.mesh.links.values()] for name, node in sim.nodes.items()}
    for stall in (1.0, 1.5, 2.5, 3.0, 1.5):
        for name in sim.nodes:
            sim.at(sim.now + sim.draws.random() / 10, lambda name=name: sim.freeze(name))
            sim.at(sim.now + stall + sim.draws.random() / 10, lambda name=name: sim.thaw(name))
        sim.run(stall + 0.3)
    assert epochs == {name: [link.epoch for link in node.mesh.links.values()] for name, node in sim.nodes.items()}

    sim.run(12)  # and they are as quick as ever once it has passed
    sim.freeze("a004")
    assert timed(sim, [-1])[0] < 3


@pytest.mark.parametrize("stalled", ["a000", "a001"])  # the agent asked, and another
@pytest.mark.parametrize("imported", [False, True])
def test_an_agent_that_must_load_a_slow_library_is_waited_for(monkeypatch, stalled, imported):
    monkeypatch.setitem(vars(PREDICT), "slow_import", "library")
    monkeypatch.setitem(vars(SURVEY), "slow_import", "library")
    sim = started()
    monkeypatch.setattr(sim.nodes[stalled], "_is_imported", lambda module: imported)
    sim.model_seconds[stalled] = 1
    job = submit(sim, [-1])
    sim.run(0.5)
    sim.freeze(stalled)
    sim.run(3 * sim.roster.peer_timeout)
    sim.thaw(stalled)
    ((voters, _),) = answers(sim, [job])
    assert (stalled in voters) != imported
