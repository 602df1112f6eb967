"""Running an encoder's network, with onnxruntime or with PyTorch."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.experts.adapters.pytorch import as_array, placed
from peerfuse.experts.encoders.files import needed
from peerfuse.experts.onnx.model import DTYPES

# The first of these that it has. A pooler comes last, since a checkpoint that has none gets a random one.
OUTPUTS = ("sentence_embedding", "image_embeds", "last_hidden_state", "token_embeddings", "pooler_output")


class Network(Protocol):
    shapes: dict[str, tuple[int | None, ...]]  # of its inputs, as far as they are fixed

    def __call__(self, inputs: Mapping[str, Array]) -> Array:
        """A vector for each row, or for each of its tokens or places. It passes over inputs that it doesn't take."""


class OnnxNetwork:
    def __init__(self, graph: Path) -> None:
        runtime = needed("onnxruntime")
        options = runtime.SessionOptions()
        options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS") or 0)
        options.log_severity_level = 4
        self._session = runtime.InferenceSession(str(graph), options, providers=["CPUExecutionProvider"])

        ports = self._session.get_inputs()
        self.shapes = {
            each.name: tuple(size if isinstance(size, int) else None for size in each.shape) for each in ports
        }
        self._kinds = {each.name: each.type.removeprefix("tensor(").removesuffix(")") for each in ports}
        self._output = _chosen([each.name for each in self._session.get_outputs()])

    def __call__(self, inputs: Mapping[str, Array]) -> Array:
        given = {name: inputs[name].astype(DTYPES.get(kind, kind)) for name, kind in self._kinds.items()}
        return np.asarray(self._session.run([self._output], given)[0])


class TorchNetwork:
    """Any network that transformers knows. No code from its folder is run."""

    def __init__(self, folder: Path, device: str | None) -> None:
        from transformers import AutoModel

        self._module = placed(AutoModel.from_pretrained(folder, local_files_only=True, trust_remote_code=False), device)
        takes_images = self._module.main_input_name == "pixel_values"
        self.shapes: dict[str, tuple[int | None, ...]] = (
            {"pixel_values": (None,) * 4}
            if takes_images
            else dict.fromkeys(("input_ids", "attention_mask"), (None,) * 2)
        )

    def __call__(self, inputs: Mapping[str, Array]) -> Array:
        import torch

        module = self._module.eval()
        tensors: dict[str, Any] = {name: torch.as_tensor(inputs[name], device=module.device) for name in self.shapes}
        with torch.no_grad():
            said = module(**{name: t.to(module.dtype) if t.is_floating_point() else t for name, t in tensors.items()})
        return as_array(said[_chosen(list(said.keys()))])


def _chosen(outputs: list[str]) -> str:
    if (name := next((name for name in OUTPUTS if name in outputs), None)) or len(outputs) == 1:
        return name or outputs[0]
    raise InputError(f"the encoder's outputs are {', '.join(outputs)}; name the one to use `last_hidden_state`")
