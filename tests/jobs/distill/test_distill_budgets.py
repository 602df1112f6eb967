"""What a default `distill` of three sites may send. Each sum is a round trip between them."""

import numpy as np
import pandas as pd
import pytest
from distilling import distil, lenders
from helpers import InMemory, gaussians
from sklearn.datasets import make_friedman1
from sklearn.svm import SVR

from peerfuse._types import Array, Frozen
from peerfuse.fusion.runtime import in_memory
from peerfuse.fusion.runtime.job import EITHER_WAY, Job
from peerfuse.jobs.distill.forest.race import DEEP, LAP, SHALLOW
from peerfuse.jobs.distill.kernel.fit import Examples, Fit, blend
from peerfuse.jobs.distill.kernel.model import Features


class Said(Frozen):
    values: Array


class Meter:
    """The sums of an in-memory swarm, and their bytes on one link."""

    def __init__(self, patch):
        self.sums = self.bytes = 0
        totals = in_memory._totals

        def counted(steps, draws):
            first = next(iter(steps.values()))
            self.sums += 1
            self.bytes += 0 if first.values is None else first.values.nbytes * (1 if first.to else 2)
            self.bytes += sum(step.note.nbytes for step in steps.values() if step.note is not None)
            return totals(steps, draws)

        patch.setattr(in_memory, "_totals", counted)


def friedman(count, seed, noise):
    x, y = make_friedman1(count, 8, noise=noise, random_state=seed)
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


def metered(surrogate, train, holdout, **request):
    swarm = InMemory(lenders(train, holdout=holdout), "y", masked=True)
    with pytest.MonkeyPatch.context() as patch:
        meter = Meter(patch)
        return distil(swarm, surrogate, use_labels=True, **request), meter


@pytest.fixture(scope="module")
def default():
    table, estimates = friedman(1500, 0, noise=1), []
    return *metered("auto", table[:1200], table[1200:], on_estimate=estimates.append), estimates[0]


def test_the_default_keeps_to_its_budget(default):
    model, meter, _ = default
    test = friedman(1000, 1, noise=0)
    assert meter.sums <= 200
    assert meter.bytes <= 10.5e6
    assert np.sqrt(np.mean((model.predict(test) - test.y) ** 2)) < 0.8


def test_a_forest_that_is_far_behind_the_kernel_stops_growing(default, monkeypatch):
    monkeypatch.setattr("peerfuse.jobs.distill.forest.race.WORTH_BLENDING", np.inf)
    table = friedman(1500, 0, noise=1)
    _, growing_on = metered("auto", table[:1200], table[1200:])
    assert default[1].sums < growing_on.sums


def test_the_estimate_is_right_to_a_factor_of_two_and_is_still_a_number_of_bytes(default):
    _, meter, estimate = default
    assert isinstance(estimate, int)
    assert 0.5 < estimate / (2 * meter.bytes) < 2
    assert 0.5 < estimate.round_trips / meter.sums < 2


def test_two_forests_take_the_sums_of_one(monkeypatch):
    """In the first heat: a sum for the units and for each level of two rounds abreast, and one for each's leaves."""
    monkeypatch.setattr("peerfuse.jobs.distill.forest.race.MOST_ROUNDS", LAP)
    table, before = friedman(900, 0, noise=1), {}
    swarm = InMemory(lenders(table[:750], holdout=table[750:]), "y", masked=True)
    meter = Meter(monkeypatch)
    distil(swarm, "forest", use_labels=True, before_job=lambda job, options: before.setdefault(job.name, meter.sums))

    recalling_and_losses = 2
    assert (
        before["forest_finish"] - before["distill_at_once"] == LAP // 2 * (1 + DEEP.levels + 2) + recalling_and_losses
    )
    assert sum(1 + SHALLOW.levels + len(batch) for batch in SHALLOW.batches(0, 2 * LAP)) <= LAP // 2 * (DEEP.levels + 3)


def test_a_kernel_that_learns_its_metric_beats_a_pooled_one_on_a_smooth_target():
    draws = np.random.default_rng(0)
    x = draws.normal(size=(2000, 8))
    first, second = (x @ draws.normal(size=(8, 2)) / 8**0.5).T
    table = pd.DataFrame(x).add_prefix("x").assign(y=np.sin(2 * first) + first * second + draws.normal(0, 0.1, 2000))
    model, _ = metered("kernel", table[:570], table[570:800])

    pooled = SVR(C=10).fit(x[:570], table.y[:570])
    ours, theirs = (np.std(said - table.y[800:]) for said in (model.predict(table[800:]), pooled.predict(x[800:])))
    assert ours < 0.7 * theirs


def test_a_blend_of_two_kernels_is_one_kernel_that_says_their_weighted_mean():
    draws = np.random.default_rng(0)
    z, features = draws.normal(size=(50, 3)), [Features.gaussian(np.eye(3), count, 1, count) for count in (4, 9)]
    first, second = (Fit(own, draws.normal(size=(own.size, 1)), 1, 1, 0) for own in features)
    y = 0.3 * first.features(z) @ first.weights + 0.7 * second.features(z) @ second.weights

    def method(_seat, _facts, _options):
        both = yield from blend(first, second, Examples(z, y, np.zeros(len(z))))
        return Said(values=both.features(z) @ both.weights)

    job = Job("blend", Frozen, Said, permission=None, masks=EITHER_WAY, method=method)
    np.testing.assert_allclose(InMemory(gaussians(2)).ask(job, Frozen()).values, y)
