"""The private forest over ten agent processes, beside InterpretML's DP-EBM on the pooled rows.

    python benchmarks/privacy.py [--data-dir DIR] [--plot FILE.png]

DIR has adult.csv and power_plant.csv. Four fifths of the rows are dealt to the sites, afresh in each run. Both
contenders are given the same ranges and categories, which stand in for public knowledge.
"""

import argparse
import tempfile
import warnings
from pathlib import Path

import common  # noqa: F401  # first, as it holds the libraries to one thread
import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score, root_mean_squared_error

import peerfuse

SITES, DELTA = 10, 1e-6
EPSILONS = (0.25, 0.5, 1, 2, 4)
TABLES = {"adult": ("income", "AUC"), "power_plant": ("PE", "RMSE")}


def public_values(column):
    if pd.api.types.is_numeric_dtype(column):
        return [float(column.min()), float(column.max())]
    return sorted(column.unique())


def by_peerfuse(train, target, public, epsilon):
    columns = {name: values for name, values in public.items() if name != target}
    of_target = {"classes" if isinstance(public[target][0], str) else "target_range": public[target]}
    with tempfile.TemporaryDirectory() as state:
        sites = {
            f"site{number}": peerfuse.Site(
                None, train_data=train[number::SITES], privacy_budget=epsilon, state_dir=state
            )
            for number in range(SITES)
        }
        with peerfuse.LocalSwarm(sites, target=target, columns=columns, **of_target) as swarm:
            return swarm.distill(use_labels=True, epsilon=epsilon, delta=DELTA)


def by_ebm(train, target, public, epsilon):
    from interpret.privacy import DPExplainableBoostingClassifier, DPExplainableBoostingRegressor

    rows = train.drop(columns=target)
    ranges = {place: tuple(public[name]) for place, name in enumerate(rows) if not isinstance(public[name][0], str)}
    kinds = ["continuous" if place in ranges else "nominal" for place in range(rows.shape[1])]
    settings = {"epsilon": epsilon, "delta": DELTA, "privacy_bounds": ranges, "feature_types": kinds, "n_jobs": 1}
    if isinstance(public[target][0], str):
        return DPExplainableBoostingClassifier(**settings).fit(rows, train[target])
    low, high = public[target]
    return DPExplainableBoostingRegressor(**settings, privacy_target_min=low, privacy_target_max=high).fit(
        rows, train[target]
    )


def score(model, test, target, measure):
    rows = test.drop(columns=target)
    if measure == "AUC":
        return roc_auc_score(test[target] == model.classes_[1], model.predict_proba(rows)[:, 1])
    return root_mean_squared_error(test[target], model.predict(rows))


def measure_all(folder, epsilons, runs):
    for name, (target, measure) in TABLES.items():
        table = pd.read_csv(folder / f"{name}.csv")
        public = {column: public_values(table[column]) for column in table}
        for epsilon in epsilons:
            for contender, fit in {"peerfuse, ten sites": by_peerfuse, "DP-EBM, pooled": by_ebm}.items():
                scores = []
                for run in range(runs):
                    train = table.sample(frac=0.8, random_state=run)
                    scores.append(score(fit(train, target, public, epsilon), table.drop(train.index), target, measure))
                spread = f"from {min(scores):.3f} to {max(scores):.3f}"
                print(
                    f"{name}, epsilon {epsilon:g}, {contender}: {measure} {np.mean(scores):.3f}, {spread}", flush=True
                )
                yield from ((name, contender, epsilon, each) for each in scores)


def plot(scores, path):
    from matplotlib.figure import Figure

    figure = Figure((8, 3), layout="constrained")
    for axes, (name, of_table) in zip(figure.subplots(1, len(TABLES)), scores.groupby("table"), strict=True):
        for contender, own in of_table.groupby("contender", sort=False):
            by_epsilon = own.groupby("epsilon").score
            axes.plot(by_epsilon.mean(), marker="o", label=contender)
            axes.fill_between(by_epsilon.min().index, by_epsilon.min(), by_epsilon.max(), alpha=0.2)
        axes.set(title=name.replace("_", " "), xlabel="ε", ylabel=TABLES[name][1], xscale="log")
        axes.set_xticks(EPSILONS, map(str, EPSILONS))
        axes.minorticks_off()
    axes.legend()
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--plot", type=Path, help="Measure at each of several epsilons, not only at 1.")
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()
    if args.data_dir is None:
        print("The private forest is not measured: give --data-dir.")
        return
    warnings.simplefilter("ignore")
    scores = list(measure_all(args.data_dir, EPSILONS if args.plot else [1], args.runs))
    if args.plot:
        plot(pd.DataFrame(scores, columns=["table", "contender", "epsilon", "score"]), args.plot)


if __name__ == "__main__":
    main()
