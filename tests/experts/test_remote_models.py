"""A site whose model is on a server. The small one here lists its inputs and insists on them, as Triton does."""

import contextlib
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd
import pytest
from gateways import TOKEN, write_certificate
from helpers import free_port
from scipy.special import softmax

from peerfuse.errors import InputError
from peerfuse.experts.adapters import model_server
from peerfuse.experts.expert import ModelFailure
from peerfuse.experts.site import Site, load_site
from peerfuse.tables.rows import Rows

X = np.array([[1.0, 2.0], [-3.0, 0.5], [0.0, -4.0]])
MATRIX = {"x": ("FP32", [-1, 2])}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        inputs = [
            {"name": name, "datatype": kind, "shape": shape} for name, (kind, shape) in self.server.inputs.items()
        ]
        self.answer(200, {"name": "m", "platform": "test", "inputs": inputs})

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        sent = {each["name"]: (each["datatype"], [-1, *each["shape"][1:]]) for each in request["inputs"]}
        if sent != self.server.inputs:
            return self.answer(400, {"error": f"unexpected inputs {sent}"})
        said = self.server.model(
            **{each["name"]: np.reshape(each["data"], each["shape"]) for each in request["inputs"]}
        )
        wanted = [each["name"] for each in request.get("outputs", ())] or said
        if unknown := set(wanted) - set(said):
            return self.answer(400, {"error": f"unexpected outputs {unknown}"})
        kinds = {"f": "FP64", "i": "INT64", "U": "BYTES"}
        outputs = [
            {"name": name, "datatype": kinds[array.dtype.kind], "shape": array.shape, "data": array.tolist()}
            for name, array in said.items()
            if name in wanted
        ]
        self.answer(200, {"model_name": "m", "outputs": outputs})

    def answer(self, status, content):
        if self.headers["Authorization"] != (self.server.token and f"Bearer {self.server.token}"):
            status, content = 401, {"error": "who are you?"}
        if not self.path.startswith("/v2/models/m"):
            status, content = 404, {"error": "unknown model"}
        body = json.dumps(content).encode()
        self.send_response(self.server.status or status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Location", "/v2/models/m")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def served(model, inputs=MATRIX, token=None, certificate=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.model, server.inputs, server.token, server.status = model, inputs, token, None
        server.url = f"http{'s' if certificate else ''}://127.0.0.1:{server.server_port}/v2/models/m"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()


def expert_at(url, **settings):
    return load_site("far", Site(url, **settings), "y").expert


def total(x):
    return {"score": x.sum(axis=1)}


def test_a_matrix_goes_in_the_listed_type_and_a_std_makes_a_gaussian():
    with served(total) as server:
        point = expert_at(server.url)
        assert point.kind == "point"
        np.testing.assert_array_equal(point.vote(Rows.of(X)).values[:, 0], [3, -2.5, -4])
    with served(lambda x: {"mean": x[:, :1], "std": 1 + x[:, 1:] ** 2}) as server:
        np.testing.assert_array_equal(expert_at(server.url).vote(Rows.of(X)).values, [[1, 5], [-3, 1.25], [0, 17]])


def test_named_inputs_are_matched_by_name_and_a_row_that_does_not_fit_loses_only_itself():
    inputs = {"ward": ("BYTES", [-1, 1]), "age": ("INT32", [-1])}
    rows = pd.DataFrame({"Age": [30, 40, None, 50], "id": 7, "ward": ["red", None, "red", "blå"]})
    with served(lambda ward, age: {"y": age + 0.5 * (ward[:, 0] == "blå")}, inputs) as server:
        vote = expert_at(server.url).vote(Rows.of(rows))
    assert vote.ok.tolist() == [True, True, False, True] and "age" in vote.why
    assert vote.values[vote.ok, 0].tolist() == [30, 40, 50.5]


def test_images_keep_their_shape():
    images = np.random.default_rng(0).integers(0, 255, (3, 2, 4, 4), np.uint8)
    with served(lambda pixels: {"y": pixels[:, 1].mean(axis=(1, 2))}, {"pixels": ("UINT8", [-1, 2, 4, 4])}) as server:
        vote = expert_at(server.url).vote(Rows.of(images))
    np.testing.assert_allclose(vote.values[:, 0], images[:, 1].mean(axis=(1, 2)))


def test_logits_are_not_guessed_at():
    with served(lambda x: {"out": x}) as server:
        with pytest.raises(InputError, match=r"2 numbers a row.*`labels`"):
            expert_at(server.url)
        expert = expert_at(server.url, labels={0: "well", 1: "ill"})
        assert expert.classes == ("well", "ill")
        np.testing.assert_allclose(expert.vote(Rows.of(X)).values, softmax(X, axis=1))


def classifier(classes):
    def model(x):
        proba = softmax(np.c_[x, np.full(len(x), -50)], axis=1)  # the third class is never the likeliest
        return {"label": np.array(classes)[proba.argmax(axis=1)], "probabilities": proba}

    return model


def test_classes_come_from_the_data_or_labels_and_must_agree_with_the_models_own():
    with served(classifier([2, 10, 11])) as server:
        assert expert_at(server.url, train_data=(X, [11, 2, 10])).classes == ("2", "10", "11")
        assert expert_at(server.url, labels={11: "c", 2: "a", 10: "b"}).classes == ("a", "b", "c")
        with pytest.raises(InputError, match=r"3 classes, but doesn't name them.*`labels`"):
            expert_at(server.url)
    with served(classifier(["z", "a", "m"])) as server, pytest.raises(InputError, match="don't follow its probab"):
        expert_at(server.url, train_data=(X, ["a", "m", "z"]))


def test_a_model_that_gives_only_labels_is_no_regressor():
    with served(lambda x: {"y": (x[:, 0] > 0).astype(int)}) as server:
        with pytest.raises(InputError, match="gives labels"):
            expert_at(server.url)
        vote = expert_at(server.url, train_data=(X, [1, 0, 0])).vote(Rows.of(X))
    assert vote.values.tolist() == [[0, 1], [1, 0], [1, 0]]


def test_tls_is_checked_and_the_token_is_read_afresh(tmp_path, monkeypatch):
    certificate, token_file = write_certificate(tmp_path), tmp_path / "token"
    token_file.write_text(f"{TOKEN}\r\n")
    with served(total, token=TOKEN, certificate=certificate) as server:
        with pytest.raises(InputError, match=r"TLS.*SSL_CERT_FILE"):
            expert_at(server.url, model_token_file=token_file)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate[0]))
        with pytest.raises(InputError, match=r"401.*`model_token_file`"):
            expert_at(server.url)

        expert = expert_at(server.url, model_token_file=token_file)
        server.token = "a-newer-token"
        with pytest.raises(ModelFailure, match="401") as refusal:
            expert.vote(Rows.of(X))
        assert "127.0.0.1" not in str(refusal.value)
        token_file.write_text(server.token)
        assert expert.vote(Rows.of(X)).ok.all()


