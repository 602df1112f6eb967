"""Each of several targets is fused as it would be alone, at the cost of one."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import InMemory
from scipy.special import expit
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.multioutput import ClassifierChain, MultiOutputClassifier
from soils import INPUTS, LABELS, METALS, alone, samples, soil_sites

from peerfuse import InputError, Site
from peerfuse.agents.config.settings import SwarmFile, check_settings
from peerfuse.experts.site import load_site
from peerfuse.fusion.runtime import in_memory
from peerfuse.jobs.predict.several.job import PREDICT_SEVERAL, SeveralOptions
from peerfuse.tables.rows import Rows

ROWS, TABLE = samples(8, 9)[INPUTS], samples(60, 1)


def together(swarm, targets, rule="auto"):
    options = SeveralOptions(rows=Rows.of(ROWS), coverage=0.9, rules=dict.fromkeys(targets, (rule, None)))
    return swarm.ask(PREDICT_SEVERAL, options).by_target


def assert_as_alone(sites, targets, masked, rules):
    swarm = InMemory(sites, targets, masked=masked)
    singles = {target: InMemory(alone(sites, targets, target), target, masked=masked) for target in targets}
    for rule in rules:
        for target, fusion in together(swarm, targets, rule).items():
            expected = singles[target].predict(ROWS, rule=rule)
            assert fusion.abstentions == expected["abstentions"]
            for name, values in vars(fusion.said).items():
                np.testing.assert_allclose(values, expected[name], 1e-9)


@pytest.mark.parametrize(
    ("model", "targets", "masked"),
    [
        ("ridge", METALS, False),
        ("ridge", METALS, True),
        ("forest", LABELS, True),
        ("one against the rest", LABELS, False),
    ],
)
def test_each_target_is_fused_as_it_would_be_alone(model, targets, masked):
    assert_as_alone(soil_sites(model, targets), targets, masked, ["auto", "mean", "gpoe"] + ["robust"] * (not masked))


def test_a_gap_in_one_target_costs_the_others_no_row():
    sites = soil_sites("ridge", METALS)
    sites["s0"].holdout_data.loc[:25, "zinc"] = np.nan
    assert_as_alone(sites, METALS, False, ["auto"])


def test_a_site_with_one_target_in_another_unit_still_votes_on_the_others():
    sites = soil_sites("ridge", METALS)
    train, holdout = (data.assign(zinc=data.zinc * 1e6) for data in (sites["s0"].train_data, sites["s0"].holdout_data))
    sites["s3"] = Site(Ridge().fit(train[INPUTS], train[METALS]), train_data=train, holdout_data=holdout)
    fusions = together(InMemory(sites, METALS), METALS)
    assert {target: list(own.abstentions) for target, own in fusions.items()} == {"lead": [], "zinc": ["s3"], "tin": []}


def test_it_takes_the_sums_and_the_calls_of_one_target(monkeypatch):
    sites = soil_sites("ridge", METALS)
    swarm, single = InMemory(sites, METALS, masked=True), InMemory(alone(sites, METALS, "tin"), "tin", masked=True)
    seen, totals, predict = [], in_memory._totals, Ridge.predict
    monkeypatch.setattr(in_memory, "_totals", lambda *args: seen.append("sum") or totals(*args))
    monkeypatch.setattr(Ridge, "predict", lambda *args: seen.append("call") or predict(*args))

    single.predict(ROWS)
    of_one = seen.copy()
    together(swarm, METALS)
    assert seen == of_one * 2


def test_a_job_for_one_target_is_refused_and_takes_no_first_one():
    with pytest.raises(InputError, match="the swarm has several"):
        InMemory(soil_sites("ridge", METALS), METALS).predict(ROWS)


def test_a_policy_that_is_narrowed_for_an_asker_holds_for_each_target():
    site = load_site("a", soil_sites("ridge", METALS)["s0"], METALS)
    assert replace(site, allow=frozenset({"predict"})).about("tin").allow == {"predict"}


def test_each_target_has_its_own_spread_from_a_gaussian_model():
    model = GaussianProcessRegressor(alpha=0.1, normalize_y=True, optimizer=None).fit(TABLE[INPUTS], TABLE[METALS])
    vote = load_site("a", Site(model), METALS).about("zinc").expert.vote(Rows.of(ROWS))
    np.testing.assert_allclose(vote.values.T, np.array(model.predict(ROWS, return_std=True))[:, :, 1])


@pytest.mark.parametrize("targets", [TABLE[METALS].to_numpy(), TABLE[METALS[::-1]]])
def test_the_targets_of_a_pair_go_by_name_or_else_in_order(targets):
    site = load_site("a", Site(None, train_data=(TABLE[INPUTS], targets)), METALS)
    np.testing.assert_array_equal(site.about("tin").train.y, TABLE.tin)


def test_no_target_is_an_input_of_another_at_a_site_with_no_model():
    site = load_site("a", Site(None, train_data=TABLE[INPUTS + METALS]), METALS)
    assert site.about("zinc").train.rows.names == ("a", "b")
    assert set(site.table.rows.names) == {*INPUTS, *METALS}


@pytest.fixture
def graph(tmp_path):
    """One linear layer, whose second output is a − b."""
    onnx = pytest.importorskip("onnx")
    helper, floats = onnx.helper, onnx.TensorProto.FLOAT
    weights = helper.make_tensor("w", floats, [2, 3], [0, 1, 0, 0, -1, 1])
    given, out = (helper.make_tensor_value_info(name, floats, [None, width]) for name, width in (("x", 2), ("y", 3)))
    layer = helper.make_graph([helper.make_node("MatMul", ["x", "w"], ["y"])], "layer", [given], [out], [weights])
    onnx.save(helper.make_model(layer, ir_version=8, opset_imports=[helper.make_opsetid("", 13)]), tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


@pytest.mark.parametrize(("output", "column", "squash"), [("number", 0, np.asarray), ("logits", 1, expit)])
def test_a_graph_s_outputs_mean_what_the_site_says(graph, output, column, squash):
    site = load_site("a", Site(graph, features=INPUTS, output=output), LABELS).about("wet")
    np.testing.assert_allclose(site.expert.vote(Rows.of(ROWS)).values[:, column], squash(ROWS.a - ROWS.b), 1e-5)


def test_a_graph_s_outputs_are_not_guessed_at(graph):
    with pytest.raises(InputError, match="set `output`"):
        load_site("a", Site(graph, features=INPUTS), LABELS)


@pytest.mark.parametrize("kind", [ClassifierChain, MultiOutputClassifier, "XGBClassifier"])
def test_a_multilabel_classifier_votes_its_own_probability(kind):
    model = (
        kind(LogisticRegression()) if callable(kind) else getattr(pytest.importorskip("xgboost"), kind)(n_estimators=3)
    )
    proba = model.fit(TABLE[INPUTS], TABLE[LABELS]).predict_proba(ROWS)
    vote = load_site("a", Site(model, train_data=TABLE), LABELS).about("wet").expert.vote(Rows.of(ROWS))
    np.testing.assert_allclose(vote.values[:, 1], proba[1][:, 1] if isinstance(proba, list) else proba[:, 1], 1e-6)


@pytest.mark.parametrize(
    ("model", "targets", "complaint"),
    [
        (Ridge().fit(TABLE[INPUTS], TABLE[METALS[:2]]), METALS, "2 outputs a row, but `target` lists 3"),
        (LogisticRegression().fit(TABLE[INPUTS], TABLE.acid + TABLE.wet), LABELS, "1 output a row, but `target` lists"),
        (Ridge().fit(TABLE[INPUTS], TABLE[METALS]), "lead", "several targets in `target`"),
    ],
)
def test_a_model_with_other_outputs_than_the_targets_is_refused(model, targets, complaint):
    with pytest.raises(InputError, match=complaint):
        load_site("a", Site(model, train_data=TABLE), targets)


def test_a_model_whose_outputs_are_in_another_order_is_warned_of():
    model = Ridge().fit(TABLE[INPUTS], TABLE[["tin", "zinc", "lead"]])
    (warning,) = InMemory({"a": Site(model, train_data=TABLE)}, ["tin", "lead", "zinc"]).survey.warnings[-1:]
    assert "no better than a constant" in warning
    assert warning.endswith("(for lead, zinc)")


@pytest.mark.parametrize(("target", "complaint"), [([], "a list of 1 to"), (["Cd", "cd"], "a column twice")])
def test_a_list_of_targets_that_makes_no_sense_is_refused(target, complaint):
    with pytest.raises(InputError, match=complaint):
        check_settings(SwarmFile, {"target": target, "agents": {"a": {}}}, "swarm.toml")
