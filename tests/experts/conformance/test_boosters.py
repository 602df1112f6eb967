"""Every objective of XGBoost, LightGBM and CatBoost, in each saved form: the library's own meaning, or a refusal."""

import re

import joblib
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy import sparse
from scipy.special import expit, softmax
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.linear_model import QuantileRegressor, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from voting import assert_votes, both, vote_of

from peerfuse import InputError

DRAWS = np.random.default_rng(0)
X = pd.DataFrame(DRAWS.normal(size=(120, 2)), columns=["a", "b"])
NOISY = X.a + 0.5 * DRAWS.normal(size=120)
AMOUNT, TWO, THREE, SHARE = np.exp(NOISY), (NOISY > 0.3) * 1, np.digitize(NOISY, [-0.5, 0.5]), expit(NOISY)
GROUPS, YEARS = np.arange(120) // 10, DRAWS.uniform(1, 30, 120)
COUNTS = DRAWS.poisson(YEARS * np.exp(X.a / 2))


def pickled(model, folder):
    joblib.dump(model, path := folder / f"{type(model).__name__}.joblib")
    return path


def in_a_pipeline(model):
    return make_pipeline(FunctionTransformer().fit(X), model)


def assert_refused(forms, objective, word):
    for form in forms:
        with pytest.raises(InputError, match=f"objective {objective} predicts .*{word}"):
            vote_of(form, X)


def listed_in_the_error(train, pattern):
    with pytest.raises(Exception, match="no such") as refusal:
        train("no such")
    return set(re.findall(pattern, str(refusal.value)))


# XGBoost: for each objective, its target, and the meaning of its margins or else a word of its refusal.
XGBOOST = {
    **dict.fromkeys(
        (f"reg:{loss}" for loss in ("squarederror", "linear", "squaredlogerror", "pseudohubererror", "absoluteerror")),
        (AMOUNT, np.asarray),
    ),
    **dict.fromkeys(("count:poisson", "reg:gamma", "reg:tweedie"), (AMOUNT, np.exp)),
    "reg:logistic": (SHARE, expit),
    **dict.fromkeys(("binary:logistic", "binary:logitraw"), (TWO, lambda margins: both(expit(margins)))),
    "binary:hinge": (TWO, lambda margins: both(1.0 * (margins > 0))),
    **dict.fromkeys(("multi:softprob", "multi:softmax"), (THREE, lambda margins: softmax(margins, axis=1))),
    "reg:quantileerror": (AMOUNT, "quantile 0.9"),
    **dict.fromkeys(("survival:cox", "survival:aft"), (AMOUNT, "survival")),
    **dict.fromkeys(("rank:ndcg", "rank:pairwise", "rank:map"), (TWO, "ranks")),
}


def xgboost_forms(objective, y, folder, **options):
    """A Booster, and where there is one, a scikit-learn class; each in each of its files."""
    matrix = xgboost.DMatrix(X, y, qid=GROUPS if "rank" in objective else None)
    matrix.set_info(label_lower_bound=y, label_upper_bound=y)
    sizes = {"num_class": 3} if y is THREE else {}
    models = [xgboost.train({"objective": objective, "nthread": 1, **sizes, **options}, matrix, 4)]
    if "rank" in objective:
        models.append(xgboost.XGBRanker(objective=objective, n_estimators=4, n_jobs=1).fit(X, y, qid=GROUPS))
    elif objective != "survival:aft":
        kind = xgboost.XGBClassifier if y is TWO or y is THREE else xgboost.XGBRegressor
        models.append(kind(objective=objective, n_estimators=4, n_jobs=1, **options).fit(X, y))

    forms = [*(pickled(model, folder) for model in models), *map(in_a_pipeline, models[1:])]
    for model in models:
        for suffix in ("ubj", "json"):
            model.save_model(path := folder / f"{type(model).__name__}.{suffix}")
            forms.append(path)
    return forms, models[0].predict(xgboost.DMatrix(X), output_margin=True)


def test_xgboost_lists_no_other_objective():
    def train(objective):
        xgboost.train({"objective": objective}, xgboost.DMatrix(X, TWO), 1)

    assert listed_in_the_error(train, r"candidate: (\S+)") <= set(XGBOOST)


