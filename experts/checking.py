"""Finding out what a model is by trying it, and telling its author what is wrong."""

import inspect
import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from peerfuse.errors import InputError
from peerfuse.experts.adapters.pytorch import TorchModel, is_bare_module
from peerfuse.experts.expert import Expert, Kind, ModelFailure
from peerfuse.experts.inputs import Inputs, column_types
from peerfuse.tables.names import label
from peerfuse.tables.rows import Rows

TRIAL_ROWS = 32


def feature_names(model: Any) -> list[str] | None:
    names = getattr(model, "feature_names_in_", None)
    if names is None or all(re.fullmatch(r"Column_\d+", str(name)) for name in names):  # LightGBM's for no names
        return None
    return [str(name) for name in names]


def declared_kind(model: Any) -> Kind:
    """What the model looks like. Only a real call tells a Gaussian from a point predictor for certain."""
    if hasattr(model, "__sklearn_tags__") and hasattr(model, "fit") and not _fitted(model):
        if hasattr(model, "partial_fit"):
            return "untrained"
        raise InputError("the model has not been fitted; call fit before saving it")
    if hasattr(model, "log_density"):
        span = np.asarray(getattr(model, "y_range", (0, 1) if hasattr(model, "predict") else ()))
        if span.shape != (2,) or span.dtype.kind not in "fiu" or not -np.inf < span[0] < span[1] < np.inf:
            raise InputError("a model with log_density needs predict(rows), or y_range = (low, high), to start from")
        return "density"
    if hasattr(model, "classes_") and (hasattr(model, "predict_proba") or hasattr(model, "predict")):
        if any(np.ndim(entry) for entry in model.classes_):
            raise InputError("the model predicts several targets; a swarm fuses one")
        return "classifier"
    if hasattr(model, "predict_proba"):
        raise InputError("a model with predict_proba needs classes_, the label of each column")
    if not hasattr(model, "predict"):
        raise InputError(f"a {type(model).__name__} is not a model: it has no predict, predict_proba or log_density")
    try:
        last = model.steps[-1][1] if hasattr(model, "steps") else model
        return "gaussian" if "return_std" in inspect.signature(last.predict).parameters else "point"
    except (TypeError, ValueError):
        return "point"


def _fitted(model: Any) -> bool:
    from sklearn.exceptions import NotFittedError
    from sklearn.utils.validation import check_is_fitted

    last = model.steps[-1][1] if hasattr(model, "steps") else model
    if type(last).__name__ == "GaussianProcessRegressor":  # unfitted, it predicts 0 ± 1 without complaint
        return hasattr(last, "X_train_")
    try:
        check_is_fitted(model)
    except NotFittedError:
        return not type(last).__module__.startswith(("sklearn", "xgboost", "lightgbm", "peerfuse"))
    return True


def try_out(expert: Expert, rows: Rows) -> Expert:
    """The expert with its kind and input form settled by real calls. Raises ModelFailure if none works."""
    tidy = expert.inputs.tidy(rows)[0]
    sample = tidy.take(np.argsort(np.isnan(tidy.values).any(axis=1), kind="stable")[:TRIAL_ROWS])
    kinds: list[Kind] = ["gaussian", "point"] if expert.kind in ("gaussian", "point") else [expert.kind]
    failures = []
    for kind in kinds:
        for form in expert.inputs.forms:
            tried = replace(expert, kind=kind, inputs=replace(expert.inputs, forms=(form,)))
            try:
                vote = tried.vote(sample)
            except ModelFailure as failure:
                if kind == "gaussian" and str(failure).endswith(("spread", "value")):
                    raise
                failures.append((kind != expert.kind, failure))
                continue
            if vote.ok.any():
                if form == "frame" and "typed" in expert.inputs.forms and _types_matter(tried, sample):
                    tried = replace(tried, inputs=replace(tried.inputs, forms=("typed",)))
                return replace(tried, sample=sample.take(np.flatnonzero(vote.ok)[:3]))
            failures.append((True, ModelFailure(vote.why)))
    raise min(failures, key=lambda entry: entry[0])[1]


def _types_matter(expert: Expert, rows: Rows) -> bool:
    """Whether it answers differently when whole numbers come as int, as a model that spells them out does."""
    try:
        typed = replace(expert, inputs=replace(expert.inputs, forms=("typed",))).vote(rows)
    except ModelFailure:
        return False
    return not np.allclose(typed.values, expert.vote(rows).values, rtol=1e-6, atol=0, equal_nan=True)


def check_expert(model: Any, rows: Any) -> list[str]:
    """Try `model` on `rows` as an agent would. Returns what is wrong with it; an empty list means nothing is."""
    table = Rows.of(rows)
    if not len(table):
        raise InputError("check_expert needs at least one row to try the model on")
    names = feature_names(model)
    if names and not table.named and len(names) == len(table.names):
        table = table.select(table.names, names)
    try:
        model = TorchModel(model, len(table.names)) if is_bare_module(model) else model
        kind = declared_kind(model)
        classes = tuple(map(label, model.classes_)) if kind == "classifier" else ()
        bare = not names and hasattr(model, "n_features_in_")
        inputs = Inputs(
            tuple(names) if names else None, forms=("array",) if bare else ("frame",) if names else ("frame", "array")
        )
        if isinstance(rows, pd.DataFrame) and not bare:
            types = {name: kind for name, kind in column_types(rows).items() if name in (names or table.names)}
            inputs = replace(inputs, types=types, forms=("frame", "typed", *inputs.forms[1:]))
        expert = try_out(Expert(model, kind, inputs, classes), table)
        first, again, backwards = (expert.vote(r) for r in (table, table, table.take(slice(None, None, -1))))
    except (InputError, ModelFailure) as problem:
        return [str(problem)]
    problems = []
    if not first.ok.all():
        problems.append(f"{np.sum(~first.ok)} of {len(table)} rows get no vote: {first.why}")
    slack = 1e-5 * np.nanmax(np.abs(first.values))
    if not np.allclose(first.values, again.values, rtol=0, atol=slack, equal_nan=True):
        problems.append("the same rows got two different answers; fix the seed, or switch off dropout")
    elif not np.allclose(first.values, backwards.values[::-1], rtol=0, atol=slack, equal_nan=True):
        problems.append("a row's answer depends on the other rows or their order; answer each row by itself")
    if len(set(classes)) < len(classes):
        problems.append("classes_ names a label twice")
    if not problems and expert.inputs.forms == ("typed",):
        problems.append(
            "it needs its int, bool or date columns as such; give its site train_data or holdout_data to show them"
        )
    return problems
