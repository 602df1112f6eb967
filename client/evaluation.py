"""Scoring each site alone, the plain average and the fusion on the same labelled rows."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from peerfuse._types import Array
from peerfuse.client.labelled import Poll, poll_sites, split_target
from peerfuse.client.stages import Progress
from peerfuse.client.swarm import Swarm
from peerfuse.errors import InputError
from peerfuse.fusion.evaluate.losses import Gain, gain, losses
from peerfuse.fusion.evaluate.poll import POLL_TO_EVALUATE
from peerfuse.fusion.evaluate.score import SCORE, ScoreOptions
from peerfuse.fusion.formats.calibration_file import Calibration
from peerfuse.fusion.formats.model_file import Stored
from peerfuse.fusion.predictions import Predictions, Probabilities
from peerfuse.fusion.rules.base import UNWEIGHTED, SummedRule, Weighting
from peerfuse.fusion.rules.mean import PlainAverage
from peerfuse.fusion.rules.table import find_rule
from peerfuse.fusion.tasks import classes_of
from peerfuse.tables.reading import Table

AVERAGE = "plain average"
BINS, MAX_CLASS_BINS = 10, 40


def score(said: Predictions, y: Array, coverage: float) -> dict[str, Any]:
    loss = losses(said, y)
    answered = ~np.isnan(loss)
    if not answered.any():
        raise InputError("none of the labelled rows got a prediction; `peerfuse predict` on them says why")
    y, scores = y[answered], {"rows": int(answered.sum())}
    if isinstance(said, Probabilities):
        from sklearn.metrics import roc_auc_score

        proba, truth = said.proba[answered], y[:, None] == np.arange(said.proba.shape[1])
        each = [roc_auc_score(t, p) for t, p in zip(truth.T, proba.T, strict=True) if 0 < t.sum() < len(t)]
        brier = np.mean(np.sum((proba - truth) ** 2, axis=1) + (y < 0)) / (2 if proba.shape[1] == 2 else 1)
        error = float(loss[answered].mean())
        return scores | {
            "error": error,
            "accuracy": 1 - error,
            "auc": float(np.mean(each)) if each else None,
            "brier": float(brier),
        }
    said = said.with_interval(coverage)
    lower, upper = said.lower, said.upper
    assert lower is not None and upper is not None
    covered = float(np.mean((lower[answered] <= y) & (y <= upper[answered])))
    return scores | {
        "error": float(loss[answered].mean() ** 0.5),
        "coverage": covered,
        "width": float(np.mean((upper - lower)[answered])),
    }


def evaluate_swarm(
    swarm: Swarm,
    table: Table,
    target: str | None = None,
    rule: str | None = None,
    coverage: float = 0.9,
    calibration: Path | None = None,
    via: str | None = None,
    progress: Progress | None = None,
) -> dict[str, Any]:
    poll = poll_sites(swarm.session, POLL_TO_EVALUATE, table, target, via, progress)
    result = swarm.predict(poll.table, rule, coverage=coverage, calibration=calibration, via=via, progress=progress)
    facts, y, plain = poll.lineup.facts, poll.y, UNWEIGHTED
    fused = result.said
    rivals = {name: ballot.predictions() for name, ballot in poll.ballots.items()}

    def against(rival: Predictions) -> dict[str, Any]:
        return score(rival, y, coverage) | {"gain": gain(losses(fused, y), losses(rival, y), facts.task)}

    path = calibration or swarm.session.roster.calibration
    weighting = Calibration.read(path).weighting if path else plain
    summary = {
        "task": facts.task.name,
        "rule": result.rule,
        "rows": len(y),
        "nominal_coverage": coverage,
        "sites": {name: against(rival) for name, rival in rivals.items()},
        "plain_average": against(PlainAverage().fuse(poll.ballots, facts)),
        "fusion": score(fused, y, coverage),
        "missing": poll.missing | result.missing,
        "outliers": result.outliers,
        "vote": _vote_shares(poll, find_rule(result.rule).base(facts), weighting),
        "root": result.tree.graph["root"],
        "tree": list(result.tree.edges),
    }
    if result.label_sets is not None and result.classes is not None:
        held = [
            index >= 0 and result.classes[index] in labels for index, labels in zip(y, result.label_sets, strict=True)
        ]
        summary["fusion"] = score(fused, y, coverage) | {"coverage": float(np.mean(held))}
    return summary | {"verdict": _verdict(summary)}


def evaluate_model(path: Path, table: Table, target: str | None, coverage: float) -> dict[str, Any]:
    from peerfuse.client.estimator import load

    info = (model := load(path)).stored.info
    table, y = split_target(table, target or info.target, set(info.columns), info.classes)
    scores = score(model.answer(replace(table, frame=table.frame.drop(columns=list(table.spare)))), y, coverage)
    task, measure = ("classification", "error rate") if info.classes else ("regression", "RMSE")
    verdict = (
        f"The {info.kind} model of {len(info.contributors)} sites has an {measure} of {scores['error']:.4g} on "
        "these rows."
    )
    summary = {
        "task": task,
        "rule": info.kind,
        "rows": len(y),
        "nominal_coverage": coverage,
        "sites": {},
        "missing": {},
    }
    return summary | {"fusion": scores, "verdict": verdict}


def evaluate_at_sites(swarm: Swarm, stored: Stored) -> dict[str, Any]:
    scores, report = swarm.session.connection.ask(SCORE, ScoreOptions(model=stored))
    missing = report.missing | scores.absent
    sites = {name: dict(own) | {"tuned_it": name in stored.info.tuned_on} for name, own in scores.sites.items()}
    if not sites:
        raise InputError("no site could score the model; site {}: {}".format(*min(missing.items())))
    return {"sites": sites, "missing": missing}


def _vote_shares(poll: Poll, rule: SummedRule, weighting: Weighting) -> dict[str, Any]:
    """Each site's mean share of the weight: over all rows, and for each class or tenth of the target's range."""
    weights = np.array([rule.weight(name, b, poll.lineup.facts, weighting) for name, b in poll.ballots.items()])
    shares, y, classes = weights / np.maximum(weights.sum(axis=0), 1e-300), poll.y, classes_of(poll.lineup.facts.task)
    if classes:
        common = np.sort(np.argsort(-np.bincount(y[y >= 0], minlength=len(classes)))[:MAX_CLASS_BINS])
        groups = {classes[index]: y == index for index in common}
    else:
        edges = np.unique(np.quantile(y, np.linspace(0, 1, BINS + 1)))
        cell = np.searchsorted(edges[1:-1], y, side="right")
        groups = {f"{edges[i]:.3g} to {edges[i + 1]:.3g}": cell == i for i in range(len(edges) - 1)} or {
            "all": cell == 0
        }
    groups = {name: rows for name, rows in groups.items() if rows.any()}
    return {
        "groups": list(groups),
        "overall": dict(zip(poll.ballots, shares.mean(axis=1).tolist(), strict=True)),
        "by_group": {
            name: [float(own[rows].mean()) for rows in groups.values()]
            for name, own in zip(poll.ballots, shares, strict=True)
        },
    }


def _verdict(summary: dict[str, Any]) -> str:
    sites = summary["sites"]
    best = min(sites, key=lambda name: sites[name]["error"])
    gains = {name: scores["gain"] for name, scores in sites.items() if scores["gain"]}
    better, worse = sum(low > 0 for _, low, _ in gains.values()), [name for name, g in gains.items() if g[2] < 0]
    text = f"The fusion clearly beats {better} of the {len(sites)} sites alone."
    if worse:
        text += f" On these rows it is clearly worse than {', '.join(worse)}."
    elif better < len(sites):
        text += " For the others, these rows are too few to tell."
    if best in gains:
        text += f" Against the best site, {best}, its error is {describe_gain(gains[best])}."
    return text


def describe_gain(gain_: Gain | None) -> str:
    if gain_ is None:
        return ""
    middle, low, high = gain_
    if middle < 0:
        return f"{-middle:.1%} higher ({-high:.1%} to {-low:.1%})"
    return f"{middle:.1%} lower ({low:.1%} to {high:.1%})"


def contenders(summary: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    average = [(AVERAGE, summary["plain_average"])] if "plain_average" in summary else []
    return [
        *summary["sites"].items(),
        *average,
        (f"fusion ({summary['rule']})" if summary["sites"] else "model", summary["fusion"]),
    ]


def score_table(summary: dict[str, Any]) -> tuple[list[str], list[list[Any]]]:
    if summary["task"] == "regression":
        columns = {"error": "RMSE", "coverage": f"in {summary['nominal_coverage']:.0%} interval", "width": "its width"}
    else:
        columns = {"error": "error rate", "auc": "AUC", "brier": "Brier"}
        columns |= {"coverage": "in label set"} if "coverage" in summary["fusion"] else {}
    header = ["", "rows", *columns.values(), "the fusion's error (95% interval)"]
    rows = [
        [name, s["rows"], *(s.get(key) for key in columns), describe_gain(s.get("gain"))]
        for name, s in contenders(summary)
    ]
    return (header, rows) if summary["sites"] else (header[:-1], [row[:-1] for row in rows])
