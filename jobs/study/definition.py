"""What a study is of: its columns, its cohort and its derived columns. This is what a site approves."""

from datetime import date
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from peerfuse._types import Frozen
from peerfuse.errors import InputError
from peerfuse.jobs.study.language.expressions import Derived, read_expression
from peerfuse.jobs.study.language.syntax import Expression, nearest
from peerfuse.tables.names import match_names

MOST_CRITERIA = MOST_DERIVED = 100


def _as_iso(day: Any) -> Any:
    return date.fromisoformat(str(day)).isoformat()


def listed(texts: Any) -> Any:
    """One text stands for a list of one."""
    return (texts,) if isinstance(texts, str) else texts


Texts = Annotated[tuple[str, ...], BeforeValidator(listed)]


class Definition(Frozen):
    """A study that is made in Python has only `where` and `derive`."""

    name: str | None = Field(default=None, pattern=r"^[\w][\w .-]{0,79}$")
    purpose: str | None = Field(default=None, max_length=2000)
    asker: str | None = Field(default=None, max_length=200)
    until: Annotated[str, BeforeValidator(_as_iso)] | None = None  # the last day
    columns: Texts | None = Field(default=None, max_length=2000)
    where: Texts = Field(default=(), max_length=MOST_CRITERIA)
    derive: dict[str, str] = Field(default_factory=dict, max_length=MOST_DERIVED)

    @property
    def criteria(self) -> list[Expression]:
        return [read_expression(text) for text in self.where]

    @property
    def derived(self) -> Derived:
        return Derived(self.derive)

    def sources(self, expressions: list[Expression]) -> list[str]:
        """The sites' own columns that these and the criteria rest on. All must be among `columns`, if that is set."""
        names, _ = self.derived.behind([*self.criteria, *expressions])
        if self.columns is not None:
            found = match_names(names, self.columns)
            if stranger := next((name for name in names if name not in found), None):
                offer = nearest(stranger, [*self.columns, *self.derive])
                raise InputError(f"{stranger!r} is not among the study's columns{offer}")
        return names

    def check(self) -> None:
        """Raises InputError for a mistake that shows without any site's rows."""
        self.sources(list(self.derived.expressions.values()))
