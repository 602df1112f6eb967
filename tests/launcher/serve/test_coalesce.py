"""Requests that arrive together: one job where that is safe, and each its own answer in any case."""

import asyncio

import numpy as np
import pytest

from peerfuse import InputError
from peerfuse.launcher.serve.coalesce import Gathering
from peerfuse.launcher.serve.service import Answer, Options
from peerfuse.tables.rows import Rows

FATAL, SKIPPED, REFUSED = -1.0, -2.0, -3.0


class Doubling:
    """Two sites. One of them skips a row, or fails on any batch that has another; a third row is an error."""

    def __init__(self, rule="mean"):
        self.rule, self.sizes = rule, []

    async def predict(self, rows, options):
        self.sizes.append(len(rows))
        x = rows.values[:, 0]
        if REFUSED in x:
            raise InputError("a bad row")
        sites = ["a"] if FATAL in x else ["a", "b"]
        columns = {"prediction": 2 * x + options.coverage, "voters": len(sites) - (x == SKIPPED)}
        return Answer(columns, self.rule, sites, {"b": "it failed"} if FATAL in x else {})


async def together(swarm, values, coverages=None):
    gathering = Gathering(swarm.predict)
    for coverage in set(coverages := coverages or [0.9] * len(values)):
        await gathering.predict(Rows.of([[0.0]]), Options(coverage=coverage))
    swarm.sizes.clear()
    calls = [gathering.predict(Rows.of([[x]]), Options(coverage=c)) for x, c in zip(values, coverages, strict=True)]
    return await asyncio.gather(*calls, return_exceptions=True)


async def test_requests_with_the_same_options_share_jobs_that_stay_small():
    values, coverages = np.arange(150.0), [0.5, 0.9] * 75
    answers = await together(swarm := Doubling(), values, coverages)
    assert [answer.columns["prediction"].item() for answer in answers] == list(2 * values + coverages)
    assert sorted(swarm.sizes) == [11, 11, 64, 64]


@pytest.mark.parametrize("odd", [FATAL, SKIPPED, REFUSED])
async def test_one_request_s_row_never_touches_another_s_answer(odd):
    first, spoiled, last = await together(Doubling(), [1.0, odd, 3.0])
    for answer, x in ((first, 1), (last, 3)):
        assert (answer.columns["prediction"].item(), answer.columns["voters"].item()) == (2 * x + 0.9, 2)
        assert not answer.missing
    assert isinstance(spoiled, InputError) if odd == REFUSED else spoiled.columns["voters"].item() == 1


async def test_a_rule_that_judges_sites_by_all_the_rows_is_never_shared():
    await together(swarm := Doubling("robust"), [1.0, 2.0, 3.0])
    assert swarm.sizes == [1, 1, 1]
