"""Opening a site's own model: a file, an MLflow folder, an address, or an object named as `package.module:name`."""

import hashlib
import importlib
import re
import sys
import types
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import joblib

from peerfuse.errors import InputError, one_line
from peerfuse.experts.adapters import catboost, lightgbm, mlflow, pytorch, transformers, xgboost
from peerfuse.experts.adapters.base import descends_from
from peerfuse.experts.onnx import model as onnx
from peerfuse.experts.onnx.graph import weight_files
from peerfuse.experts.served import model as served

IMPORT_PATH = re.compile(r"[A-Za-z_][\w.]*:[A-Za-z_][\w.]*")
ADDRESS = re.compile(r"https?://", re.IGNORECASE)
PICKLES = (".joblib", ".pkl", ".pickle")
READERS = {
    **dict.fromkeys(PICKLES, joblib.load),
    **dict.fromkeys((".pt", ".pth", ".pt2"), pytorch.read),
    ".onnx": onnx.read,
    ".ubj": xgboost.read,
    ".txt": lightgbm.read,
    ".cbm": catboost.read,
}
Adapters = Mapping[str, Callable[[Any], Any]]  # of plug-ins, as `Feature` describes them
NO_ADAPTERS: Adapters = {}


class OtherVersion(str):
    """A warning that may also be why the model fails."""


def load_model(
    model: Any,
    folder: Path,
    trusted: Sequence[str],
    notes: list[str],
    token_file: str | Path | None = None,
    adapters: Adapters = NO_ADAPTERS,
) -> tuple[Any, str]:
    """The model, and a fingerprint that changes when it does. Paths and modules are looked for in `folder`.

    If it was saved by another version of its library, that is added to `notes` as an OtherVersion, whether it loads
    or not.
    """
    if is_address(model):
        return served.read(model, folder / token_file if token_file else None), ""
    if token_file:
        raise InputError("`model_token_file` is for a model at an address, such as https://HOST/v2/models/NAME")
    if not isinstance(model, str | Path):
        return _wrapped(model, adapters), ""
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))  # a pickle, too, may name the user's own modules
    is_import = bool(IMPORT_PATH.fullmatch(str(model)))
    if not is_import and not (folder / model).exists():
        raise InputError(f"there is no model file {folder / model}; check `model`")

    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        try:
            if is_import:
                return _wrapped(_import(str(model)), adapters), ""
            path = folder / model
            reader = adapters.get(path.suffix.lower())
            return _wrapped(reader(path) if reader else _read(path, trusted), adapters), _fingerprint(path)
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            raise InputError(f"the model {model} won't load ({one_line(error)}); {_remedy(error)}") from None
        finally:
            notes += map(OtherVersion, dict.fromkeys(filter(None, (_other_version(each.message) for each in heard))))


def _wrapped(model: Any, adapters: Adapters) -> Any:
    library = next((library for library in adapters if descends_from(model, library)), None)
    try:
        return adapters[library](model) if library else model
    except Exception as error:
        raise InputError(f"the plug-in's adapter for {library} failed on the model: {one_line(error)}") from None


def is_address(model: object) -> bool:
    """Whether `model` names a model on a server, and so no file."""
    return isinstance(model, str) and bool(ADDRESS.match(model))


def extra_files(path: Path) -> list[Path]:
    """The files beside a model's own that are part of it."""
    return weight_files(path) if path.suffix.lower() == ".onnx" else []


def _fingerprint(path: Path) -> str:
    if path.is_dir():
        files = sorted(file for file in path.rglob("*") if file.is_file() and "__pycache__" not in file.parts)
    else:
        files = [path, *extra_files(path)]
    digest = hashlib.sha256()
    for file in files:
        with file.open("rb") as stream:
            hashlib.file_digest(stream, lambda: digest)
    return digest.hexdigest()[:16]


def _read(path: Path, trusted: Sequence[str]) -> Any:
    suffix = path.suffix.lower()
    if (path / "config.json").is_file() and not (path / "MLmodel").exists():
        return transformers.read(path)
    if path.is_dir():
        return mlflow.read(path, onnx.read)
    if suffix in READERS:
        return READERS[suffix](path)
    if suffix == ".json":
        return catboost.read(path) if b'"features_info"' in path.read_bytes() else xgboost.read(path)
    if suffix == ".skops":
        return _read_skops(path, trusted)
    raise InputError(
        f"{path}: a model is a .joblib, .pkl, .skops, .onnx, .ubj, .json, .txt, .cbm or .pt file, "
        'an MLflow or transformers folder, an address, or "package.module:name"'
    )


def _read_skops(path: Path, trusted: Sequence[str]) -> Any:
    import skops.io

    # skops distrusts even the trees inside a forest. scikit-learn's own types are taken as listed.
    distrusted = skops.io.get_untrusted_types(file=path)
    if unknown := [name for name in distrusted if name not in trusted and not name.startswith("sklearn.")]:
        raise InputError(f"{path} holds types that skops distrusts; if you trust them, set trusted = {unknown}")
    return skops.io.load(path, trusted=distrusted)


def _import(spec: str) -> Any:
    """A class or a function is called, to make the model. A module is read afresh, so that a reload sees edits."""
    module, _, attributes = spec.partition(":")
    importlib.invalidate_caches()
    sys.modules.pop(module, None)
    found: Any = importlib.import_module(module)
    for attribute in attributes.split("."):
        found = getattr(found, attribute)
    return found() if isinstance(found, type | types.FunctionType) else found


def _remedy(error: BaseException) -> str:
    names_main = any(name in str(error) for name in ("'__main__'", repr(sys.modules["__main__"])))
    if isinstance(error, AttributeError) and names_main:
        return (
            "it names code of the script that saved it. Move that code into a module beside the settings file, "
            "import it from there, and save the model again"
        )
    if isinstance(error, ModuleNotFoundError):
        return f"install {error.name} here or, if it is your own module, put it beside the settings file"
    return "check the file, and that the libraries it was made with are installed here, in the same versions"


def _other_version(warning: Any) -> str | None:
    if hasattr(warning, "original_sklearn_version"):
        saved, here = warning.original_sklearn_version, warning.current_sklearn_version
        return f"its model was saved by scikit-learn {saved} but runs on {here}, so it may be wrong; use one version"
    if "older version of XGBoost" in str(warning) or "older XGBoost" in str(warning):
        return "its model was saved by another version of XGBoost; save it with save_model in that version"
    return None
