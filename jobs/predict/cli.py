"""peerfuse predict"""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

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
from peerfuse.launcher.cli.source import TABLE_HELP, Positive, Source, Threshold, is_model, refuse_for_model
from peerfuse.launcher.console import print_json, progress_bar, say

if TYPE_CHECKING:
    import pandas as pd

    from peerfuse.launcher.streaming import Tally
    from peerfuse.tables.reading import Table

NOT_WRITTEN = (".xls", ".ods", ".feather", ".npz", ".html", ".gz", ".zip")


def predict(
    source: Source,
    rows: Annotated[Path, typer.Argument(help=f"The rows to predict: {TABLE_HELP}")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help=".csv, .tsv, .parquet, .xlsx, .json or .jsonl.")
    ] = None,
    rule: RuleName = None,
    coverage: Coverage = 0.9,
    calibration: CalibrationPath = None,
    threshold: Threshold = None,
    positive: Positive = None,
    keep: Annotated[list[str] | None, typer.Option(metavar="COL", help="Copy this column to the output.")] = None,
    within: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Leave out the sites that have not voted by then.")
    ] = None,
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
    from peerfuse.client.result import with_threshold
    from peerfuse.launcher.streaming import Tally, predict_file, read_parts, trace_frame
    from peerfuse.tables.writing import write_table

    if as_json and output is None:
        raise InputError("--json prints a summary in place of the predictions, so it needs -o FILE")
    if rows.suffix.lower() == ".toml":
        raise InputError(f"the swarm file comes first: peerfuse predict {rows} {source}")
    if trace and solver != "cigar":
        raise InputError("--trace needs --solver cigar")
    for path in filter(None, (output, trace)):
        _check_output(path, inputs=(rows, source))
    parts = read_parts(rows, keep or [])

    if is_model(source):
        from peerfuse.client.estimator import load  # scikit-learn is slow to import

        refuse_for_model(
            rule=rule, within=within, calibration=calibration, via=via, schedule=schedule, solver=solver != "auto"
        )
        model = load(source)

        def answer(part: "Table") -> "pd.DataFrame":
            if not model.stored.info.named:
                part = replace(part, frame=part.frame.drop(columns=list(part.spare)))
            return with_threshold(model.to_frame(part, coverage), threshold, positive)

        written = predict_file(parts, output, answer)
        summary: dict[str, object] = {"contributors": model.contributors}
    else:
        tally = Tally(keeps_traces=bool(trace))
        with open_swarm(source, key) as swarm, progress_bar("predicting") as progress:

            def ask(part: "Table") -> "pd.DataFrame":
                result = swarm.predict(
                    part,
                    tally.rule or rule,  # `auto` must not change its mind between parts
                    coverage=coverage,
                    calibration=calibration,
                    threshold=threshold,
                    positive=positive,
                    within=within,
                    via=via,
                    solver=solver,
                    schedule=schedule,
                    iterations=iterations,
                    seed=seed,
                    progress=lambda done, _: progress(tally.rows + done, None),
                )
                tally.add(result)
                return result.to_frame()

            written = predict_file(parts, output, ask)
        summary = tally.summary()
        _say_how_it_went(tally)
        if trace:
            write_table(trace_frame(tally.traces), trace)

    if written.unanswered:
        say(
            f"warning: {written.unanswered:,} of {written.rows:,} rows have no prediction; "
            f"the first says: {written.first_reason}"
        )
    if as_json:
        print_json(summary | {"rows": written.rows, "unanswered": written.unanswered})


def _check_output(path: Path, inputs: tuple[Path, ...]) -> None:
    check_writable(path)
    if path.suffix.lower() in NOT_WRITTEN:
        raise InputError(f"can't write {path}: the formats are .csv, .tsv, .parquet, .xlsx, .json and .jsonl")
    if path.resolve() in [given.resolve() for given in inputs]:
        raise InputError(f"{path} is one of the inputs; write to another file")


def _say_how_it_went(tally: "Tally") -> None:
    say_missing(tally.missing)
    for name, why in tally.partial.items():
        say(f"warning: site {name} voted on some rows only: {why}")
    if tally.outliers:
        say(f"warning: the robust rule overruled {', '.join(tally.outliers)} on most rows")
    say(
        f"{tally.rows:,} rows, rule {tally.rule}, {len(tally.contributors)} sites; tree of diameter {tally.diameter}, "
        f"{tally.messages:,} messages, {tally.bytes:,} bytes, {tally.queries:,} queries"
    )
