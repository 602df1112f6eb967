"""The real protocol code on virtual time."""

import logging
import random
import re
from dataclasses import replace

import numpy as np
import pytest

from peerfuse._features import built_in
from peerfuse.agents.protocol.asker import Asker
from peerfuse.agents.protocol.codec import decode, encode
from peerfuse.agents.protocol.links.link import HEADER, WHOLE
from peerfuse.agents.protocol.messages import Problem, Start, Term
from peerfuse.agents.protocol.node.node import Node
from peerfuse.agents.protocol.node.opener import Opener
from peerfuse.agents.protocol.questions import Faults
from peerfuse.agents.simulation.errand import Scene
from peerfuse.agents.simulation.sites import Line, line_site, line_swarm
from peerfuse.fusion.runtime import sums
from peerfuse.fusion.runtime.packing import open_parcel
from peerfuse.jobs.predict import share as sharing
from peerfuse.jobs.predict.errands import predicting
from peerfuse.jobs.predict.job import PREDICT
from peerfuse.jobs.predict.options import Fusion, PredictOptions
from peerfuse.jobs.train.job import TRAIN_START
from peerfuse.jobs.train.stages import Recipe, StartOptions
from peerfuse.launcher.simulate.trial import KINDS, Trial, Violation, check_answer
from peerfuse.tables.rows import Rows
from peerfuse.topology import summation

X = np.array([-1.0, -2.5])
JOB = PredictOptions(rows=Rows.of(X[:, None]), rule="poe")


@pytest.fixture(autouse=True)
def quiet(caplog):
    caplog.set_level(logging.CRITICAL, "peerfuse")


def started(count, **settings):
    sim = line_swarm(count, 0, **settings)
    for name in sim.roster.agents:
        sim.start(name)
    sim.run(1.5)
    return sim


def voters(sim, **how):
    return sorted(check_answer(predicting(X, "poe"), sim.ask(PREDICT, JOB, **how), sim.roster)[0])


def is_found(violation):
    """Whether some trial ends with a message like this."""
    for seed in range(200):
        try:
            Trial(seed, 5).run()
        except Violation as found:
            if re.search(violation, str(found)):
                return True
    return False


def overhear(sim, kind):
    heard = []

    def listen(sender, to, frame):
        if HEADER.unpack_from(frame)[2] == WHOLE and isinstance(message := decode(frame[HEADER.size :]), kind):
            heard.append((sender, to, message))

    sim.on_frame = listen
    return heard


@pytest.mark.parametrize("first", [0, *(pytest.param(first, marks=pytest.mark.slow) for first in range(25, 250, 25))])
def test_random_faults_give_no_wrong_answer_and_no_hang(first):
    answers = 0
    for seed in range(first, first + 25):
        trial = Trial(seed, 50)
        trial.run()
        answers += trial.answers.total()
    assert answers > 50


def test_training_in_which_every_model_times_out_is_refused_for_want_of_a_quorum():
    sim = line_swarm(1, 0, "rows to train on", model_timeout=1.0)
    sim.start("a000")
    sim.run(1.5)
    sim.model_seconds["a000"] = 5
    assert sim.ask(TRAIN_START, StartOptions(recipe=Recipe(scheme="ring"))).problem.kind == "quorum"


def test_a_seed_replays_exactly():
    first, second = Trial(7, 50), Trial(7, 50)
    first.run(), second.run()
    assert (first.story, first.sim.steps) == (second.story, second.sim.steps)


def test_a_planted_double_count_is_caught(monkeypatch):
    """Eq. 11 without its "other": a neighbour's own term is sent back to it."""
    monkeypatch.setattr(summation, "message", lambda own, heard, to, add: add([own, *heard.values()]))
    assert is_found(r"seed \d+.*wrong answer")


def test_a_planted_needless_refusal_is_caught(monkeypatch):
    """An opener that gives up as soon as any attempt is dropped."""
    aborted = Opener.aborted
    giving_up = Problem("quorum", "somebody left")
    monkeypatch.setattr(
        Opener, "aborted", lambda self, abort, now: aborted(self, abort._replace(problem=giving_up), now)
    )
    assert is_found(r"don't justify.*somebody left")


