"""`distill --use-labels` on wide tables, smooth targets, texts and images, beside scikit-learn on the pooled rows.

    python benchmarks/surrogates.py [wide] [smooth] [texts] [encoded] [live] [images] [--data-dir DIR]

The tables are made up. The texts are DIR/texts/banking77.csv, with the columns text, intent and split. The images are
DIR/images/cifar10_train.npz and cifar10_test.npz, with the arrays x and y; their encoder needs the extra transformers.
Each site keeps a fifth of its rows as a holdout, and the pooled models learn from the same four fifths.
"""

import argparse
import time
import warnings
from pathlib import Path

import common  # noqa: F401  (it limits the threads before numpy starts them)  # isort: skip
import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LassoCV, LogisticRegression, LogisticRegressionCV, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

import peerfuse
from peerfuse.tables.rows import Rows

TESTED = 2000  # rows
TEXT_ENCODER, IMAGE_ENCODER = "Xenova/all-MiniLM-L6-v2", "microsoft/resnet-18"


def distilled(table, site_of, **settings):
    """The model, the sites' training rows together, and what it took."""
    parts = [own for _, own in table.groupby(site_of)]
    parts = [(own[: len(own) * 4 // 5], own[len(own) * 4 // 5 :]) for own in parts]
    sites = {
        f"site{number}": peerfuse.Site(None, train_data=train, holdout_data=holdout, **settings)
        for number, (train, holdout) in enumerate(parts)
    }
    model, cost = distilled_from(sites)
    return model, pd.concat([train for train, _ in parts]), cost


def distilled_from(sites):
    with peerfuse.LocalSwarm(sites, target="y", masked=True) as swarm:
        began = time.monotonic()
        model = swarm.distill(use_labels=True)
        seconds, sent = time.monotonic() - began, model.info["details"]["sent"]
    cost = f"{sent['sums']} sums, {sent['bytes'] / 1e6 / (len(sites) - 1):.0f} MB a link, {seconds:.0f} s"
    return model, cost


def compare(name, x, y, site_of, rivals):
    table = pd.DataFrame(x).add_prefix("x").assign(y=y)
    test = table[-TESTED:].drop(columns="y")
    model, train, cost = distilled(table[:-TESTED], site_of)
    rivals = [make_pipeline(StandardScaler(), rival).fit(train.drop(columns="y"), train.y) for rival in rivals]
    ours, *theirs = (np.sqrt(np.mean((each.predict(test) - y[-TESTED:]) ** 2)) for each in (model, *rivals))
    print(f"{name}: {ours / min(theirs):.3f} of the best pooled model's RMSE; {cost}", flush=True)


def wide(_):
    draws, rivals = np.random.default_rng(0), [RidgeCV(np.logspace(-6, 4, 31)), LassoCV(eps=0.01)]
    amounts = draws.normal(size=(200 + TESTED, 12))
    bands = np.exp(-(((np.linspace(0, 1, 100) - draws.random((12, 1))) / draws.uniform(0.08, 0.3, (12, 1))) ** 2))
    spectra = amounts * np.geomspace(1, 0.01, 12) @ bands + draws.normal(0, 1e-3, (len(amounts), 100))
    y = amounts[:, :6] @ draws.normal(0, 4, 6) + draws.normal(0, 2, len(amounts))
    compare("spectra, 160 x 100", spectra, y, np.arange(200) % 4, rivals)

    x = draws.normal(size=(750 + TESTED, 500))
    y = x[:, :15] @ draws.normal(size=15) + draws.normal(size=len(x))
    compare("sparse, 600 x 500", x, y, np.arange(750) % 3, rivals)


def planar_arm(angles):
    """How far the tip of an arm of four joints is from a point. The other four columns don't matter."""
    headings = np.cumsum(angles[:, :4], axis=1)
    return np.hypot(np.cos(headings).sum(axis=1) - 1.5, np.sin(headings).sum(axis=1) - 1)


def spatial_arm(angles):
    """The same with eight joints, which turn in three planes."""
    tip = np.zeros((len(angles), 3))
    for joint, angle in enumerate(angles.T):
        tip[:, 0] += 0.3
        plane = [[0, 1], [0, 2], [1, 2]][joint % 3]
        turned = (tip[:, plane] @ [1, 1j]) * np.exp(1j * angle)
        tip[:, plane] = np.column_stack([turned.real, turned.imag])
    return np.linalg.norm(tip - [0.5, 0.5, 0.3], axis=1)


def ridges(x):
    first, second, third = (x @ np.random.default_rng(1).normal(size=(8, 3)) / 2).T
    return np.sin(1.5 * first) + second * third + np.tanh(2 * second - first)


def smooth(_):
    """Each of ten sites has a region of the inputs. The noise is a fifth of the function's spread."""
    draws = np.random.default_rng(0)
    for function in (planar_arm, spatial_arm, ridges):
        x = draws.uniform(-1.4, 1.4, (5000 + TESTED, 8))
        y = function(x) / function(x).std() + draws.normal(0, 0.2, len(x))
        regions = KMeans(10, n_init=1, random_state=0).fit_predict(x[:-TESTED])
        compare(function.__name__, x, y, regions, [SVR(), HistGradientBoostingRegressor()])


def banking(data):
    table = pd.read_csv(data / "texts/banking77.csv").rename(columns={"intent": "y"}).sample(frac=1, random_state=0)
    return (table.loc[table.split == split, ["text", "y"]] for split in ("train", "test"))


def sites_by_class(y, at=3):
    """Each class is at so many of ten sites."""
    codes, classes = pd.factorize(y, sort=True)
    return (codes * 10 // len(classes) + np.random.default_rng(0).integers(0, at, len(y))) % 10


def texts(data):
    own, test = banking(data)
    model, train, cost = distilled(own, sites_by_class(own.y), types={"text": "text"})

    pooled = make_pipeline(TfidfVectorizer(ngram_range=(1, 2), min_df=2), LogisticRegression(C=30))
    theirs = pooled.fit(train.text, train.y).score(test.text, test.y)
    print(f"Banking77: accuracy {model.score(test, test.y):.3f}, and pooled TF-IDF {theirs:.3f}; {cost}")


def encoded(data):
    """The sites have no holdouts."""
    own, test = banking(data)
    parts = own.groupby(sites_by_class(own.y))
    model, cost = distilled_from(
        {f"site{number}": peerfuse.Site(None, train_data=part, encoder=TEXT_ENCODER) for number, part in parts}
    )
    print(f"Banking77 with an encoder: accuracy {model.score(test, test.y):.3f}; {cost}")


def live(data):
    """Each class is known at one site, which has a TF-IDF pipeline. A third of the texts are used."""
    own, test = (table[::3] for table in banking(data))
    parts = own.groupby(sites_by_class(own.y, at=1))
    for encoder, rules in ((None, ["mean", "adaptive", "auto"]), (TEXT_ENCODER, ["auto"])):
        sites = {}
        for number, part in parts:
            train, holdout = part[: len(part) * 4 // 5], part[len(part) * 4 // 5 :]
            model = make_pipeline(TfidfVectorizer(), LogisticRegression(C=30)).fit(train.text, train.y)
            sites[f"site{number}"] = peerfuse.Site(model, train_data=train, holdout_data=holdout, encoder=encoder)
        with peerfuse.LocalSwarm(sites, target="y", masked=True, deadline=600) as swarm:
            for rule in rules:
                right = np.mean(swarm.predict(test[["text"]], rule).prediction == test.y)
                print(f"Banking77, live, rule {rule}, encoder {encoder}: accuracy {right:.3f}", flush=True)


def images(data):
    """The sites have no holdouts. The pooled head's penalty is cross-validated."""
    own, test = (np.load(data / f"images/cifar10_{split}.npz") for split in ("train", "test"))
    x, y, site_of = own["x"], own["y"], sites_by_class(own["y"])
    parts = [(x[site_of == number], y[site_of == number]) for number in range(10)]
    model, cost = distilled_from(
        {
            f"site{number}": peerfuse.Site(None, train_data=part, encoder=IMAGE_ENCODER)
            for number, part in enumerate(parts)
        }
    )
    vectors, tested = (model.opened_encoder().vectors(Rows.of(each)) for each in (x, test["x"]))
    theirs = LogisticRegressionCV(Cs=np.logspace(0, 3, 7), max_iter=300).fit(vectors, y).score(tested, test["y"])
    print(f"CIFAR-10: accuracy {model.score(test['x'], test['y']):.3f}, and a pooled head {theirs:.3f}; {cost}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (wide, smooth, texts, encoded, live, images)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    parser.add_argument("--data-dir", type=Path)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in args.parts or (parts if args.data_dir else ["wide", "smooth"]):
        parts[name](args.data_dir)
