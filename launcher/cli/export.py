"""peerfuse export"""

from pathlib import Path
from typing import Annotated

import typer

from peerfuse._files import check_writable
from peerfuse.client.display.arguments import EncoderName
from peerfuse.client.display.console import say
from peerfuse.errors import InputError


def export(
    model: Annotated[Path, typer.Argument(help="A file from distill, ensemble or train.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The graph to write, such as fused.onnx.")],
    rows: Annotated[
        Path | None, typer.Option(help="More rows to check it on. A kernel surrogate takes its categories from them.")
    ] = None,
    encoder: EncoderName = None,
) -> None:
    """Write a model as ONNX, which runs with no peerfuse. It is checked against the original first."""
    from peerfuse.client.estimator import load
    from peerfuse.tables.files.read import read_table

    check_writable(output)
    if output.resolve() == model.resolve():
        raise InputError(f"{output} is the model itself; name another file, such as {model.stem}.onnx")
    load(model, encoder).export(output, read_table(rows) if rows else None)
    say(f"wrote {output}")
