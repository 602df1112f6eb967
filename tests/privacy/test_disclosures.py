"""A site's record of what has left it, and the report."""

import json
import shutil
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import pandas as pd
import pytest
from helpers import FORMATS, regression_table, wait_for
from organisations import Organisations, X
from privately import public_of, seed_the_noise
from typer.testing import CliRunner

from peerfuse import InputError, NoQuorum
from peerfuse.agents.config.setup import Setup
from peerfuse.agents.process import disclosures
from peerfuse.agents.process.disclosures import Disclosure, Record, read_record
from peerfuse.agents.process.recorder import Recorder
from peerfuse.agents.simulation.sites import line_swarm
from peerfuse.fusion.runtime.packing import open_parcel
from peerfuse.jobs.distill.private.job import RELEASE
from peerfuse.jobs.distill.private.public import Knowledge
from peerfuse.jobs.distill.private.requests import ReleaseOptions
from peerfuse.jobs.predict.job import PREDICT
from peerfuse.jobs.predict.options import PredictOptions
from peerfuse.launcher.cli.main import app
from peerfuse.tables.rows import Rows

VOTES = Disclosure("app", "predict", "its vote", rows=3)
NOON = 1_798_545_600  # 2026-12-29


@pytest.fixture
def clock(monkeypatch):
    now = SimpleNamespace(time=lambda: now.seconds, seconds=NOON)
    monkeypatch.setattr(disclosures, "time", now)
    return now


@pytest.fixture
def record(tmp_path, clock):
    (tmp_path / "north.toml").write_text('model = "model.joblib"\n')
    record = Record(tmp_path / "state/disclosures-north.jsonl")
    yield record
    record.close()


def report(site, *flags):
    result = CliRunner().invoke(app, ["disclosures", "--site", *map(str, (site, *flags))], catch_exceptions=False)
    return json.loads(result.stdout)["disclosures"] if "--json" in flags else result.output


def test_a_busy_hour_takes_one_line_which_is_always_up_to_date(record):
    record.enter(VOTES)
    size = record.path.stat().st_size
    for _ in range(9_999):
        record.enter(VOTES)
    (line,), _ = read_record(record.path)
    assert (line.jobs, line.rows) == (10_000, 30_000)
    assert record.path.stat().st_size == size


@pytest.mark.parametrize("later", [0, 3600])
def test_an_attempt_that_says_more_is_charged_once(record, clock, later):
    first = Disclosure("app", "release", "noisy sums", "a run", epsilon=1.0)
    record.enter(first)
    clock.seconds += later
    record.enter(first._replace(what="more"), instead_of=first)
    lines, _ = read_record(record.path)
    assert sum(line.epsilon for line in lines) == 1
    assert lines[-1].what == "more"


def test_a_line_that_a_power_cut_tore_costs_no_other(record, tmp_path):
    record.enter(VOTES)
    record.close()
    record.path.write_bytes(record.path.read_bytes() + b'{"version": 1, "fir')
    record.enter(VOTES._replace(asker="next"))
    assert [day["asker"] for day in report(tmp_path / "north.toml", "--json")] == ["app", "next"]
    assert "1 lines" in report(tmp_path / "north.toml")


def test_the_report_adds_up_each_day_and_keeps_text_as_text(record, clock, tmp_path):
    study = Disclosure("=cmd()", "study", "sums", "<script>", own_rows=77)
    for hours in (0, 1, 24):
        clock.seconds = NOON + 3600 * hours
        record.enter(study)
    site = tmp_path / "north.toml"
    assert [(day["day"], day["jobs"], day["own_rows"]) for day in report(site, "--json")] == [
        ("2026-12-29", 2, 77),
        ("2026-12-30", 1, 77),
    ]
    assert len(report(site, "--since", "2026-12-30", "--json")) == 1
    assert "nothing" in report(site, "--since", "2027-01-01")

    report(site, "-o", tmp_path / "report.html")
    assert "<script>" not in (tmp_path / "report.html").read_text()
    report(site, "-o", tmp_path / "report.csv")
    assert not pd.read_csv(tmp_path / "report.csv").asker[0].startswith("=")