@pytest.mark.filterwarnings("ignore:.*reg.linear")
@pytest.mark.parametrize("objective", XGBOOST)
def test_xgboost(objective, tmp_path):
    y, meaning = XGBOOST[objective]
    options = {"quantile_alpha": 0.9} if "quantile" in objective else {}
    forms, margins = xgboost_forms(objective, y, tmp_path, **options)
    if isinstance(meaning, str):
        return assert_refused(forms, objective, meaning)
    for form in forms:
        assert_votes(vote_of(form, X, holdout_data=X.assign(y=y)[:4]), meaning(margins))


LIGHTGBM = {
    **dict.fromkeys(("regression", "regression_l1", "huber", "fair", "mape"), (AMOUNT, np.asarray)),
    **dict.fromkeys(("poisson", "gamma", "tweedie"), (AMOUNT, np.exp)),
    "cross_entropy": (SHARE, expit),
    "binary": (TWO, lambda raw: both(expit(raw))),
    "multiclass": (THREE, lambda raw: softmax(raw, axis=1)),
    "multiclassova": (THREE, lambda raw: expit(raw) / expit(raw).sum(axis=1, keepdims=True)),
    "quantile": (AMOUNT, "quantile 0.9"),
    "cross_entropy_lambda": (SHARE, "intensity"),
    **dict.fromkeys(("lambdarank", "rank_xendcg"), (TWO, "ranks")),
}
QUICK = {"n_estimators": 4, "min_child_samples": 5, "n_jobs": 1, "verbose": -1}


def lightgbm_forms(model, folder):
    model.booster_.save_model(folder / "model.txt")
    return [pickled(model, folder), pickled(model.booster_, folder), folder / "model.txt", in_a_pipeline(model)]


@pytest.mark.parametrize("objective", LIGHTGBM)
def test_lightgbm(objective, tmp_path):
    y, meaning = LIGHTGBM[objective]
    if meaning == "ranks":
        model = lightgbm.LGBMRanker(objective=objective, **QUICK).fit(X, y, group=np.bincount(GROUPS))
    else:
        kind = lightgbm.LGBMClassifier if y is TWO or y is THREE else lightgbm.LGBMRegressor
        model = kind(objective=objective, **QUICK).fit(X, y)
    if isinstance(meaning, str):
        return assert_refused(lightgbm_forms(model, tmp_path), objective, meaning)
    for form in lightgbm_forms(model, tmp_path):
        assert_votes(vote_of(form, X, holdout_data=X.assign(y=y)[:4]), meaning(model.predict(X, raw_score=True)))


CATBOOST = {
    **dict.fromkeys(("RMSE", "MAE", "MAPE", "RMSPE", "LogCosh", "Lq:q=3", "Huber:delta=1"), (AMOUNT, np.asarray)),
    **dict.fromkeys(("Quantile", "Expectile:alpha=0.5"), (AMOUNT, np.asarray)),
    **dict.fromkeys(("Poisson", "Tweedie:variance_power=1.5"), (AMOUNT, np.exp)),
    "RMSEWithUncertainty": (AMOUNT, lambda raw: raw[:, 0]),
    **dict.fromkeys(
        ("Logloss", "CrossEntropy", "Focal:focal_alpha=0.5;focal_gamma=1"), (TWO, lambda raw: both(expit(raw)))
    ),
    "MultiClass": LIGHTGBM["multiclass"],
    "MultiClassOneVsAll": LIGHTGBM["multiclassova"],
    "Quantile:alpha=0.9": (AMOUNT, "quantile 0.9"),
    "Expectile:alpha=0.8": (AMOUNT, "expectile 0.8"),
    "MultiQuantile:alpha=0.1,0.9": (AMOUNT, "several quantiles"),
    "LogLinQuantile": (AMOUNT, "logarithm"),
    "Cox": (AMOUNT, "survival"),
    "SurvivalAft": (np.c_[AMOUNT, AMOUNT], "survival"),
    **dict.fromkeys(("MultiRMSE", "MultiRMSEWithMissingValues"), (np.c_[AMOUNT, SHARE], "several targets")),
    **dict.fromkeys(("MultiLogloss", "MultiCrossEntropy"), (np.c_[TWO, X.b > 0], "several targets")),
    **dict.fromkeys(("PairLogit", "PairLogitPairwise", "YetiRank", "YetiRankPairwise", "LambdaMart"), (TWO, "ranks")),
    **dict.fromkeys(("QueryRMSE", "QuerySoftMax", "GroupQuantile"), (TWO, "ranks")),
    **dict.fromkeys(("StochasticFilter", "StochasticRank:metric=NDCG"), (TWO, "ranks")),
}
QUIET = {"iterations": 3, "depth": 2, "verbose": 0, "thread_count": 1, "allow_writing_files": False}


