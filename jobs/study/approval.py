"""A site's consent to a study: one file for each, in its `state_dir`. An agent reads them afresh for every job."""

import hashlib
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from peerfuse._files import write_whole
from peerfuse._types import Frozen
from peerfuse.errors import InputError
from peerfuse.jobs.study.definition import Definition

FOLDER = "studies"
NEEDED = ("name", "purpose", "asker", "until", "columns")


class NotApproved(Exception):
    """Its text says why the site takes no part."""


class Approval(Frozen):
    format: Literal["peerfuse approval"] = "peerfuse approval"
    version: Literal[1] = 1
    approved: str  # when
    study: Definition


def today() -> str:
    return datetime.now(UTC).date().isoformat()


def check_approvable(study: Definition) -> None:
    if lacking := [key for key in NEEDED if not getattr(study, key)]:
        raise InputError(f"a study can't be approved without `{lacking[0]}`; ask its author to add that to the file")
    if str(study.until) < today():
        raise InputError(f"the study ended on {study.until}; ask its author for a later `until`")


def approve(state_dir: Path, study: Definition) -> Path:
    """It replaces any approval of that asker's study of that name."""
    check_approvable(study)
    path = _path(state_dir, study)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"can't make {path.parent}: {error.strerror}; check the site's `state_dir`") from None
    approval = Approval(approved=datetime.now(UTC).isoformat(timespec="seconds"), study=study)
    write_whole(path, approval.model_dump_json(indent=2).encode())
    return path


def withdraw(state_dir: Path, study: Definition) -> None:
    try:
        _path(state_dir, study).unlink()
    except FileNotFoundError:
        raise InputError(f"this site has no approval of the study {study.name!r} for {study.asker}") from None


def approved(state_dir: Path, asked: Definition, asker: str | None) -> Definition:
    """The approved study that covers what is asked. One that is asked with no name may be any of that asker's.

    Raises:
        NotApproved: There is none.
    """
    named = [study for study in _approved_studies(state_dir) if asked.name in (None, study.name)]
    own = [study for study in named if study.asker == asker]
    if not own:
        raise NotApproved("it has not approved this study" + (" for this asker" if named and asked.name else ""))

    same = [study for study in own if not _difference(asked, study)]
    if not same:
        raise NotApproved(f"it has not approved this study, whose `{_difference(asked, own[0])}` is not as approved")
    latest = max(same, key=lambda study: str(study.until))
    if str(latest.until) < today():
        raise NotApproved(f"its approval of this study expired on {latest.until}")
    return latest


def _difference(asked: Definition, study: Definition) -> str:
    """The first key in which they differ. Spacing doesn't count, nor the order of columns."""

    def meaning(own: Definition) -> dict[str, object]:
        return {
            "where": [criterion.text for criterion in own.criteria],
            "derive": {name: expression.text for name, expression in own.derived.expressions.items()},
            "columns": None if own.columns is None else set(own.columns),
            **own.model_dump(include={"purpose", "asker", "until"}),
        }

    theirs = meaning(study)
    return next((key for key, value in meaning(asked).items() if value not in (None, theirs[key])), "")


def _approved_studies(state_dir: Path) -> list[Definition]:
    """A file that can't be read approves nothing."""
    studies = []
    for path in sorted((state_dir / FOLDER).glob("*.json")):
        try:
            studies.append(Approval.model_validate_json(path.read_bytes()).study)
        except (OSError, ValidationError):
            continue
    return [study for study in studies if all(getattr(study, key) for key in NEEDED)]


def _path(state_dir: Path, study: Definition) -> Path:
    """The digest keeps askers apart, and names that differ only in case."""
    digest = hashlib.sha256(repr((study.name, study.asker)).encode()).hexdigest()[:8]
    return state_dir / FOLDER / f"{study.name}-{digest}.json"
