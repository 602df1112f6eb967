"""The forest beside XGBoost's own distributed training, each over ten processes on loopback.

    python benchmarks/forest.py [--data-dir DIR]

The table is UCI's protein structures, from DIR/protein.csv or else downloaded. Each site holds one region of the
inputs. Times leave out starting the processes. Bytes are all that the loopback interface carried meanwhile.
"""

import argparse
import multiprocessing
import time
import warnings
from pathlib import Path

import common  # first, as it holds the libraries to one thread
import numpy as np
import pandas as pd
import psutil
from sklearn.cluster import KMeans
from sklearn.preprocessing import QuantileTransformer

import peerfuse
from peerfuse.experiments.data import regression_data

SITES, TARGET = 10, "RMSD"


def skewed_sites(table):
    """For each site, its training rows and its holdout."""
    ranks = QuantileTransformer(random_state=0).fit_transform(table.drop(columns=TARGET))
    regions = KMeans(SITES, n_init=1, random_state=0).fit_predict(ranks)
    parts = [table[regions == region] for region in range(SITES)]
    return [(part[: len(part) * 4 // 5], part[len(part) * 4 // 5 :]) for part in parts]


def loopback_bytes():
    counters = psutil.net_io_counters(pernic=True)
    return (counters.get("lo") or counters["lo0"]).bytes_sent


def measured(call):
    """What it returns, its seconds, and its bytes."""
    before, began = loopback_bytes(), time.perf_counter()
    returned = call()
    return returned, time.perf_counter() - began, loopback_bytes() - before


def by_peerfuse(sites):
    lenders = {
        f"site{number}": peerfuse.Site(None, train_data=train, holdout_data=holdout)
        for number, (train, holdout) in enumerate(sites)
    }
    with peerfuse.LocalSwarm(lenders, target=TARGET, masked=True) as swarm:
        return measured(lambda: swarm.distill(surrogate="forest", use_labels=True))


def xgboost_worker(tracker_args, train, holdout, ready, results):
    import xgboost

    with xgboost.collective.CommunicatorContext(**tracker_args):
        ready.wait()
        taught, checks = (xgboost.DMatrix(part.drop(columns=TARGET), part[TARGET]) for part in (train, holdout))
        settings = {"tree_method": "hist", "eta": 0.1, "nthread": 1}
        booster = xgboost.train(
            settings, taught, 300, evals=[(checks, "holdout")], early_stopping_rounds=20, verbose_eval=False
        )
        if xgboost.collective.get_rank() == 0:
            results.put(booster[: booster.best_iteration + 1].save_raw())


def by_xgboost(sites):
    import xgboost

    tracker = xgboost.RabitTracker(n_workers=SITES, host_ip="127.0.0.1")
    tracker.start()
    context = multiprocessing.get_context("spawn")
    ready, results = context.Barrier(SITES + 1), context.Queue()
    workers = [
        context.Process(target=xgboost_worker, args=(tracker.worker_args(), *site, ready, results), daemon=True)
        for site in sites
    ]
    for worker in workers:
        worker.start()

    ready.wait(300)
    saved, seconds, size = measured(lambda: results.get(timeout=600))
    for worker in workers:
        worker.join()
    tracker.wait_for()
    return xgboost.Booster(model_file=saved), seconds, size


def report(name, predicted, truth, seconds, size):
    common.report(f"{name}: RMSE, in thousandths", 1000 * np.sqrt(np.mean((predicted - truth) ** 2)))
    common.report(f"{name}: time", seconds, "s")
    common.report(f"{name}: bytes", size / 1e6, "MB")


def compare_predicting(model, train, rows):
    import lightgbm

    trees = model.info["details"]["trees"]
    pooled = lightgbm.LGBMRegressor(n_estimators=trees, n_jobs=1, verbose=-1)
    pooled.fit(train.drop(columns=TARGET), train[TARGET])
    for count in (1, 100, len(rows)):
        some = rows[:count]
        calls = {
            "the forest": lambda some=some: model.predict(some),
            "LightGBM": lambda some=some: pooled.predict(some),
        }
        for name, milliseconds in common.medians(calls, 20).items():
            common.report(f"{name} predicts {count:,} rows with {trees} trees", milliseconds, "ms")


def compare_sizes(table):
    """The bytes of a sum are its masked terms on one link, one way."""
    for count in (len(table) // 10, len(table)):
        model, seconds, _ = by_peerfuse(skewed_sites(table[:count]))
        sent = model.info["details"]["sent"]
        common.report(f"the forest on {count:,} rows: time", seconds, "s")
        common.report(f"the forest on {count:,} rows: sums", sent["sums"])
        common.report(f"the forest on {count:,} rows: a sum", sent["bytes"] / sent["sums"] / 2000 / (SITES - 1), "kB")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--only", choices=["xgboost", "sizes"])
    args = parser.parse_args()
    warnings.simplefilter("ignore", peerfuse.PeerfuseWarning)
    try:
        inputs, target = regression_data("protein", args.data_dir)
    except peerfuse.InputError as error:
        print(f"The forest is not measured: {error}")
        return
    table = inputs.assign(**{TARGET: target}).sample(frac=1, random_state=0)

    if args.only != "sizes":
        test, sites = table[:2000], skewed_sites(table[4000:10_000])
        rows = test.drop(columns=TARGET)
        model, *cost = by_peerfuse(sites)
        report("the forest, masked and encrypted", model.predict(rows), test[TARGET], *cost)
        booster, *cost = by_xgboost(sites)
        report("XGBoost, in the clear", booster.inplace_predict(rows), test[TARGET], *cost)
        compare_predicting(model, pd.concat([train for train, _ in sites]), rows)
    if args.only != "xgboost":
        compare_sizes(table)


if __name__ == "__main__":
    main()
