"""The job that adds some rounds to a forest. The asker holds the trees, and each site its own rows' scores."""

import hashlib
from functools import partial
from typing import NamedTuple

import numpy as np
from pydantic import Field

from peerfuse._types import Array, Frozen
from peerfuse.experts.people import shares_of_a_person
from peerfuse.fusion.runtime.facts import Facts
from peerfuse.fusion.runtime.job import Job
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, add_up, compute
from peerfuse.fusion.runtime.sums import counts
from peerfuse.jobs.distill.forest.grow import PERSON, Binned, grow
from peerfuse.jobs.distill.forest.settings import Settings
from peerfuse.jobs.distill.forest.start import Setup
from peerfuse.jobs.distill.forest.trees import Scorer, Trees
from peerfuse.jobs.distill.memory import memory_of, recall
from peerfuse.jobs.distill.samples import DistillOptions, Sample, Sources

MOST_ROUNDS = 16  # in one stage
LOSS_UNIT, LARGEST_LOSS = 2.0**-24, 2.0**10  # of one row
LOSSES = counts(2**56)


class StageOptions(DistillOptions):
    setup: Setup
    settings: Settings
    done: int = Field(ge=0)  # rounds so far
    rounds: int = Field(ge=0, le=MOST_ROUNDS)  # to add
    digest: str = Field(max_length=64)  # of the trees so far; empty if there are none
    trees: Trees | None = None  # those trees, when all is sent afresh
    gains: Array  # of each feature, in those trees


class Stage(Frozen):
    trees: Trees  # the new ones
    digest: str
    gains: Array  # of each feature, in each new round
    losses: Array  # on the validation rows, before the new rounds and after each; if sent afresh, from the very start
    took_part: list[str]
    missing: dict[str, str]


class _Standing(NamedTuple):
    """A site's rows after some rounds."""

    training: Binned
    validation: Binned


def stage(me: Seat, facts: Facts, options: StageOptions) -> Method[Stage]:
    memory, settings, objective = memory_of(me, options), options.settings, options.setup.objective
    kept = memory.derived.get(settings, {}).get(options.digest)
    sources = yield from recall(me, facts, options, memory, has_the_rest=kept is not None or not options.digest)
    sources = sources.allowing("forest", me, options)

    if kept is None or options.afresh:
        before, losses = yield from compute(lambda: _caught_up(options, sources))
    else:
        before, losses = kept, [(yield from compute(lambda: _loss(options.setup, kept.validation)))]

    training, validation = before
    rules = settings.model_copy(update={"least_rows": max(settings.least_rows, me.gate.min_count)})
    counts_people = any(role.names_people for role in sources.roles.values())
    grown, gains, digest = [], [options.gains], options.digest
    last_bins = options.setup.binner.last_bins
    for numbers in settings.batches(options.done, options.done + options.rounds):
        draws = [np.random.default_rng([options.seed, number]) for number in numbers]
        for new in (yield from grow(me, training, objective, rules, last_bins, _chances(gains), draws, counts_people)):
            training = training._replace(scores=training.scores + new.scores)
            validation = yield from compute(partial(_with_trees, validation, new.trees))
            losses.append(_loss(options.setup, validation))
            grown.append(new.trees)
            gains.append(new.gains)
            digest = _digest(digest, new.trees)

    # If this attempt is dropped after all, the next begins from the same trees.
    memory.derived[settings] = {options.digest: before, digest: _Standing(training, validation)}
    totals = yield from add_up(np.array([*losses, len(validation.bins)]), LOSSES)
    return Stage(
        trees=Trees.joined([Trees.none(len(objective.start)), *grown]),
        digest=digest,
        gains=np.array(gains)[1:],
        losses=totals[:-1] * LOSS_UNIT / max(totals[-1], 1),
        took_part=[name for name in me.members if name not in sources.missing],
        missing=sources.missing,
    )


def _caught_up(options: StageOptions, sources: Sources) -> tuple[_Standing, list[float]]:
    """This site's rows after the trees that were sent, and its loss before each round and after the last."""
    training, validation = _binned(options.setup, sources.training()), _binned(options.setup, sources.validation())
    losses = [_loss(options.setup, validation)]
    for trees in options.trees.rounds() if options.trees else ():
        training, validation = _with_trees(training, trees), _with_trees(validation, trees)
        losses.append(_loss(options.setup, validation))
    return _Standing(training, validation), losses


def _binned(setup: Setup, samples: list[Sample]) -> Binned:
    bins, targets = [np.empty((0, len(setup.binner.features)), np.uint8)], [np.empty((0, len(setup.objective.start)))]
    for sample in samples:
        bins.append(setup.binner(sample.rows))
        targets.append(setup.objective.targets(sample.y))
    count = sum(map(len, bins))
    shares = np.concatenate([[], *(shares_of_a_person(sample.people, len(sample.y), PERSON) for sample in samples)])
    return Binned(np.concatenate(bins), np.concatenate(targets), np.tile(setup.objective.start, (count, 1)), shares)


def _with_trees(rows: Binned, trees: Trees) -> Binned:
    return rows._replace(scores=rows.scores + Scorer(trees)(rows.bins))


def _loss(setup: Setup, rows: Binned) -> float:
    """In whole units, so that the total doesn't depend on who holds which row."""
    losses = np.minimum(setup.objective.losses(rows.scores, rows.targets), LARGEST_LOSS)
    return float(np.rint(losses / LOSS_UNIT).sum())


def _chances(gains: list[Array]) -> Array:
    """Half of the candidates go to all features alike, and half to each by what it has gained so far."""
    gained = sum(gains[1:], gains[0]) + 1e-30
    return np.asarray(gained + np.cumsum(gained)[-1] / len(gained))


def _digest(before: str, trees: Trees) -> str:
    return hashlib.sha256(before.encode() + trees.splits.tobytes() + trees.leaves.tobytes()).hexdigest()


FOREST_STAGE = Job("forest_stage", StageOptions, Stage, permission="distill", masks=DistillOptions.masks, method=stage)
