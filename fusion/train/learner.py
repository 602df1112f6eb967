"""One site's copy of the model that is being trained."""

from dataclasses import dataclass

import numpy as np

from peerfuse._types import Array
from peerfuse.errors import InputError, one_line
from peerfuse.experts.expert import ModelFailure
from peerfuse.experts.site_data import Labelled
from peerfuse.experts.trainable import State, Trainable
from peerfuse.fusion.train.parameters import check_state
from peerfuse.fusion.train.recipe import Recipe
from peerfuse.fusion.train.scaling import Scaling

VALIDATION_ROWS, CHECKED_ROWS = 5000, 64


@dataclass
class Learner:
    """One site's copy of the model, and its rows in the order that the seed gives."""

    model: Trainable
    scaling: Scaling
    data: Labelled
    recipe: Recipe

    @property
    def batches(self) -> int:
        return self.recipe.epochs * self._each_epoch

    @property
    def _each_epoch(self) -> int:
        return -(-len(self.data.rows) // self.recipe.batch_size)

    def learn(self, state: State, first: int, last: int) -> State:
        """From the batches numbered `first` up to `last`, counted through all the epochs."""
        size, order = self.recipe.batch_size, None
        try:
            self.model.load(state)
            for number in range(first, last):
                epoch, batch = divmod(number, self._each_epoch)
                if order is None or batch == 0:
                    order = np.random.default_rng([self.recipe.seed, epoch]).permutation(len(self.data.rows))
                x, y = self.scaling.pairs(self.data.take(order[batch * size : (batch + 1) * size]))
                if len(x):
                    self.model.step(x, y)
        except Exception as error:
            raise ModelFailure(f"training raised {one_line(error)}") from None
        return check_state(self.model.state())

    def check_export(self, state: State) -> None:
        """On some of the site's own rows."""
        x, _ = self.scaling.pairs(self.data.thinned(CHECKED_ROWS))
        self.model.load(state)
        try:
            if len(x):
                self.model.check_export(x)
        except ModelFailure as failure:
            raise InputError(f"the trained model can't be saved: {failure}") from None

    def validation_pairs(self, holdout: Labelled) -> tuple[Array, Array]:
        return self.scaling.pairs(holdout.thinned(VALIDATION_ROWS))

    def outputs(self, state: State, x: Array) -> Array:
        self.model.load(state)
        return self.model.outputs(x)
