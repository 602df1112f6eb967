"""Verma et al.'s ensemble, ring and parameter fusion, on scikit-learn's digits."""

import json
import os
import signal

import joblib
import lightgbm
import numpy as np
import onnx
import pandas as pd
import pytest
from helpers import InMemory, cli, regression_table, wait_for
from onnx import TensorProto, helper
from scipy import optimize
from sklearn import linear_model
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LogisticRegression, SGDClassifier, SGDRegressor
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import peerfuse
from peerfuse import InputError, LocalSwarm, NoQuorum, Site
from peerfuse.experiments.verma.times import training_times
from peerfuse.experts.expert import Expert, ModelFailure
from peerfuse.experts.onnx import sandbox
from peerfuse.experts.onnx.convert import import_skl2onnx
from peerfuse.experts.schema.inputs import Inputs
from peerfuse.experts.trainable import trainable
from peerfuse.fusion.runtime.job import NoOptions
from peerfuse.jobs.ensemble import job as ensemble
from peerfuse.jobs.train import team as parameters
from peerfuse.tables.files.read import read_table

X, Y = load_digits(return_X_y=True)
X, Y = (array[np.random.default_rng(0).permutation(len(X))] for array in (X / 16, Y))
TEST = slice(1400, None)


def share(index, count, wrong=False):
    x, y = X[index:1400:count], (Y[index:1400:count] + 3 * wrong) % 10
    cut = len(x) * 4 // 5
    return {"train_data": (x[:cut], y[:cut]), "holdout_data": (x[cut:], y[cut:])}


def fitted_sites(count, **settings):
    families = [LogisticRegression(max_iter=300), RandomForestClassifier(8, random_state=0)]
    data = [share(index, count) for index in range(count)]
    return {
        f"s{i}": Site(clone(families[i % 2]).fit(*own["train_data"]), **own, **settings) for i, own in enumerate(data)
    }


def network():
    return MLPClassifier((32,), learning_rate_init=0.01)


@pytest.mark.slow
def test_the_ensemble_is_the_weighted_mean_of_the_originals_and_beats_the_mean_site(tmp_path):
    sites = fitted_sites(4)
    with LocalSwarm(sites) as swarm:
        swarm.ensemble().save(tmp_path / "e.npz")
    model = peerfuse.load(tmp_path / "e.npz")
    accuracy = np.array(
        [[site.model.score(*scorer.holdout_data) for site in sites.values()] for scorer in sites.values()]
    )
    weights = (accuracy / accuracy.sum(axis=1, keepdims=True)).mean(axis=0)
    np.testing.assert_allclose(list(model.info["details"]["weights"].values()), weights, atol=0.003)
    each = np.array([site.model.predict_proba(X[TEST]) for site in sites.values()])
    np.testing.assert_allclose(model.predict_proba(X[TEST]), np.tensordot(weights, each, 1), atol=0.004)
    assert (
        model.score(X[TEST], Y[TEST]) > np.mean([site.model.score(X[TEST], Y[TEST]) for site in sites.values()]) + 0.015
    )


def test_a_model_that_holds_rows_needs_its_own_permission_and_none_is_scored_on_its_training_rows():
    data, allow = share(0, 3), ["predict", "ensemble"]
    near = Site(KNeighborsClassifier().fit(*data["train_data"]), **data, allow=allow)
    bare = Site(LogisticRegression(max_iter=300).fit(*data["train_data"]), train_data=data["train_data"], allow=allow)
    swarm = InMemory({"bare": bare, "near": near})
    info = swarm.ask(ensemble.ENSEMBLE, NoOptions()).model.info
    assert "share_rows" in info.missing["near"] and info.details["scores"]["bare"] == {}


@pytest.mark.slow
def test_a_regression_ensemble_with_text_columns_from_the_command_line(tmp_path):
    data, lines, models = (
        regression_table(600).assign(**{"home town": ["Ely", "Hull", "York"] * 200}),
        ['target = "y"'],
        [],
    )
    for index in range(2):
        own = data[index::2]
        encoder = make_column_transformer((OneHotEncoder(), ["home town"]), remainder="passthrough")
        models.append(
            make_pipeline(encoder, RandomForestRegressor(5, random_state=0)).fit(
                own[:200].drop(columns="y"), own.y[:200]
            )
        )
        joblib.dump(models[-1], tmp_path / f"{index}.joblib")
        own[200:].to_csv(tmp_path / f"{index}.csv", index=False)
        lines += [f'[agents.s{index}]\nmodel = "{index}.joblib"\nholdout_data = "{index}.csv"']
    (tmp_path / "s.toml").write_text("\n".join(lines))
    weights = json.loads(cli("ensemble", "s.toml", "-o", "e.npz", "--json", cwd=tmp_path).stdout)["weights"]
    cli("predict", "e.npz", "0.csv", "-o", "out.csv", cwd=tmp_path)
    rows = pd.read_csv(tmp_path / "0.csv").drop(columns="y")
    expected = sum(weight * model.predict(rows) for weight, model in zip(weights.values(), models, strict=True))
    np.testing.assert_allclose(pd.read_csv(tmp_path / "out.csv").prediction, expected, atol=1e-4)


