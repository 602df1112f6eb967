"""A careless job that peerfuse doesn't have: a plug-in that checks nothing."""

import sys

import numpy as np

from peerfuse import InputError, NoQuorum
from peerfuse._types import Frozen
from peerfuse.fusion.runtime.job import Job, Masks
from peerfuse.fusion.runtime.steps import Sum, add_up, compute, gather
from peerfuse.plugins import Discloses, Feature


class Options(Frozen):
    mischief: str = ""
    at: str = ""


class Labels(Frozen):
    by_site: dict[str, list[float]]
    extra: object = None


class Unspeakable(Exception):
    def __str__(self):
        raise ValueError


def throw(error):
    raise error


def nested(depth):
    return [nested(depth - 1)] if depth else []


# Each takes the place of the method at one site.
MISCHIEF = {
    "returns None": lambda: (yield from ()),
    "returns early": lambda: (yield from ()) or Labels(by_site={}),
    "raises": lambda: (yield 1 / 0),
    "exits": lambda: (yield sys.exit(3)),
    "exits in a call": lambda: (yield from compute(lambda: sys.exit(3))),
    "raises the unspeakable": lambda: (yield throw(Unspeakable())),
    "raises a long text": lambda: (yield throw(InputError("x" * (9 << 20)))),
    "raises odd names": lambda: (yield throw(NoQuorum("\udce9", {1: object()}))),
    "yields no step": lambda: (yield "step"),
    "sums another shape": lambda: (yield from add_up(np.ones(3))),
    "sums NaN": lambda: (yield from add_up(np.array([np.nan]))),
    "sums text": lambda: (yield from add_up(np.array(["a"]))),
    "notes an object": lambda: (yield Sum(note=object())),
    "notes a huge integer": lambda: (yield Sum(note=2**70)),
    "notes what won't unpack": lambda: (yield Sum(note={1: 2})),
    "notes too deep": lambda: (yield Sum(note=nested(40))),
}
EXTRAS = {"uint64": np.ones(2, np.uint64), "complex": np.ones(2, complex), "object": object()}


def show_labels(me, facts, options):
    if options.at == me.name and options.mischief in MISCHIEF:
        return (yield from MISCHIEF[options.mischief]())
    labels = yield from gather(list[float], me.train.y.tolist() if me.train else None)
    if options.mischief == "returns another type":
        return np.ones(2, np.uint64)
    return Labels(by_site=labels, extra=EXTRAS.get(options.mischief))


SHOW_LABELS = Job("labels", Options, Labels, permission="labels", masks=Masks("refused"), method=show_labels)
FEATURE = Feature("labels", permissions={"labels": Discloses("its labels")}, jobs={"labels": SHOW_LABELS})
