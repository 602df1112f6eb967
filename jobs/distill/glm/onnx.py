"""The graph of a glm, and its entry in the table of model kinds."""

import numpy as np

from peerfuse.fusion.export.graph import Draft, Graph, Said
from peerfuse.fusion.export.trial import likely_levels, likely_numbers, made_up_rows
from peerfuse.fusion.likelihood.families import LARGEST_LOG
from peerfuse.fusion.portable import ModelKind
from peerfuse.fusion.runtime.model_file import Stored
from peerfuse.jobs.distill.glm.model import Glm, headline


def export(graph: Graph, stored: Stored) -> Draft:
    """The made-up numbers together undo the intercept, and each moves the score by about one."""
    model = Glm.of(stored)
    design = model.form.design
    weights = dict(zip(design.terms, model.weights, strict=True))
    numbers = [column.name for column in design.columns if not column.is_category]
    scores = likely_numbers(numbers, -model.weights[0] / max(len(numbers), 1), 1)
    likely = likely_levels(design.columns) | {name: scores[name] / (weights[name] or 1) for name in numbers}
    return Draft(_said(graph, model), made_up_rows(stored.info.columns, likely))


def _said(graph: Graph, model: Glm) -> Said:
    parts, weights, used = [], model.weights, 1
    for column in model.form.design.columns:
        if column.is_category:
            effects = weights[used : used + len(column.levels) - 1]
            parts.append(graph.look_up(np.array([0, *effects, np.nan])[:, None], graph.level_places(column)))
            used += len(effects)
        else:
            parts.append(graph.op("Mul", graph.input(column.name), weights[used]))
            used += 1

    scores = graph.op("Add", graph.row_sums(graph.beside(parts)), weights[0])
    mistaken = graph.op("Not", graph.is_finite(scores))
    scores = graph.unless(mistaken, scores)
    if model.form.family == "binomial":
        return Said(
            graph.probabilities(graph.op("Mul", scores, [1.0, 0.0] if model.form.event_is_first else [0.0, 1.0]))
        )
    if model.form.family == "gaussian":
        return Said(scores, graph.op("Where", mistaken, np.nan, model.form.dispersion**0.5))
    mean = graph.op("Exp", graph.clip(scores, -np.inf, LARGEST_LOG))
    return Said(mean, graph.op("Sqrt", mean))


def text_columns(stored: Stored) -> list[str]:
    return [column.name for column in Glm.of(stored).form.design.columns if column.kind in ("words", "time")]


GLM = ModelKind(Glm.of, export, lambda stored, coverage: Glm.of(stored).summary(coverage), headline, text_columns)
