"""A repeated job travels as a header and its rows, and is held to all that a first one is."""

import logging
from dataclasses import replace

import numpy as np
import pytest
from test_simulation import JOB, X, overhear, started, voters

from peerfuse.agents.config.settings import AskerLimits
from peerfuse.agents.protocol.links.link import PROTOCOL_VERSION
from peerfuse.agents.protocol.messages import Repeat, Start
from peerfuse.agents.protocol.node import quick
from peerfuse.agents.protocol.questions import FaultCommand, Faults
from peerfuse.agents.simulation.sites import line_site, line_swarm
from peerfuse.fusion.runtime.packing import open_parcel
from peerfuse.jobs.predict.job import PREDICT
from peerfuse.jobs.predict.options import Fusion, PredictOptions
from peerfuse.tables.rows import Rows

EVERYONE = ["a000", "a001", "a002", "a003", "a004"]


@pytest.fixture(autouse=True)
def quiet(caplog):
    caplog.set_level(logging.CRITICAL, "peerfuse")


@pytest.fixture
def quick_parts(monkeypatch):
    """The site of each part that is run the quick way."""
    names, begin = [], quick.QuickAttempt.__init__
    monkeypatch.setattr(
        quick.QuickAttempt,
        "__init__",
        lambda self, ready, *rest: names.append(ready.seat.name) or begin(self, ready, *rest),
    )
    return names


@pytest.fixture
def sim():
    running = started(5)
    voters(running, small=True)
    return running


def fusion(sim, options=JOB, **how):
    answer = sim.ask(PREDICT, options, **{"small": True} | how)
    assert answer.problem is None
    return open_parcel(answer.outcome, Fusion)


def test_a_repeat_has_no_plan_and_no_options_but_the_rows(sim, quick_parts):
    heard = overhear(sim, (Start, Repeat))
    assert voters(sim, small=True) == EVERYONE
    assert [bytes(message.options) for _, _, message in heard] == [X.tobytes()] * 4
    assert sorted(quick_parts) == EVERYONE


@pytest.mark.parametrize("rule", ["poe", "gpoe", "support", "adaptive"])
def test_the_quick_way_gives_the_bytes_of_the_full_one(rule, quick_parts):
    sim = line_swarm(5, 0, "model and rows")
    for name in EVERYONE:
        sim.start(name)
    sim.run(1.5)
    for x in ([-1.0, -2.5], [-3.0, -1.5], [2.0, -4.0], [np.nan, 1e300]):  # a001 refuses 2
        options = PredictOptions(rows=Rows.of(np.array(x)[:, None]), rule=rule)
        small, bulk = (sim.ask(PREDICT, options, small=small) for small in (True, False))
        assert (small.problem, small.outcome is None) == (bulk.problem, bulk.outcome is None)
        assert small.problem or small.outcome.tobytes() == bulk.outcome.tobytes()
        assert small.problem or small.report.cost[:4] == bulk.report.cost[:4]
    assert len(quick_parts) == 3 * 5


def test_each_shared_repeat_has_a_job_id_of_its_own(sim, quick_parts):
    attempts = []
    for _ in range(5):
        alone, *shared = [sim.submit("asker", PREDICT, JOB, small=True) for _ in range(3)]
        sim.run(1)
        attempts += [alone.answer.report.attempt, *{each.answer.report.attempt for each in shared}]
    assert len(quick_parts) > 5 * 5
    assert len(set(attempts)) == len(attempts) == 10


def test_rows_of_another_shape_are_prepared_once_they_come_again(sim, quick_parts):
    one_row = PredictOptions(rows=Rows.of(X[:1, None]), rule="poe")
    means = [fusion(sim, one_row).said.mean for _ in range(3)]
    assert len(quick_parts) == 5
    assert means == [fusion(sim).said.mean[0]] * 3


def test_a_reloaded_model_votes_in_the_very_next_job(sim):
    before = fusion(sim).said.mean
    sim.reload("a003", line_site("a003", version=70))
    assert (fusion(sim).said.mean != before).all()


@pytest.mark.parametrize("revoked", ["deleted", "narrowed", "not allowed"])
def test_a_revoked_asker_gets_no_further_vote(sim, revoked):
    fusion(sim)
    site = sim.sites["a003"]
    if revoked == "deleted":
        sim.own_rosters["a003"] = replace(sim.roster, askers={})
    elif revoked == "narrowed":
        sim.limits["a003"] = {"asker": AskerLimits(allow=["status"])}
    sim.reload("a003", replace(site, allow=frozenset(["describe"])) if revoked == "not allowed" else site)
    for _ in range(3):
        assert list(fusion(sim).abstentions) == ["a003"]


def test_a_rate_limit_counts_every_repeat(sim):
    sim.reload("a003", replace(sim.sites["a003"], rows_per_minute=3 * len(X)))
    assert [len(fusion(sim).abstentions) for _ in range(5)] == [0, 0, 0, 1, 1]


def test_every_repeat_is_audited_before_its_term_leaves(sim, quick_parts):
    events = []

    class Observer:
        def audit(self, audit):
            events.append((audit.asker, audit.job, audit.rows, audit.outcome))

    sim.nodes["a004"]._observer = Observer()
    sim.on_frame = lambda sender, _, frame: sender == "a004" and len(frame) > 100 and events.append("term")
    fusion(sim)
    assert "a004" in quick_parts
    assert events == [("asker", "predict", 2, None), ("asker", "predict", 2, "ok"), "term"]


def test_a_member_that_has_forgotten_is_sent_the_whole_job(sim):
    sim.nodes["a004"]._kept.clear()
    assert voters(sim, small=True) == EVERYONE


def test_a_fault_that_waits_for_the_next_job_meets_a_repeat(sim):
    fusion(sim)
    sim.nodes["a004"].player.obey(FaultCommand(faults=Faults(process="kill"), step=1))
    assert voters(sim, small=True) == EVERYONE[:-1]


def test_a_model_that_stalls_in_a_repeat_loses_only_its_vote(sim, quick_parts):
    sim.model_seconds["a004"] = 2 * sim.roster.model_timeout
    assert list(fusion(sim).abstentions) == ["a004"]
    assert "a004" in quick_parts


def test_all_links_speak_today_s_version(sim):
    assert {link.version for node in sim.nodes.values() for link in node.mesh.links.values()} == {PROTOCOL_VERSION}
