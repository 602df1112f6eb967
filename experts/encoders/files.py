"""Finding an encoder's files: in a folder, or on the Hugging Face hub under the name that its user gave."""

import importlib
import importlib.util
import json
import re
from pathlib import Path
from types import ModuleType
from typing import Any

from peerfuse.errors import InputError, one_line

HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
GRAPHS = ("model.onnx", "onnx/model.onnx")
SETTINGS = ("*.json", "*.txt", "*.model")
NO_TORCH = 'pip install "peerfuse[transformers]", or name one with an ONNX graph'


def needed(library: str) -> ModuleType:
    try:
        return importlib.import_module(library)
    except ImportError:
        raise InputError('an encoder needs an extra: pip install "peerfuse[encoders]"') from None


def find_encoder(name: str | Path, folder: Path, device: str | None) -> tuple[Path, Path | None]:
    """Its folder, and its ONNX graph if that is what will run. Only PyTorch runs on another device than the CPU."""
    path, on_cpu = folder / Path(name).expanduser(), device in (None, "cpu")
    if path.is_file():
        if path.suffix.lower() != ".onnx" or not on_cpu:
            raise InputError(f"the encoder {name} must be a folder, a hub name or, on the CPU, an .onnx file")
        return (path.parent.parent if path.parent.name == "onnx" else path.parent), path
    if not path.is_dir():
        if not isinstance(name, str) or not HUB_NAME.fullmatch(name) or path.parent.is_dir():
            raise InputError(f'there is no encoder {path}; give a folder, or a hub name such as "OWNER/MODEL"')
        path = _fetched(name, on_cpu)

    graph = next((path / each for each in GRAPHS if on_cpu and (path / each).is_file()), None)
    if graph is None and not (path / "config.json").is_file():
        raise InputError(f"the encoder {name} has neither model.onnx nor config.json; check the folder")
    if graph is None and not _has_torch():
        raise InputError(f"the encoder {name} needs PyTorch here; {NO_TORCH}")
    return path, graph


def _fetched(name: str, on_cpu: bool) -> Path:
    """From the hub's cache on this machine, if it is there. So a site calls out once, and its encoder never moves."""
    hub, kinds = needed("huggingface_hub"), []
    if on_cpu:
        kinds.append([f"{graph}*" for graph in GRAPHS])
    if _has_torch():
        kinds.append(["model*.safetensors"])

    problem = None
    for is_local in (True, False):
        for weights in kinds:
            try:
                path = Path(
                    hub.snapshot_download(name, allow_patterns=[*SETTINGS, *weights], local_files_only=is_local)
                )
            except Exception as error:  # its errors differ from version to version
                problem = None if is_local else one_line(error)
                continue
            if any(any(path.glob(pattern)) for pattern in weights):
                return path
    if problem:
        raise InputError(f"the encoder {name} is no folder here, and can't be fetched ({problem}); check its name")
    if not _has_torch():
        raise InputError(f"the encoder {name} needs PyTorch here; {NO_TORCH}")
    raise InputError(f"the encoder {name} has neither an ONNX graph nor safetensors; name another")


def _has_torch() -> bool:
    return all(importlib.util.find_spec(library) for library in ("torch", "transformers"))


def settings_in(folder: Path, file: str) -> dict[str, Any]:
    """Empty if there is no such file."""
    return dict(json.loads((folder / file).read_text("utf-8"))) if (folder / file).is_file() else {}
