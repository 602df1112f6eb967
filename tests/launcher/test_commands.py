import asyncio
import io
import json
import shutil
import socket
import subprocess

import joblib
import numpy as np
import pandas as pd
import pytest
from helpers import COMMAND, ROOT, alive, cli, regression_table, wait_for
from sklearn.datasets import load_iris
from sklearn.linear_model import Ridge

import peerfuse


def table(done):
    return pd.read_csv(io.StringIO(done.stdout), dtype={"id": str})


@pytest.fixture(scope="module")
def up(trial_swarm, tmp_path_factory):
    folder = shutil.copytree(trial_swarm, tmp_path_factory.mktemp("up") / "swarm")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with subprocess.Popen([*COMMAND, "up", folder / "swarm.toml"], **pipes) as process:
        line = process.stdout.readline()
        assert line.startswith("ready")
        yield folder
        process.terminate()
    pids = [int(word.strip("),")) for word in line.split() if word[0].isdigit()]
    assert len(pids) == 5 and process.returncode == 0
    wait_for(lambda: not any(map(alive, pids)))


@pytest.mark.slow
def test_the_demo_converges_and_beats_the_mean_site():
    demo = json.loads(cli("demo", "--json").stdout)
    assert len(set(demo["pids"].values())) == 10
    assert demo["disagreement"][-1] < 1e-3 * demo["disagreement"][0]
    assert demo["fused"] < 0.95 * np.mean(list(demo["alone"].values()))


def test_predict_from_standard_input_keeps_ids_and_every_row(up):
    rows = regression_table(3)[["c", "a", "b"]].assign(id=["007", "1.50", "x"]).astype({"a": object})
    rows.loc[1, "a"] = "twelve"
    done = cli("predict", up / "swarm.toml", "-", "--keep", "ID", input=rows.to_csv(index=False, sep=";"))
    out = table(done)
    assert list(out) == ["id", "prediction", "std", "lower", "upper", "voters", "status"]
    assert list(out.id) == ["007", "1.50", "x"] and list(out.voters) == [5, 0, 5]
    assert "using the running swarm" in done.stderr and "1 of 3 rows have no prediction" in done.stderr


async def test_async_askers_get_what_the_command_gets(up):
    rows, expected = pd.read_csv(up / "rows.csv"), table(cli("predict", up / "swarm.toml", up / "rows.csv"))
    async with peerfuse.connect_async(up / "swarm.toml") as swarm:
        results = await asyncio.gather(*(swarm.predict(rows[index::3]) for index in range(3)))
    for index, result in enumerate(results):
        np.testing.assert_allclose(result.prediction, expected.prediction[index::3], 1e-9)


def test_evaluate_agrees_with_the_models_and_writes_a_page_that_loads_nothing(up, tmp_path):
    done = cli("evaluate", up / "swarm.toml", up / "labelled.csv", "--json", "--report", tmp_path / "r.html")
    summary, data = json.loads(done.stdout), pd.read_csv(up / "labelled.csv")
    each = np.array([joblib.load(up / f"site{i}/model.joblib").predict(data.drop(columns="y")) for i in range(5)])
    errors = np.sqrt(np.mean((each - data.y.to_numpy()) ** 2, axis=1))
    np.testing.assert_allclose([scores["error"] for scores in summary["sites"].values()], errors)
    assert summary["plain_average"]["error"] == pytest.approx(np.sqrt(np.mean((each.mean(axis=0) - data.y) ** 2)))
    assert summary["fusion"]["error"] < errors.min() and summary["plain_average"]["gain"][1] > 0
    assert sum(summary["vote"]["overall"].values()) == pytest.approx(1)
    page = (tmp_path / "r.html").read_text()
    assert page.count("<img") == 5 and "http://" not in page and "<script" not in page


def test_calibration_sets_the_coverage_and_notices_changes(up, tmp_path):
    cli("calibrate", up / "swarm.toml", up / "labelled.csv", "-o", tmp_path / "c.json")
    test = regression_table(4000, 5)
    folder = shutil.copytree(up, tmp_path / "changed")
    with peerfuse.connect(up / "swarm.toml") as swarm:
        for coverage in (0.5, 0.9):
            result = swarm.predict(test, calibration=tmp_path / "c.json", coverage=coverage)
            assert np.mean((result.lower < test.y) & (test.y < result.upper)) == pytest.approx(coverage, abs=0.06)
    joblib.dump(Ridge().fit(test.drop(columns="y"), test.y), folder / "site1/model.joblib")
    with peerfuse.LocalSwarm(folder / "swarm.toml") as swarm, pytest.warns(peerfuse.PeerfuseWarning) as caught:
        swarm.kill("site2")
        swarm.predict(test[:5], calibration=tmp_path / "c.json")
    assert [str(warning.message)[:34] for warning in caught if warning.category is not ResourceWarning] == [
        "the model of site site1 has change",
        "site site2 was calibrated but did ",
    ]


