"""What commands print. Results go to standard output; progress and warnings go to standard error."""

import contextlib
import json
import math
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

QUIET_SECONDS = 1.0  # shorter work shows no bar
PLAIN_EVERY = 5.0  # between progress lines, where there is no terminal


def printable(text: object) -> str:
    """Names and reasons come from other sites, and must not be able to drive the terminal."""
    return "".join(char if char.isprintable() else " " for char in str(text))


def say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def print_json(summary: Any) -> None:
    def finite(value: Any) -> Any:
        value = value.tolist() if hasattr(value, "tolist") else value
        if isinstance(value, dict):
            return {key: finite(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [finite(item) for item in value]
        return None if isinstance(value, float) and not math.isfinite(value) else value

    print(json.dumps(finite(summary)), flush=True)


def cell(value: Any) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    return f"{value:.4g}" if isinstance(value, float) else printable(value)


def table_lines(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> list[str]:
    cells = [list(header), *([cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(text.ljust(width) for text, width in zip(row, widths, strict=True)).rstrip() for row in cells]


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    print("\n".join(table_lines(header, rows)), end="\n\n", flush=True)


def tree_lines(root: str, edges: Iterable[Sequence[str]]) -> list[str]:
    import networkx as nx

    graph = nx.DiGraph()
    graph.add_node(root)
    graph.add_edges_from(edges)
    lines = nx.generate_network_text(graph.to_undirected(), sources=[root])
    return [printable(line[4:]) for line in lines]


@contextlib.contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int | None], None]]:
    """Gives a function to call with the work done, and the work in all if that is known."""
    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    task, next_at = bar.add_task(label, total=None), time.monotonic() + QUIET_SECONDS

    def update(done: int, total: int | None) -> None:
        nonlocal next_at
        bar.update(task, completed=done, total=total)
        if time.monotonic() < next_at or done == total:
            return
        if sys.stderr.isatty():
            bar.start()
        else:
            say(f"{label}: {done:,} so far" if total is None else f"{label}: {done:,} of {total:,}")
            next_at = time.monotonic() + PLAIN_EVERY

    try:
        yield update
    finally:
        if bar.live.is_started:
            bar.stop()


def working(label: str) -> contextlib.AbstractContextManager[Any]:
    """For one long job whose progress the asker can't see."""
    from rich.console import Console

    return Console(stderr=True).status(label)
