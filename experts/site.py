"""A site's own settings, and opening what they name: the model, its training rows and its holdout."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from peerfuse.errors import InputError
from peerfuse.experts.adapters.choosing import adapt
from peerfuse.experts.adapters.pytorch import TorchModel, is_bare_module
from peerfuse.experts.budget import Budget, checked_budget
from peerfuse.experts.expert import Expert, Kind, ModelFailure
from peerfuse.experts.holdout import Answers, measure
from peerfuse.experts.inputs import Inputs
from peerfuse.experts.lent import Lent, lent_table
from peerfuse.experts.loading import load_model
from peerfuse.experts.permissions import PERMISSIONS, PRIVATE
from peerfuse.experts.schema import Declared, settle_schema
from peerfuse.experts.served_outputs import settle_outputs
from peerfuse.experts.site_data import Labelled, Opened, as_labelled, is_all_numbers, open_data
from peerfuse.experts.trial import declared_kind, try_on_data, try_without_data
from peerfuse.tables.names import label

DATA_KEYS = ("train_data", "holdout_data")


@dataclass(frozen=True)
class Site:
    """A model, with what its agent should know about it. The keys are those of `[agents.NAME]` in a swarm file.

    Parameters
    ----------
    model
        An object, the path of a file or an MLflow folder, or "package.module:name". None lends only `train_data`.
    train_data, holdout_data
        The rows that the model was trained on, and labelled rows that it never saw. Each is a path, a DataFrame
        that includes the target, or a pair `(rows, targets)`.
    features
        The model's columns, in order, if it doesn't name them.
    types
        By column, where neither the model nor the data tells: "number", "integer", "boolean", "category", "text",
        "duration", "datetime", or "datetime[Europe/Paris]".
    categories
        By column, the levels of a category in the model's order.
    shape
        Of one row, for a model that takes arrays: `(3, 224, 224)`.
    labels, rename
        The site's classes, and its columns, as the swarm's.
    na_values
        Values that mean "missing", in all columns or by column.
    allow
        The jobs that it takes part in. By default all; but with a `privacy_budget`, only `distill` with epsilon.
    trusted
        Types outside scikit-learn that a .skops file may hold.
    rows_per_minute
        Past this, it relays but doesn't vote.
    state_dir
        Where it keeps the ensemble if it is made the server, and the ledger of its privacy budget.
    privacy_budget, privacy_delta
        The epsilon and delta that it may spend over the life of its data.
    model_token_file
        A file that holds the bearer token for a model at an https address.
    """

    model: Any
    _: KW_ONLY
    train_data: Any = None
    holdout_data: Any = None
    features: Sequence[str] | None = None
    types: Mapping[str, str] | None = None
    categories: Mapping[str, Sequence[Any]] | None = None
    shape: Sequence[int] | None = None
    labels: Mapping[Any, Any] | None = None
    allow: Sequence[str] | None = None
    rename: Mapping[str, str] | None = None
    na_values: Sequence[Any] | Mapping[str, Sequence[Any]] | None = None
    trusted: Sequence[str] | None = None
    rows_per_minute: int | None = None
    state_dir: str | Path | None = None
    privacy_budget: float | None = None
    privacy_delta: float | None = None
    model_token_file: str | Path | None = None


@dataclass(frozen=True)
class LoadedSite:
    name: str
    expert: Expert
    allow: frozenset[str] = frozenset(PERMISSIONS)
    train: Labelled | None = None
    holdout: Labelled | None = None
    error: float | None = None  # on the holdout: the mean squared error, or a classifier's Brier score
    misfit: float = 1.0  # holdout errors squared, over the variances that the expert claims
    answers: Answers | None = None  # on the holdout
    text_labels: bool = False  # whether its classes are strings, even if they spell numbers
    fingerprint: str = ""
    warnings: tuple[str, ...] = ()
    rows_per_minute: int | None = None
    state_dir: Path = Path()
    budget: Budget | None = None
    lent: Lent | None = None  # with a budget: its training table, untouched
    cache: dict[Any, Any] = field(default_factory=dict, compare=False)


def load_site(name: str, site: Site, target: str | None = None, folder: Path = Path()) -> LoadedSite:
    """Whatever goes wrong is an InputError that names the site."""
    warnings: list[str] = []
    try:
        return open_site(name, site, target, folder, warnings)
    except InputError as error:
        problem = str(error)
    except ModelFailure as failure:
        problem = f"its model failed a trial on the site's own rows: {failure}"
    raise InputError("; ".join([f"site {name}: {problem}", *(text for text in warnings if "was saved by" in text)]))


def open_site(
    name: str,
    site: Site,
    target: str | None = None,
    folder: Path = Path(),
    warnings: list[str] | None = None,
    targets: bool = True,
) -> LoadedSite:
    """Without `targets`, the site's data is taken to hold none."""
    warnings = [] if warnings is None else warnings
    budget = checked_budget(site.privacy_budget, site.privacy_delta)
    allow = _allowed(site.allow, budget is not None, warnings)
    if site.model is None and site.train_data is None:
        raise InputError("it has no model; give it one, or train_data to lend")

    model, fingerprint = load_model(site.model, folder, site.trusted or (), warnings, site.model_token_file)
    adapted = adapt(model)
    warnings += adapted.warnings
    declared = _declared(site)
    features = (adapted.names or declared.features) if targets else None
    opened = (open_data(getattr(site, key), key, features, declared.rename, target, folder) for key in DATA_KEYS)
    tables = [table for table in opened if table]

    schema = settle_schema(adapted, declared, tables, warnings)
    model = settle_outputs(_with_methods(adapted.model, schema.inputs), schema.inputs, tables, site.labels, warnings)
    kind = declared_kind(model)
    coding = {label(own): label(shared) for own, shared in (site.labels or {}).items()}
    own_classes = tuple(map(label, model.classes_)) if kind == "classifier" else ()
    expert = Expert(model, kind, schema.inputs, _classes(own_classes, coding))

    classifies = _classifies(model, kind, tables, coding)
    data = {
        table.key: as_labelled(table, schema.inputs, coding if classifies else None, own_classes) for table in tables
    }
    _check_targets(data, expert.classes, target)
    if kind != "untrained" and data:
        expert = try_on_data(expert, schema, list(data.values())[-1], adapted.may_give_std, warnings)
    elif kind != "untrained" and (adapted.types or adapted.shape or hasattr(model, "n_features_in_")):
        # A black box that says less of itself may be slow or remote, so it is not troubled with made-up rows.
        expert = try_without_data(expert, adapted.may_give_std)

    train, holdout = (_tidied(data[key], key, expert.inputs, warnings) if key in data else None for key in DATA_KEYS)
    loaded = LoadedSite(
        name,
        expert,
        allow,
        train,
        holdout,
        text_labels=_has_text_labels(model, tables),
        fingerprint=fingerprint or _behaviour(expert),
        rows_per_minute=site.rows_per_minute,
        state_dir=folder / (site.state_dir or "state"),
        budget=budget,
        lent=lent_table(tables, declared, coding) if budget else None,
    )
    if holdout and kind != "untrained":
        loaded = replace(loaded, **measure(expert, holdout, warnings)._asdict())
    return replace(loaded, warnings=tuple(warnings))


