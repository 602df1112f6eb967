"""About how many bytes a surrogate's sums put on one link, one way."""

from peerfuse.fusion.distill.distill import HIDDEN
from peerfuse.fusion.distill.examples import ROWS_PER_FEATURE
from peerfuse.fusion.distill.fitting import NEURAL_STEPS, RIDGES, SEARCH_FEATURES

USUAL_LENGTHS = 3  # that a search tries
GRADIENT_BYTES = 32  # of a masked real


def surrogate_bytes(kind: str, private_rows: int | None, columns: int, outputs: int) -> int:
    """`private_rows` limit the features, unless there are only probes."""
    size = 1 + columns + HIDDEN[kind]
    if private_rows is not None:
        size = min(size, private_rows // ROWS_PER_FEATURE)

    def one_fit(size: int, word: int) -> int:
        return word * size * (size // 2 + outputs) + word // 2 * len(RIDGES) * size * outputs

    if kind == "kernel":
        full_fits = 2 if size > SEARCH_FEATURES else 0
        return USUAL_LENGTHS * one_fit(min(size, SEARCH_FEATURES), 4) + full_fits * one_fit(size, 4)
    gradients = NEURAL_STEPS * GRADIENT_BYTES * size * (1 + columns + outputs) if kind == "neural" else 0
    return one_fit(size, 8) + gradients
