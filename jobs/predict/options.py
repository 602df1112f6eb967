"""What an asker says about a prediction, and what it hears back."""

from typing import Annotated, Literal

from pydantic import Field

from peerfuse._types import ADDED, Array, Frozen
from peerfuse.fusion.rules.base import UNWEIGHTED, Overruled, Weighting
from peerfuse.fusion.rules.table import AUTO, RuleName
from peerfuse.fusion.runtime.facts import Facts
from peerfuse.fusion.tasks import Abstention, Predictions, Task
from peerfuse.tables.rows import Rows

Solver = Literal["auto", "cigar"]
MAX_ITERATIONS = 1000
MAX_CELLS = 1 << 25  # of the largest array that a job makes an agent hold
GRID_CELLS = 1000  # that the search holds for each row


class Cigar(Frozen):
    iterations: int = Field(default=40, ge=0, le=MAX_ITERATIONS)
    seed: int = Field(default=0, ge=0)


class PredictOptions(Frozen):
    rows: Rows
    rule: RuleName = AUTO
    coverage: float = Field(default=0.9, gt=0, lt=1)
    cigar: Cigar | None = None  # the paper's solver, in place of the quickest
    weighting: Weighting | None = None
    shared: Annotated[bool, ADDED] = False  # the rows are several callers', and some may be asked again alone

    @property
    def weights(self) -> Weighting:
        return self.weighting or UNWEIGHTED


class Fusion(Frozen):
    """The outcome for one batch."""

    rule: str
    task: Task
    said: Predictions
    voters: Array
    needed: int  # voters, for a row to have a prediction
    abstentions: dict[str, Abstention]
    overruled: dict[str, Overruled]  # by a screening rule
    trace: Array | None  # of the cigar solver: by iteration, row and member
    warnings: tuple[str, ...] = ()
    unfamiliar: Annotated[dict[str, Array], ADDED] = Field(default_factory=dict)  # by column, the rows that are far out


def cells_per_row(facts: Facts, members: int, shares_ballots: bool, cigar: Cigar | None = None) -> int:
    """About how many numbers an agent holds for each row. It sets the size of a batch."""
    ballot = facts.task.outputs + 4
    cells = ballot
    if facts.densities:
        cells += GRID_CELLS
    if cigar:
        cells += members * (cigar.iterations + 3)
    if shares_ballots:
        cells += members * ballot
    return cells
