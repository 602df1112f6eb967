import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from distilling import distil, lenders, shops
from helpers import FORMATS, InMemory, regression_table
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC

import peerfuse
from peerfuse import InputError, PeerfuseError, Site
from peerfuse.client.estimator import as_estimator
from peerfuse.fusion.runtime.job import NoOptions
from peerfuse.jobs.distill.forest import onnx as forest
from peerfuse.jobs.distill.forest import race
from peerfuse.jobs.ensemble.job import ENSEMBLE

onnxruntime = pytest.importorskip("onnxruntime")
SHOPS, NEW = shops(450)[0], shops(300, 1)[0]
TARGETS = {
    "counts": SHOPS.y,
    "numbers": np.log1p(SHOPS.y) * 100 - 50,
    "two": SHOPS.y > 4,
    "three": np.array(["few", "some", "many"])[np.digitize(SHOPS.y, [2, 8])],
}


@pytest.fixture(autouse=True)
def short_race(monkeypatch):
    monkeypatch.setattr(race, "MOST_ROUNDS", race.LAP)


def made(surrogate, target, **settings):
    return distil(
        InMemory(lenders(SHOPS.assign(y=TARGETS[target]), **settings), "y", masked=True), surrogate, use_labels=True
    )


def assert_same_answers(model, path, rows):
    session = onnxruntime.InferenceSession(path)
    assert [(port.name, port.shape[1]) for port in session.get_inputs()] == [
        (name, 1) for name in model.info["columns"]
    ]

    def tensor(port):
        column = rows[port.name]
        if column.dtype.kind == "M":
            column = (column - pd.Timestamp(0)).dt.total_seconds()
        return column.to_numpy(object if "string" in port.type else float)[:, None]

    inputs = {port.name: tensor(port) for port in session.get_inputs()}
    if model.info["classes"]:
        prediction, proba = session.run(["prediction", "probabilities"], inputs)
        np.testing.assert_allclose(proba, model.predict_proba(rows), atol=1e-5)
        answered = ~np.isnan(proba[:, 0])
        assert prediction[answered].tolist() == model.predict(rows)[answered].tolist()
        assert not set(prediction[~answered].tolist()) & set(model.classes_.tolist())
    else:
        said = session.run(["prediction", "std"], inputs)
        np.testing.assert_allclose(said[0], model.predict(rows), 1e-5, 1e-3)
        answered = ~np.isnan(said[0])
        np.testing.assert_allclose(said[1][answered], model.predict(rows, return_std=True)[1][answered], 1e-4)
    assert answered.mean() > 0.5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("surrogate", "target"),
    [
        ("auto", "numbers"),
        ("auto", "three"),
        ("forest", "counts"),
        ("forest", "two"),
        ("glm", "numbers"),
        ("glm", "two"),
        ("kernel", "numbers"),
        ("linear", "three"),
        pytest.param("neural", "numbers", marks=pytest.mark.slow),
    ],
)
def test_a_distilled_model_s_graph_gives_its_answers(surrogate, target, tmp_path):
    model, rows = made(surrogate, target), NEW.copy()
    rows.loc[0, "noise"], rows.loc[1, "town"] = np.inf, "YORK"
    if surrogate in ("auto", "forest", "glm"):
        rows.loc[2, "town"] = "Nowhere"
        rows.loc[3, "town"] = " Ely"
        model.export(tmp_path / "m.onnx", rows[3:4])
    else:
        with pytest.raises(InputError, match="categories of town"):
            model.export(tmp_path / "m.onnx")
        model.export(tmp_path / "m.onnx", rows)
    assert_same_answers(model, tmp_path / "m.onnx", rows)


def test_codes_and_the_target_s_range_are_in_the_graph(tmp_path):
    def coded(table):
        return table.assign(town=table.town.map({"Ely": 7, "Hull": 3, "None": 100, "York": 20}))

    swarm = InMemory(lenders(coded(SHOPS), types={"town": "category"}), "y", masked=True)
    model = as_estimator(
        distil(swarm, "glm", use_labels=True, family="poisson").stored.described(target_range=(2, None))
    )
    model.export(tmp_path / "m.onnx")
    assert_same_answers(model, tmp_path / "m.onnx", coded(NEW))
    assert np.nanmin(model.predict(coded(NEW))) == 2


@pytest.mark.parametrize("name", ["distilled", pytest.param("ensemble-s0", marks=pytest.mark.slow), "trained"])
def test_the_first_release_s_files_export(name, tmp_path):
    model = peerfuse.load(FORMATS / f"1/{name}.npz")
    model.export(tmp_path / "m.onnx")
    assert_same_answers(model, tmp_path / "m.onnx", regression_table(50))


@pytest.mark.slow
def test_an_ensemble_of_unlike_classifiers_becomes_one_graph(tmp_path):
    table = SHOPS.assign(y=TARGETS["three"]).drop(columns="day").dropna()
    two_classes = table[table.y != "few"]
    encode = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["town"]), remainder="passthrough")
    sites = {
        "a": (make_pipeline(encode, LogisticRegression()), table),
        "b": (RandomForestClassifier(5, random_state=0), two_classes[["noise", "price", "y"]]),
        "c": (LinearSVC(), table[["price", "y"]]),
    }
    sites = {
        name: Site(model.fit(own.drop(columns="y"), own.y), holdout_data=own) for name, (model, own) in sites.items()
    }
    model = as_estimator(InMemory(sites, "y").ask(ENSEMBLE, NoOptions()).model)
    assert model.contributors == ["a", "b", "c"]
    model.export(tmp_path / "m.onnx")
    assert_same_answers(model, tmp_path / "m.onnx", NEW)


