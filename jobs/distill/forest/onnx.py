"""The graph of a forest, and of its blend with a kernel."""

import numpy as np

from peerfuse.errors import InputError
from peerfuse.fusion.distill.surrogate import Surrogate
from peerfuse.fusion.export.graph import FLOAT, ML, Graph, Said, Tensor
from peerfuse.fusion.export.linear import encoded, level_places, probabilities, relative_std, surrogate_scores
from peerfuse.fusion.forest.bins import Binner, Feature, Gaps, Ranks
from peerfuse.fusion.forest.model import SMALLEST_COUNT, Blend
from peerfuse.fusion.forest.objective import LARGEST_LOG, Objective
from peerfuse.fusion.forest.trees import LAST_BIN, Nodes, Trees


def blend_graph(graph: Graph, model: Blend) -> Said:
    form, columns = model.form, model.form.binner.columns
    read = [level_places(graph, column) if column.is_category else graph.input(column.name) for column in columns]
    bins = graph.beside([_bins(graph, feature, read[feature.column]) for feature in form.binner.features])
    out = _outputs(graph, form.objective, _tree_scores(graph, model.trees, bins))

    if model.kernel:
        kernel = _kernel_outputs(graph, model.kernel, form.binner, read)
        out = graph.op("Add", graph.op("Mul", out, 1 - form.kernel_share), graph.op("Mul", kernel, form.kernel_share))
    out = graph.op("Mul", out, form.sharpness)
    if form.objective.link == "log":
        out = graph.clip(out, 0, np.inf)

    if sizes := form.binner.absurd_sizes:
        numbers = graph.beside([graph.input(name) for name in sizes])
        absurd = graph.op("GreaterOrEqual", graph.op("Abs", numbers), np.array(list(sizes.values()), np.float64))
        out = graph.unless(graph.op("Greater", graph.row_sums(graph.cast(absurd)), 0.0), out)
    return Said(probabilities(graph, out)) if form.objective.classifies else Said(out, _std(graph, model, bins, out))


def _bins(graph: Graph, feature: Feature, column: Tensor) -> Tensor:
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


def _outputs(graph: Graph, objective: Objective, tree_scores: Tensor) -> Tensor:
    """As `Objective.outputs`."""
    scores = graph.op("Add", tree_scores, objective.start)
    if objective.classifies:
        return graph.op("Mul", scores, [0.0, 1.0]) if objective.link == "logit" else scores
    if objective.link == "log":
        scores = graph.op("Exp", graph.clip(scores, -np.inf, LARGEST_LOG))
    return graph.rescaled(scores, objective.centre, objective.unit)


def _kernel_outputs(graph: Graph, kernel: Surrogate, binner: Binner, read: list[Tensor]) -> Tensor:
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
    """As `Blend.spread_terms` and `Blend.spread_unit`."""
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
    std = graph.op("Mul", relative_std(graph, terms, model.spread), objective.unit)
    if objective.link != "log":
        return std
    return graph.op("Mul", std, graph.op("Sqrt", graph.rescaled(mean, SMALLEST_COUNT, 1 / objective.unit)))
