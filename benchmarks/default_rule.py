"""The default rule against `support` and the plain average. `python benchmarks/default_rule.py DATA_DIR [PART...]`.

DATA_DIR holds the tables named in TABLES, and heart/ with the four hospitals' processed files from UCI. The parts are
tables, easy, hospitals, rare, counts and label_sets. But for the last, the swarms run in memory, which gives the same
numbers as real agents.
"""

import sys
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path

import common  # noqa: F401  (it limits the threads before numpy starts them)  # isort: skip
import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor, RandomForestClassifier
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.metrics import average_precision_score, log_loss
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from peerfuse import LocalSwarm
from peerfuse.agents.simulation.in_memory import InMemorySwarm
from peerfuse.experts.site import Site, load_site
from peerfuse.jobs.predict.job import PREDICT
from peerfuse.jobs.predict.options import PredictOptions
from peerfuse.launcher.local.split import split_table
from peerfuse.tables.files.read import read_table
from peerfuse.tables.rows import Rows

TABLES = {
    "protein": "RMSD",
    "aimpeak": "speed",
    "power_plant": "PE",
    "letter": "letter",
    "winequality-white": "quality",
    "adult": "income",
}
RULES = {"default": "auto", "support": "support", "average": "mean"}
HEART = "age sex cp trestbps chol fbs restecg thalach exang oldpeak slope ca thal y"


def swarm_of(sites, target="y", **settings):
    return InMemorySwarm({name: load_site(name, site, target) for name, site in sites.items()}, **settings)


def ask(swarm, rows, rule):
    return swarm.ask(PREDICT, PredictOptions(rows=Rows.of(rows), rule=rule)).said


