"""Arguments and steps that several commands share."""

import zipfile
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from peerfuse.client.display.console import print_json, say
from peerfuse.errors import InputError

if TYPE_CHECKING:
    from peerfuse.client.estimator import FusedModel
    from peerfuse.client.session import Session

SwarmPath = Annotated[Path, typer.Argument(metavar="SWARM", help="A swarm file.")]
Key = Annotated[Path | None, typer.Option(help="The asker's key file, for a deployed swarm. Or set PEERFUSE_KEY_FILE.")]
Via = Annotated[str | None, typer.Option(metavar="AGENT", help="Ask this agent first.")]
Json = Annotated[bool, typer.Option("--json", help="Print the summary as JSON.")]
Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="Fixes every random choice.")]
Target = Annotated[str | None, typer.Option(metavar="COL", help="The label column, if the swarm file names none.")]
RuleName = Annotated[str | None, typer.Option("--rule", help="auto, adaptive, poe, gpoe, mean, support or robust.")]
Coverage = Annotated[float, typer.Option(help="The share of true values that intervals should hold.")]
CalibrationPath = Annotated[Path | None, typer.Option("--calibration", help="A file from `calibrate`.")]


def warm_up(context: typer.Context, swarm: Path) -> None:
    """Call before any heavy import, so that a local swarm's libraries load meanwhile."""
    context.obj.warm_up(swarm)


def open_swarm(context: typer.Context, swarm: Path, key: Path | None) -> AbstractContextManager["Session"]:
    """The swarm that is running, or else one that the launcher starts for this command."""
    return context.obj.session(swarm, key)  # type: ignore[no-any-return]


def say_missing(missing: dict[str, str]) -> None:
    for name, why in missing.items():
        say(f"warning: site {name} is missing: {why}")


Source = Annotated[Path, typer.Argument(metavar="SWARM_OR_MODEL", help="A swarm file, or a model file.")]
Threshold = Annotated[
    float | None, typer.Option(metavar="P", help="Predict the positive class from this probability up.")
]
Positive = Annotated[
    str | None, typer.Option(metavar="LABEL", help="The class that means yes. Among 0 and 1, it is 1.")
]
EncoderName = Annotated[
    str | None, typer.Option("--encoder", help="For a model file of texts or images: the encoder's folder or hub name.")
]
TABLE_HELP = "CSV, TSV, Parquet or xlsx; - reads standard input."


def is_model(path: Path) -> bool:
    return path.suffix.lower() == ".npz" or zipfile.is_zipfile(path)


def refuse_for_model(**options: object) -> None:
    if given := [name for name, value in options.items() if value]:
        raise InputError(f"--{given[0]} is for a swarm; a model file has no use for it")


def refuse_for_swarm(encoder: str | None) -> None:
    if encoder:
        raise InputError("--encoder is for a model file; each site names its own in its settings")


def _checked(path: Path) -> Path:
    """Before any work is done."""
    if path.suffix.lower() == ".onnx":
        raise InputError(f"{path} would not be ONNX; write an .npz file, and run `peerfuse export` on that")
    return path


ModelPath = Annotated[
    Path, typer.Option("--output", "-o", callback=_checked, help="The model file to write, such as fused.npz.")
]
INTERNAL = ("encoding", "encoder", "members", "scaling", "y", "form", "design", "places", "activation", "output")


def save_model(model: "FusedModel", output: Path, as_json: bool) -> dict[str, Any]:
    model.save(output)
    say_missing(model.missing)
    say(f"wrote {output}, from {', '.join(model.contributors)}")
    if model.encoding:
        say(f"to use it, give --encoder with the folder or hub name of {model.encoding.encoder.name}")
    info = model.info
    details = {key: value for key, value in info.pop("details").items() if key not in INTERNAL}
    if as_json:
        print_json(info | details)
    return details
