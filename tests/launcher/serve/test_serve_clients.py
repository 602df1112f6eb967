"""Other people's clients against the gateway: curl, tritonclient and schemathesis."""

import io
import json
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from gateways import ROWS, SERVING_ENV, TOKEN, needs_serving_env, outcome, records, serving, swarm_up, write_swarm
from helpers import cli
from sklearn.linear_model import BayesianRidge, LogisticRegression

pytestmark = pytest.mark.slow
TRITON_CLIENT = """
import json, sys
import numpy as np
import tritonclient.http as triton

address, token, rows = sys.argv[1], sys.argv[2], json.load(sys.stdin)
client, headers = triton.InferenceServerClient(address), {"Authorization": f"Bearer {token}"}
assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("clinics", headers=headers)
metadata = client.get_model_metadata("clinics", headers=headers)

tables = []
for binary in (True, False):
    inputs = []
    for each in metadata["inputs"]:
        values = [row[each["name"]] for row in rows]
        is_text = each["datatype"] == "BYTES"
        array = np.array([value or "" for value in values], object) if is_text else np.array(values, float)
        inputs.append(triton.InferInput(each["name"], [len(rows)], each["datatype"]))
        inputs[-1].set_data_from_numpy(array, binary)
    names = [each["name"] for each in metadata["outputs"]]
    outputs = None if binary else [triton.InferRequestedOutput(name, binary_data=False) for name in names]
    result = client.infer("clinics", inputs, outputs=outputs, headers=dict(headers))  # it adds to them
    tables.append({name: result.as_numpy(name).tolist() for name in names})
print(json.dumps(tables, default=bytes.decode))
"""


@pytest.fixture(scope="module", params=["regression", "classes"])
def setup(request, tmp_path_factory):
    """The gateway, the file of rows, and the table that `peerfuse predict` makes of it."""
    folder = tmp_path_factory.mktemp(request.param)
    kinds = {"regression": [BayesianRidge], "classes": [lambda: LogisticRegression(max_iter=1000), outcome]}
    path, _ = write_swarm(folder, *kinds[request.param])
    ROWS.to_csv(folder / "rows.csv", index=False)
    with swarm_up(path), serving(path, token=TOKEN) as gateway:
        yield gateway, folder / "rows.csv", pd.read_csv(io.StringIO(cli("predict", path, folder / "rows.csv").stdout))


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_curl(setup):
    gateway, rows, expected = setup
    curl = ("curl", "-sS", "--fail-with-body", "--noproxy", "*", "--oauth2-bearer", TOKEN, f"{gateway.url}/predict")
    answer = json.loads(output_of(*curl, "-d", json.dumps({"rows": records(ROWS)})))
    pd.testing.assert_frame_equal(pd.DataFrame(answer["rows"]), expected, rtol=1e-9)
    text = output_of(*curl, "-H", "Content-Type: text/csv", "--data-binary", f"@{rows}")
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(text)), expected, rtol=1e-9)
    assert np.all(expected.voters == 3)


@needs_serving_env
def test_tritonclient(setup):
    gateway, _, expected = setup
    command = (SERVING_ENV / "bin/python", "-c", TRITON_CLIENT, f"127.0.0.1:{gateway.port}", TOKEN)
    in_binary, in_json = json.loads(output_of(*command, input=json.dumps(records(ROWS))))
    pd.testing.assert_frame_equal(pd.DataFrame(in_binary), expected, rtol=1e-9)
    pd.testing.assert_frame_equal(pd.DataFrame(in_json), expected, rtol=1e-9)


@needs_serving_env
@pytest.mark.parametrize("setup", ["classes"], indirect=True)
def test_schemathesis_finds_no_fault(setup, tmp_path):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    flags = ("--checks", checks, "--phases", "examples,fuzzing", "--max-examples", "30", "--seed", "0")
    url, header = f"{setup[0].url}/openapi.json", f"Authorization: Bearer {TOKEN}"
    output_of(SERVING_ENV / "bin/schemathesis", "run", url, "-H", header, *flags, cwd=tmp_path)
