"""Trees as they are kept, and as they score binned rows.

A round's trees share one numbering of nodes. The roots come first, and the round's k-th split adds the next two
nodes: for the rows whose bin is at most the threshold, and for the rest. Leaves are in the order of their nodes.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from peerfuse._types import Array, Frozen

TREES_A_ROUND = 8
BIN_BITS = 8
LAST_BIN = (1 << BIN_BITS) - 1
BLOCK = 1 << 14  # pairs of a tree and a row that are walked at once, so that they stay in the processor's cache


class Trees(Frozen):
    splits: Array  # a line for each: its node, its feature and its threshold
    sizes: Array  # how many splits each round has
    leaves: Array  # what each adds to a row's scores

    @classmethod
    def none(cls, outputs: int) -> Self:
        splits, leaves = np.zeros((0, 3), np.uint16), np.zeros((0, outputs), np.float16)
        return cls(splits=splits, sizes=np.zeros(0, np.int32), leaves=leaves)

    @classmethod
    def joined(cls, parts: Sequence["Trees"]) -> Self:
        return cls(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in cls.model_fields})

    def __len__(self) -> int:
        return TREES_A_ROUND * len(self.sizes)

    def rounds(self) -> Iterator["Trees"]:
        splits_before = leaves_before = 0
        for size in self.sizes.tolist():
            splits = self.splits[splits_before : splits_before + size]
            leaves = self.leaves[leaves_before : leaves_before + size + TREES_A_ROUND]
            yield Trees(splits=splits, sizes=np.array([size], np.int32), leaves=leaves)
            splits_before += size
            leaves_before += size + TREES_A_ROUND

    def first(self, rounds: int) -> "Trees":
        size = int(self.sizes[:rounds].sum())
        leaves = self.leaves[: size + rounds * TREES_A_ROUND]
        return Trees(splits=self.splits[:size], sizes=self.sizes[:rounds], leaves=leaves)


class Nodes(NamedTuple):
    """All the nodes of some trees, in one numbering. A leaf is its own left child, and sends every row there."""

    roots: Array
    feature: Array
    threshold: Array
    left: Array  # the right child is the node after it
    values: Array  # zero but at the leaves

    @classmethod
    def of(cls, trees: Trees) -> Self:
        """Raises ValueError or IndexError unless the arrays describe trees."""
        sizes = trees.sizes.astype(np.intp)
        starts = np.cumsum([0, *(TREES_A_ROUND + 2 * sizes)])
        round_of_split = np.repeat(np.arange(len(sizes)), sizes)
        parents = starts[round_of_split] + trees.splits[:, 0]
        children = TREES_A_ROUND * (round_of_split + 1) + 2 * np.arange(len(parents))
        if (parents >= children).any() or (trees.splits < 0).any() or (trees.splits[:, 2] >= LAST_BIN).any():
            raise ValueError("the splits don't form trees")

        left = np.arange(starts[-1])
        feature, threshold = np.zeros_like(left), np.full_like(left, LAST_BIN)
        left[parents], feature[parents], threshold[parents] = children, trees.splits[:, 1], trees.splits[:, 2]

        values = np.zeros((len(left), trees.leaves.shape[1]), np.float32)
        values[threshold == LAST_BIN] = trees.leaves
        return cls((starts[:-1, None] + np.arange(TREES_A_ROUND)).ravel(), feature, threshold, left, values)

    def levels(self) -> Iterator[Array]:
        """The nodes at each depth, from the roots down."""
        nodes = self.roots
        while len(nodes):
            yield nodes
            lefts = self.left[nodes[self.threshold[nodes] < LAST_BIN]]
            nodes = np.concatenate([lefts, lefts + 1])


class Scorer:
    """Walks many rows down many trees at once, a level at a time."""

    def __init__(self, trees: Trees) -> None:
        nodes = self._nodes = Nodes.of(trees)
        self._depth = len(list(nodes.levels())) - 1
        # Adding a bin to this carries into the child's number just when the bin is over the threshold.
        self._steps = (nodes.left << BIN_BITS) + LAST_BIN - nodes.threshold

    def __call__(self, bins: Array) -> Array:
        """The sum over the trees, for each row and output."""
        roots = self._nodes.roots
        scores = np.zeros((len(bins), self._nodes.values.shape[1]))
        rows_at_once = BLOCK // TREES_A_ROUND
        for at in range(0, len(bins), rows_at_once):
            some = bins[at : at + rows_at_once].astype(np.intp, order="C")
            trees_at_once = BLOCK // len(some)
            for first in range(0, len(roots), trees_at_once):
                leaves = self._leaves(some, roots[first : first + trees_at_once])
                scores[at : at + rows_at_once] += self._nodes.values.take(leaves, axis=0).sum(axis=0, dtype=np.float64)
        return scores

    def _leaves(self, bins: Array, roots: Array) -> Array:
        row_starts = np.arange(len(bins)) * bins.shape[1]
        nodes = np.repeat(roots[:, None], len(bins), axis=1)
        for _ in range(self._depth):
            cells = self._nodes.feature.take(nodes)
            cells += row_starts
            nodes = self._steps.take(nodes)
            nodes += bins.take(cells)
            nodes >>= BIN_BITS
        return nodes
