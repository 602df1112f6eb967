"""Verma et al. §5, second algorithm: all sites train side by side, and one of them fuses their parameters."""

import numpy as np

from peerfuse._types import Array, Frozen
from peerfuse.errors import InputError
from peerfuse.experts.expert import ModelFailure
from peerfuse.experts.site_data import Labelled
from peerfuse.experts.trainable import State
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, compute, query, receive, send
from peerfuse.jobs.train.stages import Advanced, FusedStage, Recipe, StageOptions
from peerfuse.jobs.train.team import Learner, Team, combine, least_squares_weights

# Mixing updates that point different ways shortens the step, so the server also tries it this much longer.
STRETCHES = (0.0, 0.5, 1.0)


class Update(Frozen):
    """A site's letter to the server."""

    state: State
    batches: int
    failure: str | None = None


def choose_server(team: Team, recipe: Recipe) -> str:
    server = recipe.server or max(team.able, key=lambda name: team.able[name].holdout_rows)
    if server not in team.able or (recipe.scheme == "weighted" and not team.able[server].holdout_rows):
        raise InputError(
            f"site {server} can't be the server: it must be up, allow train, and have holdout_data to validate on"
        )
    return server


def iterate(me: Seat, learner: Learner, team: Team, options: StageOptions) -> Method[Advanced | None]:
    """One iteration. The server has the outcome."""
    recipe, server = options.recipe, choose_server(team, options.recipe)
    yield from send(server, (yield from _learn(learner, options)))
    if me.name != server:
        return None

    updates, missing = {}, dict(team.missing)
    for name in team.able:
        update = yield from receive(Update, name)
        if update.failure is not None:
            missing[name] = update.failure
        elif update.batches:
            updates[name] = update

    states = [update.state for update in updates.values()]
    if not updates:  # the last good model stays
        state, weights = options.state, np.empty(0)
    elif recipe.scheme == "weighted" and (holdout := me.holdout):
        state, weights = yield from compute(lambda: _fuse_on_holdout(learner, holdout, options.state, states))
    else:
        batches = np.array([update.batches for update in updates.values()])
        weights = batches / batches.sum()
        state = yield from compute(lambda: combine(states, weights))

    shares = dict(zip(updates, weights.tolist(), strict=True))
    return Advanced(
        state=state,
        stage=FusedStage(took_part=list(updates), missing=missing, weights=shares, server=server),
        done={},
        over=options.iteration + 1 >= recipe.iterations,
        progress=(options.iteration + 1, recipe.iterations),
    )


def _learn(learner: Learner, options: StageOptions) -> Method[Update]:
    """From this iteration's share of the site's batches."""
    first = learner.batches * options.iteration // options.recipe.iterations
    last = learner.batches * (options.iteration + 1) // options.recipe.iterations
    try:
        state = yield from query(lambda: learner.learn(options.state, first, last))
    except ModelFailure as failure:
        return Update(state={}, batches=0, failure=str(failure))
    return Update(state=state, batches=last - first)


def _fuse_on_holdout(learner: Learner, holdout: Labelled, before: State, states: list[State]) -> tuple[State, Array]:
    x, y = learner.validation_pairs(holdout)
    truth = learner.scaling.task.as_outputs(y)
    weights = least_squares_weights(np.array([learner.outputs(state, x) for state in states]), truth)

    mixed = combine(states, weights)
    stretched = [
        mixed | {name: mixed[name] + more * (mixed[name] - before[name]) for name in learner.model.learned}
        for more in STRETCHES
    ]
    return min(stretched, key=lambda state: float(np.sum((learner.outputs(state, x) - truth) ** 2))), weights
