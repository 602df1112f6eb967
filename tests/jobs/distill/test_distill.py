import io
import json
import pickle
import shutil
import zipfile

import numpy as np
import pandas as pd
import pytest
from distilling import forest_sites
from helpers import Gaussian, InMemory, OnlyDensity, cli, gaussians, regression_table, some_rows
from scipy import optimize, stats
from sklearn.base import is_classifier, is_regressor
from sklearn.datasets import load_diabetes, load_digits
from sklearn.linear_model import BayesianRidge, LogisticRegression, Ridge

import peerfuse
from peerfuse import InputError, LocalSwarm, Site
from peerfuse.client.estimator import as_estimator
from peerfuse.fusion.runtime.in_memory import run_alone
from peerfuse.fusion.runtime.steps import query
from peerfuse.jobs.distill import theory
from peerfuse.jobs.distill.kernel import imitation
from peerfuse.jobs.distill.kernel import job as distill
from peerfuse.tables.rows import Rows

TEST = regression_table(1000, 1)


def distilled(swarm, probes=None, **options):
    job = distill.KernelOptions(rows=None if probes is None else Rows.of(probes), **options)
    return as_estimator(swarm.ask(distill.DISTILL, job).model)


def error(model):
    return np.sqrt(np.mean((model.predict(TEST) - TEST.y) ** 2))


@pytest.fixture(scope="module")
def sites():
    return forest_sites(skewed=True, count=5)


@pytest.mark.parametrize("surrogate", ["kernel", "neural"])
def test_a_surrogate_is_as_good_as_the_swarm_with_honest_intervals(sites, surrogate):
    swarm = InMemory(sites, "y", masked=True)
    model, live = distilled(swarm, surrogate=surrogate), swarm.predict(TEST)["mean"]
    assert error(model) < 1.05 * np.sqrt(np.mean((live - TEST.y) ** 2))
    frame = model.to_frame(TEST)
    assert 0.85 < np.mean((frame.lower < TEST.y) & (TEST.y < frame.upper)) < 0.97 and frame["std"].nunique() > 100
    assert 3 * model.info["details"]["features"] <= 5 * 240


def test_with_labels_it_is_the_model_of_the_pooled_data(sites):
    model = distilled(InMemory(sites, "y", masked=True), surrogate="linear", use_labels=True)
    pooled = pd.concat([site.train_data for site in sites.values()])
    x = pooled.drop(columns="y")
    central = Ridge(model.info["details"]["ridge"]).fit((x - x.mean()) / x.std(ddof=0), pooled.y)
    np.testing.assert_allclose(model.predict(x), central.predict((x - x.mean()) / x.std(ddof=0)), atol=1e-7)


def test_probes_carry_the_fusion_and_need_no_masks(sites):
    assert error(distilled(InMemory(sites, "y"), regression_table(1500, 2).drop(columns="y"))) < 0.75


def test_absurd_numbers_spoil_no_model_and_get_no_prediction(sites):
    probes = regression_table(1500, 2).drop(columns="y")
    probes.loc[0, "a"] = 1e200
    model = distilled(InMemory(sites, "y"), probes)
    assert error(model) < 0.75
    assert np.isnan(model.predict(probes[:3].assign(b=[0, np.inf, np.nan]))).tolist() == [True, True, False]


def test_few_rows_get_narrower_text_patterns():
    def site(seed):
        data = regression_table(40, seed).assign(town=["Ely", "York"] * 20, job=["cook"] * 20 + ["clerk"] * 20)
        return Site(Gaussian(seed), train_data=data)

    assert distilled(InMemory({f"s{i}": site(i) for i in range(3)}, "y", masked=True)).info["details"]["features"] == 40


