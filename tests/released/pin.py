"""Stores a pickle of each public object and a sample of each format: `python tests/released/pin.py VERSION`.

Run it once for each release, on that release's code. It uses the public surface alone. What it stores never changes.
"""

import gzip
import json
import pickle
import shutil
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import BayesianRidge, LinearRegression, LogisticRegression, SGDRegressor

import peerfuse

COLUMNS = ["a", "b", "c"]


def table(count, seed, classes=False):
    draws = np.random.default_rng(seed)
    frame = pd.DataFrame(draws.uniform(-3, 3, (count, 3)), columns=COLUMNS)
    y = frame.a + frame.b**2 / 4 + draws.normal(size=count)
    return frame.assign(y=np.where(y > 1, "ill", "well") if classes else y)


ROWS = table(3, 9)[COLUMNS]


def shown(thing):
    """What a program would read from it, as plain data."""
    if hasattr(thing, "for_reading"):
        return {"title": thing.about.title, "figures": json.loads(thing.table.to_json())}
    if hasattr(thing, "verdict"):
        return {"verdict": thing.verdict, "scores": json.loads(thing.to_frame().to_json())}
    if isinstance(thing, peerfuse.Result):
        return {"rows": json.loads(thing.to_frame().to_json()), "voters": thing.contributors, "sent": thing.bytes}
    if hasattr(thing, "contributors"):
        return json.loads(thing.to_frame(ROWS).to_json())
    if hasattr(thing, "threshold"):
        return {"rule": thing.rule, "weights": thing.weighting.weights, "threshold": thing.threshold(0.8)}
    if isinstance(thing, peerfuse.Site):
        return {"model": thing.model, "allow": list(thing.allow)}
    if isinstance(thing, peerfuse.PeerfuseError):
        return {"text": str(thing), "missing": getattr(thing, "missing", None)}
    return {"class": type(thing).__name__}  # its agents are gone


def sites(make, classes=False):
    data = {f"s{seed}": table(120, seed, classes) for seed in range(3)}
    return {
        name: peerfuse.Site(make(own[40:]), train_data=own[40:], holdout_data=own[:40], state_dir=".")
        for name, own in data.items()
    }


def answers(task, model):
    classes = task == "classes"
    labelled = table(60, 7, classes)
    with peerfuse.LocalSwarm(sites(lambda own: model().fit(own[COLUMNS], own.y), classes), target="y") as swarm:
        calibration = swarm.calibrate(labelled)
        distilled = swarm.distill(surrogate="glm", use_labels=True)
        made = {
            "result": swarm.predict(ROWS),
            "calibrated result": swarm.predict(ROWS, calibration=calibration),
            "calibration": calibration,
            "evaluation": swarm.evaluate(labelled),
            "evaluation at the sites": swarm.evaluate(),
            "live estimator": swarm.as_estimator(calibration=calibration),
            "swarm": swarm,
            "glm": distilled,
        }
        made["evaluation by group"] = swarm.evaluate(labelled.assign(side=labelled.a > 0), by="side")
        made["robust result with a gap"] = swarm.predict(ROWS.assign(a=[1, np.nan, 2]), "robust")
        assert made["result"].diameter and made["result"].status.size  # what it has cached is pickled too
        if classes:
            made["result at a threshold"] = swarm.predict(ROWS, threshold=0.2, positive="ill")
        else:
            made["server"] = swarm.ensemble("s0")
            made["cigar's result"] = swarm.predict(ROWS, "poe", solver="cigar", iterations=3)
        return {f"{task}: {name}": pickle.dumps(thing) for name, thing in made.items()}


def trained():
    with peerfuse.LocalSwarm(sites(lambda _: SGDRegressor()), target="y") as swarm:
        model = swarm.train("average", iterations=2, checkpoint="checkpoint.npz")
    model.save("trained.npz")
    return {"trained": pickle.dumps(model)}


def studied():
    def patients(seed):
        own, draws = table(150, seed), np.random.default_rng(seed)
        return own.assign(arm=draws.choice(["new", "old"], 150), days=np.exp(own.y / 3), died=draws.integers(0, 2, 150))

    trial = {f"s{seed}": peerfuse.Site(None, train_data=patients(seed)) for seed in range(3)}
    with peerfuse.LocalSwarm(trial) as swarm:
        study = swarm.study(where="c > -2")
        fit = study.glm("y ~ arm + a")
        made = {
            "flow": study.flow(),
            "table 1": study.describe(by="arm", columns=["a", "b"]),
            "glm": fit,
            "summary": fit.summary(),
            "by site": fit.by_site("a"),
            "cox": study.cox("arm + a", time="days", event="died"),
            "curves": study.kaplan_meier("days", "died", by="arm"),
            "incidence": study.cumulative_incidence("days", "died"),
            "propensity": study.propensity("arm ~ a", positive="new"),
            "validation": study.validate("y ~ a"),
        }
    return {f"study: {name}": pickle.dumps(thing) for name, thing in made.items()}


def several_targets():
    def site(seed):
        own = table(120, seed).assign(z=lambda rows: rows.y - rows.c)
        model = LinearRegression().fit(own[40:][COLUMNS], own[40:][["y", "z"]])
        return peerfuse.Site(model, train_data=own[40:], holdout_data=own[:40])

    with peerfuse.LocalSwarm({f"s{seed}": site(seed) for seed in range(3)}, target=["y", "z"]) as swarm:
        made = {"result": swarm.predict(ROWS), "model": swarm.distill(surrogate="penalised", use_labels=True)}
    return {f"several targets: {name}": pickle.dumps(thing) for name, thing in made.items()}


def joined():
    table(60, 0).to_csv("north.csv", index=False)
    members = [
        "--name north --address 127.0.0.1:7401 --train-data north.csv --target y --allow describe",
        "--name app --asker",
    ]
    for options in members:
        subprocess.run([sys.executable, "-P", "-m", "peerfuse", "join", "swarm.toml", *options.split()], check=True)
    for name in ("north", "app"):  # git leaves out files that end in .key
        Path(f"{name}.key").rename(f"{name}-key.toml")
    site = Path("north.toml")
    site.write_text(site.read_text().replace("north.key", "north-key.toml"))
    return {"deployed swarm": pickle.dumps(peerfuse.connect("swarm.toml", "app-key.toml"))}


def main(version):
    folder = Path(__file__).absolute().parent / "formats" / f"release-{version}"
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):  # some pickles hold the paths of their files
        pickles = answers("numbers", BayesianRidge) | answers("classes", LogisticRegression) | trained() | joined()
        pickles |= studied() | several_targets()
        pickles["site"] = pickle.dumps(peerfuse.Site("model.skops", allow=["predict"]))
        pickles["error"] = pickle.dumps(peerfuse.NoQuorum("too few", {"s0": "it is down"}))
        Path("pickles.gz").write_bytes(gzip.compress(pickle.dumps(pickles), mtime=0))
        expected = {name: shown(pickle.loads(data)) for name, data in pickles.items()}
        Path("expected.json").write_text(json.dumps(expected, indent=1) + "\n")
        shutil.copytree(scratch, folder)


if __name__ == "__main__":
    main(sys.argv[1])
