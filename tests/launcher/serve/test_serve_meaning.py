"""Over HTTP, each row has its place and its own answer, and each tensor its true type."""

import base64
import io
import json

import joblib
import pandas as pd
import pytest
from gateways import serving, swarm_up
from lending import dealt, glm, lending
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

pytestmark = pytest.mark.slow
OWN = pd.DataFrame({"note": ["great thanks", "late refund"] * 10, "heart_rate": [60.0, 90.0] * 10})
MODEL = make_pipeline(
    make_column_transformer((TfidfVectorizer(), "note"), remainder="passthrough"), LogisticRegression()
)


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    folder = tmp_path_factory.mktemp("meaning")
    joblib.dump(MODEL.fit(OWN, [0, 1] * 10), folder / "m.joblib")
    (folder / "swarm.toml").write_text('name = "m"\n[agents.a]\nmodel = "m.joblib"\n')
    with swarm_up(folder / "swarm.toml"), serving(folder / "swarm.toml") as running:
        yield running


def at_home(notes, rates):
    return MODEL.predict_proba(pd.DataFrame({"note": notes, "heart_rate": rates}))[:, 1].tolist()


def chances(gateway, rows):
    return [row["p_1"] for row in gateway.post("/predict", {"rows": rows, "rule": "mean"}).json()["rows"]]


def tensors(notes, rates, **parameters):
    note = {"name": "note", "datatype": "BYTES", "shape": [len(notes)], "data": notes, "parameters": parameters}
    return {"inputs": [note, {"name": "heart_rate", "datatype": "FP64", "shape": [len(rates)], "data": rates}]}


def prediction(reply):
    return next(each for each in reply.json()["outputs"] if each["name"] == "prediction")


def test_an_empty_text_and_another_spelling_of_a_key_get_the_answer_at_home(gateway):
    rows = [{"note": "", "heart_rate": 75}, {"Note": "late", "Heart Rate": 75}]
    assert chances(gateway, rows) == pytest.approx(at_home(["", "late"], 75))
    assert chances(gateway, rows[:1]) == pytest.approx(at_home([""], 75))


def test_csv_has_an_answer_for_an_empty_text_and_counts_a_blank_row(gateway):
    reply = gateway.post(
        "/predict?rule=mean", body="note,heart_rate\n,75\n,\nlate,75\n", headers={"Content-Type": "text/csv"}
    )
    assert pd.read_csv(io.BytesIO(reply.data)).p_1.tolist() == pytest.approx(at_home(["", "late"], 75))
    assert "1 blank row" in reply.headers["Peerfuse-Warnings"]


def test_text_in_a_number_s_cell_costs_only_its_row(gateway):
    rows = [{"note": "late", "heart_rate": "fast"}, {"note": "late", "heart_rate": 75}]
    assert chances(gateway, rows) == [None, pytest.approx(at_home(["late"], 75)[0])]
    assert "'heart_rate'" in gateway.post("/predict", {"rows": rows[:1]}).json()["rows"][0]["status"]


def test_json_may_start_with_a_byte_order_mark(gateway):
    assert (
        gateway.post("/predict", body=json.dumps({"rows": [OWN.iloc[0].to_dict()]}).encode("utf-8-sig")).status == 200
    )


def test_a_row_with_no_answer_changes_no_tensor_s_type(gateway):
    said = prediction(gateway.post("/v2/models/m/versions/1/infer", tensors(["late", "late"], [90, None])))
    assert (said["datatype"], said["data"]) == ("INT64", [1, -1])
    assert gateway.post("/v2/models/m/versions/2/infer", tensors(["late"], [90])).status == 404


def test_base64_is_decoded_and_an_unknown_content_type_refused(gateway):
    encoded = [base64.b64encode(b"late refund").decode()]
    plain = gateway.post("/v2/models/m/infer", tensors(["late refund"], [75])).json()["outputs"]
    assert gateway.post("/v2/models/m/infer", tensors(encoded, [75], content_type="base64")).json()["outputs"] == plain
    assert gateway.post("/v2/models/m/infer", tensors(encoded, [75], content_type="rot13")).status == 422


def test_a_model_file_s_metadata_has_the_true_type_of_each_column(tmp_path):
    table = pd.DataFrame({"age": range(60), "ward": ["red", "blue"] * 30, "y": [1.5, 2.5, 0.5, 3.5, 1.0] * 12})
    glm(lending(dealt(table))).save(tmp_path / "m.npz")
    with serving(tmp_path / "m.npz") as gateway:
        inputs = gateway.get("/v2/models/m").json()["inputs"]
    assert {each["name"]: each["datatype"] for each in inputs} == {"age": "FP64", "ward": "BYTES"}
