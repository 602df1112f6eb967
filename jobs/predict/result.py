"""What an asker gets back: the answers to all batches, as one result."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
import pandas as pd

from peerfuse._types import Array
from peerfuse.client.connection import Reply
from peerfuse.client.notebook import missing_notes, notebook_table
from peerfuse.fusion.evaluate.adjustment import Adjustment, choose_classes, make_cutoff
from peerfuse.fusion.predict.options import Fusion
from peerfuse.fusion.predictions import Numbers, Predictions, Probabilities, joined
from peerfuse.fusion.tasks import Classification, classes_of
from peerfuse.tables.names import typed_labels
from peerfuse.topology.tree import Tree

OUTLIER_SHARE = 0.5  # of its weight, that a site must be denied to be named


class _Votes(NamedTuple):
    voted: dict[str, Array]  # for each site, on which rows
    reasons: dict[str, str]  # for each site that missed any


class Result:
    """The swarm's answer. Each array has an entry for each row asked.

    Attributes:
        prediction: The number or the class. A row with none has NaN or None, and its `status` says why.
        std, lower, upper: For regression, the spread and the interval; otherwise None.
        proba, classes: For classification, a column of probabilities for each class; otherwise None.
        label_sets: For classification with a calibration, the labels that each row may have.
        voters: How many sites voted on each row.
        rule: The rule that was used.
    """

    def __init__(self, batches: Sequence[Reply[Fusion]], masked: bool, adjustment: Adjustment | None = None) -> None:
        self._batches, self._masked = batches, masked
        first = batches[0].outcome
        self.rule: str = first.rule
        self.voters: Array = np.concatenate([fusion.voters for fusion, _ in batches])
        self.std: Array | None = None
        self.lower: Array | None = None
        self.upper: Array | None = None
        self.proba: Array | None = None
        self.classes: Array | None = None
        self.label_sets: list[tuple[Any, ...]] | None = None
        if isinstance(first.task, Classification):
            self._read_classes(first.task, adjustment)
        else:
            self._read_numbers(adjustment)

    def __len__(self) -> int:
        return len(self.voters)

    def __repr__(self) -> str:
        return (
            f"<Result: {len(self)} rows, rule {self.rule}, {len(self.contributors)} contributors, "
            f"{len(self.missing)} missing>"
        )

    def _repr_html_(self) -> str:
        summary = f"{len(self):,} rows, by the rule {self.rule}, from {', '.join(self.contributors)}."
        return notebook_table(self.to_frame(), summary, *missing_notes(self.missing))

    def _read_numbers(self, adjustment: Adjustment | None) -> None:
        said = joined([fusion.said for fusion, _ in self._batches])
        if adjustment:
            said = adjustment.apply(said, ())
        assert isinstance(said, Numbers)
        self.said: Predictions = said
        self.prediction: Array = said.mean
        self.std, self.lower, self.upper = said.std, said.lower, said.upper

    def _read_classes(self, task: Classification, adjustment: Adjustment | None) -> None:
        """A class may be known in some batches only, if the one site that knows it came or went."""
        lists = [classes_of(fusion.task) for fusion, _ in self._batches]
        if len(set(lists)) > 1:
            every = dict.fromkeys(name for listed in sorted(lists, key=len, reverse=True) for name in listed)
            task = Classification(classes=tuple(every), text_labels=task.text_labels)

        parts = []
        for (fusion, _), listed in zip(self._batches, lists, strict=True):
            assert isinstance(fusion.said, Probabilities)
            parts.append(np.where(fusion.said.answered[:, None], task.widen(fusion.said.proba, listed), np.nan))
        said: Predictions = Probabilities(np.concatenate(parts))
        if adjustment:
            said = adjustment.apply(said, task.classes)
        assert isinstance(said, Probabilities)

        self.said, self.proba = said, said.proba
        self.classes = typed_labels(task.classes, task.text_labels)
        chosen = choose_classes(said.proba, task.classes, adjustment.cutoff if adjustment else None)
        self.prediction = _labels(chosen, said.proba, self.classes)

        inside = adjustment.label_sets(said, task.classes) if adjustment else None
        if inside is not None:
            self.label_sets = [tuple(self.classes[row].tolist()) for row in inside]

    @property
    def messages(self) -> int:
        """Of Eq. 11."""
        return sum(report.cost.messages for _, report in self._batches)

    @property
    def bytes(self) -> int:
        """Of rows and terms, over all links."""
        return sum(report.cost.bytes for _, report in self._batches)

    @property
    def queries(self) -> int:
        """Rows, or pairs of a row and a value, that were put to the black boxes."""
        return sum(report.cost.queries for _, report in self._batches)

    @property
    def iterations(self) -> int:
        """Of the cigar solver, or else the sums in a batch."""
        return max(report.cost.sums if own.trace is None else len(own.trace) - 1 for own, report in self._batches)

    @cached_property
    def _tree(self) -> Tree:
        report = self._batches[-1].report
        return Tree(report.root, report.edges)

    @property
    def tree(self) -> nx.Graph:
        """The spanning tree of the last batch; `tree.graph["root"]` is its centre."""
        graph = nx.Graph(self._tree.edges, root=self._tree.root)
        graph.add_node(self._tree.root)
        return graph

    @property
    def diameter(self) -> int:
        """Of that tree."""
        return self._tree.diameter

    def _spans(self) -> list[slice]:
        """Each batch's rows."""
        ends = np.cumsum([len(fusion.voters) for fusion, _ in self._batches]).tolist()
        return [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]

    @cached_property
    def _votes(self) -> _Votes:
        names = sorted({name for _, report in self._batches for name in (*report.members, *report.missing)})
        votes = _Votes({name: np.zeros(len(self), bool) for name in names}, {})
        for (fusion, report), span in zip(self._batches, self._spans(), strict=True):
            votes.reasons.update(report.missing)
            for name in report.members:
                votes.voted[name][span] = True
            for name, abstention in fusion.abstentions.items():
                votes.voted[name][span] = ~abstention.skips(len(fusion.voters))
                votes.reasons[name] = abstention.why
        return votes

    @property
    def voted(self) -> dict[str, Array] | None:
        """For each site, the rows that it voted on. Under masks that is not known."""
        return None if self._masked else self._votes.voted

    @cached_property
    def missing(self) -> dict[str, str]:
        """The sites that voted on no row, and why."""
        voted, reasons = self._votes
        return {name: why for name, why in sorted(reasons.items()) if not voted[name].any()}

    @property
    def contributors(self) -> list[str]:
        """The sites that voted on any row."""
        return [name for name in self._votes.voted if name not in self.missing]

    @property
    def partial(self) -> dict[str, str]:
        """The contributors that voted on some rows only, and why."""
        return {name: why for name, why in sorted(self._votes.reasons.items()) if name not in self.missing}

    @property
    def outliers(self) -> list[str]:
        """The sites that the `robust` rule denied most of their say."""
        denied, claimed = Counter[str](), Counter[str]()
        for fusion, _ in self._batches:
            denied.update({name: own.denied for name, own in fusion.overruled.items()})
            claimed.update({name: own.claimed for name, own in fusion.overruled.items()})
        return sorted(name for name in claimed if denied[name] > OUTLIER_SHARE * claimed[name])

    @cached_property
    def trace(self) -> dict[str, Array] | None:
        """With the cigar solver: each agent's estimates, by iteration and row. Iteration 0 is its own prediction."""
        trace: dict[str, Array] = {}
        for (fusion, report), span in zip(self._batches, self._spans(), strict=True):
            if fusion.trace is None:
                return None
            for slot, name in enumerate(report.members):
                own = trace.setdefault(name, np.full((len(fusion.trace), len(self)), np.nan))
                own[:, span] = fusion.trace[:, :, slot]
        return trace

    @cached_property
    def status(self) -> Array:
        """For each row, "ok" or why it has no prediction."""
        status, needed = np.full(len(self), "ok", dtype=object), self._batches[0].outcome.needed
        short = np.flatnonzero(self.voters < needed)
        suspects = {} if self._masked or not len(short) else self.partial | self.missing
        for row in short:
            causes = (f" ({name}: {why})" for name, why in suspects.items() if not self._votes.voted[name][row])
            status[row] = f"too few voters: {self.voters[row]} of the {needed} needed{next(causes, '')}"
        return status

    def to_frame(self) -> pd.DataFrame:
        """The table that `peerfuse predict` writes."""
        return pd.DataFrame(self.to_columns())

    def to_columns(self) -> dict[str, Array]:
        """The same table as an array for each column, which is far quicker to make for a few rows."""
        columns = {"prediction": self.prediction, **_details(self.said, self.classes)}
        if self.label_sets is not None:
            columns["label_set"] = np.array(["|".join(map(str, labels)) for labels in self.label_sets], dtype=object)
        return columns | {"voters": self.voters, "status": self.status}


