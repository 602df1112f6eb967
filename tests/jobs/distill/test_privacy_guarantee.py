"""That the private forest gives away no more than it says."""

import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import InMemory
from hypothesis import given, settings
from hypothesis import strategies as st
from privately import ILL, STAY, Asking, Simulated, budgeted, dealt, grown, patients, public_of, seed_the_noise
from scipy import optimize, stats

from peerfuse import InputError, NoQuorum, PeerfuseError, Site
from peerfuse.agents.protocol.codec import encode
from peerfuse.agents.protocol.links import mesh
from peerfuse.agents.protocol.messages import Answer, Term
from peerfuse.agents.protocol.node import node
from peerfuse.agents.protocol.questions import FaultCommand, Faults
from peerfuse.agents.simulation.sites import line_swarm
from peerfuse.experts.site import load_site
from peerfuse.fusion.budget import gaussian, ledger
from peerfuse.fusion.budget.ledger import SHARES, budget_left
from peerfuse.fusion.runtime.job import Job
from peerfuse.fusion.runtime.packing import parcel, unpack
from peerfuse.jobs.distill.private import job as release
from peerfuse.jobs.distill.private.job import RELEASE
from peerfuse.jobs.distill.private.public import Knowledge
from peerfuse.jobs.distill.private.requests import ReleaseOptions, Round
from peerfuse.jobs.distill.private.rows import read_examples
from peerfuse.jobs.distill.private.tallies import UNITS

pytest.importorskip("opendp")
pytestmark = pytest.mark.filterwarnings("ignore::peerfuse.PeerfuseWarning")
DELTA = 1e-6
TABLE = patients(90)
ODD_ROW = pd.DataFrame([{"age": 1e9, "ward": "secret", "dose": "n/a?", "risk": 0, "ill": "yes", "stay": -1e12}])


def swarm_of(tables, folder, known=ILL, budget=1.0):
    return InMemory(budgeted(tables, folder, budget), known.target, masked=True)


def simulator_of(tables, folder, known=ILL):
    sim = line_swarm(len(tables), 0, quorum=3, peer_timeout=1.0)
    sites = budgeted(tables, folder).values()
    sim.sites = {name: load_site(name, site, known.target) for name, site in zip(sim.sites, sites, strict=True)}
    for name in sim.sites:
        sim.start(name)
    sim.run(1)
    return sim


def request(known=ILL, shares=1, round_=None, run=0, epsilon=1.0):
    public = public_of(known)
    return ReleaseOptions(run=f"{run:032x}", epsilon=epsilon, delta=DELTA, shares=shares, public=public, round=round_)


def first_round(start=0.0, clip=1.0):
    """Every split asks whether the age is over 100."""
    splits = np.tile(np.array([0, 212], np.uint16), (8, 4, 1))
    return Round(splits=splits, leaves=np.zeros((0, 16, 1)), start=(start,), clip=clip)


def exact_epsilon(mu):
    """Of Gaussian noise that one row moves by `mu` standard deviations (Balle and Wang 2018, Theorem 8)."""

    def delta(epsilon):
        return stats.norm.cdf(mu / 2 - epsilon / mu) - np.exp(epsilon + stats.norm.logcdf(-mu / 2 - epsilon / mu))

    return optimize.brentq(lambda epsilon: delta(epsilon) - DELTA, 0, 100)


def renyi_epsilon(rho):
    """Of any ρ-zCDP mechanism (Canonne, Kamath and Steinke 2020)."""
    orders = 1 + np.geomspace(1e-2, 1e5, 200_000)
    return (orders * rho + np.log1p(-1 / orders) - np.log(DELTA * orders) / (orders - 1)).min()


