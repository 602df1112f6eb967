"""What `distill` with epsilon learns, what it takes as public, and how it goes as a user runs it."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from helpers import FORMATS, InMemory, cli
from privately import COLUMNS, ILL, STAY, Asking, budgeted, dealt, grown, patients, public_of, seed_the_noise

import peerfuse
from peerfuse import InputError, LocalSwarm, NoQuorum, PeerfuseWarning, Site
from peerfuse.experts.site import load_site
from peerfuse.jobs.distill.private.boost import ROUNDS
from peerfuse.jobs.distill.private.public import Knowledge, settle_public
from peerfuse.jobs.distill.private.rows import read_examples
from peerfuse.tables.rows import Rows

pytest.importorskip("opendp")
TRAIN, TEST = patients(6000), patients(1000, 1)


@pytest.fixture
def grow(monkeypatch, tmp_path):
    seed_the_noise(monkeypatch)

    def grow(known, table=TRAIN, sites=3, lose=None):
        """`lose` is a job's number, and the site that is gone from then on."""
        swarm = InMemory(budgeted(dealt(table, sites), tmp_path), known.target, masked=True)
        return grown(Asking(swarm, lambda job: lose and job == lose[0] and swarm.sites.pop(lose[1])), known)

    return grow


def test_it_learns_the_true_chances_and_exports_them(grow, tmp_path):
    model = grow(ILL)
    chances = model.predict_proba(TEST)[:, 1]
    assert np.abs(chances - TEST.risk).mean() < 0.07 and model.summary().index[-1] == "dose"

    runtime = pytest.importorskip("onnxruntime")
    model.export(tmp_path / "m.onnx")
    session = runtime.InferenceSession(tmp_path / "m.onnx")
    inputs = {name: TEST[[name]].to_numpy(object if name == "ward" else float) for name in COLUMNS}
    np.testing.assert_allclose(session.run(["probabilities"], inputs)[0][:, 1], chances, atol=1e-5)
    assert json.loads(session.get_modelmeta().custom_metadata_map["privacy"]) == model.info["privacy"]


def test_it_learns_a_number_and_its_spread_within_loose_ranges(grow):
    known = STAY._replace(columns=COLUMNS | {"age": [0, 500]}, target_range=(0, 365))
    mean, std = grow(known).predict(TEST, return_std=True)
    errors = np.abs(mean - TEST.stay)
    assert np.sqrt(np.mean(errors**2)) < 0.3 * TEST.stay.std() and 0.8 < np.mean(errors < 1.645 * std) < 0.99


def test_it_learns_several_classes_and_from_gaps(grow):
    def graded(table):
        gaps = table.dose > 8
        grade = np.where(gaps, 0, np.where(table.age > 55, 1, 2))
        return table.assign(dose=table.dose.mask(gaps), grade=grade)

    model = grow(Knowledge(COLUMNS, "grade", ("0", "1", "2")), graded(TRAIN))
    assert model.score(graded(TEST), graded(TEST).grade) > 0.95


def test_it_says_when_the_labels_are_not_the_classes(grow):
    with pytest.warns(PeerfuseWarning, match="few rows of the classes ill; check"):
        grow(ILL._replace(classes=("no", "ill")))


def test_a_forest_that_loses_its_quorum_late_is_kept(grow):
    model = grow(ILL, lose=(31, "s2"))
    assert model.info["details"]["trees"] == 30 * 8
    assert list(model.info["details"]["left_out"]) == [f"its last {ROUNDS - 30} of {ROUNDS} rounds"]


def test_one_that_loses_it_early_is_not(grow):
    with pytest.raises(NoQuorum):
        grow(ILL, lose=(3, "s2"))


def test_a_site_s_own_names_labels_and_gaps_are_read_as_the_swarm_s(tmp_path):
    (tmp_path / "own.csv").write_text("Alter;Ward;dose;ill\n61,5;NORTH ;-9;1\n20;west;2,5;0\n-9;east;1;2\n")
    settings = {"rename": {"Alter": "age"}, "labels": {1: "yes", 0: "no"}, "na_values": {"dose": [-9]}}
    site = load_site("a", Site(None, train_data=tmp_path / "own.csv", privacy_budget=1, **settings), "ill")
    public = public_of(ILL)

    bins, targets, _ = read_examples(site.lent, public)
    meant = pd.DataFrame({"age": [61.5, 20], "ward": ["north", "unlisted"], "dose": [np.nan, 2.5]})
    np.testing.assert_array_equal(bins.T, public.binner(Rows.of(meant)))
    assert targets.tolist() == [1, 0]


def test_probes_say_what_the_columns_hold_unless_the_swarm_file_does():
    probes = TEST.drop(columns=["risk", "stay"]).assign(
        note=[f"note {number}" for number in range(len(TEST))], seen=pd.date_range("2024-01-01", periods=len(TEST))
    )
    listed = {"Dose": [0, 50], "bed": [1, 2, 3], "smokes": [True, False], "born": ["1900-01-01", "2030-01-01"]}
    public, unused = settle_public(Knowledge(listed, "ill"), Rows.of(probes), 0)

    kinds = {column.name: column.levels or column.kind for column in public.binner.columns}
    assert kinds == {
        "age": "number",
        "ward": ("east", "north", "south"),
        "Dose": "number",
        "seen": "time",
        "bed": ("1", "2", "3"),
        "smokes": "number",
        "born": "time",
    }
    assert public.classes == ("no", "yes") and list(unused) == ["the column note"]
    assert next(each for each in public.binner.features if each.column == 2).cuts[-1] > 49

    public, _ = settle_public(Knowledge({}, "stay", target_range=(0, np.inf)), Rows.of(TEST), 0)
    assert public.target_range == (0, TEST.stay.max())


