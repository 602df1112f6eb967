"""What is particular to each library, against the library's own answer."""

import os
from unittest import mock

import joblib
import libraries
import lightgbm
import numpy as np
import onnx
import onnx.parser
import pandas as pd
import pytest
import xgboost
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC

from peerfuse import InputError, Site, check_expert
from peerfuse.experts.onnx.convert import import_skl2onnx
from peerfuse.experts.site import load_site
from peerfuse.tables.rows import Rows

X, Y = libraries.table(["mass (kg)"], 90, np.random.default_rng(0))
THREE = np.digitize(Y, [-1, 1])


def vote(model, rows=X, **settings):
    expert = load_site("a", Site(model, **settings), "y").expert
    said = expert.vote(Rows.of(rows))
    assert said.ok.all(), said.why
    return expert.classes, said.values


@pytest.mark.parametrize("objective", ["multi:softprob", "multi:softmax"])
def test_an_xgboost_booster_of_several_classes(objective):
    def booster(objective):
        return xgboost.train({"objective": objective, "num_class": 3}, xgboost.DMatrix(X, THREE), 3)

    classes, proba = vote(booster(objective), X.iloc[:, ::-1])
    np.testing.assert_allclose(proba, booster("multi:softprob").predict(xgboost.DMatrix(X)), atol=1e-6)
    assert classes == ("0", "1", "2")


def test_an_xgboost_file_stops_where_its_class_did(tmp_path):
    model = xgboost.XGBRegressor(n_estimators=50, early_stopping_rounds=3)
    model.fit(X, Y, eval_set=[(X, -Y)], verbose=False).save_model(tmp_path / "m.ubj")
    np.testing.assert_allclose(vote(tmp_path / "m.ubj")[1][:, 0], model.predict(X), atol=1e-6)


def test_levels_that_xgboost_has_not_kept_must_be_listed():
    x = X.assign(grade=pd.Categorical(np.array(["élevé", "bas", "moyen"])[THREE], ["moyen", "élevé", "bas"]))
    model = xgboost.XGBRegressor(n_estimators=3, enable_categorical=True).fit(x, Y)
    words = x.astype({"grade": str})
    with pytest.raises(InputError, match=r"'grade'.*`categories`"):
        vote(model, train_data=words.assign(y=Y))
    said = vote(model, words, categories={"grade": ["moyen", "élevé", "bas"]})[1]
    np.testing.assert_allclose(said[:, 0], model.predict(x), atol=1e-6)
    assert check_expert(model, x) == []


def test_lightgbm_with_an_ordered_category_beside_columns_that_look_like_codes():
    x, y = libraries.table(["flag", "rank", "grade"], 90, np.random.default_rng(0))
    model = lightgbm.LGBMRegressor(n_estimators=5, min_child_samples=3, verbose=-1, n_jobs=1).fit(x, y)
    words = x.astype({"rank": str, "grade": str})
    np.testing.assert_allclose(vote(model, words)[1][:, 0], model.predict(x))
    assert check_expert(model, x) == []


