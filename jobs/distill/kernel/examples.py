"""The sites' lessons, encoded as examples for a surrogate that is linear in features."""

from dataclasses import dataclass

import numpy as np

from peerfuse._types import Array
from peerfuse.fusion.distill.fitting import Examples
from peerfuse.fusion.distill.sources import MAX_ROWS, Lesson, Sources
from peerfuse.fusion.distill.surrogate import FARTHEST, TEXT_WIDTH, Encoder
from peerfuse.fusion.facts import Facts
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, add_up, compute, decide
from peerfuse.fusion.runtime.sums import COUNTS
from peerfuse.fusion.tasks import Regression, Task
from peerfuse.tables.rows import Rows

ROWS_PER_FEATURE = 3  # with fewer, ΦᵀΦ gives rows away
NARROWEST_TEXT = 6


@dataclass(frozen=True)
class Material:
    """The examples are this site's own. All the rest is the same at every site."""

    encoder: Encoder
    y_centre: float
    y_scale: float
    taught: Examples
    checks: Examples
    private_rows: int  # how many of all the rows are the sites' own


def prepare(me: Seat, facts: Facts, sources: Sources, has_probes: bool) -> Method[Material]:
    private_rows = yield from add_up(np.array(min(len(sources.own.y), MAX_ROWS) if sources.own else 0), COUNTS)
    if has_probes:
        scales = _scales_of_probes(facts.task, sources.at_probes) if sources.at_probes else None
        encoder, centre, scale = yield from decide(me, tuple[Encoder, float, float], scales)
    else:
        encoder = yield from _pooled_encoder(facts, sources.own.rows if sources.own else None, int(private_rows))
        centre, scale = (facts.task.centre, facts.task.unit) if isinstance(facts.task, Regression) else (0.0, 1.0)

    def examples(lessons: list[Lesson]) -> Examples:
        found = Examples(np.empty((0, len(encoder.reach))), np.empty((0, facts.task.outputs)), np.empty(0))
        for rows, y, variance in map(_thinned, lessons):
            found += Examples(encoder(rows), np.clip((y - centre) / scale, -FARTHEST, FARTHEST), variance / scale**2)
        return found

    taught, checks = yield from compute(lambda: (examples(sources.taught()), examples(sources.checks())))
    return Material(encoder, centre, scale, taught, checks, int(private_rows))


def _thinned(lesson: Lesson) -> Lesson:
    count = len(lesson.y)
    return lesson if count <= MAX_ROWS else lesson.take(np.random.default_rng(0).choice(count, MAX_ROWS, replace=False))


def _pooled_encoder(facts: Facts, own: Rows | None, rows: int) -> Method[Encoder]:
    has_gaps = [
        own is not None and scale > 0 and np.isnan(own.numbers(name)).any()
        for name, scale in zip(facts.columns, facts.scales, strict=True)
    ]
    gaps: Array = (yield from add_up(np.array(has_gaps), COUNTS)) > 0

    # Few rows hide few features. Texts may have half of those that the numbers leave.
    texts = facts.scales.count(0)
    numeric_features = len(facts.columns) - texts + gaps.sum()
    room = (rows // ROWS_PER_FEATURE - numeric_features) // 2
    width = int(np.clip(room // max(texts, 1), NARROWEST_TEXT, TEXT_WIDTH))
    return Encoder(
        columns=facts.columns,
        centres=facts.centres,
        scales=facts.scales,
        gaps=tuple(gaps.tolist()),
        text_width=width,
        blanks_are_gaps=True,
    )


def _scales_of_probes(task: Task, answered: Lesson) -> tuple[Encoder, float, float]:
    """The encoder, and the target's centre and scale. A probe that got no prediction has no part in them."""
    encoder = _encoder_of_probes(answered.rows)
    if isinstance(task, Regression):
        return encoder, float(answered.y.mean()), float(answered.y.std()) or 1.0
    return encoder, 0.0, 1.0


def _encoder_of_probes(probes: Rows) -> Encoder:
    values = np.column_stack([probes.numbers(name) for name in probes.names])
    finite = np.ma.masked_invalid(values)
    centres, scales = finite.mean(axis=0).filled(0), finite.std(axis=0).filled(0)
    scales = np.where(scales > 1e-12 * np.abs(centres), scales, 1)
    scales[[name in probes.texts for name in probes.names]] = 0
    gaps = np.isnan(values).any(axis=0)
    return Encoder(
        columns=probes.names,
        centres=tuple(centres),
        scales=tuple(scales),
        gaps=tuple(gaps.tolist()),
        blanks_are_gaps=True,
    )