def test_a_server_that_hangs_or_fails_costs_the_vote_until_it_is_well(monkeypatch):
    released = threading.Event()
    with served(total) as server:
        expert = expert_at(server.url)
        server.model = lambda x: released.wait() and total(x)
        with monkeypatch.context() as patch, pytest.raises(ModelFailure, match=r"did not answer within 0\.05 s"):
            patch.setattr(model_server, "ANSWER_SECONDS", 0.05)
            expert.vote(Rows.of(X))
        released.set()

        server.model = lambda x: {"score": np.zeros(len(x) + 1)}
        with pytest.raises(ModelFailure, match=r"entry for each row|shape"):
            expert.vote(Rows.of(X))
        server.model, server.status = total, 307
        with pytest.raises(ModelFailure, match="answered 307"):
            expert.vote(Rows.of(X))
        server.status = None
        assert expert.vote(Rows.of(X)).values[:, 0].tolist() == [3, -2.5, -4]


def test_a_wrong_address_is_named(tmp_path):
    closed = f"http://127.0.0.1:{free_port()}"
    with served(total, inputs={}) as server:
        for url, settings, message in [
            (f"{closed}/v2/models/m", {}, "can't be reached; check the address"),
            (f"{closed}/predict", {}, "write https://HOST/v2/models/NAME"),
            (closed.replace("//", "//me:secret@") + "/v2/models/m", {}, "has a password"),
            (server.url.removesuffix("m") + "other", {}, "404.*check the model's name"),
            (server.url, {"model_token_file": tmp_path / "none"}, "check `model_token_file`"),
            (server.url, {}, "doesn't list the model's inputs; set `features`"),
            ("model.joblib", {"model_token_file": "token"}, "is for a model at an address"),
        ]:
            with pytest.raises(InputError, match=message):
                expert_at(url, **settings)


def test_a_token_never_travels_in_the_clear_to_another_machine(tmp_path):
    with pytest.raises(InputError, match="in the clear; use https"):
        model_server.ModelServer("http://models.invalid/v2/models/m", tmp_path / "token")  # which dials nothing
