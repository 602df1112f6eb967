"""One person is planted with a unique value, category, class, gap or outcome, and must be found in nothing that leaves.

Each test is run on seeded tables. The person may have several rows, at a site that says how to tell people apart.
"""

import contextlib
import importlib
import struct
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from distilling import distil
from helpers import ROOT, InMemory
from sklearn.linear_model import SGDRegressor

from peerfuse import PeerfuseError, Site
from peerfuse._features import with_plugins
from peerfuse.fusion.runtime import encoding
from peerfuse.fusion.runtime.job import NoOptions
from peerfuse.fusion.runtime.packing import pack
from peerfuse.fusion.runtime.plugin_job import job_to_run
from peerfuse.jobs.calibrate.job import CALIBRATE_AT_SITES, CalibrateOptions
from peerfuse.jobs.describe.ask import as_frame
from peerfuse.jobs.describe.job import DESCRIBE, DescribeOptions
from peerfuse.jobs.evaluate.job import EVALUATE_AT_SITE, SCORE, HoldoutOptions, ScoreOptions
from peerfuse.jobs.evaluate.scores import Standard
from peerfuse.jobs.predict.calibration.adjustment import Adjustment
from peerfuse.jobs.train.job import TRAIN_STAGE, TRAIN_START
from peerfuse.jobs.train.stages import Recipe, StageOptions, StartOptions

pytestmark = pytest.mark.filterwarnings("ignore::peerfuse.PeerfuseWarning")
NAME, WORD, DOSE, OUTCOME = "Ada Quill", "leprosy", 87.515625, 187.265625
INPUTS = ["age", "dose", "ward"]
UNIQUE = {
    "value": {"dose": DOSE},
    "category": {"ward": WORD},
    "gap": {"age": np.nan},
    "gap in a category": {"ward": None},
}


@dataclass
class World:
    seed: int

    def __post_init__(self):
        draws = np.random.default_rng(self.seed)
        self.host, self.people = f"s{draws.integers(3)}", int(draws.integers(60, 80))
        self.visits, self.min_count = [(1, 5), (12, 5), (9, 8), (1, 8)][self.seed % 4]

    def table(self, name, part=0, **planted):
        """Everyone's dose is 0. The planted person comes last, and is otherwise of the commonest kind."""
        draws = np.random.default_rng([self.seed, int(name[1]), part])
        age, ward = draws.choice([40.0, 50.0, 60.0], self.people), draws.choice(["east", "west"], self.people)
        table = pd.DataFrame({"id": range(self.people), "age": age, "dose": 0.0, "ward": ward})
        table["y"] = age + draws.normal(size=self.people)
        if name != self.host or not planted:
            return table
        person = {"id": NAME, "age": 50.0, "dose": 0.0, "ward": "east", "y": 50.0} | planted
        return pd.concat([table, pd.DataFrame([person] * self.visits)], ignore_index=True)

    def sites(self, change=lambda table: table, **planted):
        tables = {name: change(self.table(name, **planted)) for name in ("s0", "s1", "s2")}
        return {name: Site(None, train_data=own, person="id", min_count=self.min_count) for name, own in tables.items()}


@pytest.fixture(params=[2, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (0, 1, 3))], ids="seed {}".format)
def world(request):
    return World(request.param)


@pytest.fixture
def ask(monkeypatch):
    """Makes a swarm. Afterwards, no note, outcome or error of any of its jobs may hold what was planted."""
    said, encoded_sum, asking = [], encoding._encoded_sum, InMemory.ask

    def noted(step, *rest):
        said.append(pack(step.note))
        return encoded_sum(step, *rest)

    def answered(swarm, *question):
        try:
            outcome = asking(swarm, *question)
        except PeerfuseError as error:
            said.append(f"{error} {getattr(error, 'missing', '')}".encode())
            raise
        said.append(pack(outcome))
        return outcome

    monkeypatch.setattr(encoding, "_encoded_sum", noted)
    monkeypatch.setattr(InMemory, "ask", answered)
    yield lambda sites, masked=True: InMemory(sites, "y", masked=masked)

    numbers = [struct.pack(form, number) for form in ("<d", ">d", "<f") for number in (DOSE, OUTCOME)]
    for secret in [NAME.encode(), WORD.encode(), b"87.51", b"187.26", *numbers]:
        assert not any(secret in message for message in said), secret


def ill(table):
    return table.assign(y=[y if isinstance(y, str) else "ill" if y > 50 else "well" for y in table.y])


@pytest.mark.parametrize("others", [0.0, np.nan], ids=["all others have 0", "all others have a gap"])
def test_the_survey_is_the_same_whatever_the_person_s_value(world, ask, others):
    def facts(dose):
        return ask(world.sites(lambda table: table.replace({"dose": {0.0: others}}), dose=dose)).facts

    assert facts(DOSE).centres == facts(-3.0).centres
    assert facts(DOSE).scales == facts(-3.0).scales


