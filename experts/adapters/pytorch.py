"""PyTorch: a bare module, made to look like a scikit-learn model; and its .pt, .pth and .pt2 files."""

import copy
import io
import math
import warnings
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from peerfuse._types import Array
from peerfuse.errors import InputError, one_line
from peerfuse.experts.adapters.contract import Adapted
from peerfuse.experts.adapters.onnx_graph import require_onnx
from peerfuse.experts.adapters.scores import are_probabilities, made_up_rows, softmax

BATCH_VALUES = 1 << 20  # in one call, since a network's inner layers take many times the room of its input


def read(path: Path) -> Any:
    """TorchScript, an exported program, or a whole pickled module."""
    import torch

    if path.suffix.lower() == ".pt2":
        return torch.export.load(path).module()
    if zipfile.is_zipfile(path) and any(name.endswith("/constants.pkl") for name in zipfile.ZipFile(path).namelist()):
        return torch.jit.load(path, map_location="cpu")
    module = torch.load(path, map_location="cpu", weights_only=False)
    if isinstance(module, dict):
        raise InputError(f'{path} holds weights but no network; set model = "module:function" to build and load it')
    return module


def is_bare_module(model: Any) -> bool:
    return hasattr(model, "state_dict") and not hasattr(model, "predict") and not hasattr(model, "predict_proba")


def adapt(module: Any) -> Adapted:
    """A module doesn't know the shape of its rows. It becomes a TorchModel once the site has settled that."""
    return Adapted(module, forms=("array",), may_give_std=False)


class TorchModel:
    """One output is a number. Several are the logits or probabilities of `module.classes_`, or else of 0, 1, 2..."""

    def __init__(self, module: Any, shape: int | tuple[int, ...] | None) -> None:
        import torch

        if shape is None:
            raise InputError("a PyTorch module needs `shape`, `features` or `train_data`, to tell what it takes")
        self.module, self.shape = _for_answering(module), (shape,) if isinstance(shape, int) else shape
        floats = (p.dtype for p in module.parameters() if p.is_floating_point())

        problems = []
        for self.dtype in (next(floats, torch.float32), torch.int64):  # an embedding takes whole numbers
            try:
                scores = self._scores(made_up_rows(self.shape) * self.dtype.is_floating_point)
                break
            except Exception as error:
                problems.append(one_line(error))
        else:
            raise InputError(f"the module can't take rows of the shape {self.shape} ({problems[0]}); set `shape`")

        self.outputs = scores.shape[1]
        self.gives_logits = self.outputs > 1 and not are_probabilities(scores)
        if self.outputs > 1:
            self.classes_, self.predict_proba = getattr(module, "classes_", range(self.outputs)), self.predict

    def tensor(self, rows: Any) -> Any:
        import torch

        rows = np.asarray(rows)
        if not self.dtype.is_floating_point and (rows % 1 != 0).any():
            raise ValueError("the module takes whole numbers")
        return torch.tensor(rows.reshape(len(rows), *self.shape), dtype=self.dtype)

    def _scores(self, rows: Any) -> Array:
        import torch

        size = max(1, min(1000, BATCH_VALUES // math.prod(self.shape)))
        module = _for_answering(self.module)
        with torch.no_grad():
            answers = [module(part).reshape(len(part), -1) for part in self.tensor(rows).split(size)]
        return np.asarray(torch.cat(answers).double().numpy())

    def run(self, rows: Any) -> Array:
        scores = self._scores(rows)
        return softmax(scores) if self.gives_logits else scores

    predict = run

    def copy(self) -> "TorchModel":
        return TorchModel(copy.deepcopy(self.module), self.shape)

    def to_onnx(self) -> bytes:
        import torch

        require_onnx()
        buffer, example = io.BytesIO(), (self.tensor(np.zeros((2, *self.shape))),)
        names = {
            "input_names": ["rows"],
            "output_names": ["out"],
            "dynamic_axes": {"rows": {0: "n"}, "out": {0: "n"}},
        }
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(_for_answering(self.module), example, buffer, dynamo=False, **names)
        return buffer.getvalue()


def _for_answering(module: Any) -> Any:
    try:
        return module.eval()
    except NotImplementedError:  # an exported program stays in the mode that it was exported in
        return module
