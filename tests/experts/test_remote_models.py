"""A site whose model is on a server."""

import threading
import time
from email.utils import formatdate

import numpy as np
import pandas as pd
import pytest
from gateways import TOKEN, write_certificate
from helpers import free_port
from model_servers import served
from scipy.special import softmax

from peerfuse.errors import InputError
from peerfuse.experts.expert import ModelFailure
from peerfuse.experts.served import http as model_server
from peerfuse.experts.site import Site, load_site
from peerfuse.tables.rows import Rows

X = np.array([[1.0, 2.0], [-3.0, 0.5], [0.0, -4.0]])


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
    assert vote.ok.tolist() == [True, True, False, True]
    assert "age" in vote.why
    assert vote.values[vote.ok, 0].tolist() == [30, 40, 50.5]


def test_images_keep_their_shape():
    images = np.random.default_rng(0).integers(0, 255, (3, 2, 4, 4), np.uint8)
    with served(lambda pixels: {"y": pixels[:, 1].mean(axis=(1, 2))}, {"pixels": ("UINT8", [-1, 2, 4, 4])}) as server:
        vote = expert_at(server.url).vote(Rows.of(images))
    np.testing.assert_allclose(vote.values[:, 0], images[:, 1].mean(axis=(1, 2)))


def test_logits_are_not_guessed_at():
    with served(lambda x: {"out": x}) as server:
        with pytest.raises(InputError, match=r"2 numbers a row.*logits"):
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
    with served(classifier(["z", "a", "m"])) as server:
        assert expert_at(server.url, train_data=(X, ["a", "m", "z"])).classes == ("z", "a", "m")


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


def test_triton_gets_gaps_and_half_floats_in_batches_of_its_size():
    rows = np.random.default_rng(0).integers(0, 9, (21, 2)).astype(float)
    rows[3, 0] = np.nan
    with served(lambda x: {"y": np.nansum(x, axis=1)}, {"x": ("FP16", [-1, 2])}, max_batch_size=8) as server:
        expert = expert_at(server.url)
        server.batches.clear()
        vote = expert.vote(Rows.of(rows))
    assert vote.values[:, 0].tolist() == np.nansum(rows, axis=1).tolist()
    assert server.batches == [8, 8, 5]


def test_triton_gets_a_gap_in_text_as_an_empty_text():
    def letters(ward, age):
        return {"y": age + np.vectorize(len)(ward)}

    inputs = {"ward": ("BYTES", [-1, 1]), "age": ("FP32", [-1, 1])}
    with served(letters, inputs, max_batch_size=0) as server:
        vote = expert_at(server.url).vote(Rows.of(pd.DataFrame({"age": [30, 40], "ward": ["blå", None]})))
    assert vote.values[:, 0].tolist() == [33, 40]


def test_a_model_of_a_fixed_batch_gets_just_that_many_rows():
    with served(total, {"x": ("FP32", [2, 2])}, max_batch_size=0) as server:
        assert expert_at(server.url).vote(Rows.of(X)).values[:, 0].tolist() == [3, -2.5, -4]
    assert set(server.batches) == {2}


def test_a_short_retry_after_is_waited_for(monkeypatch):
    with served(total) as server:
        expert, waits = expert_at(server.url), []
        server.status, server.retry_after = 429, "2"

        def sleep(seconds):
            waits.append(seconds)
            server.status = None

        monkeypatch.setattr(model_server.time, "sleep", sleep)
        assert expert.vote(Rows.of(X)).values[:, 0].tolist() == [3, -2.5, -4]
    assert waits == [pytest.approx(2, abs=1)]


@pytest.mark.parametrize("as_date", [False, True])
def test_a_server_is_left_alone_during_a_long_retry_after(as_date):
    with served(total) as server:
        expert = expert_at(server.url)
        server.batches.clear()
        server.status, server.retry_after = 503, formatdate(time.time() + 600, usegmt=True) if as_date else "600"
        for _ in range(2):
            with pytest.raises(ModelFailure, match=r"busy, and asks to be left for \d{3} s"):
                expert.vote(Rows.of(X))
    assert len(server.batches) == 1
