"""What an asker knows about the sites that are present, and fitting its rows to them."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from peerfuse.errors import InputError, warn
from peerfuse.fusion.runtime.facts import Facts
from peerfuse.fusion.runtime.job import facts_about
from peerfuse.fusion.survey.profile import Profile
from peerfuse.tables.names import column_key, match_names
from peerfuse.tables.rows import Rows

Choice = tuple[tuple[str, ...], tuple[str, ...]]  # columns of the asker's rows, and the names that they travel under


@dataclass(frozen=True)
class Lineup:
    id: str
    facts: Facts
    profiles: dict[str, Profile]
    warnings: tuple[str, ...]
    _choices: dict[Any, Choice] = field(default_factory=dict)  # the last one made

    @cached_property
    def is_fitted(self) -> bool:
        return not self.profiles or any(profile.kind != "untrained" for profile in self.profiles.values())

    @cached_property
    def rows_per_minute(self) -> float:
        """The strictest of the sites' limits."""
        return min([own.rows_per_minute or math.inf for own in self.profiles.values()], default=math.inf)

    def about(self, target: str) -> "Lineup":
        facts = facts_about(self.facts, target)
        profiles = {name: own for name, own in self.profiles.items() if name not in facts.excluded}
        return replace(self, facts=facts, profiles=profiles, _choices={})

    def require_fitted(self) -> None:
        if not self.is_fitted:
            raise InputError(
                f"site {min(self.profiles)}: the model has not been fitted, or there is none; "
                "fit it, or make one from the sites' rows with `train`, or with `distill` and use_labels"
            )

    @cached_property
    def _wanted(self) -> dict[str, str]:
        """Each column that some model takes, and a site that takes it."""
        return {column: name for name, profile in reversed(self.profiles.items()) for column in profile.columns or ()}

    @cached_property
    def _unnamed(self) -> dict[str, int | None]:
        """The sites whose models take whatever columns come, and how many they expect."""
        return {name: profile.width for name, profile in self.profiles.items() if profile.columns is None}

    @cached_property
    def _orders(self) -> set[tuple[str, ...]]:
        """The distinct lists of columns, each as one site spells it."""
        lists = [profile.columns for profile in self.profiles.values() if profile.columns]
        return set({tuple(map(column_key, columns)): columns for columns in reversed(lists)}.values())

    def served_by(self, other: "Lineup") -> bool:
        """Whether the columns selected for `other` are all that these sites need."""
        return bool(other._unnamed) or (not self._unnamed and self._wanted.keys() <= other._wanted.keys())

    def select(
        self, rows: Rows, targets: tuple[str, ...], source: str = "the rows", spare: tuple[str, ...] = ()
    ) -> Rows:
        """Only the columns that models take, under the names that they use: the rest never leaves the asker."""
        if rows.shape:
            return rows
        if not rows.named and self._wanted:
            if len(self._orders) > 1:
                raise InputError("the sites' models take different columns, so the rows need names; pass a DataFrame")
            (order,) = self._orders
            if len(order) != len(rows.names):
                site = self._wanted[order[0]]
                raise InputError(f"site {site} takes {len(order)} columns, but the rows have {len(rows.names)}")
            rows = replace(rows.select(rows.names, order), named=True)
        key = rows.names, rows.named, targets, spare
        if (choice := self._choices.get(key)) is None:
            choice = self._choose(rows, targets, source, spare)
            self._choices.clear()
            self._choices[key] = choice
        chosen = rows.select(*choice)
        return chosen.spelling_only(self._read_as_words(chosen)) if chosen.mark else chosen

    def _read_as_words(self, rows: Rows) -> set[str]:
        """The columns in which some site may care how a number is spelled."""
        texts = {name for profile in self.profiles.values() for name in profile.texts}
        by_position = {name for place, name in enumerate(rows.names) if str(place) in texts}
        return by_position | set(match_names(texts, rows.names).values()) | texts

    def _choose(self, rows: Rows, targets: tuple[str, ...], source: str, spare: tuple[str, ...]) -> Choice:
        found = match_names(self._wanted, rows.names)
        if len(found) < len(self._wanted):
            absent = next(column for column in self._wanted if column not in found)
            raise InputError(
                f"site {self._wanted[absent]} needs the column {absent!r}, which is not in {source} "
                f"(its columns: {', '.join(rows.names[:12])})"
            )
        if not self._unnamed:
            return tuple(found.values()), tuple(found)
        dropped = {*match_names(targets, rows.names).values(), *spare} - set(found.values())
        kept = [name for name in rows.names if name not in dropped and not name.startswith("Unnamed: ")]
        for site, width in self._unnamed.items():
            if width not in (None, len(kept)):
                raise InputError(
                    f"site {site} takes {width} unnamed columns, but there are {len(kept)} in {source}; "
                    "set its `features`"
                )
        if rows.named and len(kept) > 1 and (bare := [site for site, width in self._unnamed.items() if width]):
            warn(f"the models of {', '.join(bare)} have no column names, so the rows' order is assumed; set `features`")
        wire_name = {own: wanted for wanted, own in found.items()}
        return tuple(kept), tuple(wire_name.get(name, name) for name in kept)
