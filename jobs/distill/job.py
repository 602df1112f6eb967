"""The jobs that all surrogates share: the first, which counts the sites' samples, and one that runs others at once."""

from dataclasses import replace

from pydantic import Field

from peerfuse._features import built_in
from peerfuse._types import Frozen
from peerfuse.errors import InputError, NoQuorum
from peerfuse.fusion.pooled.row_counts import pooled_row_count
from peerfuse.fusion.runtime.facts import Facts
from peerfuse.fusion.runtime.job import Job
from peerfuse.fusion.runtime.packing import Parcel, parcel
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method
from peerfuse.fusion.runtime.together import together
from peerfuse.jobs.distill.memory import memory_of, recall
from peerfuse.jobs.distill.samples import ASKED_APART, MAX_ROWS, THINNED, WHY_LEFT_OUT, DistillOptions
from peerfuse.tables.counts import RowCount

MOST_AT_ONCE = 8


class CountOptions(DistillOptions):
    surrogate: str = Field(default="auto", max_length=20)
    thins_rows: bool = False

    @property
    def blurs(self) -> bool:
        return self.surrogate != "glm"


class Counted(Frozen):
    rows: RowCount  # of all sites together
    refused: dict[str, str]  # the surrogates that too few sites allow, and why


def count(me: Seat, facts: Facts, options: CountOptions) -> Method[Counted]:
    sources = yield from recall(me, facts, options, memory_of(me, options))
    refused = {}
    for surrogate in ASKED_APART:
        try:
            sources.allowing(surrogate, replace(me, used=[]), options)  # only asked, so not recorded
        except (InputError, NoQuorum) as error:
            refused[surrogate] = str(error)

    own, unwilling = sources.count, f"a site that doesn't allow {options.surrogate}"
    if options.surrogate in ASKED_APART and options.surrogate not in refused and not me.would_allow(options.surrogate):
        own = own.without(unwilling, own.used)
    elif options.thins_rows:
        own = own.without(THINNED, max(own.used - MAX_ROWS, 0))
    return Counted(rows=(yield from pooled_row_count(me, own, [*WHY_LEFT_OUT, unwilling])), refused=refused)


COUNT = Job("distill_count", CountOptions, Counted, permission="distill", masks=DistillOptions.masks, method=count)


class AtOnceOptions(DistillOptions):
    jobs: list[tuple[str, Parcel]] = Field(max_length=MOST_AT_ONCE)  # each one's name, and its options but for probes


class Outcomes(Frozen):
    each: list[Parcel]


def at_once(me: Seat, facts: Facts, options: AtOnceOptions) -> Method[Outcomes]:
    """Each job is held to what it declares, as it would be alone."""
    methods = []
    for name, sent in options.jobs:
        job = built_in().job(name)
        if job is None or job is AT_ONCE or job.permission != "distill" or not issubclass(job.options, DistillOptions):
            raise InputError(f"{name[:40]!r} is not a job of distill")
        own = job.read_options(sent).model_copy(
            update={key: getattr(options, key) for key in DistillOptions.model_fields}
        )
        job.masks_for(own).check(me.masked)
        methods.append(job.method(me, facts, own))
    outcomes = yield from together(me, *methods)
    return Outcomes(each=[parcel(outcome) for outcome in outcomes] if me.opens else [])


AT_ONCE = Job(
    "distill_at_once", AtOnceOptions, Outcomes, permission="distill", masks=DistillOptions.masks, method=at_once
)
