"""A site's own settings, and opening what they name: the model, its training rows and its holdout."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from peerfuse.errors import InputError
from peerfuse.experts.adapters.pytorch import TorchModel, is_bare_module
from peerfuse.experts.checking import declared_kind, feature_names, try_out
from peerfuse.experts.expert import Expert, ModelFailure
from peerfuse.experts.loading import load_model
from peerfuse.experts.permissions import PERMISSIONS
from peerfuse.experts.site_data import Labelled, as_labelled, open_data, settle_inputs
from peerfuse.tables.names import label
from peerfuse.tables.rows import Rows

DATA_KEYS = ("train_data", "holdout_data")
HOLDOUT_ROWS = 5000  # enough to know the error to 1%
TOO_SURE = 2.0  # a Gaussian whose holdout errors are this many times its std is widened


@dataclass(frozen=True)
class Site:
    """A model, with what its agent should know about it. The keys are those of `[agents.NAME]` in a swarm file.

    `train_data` and `holdout_data` are paths, DataFrames that include the target, or `(rows, targets)` pairs.
    """

    model: Any
    _: KW_ONLY
    train_data: Any = None
    holdout_data: Any = None
    features: Sequence[str] | None = None
    labels: Mapping[Any, Any] | None = None
    allow: Sequence[str] | None = None
    rename: Mapping[str, str] | None = None
    na_values: Sequence[Any] | Mapping[str, Sequence[Any]] | None = None
    trusted: Sequence[str] | None = None
    rows_per_minute: int | None = None
    state_dir: str | Path | None = None


@dataclass(frozen=True)
class LoadedSite:
    name: str
    expert: Expert
    allow: frozenset[str] = frozenset(PERMISSIONS)
    train: Labelled | None = None
    holdout: Labelled | None = None
    error: float | None = None  # on the holdout: the mean squared error, or a classifier's Brier score
    misfit: float = 1.0  # holdout errors squared, over the variances that the expert claims
    fingerprint: str = ""
    warnings: tuple[str, ...] = ()
    rows_per_minute: int | None = None
    state_dir: Path = Path()
    cache: dict[Any, Any] = field(default_factory=dict, compare=False)


def load_site(name: str, site: Site, target: str | None = None, folder: Path = Path()) -> LoadedSite:
    try:
        return _load(name, site, target, folder)
    except InputError as error:
        raise InputError(f"site {name}: {error}") from None
    except ModelFailure as failure:
        raise InputError(f"site {name}: its model failed a trial on the site's own rows: {failure}") from None


def _load(name: str, site: Site, target: str | None, folder: Path) -> LoadedSite:
    model, fingerprint = load_model(site.model, folder, site.trusted or ())
    if unknown := set(site.allow or ()) - set(PERMISSIONS):
        raise InputError(f"allow has no job {min(unknown)!r}; choose from {', '.join(PERMISSIONS)}")
    own_names = feature_names(model) or (list(site.features) if site.features else None)
    rename = dict(site.rename or {})
    tables = {key: open_data(getattr(site, key), key, own_names, rename, target, folder) for key in DATA_KEYS}
    if is_bare_module(model):
        columns = own_names or next((table[0].names for table in tables.values() if table), None)
        model = TorchModel(model, len(columns) if columns else None)
    kind, warnings = declared_kind(model), list[str]()
    inputs = settle_inputs(
        model, own_names, rename, site.na_values or (), [table for table in tables.values() if table], warnings
    )
    coding = {label(own): label(shared) for own, shared in (site.labels or {}).items()}
    classes = _classes(model, coding) if kind == "classifier" else ()
    classifies = kind == "classifier" or (
        kind == "untrained" and model.__sklearn_tags__().estimator_type != "regressor"
    )
    train, holdout = (as_labelled(tables[key], key, inputs, coding if classifies else None) for key in DATA_KEYS)
    if holdout and holdout.y is None:
        raise InputError(f"holdout_data has no target column{f' {target!r}' if target else ''}; set `target` to it")
    for data in (train, holdout):
        if classes and data and data.y is not None and not _same_coding(set(classes), set(data.y), data is train):
            raise InputError(
                f"the model's classes are {', '.join(classes[:8])} but its data has "
                f"{', '.join(sorted(set(data.y))[:8])}; set `labels` to say which is which"
            )

    expert = Expert(model, kind, inputs, classes)
    if kind != "untrained":
        expert = try_out(expert, data.rows) if (data := holdout or train) else _try_on_zeros(expert)
    allow = frozenset(PERMISSIONS if site.allow is None else site.allow)
    loaded = LoadedSite(name, expert, allow, train, holdout, fingerprint=fingerprint or _behaviour(expert))
    if holdout and kind != "untrained":
        loaded = _measured(loaded, holdout, warnings)
    state_dir = folder / (site.state_dir or "state")
    return replace(loaded, warnings=tuple(warnings), rows_per_minute=site.rows_per_minute, state_dir=state_dir)


def _classes(model: Any, coding: dict[str, str]) -> tuple[str, ...]:
    own = [label(value) for value in model.classes_]
    if coding and (unmapped := [name for name in own if name not in coding and name not in coding.values()]):
        raise InputError(f"`labels` doesn't say what the model's class {unmapped[0]} is; it has {', '.join(own[:12])}")
    return tuple(coding.get(name, name) for name in own)


def _same_coding(classes: set[str], seen: set[str], trained_on: bool) -> bool:
    """A holdout may have other classes than the model. Training rows with some more and some fewer were recoded."""
    return bool(classes & seen) and not (trained_on and classes - seen and seen - classes)


def _try_on_zeros(expert: Expert) -> Expert:
    """With no rows of the site's, made-up ones can settle what a model is, but their failure proves nothing."""
    names = expert.inputs.columns or tuple(map(str, range(expert.inputs.width or 0)))
    if not names or not hasattr(expert.model, "n_features_in_"):
        return expert
    try:
        return try_out(expert, Rows(names, np.zeros((2, len(names))), {}, expert.inputs.columns is not None))
    except ModelFailure:
        return expert


