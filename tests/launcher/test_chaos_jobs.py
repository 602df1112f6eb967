"""`chaos --job`: every feature's jobs on real processes, by the simulator's checks. And the report."""

import json
import re
from dataclasses import replace

import pytest
from helpers import cli

from peerfuse import InputError
from peerfuse._features import built_in
from peerfuse.agents.config.settings import SwarmFile
from peerfuse.agents.simulation.sites import Line
from peerfuse.launcher.chaos import errands
from peerfuse.launcher.chaos.errands import Errands, kinds_of, stand_in_swarm
from peerfuse.launcher.chaos.report import report_page
from peerfuse.launcher.chaos.run import Chaos
from peerfuse.launcher.chaos.scenario import Plan, Scenario, random_scenario

FEATURES = [feature.name for feature in built_in() if feature.errands]
FOUR = SwarmFile(agents={name: {} for name in "abcd"}, peer_timeout=2)


def plan(seconds, *steps):
    return Plan(scenario=Scenario.model_validate({"seconds": seconds, "step": steps}), keeps_answers=True)


@pytest.fixture(scope="module")
def with_rows(tmp_path_factory):
    with stand_in_swarm(kinds_of("describe"), FOUR, tmp_path_factory.mktemp("state")) as swarm:
        yield swarm


@pytest.mark.slow
def test_every_job_is_right_before_and_after_a_kill(with_rows):
    kinds = [kind for kind in built_in().errands() if kind.holding in ("model", "model and rows")]
    caller = Errands(with_rows.session, kinds, seed=0)
    assert all(caller.ask(turn)(()).verdict.right for turn in range(len(kinds)))
    steps = {"at": 0.2, "do": "kill", "agent": "a001", "job_step": 1}, {"at": 3, "do": "restart", "agent": "a001"}
    summary = Chaos(with_rows, [caller], plan(5, *steps), print, knows_models=False).run()
    assert not summary.failures
    assert {point.voters for point in summary.answers} >= {3, 4}


@pytest.mark.slow
def test_a_wrong_outcome_is_caught_and_shown(with_rows, monkeypatch):
    monkeypatch.setattr(errands, "Line", lambda number: Line(number, version=1))
    caller = Errands(with_rows.session, kinds_of("predict")[:1], seed=0)
    summary = Chaos(with_rows, [caller], plan(0.5, {"do": "heal"}), print, knows_models=False).run()
    assert summary.wrong == summary.jobs > 0

    hostile = replace(summary, timeline=(replace(summary.timeline[0], fault="kill <b>"),))
    page = report_page(hostile, "Chaos")
    assert "failed the test (wrong" in page
    assert "kill &lt;b&gt;" in page


@pytest.mark.slow
def test_the_command_takes_a_swarm_s_shape_and_its_scenario(tmp_path):
    (tmp_path / "s.toml").write_text(
        'topology = [["n", "s"], ["s", "w"], ["w", "n"]]\n[agents]\nn = {}\ns = {}\nw = {}'
    )
    (tmp_path / "f.toml").write_text('seconds = 2\n[[step]]\nat = 0.5\ndo = "kill"\nagent = "w"')
    done = cli("chaos", "s.toml", "--job", "train", "--scenario", "f.toml", "-o", "r.html", "--json", cwd=tmp_path)
    summary = json.loads(done.stdout)
    assert [entry["fault"] for entry in summary["timeline"]] == ["kill a002"]
    assert len(summary["right_by_job"]) == len(kinds_of("train"))
    assert re.search(r"<img .*<td>kill a002</td>", (tmp_path / "r.html").read_text(), re.DOTALL)


def test_an_unknown_job_is_told_the_choices():
    with pytest.raises(InputError, match=", ".join(FEATURES)):
        kinds_of("everything")


def test_drawn_faults_strike_only_what_can_take_them():
    actions = ["kill", "disconnect", "nan_model"]
    steps = random_scenario(["a", "b"], ["a", "hub", "gateway"], actions, 300, 1, seed=0).step
    struck = {do: {step.agent for step in steps if step.do == do} for do in actions}
    assert struck == {"kill": {"a", "hub", "gateway"}, "disconnect": {"a", "hub", "gateway"}, "nan_model": {"a", "b"}}