class DiesWhileSaving:
    """A model whose process is killed between writing the server's state and putting it in place."""

    def __init__(self, model, trigger):
        self.model, self.trigger, self.classes_, self.n_features_in_ = model, trigger, model.classes_, 64

    def predict_proba(self, rows):
        fsync = os.fsync
        os.fsync = lambda fd: os.kill(os.getpid(), signal.SIGKILL) if self.trigger.exists() else fsync(fd)
        return self.model.predict_proba(rows)

    def to_onnx(self):
        skl2onnx = import_skl2onnx()

        return skl2onnx.to_onnx(self.model, X[:1].astype(np.float32), name="model").SerializeToString()


@pytest.mark.slow
def test_sites_that_come_one_at_a_time_are_each_held_once_whatever_happens_to_the_server(tmp_path):
    sites = fitted_sites(4, state_dir=tmp_path / "state")
    sites["s0"] = Site(
        DiesWhileSaving(sites["s0"].model, tmp_path / "die"), **share(0, 4), state_dir=tmp_path / "state"
    )
    with LocalSwarm(sites) as swarm:
        for name in ("s1", "s2", "s3"):
            swarm.kill(name)

        def visit(name):
            swarm.restart(name)
            wait_for(lambda: swarm.status("s0")["up"] == ["s0", name])
            try:
                return swarm.ensemble(server="s0")
            finally:
                swarm.kill(name)
                swarm.restart("s0")

        assert visit("s1").contributors == ["s0", "s1"]
        (tmp_path / "die").touch()
        with pytest.raises(NoQuorum):
            visit("s2")
        (tmp_path / "die").unlink()
        assert visit("s3").contributors == ["s0", "s1", "s3"]
        assert visit("s2").contributors == ["s0", "s1", "s2", "s3"]
        swarm._sites["s1"] = Site(LogisticRegression().fit(X[:50], Y[:50]), **share(1, 4))
        model = visit("s1")
    details = model.info["details"]
    assert model.contributors == ["s0", "s1", "s2", "s3"] and sum(details["weights"].values()) == pytest.approx(1)
    assert sorted(scorer for scorer, own in details["scores"].items() if "s1" in own) == ["s0", "s1"]
    assert model.score(X[TEST], Y[TEST]) > 0.9


