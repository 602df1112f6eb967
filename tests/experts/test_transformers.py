"""transformers' classifiers as a site's model, its networks as encoders, and PyTorch's devices and precisions."""

import json
import os

import numpy as np
import pytest
from PIL import Image
from tiny_encoders import MOST_TOKENS, WORDS, memos, pictures, tokenizer_settings
from voting import assert_votes, vote_of

from peerfuse import InputError, LocalSwarm, Site
from peerfuse.experts.encoders.encoder import Encoder
from peerfuse.experts.site import load_site
from peerfuse.tables.rows import Rows

pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("ignore")]
TEXTS = ["card0", *memos(40).memo]
SMALL = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}


@pytest.fixture
def torch():
    module = pytest.importorskip("torch")
    module.manual_seed(0)
    return module


@pytest.fixture
def transformers(torch):
    return pytest.importorskip("transformers")


def saved_bert(transformers, folder, kind="BertForSequenceClassification", **config):
    sizes = {"vocab_size": len(WORDS), "max_position_embeddings": MOST_TOKENS, "initializer_range": 1.0}
    getattr(transformers, kind)(transformers.BertConfig(**SMALL, **sizes, **config)).save_pretrained(folder)
    (folder / "words.json").write_text(json.dumps(tokenizer_settings()))
    transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(folder / "words.json"), pad_token="[UNK]", model_max_length=MOST_TOKENS
    ).save_pretrained(folder)
    return folder


def saved_vit(transformers, folder, **config):
    sizes = {"image_size": 8, "patch_size": 4, "initializer_range": 0.5}
    transformers.ViTForImageClassification(transformers.ViTConfig(**SMALL, **sizes, **config)).save_pretrained(folder)
    transformers.ViTImageProcessor(size={"height": 8, "width": 8}).save_pretrained(folder)
    return folder


def at_home(pipeline, inputs, classes):
    scores = [{each["label"]: each["score"] for each in row} for row in pipeline(inputs, top_k=len(classes))]
    return np.array([[row[name] for name in classes] for row in scores])


def test_a_text_classifier_votes_as_its_pipeline_does_with_its_own_labels(transformers, tmp_path):
    folder = saved_bert(transformers, tmp_path, id2label={0: "sad", 1: "glad", 2: "calm"})
    pipeline = transformers.pipeline("text-classification", model=str(folder))
    expected = at_home(pipeline, TEXTS, ["sad", "glad", "calm"])
    said = vote_of(folder, TEXTS)
    assert_votes(said, expected)
    assert said.classes == ("sad", "glad", "calm")
    with LocalSwarm({"north": pipeline}) as swarm:
        np.testing.assert_allclose(swarm.predict(TEXTS).to_frame().p_glad, expected[:, 1], atol=1e-5)


def test_an_over_long_text_loses_its_vote_unless_the_pipeline_truncates(transformers, tmp_path):
    folder, texts = saved_bert(transformers, tmp_path), ["card0", "loan1 " * 50]
    vote = load_site("a", Site(folder)).expert.vote(Rows.of(texts))
    assert vote.ok.tolist() == [True, False]
    assert f"longer than its {MOST_TOKENS} tokens" in vote.why
    pipeline = transformers.pipeline("text-classification", model=str(folder), truncation=True)
    assert_votes(vote_of(pipeline, texts), at_home(pipeline, texts, ["LABEL_0", "LABEL_1"]))


def test_an_image_classifier_votes_as_its_pipeline_does(transformers, tmp_path):
    folder, images = saved_vit(transformers, tmp_path, id2label={0: "dog", 1: "cat"}), pictures(3, size=20)[0]
    pipeline = transformers.pipeline("image-classification", model=str(folder))
    assert_votes(vote_of(folder, images), at_home(pipeline, list(map(Image.fromarray, images)), ["dog", "cat"]))