def test_a_person_s_class_is_not_named_and_the_sites_warnings_name_no_row(world, ask, tmp_path):
    sites = world.sites(ill, y=WORD, age="unreadable")
    sites[world.host].train_data.to_csv(tmp_path / "own.csv", index=False)
    swarm = ask(
        sites | {world.host: replace(sites[world.host], train_data=tmp_path / "own.csv", types={"age": "number"})}
    )
    assert swarm.facts.task.classes == ("ill", "well")
    assert any(f"row {world.people + 1}" in text for text in swarm.sites[world.host].warnings)
    assert [text for text in swarm.survey.warnings if "'age'" in text and "in some rows" in text]
    assert not any(map(str.isdigit, "".join(swarm.survey.warnings).replace(world.host, "")))

    assert set(as_frame(swarm.ask(DESCRIBE, DescribeOptions())).shares["target"]) == {"ill", "well"}
    assert distil(swarm, "linear", use_labels=True).classes_.tolist() == ["ill", "well"]


def test_a_class_that_is_rare_at_each_site_but_not_over_all_is_found(ask):
    tables = [World(0).table("s0").pipe(ill) for _ in range(3)]
    for table in tables:
        table.loc[:1, "y"] = "dead"
    swarm = ask({f"s{number}": Site(None, train_data=table) for number, table in enumerate(tables)})
    assert swarm.facts.task.classes == ("dead", "ill", "well")
    assert not any("dead" in own.classes for own in swarm.survey.profiles.values())


@pytest.mark.parametrize("masked", [False, True])
def test_describe_has_no_figure_or_remainder_that_is_the_person_s(world, ask, masked):
    sites = world.sites(age=np.nan, dose=DOSE, ward=WORD, y=OUTCOME)
    description = ask(sites, masked).ask(DESCRIBE, DescribeOptions())
    table = as_frame(description)
    assert table.loc["dose", ["mean", "std", "95%"]].isna().all()
    assert table.loc["age", ["count", "gaps"]].isna().all()
    assert sum(table.shares["ward"].values()) == pytest.approx(1)
    assert not any(rows % world.min_count for own in description.columns for _, rows in own.levels)
    assert "id" not in table.index


@pytest.mark.parametrize("unique", UNIQUE)
@pytest.mark.parametrize("surrogate", ["glm", "linear"])
def test_a_model_does_not_give_back_the_outcome_of_a_person_with_a_unique_input(world, ask, surrogate, unique):
    assert moved_by_the_person(world, ask, surrogate, UNIQUE[unique]) < 0.4


@pytest.mark.slow
@pytest.mark.parametrize("surrogate", ["kernel", "penalised", "forest"])
def test_nor_does_a_larger_model(ask, surrogate):
    assert moved_by_the_person(World(1), ask, surrogate, {"dose": DOSE, "ward": WORD}) < 0.4


def moved_by_the_person(world, ask, surrogate, planted):
    """How far the model goes towards the person's outcome, at their inputs. With a term of their own, all the way.

    Without those inputs they are one of about 35 people, with up to 12 rows.
    """
    unused = [] if "dose" in planted else ["dose"]
    sites = world.sites(lambda table: table.drop(columns=unused), **planted, y=OUTCOME)
    model = distil(ask(sites), surrogate, use_labels=True)
    left_out = model.info["details"]["row_count"]["left_out"]
    assert world.visits not in left_out.values()
    person = world.table(world.host, **planted).iloc[[-1]][INPUTS]
    return np.nan_to_num(abs(model.predict(person)[0] - 50)) / (OUTCOME - 50)


def test_a_glm_has_no_level_that_gaps_elsewhere_leave_to_one_person(world, ask):
    def with_others(table):
        if (table.id == NAME).any():
            table.loc[: world.min_count, ["ward", "age"]] = "burns", np.nan
        return table.drop(columns="dose")

    model = distil(ask(world.sites(with_others, ward="burns", y=OUTCOME)), "glm", use_labels=True)
    assert list(model.summary().index) == ["intercept", "age", "ward=west"]
    assert "burns" not in str(model.info)


def test_a_glm_refuses_columns_that_differ_for_one_person(ask):
    sites = World(0).sites(lambda table: table.assign(dose=table.age + (table.id == NAME)), y=OUTCOME)
    with pytest.raises(PeerfuseError, match="single out one row"):
        distil(ask(sites), "glm", use_labels=True)


@pytest.mark.parametrize("surrogate", ["glm", "linear"])
def test_an_outcome_that_only_the_person_has_is_in_no_model(world, ask, surrogate):
    sites = world.sites(lambda table: table.assign(y=table.y.where(table.id == NAME, 0.0)), y=OUTCOME)
    with contextlib.suppress(PeerfuseError):
        assert distil(ask(sites), surrogate, use_labels=True).predict(world.table("s0")[INPUTS]) == pytest.approx(0)