@pytest.mark.parametrize(
    ("known", "probes", "said"),
    [
        (ILL._replace(columns={}), None, r"list each under \[columns\]"),
        (ILL._replace(classes=None), None, "set `classes`"),
        (STAY._replace(target_range=(0, np.inf)), None, "two finite ends"),
        (Knowledge({}, "y"), pd.DataFrame({"x": range(9), "y": [0, 1, 2] * 3}), "set `classes`"),
        (ILL._replace(columns={"age": [120, 0]}), None, "the lower first"),
        (ILL._replace(columns={"age": [0, np.inf]}), None, "two finite ends"),
        (ILL._replace(columns={"age": []}), None, "must give age a range"),
        (ILL._replace(columns={"sex": ["male", "Male"]}), None, "each once"),
        (ILL._replace(columns={f"x{n}": [0, 1] for n in range(1501)}), None, "over the limit"),
        (ILL._replace(classes=tuple(map(str, range(101)))), None, "the limit for a private model is 100"),
    ],
)
def test_what_is_not_public_is_asked_for(known, probes, said):
    with pytest.raises(InputError, match=said):
        settle_public(known, None if probes is None else Rows.of(probes), 0)


def test_a_private_model_of_version_3_predicts_as_it_did():
    model, expected = (
        peerfuse.load(FORMATS / "3/private.npz"),
        pd.read_csv(FORMATS / "3/expected.csv"),
    )
    np.testing.assert_allclose(model.predict_proba(expected)[:, 1], expected.private, 1e-5)
    assert model.info["privacy"]["epsilon"] == 1 and model.info["privacy"]["delta"] == 1e-6
    assert peerfuse.load(FORMATS / "2/blend.npz").info["privacy"] is None


@pytest.mark.slow
def test_real_agents_go_on_after_a_death_and_refuse_once_they_have_spent_all(tmp_path):
    sites, probes = budgeted(dealt(TRAIN, 4), tmp_path, 2.0), TEST[list(COLUMNS)]
    with LocalSwarm(sites, target="ill", classes=["no", "yes"]) as swarm:
        for wrong, said in [
            ({"epsilon": 1}, "set use_labels"),
            ({"use_labels": True, "epsilon": float("nan")}, "`epsilon` is from"),
            ({"use_labels": True, "epsilon": 1, "delta": 0}, "`delta` is from"),
            ({"use_labels": True, "epsilon": 1, "surrogate": "glm"}, "leave out `surrogate`"),
            ({"use_labels": True, "delta": 1e-6}, "set `epsilon` too"),
        ]:
            with pytest.raises(InputError, match=said):
                swarm.distill(probes, **wrong)
        with pytest.raises(NoQuorum, match="has no column 'height'"):
            swarm.distill(probes.assign(height=probes.age), use_labels=True, epsilon=1)
        with pytest.raises(NoQuorum, match="doesn't allow"):
            swarm.predict(probes)

        def kill_at_a_sum(done, _):
            if done == 5:
                swarm.kill("s3", step=3)

        with pytest.warns(PeerfuseWarning, match="site s3 in some rounds"):
            model = swarm.distill(probes, use_labels=True, epsilon=1, progress=kill_at_a_sum)
        assert np.abs(model.predict_proba(TEST)[:, 1] - TEST.risk).mean() < 0.15
        assert model.info["details"]["trees"] == (ROUNDS - 1) * 8 and list(model.missing) == ["s3"]

        swarm.restart("s3")
        with ThreadPoolExecutor() as threads:
            both = [threads.submit(swarm.distill, probes, use_labels=True, epsilon=1) for _ in range(2)]
        (refusal,) = filter(None, (each.exception() for each in both))
        assert refusal.missing == dict.fromkeys(sites, "its privacy budget of 2 is spent, and this run costs 1")


@pytest.mark.slow
def test_the_command_spends_a_budget_that_lasts(tmp_path):
    lines = ['target = "stay"', "target_range = [0, 100]", "[columns]"]
    lines += [f"{name} = {json.dumps(values)}" for name, values in COLUMNS.items()]
    for name, table in zip("abc", dealt(TRAIN), strict=True):
        table.to_csv(tmp_path / f"{name}.csv", index=False)
        lines += [f"[agents.{name}]", f'train_data = "{name}.csv"', "privacy_budget = 1.5"]
    (tmp_path / "swarm.toml").write_text("\n".join(lines))

    command = "distill", tmp_path / "swarm.toml", "-o", tmp_path / "m.npz", "--use-labels", "--epsilon", 1
    assert "Private at epsilon 1 and delta 1e-07" in cli(*command, "--delta", 1e-7).stdout
    assert peerfuse.load(tmp_path / "m.npz").score(TEST, TEST.stay) > 0.8
    assert "has only 0.5" in cli(*command, code=3).stderr
