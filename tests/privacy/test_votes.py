"""What an asker can't do to see one site's vote."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import InMemory

from peerfuse import InputError, Site
from peerfuse.agents.simulation.sites import HOLDOUT_ROWS, Line, line_swarm
from peerfuse.fusion.rules.base import Weighting
from peerfuse.fusion.runtime.packing import open_parcel
from peerfuse.fusion.tasks import Regression
from peerfuse.jobs.distill.kernel.job import DISTILL, KernelOptions
from peerfuse.jobs.evaluate.job import EVALUATE_AT_SITE, HoldoutOptions
from peerfuse.jobs.evaluate.scores import Standard
from peerfuse.jobs.predict.calibration.adjustment import Adjustment
from peerfuse.jobs.predict.job import PREDICT
from peerfuse.jobs.predict.options import PredictOptions
from peerfuse.tables.rows import Rows

ALL_ANSWER = 0.5  # site n has no answer for n + 1
ONE_ROW = PredictOptions(rows=Rows.of([[ALL_ANSWER]]), rule="mean")


def lines(count, masked, **first):
    sites = {f"s{number}": Site(Line(number), allow=["predict", "evaluate"]) for number in range(count)}
    return InMemory(sites | {"s0": replace(sites["s0"], **first)}, masked=masked)


def weighted(swarm, rows, **weights):
    return swarm.predict([[x] for x in rows], rule="mean", weighting=Weighting(weights=weights))


@pytest.mark.parametrize("weights", [{"s0": 1e-9, "s2": 1e-9}, {"s1": 1e6}, {"s0": 0}, {"s0": -1}, {"s0": np.nan}])
def test_under_masks_weights_that_leave_under_three_voters_are_refused(weights):
    with pytest.raises(InputError, match="masks could not hide"):
        weighted(lines(3, masked=True), [ALL_ANSWER], **weights)


def test_under_masks_a_faint_vote_does_not_make_up_for_a_skipped_row():
    said = weighted(lines(4, masked=True), [ALL_ANSWER, Line(1).refused_x], s0=1e-9)
    assert said["mean"][0] == pytest.approx(np.mean([Line(n).predict([[ALL_ANSWER]])[0] for n in (1, 2, 3)]))
    assert np.isnan(said["mean"][1])


def test_one_site_s_same_voters_holds_for_all():
    rows = [[ALL_ANSWER], [Line(2).refused_x]]
    assert not np.isnan(lines(4, masked=True).predict(rows, rule="mean")["mean"]).any()
    assert np.isnan(lines(4, True, same_voters=True).predict(rows, rule="mean")["mean"]).tolist() == [False, True]


def test_same_voters_refuses_unequal_weights():
    with pytest.raises(InputError, match="same_voters"):
        weighted(lines(4, True, same_voters=True), [ALL_ANSWER], s0=1.1)


def started(count, **settings):
    swarm = line_swarm(count, 0, **settings)
    for name in swarm.sites:
        swarm.start(name)
    swarm.run(2)
    return swarm


@pytest.mark.parametrize("same_voters", [False, True])
def test_same_voters_stops_within_from_dropping_a_slow_site(same_voters):
    swarm = started(4, masked=True)
    swarm.reload("a003", replace(swarm.sites["a003"], same_voters=same_voters))
    swarm.run(2)
    swarm.model_seconds["a003"] = 0.5
    assert swarm.ask(PREDICT, ONE_ROW).problem is None
    assert (swarm.ask(PREDICT, ONE_ROW, within=0.2, small=True).outcome is None) == same_voters


def test_the_cigar_solver_goes_without_a_site_that_does_not_allow_evaluate():
    said = lines(3, masked=False, allow=["predict"]).predict([[ALL_ANSWER]], solver="cigar")
    assert "doesn't allow evaluate" in said["abstentions"]["s0"].why
    assert not np.isclose(said["trace"], Line(0).predict([[ALL_ANSWER]])[0]).any()


@pytest.mark.parametrize("allow", [["predict"], ["predict", "evaluate"]])
def test_weights_show_a_vote_only_if_the_site_allows_that(allow):
    said = weighted(lines(3, masked=False, allow=allow), [ALL_ANSWER], s0=1e9)
    assert np.isclose(said["mean"], Line(0).predict([[ALL_ANSWER]])[0]).all() == ("evaluate" in allow)


@pytest.mark.parametrize("via", ["a000", "a001"])
def test_a_site_that_the_asker_does_not_list_gets_none_of_its_rows(via):
    swarm, heard = started(3), []
    swarm.on_frame = lambda source, target, frame: heard.append(target) if ONE_ROW.rows.values.tobytes() in frame else 0
    answer = swarm.ask(PREDICT, ONE_ROW, via, sites="a000\na001")
    assert open_parcel(answer.outcome, PREDICT.outcome).voters.tolist() == [2]
    assert answer.report.missing == {"a002": "the asker's swarm file doesn't list it"}
    assert set(heard) == {"a000", "a001"}


def test_under_masks_an_asker_cannot_leave_a_site_out():
    problem = started(4, masked=True).ask(PREDICT, ONE_ROW, "a000", sites="a000\na001\na002").problem
    assert "under masks no site can be left out" in problem.message


def test_the_colbi_solver_goes_without_a_site_that_does_not_allow_evaluate():
    sites = {f"s{number}": Site(Line(number), allow=["distill", "evaluate"]) for number in range(3)}
    swarm = InMemory(sites | {"s0": Site(Line(0), allow=["distill"])})
    options = KernelOptions(rows=Rows.of(-np.arange(12.0)[:, None]), surrogate="linear", solver="colbi", iterations=1)
    distilled = swarm.ask(DISTILL, options)
    assert "doesn't allow evaluate" in distilled.model.info.missing["s0"]
    assert not distilled.trace[0, ..., 0].any()


def test_the_rows_of_other_sites_holdouts_count_against_rows_per_minute():
    swarm = line_swarm(3, 0, "model and rows")
    swarm.sites["a002"] = replace(swarm.sites["a002"], rows_per_minute=HOLDOUT_ROWS + 10)
    for name in swarm.sites:
        swarm.start(name)
    swarm.run(2)

    def silent():
        options = HoldoutOptions(
            host="a000", rule="mean", adjustment=Adjustment(), standard=Standard(task=Regression())
        )
        return open_parcel(swarm.ask(EVALUATE_AT_SITE, options).outcome, EVALUATE_AT_SITE.outcome).scores.silent

    assert not silent()
    assert "over its limit" in silent()["a002"]
