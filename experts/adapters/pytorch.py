"""A bare PyTorch module, made to look like a scikit-learn model. It takes a float32 matrix of rows."""

import copy
import io
import warnings
from typing import Any

import numpy as np

from peerfuse._types import Array
from peerfuse.errors import InputError, one_line
from peerfuse.experts.adapters.onnx import require_onnx


def is_bare_module(model: Any) -> bool:
    return hasattr(model, "state_dict") and not hasattr(model, "predict") and not hasattr(model, "predict_proba")


class TorchModel:
    """One output is a number. Several are the logits of `module.classes_`, or else of the classes 0, 1, 2..."""

    def __init__(self, module: Any, width: int | None) -> None:
        if width is None:
            raise InputError("a PyTorch module needs `features` or `train_data`, to tell how many columns it takes")
        self.module, self.n_features_in_ = module.eval(), width
        try:
            self.outputs = self.run(np.zeros((2, width))).shape[1]
        except Exception as error:
            raise InputError(f"the module can't take rows of {width} columns ({one_line(error)})") from None
        if self.outputs > 1:
            self.classes_, self.predict_proba = getattr(module, "classes_", range(self.outputs)), self.predict

    def run(self, rows: Any) -> Array:
        import torch

        with torch.no_grad():
            parts = torch.tensor(np.asarray(rows, np.float32)).split(1000)
            out = torch.cat([self.module.eval()(part).reshape(len(part), -1) for part in parts]).double()
        return np.asarray((out.softmax(dim=1) if out.shape[1] > 1 else out).numpy())

    predict = run

    def copy(self) -> "TorchModel":
        return TorchModel(copy.deepcopy(self.module), self.n_features_in_)

    def to_onnx(self) -> bytes:
        import torch

        require_onnx()
        buffer, example = io.BytesIO(), (torch.zeros(2, self.n_features_in_),)
        with warnings.catch_warnings(action="ignore"):
            names = {
                "input_names": ["rows"],
                "output_names": ["out"],
                "dynamic_axes": {"rows": {0: "n"}, "out": {0: "n"}},
            }
            torch.onnx.export(self.module.eval(), example, buffer, dynamo=False, **names)
        return buffer.getvalue()
