"""What an asker gets back: the answers to all batches, as one result."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from peerfuse._types import Array
from peerfuse.fusion.rules.robust import NAMED
from peerfuse.fusion.rules.rule import Fused
from peerfuse.tables.names import typed_labels
from peerfuse.topology.tree import Tree


class Result:
    """One entry of each array for each row asked. A row with no prediction has NaN, and its `status` says why.

    Regression fills `std`, `lower` and `upper`; classification fills `proba` and `classes`; the others are None.
    """

    def __init__(self, batches: Sequence[dict[str, Any]], masked: bool, threshold: float | None = None) -> None:
        self._batches, self._masked = batches, masked
        self._reports = [batch["report"] for batch in batches]
        self.rule: str = batches[0]["rule"]
        self.voters: Array = self._joined("voters")
        self.std: Array | None = None
        self.lower: Array | None = None
        self.upper: Array | None = None
        self.proba: Array | None = None
        self.classes: Array | None = None
        self.label_sets: list[tuple[Any, ...]] | None = None  # with a calibration
        if "proba" in batches[0]:
            self._read_classes(threshold)
        else:
            self.prediction: Array = self._joined("mean")
            self.std, self.lower, self.upper = self._joined("std"), self._joined("lower"), self._joined("upper")
            if threshold is not None:
                self.lower, self.upper = self.prediction - threshold * self.std, self.prediction + threshold * self.std

    def __len__(self) -> int:
        return len(self.voters)

    def __repr__(self) -> str:
        return (
            f"<Result: {len(self)} rows, rule {self.rule}, {len(self.contributors)} contributors, "
            f"{len(self.missing)} missing>"
        )

    def _joined(self, key: str) -> Array:
        batches = self._batches
        return np.concatenate([batch[key] for batch in batches]) if len(batches) > 1 else batches[0][key].copy()

    def _read_classes(self, threshold: float | None) -> None:
        """A class may be known in some batches only, if the one site that knows it came or went."""
        lists = sorted((report["classes"] for report in self._reports), key=len, reverse=True)
        names = np.array(list(dict.fromkeys(name for listed in lists for name in listed)))
        parts = [b["proba"] @ (np.array(b["report"]["classes"])[:, None] == names) for b in self._batches]
        self.proba, self.classes = np.concatenate(parts), typed_labels(names.tolist(), self._reports[0]["text_labels"])
        self.prediction = best_labels(self.proba, self.classes)
        if threshold is not None:
            inside = (1 - self.proba <= threshold) | (self.proba == self.proba.max(axis=1, keepdims=True))
            self.label_sets = [tuple(self.classes[row].tolist()) for row in inside]

    @property
    def messages(self) -> int:
        """Of Eq. 11."""
        return sum(report["messages"] for report in self._reports)

    @property
    def bytes(self) -> int:
        """Of rows and terms, over all links."""
        return sum(report["bytes"] for report in self._reports)

    @property
    def queries(self) -> int:
        return sum(report["queries"] for report in self._reports)

    @property
    def iterations(self) -> int:
        return int(max(len(b["trace"]) - 1 if "trace" in b else b["report"]["sums"] for b in self._batches))

    @cached_property
    def _tree(self) -> Tree:
        return Tree(self._reports[-1]["root"], tuple(map(tuple, self._reports[-1]["edges"])))

    @property
    def tree(self) -> nx.Graph:
        """The spanning tree of the last batch; `tree.graph["root"]` is its centre."""
        graph = nx.Graph(self._tree.edges, root=self._tree.root)
        graph.add_node(self._tree.root)
        return graph

    @property
    def diameter(self) -> int:
        return self._tree.diameter

    @cached_property
    def _votes(self) -> tuple[dict[str, Array], dict[str, str]]:
        names = sorted({name for report in self._reports for name in (*_members(report), *report["missing"])})
        voted, reasons, start = {name: np.zeros(len(self), bool) for name in names}, dict[str, str](), 0
        for batch in self._batches:
            count = len(batch["voters"])
            reasons |= batch["report"]["missing"]
            for name in _members(batch["report"]):
                note = batch["notes"].get(name, {})
                if note:
                    reasons[name] = note.get("failed") or note["why"]
                skipped = np.unpackbits(note["skipped"], count=count) if "skipped" in note else "failed" in note
                voted[name][start : start + count] = np.logical_not(skipped)
            start += count
        return voted, reasons

    @property
    def voted(self) -> dict[str, Array] | None:
        """For each site, the rows that it voted on. Under masks that is not known."""
        return None if self._masked else self._votes[0]

    @cached_property
    def missing(self) -> dict[str, str]:
        """The sites that voted on no row, and why."""
        voted, reasons = self._votes
        return {name: why for name, why in sorted(reasons.items()) if not voted[name].any()}

    @property
    def contributors(self) -> list[str]:
        return [name for name in self._votes[0] if name not in self.missing]

    @property
    def partial(self) -> dict[str, str]:
        """The contributors that voted on some rows only, and why."""
        return {name: why for name, why in sorted(self._votes[1].items()) if name not in self.missing}

    @property
    def outliers(self) -> list[str]:
        """The sites that the `robust` rule denied most of their say."""
        denied, claimed = Counter[str](), Counter[str]()
        for batch in self._batches:
            for name, pair in batch.get("rejected", {}).items():
                denied[name], claimed[name] = denied[name] + pair[0], claimed[name] + pair[1]
        return sorted(name for name in claimed if denied[name] > NAMED * claimed[name])

    @cached_property
    def trace(self) -> dict[str, Array] | None:
        """With the cigar solver: each agent's estimates, by iteration and row. Iteration 0 is its own prediction."""
        if "trace" not in self._batches[0]:
            return None
        trace, start = dict[str, Array](), 0
        for batch in self._batches:
            for slot, name in enumerate(sorted(_members(batch["report"]))):
                own = trace.setdefault(name, np.full((self.iterations + 1, len(self)), np.nan))
                own[:, start : start + len(batch["voters"])] = batch["trace"][:, :, slot]
            start += len(batch["voters"])
        return trace

    @cached_property
    def status(self) -> Array:
        status, needed = np.full(len(self), "ok", dtype=object), self._batches[0]["needed"]
        voted, reasons = self._votes
        for row in np.flatnonzero(self.voters < needed):
            blamed = next((name for name in (*self.partial, *self.missing) if not voted[name][row]), None)
            cause = f" ({blamed}: {reasons[blamed]})" if blamed and not self._masked else ""
            status[row] = f"too few voters: {self.voters[row]} of the {needed} needed{cause}"
        return status

    def to_frame(self) -> pd.DataFrame:
        """The table that `peerfuse predict` writes."""
        columns = prediction_columns(Fused(self.prediction, self.std, self.proba, self.lower, self.upper), self.classes)
        if self.label_sets is not None:
            columns["label_set"] = ["|".join(map(str, labels)) for labels in self.label_sets]
        return pd.DataFrame(columns | {"voters": self.voters, "status": self.status})


def _members(report: dict[str, Any]) -> list[str]:
    return [report["root"], *(child for _, child in report["edges"])]


def best_labels(proba: Array, classes: Array) -> Array:
    """None for a row with no prediction."""
    best, unanswered = classes[proba.argmax(axis=1)], np.isnan(proba[:, 0])
    return np.asarray(np.where(unanswered, np.array(None), best.astype(object)) if unanswered.any() else best)


def prediction_columns(said: Fused, classes: Array | None) -> dict[str, Any]:
    if said.proba is None or classes is None:
        return {"prediction": said.mean, "std": said.std, "lower": said.lower, "upper": said.upper}
    each = {f"p_{name}": column for name, column in zip(classes, said.proba.T, strict=True)}
    return {"prediction": best_labels(said.proba, classes), **each}
