"""What a site is shown before it approves a study."""

from pathlib import Path

from peerfuse.agents.config.settings import SiteFile
from peerfuse.errors import InputError
from peerfuse.experts.people import MIN_COUNT
from peerfuse.jobs.study.study_file import StudyFile
from peerfuse.tables.files.read import read_table
from peerfuse.tables.names import match_names


def _allowed(file: StudyFile, settings: SiteFile) -> set[str]:
    """For the study's asker."""
    allow, limits = set(settings.allow or ()), (settings.askers or {}).get(str(file.asker))
    return allow if limits is None or limits.allow is None else allow & set(limits.allow)


def what_is_asked(file: StudyFile, settings: SiteFile) -> dict[str, list[str]]:
    """Lines of text, under their headings."""
    planned = [
        " ".join([own.do, *(f"{key}={value!r}" for key, value in own.keywords.items())]) for own in file.analysis
    ]
    if "by_site" in _allowed(file, settings):
        own_figures = "this site's own size, estimates and scores, under its name, since it allows by_site"
    else:
        own_figures = "nothing of this site by itself, since it doesn't allow by_site"
    facts = {
        "study": [str(file.name)],
        "purpose": [str(file.purpose)],
        "asker": [str(file.asker)],
        "until": [str(file.until)],
        "columns": [", ".join(file.columns or ())],
        "rows": list(file.where) or ["all"],
        "derived": [f"{name} = {text}" for name, text in file.derive.items()],
        "planned": [*planned, "and any other table, fit or curve over these columns and rows"],
        "released": [
            "counts, means, quartiles, estimates and curves of all sites' rows together, from masked sums",
            own_figures,
            f"no row, and no figure that rests on fewer than {settings.min_count or MIN_COUNT} people",
        ],
    }
    return {name: lines for name, lines in facts.items() if lines}


def cautions(file: StudyFile, settings: SiteFile, site: Path) -> list[str]:
    """What would keep the site out of the study, even once it is approved."""
    found = []
    if "study" not in _allowed(file, settings):
        found.append(f'the site takes no part until {site} has "study" in its `allow`, for this asker too')
    if settings.train_data is None:
        return [*found, f"{site} names no train_data, which is the table that a study uses"]
    if settings.person and match_names([settings.person], file.columns or ()):
        found.append(f"the study names {settings.person!r}, which is the `person`, and is never used")
    if not isinstance(settings.train_data, str):
        return found

    try:
        names = [
            (settings.rename or {}).get(name, name) for name in read_table(site.parent / settings.train_data).frame
        ]
    except InputError as error:
        return [*found, f"the study's columns were not checked: {error}"]
    if lacking := [name for name in file.columns or () if name not in match_names([name], names)]:
        found.append(f"the site's table has no column {', '.join(lacking)}; if it has another name, set `rename`")
    return found