def _allowed(listed: Sequence[str] | None, has_budget: bool, warnings: list[str]) -> frozenset[str]:
    if unknown := set(listed or ()) - {*PERMISSIONS, PRIVATE}:
        raise InputError(f"allow has no job {min(unknown)!r}; choose from {', '.join(PERMISSIONS)}")
    if not has_budget:
        if PRIVATE in (listed or ()):
            raise InputError(f"allow lists {PRIVATE!r}, which needs a budget; set `privacy_budget`, such as 3.0")
        return frozenset(PERMISSIONS if listed is None else listed)

    if others := sorted(set(listed or ()) - {PRIVATE}):
        warnings.append(
            f"its privacy_budget doesn't cover {', '.join(others)}, nor the survey that comes before them; "
            "for the budget to bound all that leaves the site, empty its `allow`"
        )
    return frozenset([*others, PRIVATE])


def _declared(site: Site) -> Declared:
    features = None if site.features is None else [str(name) for name in site.features]
    return Declared(
        features, site.rename or {}, site.na_values or (), site.types or {}, site.categories or {}, site.shape
    )


def _with_methods(model: Any, inputs: Inputs) -> Any:
    if not is_bare_module(model):
        return model
    return TorchModel(model, inputs.shape or (len(inputs.columns) if inputs.columns else inputs.width))


def _classifies(model: Any, kind: Kind, tables: list[Opened], coding: dict[str, str]) -> bool:
    if model is None:
        return bool(coding) or not all(is_all_numbers(table.target) for table in tables if table.target)
    return kind == "classifier" or (kind == "untrained" and model.__sklearn_tags__().estimator_type != "regressor")


def _has_text_labels(model: Any, tables: list[Opened]) -> bool:
    """A model that has not been fitted leaves that to its data, unless that is a file which has no types."""
    if hasattr(model, "classes_"):
        return any(isinstance(name, str) for name in model.classes_)
    return any(table.target and table.target.texts is not None and not table.target.mark for table in tables)


def _classes(own: tuple[str, ...], coding: dict[str, str]) -> tuple[str, ...]:
    if coding and (unmapped := [name for name in own if name not in coding and name not in coding.values()]):
        raise InputError(f"`labels` doesn't say what the model's class {unmapped[0]} is; it has {', '.join(own[:12])}")
    return tuple(coding.get(name, name) for name in own)


def _check_targets(data: dict[str, Labelled], classes: tuple[str, ...], target: str | None) -> None:
    if "holdout_data" in data and data["holdout_data"].y is None:
        raise InputError(f"holdout_data has no target column{f' {target!r}' if target else ''}; set `target` to it")
    for key, each in data.items():
        if classes and each.y is not None and not _same_coding(set(classes), set(each.y), key == "train_data"):
            raise InputError(
                f"the model's classes are {', '.join(classes[:8])} but its data has "
                f"{', '.join(sorted(set(each.y))[:8])}; set `labels` to say which is which"
            )


def _same_coding(classes: set[str], seen: set[str], trained_on: bool) -> bool:
    """A holdout may have other classes than the model. Training rows with some more and some fewer were recoded."""
    return bool(classes & seen) and not (trained_on and classes - seen and seen - classes)


def _tidied(data: Labelled, key: str, inputs: Inputs, warnings: list[str]) -> Labelled:
    rows, unreadable = inputs.tidy(data.rows)
    if unreadable is not None:
        warnings.append(f"in {unreadable.rows.sum():,} rows of its {key}, a cell counts as a gap: {unreadable.why}")
    return Labelled(rows, data.y)


def _behaviour(expert: Expert) -> str:
    """A fingerprint for a model that has no file: its answers on the sample, to five digits."""
    answers = expert.answer(expert.sample)[:, 0] if expert.sample else np.empty(0)
    return hashlib.sha256(f"{type(expert.model).__name__} {[f'{v:.4e}' for v in answers]}".encode()).hexdigest()[:16]