def test_a_site_with_no_record_is_told_where_it_was_looked_for(record, tmp_path):
    with pytest.raises(InputError, match="has no record of disclosures"):
        report(tmp_path / "north.toml")


def test_a_record_of_version_1_opens(record, tmp_path):
    shutil.copytree(FORMATS / "site-state", tmp_path / "state")
    assert [(day["job"], day["epsilon"]) for day in report(tmp_path / "north.toml", "--json")] == [
        ("predict", 0),
        ("release", 1),
    ]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::peerfuse.PeerfuseWarning")
def test_the_record_agrees_with_the_log_and_outlasts_a_kill(tmp_path):
    allow = ["predict", "share_holdout"]
    with Organisations(tmp_path, target="y") as swarm:
        for name in ("north", "south"):
            swarm.enrol(name, version=2, target="y", allow=allow, holdout_data="holdout.csv")
            regression_table(77).drop(columns="c").to_csv(tmp_path / name / "holdout.csv", index=False)
        swarm.publish("north", "south")
        swarm.start("north", "south")
        with swarm.connect() as asker:
            wait_for(lambda: len(asker.status()["up"]) == 2)
            asker.evaluate()
            with pytest.raises(NoQuorum):
                asker.describe()
            for _ in range(20):
                asker.predict(X)

        def ends():
            return [line for line in swarm.log_lines("north") if "outcome" in line]

        wait_for(lambda: sum(line["job"] == "predict" for line in ends()) == 20)
        swarm.kill("north")

    days = report(tmp_path / "north/site.toml", "--json")
    recorded = Counter()
    for day in days:
        recorded[day["asker"], day["job"]] += day["jobs"]
    assert recorded == Counter((line["asker"], line["job"]) for line in ends())
    assert sum(day["rows"] for day in days if day["job"] == "predict") == 20 * len(X)
    assert {day["what"] for day in days if day["job"] == "describe"} == {"nothing: it was refused"}

    (shared,) = [day for day in days if "inputs of its holdout" in day["what"]]
    assert (shared["jobs"], shared["own_rows"]) == (1, 77)
    at_sites = [(line["outcome"], line.get("own_rows", 0)) for line in ends() if line["job"] == "evaluate at a site"]
    assert sorted(at_sites) == [("ok", 0), ("ok", 77)]
    assert next(line for line in swarm.log_lines("north") if "policy" in line)["policy"]["allow"] == ", ".join(allow)


def recording_swarm(tmp_path, holding="model"):
    swarm = line_swarm(3, 0, holding)
    for name in swarm.sites:
        swarm.sites[name] = replace(swarm.sites[name], state_dir=tmp_path)
        swarm.start(name)
        recorder = swarm.nodes[name]._observer = Recorder()
        recorder.adopt(Setup(swarm.sites[name], swarm.roster, None, None, records="always"))
    swarm.run(2)
    return swarm


def test_a_site_that_cannot_record_a_job_takes_no_part_in_it(tmp_path):
    swarm = recording_swarm(tmp_path)
    swarm.nodes["a001"]._observer._record = Record(tmp_path)  # a folder, which can't be written to
    answer = swarm.ask(PREDICT, PredictOptions(rows=Rows.of([[0.5]])))
    assert "can't write its record" in open_parcel(answer.outcome, PREDICT.outcome).abstentions["a001"].why


def test_a_private_run_is_recorded_with_its_epsilon_once(monkeypatch, tmp_path):
    pytest.importorskip("opendp")
    seed_the_noise(monkeypatch)
    swarm, public = (
        recording_swarm(tmp_path, "model and rows"),
        public_of(Knowledge({"0": [-5, 0]}, target_range=(-9, 9))),
    )
    for _ in range(3):
        swarm.ask(RELEASE, ReleaseOptions(run="a" * 32, epsilon=0.5, delta=1e-6, shares=1, public=public), masked=True)
    (line,) = [line for line in read_record(tmp_path / "disclosures-a001.jsonl")[0] if line.job == "release"]
    assert (line.asker, line.jobs, line.own_rows) == ("asker", 3, 12)
    assert line.epsilon == pytest.approx(0.5, 1e-4)
