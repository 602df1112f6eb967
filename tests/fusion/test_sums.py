"""A sum means the same in memory, in the simulator and over sockets, with masks and without."""

import itertools
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from helpers import Gaussian, InMemory, gaussians
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from peerfuse import InputError, LocalSwarm, Site
from peerfuse._features import with_plugins
from peerfuse._types import Array, Frozen
from peerfuse.agents.config.keys import KeyPair, key_bytes
from peerfuse.agents.simulation.sites import line_swarm
from peerfuse.client.connection import Route
from peerfuse.client.plugin_jobs import find_job
from peerfuse.fusion.runtime import sums
from peerfuse.fusion.runtime.job import EITHER_WAY, Job, NoOptions
from peerfuse.fusion.runtime.masks import Masker, pair_secret
from peerfuse.fusion.runtime.packing import open_parcel
from peerfuse.fusion.runtime.plugin_job import Attended
from peerfuse.fusion.runtime.steps import add_up, gather
from peerfuse.plugins import Discloses, Feature

KEYS = {name: KeyPair.generate() for name in "abcd"}
CASES = [  # each of three members' terms, what the sum holds, and the total
    ([10**9, -(10**9)], sums.COUNTS, [3 * 10**9, -3 * 10**9]),
    ([10**9], sums.REALS, [3e9]),
    ([True, False], sums.VOTES, [3, 0]),
    ([True, False], sums.REALS, [3.0, 0.0]),
    ([0.3, -1.0], sums.bounded(1, 2), [0.75, -3.0]),
    ([2.0**900, 2.0**-900], sums.REALS_IN_ANY_UNIT, [3 * 2.0**900, 3 * 2.0**-900]),
]


class Totals(Frozen):
    totals: list[Array]


def add_cases(me, facts, options):
    totals = []
    for terms, holds, _ in CASES:
        totals += [(yield from add_up(np.array(terms), holds))]
    return Totals(totals=totals)


ADD = Job("add", NoOptions, Totals, permission="add", masks=EITHER_WAY, method=add_cases)
FEATURE = Feature("add", permissions={"add": Discloses("constants")}, jobs={"add": ADD})


def test_all_three_runners_give_the_same_totals():
    sim, (_, job) = line_swarm(3, 0), find_job(FEATURE)
    for name, site in sim.sites.items():
        sim.sites[name] = replace(site, features=with_plugins([FEATURE]), allow={"add"})
        sim.start(name)
    sites = {name: Site(Gaussian(0), plugins=[FEATURE]) for name in "abc"}
    with LocalSwarm(sites) as swarm:
        for masked in (False, True):
            outcomes = [
                InMemory(sites, masked=masked).ask(job, NoOptions()),
                open_parcel(sim.ask(job, NoOptions(), masked=masked).outcome, Attended),
                swarm.session.connection.ask(job, NoOptions(), Route(masked=masked)).outcome,
            ]
            for outcome in outcomes:
                for total, (_, _, expected) in zip(open_parcel(outcome.outcome, Totals).totals, CASES, strict=True):
                    np.testing.assert_array_equal(total, np.array(expected), strict=True)


def test_in_memory_each_member_adds_in_its_own_order():
    def compare(me, facts, options):
        total = yield from add_up(np.random.default_rng(me.members.index(me.name)).normal(size=50))
        return Totals(totals=list((yield from gather(Array, total)).values()))

    job = Job("compare", NoOptions, Totals, permission="predict", masks=EITHER_WAY, method=compare)
    totals = np.array(InMemory(gaussians(6)).ask(job, NoOptions()).totals)
    assert 0 < np.ptp(totals, axis=0).max() < 1e-14


def masked_total(terms, holds):
    hidden = []
    for (name, own), values in zip(KEYS.items(), terms, strict=True):
        secrets = {n: pair_secret(key_bytes(own.secret), key_bytes(k.public)) for n, k in KEYS.items() if n != name}
        hidden.append(Masker(name, secrets, b"once").hide(sums.encode(values, holds, len(KEYS), masked=True)))
    return sums.decode(sums.add(hidden), holds)


@given(arrays.arrays(float, (4, 3), elements=st.floats(-1e34, 1e34)))
def test_masks_cancel_and_leave_the_exact_sum(terms):
    exact = [float(sum(map(Fraction, column))) for column in terms.T]
    np.testing.assert_allclose(masked_total(terms, sums.REALS), exact, 1e-15, 2.0**-125)


@pytest.mark.parametrize("largest", [1, 15, 16, 31, 32, 8191, 8192, 2**29, 2**48])
def test_counts_hold_their_extremes_in_the_least_word(largest):
    terms = np.array(list(itertools.product([-largest, 0, largest], repeat=4))).T
    np.testing.assert_array_equal(masked_total(terms, sums.counts(largest)), terms.sum(axis=0))
    words = sums.encode(terms[0], sums.counts(largest), 4, masked=True)
    assert words.nbytes == terms.shape[1] * np.min_scalar_type(-4 * largest - 1).itemsize


@pytest.mark.parametrize(
    ("value", "holds", "masked"),
    [
        *((value, sums.REALS, True) for value in (1e35, -1e35, np.inf, np.nan)),
        *((value, sums.REALS, False) for value in (1e308, np.nan)),
        *((2, holds, masked) for holds in (sums.VOTES, sums.bounded(1.5, 8)) for masked in (False, True)),
    ],
)
def test_a_term_out_of_range_is_an_error_and_never_a_wrong_number(value, holds, masked):
    with pytest.raises(InputError, match="that its sum can hold"):
        sums.encode(np.array([value]), holds, 3, masked)