def test_the_sites_own_rows_need_masks_permission_and_enough_company(sites):
    with pytest.raises(InputError, match="masked = true"):
        distilled(InMemory(sites, "y"))
    with pytest.raises(InputError, match="give probes"):
        distilled(InMemory(sites, "y", masked=True), solver="colbi")
    few = {name: Site(site.model, train_data=site.train_data[:2]) for name, site in sites.items()}
    with pytest.raises(InputError, match="too few to hide"):
        distilled(InMemory(few, "y", masked=True))
    shy = {
        name: Site(site.model, train_data=site.train_data, allow=["predict", "distill"]) for name, site in sites.items()
    }
    with pytest.raises(InputError, match="allow use_labels"):
        distilled(InMemory(shy, "y", masked=True), use_labels=True)


def test_text_and_gaps_are_learned_and_no_category_is_stored(tmp_path):
    class Rule:
        classes_ = ("no", "yes")

        def predict_proba(self, rows):
            yes = ((rows.town == "Ely") | rows.a.isna()).to_numpy(float)
            return np.column_stack([1 - yes, yes])

    def table(seed):
        draws = np.random.default_rng(seed)
        return pd.DataFrame(
            {
                "a": np.where(draws.random(200) < 0.2, np.nan, draws.random(200)),
                "town": draws.choice(["Ely", "Hull", "York"], 200),
            }
        )

    model = distilled(InMemory({f"s{i}": Site(Rule(), train_data=table(i)) for i in range(3)}, masked=True))
    assert (
        is_classifier(model)
        and model.score(table(9), np.where(Rule().predict_proba(table(9))[:, 1], "yes", "no")) > 0.99
    )
    assert "Ely" not in model.stored.info.model_dump_json()


def test_imitation_from_queries_alone_recovers_the_closed_form():
    x, expert = some_rows(80), OnlyDensity(3)
    phi = np.column_stack([np.ones(80), x])
    mean, std = expert._inner.predict(x, return_std=True)
    mean = mean + x[:, 1] ** 2  # so that the surrogate can't be exact, and the weights matter

    def log_density(y):
        return query(lambda: stats.norm.logpdf(y, mean[:, None], std[:, None]))

    def kl(theta):
        variance = np.exp(phi @ theta[3:])
        return np.sum((variance + (phi @ theta[:3] - mean) ** 2) / std**2 - np.log(variance))

    best = optimize.minimize(kl, np.zeros(6)).x
    np.testing.assert_allclose(np.concatenate(imitation.imitate_gaussian(phi, phi, mean, std, 1e-9)), best, atol=1e-5)
    found = run_alone(imitation.imitate_density(phi, phi, log_density, (np.zeros(3), np.zeros(3)), 1e-9, 0))
    np.testing.assert_allclose(np.concatenate(found), best, atol=1e-4)


def test_density_experts_distil_to_the_same_model_as_their_gaussian_twins():
    options, x = {"surrogate": "linear", "solver": "colbi"}, some_rows(60)
    hidden, plain = (distilled(InMemory(models), x, **options) for models in (gaussians(3, OnlyDensity), gaussians(3)))
    np.testing.assert_allclose(hidden.predict(x), plain.predict(x), atol=0.01)


@pytest.mark.slow
def test_the_published_iteration_brings_real_agents_to_the_one_sum_solution():
    x, y = load_diabetes(return_X_y=True)
    models, probes = {f"s{i}": BayesianRidge().fit(x[i:300:5], y[i:300:5]) for i in range(5)}, x[300:]
    with LocalSwarm(models, topology="line") as swarm:
        model, one_sum = (
            swarm.distill(probes, surrogate="linear", solver="colbi"),
            swarm.distill(probes, surrogate="linear"),
        )
    trace, details = np.array(list(model.trace.values())), model.info["details"]
    assert trace[:, 0].std(axis=0).max() > 0.05 and np.abs(trace[:, -1] - one_sum.stored.arrays["weights"]).max() < 1e-3
    assert details["gap_to_one_sum"] < 1e-3 and details["queries_after_imitation"] == 0


