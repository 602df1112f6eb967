"""predict, evaluate and calibrate."""

import zipfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from peerfuse._files import check_writable, write_whole
from peerfuse.errors import InputError
from peerfuse.launcher.commands.common import (
    CalibrationPath,
    Coverage,
    Json,
    Key,
    RuleName,
    Seed,
    SwarmPath,
    Target,
    Via,
    open_swarm,
    say_missing,
    warm_up,
)
from peerfuse.launcher.console import print_json, print_table, progress_bar, say

if TYPE_CHECKING:
    from peerfuse.client.result import Result

Source = Annotated[Path, typer.Argument(metavar="SWARM_OR_MODEL", help="A swarm file, or a model file.")]
TABLE_HELP = "CSV, TSV, Parquet or xlsx; - reads standard input."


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

        _refuse_for_model(rule=rule, calibration=calibration, via=via, schedule=schedule, solver=solver != "auto")
        model = load(source)
        asked = table.frame if model.stored.info.named else table.frame.drop(columns=kept)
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


def is_model(path: Path) -> bool:
    return path.suffix.lower() == ".npz" or zipfile.is_zipfile(path)


def _refuse_for_model(**options: object) -> None:
    if given := [name for name, value in options.items() if value]:
        raise InputError(f"--{given[0]} is for a swarm; a model file has no use for it")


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


def evaluate(
    source: Source,
    labelled: Annotated[Path | None, typer.Argument(help=f"Rows with their true target: {TABLE_HELP}")] = None,
    at_sites: Annotated[
        Path | None, typer.Option(metavar="SWARM", help="Have each site score the model on its own holdout instead.")
    ] = None,
    report: Annotated[Path | None, typer.Option(help="Write a self-contained HTML report.")] = None,
    rule: RuleName = None,
    coverage: Coverage = 0.9,
    calibration: CalibrationPath = None,
    target: Target = None,
    via: Via = None,
    key: Key = None,
    as_json: Json = False,
) -> None:
    """Score each site alone, the plain average and the fusion: is this swarm worth joining?"""
    warm_up(at_sites or source)
    from peerfuse.client import evaluation
    from peerfuse.tables.reading import read_table

    if report:
        check_writable(report)
    if at_sites:
        if labelled or report or not is_model(source):
            raise InputError("--at-sites takes a model file, and neither labelled rows nor --report")
        _evaluate_at_sites(source, at_sites, key, as_json)
        return
    if labelled is None:
        raise InputError("give a file of labelled rows; or, for a model, --at-sites SWARM")
    table = read_table(labelled)
    if is_model(source):
        _refuse_for_model(rule=rule, calibration=calibration, via=via)
        summary = evaluation.evaluate_model(source, table, target, coverage)
    else:
        with open_swarm(source, key) as swarm, progress_bar("evaluating") as progress:
            summary = evaluation.evaluate_swarm(swarm, table, target, rule, coverage, calibration, via, progress)
    say_missing(summary["missing"])
    if report:
        from peerfuse.launcher.report import render

        write_whole(report, render(summary).encode())
        say(f"wrote {report}")
    if as_json:
        print_json(summary)
    else:
        print_table(*evaluation.score_table(summary))
        print(summary["verdict"])


def _evaluate_at_sites(model: Path, swarm: Path, key: Path | None, as_json: bool) -> None:
    from peerfuse.client import evaluation
    from peerfuse.client.estimator import load

    stored = load(model).stored
    with open_swarm(swarm, key) as running:
        summary = evaluation.evaluate_at_sites(running, stored)
    say_missing(summary["missing"])
    if as_json:
        print_json(summary)
        return
    sites = summary["sites"]
    rows = [[name, s["rows"], s["own"], s["model"], evaluation.describe_gain(s["gain"])] for name, s in sites.items()]
    print_table(["site", "holdout rows", "its own error", "the model's", "the model's is (95% interval)"], rows)
    if tuned := [name for name, scores in sites.items() if scores["tuned_it"]]:
        print(f"The holdouts of {', '.join(tuned)} also tuned this model, so its error there is a little optimistic.")


def calibrate(
    swarm: SwarmPath,
    labelled: Annotated[
        Path, typer.Argument(help=f"Rows like those that you will ask about, with their true target: {TABLE_HELP}")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The calibration file to write.")],
    rule: RuleName = None,
    target: Target = None,
    via: Via = None,
    key: Key = None,
    as_json: Json = False,
) -> None:
    """Learn a weight for each site, and interval widths or label sets, from your own labelled rows."""
    warm_up(swarm)
    from peerfuse.client.calibration import calibrate_swarm
    from peerfuse.tables.reading import read_table

    check_writable(output)
    table = read_table(labelled)
    with open_swarm(swarm, key) as running, progress_bar("calibrating") as progress:
        learned, missing = calibrate_swarm(running, table, target, rule, via, progress)
    say_missing(missing)
    learned.save(output)
    say(f"wrote {output} for the rule {learned.rule}, with widths from {len(learned.scores):,} rows")
    if as_json:
        print_json({"rule": learned.rule, **learned.weighting.model_dump(), "missing": missing})
    else:
        print_table(["site", "weight"], learned.weighting.weights.items())
