"""Which adapter a model needs. No library is imported unless the model has already done so."""

from typing import Any

from peerfuse.experts.adapters import (
    catboost,
    lightgbm,
    mlflow,
    onnx,
    pytorch,
    scikit_learn,
    served,
    statsmodels,
    xgboost,
)
from peerfuse.experts.adapters.contract import Adapted, by_attributes, descends_from, library_of


def adapt(model: Any) -> Adapted:
    if isinstance(model, mlflow.Logged):
        return mlflow.adapt(model, adapt)
    if isinstance(model, served.Served):
        return served.adapt(model)
    if isinstance(model, onnx.OnnxModel):
        return onnx.adapt(model)
    if pytorch.is_bare_module(model):
        return pytorch.adapt(model)
    if library_of(model) == "sklearn" or scikit_learn.is_pipeline(model):
        return scikit_learn.adapt(model, adapt)

    adapters = {"xgboost": xgboost, "lightgbm": lightgbm, "catboost": catboost, "statsmodels": statsmodels}
    for library, adapter in adapters.items():
        if descends_from(model, library):
            adapted: Adapted = adapter.adapt(model)
            return adapted
    return by_attributes(model)
