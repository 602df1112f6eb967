"""Making a trial swarm from one table: what a group of sites would hold, if each had a part of it."""

import warnings
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
import tomli_w
from sklearn import ensemble
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import BayesianRidge, LogisticRegression
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from peerfuse._types import Array
from peerfuse.agents.config.settings import SETTINGS_VERSION
from peerfuse.errors import InputError, warn
from peerfuse.launcher.local.centres import homes_by
from peerfuse.tables.files.read import Table
from peerfuse.tables.files.write import write_table
from peerfuse.tables.names import label, typed_labels


def write_swarm_folder(
    out: Path, target: str | None, sites: dict[str, tuple[Any, Any, Any]], tables: dict[str, pd.DataFrame]
) -> None:
    """`sites` maps a name to a model, its training rows and its holdout, each of which may be None."""
    agents: dict[str, dict[str, str]] = {}
    for name, (model, train, holdout) in sites.items():
        (out / name).mkdir(parents=True)
        agents[name] = {}
        if model is not None:
            joblib.dump(model, out / name / "model.joblib")
            agents[name]["model"] = f"{name}/model.joblib"
        for kind, frame in (("train", train), ("holdout", holdout)):
            if frame is not None:
                write_table(frame, out / name / f"{kind}.csv")
                agents[name][f"{kind}_data"] = f"{name}/{kind}.csv"
    for name, frame in tables.items():
        write_table(frame, out / f"{name}.csv")
    settings = {"version": SETTINGS_VERSION, **({"target": target} if target else {}), "agents": agents}
    (out / "swarm.toml").write_text(tomli_w.dumps(settings), "utf-8")


def require_empty(out: Path) -> None:
    if out.is_file() or (out.exists() and any(out.iterdir())):
        raise InputError(f"{out} is not empty; choose another folder with -o")


MIN_ROWS_EACH, MAX_ROWS = 10, 200_000
MOST_CLASSES = 20  # a whole-number target with more values than this is taken for a quantity


def lend_rows(
    table: Table, target: str | None, out: Path, sites: int, skewed: bool, seed: int, by: str | None = None
) -> dict[str, Any]:
    """Sites with no models, which between them have every row."""
    if by:
        homes = homes_by(table, by)
    elif len(table.frame) < sites:
        raise InputError(f"{table.source} has too few rows for {sites} sites; lower --sites")
    else:
        frame = table.frame.sample(frac=1, random_state=seed)
        homes = _numbered(frame, _assign(frame, pd.Series(), sites, skewed, "regression", seed), sites)
    parts = _as_spelled(table).groupby(homes, observed=True)
    made = {str(name): (None, own, None) for name, own in parts}
    write_swarm_folder(out, target and table.column(target), made, {})
    return {"task": None, "sites": {name: {"model": None, "rows": len(own)} for name, (_, own, _) in made.items()}}


def _numbered(frame: pd.DataFrame, places: Array, sites: int) -> pd.Series:
    """Each row's site, as `homes_by` gives it."""
    return pd.Series(pd.Categorical.from_codes(places, [f"site{index}" for index in range(sites)]), frame.index)


