"""A site's own settings, and opening what they name: the model, its training rows and its holdout."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from peerfuse._features import Feature, Features, built_in, with_plugins
from peerfuse.errors import InputError
from peerfuse.experts.cache import SiteCache
from peerfuse.experts.data.fingerprint import data_fingerprint
from peerfuse.experts.data.settle import Declared, settle_schema
from peerfuse.experts.data.table import SiteTable, Unread
from peerfuse.experts.data.target import Coding, gapped_target, holds_classes
from peerfuse.experts.encoders.encoder import Encoder
from peerfuse.experts.encoders.kept import RowEncoder
from peerfuse.experts.expert import Expert, ExpertKind, ModelFailure
from peerfuse.experts.holdout import Answers, measure
from peerfuse.experts.lent import Lent, lent_table
from peerfuse.experts.opening.adapt import adapt
from peerfuse.experts.opening.baseline import against_a_constant, with_forgotten_gap
from peerfuse.experts.opening.encoding import columns_for, opened_if_images
from peerfuse.experts.opening.interpret import interpret, title_of, told_by, with_offsets
from peerfuse.experts.opening.loading import OtherVersion, load_model
from peerfuse.experts.opening.one_target import OneOf, one_target
from peerfuse.experts.opening.probe import declared_kind, try_on_data, try_without_data
from peerfuse.experts.opening.spelled import with_spelled_types
from peerfuse.experts.outputs.settle import Setting
from peerfuse.experts.people import MIN_COUNT, Register, count_people, read_register
from peerfuse.experts.permissions import PERMISSIONS, PRIVATE
from peerfuse.experts.privacy import Budget, checked_budget
from peerfuse.experts.site_data import Labelled, Opened, open_data, own_columns
from peerfuse.tables.names import label, match_names

DATA_KEYS = ("train_data", "holdout_data")
OF_A_TARGET = (  # the fields of a loaded site that differ between its targets
    *("expert", "train", "holdout", "table", "holdout_table", "error", "misfit", "answers", "text_labels"),
    *("warnings", "lent", "cache", "targets"),
)


@dataclass(frozen=True)
class Site:
    """A model, with what its agent should know about it. The keys are those of `[agents.NAME]` in a swarm file.

    Args:
        model: An object, the path of a file or an MLflow folder, or "package.module:name". None lends only
            `train_data`.
        train_data, holdout_data: The rows that the model was trained on, and labelled rows that it never saw. Each is a
            path, a DataFrame that includes the target, a pair `(rows, targets)`, or a database's `{"url": ..., "query":
            ...}`.
        features: The model's columns, in order, if it doesn't name them.
        types: By column, where neither the model nor the data tells: "number", "integer", "boolean", "category",
            "text", "duration", "datetime", or "datetime[Europe/Paris]".
        categories: By column, the levels of a category in the model's order.
        shape: Of one row, for a model that takes arrays: `(3, 224, 224)`.
        labels, rename: The site's classes, and its columns, as the swarm's.
        na_values: Values that mean "missing", in all columns or by column.
        allow: The jobs that it takes part in. By default all; but with a `privacy_budget`, only `distill` with epsilon.
        trusted: Types outside scikit-learn that a .skops file may hold.
        rows_per_minute: Past this, it relays but doesn't vote.
        min_count: Nothing that is released rests on fewer people; 5 by default. A job goes by the largest among its
            sites.
        person: The column in which all of one person's rows have the same value. It is never a feature, and is never
            sent.
        rows_per_person: With `person`, how many of a person's rows a private forest uses; 1 by default. The budget then
            covers them all.
        same_voters: Under masks, a row gets an answer only if all of the swarm's voters vote on it.
        opt_outs: A file of the people to leave out of every job, in a column named as `person`.
        state_dir: Where it keeps the ensemble if it is made the server, and the ledger of its privacy budget.
        privacy_budget, privacy_delta: The epsilon and delta that it may spend over the life of its data.
        model_version: Its own name for this model, which answers give beside the fingerprint.
        model_token_file: A file that holds the bearer token for a model at an https address.
        output: What the model gives, where it doesn't tell: "number", "probabilities" or "logits".
        exposure, offset: The column that a fitted model needs beside its features.
        encoder: A hub name or a folder: the frozen model that turns the site's texts or images into numbers.
        device: Where PyTorch runs the model and the encoder, such as "cuda". By default, where the module is.
        plugins: The installed plug-ins that it imports, by name. Here a `Feature` may stand for one.

    Example:
        >>> north = Site(model, train_data="north.csv", allow=["predict"], rename={"cholesterol": "chol"})
    """

    model: Any
    _: KW_ONLY
    train_data: Any = field(default=None, repr=False)  # a database's URL may hold a password
    holdout_data: Any = field(default=None, repr=False)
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
    output: Setting | None = None
    exposure: str | None = None
    offset: str | None = None
    encoder: str | Path | None = None
    device: str | None = None
    min_count: int | None = None
    person: str | None = None
    rows_per_person: int | None = None
    opt_outs: str | Path | None = None
    same_voters: bool | None = None
    plugins: Sequence[str | Feature] | None = None
    model_version: str | None = None


class Asker(NamedTuple):
    """Whom a site is working for, as its own files know them."""

    name: str = ""
    privacy_budget: float | None = None  # its share, if the site has given it one
    identity: str = ""  # by which other sites know them too: their key, unless that is made anew for each run


@dataclass(frozen=True)
class LoadedSite:
    name: str
    expert: Expert
    allow: frozenset[str] = frozenset(PERMISSIONS)
    train: Labelled | None = None  # the rows of `table` that have a target
    holdout: Labelled | None = None
    table: SiteTable | None = None  # all of train_data
    holdout_table: SiteTable | None = None
    error: float | None = None  # on the holdout: the mean squared error, or a classifier's Brier score
    misfit: float = 1.0  # holdout errors squared, over the variances that the expert claims
    answers: Answers | None = None  # on the holdout
    text_labels: bool = False  # whether its classes are strings, even if they spell numbers
    fingerprint: str = ""
    model_version: str | None = None
    data_fingerprint: str = ""  # of `train` and `holdout`
    warnings: tuple[str, ...] = ()
    rows_per_minute: int | None = None
    min_count: int = MIN_COUNT
    register: Register = field(default_factory=Register)
    same_voters: bool = False
    quorum: int = 1  # by the site's own files, whatever the opener's say
    asker: Asker = field(default_factory=Asker)
    granted: Mapping[str, frozenset[str]] | None = None  # its `allow` for each listed asker, by their identity
    deployed: bool = False  # it then runs only the studies that it has approved
    state_dir: Path = Path()
    budget: Budget | None = None
    encoder: RowEncoder | None = field(default=None, compare=False)
    lent: Lent | None = None  # with a budget: its training table, untouched
    features: Features = field(default_factory=built_in, compare=False)  # with the plug-ins that it lists
    cache: SiteCache = field(default_factory=dict, compare=False)
    targets: Mapping[str, "LoadedSite"] = field(default_factory=dict)  # if it has several. The above are the first's

    def about(self, target: str) -> "LoadedSite":
        """With only that target, and with this site's policy, which may have been narrowed for an asker."""
        return replace(self, **{name: getattr(self.targets[target], name) for name in OF_A_TARGET})

    @property
    def people(self) -> int:
        """How many are in its train_data."""
        return 0 if self.table is None else int(count_people(self.table.people, np.ones(len(self.table), bool)))

    def rows_in(self, key: str) -> int:
        """Of the table that this setting gives."""
        table = self.table if key == "train_data" else self.holdout_table
        return 0 if table is None else len(table)


def load_site(name: str, site: Site, target: str | Sequence[str] | None = None, folder: Path = Path()) -> LoadedSite:
    """Whatever goes wrong is an InputError that names the site."""
    warnings: list[str] = []
    try:
        return _open_with_encoder(name, site, target, folder, warnings)
    except InputError as error:
        problem = str(error)
    except ModelFailure as failure:
        problem = f"its model failed a trial on the site's own rows: {failure}"
    raise InputError(
        "; ".join([f"site {name}: {problem}", *(text for text in warnings if isinstance(text, OtherVersion))])
    )


def _open_with_encoder(
    name: str, site: Site, target: str | Sequence[str] | None, folder: Path, warnings: list[str]
) -> LoadedSite:
    encoder = Encoder(site.encoder, folder, site.device) if site.encoder else None
    on_disk = site.state_dir or isinstance(site.train_data, str | Path | Mapping)  # or else it leaves no file behind
    enough = encoder.image_size if encoder and site.model is None else None
    site = replace(site, **{key: opened_if_images(getattr(site, key), folder, site.shape, enough) for key in DATA_KEYS})

    def opened(site: Site) -> LoadedSite:
        if target is None or isinstance(target, str):
            return open_site(name, site, target, folder, warnings)
        return _open_for_each(name, site, tuple(target), folder, warnings)

    loaded = opened(site)
    if encoder is None:
        return loaded
    if not (columns := columns_for(encoder, loaded.expert.inputs)):  # its texts are short enough to pass for labels
        columns = loaded.expert.inputs.measurable
        warnings.clear()
        loaded = opened(replace(site, types={columns[0]: "text"}))

    kept, remarks = RowEncoder(encoder, columns), list[str]()
    tables = {key: data.rows for key, data in zip(DATA_KEYS, (loaded.train, loaded.holdout), strict=True) if data}
    kept.learn(name, tables, loaded.state_dir / f"encoded-{name}.npz" if on_disk else None, remarks)
    targets = {key: replace(own, warnings=(*own.warnings, *remarks)) for key, own in loaded.targets.items()}
    return replace(loaded, encoder=kept, warnings=(*loaded.warnings, *remarks), targets=targets)


def _open_for_each(name: str, site: Site, targets: tuple[str, ...], folder: Path, warnings: list[str]) -> LoadedSite:
    """The site is opened for each target as if that were its only one, but its model is loaded once."""
    loaded = _model_of(site, folder, warnings)
    each = {
        target: open_site(name, site, target, folder, list(warnings), which=OneOf(targets, place, loaded))
        for place, target in enumerate(targets)
    }
    behaviours = " ".join(own.fingerprint for own in each.values())
    fingerprint = loaded[1] or hashlib.sha256(behaviours.encode()).hexdigest()[:16]
    of_data = " ".join(own.data_fingerprint for own in each.values()).strip()
    of_data = of_data and hashlib.sha256(of_data.encode()).hexdigest()[:8]
    each = {target: replace(own, fingerprint=fingerprint, data_fingerprint=of_data) for target, own in each.items()}
    return replace(each[targets[0]], targets=each)


def open_site(
    name: str,
    site: Site,
    target: str | None = None,
    folder: Path = Path(),
    warnings: list[str] | None = None,
    targets: bool = True,
    which: OneOf | None = None,
) -> LoadedSite:
    """Without `targets`, the site's data is taken to hold none."""
    warnings = [] if warnings is None else warnings
    budget = checked_budget(site.privacy_budget, site.privacy_delta, site.person, site.rows_per_person)
    has = with_plugins(site.plugins or ())
    allow = _allowed(site.allow, tuple(has.permissions), budget is not None, warnings)
    if site.model is None and site.train_data is None:
        raise InputError("it has no model; give it one, or train_data to lend")

    model, fingerprint = which.loaded if which else _model_of(site, folder, warnings)
    declared = _declared(site)
    offsets = {"exposure": site.exposure, "offset": site.offset}
    adapted = with_offsets(adapt(model, site.device), offsets, declared.features)
    warnings += adapted.warnings
    features = (adapted.names or declared.features) if targets else None
    if site.person and match_names([site.person], features or ()):
        raise InputError(f"its model takes the column {site.person!r}, which `person` names; fit it without that")
    register, min_count = read_register(site.person, site.opt_outs, folder), _min_count(site.min_count)
    several = which.targets if which else ()
    opened = [
        open_data(getattr(site, key), key, features, declared.rename, target, folder, register, several)
        for key in DATA_KEYS
    ]
    tables = [table.with_cover(min_count) for table in opened if table]

    schema = settle_schema(adapted, declared, tables, site.model is not None, warnings)
    told = told_by(site.output, site.labels, [gapped_target(t, declared) for t in tables if t.target])
    own_rows = own_columns(tables[0], schema.inputs) if tables else None
    with_methods = partial(interpret, inputs=schema.inputs, rows=own_rows, warnings=warnings)
    model = one_target(adapted, told, which, with_methods) if which else with_methods(adapted, told)
    kind = declared_kind(model)
    coding = {label(own): label(shared) for own, shared in (site.labels or {}).items()}
    own_classes = tuple(map(label, model.classes_)) if kind == "classifier" else ()
    expert = Expert(model, kind, schema.inputs, _classes(own_classes, coding))

    spelling = Coding(coding, own_classes) if _classifies(model, kind, tables, declared, coding) else None
    unread = {table.key: Unread.of(table, schema.inputs, declared, spelling) for table in tables}
    data = {key: table.labelled() for key, table in unread.items()}
    _check_targets(data, expert.classes, target)
    if kind != "untrained" and data:
        expert = try_on_data(expert, schema, list(data.values())[-1], adapted.may_give_std, warnings)
        expert = with_spelled_types(expert, schema, list(data.values())[-1])
    elif kind != "untrained" and (adapted.types or adapted.shape or hasattr(model, "n_features_in_")):
        # A black box that says less of itself may be slow or remote, so it is not troubled with made-up rows.
        expert = try_without_data(expert, adapted.may_give_std)

    read = {key: table.read(schema, expert.inputs, declared, model is not None) for key, table in unread.items()}
    warnings += [warning for table in read.values() for warning in table.warnings]
    train, holdout = (read[key].labelled() if key in read else None for key in DATA_KEYS)
    if adapted.forgets_gaps and (labelled := train or holdout):
        expert = with_forgotten_gap(expert, labelled, warnings)
    if train and not holdout:
        warnings += against_a_constant(expert, train)
    loaded = LoadedSite(
        name,
        expert,
        allow,
        train,
        holdout,
        table=read.get("train_data"),
        holdout_table=read.get("holdout_data"),
        text_labels=_has_text_labels(model, tables),
        fingerprint=fingerprint or _behaviour(replace(expert, gap=None)),
        model_version=None if site.model_version is None else str(site.model_version),
        data_fingerprint=data_fingerprint(train, holdout),
        rows_per_minute=site.rows_per_minute,
        min_count=min_count,
        register=register,
        same_voters=bool(site.same_voters),
        state_dir=folder / (site.state_dir or "state"),
        budget=budget,
        features=has,
        lent=lent_table([table for table in opened if table], declared, coding) if budget else None,
    )
    if holdout and kind != "untrained":
        loaded = replace(loaded, **measure(expert, holdout, warnings)._asdict())
    return replace(loaded, warnings=tuple(warnings))


def _model_of(site: Site, folder: Path, warnings: list[str]) -> tuple[Any, str]:
    adapters = with_plugins(site.plugins or ()).adapters()
    return load_model(site.model, folder, site.trusted or (), warnings, site.model_token_file, adapters)


def _allowed(
    listed: Sequence[str] | None, known: tuple[str, ...], has_budget: bool, warnings: list[str]
) -> frozenset[str]:
    if unknown := set(listed or ()) - {*known, PRIVATE}:
        raise InputError(f"allow has no job {min(unknown)!r}; choose from {', '.join(known)}, or list its `plugins`")
    if not has_budget:
        if PRIVATE in (listed or ()):
            raise InputError(f"allow lists {PRIVATE!r}, which needs a budget; set `privacy_budget`, such as 3.0")
        return frozenset(known if listed is None else listed)

    if others := sorted(set(listed or ()) - {PRIVATE}):
        warnings.append(
            f"its privacy_budget doesn't cover {', '.join(others)}, nor the survey that comes before them; "
            "for the budget to bound all that leaves the site, empty its `allow`"
        )
    return frozenset([*others, PRIVATE])


def _min_count(given: object) -> int:
    if given is None:
        return MIN_COUNT
    if not isinstance(given, Integral) or int(given) < 1:
        raise InputError(f"`min_count` is a number of people, such as 11; got {given!r}")
    return int(given)


def _declared(site: Site) -> Declared:
    features = None if site.features is None else [str(name) for name in site.features]
    return Declared(
        features, site.rename or {}, site.na_values or (), site.types or {}, site.categories or {}, site.shape
    )


def _classifies(model: Any, kind: ExpertKind, tables: list[Opened], declared: Declared, coding: dict[str, str]) -> bool:
    if model is None:
        return bool(coding) or any(holds_classes(table, declared) for table in tables)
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


def _behaviour(expert: Expert) -> str:
    """A fingerprint for a model that has no file: its answers on the sample, to five digits."""
    answers = expert.answer(expert.sample)[:, 0] if expert.sample else np.empty(0)
    return hashlib.sha256(f"{title_of(expert.model)} {[f'{v:.4e}' for v in answers]}".encode()).hexdigest()[:16]