def test_a_regressor_gives_a_number_and_other_tasks_are_refused(transformers, tmp_path):
    folder = saved_bert(transformers, tmp_path / "score", num_labels=1, problem_type="regression")
    pipeline = transformers.pipeline("text-classification", model=str(folder))
    assert_votes(vote_of(folder, TEXTS), [each["score"] for each in pipeline(TEXTS)])
    with pytest.raises(InputError, match="multi_label_classification predicts several targets"):
        vote_of(saved_bert(transformers, tmp_path / "tags", problem_type="multi_label_classification"), TEXTS)
    with pytest.raises(InputError, match=r"a BertModel.*name it as the site's `encoder`"):
        vote_of(saved_bert(transformers, tmp_path / "bare", "BertModel"), TEXTS)


def test_an_encoder_in_pytorch_is_the_mean_of_its_tokens_and_keeps_its_fingerprint_in_half(
    transformers, torch, tmp_path
):
    folder = saved_bert(transformers, tmp_path, "BertModel")
    network, encoder = transformers.AutoModel.from_pretrained(folder), Encoder(folder)
    each = [network(torch.tensor([[WORDS.index(word) for word in text.split()]]))[0][0].mean(0) for text in TEXTS]
    expected = torch.nn.functional.normalize(torch.stack(each)).detach().numpy()
    np.testing.assert_allclose(encoder.encode(TEXTS), expected, atol=1e-5)
    network.half().save_pretrained(folder)
    assert encoder.mark.matches(Encoder(folder, device="cpu").mark)


def test_an_image_encoder_in_pytorch_has_the_same_fingerprint_at_each_start(transformers, tmp_path):
    folder = saved_vit(transformers, tmp_path)
    assert Encoder(folder).mark == Encoder(folder).mark


@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
def test_a_module_in_half_precision_votes_and_is_shared(torch, precision):
    x, network = np.random.default_rng(0).normal(size=(30, 2)), torch.nn.Linear(2, 3).to(getattr(torch, precision))
    expected = network(torch.tensor(x, dtype=network.weight.dtype)).double().softmax(1).detach().numpy()
    assert_votes(vote_of(network, x, shape=[2]), expected)
    sites = {name: Site(network, train_data=(x, expected.argmax(axis=1))) for name in "ab"}
    with LocalSwarm(sites, peer_timeout=30) as swarm:
        np.testing.assert_allclose(swarm.ensemble().predict_proba(x), expected, atol=0.02)
        assert swarm.train(epochs=1).score(x, expected.argmax(axis=1)) > 0.8


def test_a_module_gets_its_rows_where_it_is_or_where_device_puts_it(torch):
    class Noting(torch.nn.Linear):
        """PyTorch's device `meta` holds no values, and stands in for a GPU."""

        def forward(self, x):
            self.seen = x.device.type, self.weight.device.type
            return torch.zeros(len(x), 1)

    for module, device, expected in [
        (Noting(2, 1), None, "cpu"),
        (Noting(2, 1), "meta", "meta"),
        (Noting(2, 1, device="meta"), None, "meta"),
    ]:
        vote_of(module, np.ones((1, 2)), shape=[2], device=device)
        assert module.seen == (expected, expected)


@pytest.mark.parametrize("device", ["cuda:99", "graphics card"])
def test_a_device_that_is_not_there_is_named(torch, device):
    with pytest.raises(InputError, match=f"can't use the device '{device}' here .*set `device`"):
        load_site("a", Site(torch.nn.Linear(2, 1), shape=[2], device=device))


def test_local_agents_are_not_forks_of_a_parent_that_has_used_cuda(torch, monkeypatch):
    class Fresh:
        def predict(self, rows):
            import torch

            is_fresh = not torch.cuda.is_initialized() and os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] == "1"
            return np.full(len(rows), float(is_fresh))

    monkeypatch.setattr(torch.cuda, "_initialized", True)
    with LocalSwarm({"north": Fresh()}) as swarm:
        assert swarm.predict([[0.0]]).prediction.tolist() == [1]


def test_a_gpu_gives_the_answers_of_the_cpu(transformers, torch, tmp_path):
    if not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    folder = saved_bert(transformers, tmp_path)
    torch.zeros(1, device="cuda")
    with LocalSwarm({"north": Site(folder, device="cuda")}) as swarm:
        np.testing.assert_allclose(swarm.predict(TEXTS).proba, vote_of(folder, TEXTS).values, atol=1e-3)
    assert Encoder(folder, device="cuda").mark.matches(Encoder(folder).mark)
