"""Version 5 of ai.onnx.ml has TreeEnsemble in place of the operators that converters still write.

A graph has one version of each domain, so for the two to stand together, the new operator is written as the old.
"""

from collections import defaultdict
from typing import Any

from peerfuse.experts.onnx.graph import inputs_of, require_onnx
from peerfuse.fusion.export.graph import FLOAT, ML

LAST_WITH_OLD_TREES = 4
MODES = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ")  # and then BRANCH_MEMBER
AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")


def with_older_trees(model: Any) -> Any:
    """Changes the model, and returns it."""
    onnx, _ = require_onnx()
    newer = [opset for opset in model.opset_import if opset.domain == ML and opset.version > LAST_WITH_OLD_TREES]
    if not newer:
        return model
    typed = onnx.shape_inference.infer_shapes(model).graph
    kinds = {port.name: port.type.tensor_type.elem_type for port in (*inputs_of(model), *typed.value_info)}

    nodes = []
    for node in model.graph.node:
        if node.op_type != "TreeEnsemble":
            nodes.append(node)
            continue
        kind, sums = kinds.get(node.input[0], FLOAT), f"{node.output[0]}/in floats"
        old = _Trees(onnx, node).attributes(in_doubles=kind != FLOAT)
        nodes.append(onnx.helper.make_node("TreeEnsembleRegressor", node.input, [sums], domain=ML, **old))
        nodes.append(onnx.helper.make_node("Cast", [sums], node.output, to=kind))
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    for opset in newer:
        opset.version = LAST_WITH_OLD_TREES
    return model


class _Trees:
    """The new operator lists branches and leaves apart, for all trees at once. The old numbers each tree's nodes."""

    def __init__(self, onnx: Any, node: Any) -> None:
        self._onnx = onnx
        self._new = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
        for name, value in self._new.items():
            if isinstance(value, onnx.TensorProto):
                self._new[name] = onnx.numpy_helper.to_array(value).tolist()
        self._old: dict[str, list[Any]] = defaultdict(list)

        sets: list[list[float]] = [[]]
        for value in self._new.get("membership_values", ()):  # a NaN ends each set
            sets = [*sets, []] if value != value else [*sets[:-1], [*sets[-1], value]]
        members = [branch for branch, mode in enumerate(self._new["nodes_modes"]) if mode == len(MODES)]
        self._sets = dict(zip(members, sets, strict=False))

    def attributes(self, in_doubles: bool) -> dict[str, Any]:
        for tree, root in enumerate(self._new["tree_roots"]):
            self._add_tree(tree, root)
        old: dict[str, Any] = dict(self._old)
        if in_doubles:
            for name in ("nodes_values", "target_weights"):
                values = old.pop(name)
                double = self._onnx.TensorProto.DOUBLE
                old[f"{name}_as_tensor"] = self._onnx.helper.make_tensor(name, double, [len(values)], values)
        return old | {
            "n_targets": self._new["n_targets"],
            "aggregate_function": AGGREGATES[self._new.get("aggregate_function", 1)],
            "post_transform": TRANSFORMS[self._new.get("post_transform", 0)],
        }

    def _add_tree(self, tree: int, root: int) -> None:
        """A node is a leaf or a branch, by its place in its list; and for a test of a set, which member it tests."""
        new, nodes = self._new, [(False, root, 0)]
        numbers = {nodes[0]: 0}

        def number_of(node: tuple[bool, int, int]) -> int:
            if node not in numbers:
                numbers[node] = len(nodes)
                nodes.append(node)
            return numbers[node]

        for number, (is_leaf, place, member) in enumerate(nodes):  # which grows meanwhile
            if is_leaf:
                self._add("nodes", treeids=tree, nodeids=number, modes="LEAF", featureids=0, values=0.0)
                self._add("nodes", truenodeids=0, falsenodeids=0, missing_value_tracks_true=0)
                weight, target = float(new["leaf_weights"][place]), new["leaf_targetids"][place]
                self._add("target", treeids=tree, nodeids=number, ids=target, weights=weight)
                continue
            values = self._sets.get(place) or [new["nodes_splits"][place]]
            mode = "BRANCH_EQ" if place in self._sets else MODES[new["nodes_modes"][place]]
            yes = (bool(new["nodes_trueleafs"][place]), new["nodes_truenodeids"][place], 0)
            no = (bool(new["nodes_falseleafs"][place]), new["nodes_falsenodeids"][place], 0)
            no = (False, place, member + 1) if member + 1 < len(values) else no
            gap_goes = new["nodes_missing_value_tracks_true"][place] if "nodes_missing_value_tracks_true" in new else 0
            self._add("nodes", treeids=tree, nodeids=number, modes=mode, featureids=new["nodes_featureids"][place])
            self._add("nodes", values=float(values[member]), missing_value_tracks_true=gap_goes)
            self._add("nodes", truenodeids=number_of(yes), falsenodeids=number_of(no))

    def _add(self, group: str, **values: Any) -> None:
        for name, value in values.items():
            self._old[f"{group}_{name}"].append(value)
