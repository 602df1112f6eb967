"""peerfuse evaluate"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from peerfuse._files import check_writable, write_whole
from peerfuse.errors import InputError
from peerfuse.launcher.cli.common import (
    CalibrationPath,
    Coverage,
    Json,
    Key,
    RuleName,
    Target,
    Via,
    open_swarm,
    say_missing,
    warm_up,
)
from peerfuse.launcher.cli.source import TABLE_HELP, Source, is_model, refuse_for_model
from peerfuse.launcher.console import print_json, print_table, progress_bar, say

if TYPE_CHECKING:
    pass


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
        refuse_for_model(rule=rule, calibration=calibration, via=via)
        summary = evaluation.evaluate_model(source, table, target, coverage)
    else:
        with open_swarm(source, key) as swarm, progress_bar("evaluating") as progress:
            summary = evaluation.evaluate_swarm(swarm, table, target, rule, coverage, calibration, via, progress)
    say_missing(summary["missing"])
    if report:
        from peerfuse.launcher.report.evaluation import render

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
