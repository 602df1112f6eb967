"""Models of every library, fitted on columns of every type, each with the way that it is asked at home."""

from collections.abc import Callable
from typing import Any, NamedTuple

import joblib
import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from peerfuse.experts.onnx.convert import import_skl2onnx

LEVELS = {
    "count": [0, 1, 2, 5],
    "large": [2**53 + 1, 2**53 + 2, 2**62 + 3],
    "flag": [True, False],
    "word": ["cook", "clerk", "née", "a, b"],
    "blank_word": ["None", "NA", "Mild", "null"],
    "digits": ["11", "12", "13"],
    "code": ["007", "7", "1.50", "1.5"],
    "truth_word": ["TRUE", "FALSE", "UNKNOWN"],
    "grade": ["low", "mid", "high", "top"],
    "rank": ["third", "first", "second"],
    "ward": [7, 1, 3],
    "day": list(pd.date_range("2024-02-27", periods=4)),
    "moment": list(pd.date_range("2024-03-30 20:00", periods=4, freq="5h", tz="Europe/Paris")),
}
CATEGORIES = ("grade", "rank", "ward")
WORDS = ("word", "blank_word", "digits", "code", "truth_word")
NUMBERS = ("mass (kg)", "gappy", "count", "flag")
COLUMNS = ("mass (kg)", "gappy", *LEVELS)


def table(columns, count, draws):
    """Rows, and a target that every column moves."""
    frame, y = pd.DataFrame({"dose": draws.normal(size=count).round(3)}), np.zeros(count)
    for name in columns:
        if name in LEVELS:
            codes = draws.permutation(np.arange(count) % len(LEVELS[name]))
            frame[name] = pd.Series([LEVELS[name][code] for code in codes])
            if name in CATEGORIES:
                frame[name] = pd.Categorical(frame[name], LEVELS[name], ordered=name == "rank")
            y += np.array([0, 8, 3, -5])[codes]
        else:
            values = draws.normal(size=count).round(3)
            frame[name] = np.where((values < -0.8) & (name == "gappy"), np.nan, values)
            y += 3 * values
    return frame, pd.Series(y + frame.dose)


class Fitted(NamedTuple):
    model: Any  # as a site names it: an object or a path
    at_home: Callable[[pd.DataFrame], np.ndarray]  # the prediction, or the probability of the second class


def _said(model, rows):
    return model.predict_proba(rows)[:, 1] if hasattr(model, "predict_proba") else model.predict(rows)


def _pickled(model, folder, at_home=None):
    joblib.dump(model, folder / "model.joblib")
    return Fitted(folder / "model.joblib", at_home or (lambda rows: _said(model, rows)))


def _linear(y):
    return LogisticRegression() if y.dtype.kind == "i" else Ridge(1e-3)


def _pipeline(x, y, encoded):
    numbers = [name for name in x if name not in encoded]
    return make_pipeline(
        make_column_transformer(
            (OneHotEncoder(handle_unknown="ignore"), encoded),
            (make_pipeline(SimpleImputer(), StandardScaler()), numbers),
        ),
        _linear(y),
    )


def scikit_learn(x, y, folder):
    pipeline = _pipeline(x, y, [name for name in x if name in LEVELS])
    return _pickled(GridSearchCV(pipeline, {}, cv=2).fit(x, y), folder)


def spelled_out(rows):
    """A step of the user's own, which cares for the exact type of each column."""
    parts = {}
    for name in rows:
        if name in ("day", "moment"):
            parts[name] = rows[name].dt.strftime("%d %H")
        elif name in CATEGORIES:
            parts[name] = rows[name].cat.codes
        else:
            parts[name] = rows[name].map(repr) if name in LEVELS else rows[name]
    return pd.DataFrame(parts)


def own_step(x, y, folder):
    pipeline = _pipeline(x, y, [name for name in x if name in LEVELS])
    return _pickled(make_pipeline(FunctionTransformer(spelled_out), pipeline).fit(x, y), folder)


def histogram(x, y, folder):
    family = HistGradientBoostingClassifier if y.dtype.kind == "i" else HistGradientBoostingRegressor
    listed = [name for name in x if name in (*CATEGORIES, *WORDS)]
    return _pickled(family(max_iter=8, min_samples_leaf=3, categorical_features=listed or None).fit(x, y), folder)


def _xgboost(x, y):
    import xgboost

    family = xgboost.XGBClassifier if y.dtype.kind == "i" else xgboost.XGBRegressor
    return family(n_estimators=6, enable_categorical=True, n_jobs=1).fit(x, y)


def xgboost_class(x, y, folder):
    return _pickled(_xgboost(x, y), folder)


def xgboost_booster(x, y, folder):
    model = _xgboost(x, y)
    return _pickled(model.get_booster(), folder, lambda rows: _said(model, rows))


