"""A swarm file that lists several targets, through each command."""

import io
import json

import joblib
import numpy as np
import pandas as pd
import pytest
from gateways import records, serving, swarm_up
from soils import INPUTS, LABELS, samples, soil_sites
from typer.testing import CliRunner

from peerfuse.launcher.cli.main import app

pytestmark = pytest.mark.slow
TARGETS, TEST = LABELS[:2], samples(150, 10)


def run(*arguments):
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


@pytest.fixture(scope="module")
def swarm_file(tmp_path_factory):
    folder, text = tmp_path_factory.mktemp("soils"), f"target = {json.dumps(TARGETS)}\n"
    for name, site in soil_sites("one against the rest", TARGETS).items():
        joblib.dump(site.model, folder / f"{name}.joblib")
        site.train_data.to_csv(folder / f"{name}.csv", index=False)
        site.holdout_data.to_csv(folder / f"{name}-holdout.csv", index=False)
        text += f'[agents.{name}]\nmodel = "{name}.joblib"\n'
        text += f'train_data = "{name}.csv"\nholdout_data = "{name}-holdout.csv"\n'
    (folder / "swarm.toml").write_text(text)
    TEST.to_csv(folder / "test.csv", index=False)
    with swarm_up(folder / "swarm.toml") as swarm:
        swarm.predict(TEST).to_frame().to_csv(folder / "expected.csv", index=False)
        yield folder / "swarm.toml"


def test_predict_writes_the_result_s_table(swarm_file):
    written = pd.read_csv(io.StringIO(run("predict", swarm_file, swarm_file.parent / "test.csv")))
    pd.testing.assert_frame_equal(written, pd.read_csv(swarm_file.parent / "expected.csv"))


def test_a_calibration_file_serves_an_evaluation_and_its_report(swarm_file):
    test, learned, report = (swarm_file.parent / name for name in ("test.csv", "c.json", "r.html"))
    assert "weight for wet" in run("calibrate", swarm_file, test, "-o", learned)
    assert "in label set" in run("evaluate", swarm_file, test, "--calibration", learned, "--report", report)
    assert "<h2>wet</h2>" in report.read_text()


def test_a_distilled_file_predicts_is_scored_and_is_served(swarm_file):
    test, model = swarm_file.parent / "test.csv", swarm_file.parent / "m.npz"
    run("distill", swarm_file, "-o", model, "--surrogate", "glm", "--use-labels")
    written = pd.read_csv(io.StringIO(run("predict", model, test)))
    scores = json.loads(run("evaluate", model, test, "--json"))["targets"]
    assert scores["wet"]["fusion"]["error"] == pytest.approx(np.mean(written.wet_prediction != TEST.wet))
    assert list(json.loads(run("evaluate", model, "--at-sites", swarm_file, "--json"))["targets"]) == TARGETS

    with serving(model) as gateway:
        (row,) = gateway.post("/predict", {"rows": records(TEST[INPUTS][:1])}).json()["rows"]
    assert row == pytest.approx(written.iloc[0].to_dict())


def test_the_gateway_lists_and_gives_each_target_s_outputs(swarm_file):
    expected = pd.read_csv(swarm_file.parent / "expected.csv")
    inputs = [{"name": name, "datatype": "FP64", "shape": [2], "data": [TEST[name][0], None]} for name in INPUTS]
    with serving(swarm_file) as gateway:
        listed = gateway.get("/v2/models/peerfuse").json()["outputs"]
        given = gateway.post("/v2/models/peerfuse/infer", {"inputs": inputs}).json()["outputs"]
    assert [output["name"] for output in listed] == list(expected)
    assert [output["datatype"] for output in given] == [output["datatype"] for output in listed]
    assert given[2]["data"][0] == pytest.approx(expected.acid_p_1[0])
