"""Models in a real MLServer, which lists neither their inputs nor their outputs, against the same models at home."""

import contextlib
import json
import subprocess

import joblib
import numpy as np
import pandas as pd
import pytest
import urllib3
from gateways import ROWS, SERVING_ENV, needs_serving_env, outcome, patients, pipeline
from helpers import free_port, wait_for
from sklearn.linear_model import LinearRegression, LogisticRegression

import peerfuse
from peerfuse.experts.site import Site, load_site
from peerfuse.tables.rows import Rows

pytestmark = [pytest.mark.slow, needs_serving_env]
TRAIN, DAYS = patients(150, 0)
NUMBERS = TRAIN[["age", "dose"]].to_numpy()
MODELS = {
    "days": pipeline(LinearRegression()).fit(TRAIN, DAYS),
    "outcome": pipeline(LogisticRegression(max_iter=1000)).fit(TRAIN, outcome(DAYS)),
    "named": LinearRegression().fit(TRAIN[["age", "dose"]], DAYS),
    "codes": LogisticRegression(max_iter=1000).fit(NUMBERS, np.digitize(DAYS, [8, 11]) + 1),
}


@pytest.fixture(scope="module")
def mlserver(tmp_path_factory):
    """The address of its models, and its process."""
    folder = tmp_path_factory.mktemp("mlserver")
    for name, model in MODELS.items():
        (folder / name).mkdir()
        joblib.dump(model, folder / name / "model.joblib")
        settings = {"name": name, "implementation": "mlserver_sklearn.SKLearnModel", "parameters": {"uri": "."}}
        (folder / name / "model-settings.json").write_text(json.dumps(settings))
    ports = {name: free_port() for name in ("http_port", "grpc_port", "metrics_port")}
    (folder / "settings.json").write_text(json.dumps({"host": "127.0.0.1", "parallel_workers": 0, **ports}))
    url = f"http://127.0.0.1:{ports['http_port']}/v2/models"

    def is_ready():
        with contextlib.suppress(urllib3.exceptions.HTTPError):
            return all(urllib3.request("GET", f"{url}/{name}/ready", retries=False).status == 200 for name in MODELS)

    with subprocess.Popen([SERVING_ENV / "bin/mlserver", "start", "."], cwd=folder) as process:
        try:
            wait_for(is_ready)
            yield url, process
        finally:
            process.kill()


def test_it_votes_as_at_home_with_words_and_gaps(mlserver):
    url, _ = mlserver
    data = TRAIN.assign(y=outcome(DAYS))
    expert = load_site("far", Site(f"{url}/outcome", train_data=data), "y").expert
    assert expert.classes == ("acute", "home", "stay")
    at_home = MODELS["outcome"].predict_proba(ROWS.fillna(np.nan))
    np.testing.assert_allclose(expert.vote(Rows.of(ROWS)).values, at_home, 1e-12)
    for place in range(len(ROWS)):
        np.testing.assert_allclose(expert.vote(Rows.of(ROWS[place : place + 1])).values[0], at_home[place], 1e-12)


def test_settings_can_stand_in_for_data(mlserver):
    url, _ = mlserver
    site = Site(f"{url}/days", features=list(TRAIN), categories={"ward": ["red", "green", "blå"]})
    vote = load_site("far", site).expert.vote(Rows.of(ROWS))
    np.testing.assert_allclose(vote.values[:, 0], MODELS["days"].predict(ROWS.fillna(np.nan)), 1e-12)


def test_columns_in_another_order_than_the_models_do_not_pass_silently(mlserver):
    url, _ = mlserver
    assert not load_site("far", Site(f"{url}/named", features=["age", "dose"])).warnings
    (warning,) = load_site("far", Site(f"{url}/named", features=["dose", "age"])).warnings
    assert "order is assumed" in warning


def test_classes_that_are_numbers_are_not_taken_for_a_regression(mlserver):
    url, _ = mlserver
    expert = load_site("far", Site(f"{url}/codes", train_data=(NUMBERS, MODELS["codes"].predict(NUMBERS)))).expert
    assert expert.classes == ("1", "2", "3")
    np.testing.assert_allclose(expert.vote(Rows.of(NUMBERS)).values, MODELS["codes"].predict_proba(NUMBERS), 1e-12)


def test_a_swarm_gives_the_same_answers_and_outlives_the_server(mlserver):
    url, process = mlserver
    others = {f"s{seed}": pipeline(LinearRegression()).fit(*patients(150, seed)) for seed in (1, 2)}
    votes = [model.predict(ROWS.fillna(np.nan)) for model in (*others.values(), MODELS["days"])]
    holdout = pd.concat(patients(50, 9), axis=1).rename(columns={0: "y"})
    sites = {name: Site(model, holdout_data=holdout) for name, model in (others | {"far": f"{url}/days"}).items()}

    with peerfuse.LocalSwarm(sites, target="y", quorum=2) as swarm:
        np.testing.assert_allclose(swarm.predict(ROWS, "mean").prediction, np.mean(votes, axis=0), 1e-9)
        process.kill()
        process.wait()
        result = swarm.predict(ROWS, "mean")
    np.testing.assert_allclose(result.prediction, np.mean(votes[:2], axis=0), 1e-9)
    assert "can't be reached" in result.missing["far"]
