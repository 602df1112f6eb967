"""Graphs and served models, with their outputs reordered, renamed, rounded and quantised."""

import itertools

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from model_servers import served
from scipy.special import expit, softmax
from sklearn.linear_model import BayesianRidge, LinearRegression, LogisticRegression
from voting import assert_votes, both, vote_of

from peerfuse import InputError, Site
from peerfuse.experts.onnx.convert import import_skl2onnx
from peerfuse.experts.onnx.export import export
from peerfuse.experts.onnx.sandbox import shared_graph
from peerfuse.experts.site import load_site

X = np.random.default_rng(0).normal(size=(60, 2))
WIDE, NARROW = np.array([[2.0, -2, 0.5], [1, 1, -2]]), np.array([[3.0], [-1]])
LOGITS, SCORE = X @ WIDE, (X @ NARROW)[:, 0]
PROBA, TWO = softmax(LOGITS, axis=1), (SCORE > 0) * 1
ROUNDED = PROBA.round(1) / PROBA.round(1).sum(axis=1, keepdims=True)
QUANTISED = (PROBA * 255).round() / (PROBA * 255).round().sum(axis=1, keepdims=True)
CONSTANTS = {"wide": WIDE, "narrow": NARROW, "one": 1.0, "ten": 10.0, "step": 1 / 255, "nought": 0.0}


@pytest.fixture
def graph(tmp_path):
    """Makes a file of some lines, which may use `z`, three logits, and `s`, one score."""

    def saved(outputs, lines=""):
        model = onnx.parser.parse_model(
            f'<ir_version: 8, opset_import: ["": 17]> net (float[N, 2] x) => ({", ".join(outputs)})'
            f"{{ z = MatMul(x, wide) s = MatMul(x, narrow) {lines} }}"
        )
        model.graph.initializer.extend(onnx.numpy_helper.from_array(np.float32(v), k) for k, v in CONSTANTS.items())
        onnx.save(model, tmp_path / "m.onnx")
        return tmp_path / "m.onnx"

    return saved


SPREADS = {"std": (np.asarray, "Identity(d)"), "Variance": (np.square, "Mul(d, d)"), "log_std": (np.log, "Log(d)")}


@pytest.mark.parametrize("spread", SPREADS)
@pytest.mark.parametrize("main", ["prediction", "mean", "days"])
def test_a_spread_goes_by_its_name_in_any_order(graph, main, spread):
    (as_given, line), std = SPREADS[spread], 1 + np.abs(SCORE)

    def model(x):
        score = (x @ NARROW)[:, 0]
        return {name: score if name == main else as_given(1 + np.abs(score)) for name in order}

    for order in itertools.permutations([main, spread]):
        lines = f"{main} = Identity(s) a = Abs(s) d = Add(a, one) {spread} = {line}"
        with served(model) as server:
            for said in (vote_of(server.url, X), vote_of(graph([f"float[N, 1] {name}" for name in order], lines), X)):
                assert_votes(said, SCORE)
                np.testing.assert_allclose(said.std, std, rtol=1e-5)


def test_a_second_target_is_no_spread(graph):
    def model(x):
        return {"weight": x[:, 0], "height": x[:, 1] ** 2}

    two = graph(["float[N, 1] weight", "float[N, 1] height"], "weight = Identity(s) height = Abs(s)")
    with served(model) as server:
        for form in (two, server.url):
            with pytest.raises(InputError, match="outputs are weight, height; name the one to use `prediction`"):
                vote_of(form, X)
    said = vote_of(
        graph(["float[N, 1] height", "float[N, 1] prediction"], "prediction = Identity(s) height = Abs(s)"), X
    )
    assert_votes(said, SCORE)
    assert np.isnan(said.std).all()


