"""A portable model of texts or images that follows an encoder, over real agents and under masks."""

import asyncio
import io
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import cli
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from tiny_encoders import (
    MOST_TOKENS,
    TOPICS,
    image_encoder,
    memos,
    picture_folder,
    pictures,
    text_encoder,
    vectors_of,
)

import peerfuse
from peerfuse import InputError, LocalSwarm, PeerfuseWarning, Site
from peerfuse.experts.encoders import encoder as encoder_module
from peerfuse.jobs.evaluate.ask_at_sites import evaluate_model_at_sites
from peerfuse.launcher.serve.service import ModelService, Options
from peerfuse.tables.rows import Rows

pytest.importorskip("tokenizers")
onnxruntime = pytest.importorskip("onnxruntime")
ASKED = memos(120, seed=9)
SHARES = {"a": TOPICS[:4], "b": TOPICS[2:], "c": (*TOPICS[:2], *TOPICS[4:])}


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return text_encoder(tmp_path_factory.mktemp("encoders") / "tiny-texts")


@pytest.fixture(scope="module")
def swarm(encoder):
    sites = {}
    for seed, (name, topics) in enumerate(SHARES.items()):
        own, holdout = memos(120, seed, topics), memos(40, seed + 5, topics)
        model = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(own.memo, own.y)
        sites[name] = Site(model, train_data=own, holdout_data=holdout, encoder=encoder)
    with LocalSwarm(sites, target="y") as running:
        yield running


@pytest.fixture(scope="module")
def model(swarm):
    return swarm.distill(use_labels=True)


@pytest.fixture(scope="module")
def path(model, tmp_path_factory):
    model.save(path := tmp_path_factory.mktemp("model") / "model.npz")
    return path


def test_it_is_the_pooled_logistic_regression_on_the_encoder_s_vectors(model):
    pooled = pd.concat([memos(120, seed, topics) for seed, topics in enumerate(SHARES.values())])
    x = vectors_of(pooled.memo)
    centre, scale = x.mean(axis=0), x.var(axis=0).sum() ** 0.5
    penalty = model.info["details"]["penalised"]["penalty"]
    head = LogisticRegression(C=1 / (penalty * len(x)), max_iter=1000).fit((x - centre) / scale, pooled.y)

    expected = head.predict_proba((vectors_of(ASKED.memo) - centre) / scale)
    assert np.abs(model.predict_proba(ASKED) - expected).mean() < 0.01
    assert model.predict(list(ASKED.memo)).tolist() == model.predict(ASKED).tolist()
    assert model.score(ASKED, ASKED.y) > 0.9


def test_its_file_names_the_encoder_and_opens_none_by_itself(model, path, encoder, monkeypatch):
    np.testing.assert_array_equal(peerfuse.load(path, encoder).predict_proba(ASKED), model.predict_proba(ASKED))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(ASKED), model.predict(ASKED))

    monkeypatch.setattr(encoder_module, "find_encoder", lambda *_: pytest.fail("an encoder was looked for"))
    monkeypatch.chdir(encoder.parent)  # where the name in the file would be found
    alone = peerfuse.load(path)
    assert str(encoder.parent) not in json.dumps(alone.info)
    with pytest.raises(InputError, match=r"needs the encoder 'tiny-texts'.*--encoder"):
        alone.predict(ASKED)


def test_another_encoder_is_refused(path, tmp_path):
    with pytest.raises(InputError, match=r"made with the encoder 'tiny-texts', and .* has another fingerprint"):
        peerfuse.load(path, encoder=text_encoder(tmp_path / "tiny-texts", seed=1))


def test_an_over_long_text_is_answered_by_its_beginning_with_a_warning(model):
    with pytest.warns(PeerfuseWarning, match=f"1 of 2 texts are longer than the encoder's {MOST_TOKENS} tokens"):
        assert model.predict(["card0 " * MOST_TOKENS + "loan0 " * 99, "loan1 loan2"]).tolist() == ["card", "loan"]


