"""Accuracy against pooling the data. `python benchmarks/accuracy.py DATA_DIR [NAME...]`.

DATA_DIR holds the tables named in TABLES. default_rule.py compares the rules on more workloads.
Each table's first 10,000 shuffled rows go through `peerfuse split` with ten sites, evenly and skewed.
"""

import sys
import tempfile
import time
import warnings
from dataclasses import replace
from pathlib import Path

import common  # noqa: F401  (it limits the threads before numpy starts them)  # isort: skip
import joblib
import numpy as np
import pandas as pd
from sklearn.base import clone

import peerfuse
from peerfuse.launcher.local.split import split_table
from peerfuse.tables.files.read import read_table

TABLES = {"protein": "RMSD", "aimpeak": "speed", "power_plant": "PE", "letter": "letter"}


def error(predicted, y):
    return np.sqrt(np.mean((predicted - y) ** 2)) if y.dtype.kind in "fi" else np.mean(predicted != y)


def measure(folder, x, y, labelled, pooled):
    """Errors over the pooled model's, the share that 90% intervals cover, and the longest time to distil."""
    line, covers, regression = {}, {}, y.dtype.kind in "fi"

    def add(name, frame):
        line[name] = error(frame.prediction.to_numpy(), y) / pooled
        if regression:
            covers[f"{name} covers"] = np.mean((frame.lower <= y) & (y <= frame.upper))

    with peerfuse.LocalSwarm(folder / "swarm.toml") as swarm:
        line["average"] = error(swarm.predict(x, "mean").prediction, y) / pooled
        add("default", swarm.predict(x).to_frame())
        add("calibrated", swarm.predict(x, calibration=swarm.calibrate(labelled)).to_frame())
        for name, use_labels in (("distill", False), ("with labels", True)):
            began = time.monotonic()
            model = swarm.distill(use_labels=use_labels)
            covers["distill s"] = max(covers.get("distill s", 0), time.monotonic() - began)
            add(name, model.to_frame(x))
        liars = ["site3", "site7"]
        for name in liars:
            swarm.nan_model(name)
        honest = error(swarm.predict(x).prediction, y)
        for name in liars:
            swarm.wrong_model(name)
        result = swarm.predict(x, "robust")
        line |= {"robust / honest": error(result.prediction, y) / honest, "names them": result.outliers == liars}
    return line | covers


def workload(table, target, skewed):
    with tempfile.TemporaryDirectory() as scratch:
        sample = replace(table, frame=table.frame.sample(frac=1, random_state=0).head(10_000))
        split_table(sample, target, folder := Path(scratch), 10, skewed, None, 0)
        test, train = pd.read_csv(folder / "labelled.csv"), pd.concat(map(pd.read_csv, folder.glob("*/train.csv")))
        x, y, models = (
            test.drop(columns=target),
            test[target].to_numpy(),
            [joblib.load(folder / f"site{i}/model.joblib") for i in range(10)],
        )
        pooled = min(error(clone(m).fit(train.drop(columns=target), train[target]).predict(x), y) for m in models[:4])
        best = min(error(model.predict(x), y) for model in models) / pooled
        return {"best site": best} | measure(folder, x, y, folder / "calibration.csv", pooled)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    data, names, lines = Path(sys.argv[1]), sys.argv[2:] or TABLES, {}
    for name in names:
        for kind in ("even", "skewed"):
            lines[f"{name}, {kind}"] = workload(read_table(data / f"{name}.csv"), TABLES[name], kind == "skewed")
    print(pd.DataFrame.from_dict(lines, orient="index").round(3).to_string())
