"""Who can train in one stage: the sites with rows, and a model of the agreed shape."""

from collections import Counter
from typing import NamedTuple

from peerfuse._types import Frozen
from peerfuse.errors import InputError
from peerfuse.experts.adapters.pytorch import TorchModel
from peerfuse.experts.trainable import State, trainable
from peerfuse.experts.vote import TIMED_OUT, ModelFailure
from peerfuse.fusion.facts import Facts
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, gather_or_absent, query
from peerfuse.fusion.train.learner import Learner
from peerfuse.fusion.train.parameters import signature
from peerfuse.fusion.train.recipe import Recipe
from peerfuse.fusion.train.scaling import Scaling
from peerfuse.tables.rows import Rows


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

    def offer() -> Method[Offer]:
        nonlocal learner
        learner = yield from query(lambda: _learner(me, facts, recipe, scaling))
        holdout_rows = len(me.holdout.rows) if me.holdout else 0
        return Offer(shape=signature(learner.model.state()), batches=learner.batches, holdout_rows=holdout_rows)

    offers, missing = yield from gather_or_absent(Offer, offer())
    if not offers:
        if any(why.startswith(TIMED_OUT) for why in missing.values()):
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
    is_module = isinstance(expert.model, TorchModel)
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