def test_its_graph_takes_the_encoder_s_vectors_at_any_length(model, path, tmp_path):
    peerfuse.load(path).export(tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    (proba,) = session.run(["probabilities"], {"memo": 3 * vectors_of(ASKED.memo)})
    np.testing.assert_allclose(proba, model.predict_proba(ASKED), atol=1e-4)


def test_the_sites_score_it_with_their_own_encoder(swarm, path):
    assert set(evaluate_model_at_sites(swarm.session, path, None).sites) == set(SHARES)


def test_it_is_served_only_with_its_encoder(model, path, encoder):
    answer = asyncio.run(ModelService(path, str(encoder)).predict(Rows.of(ASKED[["memo"]]), Options()))
    assert answer.columns["prediction"].tolist() == model.predict(ASKED).tolist()
    with pytest.raises(InputError, match="needs the encoder"):
        ModelService(path)


def test_it_can_be_taught_by_the_swarm_s_answers_to_probes(swarm):
    assert swarm.distill(memos(120, seed=7)[["memo"]]).score(ASKED, ASKED.y) > 0.85


@pytest.mark.slow
def test_different_or_missing_encoders_are_named(encoder, tmp_path):
    for other, message in [
        (text_encoder(tmp_path / "other", 1), r"sites a \(tiny-texts\) and c \(other\) have different fingerprints"),
        (None, "site c has none; give each the same `encoder`"),
    ]:
        sites = {name: Site(None, train_data=memos(60), encoder=other if name == "c" else encoder) for name in "abc"}
        with LocalSwarm(sites, target="y") as swarm, pytest.raises(InputError, match=message):
            swarm.distill(use_labels=True)


@pytest.mark.slow
def test_a_text_stands_beside_ordinary_columns(encoder, tmp_path):
    def table(count, seed):
        draws, rows = np.random.default_rng(seed), memos(count, seed)
        rows = rows.assign(amount=draws.normal(size=count), town=draws.choice(["Ely", "York"], count))
        return rows.assign(y=5 * vectors_of(rows.memo)[:, 0] + rows.amount + (rows.town == "Ely"))

    sites = {name: Site(None, train_data=table(100, seed), encoder=encoder) for seed, name in enumerate("abc")}
    with LocalSwarm(sites, target="y") as swarm:
        model, asked = swarm.distill(use_labels=True), table(50, 9)
    np.testing.assert_allclose(model.predict(asked), asked.y, atol=0.2)

    model.export(tmp_path / "m.onnx", asked)
    given = {"memo": vectors_of(asked.memo), **{name: asked[[name]].to_numpy() for name in ("amount", "town")}}
    (said,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(["prediction"], given)
    np.testing.assert_allclose(said, model.predict(asked), atol=1e-4)


@pytest.mark.slow
def test_folders_of_images_from_the_command_line(tmp_path):
    image_encoder(tmp_path / "encoder")
    lines = ['target = "colour"']
    for seed, name in enumerate("abc"):
        picture_folder(tmp_path / name, 30, seed, sizes=(8, 12))
        lines += [f"[agents.{name}]", f'train_data = "{name}"', 'encoder = "encoder"']
    (tmp_path / "swarm.toml").write_text("\n".join(lines))
    picture_folder(tmp_path / "new", 6, 9, sizes=(5, 30))

    made = cli("distill", "swarm.toml", "--use-labels", "-o", "m.npz", cwd=tmp_path)
    assert "give --encoder" in made.stderr
    said = pd.read_csv(io.StringIO(cli("predict", "m.npz", "new", "--encoder", "encoder", cwd=tmp_path).stdout))
    assert said.prediction.tolist() == [file.partition("/")[0] for file in said.file]
    assert len(said) == 6
    scored = cli("evaluate", "m.npz", "new", "--encoder", "encoder", "--metric", "accuracy", cwd=tmp_path)
    assert "accuracy" in scored.stdout

    images, colours = pictures(6, size=20)
    assert peerfuse.load(tmp_path / "m.npz", tmp_path / "encoder").predict(images).tolist() == colours.tolist()