@pytest.mark.parametrize(("known", "epsilon"), [(ILL, 1.0), (STAY, 0.3)], ids=["classes", "number"])
def test_a_second_accountant_confirms_the_epsilon_of_a_whole_run(monkeypatch, tmp_path, known, epsilon):
    calls = seed_the_noise(monkeypatch)
    asking = Asking(swarm_of(dealt(TABLE), tmp_path, known))
    model = grown(asking, known, epsilon)

    # A row is in three histograms, and then in a leaf of each of eight trees. A number's residual adds half a tally.
    lengths_squared = np.array([3] + [8 if known.classes else 8.5] * (len(asking.asked) - 1)) * UNITS**2
    variances = np.reshape([call.sigma**2 for call in calls], (-1, 3))
    without_one_member = variances.sum(axis=1) - variances.max(axis=1)
    mu = np.sqrt((lengths_squared / without_one_member).sum())

    assert model.info["privacy"]["epsilon"] == epsilon and model.info["privacy"]["rho"] == pytest.approx(mu**2 / 2)
    assert 0.999 * epsilon < renyi_epsilon(mu**2 / 2) <= epsilon
    assert 0.9 * epsilon < exact_epsilon(mu) <= epsilon


@pytest.mark.slow
def test_real_totals_have_the_noise_that_they_need_also_after_a_site_has_died(tmp_path):
    """The sampler can't be seeded. The bounds are ±16%, and fail by chance once in 10⁹ runs."""
    public = public_of(Knowledge({f"x{number}": [0, 1] for number in range(100)}, classes=("no", "yes")))
    table = pd.DataFrame(0.0, [0], [column.name for column in public.binner.columns]).assign(ill="no")
    sim = simulator_of([table] * 4, tmp_path)
    options, asking = request().model_copy(update={"public": public}), Simulated(sim)
    needed = 101 * SHARES / (2 * gaussian.rho_of(1.0, DELTA))

    for sites in (4, 3):
        if sites == 3:
            sim.nodes["a002"].player.obey(FaultCommand(faults=Faults(process="kill"), step=3))
        released, _ = asking.ask(RELEASE, options, None)
        noise = released.totals[1][:, 1:].ravel()  # the rows are all in the first cell
        low, high = stats.chi2.interval(1 - 1e-9, len(noise))
        assert len(released.took_part) == sites
        assert low < (noise**2).sum() / (needed * sites / (sites - 1)) < high
        assert (noise * UNITS % 1 == 0).all()


