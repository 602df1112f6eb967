"""The first argument of `predict` and `evaluate`: a swarm file, or a model file."""

import zipfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from peerfuse.errors import InputError

if TYPE_CHECKING:
    pass

Source = Annotated[Path, typer.Argument(metavar="SWARM_OR_MODEL", help="A swarm file, or a model file.")]
TABLE_HELP = "CSV, TSV, Parquet or xlsx; - reads standard input."


def is_model(path: Path) -> bool:
    return path.suffix.lower() == ".npz" or zipfile.is_zipfile(path)


def refuse_for_model(**options: object) -> None:
    if given := [name for name, value in options.items() if value]:
        raise InputError(f"--{given[0]} is for a swarm; a model file has no use for it")