@pytest.mark.slow
def test_with_no_labelled_file_the_sites_score_and_calibrate_the_swarm(up, tmp_path):
    swarm = up / "swarm.toml"
    done = cli("evaluate", swarm, "--at-sites", swarm, "--metric", "MAE", "--json", "--report", tmp_path / "r.html")
    holdout = pd.read_csv(up / "site3/holdout.csv")
    misses = joblib.load(up / "site3/model.joblib").predict(holdout.drop(columns="y")) - holdout.y
    site = json.loads(done.stdout)["sites"]["site3"]
    assert (site["own"], site["alone"]["mae"]) == pytest.approx((np.sqrt(np.mean(misses**2)), misses.abs().mean()))
    assert "site3" in (tmp_path / "r.html").read_text()

    assert "went to every site" in cli("calibrate", swarm, "--at-sites", "-o", tmp_path / "c.json").stderr
    test = regression_table(2000, 5)
    with peerfuse.connect(swarm) as running:
        result = running.predict(test, calibration=tmp_path / "c.json")
        assert running.as_estimator().score(test.drop(columns="y"), test.y) > 0.9
    assert np.mean((result.lower < test.y) & (test.y < result.upper)) == pytest.approx(0.9, abs=0.06)


@pytest.mark.slow
def test_classifiers_from_split_to_label_sets(tmp_path):
    iris = load_iris(as_frame=True)
    data = pd.concat([iris.data.assign(kind=iris.target_names[iris.target])] * 4)
    data.assign(kind=data.kind.replace("setosa", "<b>setosa")).to_excel(tmp_path / "t.xlsx", index=False)
    cli("split", "t.xlsx", "--target", "Kind", "-o", "s", "--sites", 3, cwd=tmp_path)
    cli("calibrate", "s/swarm.toml", "s/calibration.csv", "-o", "c.json", cwd=tmp_path)
    done = cli(
        "evaluate",
        "s/swarm.toml",
        "s/labelled.csv",
        "--calibration",
        "c.json",
        "--json",
        "--report",
        "r.html",
        cwd=tmp_path,
    )
    fusion = json.loads(done.stdout)["fusion"]
    assert fusion["accuracy"] > 0.9 and fusion["auc"] > 0.97 and fusion["coverage"] >= fusion["accuracy"]
    assert "<b>" not in (tmp_path / "r.html").read_text()


def test_status_shows_the_tree(up):
    assert "5 of 5 agents are up" in (text := cli("status", up / "swarm.toml").stdout) and "└── site" in text
    assert "already up" in cli("up", up / "swarm.toml", code=2).stderr


@pytest.mark.slow
def test_bad_input_gets_one_line_that_names_it(trial_swarm, up, tmp_path):
    rows, model = trial_swarm / "rows.csv", trial_swarm / "site0/model.joblib"
    (tmp_path / "broken.joblib").write_text("not a model")
    regression_table(2)[["a", "c"]].to_csv(tmp_path / "short.csv", index=False)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        swarms = {
            "north: there is no model file": '[agents.north]\nmodel = "gone.joblib"',
            "north: the model broken.joblib won't load": '[agents.north]\nmodel = "broken.joblib"',
            "disconnected": f'topology = []\n[agents.a]\nmodel = "{model}"\n[agents.b]\nmodel = "{model}"',
            "north: can't listen": f'[agents.north]\nmodel = "{model}"\naddress = "127.0.0.1:{taken.getsockname()[1]}"',
        }
        cases = {
            "nowhere.csv": (up / "swarm.toml", "nowhere.csv"),
            "needs the column 'b'": (up / "swarm.toml", "short.csv"),
        }
        for index, (complaint, text) in enumerate(swarms.items()):
            (tmp_path / f"{index}.toml").write_text(text)
            cases[complaint] = f"{index}.toml", rows
        for complaint, args in cases.items():
            lines = cli("predict", *args, "-o", "out.csv", code=2, cwd=tmp_path).stderr.splitlines()
            assert [line for line in lines if not line.startswith("using")] == [lines[-1]] and complaint in lines[-1]
    assert not (tmp_path / "out.csv").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    "scenario", [*sorted((ROOT / "examples/scenarios").iterdir()), None], ids=lambda path: path and path.stem
)
def test_chaos_finds_every_answer_right(scenario, trial_swarm, tmp_path):
    folder = shutil.copytree(trial_swarm, tmp_path / "swarm")
    (folder / "swarm.toml").write_text("peer_timeout = 1\n" + (folder / "swarm.toml").read_text())
    how = ["--scenario", scenario] if scenario else ["--seed", 3]
    summary = json.loads(
        cli("chaos", folder / "swarm.toml", folder / "rows.csv", "--json", "--seconds", 6, *how).stdout
    )
    assert summary["right"] > 0 and summary["timeline"]
    assert summary["wrong"] == summary["hangs"] == summary["leftover_processes"] == 0


@pytest.mark.slow
def test_chaos_fails_when_answers_are_wrong(tmp_path):
    (tmp_path / "fickle.py").write_text(
        "import os\nclass Model:\n    def predict(self, rows, return_std=False): "
        "return rows.a + os.getpid(), 1 + rows.a**2"
    )
    (tmp_path / "s.toml").write_text('[agents.a]\nmodel = "fickle:Model"')
    (tmp_path / "rows.csv").write_text("a,b\n1,2\n")
    assert "wrong = " in cli("chaos", "s.toml", "rows.csv", "--seconds", 1, code=1, cwd=tmp_path).stderr
