"""What `predict` and `evaluate` share: their first argument, a swarm file or a model file, and a threshold."""

import zipfile
from pathlib import Path
from typing import Annotated

import typer

from peerfuse.errors import InputError

Source = Annotated[Path, typer.Argument(metavar="SWARM_OR_MODEL", help="A swarm file, or a model file.")]
Threshold = Annotated[
    float | None, typer.Option(metavar="P", help="Predict the positive class from this probability up.")
]
Positive = Annotated[
    str | None, typer.Option(metavar="LABEL", help="The class that means yes. Among 0 and 1, it is 1.")
]
TABLE_HELP = "CSV, TSV, Parquet or xlsx; - reads standard input."


def is_model(path: Path) -> bool:
    return path.suffix.lower() == ".npz" or zipfile.is_zipfile(path)


def refuse_for_model(**options: object) -> None:
    if given := [name for name, value in options.items() if value]:
        raise InputError(f"--{given[0]} is for a swarm; a model file has no use for it")
