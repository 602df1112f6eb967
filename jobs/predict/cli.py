"""peerfuse predict"""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from peerfuse._files import check_writable
from peerfuse.client.display.arguments import (
    TABLE_HELP,
    CalibrationPath,
    Coverage,
    EncoderName,
    Key,
    Positive,
    RuleName,
    Seed,
    Source,
    Threshold,
    Via,
    is_model,
    open_swarm,
    refuse_for_model,
    refuse_for_swarm,
    say_missing,
    warm_up,
)
from peerfuse.client.display.console import print_json, progress_bar, say
from peerfuse.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from peerfuse.jobs.predict.stream import Totals
    from peerfuse.tables.files.read import Table

NOT_WRITTEN = (".xls", ".ods", ".feather", ".npz", ".html", ".gz", ".zip")


def predict(
    context: typer.Context,
    source: Source,
    rows: Annotated[Path, typer.Argument(help=f"The rows to predict: {TABLE_HELP} Or a folder of images.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help=".csv, .tsv, .parquet, .xlsx, .json or .jsonl.")
    ] = None,
    rule: RuleName = None,
    coverage: Coverage = 0.9,
    calibration: CalibrationPath = None,
    threshold: Threshold = None,
    positive: Positive = None,
    keep: Annotated[list[str] | None, typer.Option(metavar="COL", help="Copy this column to the output.")] = None,
    details: Annotated[bool, typer.Option("--details", help="Add the columns `unfamiliar` and `job`.")] = False,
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
    encoder: EncoderName = None,
    as_json: Annotated[bool, typer.Option("--json", help="With -o, print a summary as JSON.")] = False,
) -> None:
    """Write one fused prediction for each row."""
    warm_up(context, source)
    from peerfuse.jobs.predict.ask import predict as ask_swarm
    from peerfuse.jobs.predict.stream import Totals, predict_file, read_parts, rows_of, trace_frame
    from peerfuse.tables.files.write import write_table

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
            rule=rule,
            details=details,
            within=within,
            calibration=calibration,
            via=via,
            schedule=schedule,
            solver=solver != "auto",
        )
        model = load(source, encoder)
        size = opened.encoder.image_size if (opened := model.opened_encoder()) else None

        def answer(part: "Table") -> "pd.DataFrame":
            if not model.stored.info.named:
                part = replace(part, frame=part.frame.drop(columns=list(part.spare)))
            return model.to_frame(rows_of(part, rows, size), coverage, threshold=threshold, positive=positive)

        written = predict_file(parts, output, answer)
        summary: dict[str, object] = {"contributors": model.contributors}
    else:
        refuse_for_swarm(encoder)
        totals = Totals(keeps_traces=bool(trace))
        with open_swarm(context, source, key) as session, progress_bar("predicting") as progress:

            def ask(part: "Table") -> "pd.DataFrame":
                result = ask_swarm(
                    session,
                    rows_of(part, rows),
                    totals.rule or rule,  # `auto` must not change its mind between parts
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
                    progress=lambda done, _: progress(totals.rows + done, None),
                )
                totals.add(result)
                return result.to_frame(details)

            written = predict_file(parts, output, ask)
        summary = totals.summary()
        _say_how_it_went(totals)
        if trace:
            write_table(trace_frame(totals.traces), trace)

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


def _say_how_it_went(totals: "Totals") -> None:
    say_missing(totals.missing)
    for name, why in totals.partial.items():
        say(f"warning: site {name} voted on some rows only: {why}")
    if totals.outliers:
        say(f"warning: the robust rule overruled {', '.join(totals.outliers)} on most rows")
    say(
        f"{totals.rows:,} rows, rule {totals.rule}, {len(totals.contributors)} sites; "
        f"tree of diameter {totals.diameter}, {totals.messages:,} messages, {totals.bytes:,} bytes, "
        f"{totals.queries:,} queries"
    )
