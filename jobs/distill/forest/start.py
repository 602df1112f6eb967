"""The job that comes before any tree: it settles what the scores mean, and how rows are binned."""

import numpy as np

from peerfuse._types import Frozen
from peerfuse.errors import InputError
from peerfuse.fusion.runtime.facts import Facts
from peerfuse.fusion.runtime.job import Job
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, add_up, compute
from peerfuse.fusion.runtime.sums import COUNTS
from peerfuse.jobs.distill.forest.bins import Binner, pooled_binner
from peerfuse.jobs.distill.memory import memory_of, recall
from peerfuse.jobs.distill.objective import Objective, pooled_objective
from peerfuse.jobs.distill.samples import DistillOptions, Family

FEWEST_LEAVES = 4  # that the people must be able to fill


class Setup(Frozen):
    binner: Binner
    objective: Objective


class StartOptions(DistillOptions):
    family: Family = "auto"


def start(me: Seat, facts: Facts, options: StartOptions) -> Method[Setup]:
    if not (columns := options.probe_columns or facts.columns):
        raise InputError("a forest needs a column of numbers or categories")
    sources = yield from recall(me, facts, options, memory_of(me, options))
    training = yield from compute(sources.allowing("forest", me, options).training)

    y = np.concatenate([np.empty((0, facts.task.outputs)), *(sample.y for sample in training)])
    singles = yield from compute(lambda: [sample.one_row_each() for sample in training])  # so that bins count people
    rows, people = (yield from add_up(np.array([len(y), sum(len(each.y) for each in singles)]), COUNTS)).tolist()
    if people < (fewest := FEWEST_LEAVES * me.gate.min_count):
        raise InputError(f"a forest needs the rows of {fewest} people to learn from, and there are fewer")

    objective = yield from pooled_objective(me, facts.task, options.family, y, rows)
    targets = objective.targets(np.concatenate([y[:0], *(each.y for each in singles)]))
    binner = yield from pooled_binner(columns, [each.rows for each in singles], targets, people, me.gate.min_count)
    return Setup(binner=binner, objective=objective)


FOREST_START = Job("forest_start", StartOptions, Setup, permission="distill", masks=DistillOptions.masks, method=start)
