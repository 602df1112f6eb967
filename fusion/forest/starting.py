"""The job that comes before any tree: it settles what the scores mean, and how rows are binned."""

import math
from dataclasses import replace

import numpy as np

from peerfuse._types import Array, Frozen
from peerfuse.errors import InputError
from peerfuse.fusion.distill.cells import LEAST_ROWS
from peerfuse.fusion.distill.memory import memory_of, recall
from peerfuse.fusion.distill.sources import Family, Sources, Teaching
from peerfuse.fusion.facts import Facts
from peerfuse.fusion.forest.binning import pooled_binner
from peerfuse.fusion.forest.bins import Binner
from peerfuse.fusion.forest.objective import Objective
from peerfuse.fusion.runtime.job import Job
from peerfuse.fusion.runtime.seat import MASKED_QUORUM, Seat
from peerfuse.fusion.runtime.steps import Method, add_up, compute, decide
from peerfuse.fusion.runtime.sums import COUNTS, REALS_IN_ANY_UNIT
from peerfuse.fusion.tasks import Classification, Task

FEWEST_ROWS = 4 * LEAST_ROWS
LARGEST_TARGET = 1e140  # so that its square can be summed


class Plan(Frozen):
    binner: Binner
    objective: Objective


class StartOptions(Teaching):
    family: Family = "auto"


def start(me: Seat, facts: Facts, options: StartOptions) -> Method[Plan]:
    sources = yield from recall(me, facts, options, memory_of(me, options))
    taught = yield from compute(for_a_forest(me, options, sources).taught)

    y = np.concatenate([np.empty((0, facts.task.outputs)), *(lesson.y for lesson in taught)])
    rows = int((yield from add_up(np.array(len(y)), COUNTS)))
    if rows < FEWEST_ROWS:
        raise InputError(f"a forest needs {FEWEST_ROWS} rows to learn from, and there are {rows}")

    objective = yield from _pooled_objective(me, facts.task, options.family, y, rows)
    columns = options.probe_columns or facts.columns
    binner = yield from pooled_binner(columns, [lesson.rows for lesson in taught], objective.targets(y), rows)
    return Plan(binner=binner, objective=objective)


def for_a_forest(me: Seat, teaching: Teaching, sources: Sources) -> Sources:
    """Without the rows of the sites that don't allow it. Their holdouts still count, as `distill` allows that."""
    unwilling = [name for name, role in sources.roles.items() if role.teaches and not role.allows_forest]
    if not unwilling:
        return sources

    willing = [name for name, role in sources.roles.items() if role.teaches and role.allows_forest]
    if len(willing) < MASKED_QUORUM:
        raise InputError(
            f"a forest needs the rows of {MASKED_QUORUM} sites, and `forest` is not in the `allow` of "
            + ", ".join(unwilling)
        )

    roles = dict(sources.roles)
    for name in unwilling:
        refusal = None if teaching.probe_columns else "it doesn't allow forest"
        roles[name] = roles[name].model_copy(update={"teaches": False, "gives_labels": False, "refusal": refusal})
    narrowed = replace(sources, roles=roles, own=sources.own if me.allows("forest") else None)
    me.require_quorum(narrowed.missing)
    return narrowed


def _pooled_objective(me: Seat, task: Task, family: Family, y: Array, rows: int) -> Method[Objective]:
    if isinstance(task, Classification):
        if family not in ("auto", "binomial"):
            raise InputError(f"the family {family} is for numbers, but the swarm predicts classes; leave it out")
        hundredths = yield from add_up(np.rint(100 * y).sum(axis=0), COUNTS)
        logs = [_rounded(math.log((count / 100 + 1) / rows)) for count in hundredths]
        if task.outputs == 2:
            return Objective(link="logit", start=(logs[1] - logs[0],))
        return Objective(link="softmax", start=tuple(logs))

    if family == "binomial":
        raise InputError("the target is read as a number; for a forest of classes, list `classes` in the swarm file")
    y = np.clip(y, -LARGEST_TARGET, LARGEST_TARGET)
    negative, fractional = yield from add_up(np.array([np.sum(y < 0), np.sum(y % 1 != 0)]), COUNTS)
    mean = float((yield from add_up(np.array(y.sum()), REALS_IN_ANY_UNIT))) / rows
    variance = float((yield from add_up(np.array(np.square(y - mean).sum()), REALS_IN_ANY_UNIT))) / rows
    mean, spread = yield from decide(me, tuple[float, float], (mean, variance**0.5))

    if family == "poisson" and (negative or not mean):
        raise InputError("the family poisson is for counts, but the target is negative in some rows, or zero in all")
    look_like_counts = not negative and not fractional and spread > mean / 2
    if family == "poisson" or (family == "auto" and look_like_counts):
        return Objective(link="log", start=(0.0,), unit=_rounded(mean))
    unit = _rounded(spread if spread > 1e-12 * abs(mean) else abs(mean) * 1e-6 or 1.0)
    return Objective(link="identity", start=(0.0,), centre=round(mean / unit * 256) * unit / 256, unit=unit)


def _rounded(number: float) -> float:
    """To eight binary digits. The last ones depend on the order of adding, and so on which site has which row."""
    fraction, exponent = math.frexp(number)
    return math.ldexp(round(fraction * 256), exponent - 8)


FOREST_START = Job("forest_start", StartOptions, Plan, permission="distill", masks=Teaching.masks, method=start)