def test_theorem_1_holds_on_digits_where_it_says_something():
    x, y = load_digits(return_X_y=True)
    models = {f"s{i}": LogisticRegression(C=0.01, max_iter=500).fit(x[i:600:3], y[i:600:3]) for i in range(3)}
    model = distilled(InMemory(models), x[600:1500], surrogate="linear", solver="colbi")
    for own in model.info["details"]["theory"].values():
        assert not own["vacuous"] and own["with_margin_disagreeing"] <= own["bound"] < 0.5 and own["agreement"] > 0.95
    average = np.mean([own.predict_proba(x[1500:]) for own in models.values()], axis=0)
    assert model.score(x[1500:], average.argmax(axis=1)) > 0.95


def test_the_theory_s_formulas():
    q, p = np.array([[0.7, 0.2, 0.1]]), np.array([[0.5, 0.3, 0.2]])
    assert theory.robustness(q, p) == pytest.approx([0.1])
    assert theory.divergence(q, p) == pytest.approx(stats.entropy(q, p, base=2, axis=1))
    assert theory.sample_size(1, 0.1, 0.05) == 185
    assert theory.disagreement_bound(0.5, 0.01, 0.005) == pytest.approx(0.16 * np.log(2))


@pytest.mark.slow
def test_killing_an_agent_part_way_gives_the_survivors_model(sites):
    with LocalSwarm(sites, target="y") as swarm:
        swarm.kill("s1", step=8)
        model = swarm.distill(surrogate="kernel")
    assert model.contributors == ["s0", "s2", "s3", "s4"] and list(model.missing) == ["s1"]
    survivors = distilled(InMemory({name: sites[name] for name in model.contributors}, "y", masked=True))
    np.testing.assert_allclose(model.predict(TEST), survivors.predict(TEST), atol=1e-5)


@pytest.mark.slow
def test_the_file_outlives_the_swarm_and_damage_is_explained(trial_swarm, tmp_path):
    folder, path = shutil.copytree(trial_swarm, tmp_path / "swarm"), tmp_path / "m.npz"
    assert "Fidelity" in cli("distill", folder / "swarm.toml", "-o", path).stdout
    at_sites = json.loads(cli("evaluate", path, "--at-sites", folder / "swarm.toml", "--json").stdout)["sites"]
    assert len(at_sites) == 5 and all(
        site["tuned_it"] and site["model"] < 2 * site["own"] for site in at_sites.values()
    )
    shutil.rmtree(folder)
    model, labelled = peerfuse.load(path), pd.read_csv(trial_swarm / "labelled.csv")
    out = pd.read_csv(io.StringIO(cli("predict", path, trial_swarm / "rows.csv").stdout))
    np.testing.assert_allclose(
        [out.prediction, out["std"]], pickle.loads(pickle.dumps(model)).predict(labelled, return_std=True)
    )
    summary = json.loads(
        cli("evaluate", path, trial_swarm / "labelled.csv", "--json", "--report", tmp_path / "r.html").stdout
    )
    assert is_regressor(model) and summary["fusion"]["error"] == pytest.approx(
        np.sqrt(np.mean((out.prediction - labelled.y) ** 2))
    )
    of_the_kernel, of_the_forest = {"projection", "offset", "weights"}, {"splits", "sizes", "leaves"}
    assert set(np.load(path, allow_pickle=False)) == {"info", "spread", *of_the_kernel, *of_the_forest}

    whole = path.read_bytes()
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(swapped := io.BytesIO(), "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read("offset.npy" if name == "weights.npy" else name))
    for data in (b"", whole[:-40], whole[:900] + bytes(8) + whole[908:], swapped.getvalue()):
        path.write_bytes(data)
        with pytest.raises(InputError, match="damaged"):
            peerfuse.load(path)
    assert "damaged" in cli("predict", path, trial_swarm / "rows.csv", code=2).stderr
