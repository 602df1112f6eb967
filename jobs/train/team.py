"""Who can train in one stage: the sites with rows, and a model of the agreed shape."""

import hashlib
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from peerfuse._types import Array, Frozen
from peerfuse.errors import InputError, one_line
from peerfuse.experts.adapters.pytorch import TorchModel
from peerfuse.experts.outputs.meaning import source_of
from peerfuse.experts.site_data import Labelled
from peerfuse.experts.trainable import OPTIMISER, State, Trainable, trainable
from peerfuse.experts.vote import ModelFailure, TimedOut
from peerfuse.fusion.runtime.facts import Facts
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, gather, gather_or_absent, query
from peerfuse.jobs.train.scaling import Scaling
from peerfuse.jobs.train.stages import Recipe
from peerfuse.tables.rows import Rows


def least_squares_weights(outputs: Array, truth: Array) -> Array:
    """The weights that bring the models' outputs nearest to the labels. They scale parameters, so they are
    kept non-negative and adding up to one."""
    from scipy.optimize import nnls

    misses = (outputs - truth).reshape(len(outputs), -1).T
    # With weights that add up to one the misses mix as the outputs do. Any soft pull on the sum then gives
    # the constrained optimum, times a factor.
    misses = misses / (np.linalg.norm(misses) or 1)
    weights, _ = nnls(np.vstack([misses, np.ones(len(outputs))]), np.append(np.zeros(len(misses)), 1))
    return np.asarray(weights / weights.sum())


def combine(states: list[State], weights: Array) -> State:
    """Counters are not averaged: they come from the model with the most weight."""
    combined = dict(states[int(weights.argmax())])
    for name, like in combined.items():
        if like.dtype.kind == "f":
            combined[name] = np.tensordot(weights, [state[name] for state in states], 1).astype(like.dtype)
    return combined


def signature(state: State) -> str:
    """The same for models of one architecture."""
    shapes = sorted((name, array.shape, array.dtype.str) for name, array in state.items())
    return hashlib.sha256(str(shapes).encode()).hexdigest()[:16]


def check_state(state: State) -> State:
    if not all(np.isfinite(array).all() for array in state.values()):
        raise ModelFailure("training gave NaN parameters")
    if not any(array.any() for name, array in state.items() if not name.startswith(OPTIMISER)):
        raise ModelFailure("training gave all-zero parameters")
    return state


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


class Offer(Frozen):
    shape: str
    batches: int
    holdout_rows: int


class Team(NamedTuple):
    able: dict[str, Offer]
    missing: dict[str, str]
    learner: Learner | None  # this site's, if it is able

    @property
    def leader(self) -> str:
        return min(self.able)


def form_team(me: Seat, facts: Facts, recipe: Recipe, scaling: Scaling | None, state: State | None) -> Method[Team]:
    """Before the first stage there is no `scaling` or `state`, and the shape is that of the majority."""
    learner = None

    timed_out = False

    def offer() -> Method[Offer]:
        nonlocal learner, timed_out
        try:
            learner = yield from query(lambda: _learner(me, facts, recipe, scaling))
        except TimedOut:
            timed_out = True
            raise
        holdout_rows = len(me.holdout.rows) if me.holdout else 0
        return Offer(shape=signature(learner.model.state()), batches=learner.batches, holdout_rows=holdout_rows)

    offers, missing = yield from gather_or_absent(Offer, offer())
    if not offers:
        if (yield from gather(bool, timed_out or None)):
            me.require_quorum(missing)
        name, why = min(missing.items())
        raise InputError(f"no site can train; site {name}: {why}")

    shape = _commonest_shape(offers) if state is None else signature(state)
    able = {name: own for name, own in offers.items() if own.shape == shape}
    missing |= {name: "its model has other shapes" for name in offers if name not in able}
    me.require_quorum(missing)
    return Team(able, missing, learner if me.name in able else None)


def _learner(me: Seat, facts: Facts, recipe: Recipe, scaling: Scaling | None) -> Learner:
    expert, train = me.expert, me.train
    if train is None or train.y is None:
        raise ModelFailure("it has no train_data with the target in it")
    is_module = isinstance(source_of(expert.model), TorchModel)
    scaling = scaling or Scaling.of(facts, standardise=not is_module)
    if train.rows.shape and is_module:
        scaling = scaling.model_copy(update={"columns": _as_columns(train.rows)})
    elif train.rows.texts or len(scaling.columns) != len(train.rows.names) or not train.rows.has(scaling.columns):
        raise ModelFailure("training needs the same numeric columns at every site")
    if not scaling.columns:
        raise ModelFailure("only a PyTorch module can be trained on arrays")
    model = trainable(expert, len(scaling.columns), scaling.classes, recipe.learning_rate, recipe.seed)
    return Learner(model, scaling, train, recipe)


def _as_columns(arrays: Rows) -> tuple[str, ...]:
    try:
        return arrays.take(slice(1)).flattened().names
    except InputError as error:
        raise ModelFailure(str(error)) from None


def _commonest_shape(offers: dict[str, Offer]) -> str:
    (shape, count), *rest = Counter(own.shape for own in offers.values()).most_common()
    if rest and rest[0][1] == count:
        holder = {own.shape: name for name, own in reversed(offers.items())}
        raise InputError(
            f"the models of {holder[shape]} and {holder[rest[0][0]]} have different shapes; "
            "every site must name one architecture"
        )
    return shape
