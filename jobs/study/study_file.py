"""A study file: what the sites approve, and then the analyses for its report."""

from pathlib import Path
from typing import Any

from pydantic import ConfigDict, Field

from peerfuse._types import Frozen
from peerfuse.agents.config.settings import read_settings
from peerfuse.errors import InputError
from peerfuse.jobs.study.definition import Definition, Texts

VERSION = 1
MOST_ANALYSES = 200


class Analysis(Frozen):
    """Its other keys are the keywords of the method that `do` names."""

    model_config = ConfigDict(extra="allow")

    do: str
    title: str | None = None
    name: str | None = None  # of a propensity, which a later analysis may give as its `weights`
    by_site: Texts = ()  # these three are of a fit: each text is given to the method of that name
    contrast: Texts = ()
    wald_test: Texts = ()

    @property
    def keywords(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class StudyFile(Definition):
    version: int = Field(default=VERSION, ge=1, le=VERSION)
    analysis: tuple[Analysis, ...] = Field(default=(), max_length=MOST_ANALYSES)

    @property
    def definition(self) -> Definition:
        return Definition(**self.model_dump(include=set(Definition.model_fields)))


def read_study_file(path: Path) -> StudyFile:
    file = read_settings(StudyFile, path)
    try:
        file.check()
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return file
