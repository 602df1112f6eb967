"""Opening a site's own model: a file, or an object named as `package.module:name`."""

import hashlib
import importlib
import re
import sys
import types
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import joblib

from peerfuse.errors import InputError, one_line
from peerfuse.experts.adapters.onnx import OnnxModel

IMPORT_PATH = re.compile(r"[A-Za-z_][\w.]*:[A-Za-z_][\w.]*")


def load_model(model: Any, folder: Path, trusted: Sequence[str] = ()) -> tuple[Any, str]:
    """The model, and a fingerprint that changes when it does. Paths and modules are looked for in `folder`."""
    if not isinstance(model, str | Path):
        return model, ""
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))  # a pickle, too, may name the user's own modules
    try:
        if IMPORT_PATH.fullmatch(str(model)):
            return _import(str(model)), ""
        path = folder / model
        with path.open("rb") as file:
            fingerprint = hashlib.file_digest(file, "sha256").hexdigest()[:16]
        return _read(path, trusted), fingerprint
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, FileNotFoundError) and error.filename == str(folder / model):
            raise InputError(f"there is no model file {error.filename}; check `model`") from None
        raise InputError(
            f"the model {model} won't load ({one_line(error)}); "
            "check the file, and that the libraries it was made with are installed here"
        ) from None


def _read(path: Path, trusted: Sequence[str]) -> Any:
    suffix = path.suffix.lower()
    if suffix in (".joblib", ".pkl", ".pickle"):
        return joblib.load(path)
    if suffix == ".onnx":
        return OnnxModel(path.read_bytes())
    if suffix == ".skops":
        import skops.io

        # skops distrusts even the trees inside a forest. scikit-learn's own types are taken as listed.
        types_ = skops.io.get_untrusted_types(file=path)
        if unknown := [name for name in types_ if name not in trusted and not name.startswith("sklearn.")]:
            raise InputError(f"{path} holds types that skops distrusts; if you trust them, set trusted = {unknown}")
        return skops.io.load(path, trusted=types_)
    raise InputError(f'{path}: a model is a .joblib, .pkl, .skops or .onnx file, or "package.module:name"')


def _import(spec: str) -> Any:
    """A class or a function is called, to make the model. A module is read afresh, so that a reload sees edits."""
    module, _, attributes = spec.partition(":")
    importlib.invalidate_caches()
    sys.modules.pop(module, None)
    found: Any = importlib.import_module(module)
    for attribute in attributes.split("."):
        found = getattr(found, attribute)
    return found() if isinstance(found, type | types.FunctionType) else found
