"""Predicting from file to file, a part at a time, so that memory doesn't grow with the file."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from peerfuse._types import Array
from peerfuse.errors import PeerfuseError
from peerfuse.jobs.predict.result import Result
from peerfuse.tables.files.read import Table, read_chunks
from peerfuse.tables.files.write import table_writer
from peerfuse.tables.images import Size, list_images, read_images

FILE, IMAGES = "file", 256  # the column that names each image, and how many are read at a time


@dataclass
class Written:
    rows: int = 0
    unanswered: int = 0
    first_reason: str = ""


def read_parts(path: Path, keep: list[str]) -> Iterator[Table]:
    """With the columns to `keep` as their spare ones. What is wrong with the file is raised at once.

    Of a folder, the parts list its images.
    """
    if path.is_dir():
        files = pd.DataFrame({FILE: list_images(path, with_classes=False).files})
        batches = (files[start : start + IMAGES].reset_index(drop=True) for start in range(0, len(files), IMAGES))
        return (Table(str(path), batch, batch, spare=(FILE,)) for batch in batches)
    parts = read_chunks(path)
    first = next(parts)
    kept = tuple(dict.fromkeys(first.column(name) for name in keep))
    return (replace(part, spare=kept) for part in itertools.chain([first], parts))


def rows_of(part: Table, path: Path, size: Size | None = None) -> Table | Array:
    """The part itself; or the images that it lists, brought to that size."""
    return read_images(path, list(part.cells[FILE]), size) if path.is_dir() else part


def predict_file(parts: Iterable[Table], output: Path | None, predict: Callable[[Table], pd.DataFrame]) -> Written:
    """The spare columns are copied as they were spelled."""
    written, header = Written(), None
    with table_writer(output) as write:
        for part in parts:
            frame = predict(part)
            header = header or list(frame)
            if list(frame) != header:
                raise PeerfuseError("a site with other classes came or went part-way; list `classes` in the swarm file")
            taken = {name: f"input_{name}" for name in part.spare if name in frame}
            write(pd.concat([part.cells[list(part.spare)].rename(columns=taken), frame], axis=1))

            reasons = frame["status"][frame["status"] != "ok"]
            written.rows += len(frame)
            written.unanswered += len(reasons)
            written.first_reason = written.first_reason or next(iter(reasons), "")
    return written


@dataclass
class Totals:
    """What a Result says of a whole job, over the results of all its parts."""

    keeps_traces: bool = False
    rule: str | None = None
    rows: int = 0
    messages: int = 0
    bytes: int = 0
    queries: int = 0
    iterations: int = 0
    diameter: int = 0
    tree: list[tuple[str, str]] = field(default_factory=list)
    unfamiliar: int = 0  # rows
    jobs: list[dict[str, Any]] = field(default_factory=list)
    traces: list[dict[str, Array]] = field(default_factory=list)
    _voters: set[str] = field(default_factory=set)
    _reasons: dict[str, str] = field(default_factory=dict)
    _overruled_rows: Counter[str] = field(default_factory=Counter)

    def add(self, result: Result) -> None:
        self.rule, self.diameter, self.tree = result.rule, result.diameter, list(result.tree.edges)
        self.rows += len(result)
        self.unfamiliar += int(result.unfamiliar.sum())
        self.jobs += result.jobs
        self.messages += result.messages
        self.bytes += result.bytes
        self.queries += result.queries
        self.iterations = max(self.iterations, result.iterations)
        self._voters.update(result.contributors)
        self._reasons |= result.missing | result.partial
        self._overruled_rows.update(dict.fromkeys(result.outliers, len(result)))
        if self.keeps_traces and result.trace:
            self.traces.append(result.trace)

    @property
    def contributors(self) -> list[str]:
        return sorted(self._voters)

    @property
    def missing(self) -> dict[str, str]:
        return {name: why for name, why in sorted(self._reasons.items()) if name not in self._voters}

    @property
    def partial(self) -> dict[str, str]:
        return {name: why for name, why in sorted(self._reasons.items()) if name in self._voters}

    @property
    def outliers(self) -> list[str]:
        return sorted(name for name, rows in self._overruled_rows.items() if 2 * rows > self.rows)

    def summary(self) -> dict[str, object]:
        who = ("rule", "contributors", "missing", "partial", "outliers")
        cost = ("diameter", "iterations", "messages", "bytes", "queries", "tree")
        first = {"job": self.jobs[0]["job"], "models": self.jobs[0]["models"]}
        return {name: getattr(self, name) for name in (*who, *cost, "unfamiliar", "jobs")} | first


def trace_frame(traces: list[dict[str, Array]]) -> pd.DataFrame:
    """A line for each iteration and row, and a column for each agent's estimate."""
    frames, first_row = [], 0
    for trace in traces:
        iterations, rows = next(iter(trace.values())).shape
        iteration, row = np.divmod(np.arange(iterations * rows), rows)
        estimates = {name: own.ravel() for name, own in trace.items()}
        frames.append(pd.DataFrame({"iteration": iteration, "row": first_row + row, **estimates}))
        first_row += rows
    return pd.concat(frames).sort_values(["iteration", "row"], ignore_index=True)
