"""Draws rounds.svg, from the messages that the agents' own code sends."""

from pathlib import Path

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np

from peerfuse.topology.summation import message

TERMS = {"A": 1, "B": 2, "C": 4, "D": 8, "E": 16}
PLACES = {"A": (0, 0), "B": (2, 0), "C": (4, 0), "D": (6, 0.6), "E": (6, -0.6)}
TREE = nx.Graph(["AB", "BC", "CD", "CE"])
BLUE = "#1f6fb2"


def draw_message(axes, source, target, value):
    start, end = np.array(PLACES[source]), np.array(PLACES[target])
    along = (end - start) / np.linalg.norm(end - start)
    aside = np.array([-along[1], along[0]])
    arrow = {"arrowstyle": "->", "color": BLUE, "shrinkA": 22, "shrinkB": 22}
    axes.annotate("", end + 0.06 * aside, start + 0.06 * aside, arrowprops=arrow)
    axes.text(*(0.42 * start + 0.58 * end + 0.2 * aside), value, color=BLUE, ha="center", va="center")


plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.family": "sans-serif"})
figure, panels = plt.subplots(nx.diameter(TREE), figsize=(6, 5.4), layout="constrained")
heard = {name: {} for name in TERMS}
for number, axes in enumerate(panels, 1):
    heard = {j: {i: message(TERMS[i], heard[i], j, sum) for i in TREE[j]} for j in TREE}
    for name, place in PLACES.items():
        total = message(TERMS[name], heard[name], None, sum)
        fill = "#cfe6d4" if total == sum(TERMS.values()) else "#f3f5f7"
        axes.scatter(*place, s=1500, color=fill, edgecolor="#9aa3ab")
        axes.text(*place, f"{name}: {TERMS[name]}\nΣ {total}", ha="center", va="center", fontsize=9)
        for source, value in heard[name].items():
            draw_message(axes, source, name, value)
    axes.text(-0.4, 0.7, f"Round {number}", weight="bold")
    axes.set(xlim=(-0.5, 6.5), ylim=(-1, 1))
    axes.axis("off")
figure.savefig(Path(__file__).with_suffix(".svg"), metadata={"Date": None, "Creator": None})