@pytest.mark.slow
def test_catboost_trains_with_no_other_objective():
    import catboost

    def train(objective):
        catboost.CatBoost({"loss_function": objective, **QUIET}).fit(X, TWO, group_id=GROUPS)

    for other in listed_in_the_error(train, r"'(\w+)'") - {name.partition(":")[0] for name in CATBOOST}:
        with pytest.raises(
            (catboost.CatBoostError, AttributeError)
        ):  # a metric, or one for a GPU or for a function of the user's
            train(other)


@pytest.mark.slow
@pytest.mark.parametrize("objective", CATBOOST)
def test_catboost(objective, tmp_path):
    import catboost

    y, meaning = CATBOOST[objective]
    options, grouped = {"loss_function": objective, **QUIET}, {"group_id": GROUPS} if meaning == "ranks" else {}
    plain = catboost.CatBoost(options).fit(X, y, **grouped)
    forms = [pickled(plain, tmp_path), tmp_path / "model.cbm", tmp_path / "model.json"]
    plain.save_model(str(forms[1]))
    plain.save_model(str(forms[2]), format="json")
    if isinstance(meaning, str):
        return assert_refused(forms, objective.partition(":")[0], meaning)

    kind = catboost.CatBoostRegressor if y is AMOUNT else catboost.CatBoostClassifier
    for form in [*forms, pickled(model := kind(**options).fit(X, y), tmp_path), in_a_pipeline(model)]:
        assert_votes(vote_of(form, X), meaning(plain.predict(X, prediction_type="RawFormulaVal")))


def test_a_median_is_a_prediction_and_output_overrules_a_refusal(tmp_path):
    forms, medians = xgboost_forms("reg:quantileerror", AMOUNT, tmp_path, quantile_alpha=0.5)
    assert_votes(vote_of(forms[0], X), medians)
    upper = lightgbm.LGBMRegressor(objective="quantile", **QUICK).fit(X, AMOUNT)
    assert_votes(vote_of(upper, X, output="number"), upper.predict(X))


@pytest.mark.parametrize(
    "model",
    [
        QuantileRegressor(quantile=0.1),
        GradientBoostingRegressor(loss="quantile", n_estimators=2),
        GridSearchCV(xgboost.XGBRegressor(objective="survival:cox", n_estimators=2), {}, cv=2),
    ],
    ids=lambda model: type(model).__name__,
)
def test_scikit_learn_hides_no_objective(model):
    with pytest.raises(InputError, match=r"objective \S+ predicts"):
        vote_of(model.fit(X, AMOUNT), X)


def test_a_share_is_a_probability_where_the_target_has_two_classes_and_else_is_said_to_be_assumed():
    booster = xgboost.train({"objective": "reg:logistic"}, xgboost.DMatrix(X, TWO), 4)
    expected = booster.predict(xgboost.DMatrix(X))
    for settings in ({"train_data": X.assign(y=TWO)}, {"output": "probabilities"}, {"labels": {0: "no", 1: "yes"}}):
        assert_votes(vote_of(booster, X, **settings), both(expected))
    assert "set `output`" in vote_of(booster, X).warnings


def test_an_objective_of_the_user_s_own_warns_until_output_is_set():
    def logistic(y, raw):
        return expit(raw) - y, expit(raw) * expit(-raw)

    model = lightgbm.LGBMClassifier(objective=logistic, **QUICK).fit(X, TWO)
    expected = both(expit(model.predict(X, raw_score=True)))
    assert "objective (custom) is not known" in vote_of(model, X).warnings
    np.testing.assert_allclose(vote_of(model, X).values, expected)
    assert_votes(vote_of(model.booster_, X, output="logits"), expected)
    assert "not known" in vote_of(xgboost.XGBRegressor(objective=logistic, n_estimators=2).fit(X, TWO), X).warnings


