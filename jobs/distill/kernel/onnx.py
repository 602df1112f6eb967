"""The graphs of models that are linear in features of a row: the surrogates, and the glm."""

from collections.abc import Mapping

import numpy as np

from peerfuse._types import Array
from peerfuse.fusion.distill.columns import InputColumn
from peerfuse.fusion.distill.surrogate import FARTHEST, SPREAD_RANGE, Surrogate
from peerfuse.fusion.export.graph import FLOAT, INT64, Graph, Said, Tensor
from peerfuse.fusion.glm.model import LARGEST_LOG, Glm


def level_places(graph: Graph, column: InputColumn) -> Tensor:
    """As `InputColumn.places`. A graph can't compare loosely, so it lists the usual spellings of each word."""
    if column.kind == "codes":
        codes = np.array([float(level) for level in column.levels])
        matches = graph.cast(graph.op("Equal", graph.input(column.name), codes))
        return graph.cast(graph.affine(matches, np.arange(1, len(codes) + 1)[:, None], -1.0), INT64)

    words = (*column.levels, *column.other_spellings, *graph.spellings.get(column.name, ()))
    spellings = [each for word in words for each in (word, word.lower(), word.upper(), word.title(), word.capitalize())]
    return graph.word_places(column.name, {word: column.place(word) for word in spellings if column.place(word) >= 0})


def surrogate_graph(graph: Graph, model: Surrogate, words: Mapping[str, list[str]]) -> Said:
    """`words` has the categories of each text column. A row with any other gets no answer."""
    texts = {}
    for name, listed in words.items():
        places = graph.word_places(name, {word: place for place, word in enumerate(["", *listed])})
        patterns = [model.encoder.pattern(name, word) for word in ["", *listed]]
        texts[name] = graph.look_up(np.array([*patterns, np.full(model.encoder.text_width, np.nan)]), places)

    z = encoded(graph, model, texts)
    farthest = graph.row_sums(graph.cast(graph.op("GreaterOrEqual", graph.op("Abs", z), FARTHEST)))
    out = graph.unless(graph.op("Greater", farthest, 0.0), surrogate_scores(graph, model, z))
    if model.spread is None:
        return Said(probabilities(graph, out))

    mean = graph.clip(out, -3, 3)
    terms = graph.beside([mean, graph.op("Sub", graph.op("Mul", mean, mean), 1.0), graph.clip(z, -3, 3)])
    std = graph.op("Mul", relative_std(graph, terms, model.spread), model.y_scale)
    return Said(graph.rescaled(out, model.y_centre, model.y_scale), std)


def encoded(graph: Graph, model: Surrogate, texts: Mapping[str, Tensor]) -> Tensor:
    """As `Encoder`, given the pattern of each text column."""
    encoder, parts = model.encoder, []
    for name, centre, scale, flagged in zip(
        encoder.columns, encoder.centres, encoder.scales, encoder.gaps, strict=True
    ):
        if not scale:
            parts.append(texts[name])
            continue
        z = graph.standardised(graph.input(name), centre, scale)
        is_gap = graph.is_gap(z)
        parts.append(graph.clip(graph.op("Where", is_gap, 0.0, z), -FARTHEST, FARTHEST))
        if flagged:
            parts.append(graph.cast(is_gap))
    return graph.beside(parts)


def surrogate_scores(graph: Graph, model: Surrogate, z: Tensor) -> Tensor:
    features, weights = model.features, model.weights
    inputs, count = features.projection.shape
    scores = graph.affine(z, weights[1 : 1 + inputs], weights[0])
    if not count:
        return scores

    inner = graph.affine(z, features.projection, features.offset)
    if features.kind == "neural":
        hidden = graph.clip(inner, 0, np.inf)
    else:  # older runtimes have Cos only for floats, so whole turns are taken off first
        turns = graph.op("Floor", graph.op("Div", inner, 2 * np.pi))
        angle = graph.op("Sub", inner, graph.op("Mul", turns, 2 * np.pi))
        hidden = graph.cast(graph.op("Cos", graph.cast(angle, FLOAT)))
    return graph.op("Add", scores, graph.op("MatMul", hidden, weights[1 + inputs :] * (2 / count) ** 0.5))


def relative_std(graph: Graph, terms: Tensor, spread: Array) -> Tensor:
    """From a log-variance that is linear in the terms."""
    log_variance = graph.affine(terms, spread[1:, None], spread[0])
    limited = graph.clip(log_variance, spread[0] - SPREAD_RANGE, spread[0] + SPREAD_RANGE)
    return graph.op("Exp", graph.op("Div", limited, 2.0))


def probabilities(graph: Graph, logits: Tensor) -> Tensor:
    return graph.unless(graph.op("Not", graph.is_finite(logits)), graph.op("Softmax", logits, axis=1))


def glm_graph(graph: Graph, model: Glm) -> Said:
    parts, weights, used = [], model.weights, 1
    for column in model.form.design.columns:
        if column.is_category:
            effects = weights[used : used + len(column.levels) - 1]
            parts.append(graph.look_up(np.array([0, *effects, np.nan])[:, None], level_places(graph, column)))
            used += len(effects)
        else:
            parts.append(graph.op("Mul", graph.input(column.name), weights[used]))
            used += 1

    scores = graph.op("Add", graph.row_sums(graph.beside(parts)), weights[0])
    mistaken = graph.op("Not", graph.is_finite(scores))
    scores = graph.unless(mistaken, scores)
    if model.form.family == "binomial":
        return Said(probabilities(graph, graph.op("Mul", scores, [0.0, 1.0])))
    if model.form.family == "gaussian":
        return Said(scores, graph.op("Where", mistaken, np.nan, model.form.dispersion**0.5))
    mean = graph.op("Exp", graph.clip(scores, -np.inf, LARGEST_LOG))
    return Said(mean, graph.op("Sqrt", mean))