def best_labels(proba: Array, classes: Array) -> Array:
    return _labels(proba.argmax(axis=1), proba, classes)


def _labels(chosen: Array, proba: Array, classes: Array) -> Array:
    """None for a row with no prediction."""
    labels, unanswered = classes[chosen], np.isnan(proba[:, 0])
    if unanswered.any():
        labels = labels.astype(object)
        labels[unanswered] = None
    return np.asarray(labels)


def with_threshold(frame: pd.DataFrame, threshold: float | None, positive: object) -> pd.DataFrame:
    """A stored model's `prediction_frame`, with its classes chosen by a threshold, if one is given."""
    if threshold is None and positive is None:
        return frame
    columns = [name for name in frame if name.startswith("p_")]
    classes = [name.removeprefix("p_") for name in columns]
    cutoff, proba = make_cutoff(threshold, positive, classes), frame[columns].to_numpy()
    return frame.assign(prediction=_labels(choose_classes(proba, classes, cutoff), proba, typed_labels(classes)))


def prediction_frame(said: Predictions, classes: Array | None) -> pd.DataFrame:
    if isinstance(said, Numbers):
        return pd.DataFrame({"prediction": said.mean, **_details(said, classes)})
    assert classes is not None
    return pd.DataFrame({"prediction": best_labels(said.proba, classes), **_details(said, classes)})


def _details(said: Predictions, classes: Array | None) -> dict[str, Any]:
    """The columns that follow `prediction`."""
    if isinstance(said, Numbers):
        return {"std": said.std, "lower": said.lower, "upper": said.upper}
    assert classes is not None
    return {f"p_{name}": column for name, column in zip(classes, said.proba.T, strict=True)}