def test_an_early_stopped_booster_stops_at_its_best_tree(tmp_path):
    matrix, against = xgboost.DMatrix(X, AMOUNT), [(xgboost.DMatrix(X, -AMOUNT), "worse")]
    booster = xgboost.train({}, matrix, 20, evals=against, early_stopping_rounds=5, verbose_eval=False)
    booster.save_model(tmp_path / "m.ubj")
    assert booster.best_iteration + 1 < booster.num_boosted_rounds()
    assert_votes(
        vote_of(tmp_path / "m.ubj", X), booster.predict(matrix, iteration_range=(0, booster.best_iteration + 1))
    )


def test_xgboost_gets_as_gaps_what_it_learned_as_gaps(tmp_path):
    flags = 1.0 * (X.to_numpy() > 0)
    y = flags @ [3, -2]
    model = xgboost.XGBRegressor(n_estimators=10).fit(sparse.csr_matrix(flags), y)
    said = vote_of(model, flags, train_data=(flags, y))
    np.testing.assert_allclose(said.values, model.predict(sparse.csr_matrix(flags)))
    assert "sparse matrix" in said.warnings

    filled = X.mask(X > 0.5, -999)
    model = xgboost.XGBRegressor(n_estimators=10, missing=-999).fit(filled, NOISY)
    model.save_model(tmp_path / "m.ubj")
    said = vote_of(tmp_path / "m.ubj", filled, train_data=filled.assign(y=NOISY))
    np.testing.assert_allclose(said.values, model.predict(filled))
    assert "-999 as a gap" in said.warnings


def test_zeros_that_xgboost_learned_as_zeros_stay_so():
    flags = 1.0 * (X > 0)
    model = xgboost.XGBRegressor(n_estimators=10).fit(flags, NOISY)
    assert_votes(vote_of(model, flags, train_data=flags.assign(y=NOISY)), model.predict(flags))


def test_an_exposure_is_xgboost_s_base_margin(tmp_path):
    model = xgboost.XGBRegressor(objective="count:poisson", n_estimators=4).fit(X, COUNTS, base_margin=np.log(YEARS))
    expected, rows = model.predict(X, base_margin=np.log(YEARS)), X.assign(years=YEARS, logged=np.log(YEARS))
    for form in (model, model.get_booster(), in_a_pipeline(model)):
        assert_votes(vote_of(form, rows, exposure="years"), expected)
    assert_votes(vote_of(model, rows.iloc[:, ::-1], offset="logged"), expected)


@pytest.mark.parametrize(
    ("objective", "y"), [("poisson", COUNTS), ("regression", COUNTS), ("binary", TWO)], ids=range(3)
)
def test_lightgbm_s_init_score_is_missed_and_then_used(objective, y):
    booster = lightgbm.train({"objective": objective, **QUICK}, lightgbm.Dataset(X, y, init_score=np.log(YEARS)))
    assert "init_score" in vote_of(booster, X).warnings
    expected = LIGHTGBM[objective][1](booster.predict(X, raw_score=True) + np.log(YEARS))
    assert_votes(vote_of(booster, X.assign(years=YEARS), exposure="years"), expected)


def test_an_average_of_zero_is_not_taken_for_an_init_score():
    model = lightgbm.LGBMClassifier(**QUICK).fit(X, NOISY.median() < NOISY)
    assert_votes(vote_of(model, X), model.predict_proba(X))


@pytest.mark.slow
def test_an_exposure_is_catboost_s_baseline():
    import catboost

    pool = catboost.Pool(X, COUNTS, baseline=np.log(YEARS)[:, None])
    model = catboost.CatBoostRegressor(loss_function="Poisson", **QUIET).fit(pool)
    assert_votes(vote_of(model, X.assign(years=YEARS), exposure="years"), model.predict(pool))


def test_an_exposure_is_refused_where_it_would_be_ignored():
    with pytest.raises(InputError, match="`exposure` is for a model of"):
        vote_of(Ridge().fit(X, COUNTS), X, exposure="years")
