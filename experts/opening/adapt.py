"""Which adapter a model needs. No library is imported unless the model has already done so."""

from functools import partial
from typing import Any

from peerfuse.experts.adapters import (
    catboost,
    lightgbm,
    mlflow,
    pytorch,
    scikit_learn,
    statsmodels,
    transformers,
    xgboost,
)
from peerfuse.experts.adapters.base import Adapted, by_attributes, descends_from, library_of
from peerfuse.experts.onnx import model as onnx
from peerfuse.experts.served import model as served


def adapt(model: Any, device: str | None = None) -> Adapted:
    """`device` is for a model of PyTorch's."""
    if isinstance(model, mlflow.Logged):
        return mlflow.adapt(model, partial(adapt, device=device))
    if isinstance(model, served.Served):
        return served.adapt(model)
    if isinstance(model, onnx.OnnxModel):
        return onnx.adapt(model)
    if library_of(model) == "transformers":
        return transformers.adapt(model, device)
    if pytorch.is_bare_module(model):
        return pytorch.adapt(model, device)
    if library_of(model) == "sklearn" or scikit_learn.is_pipeline(model):
        return scikit_learn.adapt(model, adapt)

    adapters = {"xgboost": xgboost, "lightgbm": lightgbm, "catboost": catboost, "statsmodels": statsmodels}
    for library, adapter in adapters.items():
        if descends_from(model, library):
            adapted: Adapted = adapter.adapt(model)
            return adapted
    return by_attributes(model)