def split_table(
    table: Table, target: str, out: Path, sites: int, skewed: bool, task: str | None, seed: int, by: str | None = None
) -> dict[str, Any]:
    target, homes = table.column(target), homes_by(table, by) if by else None
    if by and table.column(by) == target:
        raise InputError(f"--by and --target are both {target}, so each site would see one value of it")
    frame = table.frame if by is None or homes is None else table.frame.loc[homes.index].drop(columns=table.column(by))
    frame = frame.dropna(subset=[target]).sample(frac=1, random_state=seed).head(MAX_ROWS)
    frame = frame.astype({name: float if kind.kind in "fiub" else object for name, kind in frame.dtypes.items()})
    y, numeric = frame[target], frame[target].dtype.kind == "f"
    task = task or (
        "regression" if numeric and (y.nunique() > MOST_CLASSES or (y % 1 != 0).any()) else "classification"
    )
    if task not in ("regression", "classification") or (task == "regression" and not numeric):
        raise InputError(
            f"--task is regression, for a target of numbers, or classification; {target} can't be used for {task}"
        )
    if task == "classification":
        labels = typed_labels([label(value) for value in table.frame[target][frame.index]])
        frame[target] = (
            labels.astype(str) if labels.dtype.kind == "f" else labels
        )  # scikit-learn takes 1.5 for no class
        if not 2 <= y.nunique() <= len(y) / 4:
            raise InputError(
                f"{target} has {y.nunique():,} different values in {len(y):,} rows, so it is no class; check --target"
            )
    inputs = _inputs(frame.drop(columns=target))
    cut = len(frame) // 8
    spelled = _as_spelled(table).loc[frame.index]
    asked, spare, owned = spelled[: 2 * cut], spelled[2 * cut : 3 * cut], frame[3 * cut :]
    if homes is None:
        homes = _numbered(owned, _assign(owned[inputs], owned[target], sites, skewed, task, seed), sites)
    made = {}
    for index, name in enumerate(homes.cat.categories):
        own = owned[homes[owned.index] == name]
        train, holdout = own[: len(own) * 4 // 5], own[len(own) * 4 // 5 :]
        if len(own) < MIN_ROWS_EACH or (task == "classification" and train[target].nunique() < 2):
            raise InputError(
                f"site {name} has too few rows, or classes, for a model; merge it with another, or give --no-models"
                if by
                else f"{table.source} has too few rows for {sites} sites: one would get {len(own)}; lower --sites"
            )
        with warnings.catch_warnings(action="ignore"):
            model = make_pipeline(_encoder(train[inputs]), _family(task, index, seed)).fit(train[inputs], train[target])
        made[name] = model, spelled.loc[train.index], spelled.loc[holdout.index]
    write_swarm_folder(out, target, made, {"rows": asked.drop(columns=target), "labelled": asked, "calibration": spare})
    return {
        "task": task,
        "sites": {name: {"model": type(m[-1]).__name__, "rows": len(t)} for name, (m, t, _) in made.items()},
    }


def _as_spelled(table: Table) -> pd.DataFrame:
    """The table's own cells, but for numbers with commas: a part of the rows may not show what those mean."""
    if table.mark is None:
        return table.frame
    cells = table.cells.loc[table.frame.index]
    numeric = [name for name in cells if table.frame[name].dtype.kind == "f"]
    unclear = [name for name in numeric if cells[name].str.contains("[.,]" if table.mark == "," else ",").any()]
    return cells.assign(**{name: table.frame[name] for name in unclear})


def _inputs(frame: pd.DataFrame) -> list[str]:
    ids = [
        n
        for n in frame
        if n.startswith("Unnamed: ") or (frame[n].dtype == object and frame[n].nunique() > len(frame) / 2)
    ]
    if ids:
        warn(f"the models leave out {', '.join(ids)}, where nearly every row has its own value")
    if len(ids) == len(frame.columns):
        raise InputError("the table has no column to predict from")
    return [name for name in frame if name not in ids]


def _encoder(x: pd.DataFrame) -> Any:
    texts = [name for name in x if x[name].dtype == object]
    numbers = make_pipeline(SimpleImputer(keep_empty_features=True), StandardScaler())
    words = OneHotEncoder(handle_unknown="infrequent_if_exist", max_categories=30, sparse_output=False)
    return make_column_transformer((numbers, [name for name in x if name not in texts]), (words, texts))


def _family(task: str, index: int, seed: int) -> Any:
    if task == "regression":
        forest, boosted = ensemble.RandomForestRegressor, ensemble.HistGradientBoostingRegressor
        others = [KNeighborsRegressor(5, weights="distance"), BayesianRidge()]
    else:
        forest, boosted = ensemble.RandomForestClassifier, ensemble.HistGradientBoostingClassifier
        others = [KNeighborsClassifier(5), LogisticRegression(max_iter=300)]
    trees = [
        forest(50, min_samples_leaf=2, random_state=seed),
        boosted(max_iter=60, min_samples_leaf=5, early_stopping=False),
    ]
    return [*trees, *others][index % 4]


def _assign(x: pd.DataFrame, y: pd.Series, sites: int, skewed: bool, task: str, seed: int) -> Array:
    """Even: at random. Skewed: each site has its own region of the inputs, or mostly its own few classes."""
    even, draws = np.arange(len(x)) % sites, np.random.default_rng(seed)
    if not skewed or len(x) < sites * MIN_ROWS_EACH:
        return even
    if task == "regression":
        ranks = x.apply(lambda column: pd.Series(pd.factorize(column, sort=True)[0]).rank(pct=True).to_numpy())
        home = KMeans(sites, n_init=1, random_state=seed).fit_predict(ranks.to_numpy())
    else:
        order = np.argsort(pd.factorize(y, sort=True)[0], kind="stable").argsort()
        home = (order * sites // len(x) + draws.integers(0, 2, len(x))) % sites
    return np.where(np.arange(len(x)) < max(sites * MIN_ROWS_EACH, len(x) // 20), even, home)  # a few of all kinds each