def audited_epsilon(monkeypatch, folder, runs, factor):
    """A lower bound, at 95% confidence, from an asker and a member who try to tell whether a row is there.

    They ask what shows that row best until the sites stop, and take the member's own noise off each total.
    """
    calls = seed_the_noise(monkeypatch, factor=factor)
    planted = pd.concat([TABLE[:5], TABLE[:1].assign(age=119, ill="yes")])
    asked, evidence = request(shares=SHARES // 2, round_=first_round(start=-20.0)), []

    for world, table in enumerate([TABLE[:5], planted]):
        swarm = swarm_of([TABLE[5:10], TABLE[10:15], table], folder)
        for run in range(runs):
            swarm.sites = {
                name: replace(site, state_dir=folder / f"{world} {run}") for name, site in swarm.sites.items()
            }
            seen = []
            while totals := swarm.ask(RELEASE, asked).totals:
                seen.append(totals[0][:, 15, 0] - calls[-1].noise.reshape(8, 16, 2)[:, 15, 0] / UNITS)
            evidence.append(np.sum(seen))

    absent, present = np.reshape(evidence, (2, runs))
    threshold = 1.5 * factor * np.sqrt(2 * np.size(seen)) * calls[-1].sigma / UNITS
    false_alarms = stats.binomtest(int((absent > threshold).sum()), runs).proportion_ci().high
    detections = stats.binomtest(int((present > threshold).sum()), runs).proportion_ci().low
    return np.log(max(detections - DELTA, DELTA) / false_alarms)


@pytest.mark.slow
def test_an_audit_finds_no_more_than_the_epsilon_and_catches_a_tenth_of_the_noise(monkeypatch, tmp_path):
    honest = audited_epsilon(monkeypatch, tmp_path / "honest", 150, 1.0)
    faulty = audited_epsilon(monkeypatch, tmp_path / "faulty", 150, 0.1)
    assert honest < 1 < faulty


def overheard(monkeypatch, tables, folder, known, requests):
    """Every message of some jobs and of the survey before them, without the sums' values; and the sites' terms."""
    calls, messages = seed_the_noise(monkeypatch), []

    def recorded(message, *version):
        plain = message
        if isinstance(message, Term) and message.values is not None:
            plain = message._replace(values=np.array(message.values.shape))
        elif isinstance(message, Answer):
            plain = message._replace(outcome=parcel(unpack(message.outcome.tobytes()) | {"totals": None}))
        messages.append(encode(plain))
        return encode(message, *version)

    monkeypatch.setattr(node, "encode", recorded)
    monkeypatch.setattr(mesh, "encode", recorded)
    asking = Simulated(simulator_of(tables, folder, known))
    for options in requests:
        asking.ask(RELEASE, options, None)
    return messages, calls


@pytest.mark.slow
@pytest.mark.parametrize("known", [ILL, STAY], ids=["classes", "number"])
def test_one_more_row_changes_no_message_but_the_sums_and_those_by_little(monkeypatch, tmp_path, known):
    """The row is odd in every way: it even turns a column of numbers into one of text."""
    seed_the_noise(monkeypatch)
    asking = Asking(swarm_of(dealt(TABLE), tmp_path / "first", known))
    rho = grown(asking, known).info["privacy"]["rho"]
    requests = [options for options, _ in asking.asked]

    first, *others = dealt(TABLE)
    messages, calls = overheard(monkeypatch, [first, *others], tmp_path / "a", known, requests)
    changed, changed_calls = overheard(
        monkeypatch, [pd.concat([ODD_ROW, first]), *others], tmp_path / "b", known, requests
    )
    assert messages == changed and len(messages) > 10 * len(requests)

    pairs = zip(calls, changed_calls, strict=True)
    loss = sum(((one.terms - other.terms) ** 2).sum() / (2 * 2 * one.sigma**2) for one, other in pairs)
    assert 0.3 * rho < loss <= rho


CELLS = st.sampled_from(
    [
        1,
        2.5,
        "1",
        "1.0",
        "2,5",
        "007",
        " North",
        "east",
        "yes",
        "No",
        "",
        None,
        "?",
        np.inf,
        "1e999",
        "3/4/2020",
        "13/4/2020",
    ]
)


@pytest.mark.slow
@settings(max_examples=15)
@given(st.lists(st.tuples(CELLS, CELLS, CELLS), min_size=2, max_size=4), st.booleans())
def test_a_row_is_read_the_same_whatever_the_other_rows_hold(tmp_path_factory, rows, from_a_file):
    public = public_of(Knowledge({"age": [0, 5], "ward": ["north", "east", "1"]}, classes=("yes", "no", "1")))
    path = tmp_path_factory.getbasetemp() / "cells.csv"

    def read(some):
        table = pd.DataFrame([(3, 1, 1), *some], columns=["age", "ward", "ill"], dtype=object)
        table.to_csv(path, index=False, sep=";")
        site = load_site("a", Site(None, train_data=path if from_a_file else table, privacy_budget=1), "ill")
        bins, targets, _ = read_examples(site.lent, public)
        return np.column_stack([bins.T, targets])[1:].tolist()

    assert read(rows) == [line for row in rows for line in read([row])]


@pytest.mark.parametrize(("start", "clip"), [(1e100, 1e-100), (-1e100, 1.0), (0.0, 1e-9)])
@pytest.mark.parametrize("known", [ILL, STAY], ids=["classes", "number"])
def test_no_request_lets_a_row_move_the_terms_further(monkeypatch, tmp_path, known, start, clip):
    calls = seed_the_noise(monkeypatch)
    swarm_of([ODD_ROW.assign(ill="no" if start > 0 else "yes")] * 3, tmp_path, known).ask(
        RELEASE, request(known, round_=first_round(start, clip))
    )
    assert 0.99 * 8 * UNITS**2 < (calls[0].terms ** 2).sum() <= (8 if known.classes else 8.5) * UNITS**2


@pytest.mark.parametrize(
    "spoil",
    [
        lambda sent: sent["public"]["binner"]["features"][2].update(ranks=[0, 1]),
        lambda sent: sent["public"]["binner"]["features"][0].update(cuts=[2.0, 1.0], middle=0),
        lambda sent: sent["round"].update(splits=sent["round"]["splits"] + 99),
        lambda sent: sent["round"].update(splits=np.zeros((9, 4, 2), np.uint16), leaves=np.full((1, 16, 1), np.nan)),
        lambda sent: sent.update(shares=0),
    ],
)
def test_a_request_that_could_fail_on_some_rows_only_is_refused_on_arrival(spoil):
    sent = request(round_=first_round()).model_dump()
    RELEASE.read_options(parcel(sent))
    spoil(sent)
    with pytest.raises(InputError, match="bad option"):
        RELEASE.read_options(parcel(sent))


def test_nothing_is_released_without_masks_or_among_two(tmp_path):
    swarm = swarm_of(dealt(TABLE), tmp_path)
    swarm.masked = False
    with pytest.raises(InputError, match="needs masks"):
        swarm.ask(RELEASE, request())

    swarm.masked, swarm.sites["s2"] = True, load_site("s2", Site(None, train_data=TABLE), "ill")
    with pytest.raises(NoQuorum) as refused:
        swarm.ask(RELEASE, request())
    assert "privacy_budget" in refused.value.missing["s2"] and budget_left(swarm.sites["s0"]).epsilon == 1


def test_an_opener_that_tells_the_others_to_add_less_noise_learns_nothing(monkeypatch, tmp_path):
    seed_the_noise(monkeypatch)
    swarm, take_part = swarm_of(dealt(TABLE), tmp_path, budget=1000), Job.take_part

    def two_faced(job, site, meeting, facts, sent, masker):
        return take_part(
            job, site, meeting, facts, sent if site.name == "s2" else parcel(request(epsilon=1000)), masker
        )

    monkeypatch.setattr(Job, "take_part", two_faced)
    assert np.median(np.abs(swarm.ask(RELEASE, request()).totals[1])) > 1e12


def test_an_error_in_reading_rows_keeps_its_text_at_the_site(monkeypatch, tmp_path):
    monkeypatch.setattr(release, "read_examples", lambda *_: float("a patient's name"))
    with pytest.raises(PeerfuseError, match=r"^its rows could not be tallied; see its log$"):
        swarm_of(dealt(TABLE), tmp_path).ask(RELEASE, request())


def shares_entered(site):
    path = ledger.ledger_path(site)
    runs = ledger.Ledger.model_validate_json(path.read_text()).runs if path.exists() else {}
    return sum(entry.shares_used for entry in runs.values())


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["a000", "a003"])
def test_a_site_killed_at_any_moment_has_entered_all_that_it_sent(monkeypatch, tmp_path, victim):
    """Each try kills it one event later, until it outlives the job. All sites are checked as each term leaves."""
    seed_the_noise(monkeypatch)
    sites, retried = simulator_of(dealt(TABLE, 4), tmp_path).sites, 0

    for moment in itertools.count():
        sim = line_swarm(4, 0, quorum=3, peer_timeout=1.0)
        sim.sites = {name: replace(site, state_dir=tmp_path / str(moment)) for name, site in sites.items()}
        attempts = {name: set() for name in sites}

        def check(self, peer, message, *rest, tell=mesh.Mesh.tell, sim=sim, attempts=attempts):
            if isinstance(message, Term) and message.values is not None:
                attempts[self.name].add(message.attempt)
            assert shares_entered(sim.sites[self.name]) >= len(attempts[self.name])
            return tell(self, peer, message, *rest)

        with monkeypatch.context() as patch:
            patch.setattr(mesh.Mesh, "tell", check)
            for name in sites:
                sim.start(name)
            sim.run(1)
            job, events = sim.submit("asker", RELEASE, request(), masked=True), itertools.count()
            sim.run(5, lambda job=job, events=events, moment=moment: job.answer or next(events) == moment)
            if job.answer:
                break
            sim.kill(victim)
            sim.run(10, lambda job=job: job.answer)

        assert job.answer.problem is None
        assert all(shares_entered(site) >= len(attempts[name]) for name, site in sim.sites.items())
        retried += max(map(len, attempts.values())) > 1
    assert moment > 20 and retried