def graph(nodes, tensors=()):
    ports = [helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, 1]) for name in "xy"]
    body = helper.make_graph(nodes, "g", ports[:1], ports[1:], list(tensors))
    return helper.make_model(body, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString()


@pytest.mark.slow
def test_a_peer_s_graph_can_t_read_files_or_take_unbounded_memory_or_time(tmp_path, monkeypatch):
    (tmp_path / "private").write_bytes(bytes(4))
    outside = onnx.numpy_helper.from_array(np.zeros(1, np.float32), "w")
    onnx.external_data_helper.set_external_data(outside, str(tmp_path / "private"))

    def heavy(size, products):
        shape = onnx.numpy_helper.from_array(np.array([size, size]), "shape")
        nodes = [helper.make_node("ReduceSum", ["x"], ["one"]), helper.make_node("Expand", ["one", "shape"], ["m0"])]
        nodes += [helper.make_node("MatMul", [f"m{i}", "m0"], [f"m{i + 1}"]) for i in range(products)]
        return graph([*nodes, helper.make_node("ReduceSum", [f"m{products}"], ["y"])], [shape])

    box, row = sandbox.Sandbox(), np.ones((1, 1))
    with pytest.raises(ModelFailure, match="refers to a file"):
        box.run(graph([helper.make_node("Add", ["x", "w"], ["y"])], [outside]), row, 1)
    with pytest.raises(ModelFailure, match="failed"):
        box.run(heavy(40_000, 0), row, 1)
    monkeypatch.setattr(sandbox, "SECONDS", 1.0)
    with pytest.raises(sandbox.GraphOverran):
        box.run(heavy(3000, 2000), row, 1)
    monkeypatch.undo()
    assert box.run(graph([helper.make_node("Neg", ["x"], ["y"])]), row, 1) == -1
    box.close()


@pytest.mark.parametrize(
    ("architecture", "classes"),
    [
        (SGDClassifier(loss="log_loss"), 2),
        (SGDClassifier(loss="log_loss"), 10),
        (network(), 2),
        (network(), 10),
        (SGDRegressor(), 0),
        (MLPRegressor(hidden_layer_sizes=(8,)), 0),
    ],
)
def test_arrays_alone_predict_as_scikit_learn_does(architecture, classes):
    first, second = (
        trainable(Expert(architecture, "untrained", Inputs()), 64, "0123456789"[:classes], 0, seed) for seed in (0, 1)
    )
    first.step(X[:200], Y[:200] % (classes or 10))
    second.load(first.state())
    expected = first.model.predict_proba(X[TEST]) if classes else first.model.predict(X[TEST])[:, None]
    np.testing.assert_allclose(second.outputs(X[TEST]), expected, atol=1e-9)


@pytest.fixture(scope="module")
def learners():
    with LocalSwarm({f"s{index}": Site(network(), **share(index, 4)) for index in range(4)}) as swarm:
        yield swarm


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["ring", "weighted", "average"])
def test_training_comes_near_central_training(learners, scheme):
    central = network().set_params(random_state=0).fit(X[:1120], Y[:1120]).score(X[TEST], Y[TEST])
    model = learners.train(scheme, epochs=12)
    assert model.score(X[TEST], Y[TEST]) > 0.97 * central and model.contributors == ["s0", "s1", "s2", "s3"]


@pytest.mark.slow
def test_the_ring_skips_a_dead_site_and_resumes_from_its_checkpoint(learners, tmp_path):
    class Interrupted(Exception):
        pass

    def interrupt(done, total):
        learners.kill("s0", step=2)  # the site that is asked, at the end of the next stage
        raise Interrupted

    with pytest.raises(Interrupted):
        learners.train("ring", epochs=12, checkpoint=tmp_path / "c", progress=interrupt)
    with pytest.raises(InputError, match="these settings"):
        learners.train("ring", epochs=3, checkpoint=tmp_path / "c")
    model = learners.train("ring", epochs=12, checkpoint=tmp_path / "c")
    learners.restart("s0")
    history = model.info["details"]["history"]
    assert [len(stage["took_part"]) for stage in history] == [4, 3, 3] and "s0" in history[1]["missing"]
    assert model.score(X[TEST], Y[TEST]) > 0.93
    with pytest.raises(InputError, match="not been fitted"):
        learners.predict(X[:2])


@pytest.mark.slow
def test_least_squares_weights_shut_out_wrong_labels_and_misfits_lose_their_vote():
    sites = {f"s{index}": Site(network(), **share(index, 5, wrong=index > 2)) for index in range(5)}
    sites["wide"] = Site(MLPClassifier((7,)), **share(0, 5))
    sites["wild"] = Site(MLPClassifier((32,), solver="sgd", learning_rate_init=1e200), **share(0, 5))
    with LocalSwarm(sites) as swarm:
        weighted, plain = (swarm.train(scheme, epochs=20, server="s0") for scheme in ("weighted", "average"))
    assert weighted.score(X[TEST], Y[TEST]) > max(0.92, plain.score(X[TEST], Y[TEST]) + 0.03)
    assert "other shapes" in weighted.missing["wide"] and "training" in weighted.missing["wild"]


@pytest.mark.slow
def test_training_a_regressor_from_the_command_line(tmp_path):
    lines = ['target = "y"']
    for index in range(2):
        (data := regression_table(500, index)).assign(y=1000 * data.y).to_csv(tmp_path / f"{index}.csv", index=False)
        lines += [f'[agents.s{index}]\nmodel = "m.joblib"\ntrain_data = "{index}.csv"\nholdout_data = "{index}.csv"']
    joblib.dump(MLPRegressor(hidden_layer_sizes=(32,), learning_rate_init=0.02), tmp_path / "m.joblib")
    (tmp_path / "s.toml").write_text("\n".join(lines))
    assert "s0, s1" in cli("train", "s.toml", "--scheme", "ring", "--epochs", 20, "-o", "m.npz", cwd=tmp_path).stdout
    scores = json.loads(cli("evaluate", "m.npz", "0.csv", "--json", cwd=tmp_path).stdout)["fusion"]
    assert scores["error"] < 900 and 0.8 < scores["coverage"] < 0.97 and not (tmp_path / "m.npz.checkpoint").exists()


