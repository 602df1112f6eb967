"""Converting a site's model to ONNX: the graph answers as the model does, gaps and all, or the true reason is given."""

import libraries
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingRegressor, RandomForestClassifier
from sklearn.ensemble import RandomForestRegressor as Forest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from peerfuse import Site
from peerfuse.experts.expert import Expert, ModelFailure
from peerfuse.experts.onnx import convert as to_onnx
from peerfuse.experts.onnx.export import export, graph_inputs
from peerfuse.experts.onnx.sandbox import shared_graph
from peerfuse.experts.outputs.meaning import interpreted
from peerfuse.experts.site import load_site
from peerfuse.tables.rows import Rows

X, Y = libraries.table(["gappy", "mass (kg)"], 200, np.random.default_rng(0))
COMPLETE = X.assign(y=Y).dropna()


def converted(model, data, asked):
    """What the graph says: the prediction, or the probability of the second class."""
    site = load_site("a", Site(model, train_data=data), "y")
    graph = export(site.expert, site.train.rows)
    inputs = graph_inputs(graph, site.train.rows.names, site.train.rows.named)
    kind = "classifier" if site.expert.classes else "point"
    shared = shared_graph(graph, classifies=bool(site.expert.classes))
    vote = Expert(interpreted(shared.source, shared.meaning), kind, inputs, site.expert.classes).vote(Rows.of(asked))
    assert vote.ok.all(), vote.why
    return vote.values[:, 1 if site.expert.classes else 0]


@pytest.mark.parametrize(
    "model",
    [
        Forest(5, random_state=0),
        ExtraTreesRegressor(5, random_state=0),
        make_pipeline(StandardScaler(), Forest(5, random_state=0)),
        HistGradientBoostingRegressor(max_iter=5),
        make_pipeline(FunctionTransformer(), xgboost.XGBRegressor(n_estimators=5)),
        make_pipeline(StandardScaler(), lightgbm.LGBMRegressor(n_estimators=5, verbose=-1, n_jobs=1)),
    ],
    ids=range(6),
)
@pytest.mark.filterwarnings("ignore:X does not have valid")
def test_gaps_go_the_way_that_the_model_learned_though_the_site_s_rows_have_none(model):
    close = np.isclose(converted(model.fit(X, Y), COMPLETE, X), model.predict(X), atol=1e-4)
    assert close[X.gappy.isna()].mean() > 0.9 and close.mean() > 0.9  # float32 may tip a row on a threshold


def test_a_classifying_forest_too():
    model = RandomForestClassifier(5, random_state=0).fit(X, Y > 0)
    said = converted(model, COMPLETE.assign(y=Y > 0), X)
    np.testing.assert_allclose(said, model.predict_proba(X)[:, 1], atol=1e-5)


def test_a_graph_that_is_wrong_only_on_gaps_is_not_shared(monkeypatch):
    monkeypatch.setattr(to_onnx, "_mend_gaps", lambda graph, model: None)
    with pytest.raises(ModelFailure, match=r"differently where '.*' is missing"):
        converted(Forest(5, random_state=0).fit(X, Y), COMPLETE, X)


@pytest.mark.parametrize("classifies", [False, True])
@pytest.mark.parametrize(
    ("make", "columns"),
    [
        (libraries.xgboost_class, ["mass (kg)", "gappy", "grade", "ward", "flag"]),
        (libraries.xgboost_booster, ["rank"]),
        (libraries.lightgbm_class, ["mass (kg)", "gappy", "grade", "ward", "rank"]),
        (libraries.lightgbm_file, ["mass (kg)"]),
        (libraries.catboost_class, ["gappy"]),
        (libraries.scikit_learn, ["mass (kg)", "count", "blank_word", "grade"]),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_each_library_converts_with_its_categories(make, columns, classifies, tmp_path):
    x, y = libraries.table(columns, 120, np.random.default_rng(1))
    y = (y > y.median()).astype(int) if classifies else y
    fitted = make(x, y, tmp_path)
    np.testing.assert_allclose(converted(fitted.model, x.assign(y=y), x), fitted.at_home(x), atol=1e-4)


def test_a_classifier_without_probabilities_converts():
    model = RidgeClassifier().fit(COMPLETE[list(X)], COMPLETE.y > 0)
    said = converted(model, COMPLETE.assign(y=COMPLETE.y > 0), COMPLETE[list(X)])
    assert (said == model.predict(COMPLETE[list(X)])).all()


@pytest.mark.parametrize(
    ("make", "columns", "reason"),
    [
        (libraries.catboost_class, ["word"], "CatBoost exports no categorical"),
        (libraries.own_step, ["day"], "no type for the times in 'day'"),
        (libraries.regressors, ["count"], "no converter for a RegressionResults"),
    ],
    ids=range(3),
)
def test_the_reason_is_the_true_one(make, columns, reason, tmp_path):
    x, y = libraries.table(columns, 60, np.random.default_rng(1))
    with pytest.raises(ModelFailure, match=reason):
        converted(make(x, y, tmp_path).model, x.assign(y=y), x)


def test_a_step_of_the_user_s_own_is_named():
    model = make_pipeline(FunctionTransformer(np.tanh), Forest(2)).fit(X, Y)
    with pytest.raises(ModelFailure, match="FunctionTransformer"):
        converted(model, COMPLETE, X)


def test_a_text_pipeline_is_refused_for_its_operator():
    memos = pd.DataFrame({"memo": ["stolen card", "coffee shop"] * 3, "y": [1, 0] * 3})
    model = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(memos.memo, memos.y)
    with pytest.raises(ModelFailure, match="operator Tokenizer"):
        converted(model, memos, memos)
