"""All that a plug-in needs: a package that adds a job, a rule or a model adapter. See docs/guides/plugins.md.

A job's method is a generator, which every member runs. It gets totals by `yield from` the steps here, and all members
must take the same steps in the same order.
"""

from peerfuse._features import Discloses, Feature
from peerfuse._types import Array, Frozen
from peerfuse.client.plugin_jobs import JobResult
from peerfuse.fusion.rules.base import SummedRule
from peerfuse.fusion.runtime.job import Job, Masks
from peerfuse.fusion.runtime.plugin_job import read_numbers
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, add_up, compute, decide, gather, query
from peerfuse.fusion.runtime.sums import COUNTS, REALS_IN_ANY_UNIT
from peerfuse.launcher.simulate.plugin_check import check_feature

__all__ = [
    "COUNTS",
    "REALS_IN_ANY_UNIT",
    "Array",
    "Discloses",
    "Feature",
    "Frozen",
    "Job",
    "JobResult",
    "Masks",
    "Method",
    "Seat",
    "SummedRule",
    "add_up",
    "check_feature",
    "compute",
    "decide",
    "gather",
    "query",
    "read_numbers",
]
