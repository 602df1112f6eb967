"""Which forests to grow, when each has grown enough, and which to keep. The summed loss on the checks decides."""

from dataclasses import dataclass, replace

import numpy as np

from peerfuse._types import Array
from peerfuse.fusion.forest.objective import Objective
from peerfuse.fusion.forest.recipe import Recipe
from peerfuse.fusion.forest.stage import Stage
from peerfuse.fusion.forest.starting import Plan
from peerfuse.fusion.forest.trees import Trees

# Deep trees with few candidates suit many interactions and little noise. Shallow ones with many suit the rest.
DEEP = Recipe(levels=12, width=48, candidates=6, least_rows=5, rate=0.4, ridge=2)
DEEP_FOR_CLASSES = Recipe(levels=12, width=32, candidates=4, least_rows=5, rate=1, ridge=0.1)
SHALLOW = Recipe(levels=5, width=16, candidates=20, least_rows=10, rate=0.6, ridge=2)
LAP = 8  # rounds. Forests are judged only after whole laps, so the result doesn't depend on how stages are cut
MOST_ROUNDS = 12 * LAP
USUAL_ROUNDS = 6 * LAP  # of all the forests together
WORTH_A_LAP = 0.01  # of the loss
WORTH_A_LAP_OF_CLASSES = 0.02  # of the loss with no tree: such laps are dear, and late ones change few labels
LAPS_TO_CATCH_UP = 1.5  # at its latest pace, or a forest that is behind is given up


@dataclass(frozen=True)
class Contender:
    recipe: Recipe
    trees: Trees
    gains: Array  # of each feature, in each round
    losses: Array  # before the first round, and after each
    digest: str = ""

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


def recipes(objective: Objective) -> tuple[Recipe, ...]:
    return DEEP_FOR_CLASSES if objective.link == "softmax" else DEEP, SHALLOW


def contenders(plan: Plan) -> tuple[Contender, ...]:
    none, no_gains = Trees.none(len(plan.objective.start)), np.zeros((0, len(plan.binner.features)))
    return tuple(Contender(recipe, none, no_gains, np.zeros(0)) for recipe in recipes(plan.objective))


def next_to_grow(field: tuple[Contender, ...]) -> int | None:
    """The place of the forest that gets the next stage. None when the race is over."""
    for place, contender in enumerate(field):
        if contender.rounds % LAP or not contender.rounds:
            return place

    leading = winner(field).loss
    running = [place for place, each in enumerate(field) if each.is_improving and each.loss - _hope(each) <= leading]
    return min(running, key=lambda place: field[place].loss, default=None)


def winner(field: tuple[Contender, ...]) -> Contender:
    return min(field, key=lambda contender: contender.loss)


def _hope(contender: Contender) -> float:
    """How much lower its loss may yet get, going by the second half of its last lap."""
    return LAPS_TO_CATCH_UP * 2 * (float(contender.losses[: -LAP // 2].min()) - contender.loss)
