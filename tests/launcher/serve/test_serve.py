"""`peerfuse serve` over a real swarm: its answers, its refusals, and what it tells of itself."""

import contextlib
import http.client
import io
import json
import socket
import struct
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from gateways import ROWS, SITES, TOKEN, records, serving, swarm_up, write_swarm
from helpers import wait_for
from sklearn.linear_model import BayesianRidge

from peerfuse.tables.files.read import read_table

INFER = "/v2/models/clinics/infer"
CSV = {"Content-Type": "text/csv"}
ROW = records(ROWS)[0]


@pytest.fixture(scope="module")
def setup(tmp_path_factory):
    path, models = write_swarm(tmp_path_factory.mktemp("served"), BayesianRidge)
    limits = ("--max-body", 1, "--max-rows", 500, "--max-queue", 20)
    with swarm_up(path) as swarm, serving(path, *limits, token=TOKEN) as gateway:
        yield gateway, swarm, models


@pytest.fixture
def gateway(setup):
    return setup[0]


def mean_of(models, rows, names=SITES):
    return np.mean([models[name].predict(rows.fillna(np.nan)) for name in names], axis=0)


def tensors(rows):
    types = {"age": "INT32", "dose": "FP64", "ward": "BYTES"}
    return [
        {"name": name, "datatype": types[name], "shape": [len(rows), 1], "data": [[row[name]] for row in records(rows)]}
        for name in rows
    ]


@contextlib.contextmanager
def only_the_head(gateway, **headers):
    """A request whose body never comes."""
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", gateway.port, timeout=20)) as connection:
        connection.request("POST", "/predict", headers={"Authorization": f"Bearer {TOKEN}"} | headers)
        yield connection


def test_json_gives_what_predict_gives(setup):
    gateway, swarm, models = setup
    answer = gateway.post("/predict", {"rows": records(ROWS), "rule": "mean", "coverage": 0.5, "within": 30}).json()
    assert (answer["rule"], answer["contributors"], answer["missing"]) == ("mean", list(SITES), {})
    table = pd.DataFrame(answer["rows"])
    np.testing.assert_allclose(table.prediction, mean_of(models, ROWS), 1e-9)
    pd.testing.assert_frame_equal(table, swarm.predict(ROWS, "mean", coverage=0.5).to_frame(), rtol=1e-9)

    left_out = [{name: value for name, value in row.items() if value is not None} for row in records(ROWS)]
    assert gateway.post("/predict?rule=mean&coverage=0.5", {"rows": left_out}).json()["rows"] == answer["rows"]


def test_csv_as_a_spreadsheet_saves_it_gives_csv(setup, tmp_path):
    gateway, swarm, models = setup
    text = ROWS.assign(id=["=1+1", "007", "c", "d"]).rename(columns=str.upper).to_csv(sep=";", decimal=",", index=False)
    body = f"Patients\r\n\r\n{text}".encode("utf-8-sig")
    response = gateway.post("/predict?rule=mean&keep=id", body=body, headers=CSV)
    table = pd.read_csv(io.BytesIO(response.data), dtype={"ID": str})
    assert table.pop("ID").tolist() == ["'=1+1", "007", "c", "d"]
    assert "apostrophe" in json.loads(response.headers["Peerfuse-Warnings"])[0]
    np.testing.assert_allclose(table.prediction, mean_of(models, ROWS), 1e-9)

    (tmp_path / "rows.csv").write_bytes(body)
    expected = swarm.predict(read_table(tmp_path / "rows.csv"), "mean").to_frame()
    pd.testing.assert_frame_equal(table, expected, rtol=1e-9)


def test_tensors_in_json_and_in_binary(setup):
    gateway, _, models = setup
    metadata = gateway.get("/v2/models/clinics").json()
    assert {each["name"]: each["datatype"] for each in metadata["inputs"]} == {
        "age": "FP64",
        "dose": "FP64",
        "ward": "BYTES",
    }
    answer = gateway.post(INFER, {"id": "42", "inputs": tensors(ROWS), "parameters": {"rule": "mean"}}).json()
    assert (answer["id"], answer["model_name"]) == ("42", "clinics")
    for given, listed in zip(answer["outputs"], metadata["outputs"], strict=True):
        assert (given["name"], given["datatype"], given["shape"]) == (listed["name"], listed["datatype"], [4])
    np.testing.assert_allclose(answer["outputs"][0]["data"], mean_of(models, ROWS), 1e-9)

    words = b"".join(struct.pack("<I", len(word)) + word for word in ROWS.ward.fillna("").str.encode("utf-8"))
    tails = [ROWS.age.to_numpy("<i4").tobytes(), ROWS.dose.to_numpy().tobytes(), words]
    inputs = [
        each | {"data": None, "parameters": {"binary_data_size": len(tail)}}
        for each, tail in zip(tensors(ROWS), tails, strict=True)
    ]
    outputs = [{"name": "prediction", "parameters": {"binary_data": True}}]
    head = json.dumps({"inputs": inputs, "outputs": outputs, "parameters": {"rule": "mean"}}).encode()
    headers = {"Inference-Header-Content-Length": str(len(head))}
    response = gateway.post(INFER, body=b"".join([head, *tails]), headers=headers)
    tail = response.data[int(response.headers["Inference-Header-Content-Length"]) :]
    np.testing.assert_allclose(np.frombuffer(tail), mean_of(models, ROWS), 1e-9)
    assert gateway.post(INFER, body=b"".join([head, *tails])[:-1], headers=headers).status == 422


