"""A deployed site runs only what it has approved; and studies over real agents."""

import json
from dataclasses import replace

import pytest
import statsmodels.formula.api as smf
import tomli_w
from helpers import cli, wait_for
from organisations import Organisations
from trials import Sites, assert_same_fit, by_site, trial

import peerfuse
from peerfuse.async_swarm import AsyncSwarm
from peerfuse.errors import InputError, NoQuorum, PeerfuseWarning
from peerfuse.experts.site import Asker
from peerfuse.jobs.study import approval
from peerfuse.jobs.study.ask import Study
from peerfuse.jobs.study.definition import Definition

STUDY = {
    "name": "trial",
    "purpose": "Does the drug work?",
    "asker": "app",
    "until": "2999-12-31",
    "columns": ["age", "arm", "y"],
    "where": ["age > 50"],
    "derive": {"old": "age >= 70"},
}


@pytest.fixture(scope="module")
def local():
    return Sites(trial(200))


@pytest.fixture
def deployed(local, tmp_path, monkeypatch):
    """Its sites share one state_dir, in which the study is approved."""
    sites = {
        name: replace(site, deployed=True, state_dir=tmp_path, asker=Asker("app"))
        for name, site in local.swarm.sites.items()
    }
    monkeypatch.setattr(local.swarm, "sites", sites)
    approval.approve(tmp_path, Definition(**STUDY))
    return local


def reason_of(ask):
    with pytest.raises(NoQuorum) as refusal:
        ask()
    (reason,) = set(refusal.value.missing.values())
    return reason


def test_an_approved_study_may_fit_any_formula_over_its_columns(deployed):
    rows = trial(200).query("age > 50").assign(old=lambda own: own.age >= 70)
    for study in (Study(deployed, Definition(**STUDY)), deployed.study(where="age>50", derive=STUDY["derive"])):
        assert_same_fit(study.glm("y ~ arm * old"), smf.ols("y ~ arm * old", rows).fit())
    assert set(study.describe().column) == {"age", "arm", "y", "old"}


@pytest.mark.parametrize(
    "change",
    [
        {"name": "other"},
        {"purpose": "Something else"},
        {"asker": "rival"},
        {"until": "3000-01-01"},
        {"columns": ["age", "arm", "y", "sex"]},
        {"where": ["age > 51"]},
        {"where": []},
        {"derive": {"old": "age >= 71"}},
        {"derive": {"old": "age >= 70", "young": "age < 55"}},
    ],
    ids=str,
)
def test_an_altered_study_is_refused(deployed, change):
    assert "it has not approved this study" in reason_of(Study(deployed, Definition(**STUDY | change)).flow)


def test_a_column_that_was_not_approved_is_refused_and_never_named(deployed):
    study = deployed.study(where=STUDY["where"], derive=STUDY["derive"])
    assert reason_of(lambda: study.glm("y ~ sex")) == reason_of(lambda: study.glm("y ~ sez")).replace("sez", "sex")


def test_another_askers_study_is_refused(deployed):
    for name, site in deployed.swarm.sites.items():
        deployed.swarm.sites[name] = replace(site, asker=Asker("rival"))
    assert reason_of(Study(deployed, Definition(**STUDY)).flow).endswith("for this asker")


def test_an_approval_holds_to_its_last_day(deployed, monkeypatch):
    study = Study(deployed, Definition(**STUDY))
    monkeypatch.setattr(approval, "today", lambda: "2999-12-31")
    assert study.flow().nobs
    monkeypatch.setattr(approval, "today", lambda: "3000-01-01")
    assert "expired on 2999-12-31" in reason_of(study.flow)


def test_a_withdrawn_or_damaged_approval_approves_nothing(deployed, tmp_path):
    study = Study(deployed, Definition(**STUDY))
    approval.withdraw(tmp_path, study.definition)
    assert reason_of(study.flow) == "it has not approved this study"
    approval.approve(tmp_path, study.definition).write_text("{")
    assert reason_of(study.flow) == "it has not approved this study"


