"""The job that adds some rounds to a forest. The asker holds the trees, and each site its own rows' scores."""

import hashlib
from functools import partial
from typing import NamedTuple

import numpy as np
from pydantic import Field

from peerfuse._types import Array, Frozen
from peerfuse.fusion.distill.memory import memory_of, recall
from peerfuse.fusion.distill.sources import Lesson, Sources, Teaching
from peerfuse.fusion.facts import Facts
from peerfuse.fusion.forest.growing import Binned, grow
from peerfuse.fusion.forest.recipe import Pool, Recipe
from peerfuse.fusion.forest.starting import Plan, for_a_forest
from peerfuse.fusion.forest.trees import Scorer, Trees
from peerfuse.fusion.runtime.job import Job
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, add_up, compute
from peerfuse.fusion.runtime.sums import COUNTS, counts

MOST_ROUNDS = 16  # in one stage
LOSS_UNIT, LARGEST_LOSS = 2.0**-24, 2.0**10  # of one row
LOSSES = counts(2**56)


class StageOptions(Teaching):
    plan: Plan
    recipe: Recipe
    done: int = Field(ge=0)  # rounds so far
    rounds: int = Field(ge=0, le=MOST_ROUNDS)  # to add
    digest: str = Field(max_length=64)  # of the trees so far; empty if there are none
    trees: Trees | None = None  # those trees, when all is sent afresh
    gains: Array  # of each feature, in those trees


class Stage(Frozen):
    trees: Trees  # the new ones
    digest: str
    gains: Array  # of each feature, in each new round
    losses: Array  # on the checks, before the new rounds and after each; if sent afresh, from the very start
    took_part: list[str]
    missing: dict[str, str]


class _Standing(NamedTuple):
    """A site's rows after some rounds."""

    taught: Binned
    checks: Binned


def stage(me: Seat, facts: Facts, options: StageOptions) -> Method[Stage]:
    memory, recipe, objective = memory_of(me, options), options.recipe, options.plan.objective
    kept = memory.derived.get(recipe, {}).get(options.digest)
    sources = yield from recall(me, facts, options, memory, has_the_rest=kept is not None or not options.digest)
    sources = for_a_forest(me, options, sources)

    if kept is None or options.afresh:
        before, losses = yield from compute(lambda: _caught_up(options, sources))
    else:
        before, losses = kept, [(yield from compute(lambda: _loss(options.plan, kept.checks)))]
    counted = np.array([len(before.taught.bins), len(before.checks.bins)])
    rows, check_rows = yield from add_up(counted, COUNTS)

    taught, checks = before
    grown, gains, digest = [], [options.gains], options.digest
    for number in range(options.done, options.done + options.rounds):
        pool = Pool(int(rows), options.plan.binner.last_bins, _chances(gains))
        new = yield from grow(taught, objective, pool, recipe, np.random.default_rng([options.seed, number]))

        taught = taught._replace(scores=taught.scores + new.scores)
        checks = yield from compute(partial(_with_trees, checks, new.trees))
        losses.append(_loss(options.plan, checks))
        grown.append(new.trees)
        gains.append(new.gains)
        digest = _digest(digest, new.trees)

    # If this attempt is dropped after all, the next begins from the same trees.
    memory.derived[recipe] = {options.digest: before, digest: _Standing(taught, checks)}
    summed_losses = yield from add_up(np.array(losses), LOSSES)
    return Stage(
        trees=Trees.joined([Trees.none(len(objective.start)), *grown]),
        digest=digest,
        gains=np.array(gains)[1:],
        losses=summed_losses * LOSS_UNIT / max(check_rows, 1),
        took_part=[name for name in me.members if name not in sources.missing],
        missing=sources.missing,
    )


def _caught_up(options: StageOptions, sources: Sources) -> tuple[_Standing, list[float]]:
    """This site's rows after the trees that were sent, and its loss before each round and after the last."""
    taught, checks = _binned(options.plan, sources.taught()), _binned(options.plan, sources.checks())
    losses = [_loss(options.plan, checks)]
    for trees in options.trees.rounds() if options.trees else ():
        taught, checks = _with_trees(taught, trees), _with_trees(checks, trees)
        losses.append(_loss(options.plan, checks))
    return _Standing(taught, checks), losses


def _binned(plan: Plan, lessons: list[Lesson]) -> Binned:
    bins, targets = [np.empty((0, len(plan.binner.features)), np.uint8)], [np.empty((0, len(plan.objective.start)))]
    for lesson in lessons:
        bins.append(plan.binner(lesson.rows))
        targets.append(plan.objective.targets(lesson.y))
    count = sum(map(len, bins))
    return Binned(np.concatenate(bins), np.concatenate(targets), np.tile(plan.objective.start, (count, 1)))


def _with_trees(rows: Binned, trees: Trees) -> Binned:
    return rows._replace(scores=rows.scores + Scorer(trees)(rows.bins))


def _loss(plan: Plan, rows: Binned) -> float:
    """In whole units, so that the total doesn't depend on who holds which row."""
    losses = np.minimum(plan.objective.losses(rows.scores, rows.targets), LARGEST_LOSS)
    return float(np.rint(losses / LOSS_UNIT).sum())


def _chances(gains: list[Array]) -> Array:
    """Half of the candidates go to all features alike, and half to each by what it has gained so far."""
    gained = sum(gains[1:], gains[0]) + 1e-30
    return np.asarray(gained + np.cumsum(gained)[-1] / len(gained))


def _digest(before: str, trees: Trees) -> str:
    return hashlib.sha256(before.encode() + trees.splits.tobytes() + trees.leaves.tobytes()).hexdigest()


FOREST_STAGE = Job("forest_stage", StageOptions, Stage, permission="distill", masks=Teaching.masks, method=stage)
