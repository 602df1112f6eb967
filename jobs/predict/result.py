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
from peerfuse.client.display.html import missing_notes, notebook_table
from peerfuse.fusion.survey.versions import read_versions
from peerfuse.fusion.tasks import joined
from peerfuse.jobs.predict.calibration.adjustment import UNADJUSTED, Adjustment
from peerfuse.jobs.predict.options import Fusion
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
        targets: Their names if there are several, and otherwise None. The arrays then have a column for each.

    Example:
        >>> result = swarm.predict(rows)
        >>> result.prediction[result.status == "ok"]
    """

    targets: list[str] | None = None

    def __init__(self, batches: Sequence[Reply[Fusion]], masked: bool, adjustment: Adjustment | None = None) -> None:
        self._batches, self._masked = batches, masked
        first, *others = fusions = [fusion for fusion, _ in batches]
        task, said, voters = first.task, first.said, first.voters
        if others:
            task = task.including([fusion.task for fusion in others])
            said = joined([task.restate(fusion.said, fusion.task) for fusion in fusions])
            voters = np.concatenate([fusion.voters for fusion in fusions])
        adjustment = adjustment or UNADJUSTED

        self.task, self.rule = task, first.rule
        self.voters: Array = voters
        self.said = said = adjustment.apply(said, task.classes)
        self.prediction: Array = task.decode(said.choose(task.classes, adjustment.cutoff), said.answered)
        self.std, self.lower, self.upper, self.proba = map(vars(said).get, ("std", "lower", "upper", "proba"))
        self.classes = labels = task.labels
        inside = adjustment.label_sets(said, task.classes)
        self.label_sets = None if inside is None or labels is None else [tuple(labels[row].tolist()) for row in inside]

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

    @property
    def messages(self) -> int:
        """Eq. 11's messages, two to a link for each sum. A prediction's last total is counted so, but not sent back."""
        return sum(report.cost.messages for _, report in self._batches)

    @property
    def bytes(self) -> int:
        """Of rows, terms and notes, over all links. Dropped attempts don't count."""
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
        """The most links between two agents of `tree`."""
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
    def job(self) -> str | None:
        """The id under which the sites log it; that of the first batch, if there were several.

        It is None, and `models` is empty, if the agent that was asked runs version 0.2.
        """
        return self._batches[0].report.id

    @property
    def models(self) -> dict[str, dict[str, str | None]]:
        """For each contributor, the `fingerprint` and `model_version` of the model with which it first voted."""
        models: dict[str, dict[str, str | None]] = {}
        for batch in reversed(self._batches):
            models |= _models_in(batch)
        return models

    @property
    def jobs(self) -> list[dict[str, Any]]:
        """For each batch, its `job` and its `models`, and how many `rows` it had, in their order."""
        return [
            {"job": batch.report.id, "rows": len(batch.outcome.voters), "models": _models_in(batch)}
            for batch in self._batches
        ]

    @cached_property
    def unfamiliar_by_column(self) -> dict[str, Array]:
        """For each column that makes any row unfamiliar, which rows."""
        found: dict[str, Array] = {}
        for (fusion, _), span in zip(self._batches, self._spans(), strict=True):
            for name, rows in fusion.unfamiliar.items():
                found.setdefault(name, np.zeros(len(self), bool))[span] = rows
        return found

    @property
    def unfamiliar(self) -> Array:
        """For each row, whether a value of it is far outside all the sites' data. Its `status` is still "ok"."""
        flags = np.zeros(len(self), bool)
        if any(fusion.unfamiliar for fusion, _ in self._batches):
            flags = np.logical_or.reduce(list(self.unfamiliar_by_column.values()))
        return flags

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

    def to_frame(self, details: bool = False) -> pd.DataFrame:
        """The table that `peerfuse predict` writes.

        Args:
            details: Whether to add `unfamiliar`, and each row's `job`.

        Returns:
            For each row its `prediction`; its `std`, `lower` and `upper`, or its probabilities; `voters` and `status`.

        Example:
            >>> result.to_frame().to_csv("answers.csv", index=False)
        """
        frame = pd.DataFrame(self.to_columns())
        if details:
            jobs = np.repeat([each["job"] for each in self.jobs], [each["rows"] for each in self.jobs])
            return frame.assign(unfamiliar=self.unfamiliar, job=jobs)
        return frame

    def to_columns(self) -> dict[str, Array]:
        """The same table, in a form that is far quicker to make for a few rows.

        Returns:
            An array for each column, by its name.

        Example:
            >>> result.to_columns()["prediction"][0]
        """
        columns = {"prediction": self.prediction, **self.said.details(self.classes)}
        if self.label_sets is not None:
            columns["label_set"] = np.array(["|".join(map(str, labels)) for labels in self.label_sets], dtype=object)
        return columns | {"voters": self.voters, "status": self.status}


def _models_in(batch: Reply[Fusion]) -> dict[str, dict[str, str | None]]:
    fusion, report = batch
    rows, members = len(fusion.voters), set(report.members)
    voters = members - {name for name, note in fusion.abstentions.items() if note.skips(rows).all()}
    return {
        name: {"fingerprint": own.fingerprint, "model_version": own.model_version}
        for name, own in read_versions(report.versions).items()
        if name in voters
    }
