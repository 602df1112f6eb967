"""What a site keeps from one job of a distillation to the next, so that its model is asked only once.

It is only ever a short cut. A member that has restarted or has forgotten says so, and the asker sends all afresh.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from peerfuse.errors import InputError
from peerfuse.fusion.distill.sources import Lessons, Sources, Teaching, agree_on_sources, ask_for_lessons
from peerfuse.fusion.facts import Facts
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, add_up
from peerfuse.fusion.runtime.sums import VOTES

MOST_RUNS = 4  # that one site remembers
FORGOTTEN = "the sites have changed since the last stage, so the asker must send all afresh"


@dataclass
class Memory:
    lessons: Lessons | None = None
    derived: dict[object, Any] = field(default_factory=dict)  # whatever jobs have worked out from the lessons

    def clear(self) -> None:
        self.lessons, self.derived = None, {}


def memory_of(me: Seat, teaching: Teaching) -> Memory:
    """Lessons depend on who is present, and on who teaches the probes. A site that has withdrawn keeps nothing."""
    if me.refusal or not teaching.run:
        return Memory()
    runs: dict[object, Memory] = me.site.cache.setdefault(__name__, {})
    key = teaching.run, teaching.use_labels, teaching.probe_columns, me.masked, me.members, me.opener
    runs[key] = runs.pop(key, Memory())
    if len(runs) > MOST_RUNS:
        del runs[next(iter(runs))]
    return runs[key]


def recall(me: Seat, facts: Facts, teaching: Teaching, memory: Memory, has_the_rest: bool = True) -> Method[Sources]:
    """The lessons that were kept, or new ones if any member has lost its own and all was sent afresh.

    Otherwise the job ends with FORGOTTEN. So it does if any member lacks the rest of what it should have kept.
    """
    lessons = memory.lessons
    has_any = not me.refusal or (me.opens and bool(teaching.probe_columns))
    lacks = np.array([has_any and lessons is None, has_any and not has_the_rest])
    lack_lessons, lack_the_rest = yield from add_up(lacks, VOTES)
    if (lack_lessons or lack_the_rest) and not teaching.afresh:
        raise InputError(FORGOTTEN)

    if lack_lessons:
        lessons = yield from ask_for_lessons(me, facts, teaching)
        memory.lessons, memory.derived = lessons, {}
    return (yield from agree_on_sources(me, teaching, lessons or Lessons()))