def test_the_trials_draw_every_kind_of_job():
    roster, draws = line_swarm(3, 0).roster, random.Random(0)
    assert {kind.draw(draws, roster).job.name for kind in KINDS for _ in range(20)} == {
        "survey",
        *(job.name for job in built_in().jobs()),
    }


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: f"{kind.draw.__name__} with {kind.holding}")
def test_each_errand_s_check_passes_the_right_answer_and_only_that(kind, tmp_path):
    sim = line_swarm(4, 0, kind.holding)
    for name, site in sim.sites.items():
        sim.sites[name] = replace(site, state_dir=tmp_path)
        sim.start(name)
    sim.run(0.5)
    errand = kind.draw(random.Random(0), sim.roster)
    answer = sim.ask(errand.job, errand.options, masked=errand.job.masks_for(errand.options).stance == "required")
    took_part, verdict = check_answer(errand, answer, sim.roster)
    assert len(took_part) == 4 and not verdict.refusal

    if errand.job.name not in ("visit", "train finish"):  # these don't say who took part
        three = {name: Line(number) for number, name in enumerate(took_part[:3])}
        assert not errand.check(open_parcel(answer.outcome, errand.job.outcome), Scene(sim.roster, three)).right


def swap_the_shares(monkeypatch):
    swapped = PREDICT.sharing._replace(divide=lambda *args: sharing.divide(*args)[::-1])
    monkeypatch.setitem(vars(PREDICT), "sharing", swapped)


def ignore_cancelling(monkeypatch):
    monkeypatch.setattr(Asker, "cancel", lambda *_: None)


def ignore_within(monkeypatch):
    accept = Opener.accept
    monkeypatch.setattr(
        Opener, "accept", lambda self, asker, ask, *rest: accept(self, asker, ask._replace(within=None), *rest)
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("plant", "found"),
    [
        (swap_the_shares, "wrong answer to predict"),
        (ignore_cancelling, "after it was cancelled"),
        (ignore_within, "`within` of 0.3 s took"),
    ],
)
def test_a_fault_planted_in_sharing_cancelling_or_within_is_caught(plant, found, monkeypatch):
    plant(monkeypatch)
    assert is_found(found)


def test_a_planted_hang_is_caught(monkeypatch):
    monkeypatch.setattr(Node, "_drop_broken", lambda self: self.mesh.broken.clear())
    assert is_found(r"out of time|hangs")


@pytest.mark.parametrize("schedule", ["once", "rounds"])
@pytest.mark.parametrize("topology", ["line", "star", "ring", {"kind": "random", "degree": 3, "seed": 2}], ids=str)
def test_whoever_gets_the_total_has_the_closed_form_and_the_report_is_true(topology, schedule, monkeypatch):
    totals, decode_total = [], sums.decode
    monkeypatch.setattr(sums, "decode", lambda total, holds: totals.append(total) or decode_total(total, holds))
    for count in (1, 2, 3, 7, 20):
        sim = started(count, topology=topology)
        assert len(voters(sim)) == count
        sim.run(0.5)
        totals.clear()
        heard = overhear(sim, Term)
        answer = sim.ask(PREDICT, JOB, schedule=schedule)
        sim.run(1)
        said, cost = open_parcel(answer.outcome, Fusion).said, answer.report.cost
        assert len(totals) == (count if schedule == "rounds" else 1)
        for precision, weighted in totals:
            np.testing.assert_allclose([weighted / precision, precision**-0.5], [said.mean, said.std], 1e-9)
        assert (cost.sums, cost.queries) == (1, 2 * count)
        assert len(heard) == cost.messages // (1 if schedule == "rounds" else 2)  # the last total doesn't go back
        assert cost.bytes == sum(term.values.nbytes for _, _, term in heard) + X.nbytes * (count - 1)


@pytest.mark.parametrize("masked", [False, True])
def test_no_member_holds_an_attempt_once_a_prediction_is_answered(masked):
    sim = started(10, masked=masked)
    for _ in range(3):
        assert len(voters(sim)) == 10
        assert not any(node.attempts for node in sim.nodes.values())


@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_losing_any_one_agent_in_mid_job_costs_one_time_out_at_most(fault):
    for victim in range(10):
        sim, name = started(10), f"a{victim:03}"
        voters(sim)
        began = sim.now
        sim.at(sim.now + 0.004, lambda sim=sim, name=name: getattr(sim, fault)(name))
        assert set(sim.roster.agents) - set(voters(sim)) <= {name}
        assert sim.now - began < (sim.roster.peer_timeout if fault == "freeze" else 0) + 1


