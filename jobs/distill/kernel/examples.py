"""The sites' samples, encoded as examples for a surrogate that is linear in features."""

import itertools
from dataclasses import dataclass

import numpy as np

from peerfuse.experts.encoders.mark import without_vectors
from peerfuse.fusion.runtime.facts import Facts
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, add_up, compute, decide
from peerfuse.fusion.runtime.sums import COUNTS
from peerfuse.fusion.tasks import Task
from peerfuse.jobs.distill.kernel.fit import Examples
from peerfuse.jobs.distill.kernel.model import FARTHEST, TEXT_WIDTH, Standardiser
from peerfuse.jobs.distill.samples import MAX_ROWS, Sample, Sources
from peerfuse.tables.names import loosely, tidy_word
from peerfuse.tables.rows import Rows

ROWS_PER_FEATURE = 3  # with fewer, ΦᵀΦ gives rows away
NARROWEST_TEXT = 6


@dataclass(frozen=True)
class Material:
    """The examples are this site's own. All the rest is the same at every site."""

    encoder: Standardiser
    y_centre: float
    y_scale: float
    training: Examples
    validation: Examples
    private_rows: int  # how many of all the rows are the sites' own


def prepare(me: Seat, facts: Facts, sources: Sources, has_probes: bool) -> Method[Material]:
    private_rows = yield from add_up(np.array(min(len(sources.own.y), MAX_ROWS) if sources.own else 0), COUNTS)
    if has_probes:
        scales = _scales_of_probes(facts.task, sources.at_probes) if sources.at_probes else None
        encoder, centre, scale = yield from decide(me, tuple[Standardiser, float, float], scales)
    else:
        encoder = yield from _pooled_encoder(facts, sources.own.rows if sources.own else None, int(private_rows))
        centre, scale = facts.task.centre, facts.task.unit

    def examples(samples: list[Sample]) -> Examples:
        found = Examples(np.empty((0, len(encoder.reach))), np.empty((0, facts.task.outputs)), np.empty(0))
        for rows, y, variance, _ in map(_thinned, samples):
            found += Examples(encoder(rows), np.clip((y - centre) / scale, -FARTHEST, FARTHEST), variance / scale**2)
        return found

    training, validation = yield from compute(lambda: (examples(sources.training()), examples(sources.validation())))
    return Material(encoder, centre, scale, training, validation, int(private_rows))


def _thinned(sample: Sample) -> Sample:
    count = len(sample.y)
    return sample if count <= MAX_ROWS else sample.take(np.random.default_rng(0).choice(count, MAX_ROWS, replace=False))


def _pooled_encoder(facts: Facts, own: Rows | None, rows: int) -> Method[Standardiser]:
    has_gaps = [
        own is not None and scale > 0 and np.isnan(own.numbers(name)).any()
        for name, scale in zip(facts.columns, facts.scales, strict=True)
    ]
    tells_apart = [own is not None and _tells_spellings_apart(own, name) for name in facts.columns]
    gaps, exact = (yield from add_up(np.array([has_gaps, tells_apart]), COUNTS)) > 0

    # Few rows hide few features. Texts may have half of those that the numbers leave.
    texts = facts.scales.count(0)
    numeric_features = len(facts.columns) - texts + gaps.sum()
    room = (rows // ROWS_PER_FEATURE - numeric_features) // 2
    width = int(np.clip(room // max(texts, 1), NARROWEST_TEXT, TEXT_WIDTH))
    return Standardiser(
        columns=facts.columns,
        centres=facts.centres,
        scales=facts.scales,
        gaps=tuple(gaps.tolist()),
        text_width=width,
        exact=tuple(itertools.compress(facts.columns, exact)),
        blanks_are_gaps=True,
    )


def _tells_spellings_apart(rows: Rows, name: str) -> bool:
    words = rows.column(name).texts or []
    return len(set(map(loosely, words))) < len(set(map(tidy_word, words)))


def _scales_of_probes(task: Task, answered: Sample) -> tuple[Standardiser, float, float]:
    """The encoder, and the target's centre and scale. A probe that got no prediction has no part in them."""
    encoder = _encoder_of_probes(without_vectors(answered.rows))
    if task.has_spread:
        return encoder, float(answered.y.mean()), float(answered.y.std()) or 1.0
    return encoder, 0.0, 1.0


def _encoder_of_probes(probes: Rows) -> Standardiser:
    values = np.column_stack([probes.numbers(name) for name in probes.names])
    finite = np.ma.masked_invalid(values)
    centres, scales = finite.mean(axis=0).filled(0), finite.std(axis=0).filled(0)
    scales = np.where(scales > 1e-12 * np.abs(centres), scales, 1)
    scales[[name in probes.texts for name in probes.names]] = 0
    gaps = np.isnan(values).any(axis=0)
    return Standardiser(
        columns=probes.names,
        centres=tuple(centres),
        scales=tuple(scales),
        exact=tuple(name for name in probes.texts if _tells_spellings_apart(probes, name)),
        gaps=tuple(gaps.tolist()),
        blanks_are_gaps=True,
    )
