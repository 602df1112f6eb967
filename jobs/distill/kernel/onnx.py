"""The graph of a kernel, linear or neural surrogate, and their entry in the table of model kinds."""

from collections.abc import Mapping

import numpy as np

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.fusion.export.graph import FLOAT, Draft, Graph, Said, Tensor
from peerfuse.fusion.export.trial import likely_numbers, likely_words, made_up_rows
from peerfuse.fusion.portable import ModelKind
from peerfuse.fusion.runtime.model_file import Stored
from peerfuse.jobs.distill.kernel.model import FARTHEST, SPREAD_RANGE, KernelModel, headline


def export(graph: Graph, stored: Stored) -> Draft:
    """The model keeps only a hash of each category, which no standard operator computes."""
    model = KernelModel.of(stored)
    encoder = model.encoder
    texts = text_columns(stored)
    if texts and graph.given is None:
        raise InputError(
            f"the model doesn't list the categories of {', '.join(texts)}; give `rows` (--rows) that have them all"
        )
    words = {name: graph.given_words(name) for name in texts}
    likely = likely_numbers(encoder.columns, encoder.centres, encoder.scales)
    likely |= {name: likely_words(listed) for name, listed in words.items()}
    return Draft(_said(graph, model, words), made_up_rows(encoder.columns, likely))


def _said(graph: Graph, model: KernelModel, words: Mapping[str, list[str]]) -> Said:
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
        return Said(graph.probabilities(out))

    mean = graph.clip(out, -3, 3)
    terms = graph.beside([mean, graph.op("Sub", graph.op("Mul", mean, mean), 1.0), graph.clip(z, -3, 3)])
    std = graph.op("Mul", relative_std(graph, terms, model.spread), model.y_scale)
    return Said(graph.rescaled(out, model.y_centre, model.y_scale), std)


def encoded(graph: Graph, model: KernelModel, texts: Mapping[str, Tensor]) -> Tensor:
    """As `Standardiser`, given the pattern of each text column."""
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


def surrogate_scores(graph: Graph, model: KernelModel, z: Tensor) -> Tensor:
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


def text_columns(stored: Stored) -> list[str]:
    encoder = KernelModel.of(stored).encoder
    return [name for name, scale in zip(encoder.columns, encoder.scales, strict=True) if not scale]


KERNEL = ModelKind(KernelModel.of, export, headline=headline, texts=text_columns)
