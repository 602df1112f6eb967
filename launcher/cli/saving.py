"""Saving the model that `distill`, `ensemble` or `train` has made."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from peerfuse.errors import InputError
from peerfuse.launcher.cli.common import say_missing
from peerfuse.launcher.console import print_json, say

if TYPE_CHECKING:
    from peerfuse.client.estimator import FusedModel


def _checked(path: Path) -> Path:
    """Before any work is done."""
    if path.suffix.lower() == ".onnx":
        raise InputError(f"{path} would not be ONNX; write an .npz file, and run `peerfuse export` on that")
    return path


ModelPath = Annotated[
    Path, typer.Option("--output", "-o", callback=_checked, help="The model file to write, such as fused.npz.")
]
INTERNAL = ("encoder", "members", "scaling", "y", "form", "design", "places", "activation", "output")


def save_model(model: "FusedModel", output: Path, as_json: bool) -> dict[str, Any]:
    model.save(output)
    say_missing(model.missing)
    say(f"wrote {output}, from {', '.join(model.contributors)}")
    info = model.info
    details = {key: value for key, value in info.pop("details").items() if key not in INTERNAL}
    if as_json:
        print_json(info | details)
    return details