def test_one_way_loss_is_routed_around():
    sim = started(10)
    report = sim.ask(PREDICT, JOB).report
    parent, child = report.edges[0]
    sim.nodes[parent].player.inject(Faults(mute_to=(child,)))
    assert len(voters(sim)) == 10


def test_on_a_line_the_part_that_holds_a_quorum_answers():
    sim = started(7, topology="line")
    sim.kill("a002")
    assert voters(sim) == ["a003", "a004", "a005", "a006"]
    assert sim.ask(PREDICT, JOB, via="a000").problem.kind == "quorum"


def test_a_slow_model_is_not_dead_and_a_stuck_one_still_relays():
    sim = started(5, topology="line", peer_timeout=1.0, model_timeout=10.0)
    sim.model_seconds["a002"] = 8
    assert len(voters(sim)) == 5
    sim.model_seconds["a002"] = 1000
    assert "model_timeout" in open_parcel(sim.ask(PREDICT, JOB).outcome, Fusion).abstentions["a002"].why
    began = sim.now
    assert voters(sim, small=True) == ["a000", "a001", "a003", "a004"] and sim.now - began < 1


@pytest.mark.parametrize("reloaded_after", [1, 20])
def test_a_stuck_model_s_successor_votes_whenever_it_is_loaded(reloaded_after):
    sim = started(3, model_timeout=10.0)
    voters(sim)
    sim.model_seconds["a001"] = 1e6
    sim.submit("asker0", PREDICT, JOB)
    sim.run(reloaded_after)
    sim.model_seconds.clear()
    sim.reload("a001", line_site("a001"))
    for _ in range(2):
        assert len(voters(sim)) == 3
        sim.run(20)


def test_a_job_ends_at_its_deadline():
    sim = started(3, deadline=4.0)
    sim.model_seconds["a001"] = 30
    assert sim.ask(PREDICT, JOB).problem.kind == "time"
    sim.run(2)
    assert not any(node.attempts for node in sim.nodes.values())


def test_idle_traffic_and_links_do_not_grow_with_the_swarm():
    for count in (10, 80):
        sim = started(count)
        sim.kill("a003")
        sim.run(10)
        frames = []
        sim.on_frame = lambda *frame, frames=frames: frames.append(frame)
        sim.run(10)
        assert len(frames) / 10 / count < 6
        assert max(len(node.mesh.links) for node in sim.nodes.values()) <= 8


def test_what_a_leaf_sends_under_masks_is_noise_and_never_the_same_twice():
    sim = started(4, topology="line", masked=True)
    voters(sim)
    x = np.linspace(-9, -1, 400)
    job, sent = PredictOptions(rows=Rows.of(x[:, None]), rule="poe"), []
    for restart in (False, False, True):
        for name in list(sim.nodes) if restart else ():
            sim.kill(name)
            sim.start(name, clock_error=-sim.now)  # the same epochs and attempt numbers as in the first run
        sim.run(1.5)
        heard = overhear(sim, Term)
        check_answer(predicting(x, "poe"), sim.ask(PREDICT, job), sim.roster)
        sent.append([term.values for sender, _, term in heard if sender == "a000"][-1])
    truth = Line(0).predict(x[:, None])[0]
    for digits in sent:
        assert abs(np.corrcoef(sums.decode(digits, sums.REALS)[1], truth)[0, 1]) < 0.2
        assert abs(np.unpackbits(digits.view(np.uint8)).mean() - 0.5) < 0.01
    assert not (sent[0] == sent[1]).any() and not (sent[0] == sent[2]).any()


def test_a_replayed_attempt_is_refused():
    sim = started(3, topology="line", masked=True)
    heard = overhear(sim, Start)
    voters(sim)
    sim.run(0.5)
    sender, to, start = heard[-1]
    terms = overhear(sim, Term)
    sim.nodes[sender].mesh.send(to, encode(start), sim.now)
    sim.settle(sender)
    sim.run(1)
    assert start.attempt not in [term.attempt for _, _, term in terms] and len(voters(sim)) == 3
