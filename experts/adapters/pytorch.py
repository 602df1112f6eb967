"""PyTorch: a bare module, made to look like a scikit-learn model; and its .pt, .pth and .pt2 files."""

import copy
import math
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from peerfuse._types import Array
from peerfuse.errors import InputError, one_line
from peerfuse.experts.adapters.base import Adapted, made_up_rows
from peerfuse.experts.outputs.ending import Operator, ending
from peerfuse.experts.outputs.source import ONLY, Output, Says, Source, Trial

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


def adapt(module: Any, device: str | None) -> Adapted:
    """A module doesn't know the shape of its rows. It becomes a TorchModel once the site has settled that."""
    return Adapted(placed(module, device), forms=("array",), may_give_std=False)


def placed(module: Any, device: str | None) -> Any:
    """With no `device`, it stays where it is."""
    try:
        return module if device is None else module.to(device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(
            f"PyTorch can't use the device {device!r} here ({one_line(error)}); "
            'set `device` to "cpu", or to a GPU that it has, such as "cuda:0"'
        ) from None


def as_array(tensor: Any) -> Array:
    """From any device. NumPy has no bfloat16, and some devices have no float64."""
    tensor = tensor.detach().cpu()
    return np.asarray((tensor.double() if tensor.is_floating_point() else tensor).numpy())


class TorchModel(Source):
    """Its last operator shows what its output is. Its classes are `module.classes_`, or else 0, 1, 2..."""

    def __init__(self, module: Any, shape: int | tuple[int, ...] | None) -> None:
        import torch

        if shape is None:
            raise InputError("a PyTorch module needs `shape`, `features` or `train_data`, to tell what it takes")
        self.module, self.shape = for_answering(module), (shape,) if isinstance(shape, int) else shape
        weights = [*module.parameters(), *module.buffers()]
        self.device = weights[0].device if weights else torch.device("cpu")
        floats = (p.dtype for p in weights if p.is_floating_point())

        problems = []
        for self.dtype in (next(floats, torch.float32), torch.int64):  # an embedding takes whole numbers
            try:
                self.example = made_up_rows(self.shape) * self.dtype.is_floating_point
                self.width = self.scores(self.example).shape[1]
                break
            except Exception as error:
                problems.append(one_line(error))
        else:
            raise InputError(f"the module can't take rows of the shape {self.shape} ({problems[0]}); set `shape`")

    def outputs(self, trial: Trial) -> list[Output]:
        values, classes = self.scores(self.example), tuple(getattr(self.module, "classes_", ()))
        says = self._ending() if values.dtype.kind == "f" else "label"
        return [Output(ONLY, self.width, says, classes, values)]

    def infer(self, rows: Any, names: Sequence[str]) -> dict[str, Array]:
        return {ONLY: self.scores(rows)}

    def _ending(self) -> Says | None:
        """From the record that autograd keeps. TorchScript would fuse the operators in it."""
        import torch

        rows = self.tensor(self.example).requires_grad_(self.dtype.is_floating_point)
        try:
            with torch.enable_grad(), torch.jit.optimized_execution(False):
                last = self.module(rows.clone()).grad_fn
        except RuntimeError:  # it leaves PyTorch on the way, as for NumPy
            return None
        return last and ending(last, _operator)

    def tensor(self, rows: Any) -> Any:
        import torch

        rows = np.asarray(rows)
        if not self.dtype.is_floating_point and (rows % 1 != 0).any():
            raise ValueError("the module takes whole numbers")
        return torch.tensor(rows.reshape(len(rows), *self.shape), dtype=self.dtype, device=self.device)

    def scores(self, rows: Any) -> Array:
        import torch

        size = max(1, min(1000, BATCH_VALUES // math.prod(self.shape)))
        module = for_answering(self.module)
        with torch.no_grad():
            answers = [module(part).reshape(len(part), -1) for part in self.tensor(rows).split(size)]
        return as_array(torch.cat(answers))

    def copy(self, device: str | None = None) -> "TorchModel":
        """In full precision if it is in half, in which neither Adam nor an ONNX graph on a CPU does well."""
        module = placed(copy.deepcopy(self.module), device)
        is_half = any(p.is_floating_point() and p.element_size() < 4 for p in module.parameters())
        return TorchModel(module.float() if is_half else module, self.shape)


def _operator(node: Any) -> Operator:
    name = re.sub(r"Backward\d*$", "", type(node).__name__)
    return Operator(name, [earlier for earlier, _ in node.next_functions if earlier is not None])


def for_answering(module: Any) -> Any:
    try:
        return module.eval()
    except NotImplementedError:  # an exported program stays in the mode that it was exported in
        return module
