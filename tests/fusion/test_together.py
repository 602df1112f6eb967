"""Methods that share their sums get what each would get alone."""

from fractions import Fraction

import numpy as np
import pytest
from helpers import InMemory, gaussians

from peerfuse import InputError
from peerfuse._types import Array, Frozen
from peerfuse.fusion.runtime import sums
from peerfuse.fusion.runtime.job import EITHER_WAY, Job, NoOptions
from peerfuse.fusion.runtime.steps import Sum, add_up, compute, gather
from peerfuse.fusion.runtime.together import together

TERMS = {  # of each of three members
    sums.VOTES: [[1, 0], [1, 0], [1, 1]],
    sums.COUNTS: [[2**48, -1], [2**48, -(2**40)], [5, 2**40]],
    sums.bounded(1, 29): [[1, 2**-29], [1, -1], [1, 0.5]],
    sums.REALS: [[1e30, 1e-20], [-1e30, 2e-20], [0.1, -4e-20]],
    sums.REALS_IN_ANY_UNIT: [[2.0**900, 2.0**-900], [1.0, 2.0**-900], [-(2.0**900), 0]],
}


class Found(Frozen):
    totals: list[Array]
    notes: dict[str, int] | None = None


def run(method, masked=True):
    """The opener's outcome, and the sums that it took."""
    taken = []

    def counted(me, facts, options):
        steps, reply = method(me, me.members.index(me.name)), None
        try:
            while True:
                step = steps.throw(reply) if isinstance(reply, Exception) else steps.send(reply)
                taken.extend([step] * (me.opens and isinstance(step, Sum)))
                try:
                    reply = yield step
                except ZeroDivisionError as error:
                    reply = error
        except StopIteration as stop:
            return stop.value

    job = Job("test", NoOptions, Found, permission=None, masks=EITHER_WAY, method=counted)
    return InMemory(gaussians(3), masked=masked).ask(job, NoOptions()), taken


@pytest.mark.parametrize("masked", [False, True])
def test_terms_of_every_kind_and_notes_share_one_sum_and_add_up_exactly(masked):
    def method(me, place):
        each = [add_up(np.array(terms[place]), holds) for holds, terms in TERMS.items()]
        *totals, notes = yield from together(me, *each, gather(int, place or None))
        return Found(totals=totals, notes=notes)

    found, taken = run(method, masked)
    assert len(taken) == 1
    assert sorted(found.notes.values()) == [1, 2]
    for total, terms in zip(found.totals, TERMS.values(), strict=True):
        np.testing.assert_allclose(total, [float(sum(map(Fraction, own))) for own in zip(*terms, strict=True)], 1e-15)


def test_they_take_the_sums_of_the_longest_however_they_are_nested():
    def tripled(times, holds):
        value = np.array(1)
        for _ in range(times):
            value = np.asarray((yield from add_up((yield from compute(value.copy)), holds)))
        return value

    def method(me, place):
        inner = together(me, tripled(2, sums.REALS), tripled(5, sums.COUNTS))
        (two, five), none, three = yield from together(me, inner, tripled(0, sums.COUNTS), tripled(3, sums.counts(99)))
        return Found(totals=[two, five, none, three])

    found, taken = run(method)
    assert found.totals == [9, 243, 1, 27]
    assert len(taken) == 5


def test_a_total_for_one_member_is_not_sent_back_with_the_others():
    def for_the_opener(me):
        return (yield Sum(np.ones(100), sums.VOTES, to=me.opener)).values

    def method(me, place):
        totals = yield from together(me, add_up(np.ones(1)), for_the_opener(me), for_the_opener(me))
        return Found(totals=totals) if me.opens else None

    found, taken = run(method)
    assert [total.sum() for total in found.totals] == [3, 300, 300]
    assert [(step.values.size, step.to is None) for step in taken] == [(200, False), (1, True)]


def test_an_error_in_a_call_goes_to_the_method_that_made_it():
    def recovers():
        try:
            yield from compute(lambda: 1 / 0)
        except ZeroDivisionError:
            return (yield from add_up(np.ones(1), sums.VOTES))

    def method(me, place):
        return Found(totals=(yield from together(me, add_up(np.full(1, 2)), recovers())))

    assert run(method)[0].totals == [6, 3]


@pytest.mark.parametrize("term", [2, np.nan])
def test_a_term_out_of_its_own_range_is_an_error(term):
    with pytest.raises(InputError, match="outside"):
        run(lambda me, place: together(me, add_up(np.ones(1)), add_up(np.array([term]), sums.VOTES)))