def test_training_learns_nothing_from_the_person_s_value(world, ask):
    def trained(dose):
        sites = world.sites(lambda table: table.drop(columns="ward"), dose=dose, y=OUTCOME)
        swarm = ask({name: replace(site, model=SGDRegressor()) for name, site in sites.items()}, masked=False)
        recipe = Recipe(scheme="average", iterations=1)
        started = swarm.ask(TRAIN_START, StartOptions(recipe=recipe))
        options = StageOptions(recipe=recipe, scaling=started.scaling, state=started.state, done={}, iteration=0)
        return pack([started.scaling, swarm.ask(TRAIN_STAGE, options)])

    assert trained(DOSE) == trained(-3.0)


class OnlyThePerson:
    """With NaN for `others`, it answers for nobody else."""

    feature_names_in_ = ("age", "dose")
    others = 0.0

    def predict(self, rows):
        return np.where(rows.dose == 1, 0.0, rows.age + self.others)


def test_no_site_gives_a_score_on_the_person_alone(world, ask):
    def site(name, model):
        holdout = world.table(name, 1, dose=1.0, y=OUTCOME).drop(columns="ward")
        return Site(model, holdout_data=holdout, person="id", min_count=world.min_count)

    others = {name: site(name, OnlyThePerson()) for name in ("s0", "s1", "s2")}
    swarm = ask(others, masked=False)
    swarm.sites[world.host].expert.model.others = np.nan
    options = HoldoutOptions(
        host=world.host, rule="mean", adjustment=Adjustment(), standard=Standard(task=swarm.facts.task)
    )
    assert swarm.ask(EVALUATE_AT_SITE, options).scores is None

    tables = {name: world.table(name, 2)[["age", "y"]] for name in others}
    model = distil(ask({name: Site(None, train_data=own) for name, own in tables.items()}), "glm", use_labels=True)
    assert swarm.ask(SCORE, ScoreOptions(model=model.stored)).sites.keys() == others.keys() - {world.host}


class Triage:
    feature_names_in_, classes_ = ("age",), ("dead", "ill", "well")

    def predict_proba(self, rows):
        chance = (rows.age.to_numpy() - 35) / 30
        return np.column_stack([np.full(len(rows), 0.02), 0.98 * chance, 0.98 * (1 - chance)])


def test_the_person_s_class_has_no_score_or_calibration_of_its_own(world, ask):
    holdouts = {name: ill(world.table(name, y="dead"))[["id", "age", "y"]] for name in ("s0", "s1", "s2")}
    swarm = ask({name: Site(Triage(), holdout_data=own, person="id") for name, own in holdouts.items()})
    options = HoldoutOptions(
        host=world.host, rule="mean", adjustment=Adjustment(), standard=Standard(task=swarm.facts.task)
    )
    values = swarm.ask(EVALUATE_AT_SITE, options).scores.fusion.values
    assert {name for name, value in values.items() if value is None} == {
        "auc",
        "average_precision",
        "balanced_accuracy",
    }

    calibration = swarm.ask(CALIBRATE_AT_SITES, CalibrateOptions(hosts=tuple(holdouts), rule="mean")).calibration
    assert calibration.class_scores["dead"] == ()


@pytest.mark.slow
def test_an_ensemble_has_no_score_on_the_person_alone(ask):
    pytest.importorskip("onnxruntime")
    from peerfuse.agents.simulation.sites import Line
    from peerfuse.jobs.ensemble.job import ENSEMBLE

    alone, many = pd.DataFrame({"x": [-1.0] * 9, "id": NAME, "y": OUTCOME}), pd.DataFrame({"x": -np.arange(9.0)})
    holdouts = {"s0": alone, "s1": many.assign(id=range(9), y=many.x)}
    sites = {name: Site(Line(0), holdout_data=own, person="id", features=["x"]) for name, own in holdouts.items()}
    scores = ask(sites, masked=False).ask(ENSEMBLE, NoOptions()).model.info.details["scores"]
    assert {name: len(given) for name, given in scores.items()} == {"s0": 0, "s1": 2}


def test_a_plug_in_gets_no_column_that_is_the_person_s(world, ask, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples/correlation")
    example = importlib.import_module("peerfuse_correlation")
    job = job_to_run(with_plugins([example.FEATURE]), "correlation")

    def correlate(sites, *columns):
        swarm = ask({name: replace(site, plugins=[example.FEATURE]) for name, site in sites.items()})
        return swarm.ask(job, example.Options(columns=columns))

    correlate(world.sites(dose=DOSE), "age", "y")
    with pytest.raises(PeerfuseError, match="all but a few people"):
        correlate(world.sites(dose=DOSE), "dose", "y")
    with pytest.raises(PeerfuseError, match="people in all"):
        correlate(world.sites(lambda table: table[table.id.isin([0, NAME])], dose=DOSE), "age", "y")


def test_without_masks_a_site_of_a_few_people_takes_no_part(world, ask):
    sites = world.sites(lambda table: table[table.id == NAME] if (table.id == NAME).any() else table, y=OUTCOME)
    assert "only masks would hide" in ask(sites, masked=False).ask(DESCRIBE, DescribeOptions()).absent[world.host]
    assert not ask(sites).ask(DESCRIBE, DescribeOptions()).absent