def test_the_weights_are_the_constrained_least_squares_optimum():
    draws = np.random.default_rng(0)
    truth = draws.random((30, 3))
    outputs = (
        truth
        + draws.normal(size=(4, 30, 3)) * np.array([0.1, 0.2, 0.3, 0.1])[:, None, None]
        + [[[0]], [[0]], [[0.1]], [[1]]]
    )
    limits = {"bounds": [(0, 1)] * 4, "constraints": {"type": "eq", "fun": lambda w: w.sum() - 1}, "tol": 1e-12}
    best = optimize.minimize(lambda w: np.sum((np.tensordot(w, outputs, 1) - truth) ** 2), np.full(4, 0.25), **limits).x
    np.testing.assert_allclose(parameters.least_squares_weights(outputs, truth), best, atol=1e-5)
    with pytest.raises(ModelFailure, match="all-zero"):
        parameters.check_state({"w": np.zeros(3)})


def test_the_time_formulas():
    assert training_times(4, 10, 6, 1, 2, 0.5) == {"central": 50, "ring": 40, "server": 10}


@pytest.mark.torch
def test_pytorch_modules_with_batch_norm_train_and_join_an_ensemble(tmp_path):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    nn = torch.nn
    module = nn.Sequential(nn.Linear(64, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 10))
    with LocalSwarm({f"s{index}": Site(module, **share(index, 3)) for index in range(3)}) as swarm:
        ring, weighted = (swarm.train(scheme, epochs=8, learning_rate=0.01) for scheme in ("ring", "weighted"))
    for model in (ring, weighted):
        model.save(tmp_path / "m.npz")
        assert peerfuse.load(tmp_path / "m.npz").score(X[TEST], Y[TEST]) > 0.94
        arrays = {name.removeprefix("parameter."): a for name, a in model.stored.arrays.items() if name != "onnx"}
        assert arrays["1.num_batches_tracked"].dtype == np.int64 and arrays["1.running_mean"].any()
    module.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
    with LocalSwarm({f"s{index}": Site(module, **share(index, 2)) for index in range(2)}) as swarm:
        np.testing.assert_allclose(swarm.ensemble().predict_proba(X[TEST]), weighted.predict_proba(X[TEST]), atol=1e-5)


@pytest.mark.parametrize(
    ("model", "option"),
    [
        (linear_model.SGDRegressor(average=True), "average=True"),
        (linear_model.SGDClassifier("modified_huber"), "modified_huber"),
        (linear_model.SGDClassifier(class_weight="balanced"), "balanced"),
    ],
    ids=range(3),
)
def test_an_option_that_training_cannot_carry_is_refused_by_name(model, option):
    with pytest.raises(ModelFailure, match=option):
        trainable(Expert(model, "untrained", Inputs()), 2, ["a", "b"], 0, 0)


def test_an_export_that_differs_from_the_library_s_model_is_caught():
    learner = trainable(Expert(linear_model.SGDRegressor(), "untrained", Inputs()), 2, [], 0, 0)
    x = np.random.default_rng(0).normal(size=(9, 2))
    learner.step(x, x[:, 0])
    learner.check_export(x)
    learner.model.predict = lambda rows: np.exp(rows @ learner.model.coef_)
    with pytest.raises(ModelFailure, match="answers differently"):
        learner.check_export(x)


@pytest.mark.slow
def test_an_ensemble_of_boosters_reads_a_file_s_categories_and_training_keeps_text_labels(tmp_path):
    x = regression_table(90).drop(columns="y")
    labels = np.where(x.a > 0, "1", "2")
    with LocalSwarm({"a": Site(linear_model.SGDClassifier(), train_data=(x, labels))}) as swarm:
        assert swarm.train(epochs=5).score(x, labels) > 0.9

    x["grade"] = pd.Categorical(np.resize(["None", "11", "high"], 90), ["high", "None", "11"])
    y = x.a + 5 * x.grade.cat.codes
    model = lightgbm.LGBMRegressor(n_estimators=9, min_data_per_group=3, n_jobs=1, verbose=-1).fit(x, y)
    with LocalSwarm({name: Site(model, holdout_data=(x, y)) for name in "ab"}, peer_timeout=30) as swarm:
        ensemble = swarm.ensemble()
    x.to_csv(tmp_path / "rows.csv", index=False)
    np.testing.assert_allclose(ensemble.predict(read_table(tmp_path / "rows.csv")), model.predict(x), atol=1e-4)