@pytest.mark.slow
def test_catboost_s_other_outputs(tmp_path):
    import catboost

    quiet = {"iterations": 5, "verbose": 0, "thread_count": 1, "allow_writing_files": False}
    counts = catboost.CatBoostRegressor(loss_function="Poisson", **quiet).fit(X, Y.abs())
    counts.save_model(str(tmp_path / "m.json"), format="json")
    np.testing.assert_allclose(vote(tmp_path / "m.json")[1][:, 0], counts.predict(X), 1e-6)

    unsure = catboost.CatBoostRegressor(loss_function="RMSEWithUncertainty", **quiet).fit(X, Y)
    np.testing.assert_allclose(vote(unsure)[1] ** [1, 2], unsure.predict(X))
    plain = catboost.CatBoost({"loss_function": "MultiClass", **quiet}).fit(X, THREE + 1)
    np.testing.assert_allclose(vote(plain)[1], plain.predict(X, prediction_type="Probability"))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_statsmodels_classes():
    import statsmodels.api as sm
    from statsmodels.miscmodels.ordinal_model import OrderedModel

    data = X.assign(ill=np.where(Y > 0, "yes", "no"), kind=np.array(["c", "a", "b"])[THREE])
    binomial = sm.GLM.from_formula("ill ~ np.tanh(dose)", data, family=sm.families.Binomial()).fit()
    classes, proba = vote(binomial, X[["dose"]])
    np.testing.assert_allclose(proba[:, classes.index("no")], binomial.predict(X))

    several = sm.MNLogit(data.kind, sm.add_constant(X[["dose"]])).fit(disp=0)
    classes, proba = vote(several)
    assert classes == ("a", "b", "c") and np.allclose(proba, several.predict())

    ordered = OrderedModel(THREE + 1, X[["dose"]]).fit(disp=0)
    classes, proba = vote(ordered)
    assert classes == ("1", "2", "3") and np.allclose(proba, ordered.predict())

    counts = sm.NegativeBinomial(THREE, sm.add_constant(X[["dose"]])).fit(disp=0)
    np.testing.assert_allclose(vote(counts)[1][:, 0], counts.predict())


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_an_mlflow_function_gets_the_types_of_its_signature(tmp_path):
    import mlflow.pyfunc

    class Priced(mlflow.pyfunc.PythonModel):
        def predict(self, context, model_input, params=None):
            return model_input.dose + 10 * (model_input.code == "11")

    x = X[["dose"]].astype("float32").assign(code=(11 + THREE).astype(str))
    signature = mlflow.models.infer_signature(x)
    mlflow.pyfunc.save_model(tmp_path / "m", python_model=Priced(), signature=signature, pip_requirements=[])
    said = vote(tmp_path / "m", x.astype({"code": int}).iloc[:, ::-1])[1]
    np.testing.assert_allclose(said[:, 0], x.dose + 10 * (THREE == 0), 1e-6)
    assert os.environ["MLFLOW_DISABLE_TELEMETRY"] == "true"


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("labels", [[1, 2, 3], ["b", "c", "a"], [5, 9, 9]], ids=str)
@pytest.mark.parametrize(
    ("model", "options"),
    [
        (GaussianNB(), {"zipmap": True}),
        (GaussianNB(), {"zipmap": False}),
        (GaussianNB(), {"zipmap": "columns"}),
        (LogisticRegression(), {"zipmap": False, "output_class_labels": True}),
        (RidgeClassifier(), None),
        (SVC(), None),
    ],
    ids=range(6),
)
def test_every_form_of_onnx_classifier(model, options, labels, tmp_path):
    x = X.to_numpy(np.float32)
    model = clone(model).fit(x, np.array(labels)[THREE])
    (tmp_path / "m.onnx").write_bytes(import_skl2onnx().to_onnx(model, x, options=options).SerializeToString())
    classes, proba = vote(tmp_path / "m.onnx", x)
    assert classes == tuple(map(str, model.classes_))
    np.testing.assert_allclose(
        proba, model.predict_proba(x) if options else model.predict(x)[:, None] == model.classes_, atol=1e-5
    )


def test_onnx_weights_in_a_second_file_and_a_batch_of_one(tmp_path):
    def save(weight):
        graph = onnx.parser.parse_model(
            '<ir_version: 8, opset_import: ["": 13]> net (float[1, 2] x) => (float[1, 1] y) { y = MatMul(x, w) }'
        )
        graph.graph.initializer.append(onnx.numpy_helper.from_array(np.full((2, 1), weight, "f"), "w"))
        (tmp_path / "m.data").unlink(missing_ok=True)
        onnx.save(graph, tmp_path / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
        return load_site("a", Site(tmp_path / "m.onnx")).fingerprint

    assert save(1) != save(3)
    np.testing.assert_allclose(vote(tmp_path / "m.onnx")[1][:, 0], 3 * X.sum(axis=1), atol=1e-5)
    (tmp_path / "m.data").unlink()
    with pytest.raises(InputError, match=r"m\.data, which is missing"):
        vote(tmp_path / "m.onnx")


def test_a_pickle_of_another_version_and_a_dropped_threshold_are_named(tmp_path):
    model = FixedThresholdClassifier(LogisticRegression(), threshold=0.1).fit(X, Y > 0)
    with mock.patch("sklearn.base.__version__", "1.2.2"):
        joblib.dump(model, tmp_path / "m.joblib")
    version, threshold = load_site("a", Site(tmp_path / "m.joblib")).warnings
    assert "scikit-learn 1.2.2" in version and "threshold of 0.1" in threshold


def test_a_pickle_that_names_its_script_says_what_to_do(tmp_path):
    (tmp_path / "m.pkl").write_bytes(b"c__main__\ndoubled\n.")
    with pytest.raises(InputError, match="into a module"):
        load_site("a", Site(tmp_path / "m.pkl"))


@pytest.mark.parametrize(
    ("site", "complaint"),
    [
        (Site(Ridge().fit(X, np.c_[Y, Y])), "several targets"),
        (Site(Ridge().fit(X, Y), train_data=(X, np.c_[Y, Y])), "several targets"),
        (Site(Ridge().fit(X, Y), train_data=(X, np.zeros(90, [("died", "?"), ("days", "f8")]))), "survival"),
        (Site(Ridge().fit(X, Y), types={"dose": "complex"}), "no type 'complex'"),
        (Site(Ridge().fit(X, Y), types={"weight": "text"}), "`types` names 'weight'"),
        (Site(make_pipeline(FunctionTransformer(), Ridge()).fit(X, Y), categories={"dose": [1, 1]}), "once"),
        (Site(Ridge().fit(X, Y), shape=[0]), "`shape`"),
        (Site(None), "no model"),
    ],
    ids=range(8),
)
def test_refusals_at_start_up(site, complaint):
    with pytest.raises(InputError, match=complaint):
        load_site("a", site)