ENDINGS = {
    "linear": ("y = Identity(z)", PROBA),
    "softmax": ("y = Softmax(z)", PROBA),
    "log softmax": ("y = LogSoftmax(z)", PROBA),
    "rounded": ("p = Softmax(z) t = Mul(p, ten) r = Round(t) y = Div(r, ten)", ROUNDED),
    "quantised": ("p = Softmax(z) q = QuantizeLinear(p, step) y = DequantizeLinear(q, step)", QUANTISED),
    "averaged": ("p = Softmax(z) y = Mean(p, p)", PROBA),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_graph_s_last_operators_tell_here_and_wherever_it_is_shared(graph, ending):
    lines, expected = ENDINGS[ending]
    path = graph(["float[N, 3] y"], lines)
    assert_votes(vote_of(path, X), expected)
    site = load_site("a", Site(path, train_data=(X, PROBA.argmax(axis=1))))
    np.testing.assert_allclose(shared_graph(export(site.expert, site.train.rows), True).values(X), expected, atol=1e-5)


def test_a_graph_that_the_last_release_stored_is_read_as_it_was_then(graph):
    quantised = graph(["float[N, 3] y"], "p = Softmax(z) t = Mul(p, step) y = Add(t, p)").read_bytes()
    np.testing.assert_allclose(shared_graph(quantised, True).values(X), softmax(PROBA * 256 / 255, axis=1), atol=1e-6)
    two = graph(["float[N, 1] a", "float[N, 1] prediction"], "a = Identity(s) prediction = Abs(s)").read_bytes()
    np.testing.assert_allclose(shared_graph(two, False).values(X)[:, 0], SCORE, atol=1e-5)


def test_a_softmax_counts_for_more_than_a_name_and_other_outputs_are_passed_over(graph):
    assert_votes(vote_of(graph(["float[N, 3] logits"], "logits = Softmax(z)"), X), PROBA)
    for order in itertools.permutations(["float[N, 3] logits", "float[N, 2] hidden"]):
        assert_votes(vote_of(graph(order, "logits = Identity(z) hidden = Relu(x)"), X), PROBA)


def test_logits_that_happen_to_add_up_to_one_are_logits(graph):
    lines = (
        "m = ReduceMean<axes = [1]>(z) c = Sub(z, m) third = Constant<value = float {0.33333334}>() y = Add(c, third)"
    )
    assert_votes(vote_of(graph(["float[N, 3] y"], lines), X), PROBA)


def test_an_argmax_or_a_threshold_votes_for_a_class(graph):
    assert_votes(vote_of(graph(["int64[N, 1] y"], "y = ArgMax<axis = 1>(z)"), X), np.eye(3)[PROBA.argmax(axis=1)])
    assert_votes(vote_of(graph(["bool[N, 1] y"], "y = Greater(s, nought)"), X), both(TWO))


def test_one_logit(graph):
    path = graph(["float[N, 1] y"], "y = Identity(s)")
    assert_votes(vote_of(path, X), SCORE)
    assert_votes(vote_of(path, X, output="logits"), both(expit(SCORE)))
    said = vote_of(path, X, train_data=(X, TWO), labels={0: "well", 1: "ill"})
    assert_votes(said, both(expit(SCORE)))
    assert said.classes == ("well", "ill")
    with pytest.raises(InputError, match="two classes; set `output`"):
        vote_of(path, X, train_data=(X, TWO))


def test_one_sigmoid_is_of_a_class_or_a_proportion_as_the_target_is(graph):
    path = graph(["float[N, 1] y"], "y = Sigmoid(s)")
    assert_votes(vote_of(path, X, train_data=(X, TWO)), both(expit(SCORE)))
    assert_votes(vote_of(path, X, train_data=(X, expit(SCORE))), expit(SCORE))
    assert "set `output`" in vote_of(path, X).warnings


def test_a_graph_of_several_targets_is_no_classifier(graph, tmp_path):
    with pytest.raises(InputError, match="several targets"):
        vote_of(graph(["float[N, 3] y"], "y = Identity(z)"), X, train_data=(X, SCORE))
    converted = import_skl2onnx().to_onnx(LinearRegression().fit(X, LOGITS), np.float32(X))
    onnx.save(converted, tmp_path / "m.onnx")
    with pytest.raises(InputError, match="several targets"):
        vote_of(tmp_path / "m.onnx", X)


@pytest.mark.parametrize("zipmap", [True, False, "columns"])
def test_a_converted_classifier_with_its_outputs_reversed(zipmap, tmp_path):
    model = LogisticRegression().fit(X, np.array(["low", "a b", "high"])[PROBA.argmax(axis=1)])
    converted = import_skl2onnx().to_onnx(model, np.float32(X), options={"zipmap": zipmap})
    converted.graph.output.reverse()
    onnx.save(converted, tmp_path / "m.onnx")
    assert_votes(vote_of(tmp_path / "m.onnx", X), model.predict_proba(X))


def test_a_converted_gaussian_with_its_outputs_reversed(tmp_path):
    model = BayesianRidge().fit(X, SCORE + X[::-1, 0])
    converted = import_skl2onnx().to_onnx(model, np.float32(X), options={"return_std": True})
    converted.graph.output.reverse()
    onnx.save(converted, tmp_path / "m.onnx")
    said = vote_of(tmp_path / "m.onnx", X)
    assert_votes(said, model.predict(X))
    (std,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(["std"], {"X": np.float32(X)})
    np.testing.assert_allclose(said.std, std.ravel())


SERVED = {
    "probabilities": (lambda z: softmax(z, axis=1), PROBA),
    "Probs:0": (lambda z: softmax(z, axis=1).round(1), ROUNDED),
    "softmax": (lambda z: (softmax(z, axis=1) * 255).round() / 255, QUANTISED),
    "logits": (np.asarray, PROBA),
}


@pytest.mark.parametrize("name", SERVED)
def test_a_served_output_goes_by_its_name_or_by_the_setting(name):
    given, expected = SERVED[name]
    with served(lambda x: {"hidden": x, name: given(x @ WIDE)}) as server:
        assert_votes(vote_of(server.url, X), expected)

    labels = {0: "a", 1: "b", 2: "c"}
    with served(lambda x: {"output__0": given(x @ WIDE)}) as server:
        assert_votes(vote_of(server.url, X, output="logits" if name == "logits" else "probabilities"), expected)
        assumed = vote_of(server.url, X, labels=labels)
    np.testing.assert_allclose(assumed.values, expected, atol=1e-5)
    assert "is assumed" in assumed.warnings


@pytest.mark.parametrize("classes", list(itertools.permutations(["a", "b", "c"])), ids="".join)
def test_a_served_model_s_labels_show_the_order_of_its_classes(classes):
    def model(x):
        return {"probabilities": softmax(x @ WIDE, axis=1), "label": np.array(classes)[(x @ WIDE).argmax(axis=1)]}

    with served(model) as server:
        said = vote_of(server.url, X, train_data=(X, model(X)["label"]))
    assert_votes(said, PROBA)
    assert said.classes == classes


def test_classes_that_no_row_shows_are_not_placed_silently():
    def model(x):
        return {"probabilities": np.tile([0.8, 0.1, 0.1], (len(x), 1)), "label": np.full(len(x), first)}

    with served(model) as server:
        first = "a"
        assert (
            "b, c are assumed to be in sorted order" in vote_of(server.url, X, train_data=(X[:3], list("abc"))).warnings
        )
        first = "b"
        with pytest.raises(InputError, match="`p_LABEL`"):
            vote_of(server.url, X, train_data=(X[:3], list("abc")))


def test_a_served_model_s_own_threshold_does_not_swap_its_classes():
    def model(x):
        ill = expit(x @ NARROW)[:, 0]
        return {"probabilities": both(ill), "label": (ill > 0.2) * 1}

    with served(model) as server:
        assert_votes(vote_of(server.url, X, train_data=(X, TWO)), both(expit(SCORE)))


def test_served_counts_are_numbers_if_the_site_says_so():
    with served(lambda x: {"y": (x @ NARROW).astype(int)}) as server:
        assert_votes(vote_of(server.url, X, output="number"), SCORE.astype(int))


def test_output_tells_what_any_black_box_gives():
    class Margins:
        def predict(self, rows):
            return np.asarray(rows) @ NARROW

    assert_votes(vote_of(Margins(), X, output="logits"), both(expit(SCORE)))
    with pytest.raises(InputError, match='`output` is "number"'):
        vote_of(Margins(), X, output="odds")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_an_mlflow_function_of_integer_labels_is_a_classifier(tmp_path):
    import mlflow.pyfunc

    class Labeller(mlflow.pyfunc.PythonModel):
        def predict(self, context, model_input, params=None):
            return (np.asarray(model_input)[:, 0] > 0) + 1

    mlflow.pyfunc.save_model(tmp_path / "m", python_model=Labeller(), pip_requirements=[])
    said = vote_of(tmp_path / "m", X, train_data=(X, (X[:, 0] > 0) + 1))
    assert_votes(said, both(1.0 * (X[:, 0] > 0)))
    assert said.classes == ("1", "2")


def test_a_model_that_is_no_better_than_a_constant_on_its_own_rows_is_named():
    regressor, classifier = LinearRegression().fit(X, SCORE), LogisticRegression().fit(X, TWO)
    assert_votes(vote_of(regressor, X, train_data=(X, SCORE)), SCORE)
    assert "no better than a constant" in vote_of(regressor, X, train_data=(X[:, ::-1], SCORE)).warnings
    assert "no better than a constant" in vote_of(classifier, X, train_data=(X, 1 - TWO)).warnings


@pytest.mark.parametrize("weights", [None, "balanced"])
def test_a_model_of_a_rare_class_beats_a_constant(weights):
    rare = np.arange(60) % 15 == 0
    model = LogisticRegression(class_weight=weights).fit(X, rare)
    assert_votes(vote_of(model, X, train_data=(X, rare)), model.predict_proba(X))