def _behaviour(expert: Expert) -> str:
    """A fingerprint for a model that has no file: its answers on the sample, to five digits."""
    answers = expert.answer(expert.sample)[:, 0] if expert.sample else np.empty(0)
    return hashlib.sha256(f"{type(expert.model).__name__} {[f'{v:.4e}' for v in answers]}".encode()).hexdigest()[:16]


def _measured(site: LoadedSite, holdout: Labelled, warnings: list[str]) -> LoadedSite:
    expert, holdout = site.expert, holdout.thinned(HOLDOUT_ROWS)
    if holdout.y is None or (expert.kind == "density" and not hasattr(expert.model, "predict")):
        return site
    vote = expert.vote(holdout.rows)
    said, y = vote.values[vote.ok], holdout.y[vote.ok]
    if not len(y):
        raise ModelFailure(vote.why)
    if expert.kind == "classifier":
        names = np.array(sorted({*expert.classes, *y}))
        proba = said @ (np.array(expert.classes)[:, None] == names)
        # One imaginary miss keeps a lucky small holdout from claiming perfection.
        return replace(site, error=float((np.sum((proba - (y[:, None] == names)) ** 2) + 1) / (len(y) + 1)))
    squares = (said[:, 0] - y) ** 2
    error = max(float(squares.mean()), (1e-9 * float(np.abs(y).max())) ** 2, 1e-180)
    if expert.kind != "gaussian":
        return replace(site, expert=replace(expert, spread=error**0.5), error=error)
    misfit = error / float(np.mean(said[:, 1] ** 2))
    if misfit < TOO_SURE**2:
        return replace(site, error=error, misfit=misfit)
    warnings.append(f"its holdout errors are {misfit**0.5:.3g} times the std that it claims, so the std is widened")
    return replace(site, expert=replace(expert, spread=misfit**0.5), error=error)
