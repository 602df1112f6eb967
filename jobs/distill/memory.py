"""What a site keeps from one job of a distillation to the next, so that its model is asked only once.

It is only ever a short cut. A member that has restarted or has forgotten says so, and the asker sends all afresh.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from peerfuse.errors import InputError
from peerfuse.experts.cache import Cached
from peerfuse.fusion.runtime.facts import Facts
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, add_up, gather
from peerfuse.fusion.runtime.sums import VOTES
from peerfuse.fusion.runtime.together import together
from peerfuse.jobs.distill.samples import DistillOptions, Offer, Role, Sources, agreed_sources, make_offer, own_role


class Forgotten(InputError):
    code = "forgotten"


@dataclass
class Memory:
    offer: Offer | None = None
    derived: dict[object, Any] = field(default_factory=dict)  # whatever jobs have worked out from the samples

    def clear(self) -> None:
        self.offer, self.derived = None, {}


RUNS = Cached[Memory](most=4)


def memory_of(me: Seat, options: DistillOptions) -> Memory:
    """An offer depends on who is present, and on who teaches the probes. A site that has withdrawn keeps nothing."""
    if me.refusal or not options.run:
        return Memory()
    key = options.run, options.use_labels, options.probe_columns, options.texts, options.encoding, options.blurs
    return RUNS.get(me.site.cache, (key, me.masked, me.members, me.opener), Memory)


def recall(
    me: Seat, facts: Facts, options: DistillOptions, memory: Memory, has_the_rest: bool = True
) -> Method[Sources]:
    """From the offers that were kept, or from new ones if any member has lost its own and all was sent afresh.

    Otherwise the job ends with Forgotten. So it does if any member lacks the rest of what it should have kept.
    """
    offer = memory.offer
    has_any = not me.refusal or (me.opens and bool(options.probe_columns))
    lacks = np.array([has_any and offer is None, has_any and not has_the_rest])
    role = own_role(me, offer or Offer())
    (lack_an_offer, lack_the_rest), roles = yield from together(me, add_up(lacks, VOTES), gather(Role, role))
    if (lack_an_offer or lack_the_rest) and not options.afresh:
        raise Forgotten("the sites have changed since the last stage, so the asker must send all afresh")

    if lack_an_offer:
        offer = yield from make_offer(me, facts, options)
        memory.offer, memory.derived = offer, {}
        roles = yield from gather(Role, own_role(me, offer))
    return agreed_sources(me, options, offer or Offer(), roles)
