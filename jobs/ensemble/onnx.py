"""The graph of an ensemble, and its entry in the table of model kinds."""

import numpy as np

from peerfuse.experts.onnx.export import graph_inputs
from peerfuse.fusion.export.graft import graft_of
from peerfuse.fusion.export.graph import Draft, Graph, Said
from peerfuse.fusion.export.trial import likely_numbers, likely_words, made_up_rows
from peerfuse.fusion.portable import ModelKind
from peerfuse.fusion.runtime.model_file import Stored
from peerfuse.jobs.ensemble.model import Ensemble
from peerfuse.tables.names import match_names


def export(graph: Graph, stored: Stored) -> Draft:
    """The file doesn't say how large its numbers are, so the made-up ones come in many sizes."""
    ensemble, names = Ensemble.of(stored), stored.info.columns
    likely = {name: np.outer(some, [1, 10, 100]).ravel() for name, some in likely_numbers(names, 0.5, 1).items()}
    for member in ensemble.graphs.values():
        columns = match_names(member.signature.columns, names)
        for own, kind in graph_inputs(member.data.tobytes(), member.signature.columns, True).types.items():
            if kind.holds_words:
                likely[columns[own]] = likely_words([word for word in kind.levels if word])
            elif kind.kind != "number":
                likely[columns[own]] = np.arange(2.0 if kind.kind == "boolean" else 5.0)
    return Draft(_said(graph, stored, ensemble), made_up_rows(names, likely), foreign=True)


def _said(graph: Graph, stored: Stored, ensemble: Ensemble) -> Said:
    """A model that can't answer a row has no weight in it."""
    grafts = {
        name: graft_of(graph, member.data, len(member.signature.classes), ensemble.sandbox)
        for name, member in ensemble.graphs.items()
    }
    classes, weighted, weights = ensemble.task.classes, [], []

    for name, weight in ensemble.weights().items():
        signature, graft = ensemble.graphs[name].signature, grafts[name]
        columns = match_names(signature.columns, stored.info.columns).values()
        kinds = graft.column_kinds(len(columns))
        inputs = [graph.input(*pair) for pair in zip(columns, kinds, strict=True)]
        said = graft.join(inputs)
        answered = graph.is_finite(said)

        if classes:
            said = graph.op("MatMul", said, ensemble.widening(name))
        else:  # a mean and a variance
            said = graph.affine(said, np.array([[1, 0]]), np.array([0, ensemble.variance(name)]))
        weighted.append(graph.op("Where", answered, graph.op("Mul", said, weight), 0.0))
        weights.append(graph.op("Where", answered, weight, 0.0))

    mean = graph.op("Div", graph.op("Sum", *weighted), graph.op("Sum", *weights))
    if classes:
        return Said(mean)
    return Said(graph.op("Gather", mean, [0], axis=1), graph.op("Sqrt", graph.op("Gather", mean, [1], axis=1)))


def text_columns(stored: Stored) -> set[str]:
    found = set()
    for member in Ensemble.of(stored).graphs.values():
        words = graph_inputs(member.data.tobytes(), member.signature.columns, True).categories
        found |= set(match_names(words, stored.info.columns).values())
    return found


ENSEMBLE = ModelKind(Ensemble.of, export, texts=text_columns)