@pytest.mark.parametrize("change", [{"columns": None}, {"asker": None}, {"until": "2001-01-01"}], ids=str)
def test_a_study_with_no_bounds_cannot_be_approved(tmp_path, change):
    with pytest.raises(InputError, match="ask its author"):
        approval.approve(tmp_path, Definition(**STUDY | change))


def pooled_fit(sites):
    rows = trial().query("age > 50")
    return smf.ols("y ~ arm", rows[rows.site.isin(sites)]).fit()


@pytest.mark.slow
def test_deployed_agents_go_by_their_approvals_and_record_the_study(tmp_path):
    tables, file = by_site(trial()), tmp_path / "study.toml"
    file.write_text(tomli_w.dumps(STUDY))
    with Organisations(tmp_path) as organisations:
        organisations.add_asker("rival", "rival.key")
        for name, rows in tables.items():
            organisations.enrol(name)
            rows.to_csv(tmp_path / name / "rows.csv", index=False)
            settings = {"train_data": "rows.csv", "secret_key": "secret.key", "allow": ["study"]}
            (tmp_path / name / "site.toml").write_text(tomli_w.dumps(settings))
        organisations.publish(*tables)
        organisations.start(*tables)

        with organisations.connect() as swarm, organisations.connect("rival.key") as rivals:
            wait_for(lambda: len(swarm.status()["up"]) == len(tables))
            study, east = swarm.study(file), ["approve", file, "--site", tmp_path / "east/site.toml"]
            assert "not approved" in reason_of(study.flow)

            for name in ("north", "south", "west"):
                approval.approve(tmp_path / name / "state", study.definition)
            assert "age > 50" in cli(*east, input="n\n", code=1).stdout
            with pytest.warns(PeerfuseWarning, match="east is not in this analysis: it has not approved"):
                assert_same_fit(study.glm("y ~ arm"), pooled_fit(["north", "south", "west"]))

            cli(*east, input="y\n")
            assert_same_fit(study.glm("y ~ arm"), pooled_fit(tables))
            assert "for this asker" in reason_of(rivals.study(file).flow)

            organisations.kill("west")
            with pytest.warns(PeerfuseWarning, match="west"):
                fit = study.glm("y ~ arm")
            assert fit.contributors == ["east", "north", "south"]
            assert_same_fit(fit, pooled_fit(fit.contributors))

            cli(*east, "--withdraw")
            with pytest.raises(NoQuorum):
                study.flow()

    (record,) = (tmp_path / "east/state").glob("disclosures*.jsonl")
    assert "Does the drug work?; gaussian glm y ~ arm" in record.read_text()


@pytest.mark.slow
async def test_one_table_becomes_sites_and_a_report(tmp_path):
    trial().to_csv(tmp_path / "trial.csv", index=False)
    analysis = {"do": "glm", "formula": "y ~ arm", "by_site": "arm[T.drug]"}
    (tmp_path / "study.toml").write_text(tomli_w.dumps(STUDY | {"analysis": [analysis]}))
    cli("split", "trial.csv", "--by", "site", "--no-models", "-o", "sites", cwd=tmp_path)
    cli("study", "sites/swarm.toml", "study.toml", "-o", "report.json", cwd=tmp_path)

    expected = pooled_fit(by_site(trial()))
    _, fit, effects = json.loads((tmp_path / "report.json").read_text())["analyses"]
    assert [row["estimate"] for row in fit["table"]] == pytest.approx(list(expected.params))
    assert [row["site"] for row in effects["table"]] == ["east", "north", "south", "west"]

    with peerfuse.LocalSwarm(tmp_path / "sites/swarm.toml") as swarm:
        study = await AsyncSwarm(swarm).study(tmp_path / "study.toml")
        fit = await study.glm("y ~ arm")
        assert_same_fit(fit, expected)
        assert (await fit.by_site("arm[T.drug]")).i2 == pytest.approx(effects["i2"])
