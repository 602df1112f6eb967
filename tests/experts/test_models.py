"""The real libraries, through files, as a site would use them."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import joblib
import lightgbm
import numpy as np
import onnx.parser
import pandas as pd
import pytest
import skops.io
import xgboost
from helpers import ROOT, Gaussian, InMemory, regression_table, some_rows
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.linear_model import BayesianRidge, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC

from peerfuse import InputError, LocalSwarm, PeerfuseWarning, Site, check_expert
from peerfuse.experts.expert import ModelFailure
from peerfuse.experts.onnx.convert import import_skl2onnx
from peerfuse.experts.onnx.export import export
from peerfuse.experts.onnx.sandbox import shared_graph
from peerfuse.experts.site import load_site

skl2onnx = import_skl2onnx()
FloatTensorType = skl2onnx.common.data_types.FloatTensorType
StringTensorType = skl2onnx.common.data_types.StringTensorType
DATA = regression_table(300)
X, Y = DATA.drop(columns="y"), DATA.y


def alone(site, rows=X, target="y"):
    return InMemory({"only": site}, target).predict(rows, rule="mean")


@pytest.mark.parametrize(
    ("model", "kind"),
    [
        (make_pipeline(StandardScaler(), BayesianRidge()), "gaussian"),
        (GridSearchCV(Ridge(), {"alpha": [0.1, 1]}), "point"),
        (xgboost.XGBRegressor(n_estimators=5), "point"),
        (lightgbm.LGBMRegressor(n_estimators=5, verbose=-1, n_jobs=1), "point"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_regressors_from_joblib_files(model, kind, tmp_path):
    joblib.dump(model.fit(X, Y), tmp_path / "m.joblib")
    site = Site(tmp_path / "m.joblib", holdout_data=DATA)
    assert load_site("a", site).expert.kind == kind and check_expert(model, X) == []
    np.testing.assert_allclose(alone(site, DATA[["c", "y", "a", "b"]])["mean"], model.predict(X), 1e-6, 1e-9)


@pytest.mark.parametrize(
    "model",
    [
        xgboost.XGBRegressor(n_estimators=5),
        xgboost.XGBClassifier(n_estimators=5),
        lightgbm.LGBMRegressor(n_estimators=5, verbose=-1, n_jobs=1),
        lightgbm.LGBMClassifier(n_estimators=5, verbose=-1, n_jobs=1),
        RandomForestRegressor(20, random_state=0),
    ],
    ids=lambda model: type(model).__name__,
)
def test_models_convert_to_onnx(model):
    site = load_site(
        "a", Site(model.fit(X.to_numpy(), (Y > 1) * 1), features=list(X), holdout_data=DATA.assign(y=(Y > 1) * 1))
    )
    graph = shared_graph(export(site.expert, site.holdout.rows), classifies=bool(site.expert.classes))
    at_home = getattr(model, "predict_proba", model.predict)(X.to_numpy())
    np.testing.assert_allclose(graph.values(X), at_home.reshape(len(X), -1), atol=1e-4)


def test_a_conversion_that_answers_differently_is_not_shared():
    class Unfaithful(Ridge):
        def to_onnx(self):
            return skl2onnx.to_onnx(Ridge().fit(X.to_numpy(), -Y), X.to_numpy(np.float32)).SerializeToString()

    site = load_site("a", Site(Unfaithful().fit(X, Y), holdout_data=DATA))
    with pytest.raises(ModelFailure, match="answers differently"):
        export(site.expert, site.holdout.rows)


def test_skops_and_onnx_regressors(tmp_path):
    model = RandomForestRegressor(5, random_state=0).fit(X.to_numpy(), Y)
    skops.io.dump(model, tmp_path / "m.skops")
    (tmp_path / "m.onnx").write_bytes(skl2onnx.to_onnx(model, X.to_numpy(np.float32)).SerializeToString())
    for name in ("m.skops", "m.onnx"):
        answer = alone(Site(tmp_path / name, features=["a", "b", "c"], holdout_data=DATA), X[["c", "b", "a"]])
        np.testing.assert_allclose(answer["mean"], model.predict(X.to_numpy()), atol=1e-4)


def test_an_onnx_forest_votes_where_float32_rounds_a_probability_below_zero(tmp_path):
    model = RandomForestClassifier(10, random_state=0).fit(X.to_numpy(), (X.a > 0) * 1)
    (tmp_path / "m.onnx").write_bytes(skl2onnx.to_onnx(model, X.to_numpy(np.float32)).SerializeToString())
    answer = alone(Site(tmp_path / "m.onnx", features=list(X)))
    np.testing.assert_allclose(answer["proba"], model.predict_proba(X.to_numpy()), atol=1e-5)
    assert answer["proba"].min() >= 0


@pytest.mark.parametrize("last", ["Softmax", "Identity"])
def test_a_missing_value_leaves_the_other_rows_of_an_onnx_network_alone(last):
    graph = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 13]> net (float[N, 2] x) => (float[N, 2] y) {{ y = {last}(x) }}'
    )
    proba = shared_graph(graph.SerializeToString(), classifies=True).values(np.array([[0, np.log(9)], [np.nan, 0]]))
    np.testing.assert_allclose(proba, [[0.1, 0.9], [np.nan, np.nan]], atol=1e-6)


def test_skops_types_outside_scikit_learn_must_be_listed(tmp_path):
    skops.io.dump(Gaussian(0), tmp_path / "m.skops")
    with pytest.raises(InputError, match=r"trusted = \['helpers.Gaussian'\]"):
        load_site("a", Site(tmp_path / "m.skops"))
    assert load_site("a", Site(tmp_path / "m.skops", trusted=["helpers.Gaussian"])).expert.kind == "gaussian"


@pytest.mark.slow
def test_a_swarm_of_four_libraries_with_text_columns_and_different_codings(tmp_path):
    x = X.assign(job=np.random.default_rng(0).choice(["clerk", "cook", "?"], len(X)))
    y = np.where(Y + 2 * (x.job == "cook") > 2, "high", "low")

    def encoded(model):
        return make_pipeline(
            make_column_transformer((OneHotEncoder(), ["job"]), (StandardScaler(), ["a", "b", "c"])), model
        )

    forest, logistic = (
        encoded(RandomForestClassifier(5, random_state=0)).fit(x, y),
        encoded(LogisticRegression()).fit(x, y),
    )
    types = [(name, (StringTensorType if name == "job" else FloatTensorType)([None, 1])) for name in x]
    (tmp_path / "m.onnx").write_bytes(skl2onnx.convert_sklearn(logistic, initial_types=types).SerializeToString())
    typed = x.astype({"job": "category"})
    boosted = xgboost.XGBClassifier(n_estimators=5, enable_categorical=True).fit(typed, y == "low")
    light = lightgbm.LGBMClassifier(n_estimators=5, verbose=-1, n_jobs=1).fit(typed[["job", "c"]], y)
    x.assign(level=y).to_csv(tmp_path / "train.csv", index=False)
    data = {"train_data": tmp_path / "train.csv", "categories": {"job": list(typed.job.cat.categories)}}
    with pytest.raises(InputError, match="set `labels`"):
        load_site("xgb", Site(boosted, **data), "level")
    sites = {
        "forest": forest,
        "onnx": tmp_path / "m.onnx",
        "xgb": Site(boosted, labels={0: "high", 1: "low"}, **data),
        "light": Site(light, **data),
    }
    with LocalSwarm(sites, target="level") as swarm:
        result = swarm.predict(x[::-1].rename(columns=str.upper).assign(extra="ignored"))
    each = [
        forest.predict_proba(x),
        logistic.predict_proba(x),
        boosted.predict_proba(typed),
        light.predict_proba(typed[["job", "c"]]),
    ]
    assert result.classes.tolist() == ["high", "low"] and not result.missing
    np.testing.assert_allclose(result.proba[::-1], np.mean(each, axis=0), atol=1e-5)
    assert list(result.to_frame()) == ["prediction", "p_high", "p_low", "voters", "status"]


def test_a_classifier_without_probabilities_votes_for_its_class():
    model = LinearSVC().fit(X, Y > 1)
    assert (alone(model)["proba"][:, 1] == model.predict(X)).all()


def test_rename_and_na_values():
    own = DATA.rename(columns={"a": "alpha", "y": "outcome"})
    model = lightgbm.LGBMRegressor(n_estimators=5, verbose=-1, n_jobs=1).fit(own.drop(columns="outcome"), Y)
    site = Site(model, holdout_data=own, rename={"alpha": "a", "outcome": "y"}, na_values={"b": [-999]})
    expected = model.predict(own.drop(columns="outcome").assign(b=np.nan))
    np.testing.assert_allclose(alone(site, X.assign(b=-999))["mean"], expected)


@pytest.mark.slow
@pytest.mark.parametrize("column", ["count", "flag", "day"])
def test_a_model_that_cares_gets_its_columns_in_their_own_types(column, tmp_path):
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(X.index % 3, "D")
    x = X.assign(count=X.index % 3, flag=X.b > 0, day=days)[["a", column]]
    spell = FunctionTransformer(lambda d: d.day.dt.day_of_week.to_frame() if column == "day" else d.astype(str))
    encoder = make_column_transformer(
        ("passthrough", ["a"]), (make_pipeline(spell, OneHotEncoder(handle_unknown="ignore")), [column])
    )
    model = make_pipeline(encoder, Ridge()).fit(x, Y)
    x.assign(y=Y).to_csv(tmp_path / "h.csv", index=False)
    with_gap = x.astype({column: object}).mask(np.eye(len(x), 2, 1, bool))
    for data in [x.assign(y=Y)] + [tmp_path / "h.csv"] * (column != "day"):
        np.testing.assert_allclose(alone(Site(model, holdout_data=data), with_gap)["mean"][1:], model.predict(x)[1:])
    assert "train_data" in check_expert(model, x)[0]


@pytest.mark.slow
def test_labels_keep_their_type():
    y = np.where(Y > 1, "1", "2")
    with LocalSwarm({"a": LogisticRegression().fit(X, y)}) as swarm:
        assert (
            np.mean(swarm.predict(X).prediction == y) > 0.7 and swarm.distill(X, surrogate="linear").score(X, y) > 0.7
        )
        with pytest.raises(InputError, match="three agents"):
            swarm.distill()


def test_a_stray_word_in_a_site_s_data_does_not_make_the_column_text():
    data = DATA.astype({"a": object}).replace({DATA.a[0]: "kg"})
    assert InMemory({"a": Site(Ridge().fit(X, Y), train_data=data)}, "y").facts.scales[0] > 1


@pytest.mark.slow
def test_a_bare_array_model_warns_that_the_order_is_assumed_and_text_is_never_read_as_a_gap():
    model = lightgbm.LGBMRegressor(n_estimators=5, verbose=-1, n_jobs=1).fit(X.to_numpy(), Y)
    with LocalSwarm({"bare": model, "named": Site(model, holdout_data=DATA)}, target="y", quorum=1) as swarm:
        with pytest.warns(PeerfuseWarning) as caught:
            result = swarm.predict(X.astype({"a": object}).replace({X.a[1]: "twelve"}))
        assert sum("order" in text for text in {str(warning.message) for warning in caught}) == 2
        assert result.voters[:3].tolist() == [2, 0, 2]
        with pytest.raises(InputError, match="site named needs the column 'b'"):
            swarm.predict(X[["a", "c"]])


def test_the_remote_example(monkeypatch):
    class Service(BaseHTTPRequestHandler):
        def do_POST(self):
            rows = pd.DataFrame(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["rows"])
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"mean": list(2 * rows.a), "std": [1] * len(rows)}).encode())

    with HTTPServer(("127.0.0.1", 0), Service) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("MODEL_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.syspath_prepend(ROOT / "examples")
        np.testing.assert_allclose(alone("remote_model:RemoteModel")["mean"], 2 * X.a)
        server.shutdown()


@pytest.mark.torch
def test_the_torch_example(monkeypatch, tmp_path):
    torch = pytest.importorskip("torch")
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    import torch_model

    torch.save((network := torch_model.network()).state_dict(), "weights.pt")
    answer = alone("torch_model:Classifier", pd.DataFrame(some_rows(), columns=["chol", "age"]))
    expected = network(torch.tensor(some_rows()[:, ::-1].copy()).float()).softmax(1).detach().numpy()
    np.testing.assert_allclose(answer["proba"], expected[:, ::-1], atol=1e-6)


def black_box(**members):
    return type("BlackBox", (), members)()


@pytest.mark.parametrize(
    ("model", "complaint"),
    [
        (GaussianProcessRegressor(), "not been fitted"),
        ({"weights": 1}, "not a model"),
        (black_box(log_density=lambda self, rows, y: -y * y), "y_range"),
        (black_box(predict_proba=lambda self, rows: None), "classes_"),
        (black_box(predict=lambda self, rows: np.ones((len(rows), 2))), "wrong shape"),
        (black_box(predict=lambda self, rows: np.random.rand(len(rows))), "two different answers"),
        (black_box(predict=lambda self, rows: np.arange(len(rows))), "depends on the other rows"),
        (black_box(predict=lambda self, rows, return_std: (rows.a, 0 * rows.a)), "zero or negative spread"),
        (black_box(predict_proba=lambda self, rows: np.ones((len(rows), 2)), classes_=[0, 1]), "impossible value"),
    ],
)
def test_check_expert_says_what_is_wrong(model, complaint):
    assert complaint in check_expert(model, X)[0]
