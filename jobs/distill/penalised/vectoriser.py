"""Where rows become the numbers that a penalised model is linear in. The sites and the stored model use the same."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field
from scipy import sparse

from peerfuse._types import Array, Frozen
from peerfuse.experts.encoders.mark import Encoding, vector_names
from peerfuse.fusion.pooled.columns import InputColumn, pooled_columns
from peerfuse.fusion.pooled.scales import LARGEST_VALUE, pooled_moments
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, add_up, compute
from peerfuse.fusion.runtime.together import together
from peerfuse.jobs.distill.penalised.words import Words, pooled_words
from peerfuse.tables.rows import Rows

Matrix = Any  # a line for each row: an array, or a sparse one in CSR
FARTHEST = 1e6  # standard deviations; a number beyond is a mistake
LEAST_VARIANCE = 1e-4  # of an encoder's vectors
FEW_LEVELS = 32  # more are kept sparse
MOST_WORDS, MOST_WORD_WEIGHTS = 1 << 15, 1 << 19  # of one column of text


class Number(Frozen):
    """Standardised, with a gap at the centre."""

    kind: Literal["number"] = "number"
    column: str
    centre: float
    scale: float = Field(gt=0)
    flags_gaps: bool

    @property
    def width(self) -> int:
        return 1 + self.flags_gaps

    def __call__(self, rows: Rows) -> Matrix:
        z = (rows.numbers(self.column) - self.centre) / self.scale
        return np.column_stack([np.clip(np.nan_to_num(z), -FARTHEST, FARTHEST), np.isnan(z)][: self.width])

    def mistakes(self, rows: Rows) -> Array:
        """Which rows have an absurd number, or text in place of a number. Those are no gaps."""
        column = rows.column(self.column)
        return np.asarray(~(np.abs(column.numbers() - self.centre) < FARTHEST * self.scale) & ~np.isnan(column.values))


class Levels(Frozen):
    """A flag for each level. A gap, or any other category, has none."""

    kind: Literal["levels"] = "levels"
    of: InputColumn

    @property
    def column(self) -> str:
        return self.of.name

    @property
    def width(self) -> int:
        return len(self.of.levels)

    def __call__(self, rows: Rows) -> Matrix:
        places = self.of.places(rows)
        (known,) = np.nonzero(places >= 0)
        flags = sparse.csr_array((np.ones(len(known)), (known, places[known])), (len(rows), self.width))
        return flags.toarray() if self.width <= FEW_LEVELS else flags


class Vectors(Frozen):
    """What an encoder makes of a column, centred. All its numbers share one scale, so that their variance is one."""

    kind: Literal["vectors"] = "vectors"
    column: str
    centre: tuple[float, ...]
    scale: float = Field(gt=0)

    @property
    def width(self) -> int:
        return len(self.centre)

    def __call__(self, rows: Rows) -> Matrix:
        return (rows.select(vector_names(self.column, self.width)).values - self.centre) / self.scale


# Each has a `column` and a `width`, and gives a Matrix whose columns have a mean square of at most about one.
Block = Annotated[Number | Levels | Words | Vectors, Field(discriminator="kind")]


class Vectoriser(Frozen):
    columns: tuple[str, ...]  # that rows must have. One that tells nothing has no block
    blocks: tuple[Block, ...]

    @property
    def width(self) -> int:
        return sum(block.width for block in self.blocks)

    def __call__(self, rows: Rows) -> Matrix:
        parts = [block(rows) for block in self.blocks]
        if any(map(sparse.issparse, parts)):
            return sparse.hstack([sparse.csr_array(part) for part in parts], format="csr")
        return np.hstack(parts)

    def mistakes(self, rows: Rows) -> Array:
        each = [block.mistakes(rows) for block in self.blocks if isinstance(block, Number)]
        return np.asarray(np.any([np.zeros(len(rows), bool), *each], axis=0))

    def by_block(self, weights: Array) -> list[tuple[Block, Array]]:
        """From an array with a line for each column of the matrix."""
        ends = np.cumsum([block.width for block in self.blocks])
        return list(zip(self.blocks, np.split(weights, ends[:-1]), strict=True))


def pooled_vectoriser(
    me: Seat,
    names: tuple[str, ...],
    texts: tuple[str, ...],
    own: list[Rows],
    all_rows: int,
    outputs: int,
    encoding: Encoding | None = None,
) -> Method[Vectoriser]:
    """`names` are the columns of numbers and categories, and `own` this site's tables."""
    most = min(MOST_WORDS, MOST_WORD_WEIGHTS // outputs)
    of_texts = (
        _pooled_vectors(name, encoding.encoder.width, own, all_rows)
        if encoding and name in encoding.columns
        else pooled_words(name, own, all_rows, me.gate.min_count, most)
        for name in texts
    )
    of_table, *words = yield from together(me, _table_blocks(me, names, own, all_rows), *of_texts)
    columns = (*names, *(block.column for block in words if block.width))
    return Vectoriser(columns=columns, blocks=tuple(block for block in (*of_table, *words) if block.width))


def _pooled_vectors(column: str, width: int, own: list[Rows], all_rows: int) -> Method[Vectors]:
    """Each has length one, so their mean tells their variance too."""
    names = vector_names(column, width)
    total = yield from compute(lambda: sum((rows.select(names).values.sum(axis=0) for rows in own), np.zeros(width)))
    centre = ((yield from add_up(total)) / max(all_rows, 1)).round(6)
    variance = max(1 - float(centre @ centre), LEAST_VARIANCE)
    return Vectors(column=column, centre=tuple(centre.tolist()), scale=variance**0.5)


def _table_blocks(me: Seat, names: tuple[str, ...], own: list[Rows], all_rows: int) -> Method[list[Block]]:
    if not names:
        return []

    def read(rows: Rows) -> Array:
        numbers = np.column_stack([rows.numbers(name) for name in names])
        return np.where(np.abs(numbers) < LARGEST_VALUE, numbers, np.nan)

    numbers = yield from compute(lambda: np.vstack([np.empty((0, len(names))), *map(read, own)]))
    columns, scales, (rests_on_few, _) = yield from together(
        me,
        pooled_columns(names, own, all_rows, me.gate.min_count),
        pooled_moments(numbers),
        me.gate.exceptions(None, numbers),
    )

    blocks: list[Block] = []
    for column, count, centre, spread, is_telling in zip(columns, *scales[:3], ~rests_on_few, strict=True):
        if column.is_category:
            blocks.append(Levels(of=column))
        elif spread and is_telling and count >= me.gate.min_count:
            flags_gaps = bool(all_rows - count >= me.gate.min_count)
            blocks.append(Number(column=column.name, centre=centre, scale=spread, flags_gaps=flags_gaps))
    return blocks
