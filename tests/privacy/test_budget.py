"""Under a budget: how far one row or one person can move a release, and who pays for one that doesn't happen."""

import numpy as np
import pandas as pd
import pytest
from privately import ILL, budgeted, dealt, patients, public_of, seed_the_noise

from peerfuse import InputError, Site
from peerfuse.agents.simulation.sites import line_swarm
from peerfuse.experts.site import load_site
from peerfuse.fusion.budget import ledger
from peerfuse.jobs.distill.private.job import RELEASE
from peerfuse.jobs.distill.private.public import Knowledge
from peerfuse.jobs.distill.private.requests import ReleaseOptions, Round
from peerfuse.jobs.distill.private.rows import read_examples
from peerfuse.jobs.distill.private.tallies import histograms, sensitivity, slopes

pytest.importorskip("opendp")
pytestmark = pytest.mark.filterwarnings("ignore::peerfuse.PeerfuseWarning")
COLUMNS = {"level": [0, 10], "income": [0, 9000], "seen": ["2020-01-01", "2020-12-31"], "ward": ["1", "2", "None"]}
PUBLIC = public_of(Knowledge(COLUMNS, "y", target_range=(0, 10)))
FILES = {  # each with its separator, and the spellings in each column
    "decimal commas": (";", ["2,345", "7,120"], ["1.200", "800"], ["03.04.2020"], ["1", "2"], ["1,250", "0,5"]),
    "nothing shows the mark": (";", ["2.345", "7.120"], ["1.200"], ["3/4/2020"], ["01", "02"], ["1.250", "3"]),
    "thousands": (",", ["2.5", "7"], ['"1,200"', '"8,000"'], ["4/13/2020", "3/4/2020"], ["None", "1"], ["3", "7"]),
    "whole numbers": ("\t", ["2", "7"], ["1200"], ["2020-03-04"], ["1", "2"], ["0", "1"]),
}
ODD_CELLS = ["<0,2", "0,5", "0.5", "1,234", "007", "", "NA", "13/4/2020", "true", "1e999", "$3", "2020-03-04T10:00Z"]


def moved(site, other, rows_per_person=1):
    """How far the terms of each kind of release lie apart, in units of its sensitivity."""
    splits = np.random.default_rng(0).integers(0, [len(PUBLIC.binner.features), 200], (8, 4, 2)).astype(np.uint16)
    round_ = Round(splits=splits, leaves=np.zeros((0, 16, 1)), start=(0.0,), clip=0.1)

    def releases(lent):
        examples = read_examples(lent, PUBLIC, rows_per_person)
        return histograms(PUBLIC, examples), slopes(PUBLIC, examples, round_, np.zeros((len(examples.targets), 1)))

    def terms(tallies):
        return np.concatenate([tally.terms().ravel() for tally in tallies])

    pairs = zip(releases(site.lent), releases(other.lent), strict=True)
    return [np.linalg.norm(terms(one) - terms(two)) / sensitivity(one) for one, two in pairs]


@pytest.mark.slow
@pytest.mark.parametrize("style", FILES)
def test_one_row_of_an_awkward_file_moves_no_release_by_more_than_its_sensitivity(tmp_path, style):
    separator, *spellings = FILES[style]
    draws = np.random.default_rng(0)
    rows = [[draws.choice(own) for own in spellings] for _ in range(30)]

    def site_of(rows):
        (tmp_path / "t.csv").write_text("\n".join(map(separator.join, [[*COLUMNS, "y"], *rows])))
        return load_site("north", Site(None, train_data=tmp_path / "t.csv", privacy_budget=1), "y")

    before, compared = site_of(rows), 0
    for number, cell in enumerate(ODD_CELLS):
        row = [f'"{cell}"' if draws.random() < 0.7 else usual for usual in rows[0]]
        try:
            after = site_of([*rows[:number], row, *rows[number:]])
        except InputError:  # the site then doesn't start, and sends nothing
            continue
        compared += 1
        assert max(moved(before, after)) <= 1, row
    assert compared >= 8


@pytest.mark.parametrize(("cell", "number"), [("2,345", 2.345), ("2.345", 2.345), ("7,5", 7.5)])
def test_a_comma_is_a_decimal_mark_where_thousands_would_be_out_of_range(tmp_path, cell, number):
    (tmp_path / "t.csv").write_text(f"level;income;seen;ward;y\n1;1;2020-03-04;1;{cell}\n{cell[:3]};1;2020-03-04;1;1\n")
    site = load_site("north", Site(None, train_data=tmp_path / "t.csv", privacy_budget=1), "y")
    assert read_examples(site.lent, PUBLIC).targets[0] == pytest.approx(number / 5 - 1)


@pytest.mark.parametrize("rows_per_person", [1, 3, 50])
def test_all_of_a_person_s_rows_move_a_release_no_more_than_one_row_may(rows_per_person):
    visits = pd.DataFrame({"id": [*range(10), *[99] * 20], "level": 9.0, "income": 1, "seen": "", "ward": 1, "y": 10})

    def site_of(table):
        site = Site(None, train_data=table, privacy_budget=1, person="id", rows_per_person=rows_per_person)
        return load_site("north", site, "y")

    assert 0.9 < max(moved(site_of(visits[:10]), site_of(visits), rows_per_person)) <= 1
    assert len(read_examples(site_of(visits).lent, PUBLIC, rows_per_person).targets) == 10 + min(rows_per_person, 20)


def test_under_a_budget_an_opt_out_takes_nobody_else_along(tmp_path):
    (tmp_path / "out.csv").write_text("id\n3\n")
    table = patients(30).rename_axis("id").reset_index()
    site = Site(None, train_data=table, privacy_budget=1, person="id", opt_outs=tmp_path / "out.csv")
    assert load_site("north", site, "ill").lent.columns["dose"].values.tolist() == table.dose.drop(3).tolist()


@pytest.mark.parametrize("found", ["before anyone pays", "after the others have paid"])
def test_a_run_that_cannot_start_costs_nobody_anything(monkeypatch, tmp_path, found):
    calls = seed_the_noise(monkeypatch)
    sim, sites = line_swarm(3, 0, quorum=3), budgeted(dealt(patients(30)), tmp_path).values()
    sim.sites = {name: load_site(name, site, "ill") for name, site in zip(sim.sites, sites, strict=True)}
    for name in sim.sites:
        sim.start(name)
    sim.run(1)
    (tmp_path / "ledger-a002.lock").mkdir()
    if found == "after the others have paid":
        monkeypatch.setattr(ledger, "_try_the_disk", lambda site: None)

    options = ReleaseOptions(run="0" * 32, epsilon=1, delta=1e-6, shares=1, public=public_of(ILL))
    assert "can't write" in sim.ask(RELEASE, options, masked=True).problem.names["a002"]
    sim.run(1)
    assert not calls
    assert [ledger.budget_left(sim.sites[name]).epsilon for name in ("a000", "a001")] == [1, 1]