def xgboost_file(x, y, folder):
    path = folder / ("model.ubj" if len(x.columns) % 2 else "model.json")
    (model := _xgboost(x, y)).save_model(path)
    return Fitted(path, lambda rows: _said(model, rows))


def _lightgbm(x, y):
    import lightgbm

    family = lightgbm.LGBMClassifier if y.dtype.kind == "i" else lightgbm.LGBMRegressor
    return family(n_estimators=8, min_child_samples=3, min_data_per_group=3, n_jobs=1, verbose=-1).fit(x, y)


def lightgbm_class(x, y, folder):
    return _pickled(_lightgbm(x, y), folder)


def lightgbm_file(x, y, folder):
    (model := _lightgbm(x, y)).booster_.save_model(folder / "model.txt")
    return Fitted(folder / "model.txt", lambda rows: _said(model, rows))


def _catboost(x, y):
    import catboost

    family = catboost.CatBoostClassifier if y.dtype.kind == "i" else catboost.CatBoostRegressor
    listed = [name for name in x if name in (*CATEGORIES, *WORDS, "large", "flag")]
    return family(10, depth=4, verbose=0, thread_count=1, allow_writing_files=False).fit(x, y, cat_features=listed)


def catboost_class(x, y, folder):
    return _pickled(_catboost(x, y), folder)


def catboost_file(x, y, folder):
    (model := _catboost(x, y)).save_model(str(folder / "model.cbm"))
    return Fitted(folder / "model.cbm", lambda rows: _said(model, rows))


def formula(x, y, folder):
    import statsmodels.api as sm

    terms = " + ".join("C(count)" if name == "count" else f"Q('{name}')" for name in x)
    family = sm.families.Binomial() if y.dtype.kind == "i" else sm.families.Gaussian()
    results = sm.GLM.from_formula(f"y ~ {terms}", x.assign(y=y, unused="x"), family=family).fit(maxiter=4)
    return Fitted(results, lambda rows: results.predict(rows).to_numpy())


def regressors(x, y, folder):
    import statsmodels.api as sm

    family = sm.Logit if y.dtype.kind == "i" else sm.OLS
    results = family(y, sm.add_constant(x.astype(float))).fit(
        **({"maxiter": 2, "disp": 0} if family is sm.Logit else {})
    )
    return _pickled(
        results, folder, lambda rows: results.predict(sm.add_constant(rows.astype(float), has_constant="add"))
    )


def onnx_file(x, y, folder):
    skl2onnx = import_skl2onnx()
    from skl2onnx.common import data_types

    encoded = [name for name in x if name in (*WORDS, "count", "large")]
    model = _pipeline(x, y, encoded).fit(x, y)
    kinds = {name: data_types.StringTensorType if name in WORDS else data_types.Int64TensorType for name in encoded}
    inputs = [(name, kinds.get(name, data_types.FloatTensorType)([None, 1])) for name in x]
    (folder / "model.onnx").write_bytes(skl2onnx.convert_sklearn(model, initial_types=inputs).SerializeToString())
    return Fitted(folder / "model.onnx", lambda rows: _said(model, rows))


def mlflow_folder(x, y, folder):
    import mlflow.sklearn

    model = _pipeline(x, y, [name for name in x if name in LEVELS]).fit(x, y)
    mlflow.sklearn.save_model(model, folder / "logged", serialization_format="cloudpickle", pip_requirements=[])
    return Fitted(folder / "logged", lambda rows: _said(model, rows))


def torch_file(x, y, folder):
    import torch

    torch.manual_seed(0)
    layers = [torch.nn.Linear(x.shape[1], 4), torch.nn.Tanh(), torch.nn.Linear(4, 2 if y.dtype.kind == "i" else 1)]
    torch.save(network := torch.nn.Sequential(*layers), folder / "model.pt")

    def at_home(rows):
        out = network(torch.tensor(rows.to_numpy(np.float32))).detach()
        return (out.softmax(1) if out.shape[1] > 1 else out)[:, -1].numpy()

    return Fitted(folder / "model.pt", at_home)


# Each way of making a model, and the columns that its library takes.
LIBRARIES = {
    scikit_learn: COLUMNS,
    own_step: COLUMNS,
    histogram: (*NUMBERS, *CATEGORIES, *WORDS),
    **dict.fromkeys((xgboost_class, xgboost_booster, xgboost_file), (*NUMBERS, *CATEGORIES)),
    **dict.fromkeys((lightgbm_class, lightgbm_file), (*NUMBERS, *CATEGORIES)),
    **dict.fromkeys((catboost_class, catboost_file), (*NUMBERS, *CATEGORIES, *WORDS, "large")),
    formula: ("mass (kg)", "count", "flag", *CATEGORIES, *WORDS),
    regressors: ("mass (kg)", "count", "flag"),
    onnx_file: ("gappy", "count", "large", *WORDS),
    mlflow_folder: COLUMNS,
    torch_file: ("mass (kg)", "count", "flag"),
}
