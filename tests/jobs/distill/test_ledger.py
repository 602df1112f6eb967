"""A site's budget: what it allows, and the ledger of what it has spent."""

import json
import multiprocessing
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import date

import pytest
from helpers import FORMATS, InMemory, regression_table

from peerfuse import InputError, Site
from peerfuse.agents.config.settings import SiteSettings
from peerfuse.experts.site import Asker, load_site
from peerfuse.fusion.budget.gaussian import rho_of
from peerfuse.fusion.budget.ledger import SHARES, Refusal, budget_left, ledger_path, shares_left, spend

pytest.importorskip("opendp")
TABLE = regression_table(20)


def site_with(folder, budget=3.0, **settings):
    return load_site("north", Site(None, train_data=TABLE, privacy_budget=budget, state_dir=folder, **settings), "y")


def paid(site, run, epsilon=1.0, shares=1):
    try:
        spend(site, run, rho_of(epsilon, 1e-6), shares)
    except Refusal:
        return False
    return True


def paid_in(folder):
    return paid(site_with(folder), "a")


@pytest.mark.parametrize("deployed", [False, True])
def test_a_budget_allows_the_private_job_and_nothing_else(tmp_path, deployed):
    TABLE.to_csv(tmp_path / "rows.csv", index=False)
    settings = SiteSettings(train_data="rows.csv", privacy_budget=1.0)
    site = load_site("north", settings.site("north", deployed), "y", tmp_path)
    assert site.allow == {"private"} and not site.warnings
    assert not InMemory({"north": Site(None, train_data=TABLE, privacy_budget=1)}, "y").survey.profiles


def test_a_site_that_allows_more_is_told_that_its_budget_does_not_cover_it(tmp_path):
    site = site_with(tmp_path, allow=["describe"])
    assert site.allow == {"private", "describe"} and "doesn't cover describe" in site.warnings[0]
    plain = site_with(tmp_path, None)
    assert "private" not in plain.allow and budget_left(plain) is None


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"budget": None, "allow": ["private"]}, "needs a budget"),
        ({"budget": None, "privacy_delta": 1e-6}, "set `privacy_budget` too"),
        ({"budget": 0}, "above 0"),
        ({"budget": float("nan")}, "above 0"),
        ({"budget": "3"}, "above 0"),
        ({"privacy_delta": 0.5}, "`privacy_delta` is from"),
    ],
)
def test_bad_settings_are_named(tmp_path, settings, said):
    with pytest.raises(InputError, match=said):
        site_with(tmp_path, **settings)


def test_runs_add_up_and_outlast_a_restart(tmp_path):
    for run, left in [("a", 0.2), ("b", 0.1), ("c", 0.0)]:
        assert paid(site_with(tmp_path, 0.3), run, 0.1)
        assert budget_left(site_with(tmp_path, 0.3)).epsilon == left
    with pytest.raises(Refusal, match=r"budget of 0\.3 is spent"):
        shares_left(site_with(tmp_path, 0.3), "d", rho_of(0.001, 1e-6))


def test_a_run_gets_no_more_than_it_paid_for(tmp_path):
    site = site_with(tmp_path)
    assert paid(site, "a", shares=SHARES - 1) and not paid(site, "a", shares=2) and not paid(site, "a", epsilon=2)
    assert paid(site, "a") and not paid(site, "a")
    assert budget_left(site).epsilon == 2


def test_a_looser_delta_of_the_asker_s_costs_more(tmp_path):
    with pytest.raises(Refusal, match=r"has only 1 left, and this run costs 1\.\d"):
        spend(site_with(tmp_path, 1.0), "a", rho_of(1.0, 1e-3), 1)


def test_threads_and_processes_never_overspend(tmp_path):
    site = site_with(tmp_path)
    with ThreadPoolExecutor(8) as threads:
        assert sum(threads.map(lambda run: paid(site, str(run)), range(8))) == 3

    with multiprocessing.get_context("fork").Pool(3) as processes:
        assert sum(processes.map(paid_in, [tmp_path / "shared"] * (SHARES + 12), chunksize=1)) == SHARES


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda text: "", "damaged"),
        (lambda text: text[:-20], "damaged"),
        (lambda text: text.replace('"rho": 0.02', '"rho": 0.01'), "damaged"),
        (lambda text: text.replace('"version": 2', '"version": 3'), "newer peerfuse"),
    ],
)
def test_a_damaged_ledger_pays_for_nothing_and_is_left_as_it_is(tmp_path, damage, said):
    site = site_with(tmp_path)
    assert paid(site, "a")
    text = damage(ledger_path(site).read_text())
    ledger_path(site).write_text(text)

    assert not paid(site, "a") and not paid(site, "b") and ledger_path(site).read_text() == text
    assert budget_left(site).epsilon == 0 and said in budget_left(site).problem


def test_a_ledger_that_can_t_be_written_pays_for_nothing(tmp_path):
    (tmp_path / "file").touch()
    assert not paid(site_with(tmp_path / "file"), "a")


def test_a_ledger_that_can_t_be_written_shows_before_any_run(tmp_path):
    (tmp_path / "ledger-north.lock").mkdir()
    assert "can't write" in budget_left(site_with(tmp_path)).problem


def test_an_asker_spends_only_its_share_and_that_counts_against_the_whole(tmp_path):
    site = site_with(tmp_path)
    app, other = replace(site, asker=Asker("app", 1.5)), replace(site, asker=Asker("other"))
    assert paid(app, "a")
    with pytest.raises(Refusal, match=r"budget of 1\.5 for this asker has only 0\.5 left"):
        spend(app, "b", rho_of(1.0, 1e-6), 1)
    assert not paid(other, "a")
    assert paid(other, "c", 1.75)
    assert (budget_left(app).epsilon, budget_left(other).epsilon) == (0.25, 0.25)

    first, second = json.loads(ledger_path(site).read_text())["runs"].values()
    assert (first["asker"], second["asker"]) == ("app", "other")
    assert date.fromisoformat(first["date"]).year >= 2026


def test_an_asker_with_no_share_spends_nothing(tmp_path):
    assert not paid(replace(site_with(tmp_path), asker=Asker("app", 0.0)), "a", 0.001)


@pytest.mark.parametrize("sample", ["3/ledger-north.json", "site-state/ledger-north.json"])
def test_a_ledger_of_each_version_opens_and_grows(tmp_path, sample):
    shutil.copy(FORMATS / sample, tmp_path)
    assert budget_left(site_with(tmp_path)).epsilon == 1.5
    assert paid(site_with(tmp_path), "new")
    assert budget_left(site_with(tmp_path)).epsilon == 0.5
