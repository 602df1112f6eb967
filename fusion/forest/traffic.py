"""About how many bytes a forest's sums put on one link, one way."""

from peerfuse.fusion.forest.growing import SKETCH
from peerfuse.fusion.forest.race import DEEP, DEEP_FOR_CLASSES, LAP, SHALLOW, USUAL_ROUNDS
from peerfuse.fusion.forest.recipe import Recipe
from peerfuse.fusion.forest.trees import TREES_A_ROUND

WORD = 4
ROWS_AN_OPEN_NODE = 10  # times the fewest in a leaf, at the widest level
LAPS_OF_CLASSES = 3
BINNING_BYTES = 15_000  # for each column


def forest_bytes(rows: int, columns: int, classes: int) -> int:
    """If the deep forest wins. `classes` is 1 for a target of numbers."""
    if classes > 2:
        deep = LAPS_OF_CLASSES * LAP * _round_bytes(DEEP_FOR_CLASSES, rows, classes)
    else:
        deep = (USUAL_ROUNDS - 2 * LAP) * _round_bytes(DEEP, rows, 1)
    shallow = LAP * _round_bytes(SHALLOW, rows, classes if classes > 2 else 1)
    return int(columns * BINNING_BYTES + deep + shallow)


def _round_bytes(recipe: Recipe, rows: int, outputs: int) -> float:
    widest = min(recipe.width, rows / (ROWS_AN_OPEN_NODE * recipe.least_rows))
    nodes = TREES_A_ROUND * sum(min(2**level, widest) for level in range(recipe.levels))
    return nodes * WORD * (recipe.candidates * (1 + min(outputs, SKETCH)) + 1 + outputs)
