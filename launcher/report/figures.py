"""The figures' look, under the name that the commands know."""

from peerfuse.client.report.figures import BLUE, GREY, ORANGE, draw_tree, figure_bytes, new_figure

__all__ = ["BLUE", "GREY", "ORANGE", "draw_tree", "figure_bytes", "new_figure"]
