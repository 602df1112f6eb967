"""Which job, models and data made an answer, from the sites to the gateway; and a calibration that they outdate."""

import json
import os
import signal

import numpy as np
import pandas as pd
import pytest
from gateways import ROWS, SITES, patients, records, serving, swarm_up, write_swarm
from helpers import cli, wait_for
from sklearn.linear_model import BayesianRidge

from peerfuse import LocalSwarm, PeerfuseWarning, Site
from peerfuse.experts.data.fingerprint import data_fingerprint
from peerfuse.experts.site_data import Labelled
from peerfuse.tables.rows import Rows

IN_MONTHS = ROWS.assign(age=[61, 35, 48 * 12, 70])


def fingerprint(table):
    return data_fingerprint(Labelled(Rows.of(table.drop(columns="days")), table.days.to_numpy()))


def labelled(count, seed):
    rows, days = patients(count, seed)
    return rows.assign(days=days)


def test_a_table_s_fingerprint_follows_its_cells_and_not_their_order():
    table = labelled(50, 0)
    assert fingerprint(table.sample(frac=1, random_state=0)) == fingerprint(table)
    swapped = table.assign(dose=np.roll(table.dose, 1))
    others = [table[1:], swapped, table.replace("red", "rod"), table.assign(days=table.days + 1e-9)]
    assert len({fingerprint(each) for each in [table, *others]}) == 5


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("provenance")
    path, _ = write_swarm(folder, BayesianRidge, settings='target = "days"')
    text = path.read_text().replace("[agents.east]", '[agents.east]\nmodel_version = "2026-11"')
    for seed, name in enumerate(SITES):
        labelled(100, 10 + seed).to_csv(folder / f"{name}.csv", index=False)
        text = text.replace(f"[agents.{name}]", f'[agents.{name}]\nholdout_data = "{name}.csv"')
    path.write_text(text)
    with swarm_up(path) as swarm:
        yield folder, swarm


def test_a_result_names_each_voter_s_model_and_its_unfamiliar_rows(running):
    _, swarm = running
    sites = swarm.status()["sites"]
    swarm.nan_model("west")
    with pytest.warns(PeerfuseWarning, match="1 of 4 rows are unfamiliar.* age"):
        result = swarm.predict(IN_MONTHS)
    swarm.heal()
    assert result.models == {
        "east": {"fingerprint": sites["east"]["fingerprint"], "model_version": "2026-11"},
        "north": {"fingerprint": sites["north"]["fingerprint"], "model_version": None},
    }
    assert result.unfamiliar.tolist() == [False, False, True, False]
    assert set(result.status) == {"ok"}
    assert result.job != swarm.predict(ROWS).job


@pytest.mark.slow
def test_the_command_and_the_gateway_tell_the_same_and_see_a_calibration_go_stale(running):
    folder, swarm = running
    IN_MONTHS.to_csv(folder / "rows.csv", index=False)
    done = cli("predict", "swarm.toml", "rows.csv", "--details", "-o", "out.csv", "--json", cwd=folder)
    written = pd.read_csv(folder / "out.csv", dtype={"job": str})
    assert written.unfamiliar.tolist() == [False, False, True, False]
    assert set(written.job) == {json.loads(done.stdout)["job"]}

    swarm.calibrate(labelled(100, 20)).save(calibration := folder / "calibration.json")
    with serving(folder / "swarm.toml", "--calibration", calibration, "--access-log", folder / "log") as gateway:
        answer = gateway.post("/predict", {"rows": records(IN_MONTHS)}).json()
        assert answer["unfamiliar"] == [False, False, True, False]
        assert answer["models"] == swarm.predict(ROWS).models
        assert json.loads((folder / "log").read_text())["job"] == answer["job"]
        assert gateway.metric("unfamiliar_rows_total") == 1
        assert gateway.metric("calibration_stale") == 0

        labelled(100, 30).to_csv(folder / "north.csv", index=False)
        os.kill(swarm.pids["north"], signal.SIGHUP)
        wait_for(lambda: gateway.metric("calibration_stale"))
    with pytest.warns(PeerfuseWarning, match="the data of site north has changed since the calibration"):
        swarm.predict(ROWS, calibration=calibration)


@pytest.mark.slow
def test_a_site_under_a_budget_alone_tells_no_fingerprint(tmp_path):
    pytest.importorskip("opendp")
    site = Site(None, train_data=labelled(50, 0), privacy_budget=1, state_dir=tmp_path)
    with LocalSwarm({"a": site}, target="days") as swarm:
        told = swarm.status()["sites"]["a"]
    assert (told["fingerprint"], told["data_fingerprint"]) == (None, None)