def test_callers_that_ask_together_each_get_their_own_answer(setup):
    gateway, _, models = setup
    rows = ROWS.sample(200, replace=True, random_state=0).assign(age=np.arange(200))

    def ask(row):
        return gateway.post("/predict", {"rows": [row], "rule": "mean"}).json()["rows"][0]["prediction"]

    with ThreadPoolExecutor(16) as pool:
        np.testing.assert_allclose(list(pool.map(ask, records(rows))), mean_of(models, rows), 1e-9)


def test_a_row_that_no_model_can_take_keeps_its_place_and_says_why(gateway):
    for rows in ([ROW | {"dose": "high"}], [ROW | {"dose": "high"}, ROW]):
        bad, *others = gateway.post("/predict", {"rows": rows}).json()["rows"]
        assert bad["prediction"] is None and "'dose'" in bad["status"]
        assert all(row["status"] == "ok" for row in others)


def tensor(**changes):
    return {"inputs": [tensors(ROWS)[0] | changes, *tensors(ROWS)[1:]]}


@pytest.mark.parametrize(
    ("path", "content", "status", "words"),
    [
        ("/predict", b"age,dose\n1,2", 400, "text/csv"),
        ("/predict", b'{"rows": ' + b"[" * 100_000, 400, "recursion limit"),
        ("/predict", ROW, 422, "no `rows`"),
        ("/predict", {"rows": []}, 422, "`rows`"),
        ("/predict", {"rows": [ROW, 3]}, 422, "all objects"),
        ("/predict", {"rows": [{"age": 1, "ward": "red"}]}, 422, "the column 'dose'"),
        ("/predict", {"rows": [ROW | {"dose": [1]}]}, 422, "the column 'dose'"),
        ("/predict", {"rows": [ROW | {"age": 10**400}]}, 422, "the column 'age'"),
        ("/predict", {"rows": [[1, 2], [3]]}, 422, "one shape"),
        ("/predict", {"rows": [ROW], "rule": "best"}, 422, "gpoe"),
        ("/predict", {"rows": [ROW], "coverage": 90}, 422, "`coverage`"),
        ("/predict", {"rows": [ROW], "covrage": 0.5}, 422, "no option `covrage`"),
        ("/predict", {"rows": [ROW], "threshold": 0.5}, 422, "for classes"),
        ("/predict?rule=poe", {"rows": [ROW], "rule": "mean"}, 422, "give it once"),
        ("/predict", {"rows": [ROW] * 501}, 413, "--max-rows"),
        ("/predict", {"rows": [{f"{a}.{b}": 1 for b in range(4)} for a in range(500)]}, 413, "cells"),
        ("/predicts", {}, 404, "/openapi.json"),
        ("/v2/models/other/infer", tensor(), 404, "serves 'clinics'"),
        (INFER, tensor(shape=[5]), 422, "'age' has the shape [5], but 4 values"),
        (INFER, tensor(shape=[2, 2]), 422, "the column 'age'"),
        (INFER, tensor(shape=[10**9]), 413, "--max-rows"),
        (INFER, tensor(data=[1, 2, 3.5, 4]), 422, "'age' has a value that is not INT32"),
        (INFER, tensor(data=[1, 2, 2**40, 4]), 422, "'age' has a value that is not INT32"),
        (INFER, tensor(name="dose"), 422, "two tensors"),
        (INFER, tensor() | {"outputs": [{"name": "y"}]}, 422, "choose from prediction"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_wrong_input_is_named(gateway, path, content, status, words):
    response = gateway.post(path, body=content if isinstance(content, bytes) else json.dumps(content))
    assert response.status == status and words in response.json()["error"]


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (b"", 422, "empty"),
        ("age,dose,ward\n1,2,blå".encode("utf-16"), 422, "UTF-8"),
        (b"age,dose,ward\n" + b"1,2,red\n" * 501, 413, "--max-rows"),
        (b"a\n" * 400_000, 413, "--max-rows"),
        (b"a," * 2000 + b"\n1", 413, "columns"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_wrong_csv_is_named(gateway, body, status, words):
    response = gateway.post("/predict", body=body, headers=CSV)
    assert response.status == status and words in response.json()["error"]


def test_only_health_and_the_empty_page_need_no_token(gateway):
    for path in ("/status", "/metrics", "/openapi.json", "/v2", "/v2/models/clinics", "/v2/models/clinics/ready"):
        assert gateway.get(path).status == 200
        for headers in ({}, {"Authorization": f"Bearer {TOKEN}x"}, {"Authorization": "Bearer é"}):
            refusal = gateway.get(path, headers)
            assert (refusal.status, refusal.headers["WWW-Authenticate"]) == (401, "Bearer")
    for path in ("/live", "/ready", "/v2/health/live", "/v2/health/ready", "/"):
        response = gateway.get(path, {})
        assert response.status == 200 and b"clinics" not in response.data


def test_what_the_head_shows_to_be_wrong_is_refused_without_the_body(gateway):
    for headers, status in [
        ({"Content-Length": "100", "Authorization": ""}, 401),
        ({"Content-Length": str(2**20 + 1)}, 413),
        ({"Content-Length": "100", "Content-Encoding": "gzip"}, 415),
    ]:
        with only_the_head(gateway, **headers) as connection:
            assert connection.getresponse().status == status
    assert gateway.post("/predict", body=iter([b" " * 2**19] * 3)).status == 413  # in chunks, with no length

    with socket.create_connection(("127.0.0.1", gateway.port), timeout=20) as endless:
        endless.sendall(b"GET /live HTTP/1.1\r\nX: ".ljust(2**16 + 1, b"x"))
        assert endless.recv(100).startswith(b"HTTP/1.1 400")


def test_a_full_queue_refuses_more_and_empties_when_its_callers_leave(gateway):
    with contextlib.ExitStack() as stack:
        for _ in range(20):
            stack.enter_context(only_the_head(gateway, **{"Content-Length": "100"}))
        wait_for(lambda: gateway.metric("requests_under_way") == 20)
        refusal = gateway.post("/predict", {"rows": [ROW]})
        assert (refusal.status, refusal.headers["Retry-After"]) == (429, "1")
        assert gateway.get("/ready").status == 200
    wait_for(lambda: gateway.metric("requests_under_way") == 0)
    assert gateway.post("/predict", {"rows": [ROW]}).status == 200


def test_metrics_count_and_hold_nothing_that_was_sent(gateway):
    def counts():
        return np.array(
            [
                gateway.metric("requests_total", route="/predict", code="200"),
                gateway.metric("requests_total", code="422"),
                gateway.metric("rows_total", outcome="answered"),
                gateway.metric("rows_total", outcome="unanswered"),
                gateway.metric("voters_sum"),
            ]
        )

    before = counts()
    gateway.post("/predict", {"rows": [ROW, ROW, ROW | {"dose": "private"}]})
    gateway.post("/predict", {"rows": [{"private": 1}]})
    gateway.post("/v2/models/private/infer", tensor())
    assert (counts() - before).tolist() == [1, 1, 2, 1, 3]
    assert (gateway.metric("ready"), gateway.metric("site_up")) == (1, 3)
    assert "private" not in gateway.get("/metrics").data.decode() + gateway.get("/status").data.decode() + gateway.log


def test_deaths_cost_no_answer_until_the_quorum_is_lost(setup):
    gateway, swarm, models = setup
    rows = ROWS.sample(300, replace=True, random_state=0, ignore_index=True).assign(age=np.arange(300))
    first, second, _ = swarm.session.roster.entry_points

    def ask(place):
        if place == 100:
            swarm.kill(first)
        return gateway.post("/predict", {"rows": records(rows[place : place + 1]), "rule": "mean"}).json()

    with ThreadPoolExecutor(16) as pool:
        answers = list(pool.map(ask, range(len(rows))))
    expected = {names: mean_of(models, rows, names) for names in (SITES, tuple(sorted({*SITES} - {first})))}
    for place, answer in enumerate(answers):
        assert answer["rows"][0]["prediction"] == pytest.approx(expected[tuple(answer["contributors"])][place], 1e-9)
    assert list(gateway.post("/predict", {"rows": [ROW]}).json()["missing"]) == [first]

    swarm.kill(second)
    refusal = gateway.post("/predict", {"rows": [ROW]})
    assert refusal.status == 503 and set(refusal.json()["missing"]) == {first, second}
    wait_for(lambda: gateway.get("/ready").status == 503)
    assert gateway.get("/ready").json()["error"] != gateway.get("/ready", {}).json()["error"] == "not ready"
    assert [gateway.get(path).status for path in ("/live", "/v2/health/ready")] == [200, 503]
    assert gateway.metric("ready") == 0

    swarm.restart(second)
    wait_for(lambda: gateway.get("/ready").status == 200)
    assert gateway.post("/predict", {"rows": [ROW]}).status == 200
    swarm.restart(first)
