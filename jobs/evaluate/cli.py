"""peerfuse evaluate"""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from peerfuse._files import check_writable, write_whole
from peerfuse.client.display.arguments import (
    TABLE_HELP,
    CalibrationPath,
    Coverage,
    EncoderName,
    Json,
    Key,
    Positive,
    RuleName,
    Source,
    Target,
    Threshold,
    Via,
    is_model,
    open_swarm,
    refuse_for_model,
    refuse_for_swarm,
    say_missing,
    warm_up,
)
from peerfuse.client.display.console import print_json, print_table, printable, progress_bar, say
from peerfuse.errors import InputError

if TYPE_CHECKING:
    from peerfuse.jobs.evaluate.request import Request
    from peerfuse.jobs.evaluate.results.base import Evaluation

METRIC_HELP = (
    "What the verdict goes by: rmse (the default), mae or r2; for classes log_loss (the default), error, accuracy, "
    "balanced_accuracy, auc, average_precision, brier, precision, recall or specificity."
)
AT_SITES_HELP = "Have each site score it on its own holdout instead. For a swarm, their inputs go to every site."


def evaluate(
    context: typer.Context,
    source: Source,
    labelled: Annotated[
        Path | None,
        typer.Argument(help=f"Rows with their true target: {TABLE_HELP} Or images, in a folder for each class."),
    ] = None,
    at_sites: Annotated[Path | None, typer.Option(metavar="SWARM", help=AT_SITES_HELP)] = None,
    report: Annotated[Path | None, typer.Option(help="Write a self-contained HTML report.")] = None,
    metric: Annotated[str | None, typer.Option(help=METRIC_HELP)] = None,
    by: Annotated[str | None, typer.Option(metavar="COL", help="Also score each group of this column.")] = None,
    threshold: Threshold = None,
    positive: Positive = None,
    rule: RuleName = None,
    coverage: Coverage = 0.9,
    calibration: CalibrationPath = None,
    target: Target = None,
    via: Via = None,
    key: Key = None,
    encoder: EncoderName = None,
    as_json: Json = False,
) -> None:
    """Score each site alone, the plain average and the fusion: is this swarm worth joining?"""
    if at_sites and labelled:
        raise InputError("--at-sites uses the sites' holdouts, so it takes no labelled rows; give one or the other")
    if report:
        check_writable(report)
        if report.resolve() in [path.resolve() for path in (source, labelled, at_sites, calibration) if path]:
            raise InputError(f"{report} is one of the inputs; write the report to another file")

    if at_sites or not is_model(source):
        refuse_for_swarm(encoder)
    warm_up(context, at_sites or source)
    from peerfuse.jobs.evaluate.request import Request

    request = Request(
        metric=metric,
        by=by,
        target=target,
        rule=rule,
        coverage=coverage,
        calibration=calibration,
        threshold=threshold,
        positive=positive,
        via=via,
    )
    if at_sites:
        evaluation = _at_sites(context, source, at_sites, request, key)
    elif labelled:
        evaluation = _on_rows(context, source, labelled, request, key, encoder)
    else:
        raise InputError("give a file of labelled rows; or --at-sites SWARM, to use the sites' holdouts")

    say_missing(evaluation.missing)
    if report:
        write_whole(report, evaluation.to_html().encode())
        say(f"wrote {report}")
    if as_json:
        print_json(evaluation.to_dict())
    else:
        _show(evaluation)


def _on_rows(
    context: typer.Context, source: Path, labelled: Path, request: "Request", key: Path | None, encoder: str | None
) -> "Evaluation":
    from peerfuse.jobs.evaluate.ask import evaluate_model, evaluate_swarm
    from peerfuse.tables.files.read import read_table

    table = labelled if labelled.is_dir() else read_table(labelled)
    if is_model(source):
        refuse_for_model(rule=request.rule, calibration=request.calibration, via=request.via)
        return evaluate_model(source, table, request, encoder)
    with open_swarm(context, source, key) as session, progress_bar("evaluating") as progress:
        return evaluate_swarm(session, table, replace(request, progress=progress))


def _at_sites(
    context: typer.Context, source: Path, swarm_file: Path, request: "Request", key: Path | None
) -> "Evaluation":
    from peerfuse.jobs.evaluate.ask_at_sites import evaluate_model_at_sites, evaluate_swarm_at_sites

    if is_model(source):
        if given := [name for name in ("metric", "by", "threshold", "positive") if getattr(request, name) is not None]:
            raise InputError(f"a site reports only a model's RMSE or error rate, so --{given[0]} needs labelled rows")
        with open_swarm(context, swarm_file, key) as session:
            return evaluate_model_at_sites(session, source, request.via)

    if source.resolve() != swarm_file.resolve():
        raise InputError(f"a swarm is scored at its own sites: peerfuse evaluate {swarm_file} --at-sites {swarm_file}")
    with open_swarm(context, swarm_file, key) as session, progress_bar("evaluating") as progress:
        return evaluate_swarm_at_sites(session, replace(request, progress=progress))


def _show(evaluation: "Evaluation") -> None:
    first, *others = evaluation.tables()
    print_table(first.header, first.rows)
    for table in others:
        print(printable(table.title))
        print_table(table.header, table.rows)
    for text in (*evaluation.notes, evaluation.verdict):
        print(printable(text))
