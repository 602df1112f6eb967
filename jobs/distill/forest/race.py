"""Which forests to grow, when each has grown enough, and which to keep. The summed loss on the validation rows decides.

Forests that are still in the race grow side by side, a heat at a time. A heat takes about as many sums for each.
"""

from dataclasses import dataclass, replace

import numpy as np

from peerfuse._types import Array
from peerfuse.jobs.distill.forest.settings import Settings
from peerfuse.jobs.distill.forest.stage import Stage
from peerfuse.jobs.distill.forest.start import Setup
from peerfuse.jobs.distill.forest.trees import Trees

# Deep trees with few candidates suit many interactions and little noise. Shallow ones with many suit the rest.
DEEP = Settings(levels=12, width=48, candidates=6, least_rows=5, rate=0.4, ridge=2, abreast=4)
DEEP_FOR_CLASSES = Settings(levels=12, width=32, candidates=4, least_rows=5, rate=1, ridge=0.1, abreast=4)
SHALLOW = Settings(levels=5, width=16, candidates=20, least_rows=10, rate=0.6, ridge=2, abreast=4)
LAP = 8  # rounds. Forests are judged only after whole laps, so the result doesn't depend on how stages are cut
MOST_ROUNDS = 12 * LAP
USUAL_ROUNDS = 6 * LAP  # of all the forests together
MANY_ROWS = 200_000  # with more, arithmetic takes longer than round trips, and a stage of one round is long enough
WORTH_A_LAP = 0.01  # of the loss
WORTH_A_LAP_OF_CLASSES = 0.02  # of the loss with no tree: such laps are dear, and late ones change few labels
LAPS_TO_CATCH_UP = 1.5  # at its latest pace, or a forest that is behind is given up
WORTH_BLENDING = 1.3  # times the loss of another kind of model. A forest that is further behind gets next to no share


@dataclass(frozen=True)
class Contender:
    settings: Settings
    heat: int  # rounds
    trees: Trees
    gains: Array  # of each feature, in each round
    losses: Array  # before the first round, and after each
    digest: str = ""
    goal: int = 0  # the rounds that it has when this heat is over

    @property
    def rounds(self) -> int:
        return len(self.trees.sizes)

    @property
    def best_round(self) -> int:
        return 1 + int(self.losses[1:].argmin())

    @property
    def loss(self) -> float:
        return float(self.losses[1:].min())

    @property
    def pace(self) -> float:
        """What the last lap took off the best loss, if the loss was still falling at its end."""
        if self.rounds - self.best_round >= LAP // 2:
            return 0.0
        return float(self.losses[:-LAP].min()) - self.loss

    @property
    def is_improving(self) -> bool:
        if self.trees.leaves.shape[1] > 1 and self.pace < WORTH_A_LAP_OF_CLASSES * self.losses[0]:
            return False
        return self.rounds < MOST_ROUNDS and self.pace > WORTH_A_LAP * self.loss

    def gained(self, rounds: int) -> Array:
        """By each feature in the first rounds, added in the order in which the sites add."""
        return np.asarray(sum(self.gains[:rounds], np.zeros(self.gains.shape[1])))

    def after(self, stage: Stage) -> "Contender":
        """The stage's losses are the later ones, or all anew if the sites had to catch up."""
        trees = Trees.joined([self.trees, stage.trees])
        earlier = self.losses[: len(trees.sizes) + 1 - len(stage.losses)]
        losses, gains = np.concatenate([earlier, stage.losses]), np.concatenate([self.gains, stage.gains])
        return replace(self, trees=trees, gains=gains, losses=losses, digest=stage.digest)


def entries(outputs: int, rows: int) -> list[tuple[Settings, int]]:
    """The settings of each forest, and the rounds of its heats. With many classes, shallow trees seldom win."""
    both = [(DEEP_FOR_CLASSES, LAP), (SHALLOW, LAP)] if outputs > 1 else [(DEEP, LAP), (SHALLOW, 2 * LAP)]
    return both if rows <= MANY_ROWS else [(each.model_copy(update={"abreast": 1}), heat) for each, heat in both]


def contenders(setup: Setup, rows: int) -> tuple[Contender, ...]:
    outputs, no_gains = len(setup.objective.start), np.zeros((0, len(setup.binner.features)))
    return tuple(
        Contender(settings, heat, Trees.none(outputs), no_gains, np.zeros(0), goal=heat)
        for settings, heat in entries(outputs, rows)
    )


def is_over(field: tuple[Contender, ...]) -> bool:
    return all(each.rounds == each.goal for each in field)


def judged(field: tuple[Contender, ...], rival_loss: float) -> tuple[Contender, ...]:
    """If a heat has just ended, with a new goal for each forest that may yet win."""
    if not is_over(field):
        return field
    leading = min(winner(field).loss, WORTH_BLENDING * rival_loss)
    return tuple(
        replace(each, goal=each.goal + each.heat) if each.is_improving and each.loss - _hope(each) <= leading else each
        for each in field
    )


def winner(field: tuple[Contender, ...]) -> Contender:
    return min(field, key=lambda contender: contender.loss)


def _hope(contender: Contender) -> float:
    """How much lower its loss may yet get, going by the second half of its last lap."""
    return LAPS_TO_CATCH_UP * 2 * (float(contender.losses[: -LAP // 2].min()) - contender.loss)
