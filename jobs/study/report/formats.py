"""A study's report as a page, a workbook or JSON. Each has the same sections, sites and list of what was withheld."""

from collections.abc import Callable, Iterator
from importlib.metadata import version
from typing import Any

import pandas as pd
from pydantic_core import to_json

from peerfuse.client.display import html
from peerfuse.client.display.figures import image
from peerfuse.jobs.study.report.run import Report, Section
from peerfuse.jobs.study.results.base import Described
from peerfuse.tables.files.write import workbook_bytes

JSON_VERSION = 1
METHOD = (
    "No row left any site. Each added its own counts and sums to totals under pairwise masks, and the estimates are "
    "those of the pooled rows. Rows with a gap in anything that an analysis uses are left out of it. Intervals are "
    "95% Wald intervals; those of curves are on the log(-log) scale."
)


def _overview(report: Report) -> dict[str, str]:
    study = report.study
    facts = {
        "purpose": study.purpose,
        "asker": study.asker,
        "until": study.until,
        "columns": ", ".join(study.columns or ()),
        "criteria": "; ".join(study.where),
        "derived columns": "; ".join(f"{name} = {text}" for name, text in study.derive.items()),
        "swarm": report.swarm,
        "made": f"{report.made}, by peerfuse {version('peerfuse')}",
    }
    return {name: text for name, text in facts.items() if text}


def _header(section: Section, result: Described) -> dict[str, str]:
    """A section with a title of the user's own still says what it is."""
    return ({} if section.title == result.about.title else {"analysis": result.about.title}) | result.about.header


def _threshold(report: Report) -> str:
    least = max(result.about.provenance.min_count for result in report.results.values())
    return f"The sites release no figure that rests on fewer than {least} people."


def _site_rows(report: Report) -> list[list[str]]:
    return [["site", "peerfuse", "took part in"], *([name, *own] for name, own in report.sites.items())]


def _plain(result: Described) -> pd.DataFrame:
    """Its table, with any index as a column, and None for what is withheld."""
    table = result.table
    table = table.reset_index(drop=table.index.name is None).astype(object)
    return table.where(table.notna(), None)


def as_page(report: Report) -> bytes:
    def parts() -> Iterator[str]:
        yield html.facts(_overview(report))
        yield from map(html.verdict, report.cautions)
        for number, section in enumerate(report.sections, 1):
            yield html.heading(f"{number}. {section.title}")
            if (result := section.result) is None:
                yield html.verdict(f"No result: {section.error}")
                continue
            shown = result.for_reading()
            yield html.facts(_header(section, result))
            yield html.table(list(shown), shown.to_numpy())
            yield from map(html.paragraph, section.tests)
            yield image(result.plot(), section.title)
            yield from map(html.note, result.about.remarks)

        header, *rows = _site_rows(report)
        yield from (html.heading("Sites and versions"), html.table(header, rows))
        yield from (html.heading("What was withheld"), html.paragraph(_threshold(report)))
        withheld = [f"Section {number}: {what}." for number, what in report.withheld]
        yield from map(html.paragraph, withheld or ["Nothing was withheld."])
        yield from (html.heading("Method"), html.paragraph(METHOD))

    return html.page(f"Study {report.study.name}" if report.study.name else "Study", parts()).encode()


def as_workbook(report: Report) -> bytes:
    """A sheet for each section, with its figures in full."""
    cautions = [["caution", text] for text in report.cautions]
    sheets: dict[str, list[Any]] = {
        "study": [["study", report.study.name], *_overview(report).items(), *cautions, ["method", METHOD]]
    }
    for number, section in enumerate(report.sections, 1):
        rows: list[Any] = [[section.title], ["no result", str(section.error)]]
        if (result := section.result) is not None:
            table, below = _plain(result), [[text] for text in (*section.tests, *result.about.remarks)]
            rows[1:] = [*_header(section, result).items(), [], list(table), *table.to_numpy(), [], *below]
        sheets[f"{number} {section.do}"] = rows
    sheets["sites"] = _site_rows(report)
    sheets["withheld"] = [[_threshold(report)], ["section", "what"], *report.withheld]
    return workbook_bytes(sheets)


def as_json(report: Report) -> bytes:
    def record(section: Section) -> dict[str, Any]:
        found: dict[str, Any] = {"do": section.do, "title": section.title}
        if (result := section.result) is None:
            return found | {"error": str(section.error)}
        found |= {name: getattr(result, name) for name in ("nobs", "left_out", "contributors", "missing", "withheld")}
        found |= {"about": _header(section, result), "remarks": result.about.remarks, "tests": section.tests}
        return found | result.statistics | {"table": _plain(result).to_dict("records")}

    whole = {
        "format": "peerfuse study report",
        "version": JSON_VERSION,
        "study": report.study,
        "swarm": report.swarm,
        "made": report.made,
        "peerfuse": version("peerfuse"),
        "cautions": report.cautions,
        "sites": {name: {"version": own or None, "took_part_in": part} for name, (own, part) in report.sites.items()},
        "analyses": list(map(record, report.sections)),
    }
    return to_json(whole, indent=1, inf_nan_mode="null", fallback=lambda number: number.item())


FORMATS: dict[str, Callable[[Report], bytes]] = {".html": as_page, ".xlsx": as_workbook, ".json": as_json}
