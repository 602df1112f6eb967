"""What a feature is, and the table of them. Built-in features and plug-ins enter in the same way.

A built-in feature names its parts as "module:attribute", so that `--help` imports none of them.
"""

import importlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cache
from typing import Any, NamedTuple

from peerfuse.errors import InputError, one_line

BUILT_IN = (  # the folders of jobs/
    "predict",
    "evaluate",
    "calibrate",
    "describe",
    "study",
    "distill",
    "ensemble",
    "train",
)
ENTRY_POINTS = "peerfuse.features"


class Discloses(NamedTuple):
    """An entry that a site may put in its `allow`.

    Attributes:
        what: What then leaves the site, in words for whoever must agree to it.
        by_default: Whether a deployed site with no `allow` has it. A plug-in's never counts.
        draws_on: The site's tables that it comes from, as the record of disclosures counts them.

    Example:
        >>> Discloses("sums and cross-products of the columns that the asker names")
    """

    what: str
    by_default: bool = False
    draws_on: tuple[str, ...] = ("train_data",)


@dataclass(frozen=True)
class Feature:
    """All that one feature adds. Each part is the thing itself, or "module:attribute" within the feature's package.

    Attributes:
        name: What sites list in `plugins`, and askers give to `run`.
        version: Members work together on its jobs only if they have the asker's.
        permissions: Its entries for `allow`.
        jobs: Each `Job`, by its name.
        rules: Each `SummedRule`, by its name.
        adapters: By a library's name, a function from one of its models to one that has `predict` or `predict_proba`;
            by a suffix such as ".pmml", a function from a file's path to such a model.
        models: Each kind of model file that it writes, by the name in the file. For built-in features.
        commands: Its commands, by their heading in `--help`. For built-in features.
        errands: Its checks in the simulator. For built-in features; a plug-in has `check_feature`.

    Example:
        >>> FEATURE = Feature("count", permissions={"count": Discloses("its number of rows")}, jobs={"count": job})
    """

    name: str
    _: KW_ONLY
    version: int = 1
    permissions: Mapping[str, Discloses] = field(default_factory=dict)
    jobs: Mapping[str, Any] = field(default_factory=dict)
    rules: Mapping[str, Any] = field(default_factory=dict)
    adapters: Mapping[str, Any] = field(default_factory=dict)
    models: Mapping[str, Any] = field(default_factory=dict)
    commands: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    errands: Sequence[Any] = ()
    package: str = ""  # the table fills this in

    def load(self, part: Any) -> Any:
        if not isinstance(part, str):
            return part
        module, _, attribute = part.partition(":")
        return getattr(importlib.import_module(f"{self.package}.{module}"), attribute)


class Features:
    """Those that one site or asker has."""

    def __init__(self, features: Iterable[Feature]) -> None:
        self._features = tuple(features)
        self.versions = {feature.name: feature.version for feature in self}
        self.permissions = {name: feature.permissions[name] for name, feature in self._owners("permissions").items()}
        self._by_job, self._by_rule, self._by_model = map(self._owners, ("jobs", "rules", "models"))
        self._jobs: dict[str, Any] = {}

    def __iter__(self) -> Iterator[Feature]:
        return iter(self._features)

    def job(self, name: str) -> Any:
        """None if no feature has it."""
        if name not in self._jobs and (feature := self._by_job.get(name)):
            self._jobs[name] = feature.load(feature.jobs[name])
        return self._jobs.get(name)

    def with_job(self, name: str) -> Feature:
        return self._by_job[name]

    def lacks_rule(self, name: object) -> bool:
        """Whether it is a plug-in's that this process has imported, but not for this party."""
        return name in imported()._by_rule and name not in self._by_rule

    def adapters(self) -> dict[str, Any]:
        return {key: feature.load(feature.adapters[key]) for key, feature in self._owners("adapters").items()}

    def jobs(self) -> list[Any]:
        return [self.job(name) for name in self._by_job]

    def rule(self, name: str) -> Any:
        """None if no feature has it."""
        feature = self._by_rule.get(name)
        return feature and feature.load(feature.rules[name])

    def model(self, kind: str) -> Any:
        """None if no feature has it."""
        feature = self._by_model.get(kind)
        return feature and feature.load(feature.models[kind])

    def errands(self) -> list[Any]:
        return [kind for feature in self for part in feature.errands for kind in feature.load(part)]

    def needed_for(self, job: str | None, rule: str | None = None) -> dict[str, int]:
        """The versions of the features that have that job and that rule."""
        owners = self._by_job.get(job or ""), self._by_rule.get(rule or "")
        return {feature.name: feature.version for feature in owners if feature}

    def _owners(self, part: str) -> dict[str, Feature]:
        owners: dict[str, Feature] = {}
        for feature in self:
            for name in getattr(feature, part):
                if (other := owners.setdefault(name, feature)) is not feature:
                    raise InputError(f"{other.name} and {feature.name} both have {name!r} among their {part}")
        return owners


_IMPORTED: dict[str, Feature] = {}  # plug-ins


@cache
def built_in() -> Features:
    packages = [f"peerfuse.jobs.{name}" for name in BUILT_IN]
    return Features(replace(importlib.import_module(package).FEATURE, package=package) for package in packages)


def with_plugins(listed: Iterable[str | Feature]) -> Features:
    """Imports those that are listed, and no other. The names must come from this party's own files, never a peer's."""
    plugins = {plugin.name: plugin for plugin in (_plugin(each) if isinstance(each, str) else each for each in listed)}
    if taken := plugins.keys() & built_in().versions.keys():
        raise InputError(f"a plug-in can't be named {min(taken)}, as a built-in feature is")
    if not plugins:
        return built_in()
    features = Features([*built_in(), *plugins.values()])
    if any(_IMPORTED.get(name) is not plugin for name, plugin in plugins.items()):
        _IMPORTED.update(plugins)
        imported.cache_clear()
    return features


@cache
def imported() -> Features:
    """All that this process has had cause to import. A site takes part only in those that it lists."""
    return Features([*built_in(), *_IMPORTED.values()])


def installed_plugins() -> list[str]:
    """None of them is imported."""
    return sorted(_entry_points().names)


def _entry_points() -> Any:
    from importlib.metadata import entry_points  # slow to import, and `--help` has no use for it

    return entry_points(group=ENTRY_POINTS)


@cache
def _plugin(name: str) -> Feature:
    if name not in (installed := installed_plugins()):
        others = f"those installed are {', '.join(installed)}" if installed else "none is installed"
        raise InputError(f"there is no plug-in {name!r} here; install its package ({others})")
    entry_point = _entry_points()[name]
    try:
        feature = entry_point.load()
    except Exception as error:
        raise InputError(f"the plug-in {name} can't be imported: {one_line(error)}") from None
    if not isinstance(feature, Feature) or feature.name != name:
        raise InputError(f"the entry point {name} must name a Feature({name!r}, ...), but it names {entry_point.value}")
    return replace(feature, package=entry_point.module)
