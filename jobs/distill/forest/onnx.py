"""The graph of a forest, and of its blend; and their entry in the table of model kinds."""

import numpy as np

from peerfuse.errors import InputError
from peerfuse.fusion.export.graph import FLOAT, ML, Draft, Graph, Said, Tensor
from peerfuse.fusion.export.trial import likely_levels, made_up_rows
from peerfuse.fusion.portable import ModelKind
from peerfuse.fusion.runtime.model_file import Stored
from peerfuse.jobs.distill.forest.bins import Binner, Binning, Gaps, Quantiles, Ranks
from peerfuse.jobs.distill.forest.model import Blend, headline, summary
from peerfuse.jobs.distill.forest.trees import LAST_BIN, Nodes, Trees
from peerfuse.jobs.distill.kernel.model import KernelModel
from peerfuse.jobs.distill.kernel.onnx import encoded, relative_std, surrogate_scores
from peerfuse.jobs.distill.penalised import onnx as penalised


def export(graph: Graph, stored: Stored) -> Draft:
    """The made-up numbers lie on either side of each cut."""
    model = Blend.of(stored)
    binner = model.form.binner
    likely = (penalised.likely_values(model.penalised) if model.penalised else {}) | likely_levels(binner.columns)
    for feature in binner.features:
        if isinstance(feature, Quantiles) and feature.period is None:
            likely[binner.columns[feature.column].name] = np.append(feature.cuts, np.nextafter(feature.cuts, np.inf))
    return Draft(_said(graph, model), made_up_rows(stored.info.columns, likely))


def _said(graph: Graph, model: Blend) -> Said:
    form, columns = model.form, model.form.binner.columns
    read = [graph.level_places(column) if column.is_category else graph.input(column.name) for column in columns]
    bins = graph.beside([_bins(graph, feature, read[feature.column]) for feature in form.binner.features])
    scores = graph.op("Add", _tree_scores(graph, model.trees, bins), form.objective.start)
    out = graph.op("Mul", form.objective.graph_outputs(graph, scores), 1 - form.kernel_share - form.penalised_share)
    if model.kernel:
        kernel = _kernel_outputs(graph, model.kernel, form.binner, read)
        out = graph.op("Add", out, graph.op("Mul", kernel, form.kernel_share))
    if model.penalised:
        out = graph.op("Add", out, graph.op("Mul", penalised.outputs(graph, model.penalised), form.penalised_share))
    out = graph.op("Mul", out, form.sharpness)
    if form.objective.link == "log":
        out = graph.clip(out, 0, np.inf)

    if sizes := form.binner.absurd_sizes:
        numbers = graph.beside([graph.input(name) for name in sizes])
        absurd = graph.op("GreaterOrEqual", graph.op("Abs", numbers), np.array(list(sizes.values()), np.float64))
        out = graph.unless(graph.op("Greater", graph.row_sums(graph.cast(absurd)), 0.0), out)
    return Said(graph.probabilities(out)) if form.objective.classifies else Said(out, _std(graph, model, bins, out))


def _bins(graph: Graph, feature: Binning, column: Tensor) -> Tensor:
    if isinstance(feature, Ranks):
        return graph.look_up(np.array(feature.ranks)[:, None], column)
    if isinstance(feature, Gaps):
        return graph.cast(graph.is_gap(column))

    numbers = column
    if feature.period is not None:
        whole_periods = graph.op("Floor", graph.op("Div", column, feature.period))
        numbers = graph.op("Sub", column, graph.op("Mul", whole_periods, feature.period))
    cuts_below = graph.row_sums(graph.cast(graph.op("Greater", numbers, feature.cuts), FLOAT))
    return graph.op("Where", graph.is_gap(column), float(feature.middle), graph.cast(cuts_below))


def _tree_scores(graph: Graph, trees: Trees, bins: Tensor) -> Tensor:
    """ONNX lists each tree's nodes together, and numbers them from its root."""
    nodes = Nodes.of(trees)
    splits = nodes.threshold < LAST_BIN
    tree_of = np.zeros(len(splits), np.intp)
    tree_of[nodes.roots] = np.arange(len(nodes.roots))
    for level in nodes.levels():
        parents = level[splits[level]]
        tree_of[nodes.left[parents]] = tree_of[nodes.left[parents] + 1] = tree_of[parents]

    order = np.argsort(tree_of, kind="stable")
    number = np.argsort(order) - tree_of[order].searchsorted(tree_of)
    lefts = np.where(splits, number[nodes.left], 0)
    rights = np.where(splits, lefts + 1, 0)
    leaves, outputs = order[~splits[order]], nodes.values.shape[1]

    scores = graph.op(
        "TreeEnsembleRegressor",
        graph.cast(bins, FLOAT),
        domain=ML,
        n_targets=outputs,
        nodes_treeids=tree_of[order].tolist(),
        nodes_nodeids=number[order].tolist(),
        nodes_modes=np.where(splits[order], "BRANCH_LEQ", "LEAF").tolist(),
        nodes_featureids=nodes.feature[order].tolist(),
        nodes_values=nodes.threshold[order].astype(float).tolist(),
        nodes_truenodeids=lefts[order].tolist(),
        nodes_falsenodeids=rights[order].tolist(),
        target_treeids=np.repeat(tree_of[leaves], outputs).tolist(),
        target_nodeids=np.repeat(number[leaves], outputs).tolist(),
        target_ids=np.tile(np.arange(outputs), len(leaves)).tolist(),
        target_weights=nodes.values[leaves].ravel().tolist(),
    )
    return graph.cast(scores)


def _kernel_outputs(graph: Graph, kernel: KernelModel, binner: Binner, read: list[Tensor]) -> Tensor:
    texts, encoder = {}, kernel.encoder
    for column, places, scale in zip(binner.columns, read, encoder.scales, strict=True):
        if (column.kind == "words") == bool(scale):
            raise InputError(f"some sites hold {column.name!r} as text and some as numbers; set their `types` alike")
        if not scale:
            patterns = [encoder.pattern(column.name, word) for word in (*column.levels, "")]
            texts[column.name] = graph.look_up(np.array(patterns), places)
    scores = surrogate_scores(graph, kernel, encoded(graph, kernel, texts))
    return graph.rescaled(scores, kernel.y_centre, kernel.y_scale)


def _std(graph: Graph, model: Blend, bins: Tensor, mean: Tensor) -> Tensor:
    """As `Blend.spread_terms`."""
    assert model.spread is not None
    objective, features = model.form.objective, list(model.form.spread_features)
    parts = [graph.clip(graph.standardised(mean, objective.centre, objective.unit), -3, 3)]
    if features:
        shares = graph.op(
            "Div", graph.op("Gather", bins, features, axis=1), model.form.binner.last_bins[features] * 1.0
        )
        parts.append(graph.rescaled(shares, -2, 4))

    terms = graph.beside(parts)
    terms = graph.beside([terms, graph.op("Sub", graph.op("Mul", terms, terms), 1.0)])
    return graph.op("Mul", relative_std(graph, terms, model.spread), objective.graph_spread_unit(graph, mean))


def text_columns(stored: Stored) -> list[str]:
    """Those that the trees don't take are free text."""
    numbers = {column.name for column in Blend.of(stored).form.binner.columns if column.kind in ("number", "codes")}
    return [name for name in stored.info.columns if name not in numbers]


FOREST = ModelKind(Blend.of, export, summary, headline, text_columns)