@pytest.mark.parametrize(("labels", "no_class"), [(["no", "yes"], ""), ([0, 1], -1), ([False, True], -1)])
def test_a_row_with_no_answer_gets_no_class(labels, no_class, tmp_path):
    table = SHOPS[["town"]].assign(y=np.array(labels)[1 * TARGETS["two"]])
    distil(InMemory(lenders(table), "y", masked=True), "glm", use_labels=True).export(tmp_path / "m.onnx")
    (said,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(["prediction"], {"town": [["Ely"], ["Nowhere"]]})
    assert said[0] in labels
    assert said[1] == no_class


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_newest_operator_for_trees_stands_beside_a_converted_forest(dtype, tmp_path):
    import onnx
    from onnx import helper, numpy_helper

    # Two trees: a <= 0.5, and then whether b is 1 or 2; and c > 0.
    tensors = {"nodes_splits": [0.5, 0, 0], "leaf_weights": [1, 2, 4, 8, 16], "membership_values": [1, 2, np.nan]}
    trees = helper.make_node(
        *("TreeEnsemble", ["x"], ["y"]),
        domain="ai.onnx.ml",
        n_targets=1,
        tree_roots=[0, 2],
        nodes_modes=numpy_helper.from_array(np.array([0, 6, 3], np.uint8)),
        nodes_featureids=[0, 1, 2],
        nodes_trueleafs=[1, 1, 1],
        nodes_truenodeids=[0, 1, 3],
        nodes_falseleafs=[0, 1, 1],
        nodes_falsenodeids=[1, 2, 4],
        leaf_targetids=[0] * 5,
        **{name: numpy_helper.from_array(np.array(values, dtype)) for name, values in tensors.items()},
    )
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    ports = [[helper.make_tensor_value_info(name, kind, ["n", width])] for name, width in (("x", 3), ("y", 1))]
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("ai.onnx.ml", 5)]
    graph = helper.make_model(helper.make_graph([trees], "trees", *ports), ir_version=10, opset_imports=opsets)
    onnx.save(graph, tmp_path / "trees.onnx")

    own = regression_table(100).round({"b": 0})
    forest = RandomForestRegressor(3, random_state=0).fit(own[["a", "b", "c"]], own.y)
    sites = {
        name: Site(model, holdout_data=own) for name, model in {"new": tmp_path / "trees.onnx", "old": forest}.items()
    }
    model = as_estimator(InMemory(sites, "y").ask(ENSEMBLE, NoOptions()).model)
    assert model.contributors == ["new", "old"]
    model.export(tmp_path / "m.onnx")
    assert_same_answers(model, tmp_path / "m.onnx", own)


@pytest.mark.slow
def test_a_trained_network_s_logits_become_the_swarm_s_probabilities(tmp_path):
    from onnx import helper, numpy_helper

    weights = np.random.default_rng(0).normal(size=(3, 3)).astype(np.float32)
    ports = [helper.make_tensor_value_info(name, 1, ["n", 3]) for name in ("x", "logits")]
    layer = helper.make_node("MatMul", ["x", "w"], ["logits"])
    graph = helper.make_graph([layer], "net", ports[:1], ports[1:], [numpy_helper.from_array(weights, "w")])
    network = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 20)])

    stored = peerfuse.load(FORMATS / "1/trained.npz").stored
    scaling = stored.info.details["scaling"] | {"y_centre": 0.0, "y_scale": 1.0}
    details = stored.info.details | {"places": [2, 0, 1], "scaling": scaling}
    stored = stored.described(classes=("p", "q", "r"), details=details)
    model = as_estimator(
        stored.model_copy(update={"arrays": {"onnx": np.frombuffer(network.SerializeToString(), "u1")}})
    )
    model.export(tmp_path / "m.onnx")
    assert_same_answers(model, tmp_path / "m.onnx", regression_table(50))


def test_a_graph_that_answers_otherwise_is_not_written(tmp_path, monkeypatch):
    model = peerfuse.load(FORMATS / "2/counts.npz")
    monkeypatch.setattr(forest, "relative_std", lambda graph, terms, spread: graph.row_sums(terms))
    with pytest.raises(PeerfuseError, match="differs from the model"):
        model.export(tmp_path / "m.onnx")
    with pytest.raises(InputError, match="`export`"):
        model.save(tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


def test_the_graph_runs_where_peerfuse_can_t_be_imported(tmp_path):
    model = peerfuse.load(FORMATS / "1/distilled.npz")
    model.export(tmp_path / "m.onnx")
    program = (
        "import sys; sys.modules['peerfuse'] = sys.modules['onnx'] = None; import onnxruntime; "
        "session = onnxruntime.InferenceSession(sys.argv[1]); "
        "print(session.run(['prediction'], {'a': [[1.0]], 'b': [[2.0]], 'c': [[0.5]]})[0][0])"
    )
    quiet = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}
    said = subprocess.check_output([sys.executable, "-c", program, tmp_path / "m.onnx"], env=quiet)
    assert float(said) == pytest.approx(model.predict([[1, 2, 0.5]])[0], 1e-5)
