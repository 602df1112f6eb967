"""A site's own rows as `describe` reads them, and agreeing on the columns of all sites."""

from collections import Counter
from collections.abc import Mapping
from typing import Literal, NamedTuple

from peerfuse.experts.expert import ModelFailure
from peerfuse.experts.people import People
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.tasks import Task
from peerfuse.tables.column import Column
from peerfuse.tables.names import column_key

Kind = Literal["number", "time", "duration", "category", "text"]
MEASURED: tuple[Kind, ...] = ("number", "time", "duration")  # the kinds that have a mean and quantiles
KINDS: dict[str, Kind] = {
    "datetime": "time",
    "duration": "duration",
    "boolean": "category",
    "label": "category",
    "category": "category",
    "text": "text",
}


class Heading(NamedTuple):
    name: str
    kind: Kind
    zone: str | None = None  # of times


class OwnTable(NamedTuple):
    columns: dict[str, Column]  # the inputs, and then the target
    remarks: dict[str, tuple[str, ...]]  # what is in doubt about how each was read
    people: People = None


def own_table(me: Seat, task: Task, target: str) -> OwnTable:
    """All its training rows, with or without a target; or else its holdout."""
    table = me.site.table or me.site.holdout_table
    if table is None:
        raise ModelFailure("it has no train_data")
    if not table.features and table.y is None:
        raise ModelFailure("its data is not a table")

    columns = {name: table.inputs.column(name) for name in table.features}
    remarks = {name: table.remarks_on(name) for name in table.features}
    if table.y is not None and table.target is not None:
        y = Column(table.y) if table.y.dtype.kind == "f" else Column.of_words(table.y)
        columns[target] = Column.of_words(y.words()) if task.classes else y
        remarks[target] = table.remarks_on(table.target)
    return OwnTable(columns, remarks, table.people)


def headings_of(table: Mapping[str, Column]) -> list[Heading]:
    return [
        Heading(name, KINDS.get(column.kind, "number"), column.type.zone if column.type else None)
        for name, column in table.items()
    ]


def agree_on_headings(by_site: Mapping[str, list[Heading]], target: str) -> list[Heading]:
    """Every column that any site has, as the first spells it and as most read it. The target comes last."""
    seen: dict[str, list[Heading]] = {}
    for headings in by_site.values():
        for heading in headings:
            seen.setdefault(column_key(heading.name), []).append(heading)
    return sorted(map(_agreed, seen.values()), key=lambda heading: heading.name == target)


def misreading(own: Heading, agreed: Heading) -> str:
    """How a site's reading of a column differs from the one that is described, as the end of a sentence; or nothing."""
    if own.kind != agreed.kind and (own.kind in MEASURED or agreed.kind in MEASURED):
        return f"is a {own.kind} here, but a {agreed.kind} at most sites; look at its cells, or set `types`"
    if own.kind == "time" and agreed.zone and not own.zone:
        return 'has times with no zone, which count as UTC; set `types`, such as "datetime[Europe/Paris]"'
    return ""


def _agreed(headings: list[Heading]) -> Heading:
    """Times from several zones are shown in UTC."""
    kind = Counter(heading.kind for heading in headings).most_common(1)[0][0]
    zones = {heading.zone for heading in headings if heading.zone and kind == "time"}
    return Heading(headings[0].name, kind, "UTC" if len(zones) > 1 else next(iter(zones), None))