def fitted(model, table, target="y"):
    """A site that keeps a quarter of its rows as its holdout."""
    train, holdout = np.split(np.arange(len(table)), [len(table) * 3 // 4])
    model.fit(table.iloc[train].drop(columns=target), table[target].iloc[train])
    return Site(model, train_data=table.iloc[train], holdout_data=table.iloc[holdout])


def errors(sites, test, target="y"):
    """Each rule's RMSE or error rate."""
    swarm, y, line = swarm_of(sites, target), test[target].to_numpy(), {}
    for name, rule in RULES.items():
        said = ask(swarm, test.drop(columns=target), rule)
        line[name] = swarm.facts.task.as_error(said.losses(swarm.facts.task.encode(y)).mean())
    return line


def split_errors(data, name, skewed, **more_sites):
    """Of the ten sites that `peerfuse split` makes of 10,000 rows."""
    table = read_table(data / f"{name}.csv")
    table = replace(table, frame=table.frame.sample(frac=1, random_state=0).head(10_000))
    with tempfile.TemporaryDirectory() as scratch:
        split_table(table, TABLES[name], Path(scratch), 10, skewed, None, 0)
        sites = {
            own.name: Site(own / "model.joblib", train_data=own / "train.csv", holdout_data=own / "holdout.csv")
            for own in Path(scratch).glob("site*")
        }
        return errors(sites | more_sites, pd.read_csv(Path(scratch, "labelled.csv")), TABLES[name])


def with_ratio(lines):
    frame = pd.DataFrame.from_dict(lines, orient="index")
    return frame.assign(over_the_better=frame.default / frame[["support", "average"]].min(axis=1))


def tables(data):
    kinds = ("even", "skewed")
    return with_ratio({(name, kind): split_errors(data, name, kind == "skewed") for name in TABLES for kind in kinds})


def easy(data):
    """Letter, with an eleventh site that knows only A and W, and never errs on them."""
    unused = pd.read_csv(data / "letter.csv").sample(frac=1, random_state=0)[10_000:]
    site = fitted(RandomForestClassifier(50, random_state=0), unused[unused.letter.isin(["A", "W"])], "letter")
    return with_ratio({kind: split_errors(data, "letter", kind == "skewed", easy=site) for kind in ("even", "skewed")})


def encoder():
    words = OneHotEncoder(handle_unknown="ignore", sparse_output=False), make_column_selector(dtype_exclude="number")
    return make_column_transformer(words, remainder=StandardScaler())


def logistic(**options):
    return make_pipeline(encoder(), LogisticRegression(max_iter=500, **options))


def hospitals(data):
    """A logistic regression at each; a third of every hospital's patients are held out; 20 splits."""
    patients = {}
    for path in sorted(data.glob("heart/processed.*.data")):
        table = pd.read_csv(path, names=HEART.split(), na_values="?").drop(columns=["slope", "ca", "thal"]).dropna()
        patients[path.stem] = table.assign(y=(table.y > 0).astype(int))

    def fit(table):
        return (logistic() if table.y.nunique() > 1 else DummyClassifier()).fit(table.drop(columns="y"), table.y)

    lines = []
    for seed in range(20):
        parts = {name: train_test_split(own, test_size=1 / 3, random_state=seed) for name, own in patients.items()}
        train, test = (pd.concat(part[which] for part in parts.values()) for which in (0, 1))
        sites = {name: Site(fit(own), train_data=own) for name, (own, _) in parts.items()}
        alone = np.mean([site.model.score(test.drop(columns="y"), test.y) for site in sites.values()])
        pooled = fit(train).score(test.drop(columns="y"), test.y)
        lines.append(errors(sites, test) | {"mean site": 1 - alone, "pooled": 1 - pooled})
    return with_ratio({"hospitals": pd.DataFrame(lines).mean()})


def adult(data):
    table = pd.read_csv(data / "adult.csv").drop(columns=["fnlwgt", "education"])
    return table.drop(columns="income").assign(y=table.income.str.contains(">").astype(int))


def rare(data):
    """Adult, thinned until 1 in 30 earns much, at five sites by age. Two train with class weights. Five seeds."""
    table = adult(data)
    return pd.concat({"words": rare_scores(table), "one-hot": rare_scores(pd.get_dummies(table, dtype=float))})


def boosted(**options):
    trees = HistGradientBoostingClassifier(max_leaf_nodes=6, learning_rate=0.05, early_stopping=False, **options)
    return make_pipeline(encoder(), trees)


def rare_sites(table, seed):
    """The sites, the rows that none of them has, and the site that each row would belong to."""
    draws = np.random.default_rng(seed)
    kept = table[(table.y == 0) | (draws.random(len(table)) < 0.11)].sample(frac=1, random_state=seed)
    home = pd.qcut(kept.age + draws.normal(0, 20, len(kept)), 5, labels=False)
    models = [boosted(), logistic(), logistic(class_weight="balanced"), boosted(class_weight="balanced"), boosted()]
    sites = {f"s{index}": fitted(model, kept[home == index][:1600]) for index, model in enumerate(models)}
    return sites, pd.concat(kept[home == index][1600:4000] for index in range(5)), home


def label_sets(data):
    """The share of the rare class that 90% label sets hold, after `calibrate` on 2,000 rows or at the sites."""
    lines = []
    for seed in range(5):
        sites, unseen, _ = rare_sites(adult(data), seed)
        labelled = unseen.sample(2000, random_state=seed)
        cases = unseen.drop(labelled.index).query("y == 1").drop(columns="y")
        with LocalSwarm(sites, target="y") as swarm:
            learned = {"on rows": swarm.calibrate(labelled), "at the sites": swarm.calibrate()}
            sets = {way: swarm.predict(cases, calibration=own).label_sets for way, own in learned.items()}
        lines.append({way: np.mean([1 in labels for labels in own]) for way, own in sets.items()})
    return pd.DataFrame(lines)


def rare_scores(table):
    lines = []
    for seed in range(5):
        sites, test, home = rare_sites(table, seed)
        models = [site.model for site in sites.values()]
        x, swarm = test.drop(columns="y"), swarm_of(sites)
        train = pd.concat(site.train_data for site in sites.values())
        said = {name: ask(swarm, x, rule).proba[:, 1] for name, rule in RULES.items()}
        said["own model"] = np.concatenate(
            [model.predict_proba(x[home[x.index] == index])[:, 1] for index, model in enumerate(models)]
        )
        said["pooled"] = boosted(max_iter=150).fit(train.drop(columns="y"), train.y).predict_proba(x)[:, 1]
        for name, chance in said.items():
            scores = log_loss(test.y, chance), average_precision_score(test.y, chance), chance.mean() / test.y.mean()
            lines.append((name, *scores))
    columns = ["way", "log loss", "average precision", "mean over the true rate"]
    return pd.DataFrame(lines, columns=columns).groupby("way", sort=False).mean()


def counts(_):
    """Poisson counts at six sites. The share that 90% intervals hold, in each quarter of the predictions."""

    def visits(seed, count):
        draws = np.random.default_rng(seed)
        table = pd.DataFrame(draws.normal(size=(count, 3)), columns=["a", "b", "c"])
        return table.assign(y=draws.poisson(np.exp(1.5 + table.a + table.b / 3)))

    models = [PoissonRegressor(alpha=0), HistGradientBoostingRegressor(loss="poisson", max_iter=60)]
    models += [HistGradientBoostingRegressor(max_iter=60)]
    sites = {f"s{seed}": fitted(clone(models[seed % 3]), visits(seed, 800)) for seed in range(6)}
    swarm, test, lines = swarm_of(sites, target_range=(0, np.inf)), visits(9, 4000), {}
    for name, rule in RULES.items():
        said = ask(swarm, test.drop(columns="y"), rule)
        held = test.y.between(said.lower, said.upper).groupby(pd.qcut(said.mean, 4, labels=False)).mean()
        lines[name] = {**held, "lowest end": said.lower.min()}
    return pd.DataFrame.from_dict(lines, orient="index")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in (tables, easy, hospitals, rare, counts, label_sets):
        if part.__name__ in sys.argv[2:] or not sys.argv[2:]:
            print(part(Path(sys.argv[1])).round(3).to_string(), end="\n\n", flush=True)
