"""The look that all figures share, and drawing a tree."""

import base64
import io
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

import matplotlib as mpl
import networkx as nx
from matplotlib.figure import Figure

BLUE, ORANGE, GREY = "#1f6fb2", "#e07b1a", "#9aa3ab"
mpl.rcParams.update(
    {
        "text.parse_math": False,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "font.size": 9.5,
        "svg.hashsalt": "0",
    }
)


def new_figure(width: float, height: float, rows: int = 1, columns: int = 1) -> tuple[Figure, Any]:
    figure = Figure(figsize=(width, height), layout="constrained")
    return figure, figure.subplots(rows, columns)


def figure_bytes(figure: Figure, kind: str) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, dpi=110, metadata={"Software" if kind == "png" else "Creator": None})
    return buffer.getvalue()


def image(figure: Figure, description: str) -> str:
    """As a part of a page."""
    data = base64.b64encode(figure_bytes(figure, "svg")).decode()
    return f'<img alt="{escape(description)}" src="data:image/svg+xml;base64,{data}">'


def draw_tree(axes: Any, root: str, edges: Iterable[Sequence[str]]) -> None:
    graph = nx.Graph()
    graph.add_node(root)
    graph.add_edges_from(edges)
    tree, across, leaves = nx.bfs_tree(graph, root), dict[str, float](), 0
    for name in nx.dfs_postorder_nodes(tree, root):
        below = [across[child] for child in tree[name]]
        leaves += not below
        across[name] = sum(below) / len(below) if below else leaves
    place = {name: (across[name], -depth) for name, depth in nx.shortest_path_length(tree, root).items()}
    for parent, child in tree.edges:
        axes.plot(*zip(place[parent], place[child], strict=True), color=GREY, zorder=1)
    for name, (x, y) in place.items():
        box = {"boxstyle": "round,pad=0.35", "facecolor": "white", "edgecolor": BLUE}
        axes.text(x, y, name[:14], ha="center", va="center", bbox=box, fontsize=9 if len(place) < 20 else 5)
    axes.set(xlim=(0.3, leaves + 0.7), ylim=(min(y for _, y in place.values()) - 0.4, 0.4))
    axes.axis("off")
