"""The first job of a distillation: the sites get their lessons ready, and count them."""

import numpy as np

from peerfuse._types import Frozen
from peerfuse.fusion.distill.memory import memory_of, recall
from peerfuse.fusion.distill.sources import Teaching
from peerfuse.fusion.facts import Facts
from peerfuse.fusion.runtime.job import Job
from peerfuse.fusion.runtime.seat import MASKED_QUORUM, Seat
from peerfuse.fusion.runtime.steps import Method, add_up
from peerfuse.fusion.runtime.sums import COUNTS


class Counted(Frozen):
    own_rows: int  # of all sites together
    forest_allowed: bool


def count(me: Seat, facts: Facts, teaching: Teaching) -> Method[Counted]:
    sources = yield from recall(me, facts, teaching, memory_of(me, teaching))
    own_rows = yield from add_up(np.array(len(sources.own.y) if sources.own else 0), COUNTS)
    willing = sum(role.teaches and role.allows_forest for role in sources.roles.values())
    return Counted(own_rows=int(own_rows), forest_allowed=willing >= MASKED_QUORUM or not teaching.uses_own_rows)


COUNT = Job("distill_count", Teaching, Counted, permission="distill", masks=Teaching.masks, method=count)
