"""Bare PyTorch modules: their files, their outputs, and images."""

import numpy as np
import pytest
from helpers import ROOT
from voting import assert_votes, both, vote_of

from peerfuse import InputError, LocalSwarm, Site
from peerfuse.experts.site import load_site
from peerfuse.tables.rows import Rows

pytestmark = pytest.mark.torch


@pytest.fixture
def torch():
    module = pytest.importorskip("torch")
    module.manual_seed(0)
    return module


def small_cnn(torch, *last):
    nn = torch.nn
    return nn.Sequential(nn.Conv2d(1, 2, 3), nn.Dropout(), nn.Flatten(), nn.Linear(72, 3), *last).eval()


def test_the_example_of_three_cnns(torch, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    import images

    sites, (asked, labels) = images.sites(), images.pictures(300)
    with LocalSwarm(sites) as swarm:
        result, by_default = swarm.predict(asked.numpy(), "mean"), swarm.predict(asked[:4])
    with torch.no_grad():
        red = np.mean([site.model(asked).softmax(1)[:, 0].numpy() for site in sites.values()], axis=0)
    np.testing.assert_allclose(result.to_frame().p_red, red, atol=1e-5)
    assert list(by_default.prediction) == [["red", "blue"][label] for label in labels[:4]]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", ["pickle", "script", "program", "softmax", "double"])
def test_a_module_answers_as_it_does_at_home(form, torch, tmp_path):
    network, images = small_cnn(torch), torch.rand(5, 1, 8, 8)
    expected = network(images).softmax(1).detach().numpy()
    model = tmp_path / ("m.pt2" if form == "program" else "m.pt")
    if form == "pickle":
        torch.save(network, model)
    elif form == "script":
        torch.jit.script(network).save(model)
    elif form == "program":
        torch.export.save(torch.export.export(network, (images,), dynamic_shapes=[{0: torch.export.Dim("n")}]), model)
    else:
        model = network.append(torch.nn.Softmax(1)) if form == "softmax" else network.double()

    vote = load_site("a", Site(model, shape=[1, 8, 8])).expert.vote(Rows.of(images))
    np.testing.assert_allclose(vote.values, expected, atol=1e-6)


def test_what_a_module_lacks_is_named(torch, tmp_path):
    torch.save(small_cnn(torch).state_dict(), tmp_path / "m.pt")
    with pytest.raises(InputError, match="weights but no network"):
        load_site("a", Site(tmp_path / "m.pt"))
    with pytest.raises(InputError, match="`shape`"):
        load_site("a", Site(small_cnn(torch)))


def test_small_images_can_be_trained_on_and_ensembled(torch):
    labels = np.arange(90) % 3
    images = np.random.default_rng(0).normal(labels[:, None, None, None] - 1, 0.3, (90, 1, 8, 8)).astype("f")
    network = small_cnn(torch)
    sites = {f"s{n}": Site(network, train_data=(images[n::2], labels[n::2])) for n in range(2)}
    with LocalSwarm(sites, peer_timeout=30) as swarm:
        trained, ensemble = swarm.train(epochs=20, learning_rate=0.02), swarm.ensemble()
    assert trained.score(images, labels) > 0.9
    expected = network(torch.tensor(images)).softmax(1).detach().numpy()
    np.testing.assert_allclose(ensemble.predict_proba(images), expected, atol=1e-5)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", ["module", "script", "frozen"])
def test_a_module_s_last_layer_tells_what_it_gives(form, torch):
    nn, x = torch.nn, np.random.default_rng(0).normal(size=(9, 2)).astype("f")
    one, three = nn.Linear(2, 1), nn.Linear(2, 3)
    score, proba = one(torch.tensor(x)).detach(), three(torch.tensor(x)).softmax(1).detach().numpy()
    of_two, labels = both(score.sigmoid().numpy()[:, 0]), {"labels": {0: "well", 1: "ill"}}
    for layers, settings, expected in [
        ([three], {}, proba),
        ([three, nn.Softmax(1)], {}, proba),
        ([three, nn.LogSoftmax(1)], {}, proba),
        ([one], {}, score.numpy()[:, 0]),
        ([one], {"output": "logits"}, of_two),
        ([one, nn.Flatten(0)], labels, of_two),
        ([one, nn.Sigmoid()], {"train_data": (x, np.arange(9) % 2)}, of_two),
    ]:
        module = nn.Sequential(*layers).requires_grad_(form != "frozen")
        assert_votes(
            vote_of(torch.jit.script(module) if form == "script" else module, x, shape=[2], **settings), expected
        )


def test_a_module_of_one_logit_is_trained_and_ensembled_as_a_classifier(torch):
    x = np.random.default_rng(0).normal(size=(90, 2))
    network, y = torch.nn.Linear(2, 1), (x[:, 0] > x[:, 1]) * 1
    sites = {f"s{n}": Site(network, train_data=(x[n::2], y[n::2]), output="logits") for n in range(2)}
    with LocalSwarm(sites, peer_timeout=30) as swarm:
        trained, ensemble = swarm.train(epochs=20, learning_rate=0.1), swarm.ensemble()
    assert trained.score(x, y) > 0.9
    expected = network(torch.tensor(x).float()).sigmoid().detach().numpy()[:, 0]
    np.testing.assert_allclose(ensemble.predict_proba(x), both(expected), atol=1e-5)
