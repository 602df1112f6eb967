"""peerfuse predict"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from peerfuse._files import check_writable
from peerfuse.errors import InputError
from peerfuse.launcher.cli.common import (
    CalibrationPath,
    Coverage,
    Key,
    RuleName,
    Seed,
    Via,
    open_swarm,
    say_missing,
    warm_up,
)
from peerfuse.launcher.cli.source import TABLE_HELP, Source, is_model, refuse_for_model
from peerfuse.launcher.console import print_json, progress_bar, say

if TYPE_CHECKING:
    from peerfuse.client.result import Result


def predict(
    source: Source,
    rows: Annotated[Path, typer.Argument(help=f"The rows to predict: {TABLE_HELP}")],
    output: Annotated[Path | None, typer.Option("--output", "-o", help=".csv, .tsv, .parquet or .xlsx.")] = None,
    rule: RuleName = None,
    coverage: Coverage = 0.9,
    calibration: CalibrationPath = None,
    keep: Annotated[list[str] | None, typer.Option(metavar="COL", help="Copy this column to the output.")] = None,
    via: Via = None,
    solver: Annotated[str, typer.Option(help="auto, or cigar for the paper's gradient ascent.")] = "auto",
    schedule: Annotated[str | None, typer.Option(help="once, or rounds as in the paper.")] = None,
    iterations: Annotated[int, typer.Option(help="For the cigar solver.")] = 40,
    trace: Annotated[Path | None, typer.Option(help="Write each agent's cigar estimates to this table.")] = None,
    seed: Seed = 0,
    key: Key = None,
    as_json: Annotated[bool, typer.Option("--json", help="With -o, print a summary as JSON.")] = False,
) -> None:
    """Write one fused prediction for each row."""
    warm_up(source)
    from dataclasses import replace

    import pandas as pd

    from peerfuse.tables.reading import read_table
    from peerfuse.tables.writing import write_table

    if as_json and output is None:
        raise InputError("--json prints a summary in place of the predictions, so it needs -o FILE")
    if rows.suffix.lower() == ".toml":
        raise InputError(f"the swarm file comes first: peerfuse predict {rows} {source}")
    if trace and solver != "cigar":
        raise InputError("--trace needs --solver cigar")
    for path in filter(None, (output, trace)):
        check_writable(path)
        if path.suffix.lower() in (".json", ".jsonl", ".xls", ".ods", ".feather", ".npz", ".html", ".gz", ".zip"):
            raise InputError(f"can't write {path}: the formats are .csv, .tsv, .parquet and .xlsx")
        if path.resolve() in (rows.resolve(), source.resolve()):
            raise InputError(f"{path} is one of the inputs; write to another file")
    table = read_table(rows)
    kept = list(dict.fromkeys(table.column(name) for name in keep or ()))
    if is_model(source):
        from peerfuse.client.estimator import load

        refuse_for_model(rule=rule, calibration=calibration, via=via, schedule=schedule, solver=solver != "auto")
        model = load(source)
        asked = table if model.stored.info.named else replace(table, frame=table.frame.drop(columns=kept))
        frame, summary = model.to_frame(asked, coverage), dict[str, object](contributors=model.contributors)
    else:
        with open_swarm(source, key) as swarm, progress_bar("predicting") as progress:
            how: dict[str, Any] = {
                "via": via,
                "solver": solver,
                "schedule": schedule,
                "iterations": iterations,
                "seed": seed,
            }
            asked = replace(table, spare=tuple(kept))
            result = swarm.predict(asked, rule, coverage=coverage, calibration=calibration, progress=progress, **how)
        frame, summary = result.to_frame(), _summarise(result)
        if trace and result.trace:
            index = pd.MultiIndex.from_product(
                [range(result.iterations + 1), range(len(result))], names=["iteration", "row"]
            )
            write_table(
                pd.DataFrame({name: own.ravel() for name, own in result.trace.items()}, index).reset_index(), trace
            )
    copied = table.cells[kept].rename(columns=lambda name: f"input_{name}" if name in frame else name)
    write_table(pd.concat([copied, frame], axis=1), output)
    if unanswered := list(frame["status"][frame["status"] != "ok"]):
        say(f"warning: {len(unanswered):,} of {len(frame):,} rows have no prediction; the first says: {unanswered[0]}")
    if as_json:
        print_json(summary | {"rows": len(frame), "unanswered": len(unanswered)})


def _summarise(result: "Result") -> dict[str, object]:
    say_missing(result.missing)
    for name, why in result.partial.items():
        say(f"warning: site {name} voted on some rows only: {why}")
    if result.outliers:
        say(f"warning: the robust rule overruled {', '.join(result.outliers)} on most rows")
    say(
        f"{len(result):,} rows, rule {result.rule}, {len(result.contributors)} sites; "
        f"tree of diameter {result.diameter}, "
        f"{result.messages:,} messages, {result.bytes:,} bytes, {result.queries:,} queries"
    )
    names = (
        "rule",
        "contributors",
        "missing",
        "partial",
        "outliers",
        "diameter",
        "iterations",
        "messages",
        "bytes",
        "queries",
    )
    return {name: getattr(result, name) for name in names} | {"tree": list(result.tree.edges)}
