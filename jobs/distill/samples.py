"""What a model is taught and checked on: the sites' labels, their own models' answers, or the swarm's at probes."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from pydantic import Field

from peerfuse._types import Array, Frozen
from peerfuse.errors import InputError
from peerfuse.experts.site_data import Labelled
from peerfuse.fusion.facts import Facts
from peerfuse.fusion.formats.model_file import ModelInfo, are_names
from peerfuse.fusion.predict.casting import cast_ballot
from peerfuse.fusion.predict.options import PredictOptions
from peerfuse.fusion.predict.predict import predict
from peerfuse.fusion.predictions import Predictions, Probabilities
from peerfuse.fusion.rules.table import AUTO, RuleName, is_screening
from peerfuse.fusion.runtime.job import EITHER_WAY, Masks
from peerfuse.fusion.runtime.seat import MASKED_QUORUM, Seat
from peerfuse.fusion.runtime.steps import Method, decide, gather
from peerfuse.fusion.tasks import Classification, Task, classes_of, has_text_labels
from peerfuse.tables.rows import Rows

Family = Literal["auto", "gaussian", "binomial", "poisson"]
MIN_PROBES = 10
MAX_ROWS = 20_000  # of one site's that are put to its model or to a kernel, and of probes; more are thinned out
OWN_ROWS = "the sites' own rows"


class Teaching(Frozen):
    """The options that all jobs of one distillation share."""

    rows: Rows | None = None  # the probes; without them, each site's own training inputs
    rule: RuleName = AUTO
    use_labels: bool = False
    seed: int = Field(default=0, ge=0)
    run: str = Field(default="", max_length=64)  # under this name, sites keep their lessons for the next job
    afresh: bool = True  # if not, the sites go by what they have kept, and the probes are not sent again
    kept_probes: tuple[tuple[str, ...], int] = ((), 0)  # the columns of those probes, and how many they are

    @property
    def probe_columns(self) -> tuple[str, ...]:
        return self.kept_probes[0] if self.rows is None else self.rows.names

    @property
    def probe_count(self) -> int:
        return self.kept_probes[1] if self.rows is None else len(self.rows)

    @property
    def uses_own_rows(self) -> bool:
        return not self.probe_columns or self.use_labels

    def masks(self) -> Masks:
        if self.probe_columns and is_screening(self.rule):
            if self.use_labels:
                raise InputError(f"labels are used only under masks, and the {self.rule} rule only without; drop one")
            return Masks("refused", f"the {self.rule} rule")
        return Masks("required", "distilling from anything but probes") if self.uses_own_rows else EITHER_WAY


class Lesson(NamedTuple):
    """Some rows, and what a model should say for them."""

    rows: Rows
    y: Array  # a probability for each class, or one column in the target's own unit; NaN if there is no answer
    variance: Array  # of the truth about y: zero for real labels

    @classmethod
    def of_labels(cls, data: Labelled, task: Task) -> "Lesson":
        assert data.y is not None
        if isinstance(task, Classification):
            places = task.places(data.y)[:, None]
            y = np.where(places < 0, np.nan, places == np.arange(task.outputs))
        elif data.y.dtype.kind == "f":
            y = data.y[:, None]
        else:
            y = np.full((len(data.y), 1), np.nan)
        return cls(data.rows, y, np.zeros(len(y)))

    @classmethod
    def of_answers(cls, rows: Rows, said: Predictions) -> "Lesson":
        if isinstance(said, Probabilities):
            return cls(rows, said.proba, np.zeros(len(rows)))
        return cls(rows, said.mean[:, None], np.nan_to_num(said.std) ** 2)

    def take(self, index: Array) -> "Lesson":
        return Lesson(self.rows.take(index), self.y[index], self.variance[index])

    def answered(self) -> "Lesson":
        return self.take(np.isfinite(self.y.sum(axis=1)))

    def fifth(self) -> Array:
        """Which rows are set aside if there are no holdouts. It goes by what a row holds, and not where it is."""
        columns = map(self.rows.column, sorted(self.rows.names))
        cells = pd.DataFrame(dict(enumerate(each.words() if each.texts else each.values for each in columns)))
        hashes = pd.util.hash_pandas_object(cells, index=False) % (1 << 62)
        repeats = hashes.groupby(hashes).cumcount()  # so that equal rows don't all go the same way
        return np.asarray((hashes.to_numpy(np.int64) + repeats.to_numpy()) % 5 == 0)


@dataclass(frozen=True)
class Lessons:
    """All that one site has to offer."""

    own: Lesson | None = None
    gives_labels: bool = False  # in `own`
    at_probes: Lesson | None = None  # every agent has the probes, so the opener alone teaches them
    holdout: Lesson | None = None
    holdout_as_said: Lesson | None = None  # the same rows, with the answers of the site's own model
    refusal: str | None = None


class Role(Frozen):
    refusal: str | None
    teaches: bool  # its own rows
    gives_labels: bool
    allows_forest: bool
    has_holdout: bool
    answers_holdout: bool


@dataclass(frozen=True)
class Sources:
    """This site's lessons, but for any that too few others have to hide it among. The roles are everyone's."""

    own: Lesson | None
    at_probes: Lesson | None
    holdout: Lesson | None
    holdout_as_said: Lesson | None
    roles: dict[str, Role]
    tuners: list[str]  # the sites whose holdouts count

    @property
    def missing(self) -> dict[str, str]:
        return {name: role.refusal for name, role in self.roles.items() if role.refusal}

    @property
    def labellers(self) -> list[str]:
        return [name for name, role in self.roles.items() if role.gives_labels]

    def info(self, task: Task, columns: tuple[str, ...]) -> ModelInfo:
        """For the file of a model that was made from these sources."""
        return ModelInfo(
            kind="distilled",
            columns=columns,
            named=are_names(columns),
            classes=classes_of(task),
            text_labels=has_text_labels(task),
            contributors=tuple(name for name, role in self.roles.items() if not role.refusal),
            missing=self.missing,
            tuned_on=tuple(self.tuners),
        )

    def taught(self) -> list[Lesson]:
        """What a model is fitted to while its settings are chosen."""
        lessons = [lesson for lesson in (self.own, self.at_probes) if lesson]
        return lessons if self.tuners else [lesson.take(~lesson.fifth()) for lesson in lessons]

    def checks(self) -> list[Lesson]:
        """What they are chosen on."""
        if self.tuners:
            return [self.holdout.answered()] if self.holdout else []
        return [lesson.take(lesson.fifth()) for lesson in (self.own, self.at_probes) if lesson]


def ask_for_lessons(me: Seat, facts: Facts, teaching: Teaching) -> Method[Lessons]:
    """The black boxes are asked first, so that it is known who takes part before any of their rows are added up."""
    probes, at_probes, absent = teaching.rows, None, dict[str, str]()
    if len(classes := classes_of(facts.task)) == 1:
        raise InputError(f"the sites know only the class {classes[0]!r}, so there is nothing to learn; check `target`")
    if probes is None and teaching.probe_columns:
        raise InputError("the probes must be sent when the sites are to start afresh")
    if probes is None and not facts.columns:
        raise InputError(
            f"the sites' own rows can't be used ({facts.no_distance}); give probes. "
            "Images and free text can't be distilled at all"
        )
    if probes is not None:
        at_probes, absent = yield from _probe(me, facts, probes, teaching.rule)

    columns = teaching.probe_columns or facts.columns
    train, own = _usable(me.train, columns), None
    labelled = teaching.use_labels and me.allows("use_labels") and train is not None and train.y is not None
    if labelled and train is not None:
        own = Lesson.of_labels(train, facts.task).answered()
    elif probes is None:
        own = yield from _own_answers(me, facts, train)
    elif me.name in absent:
        me.withdraw(absent[me.name])

    holdout, said = _usable(me.holdout, columns), None
    if holdout:
        holdout = holdout.thinned(MAX_ROWS)
        ballot = yield from cast_ballot(me, facts, holdout.rows, adapted=False)
        said = Lesson.of_answers(holdout.rows, ballot.predictions()) if ballot.ok.any() else None
    checked = Lesson.of_labels(holdout, facts.task) if holdout else None
    return Lessons(own, labelled, at_probes, checked, said, me.refusal)


def agree_on_sources(me: Seat, teaching: Teaching, lessons: Lessons) -> Method[Sources]:
    role = Role(
        refusal=lessons.refusal or me.refusal,
        teaches=lessons.own is not None and len(lessons.own.y) > 0,
        gives_labels=lessons.gives_labels,
        allows_forest=me.allows("forest"),
        has_holdout=lessons.holdout is not None,
        answers_holdout=lessons.holdout_as_said is not None,
    )
    roles = yield from gather(Role, role)
    me.require_quorum({name: each.refusal for name, each in roles.items() if each.refusal})

    labellers = sum(each.gives_labels for each in roles.values())
    if teaching.use_labels and labellers < (MASKED_QUORUM if teaching.probe_columns else 1):
        raise InputError("using labels needs sites that allow use_labels, and have the target in their train_data")
    if teaching.uses_own_rows and sum(each.teaches for each in roles.values()) < MASKED_QUORUM:
        raise InputError(f"masks need {MASKED_QUORUM} sites with train_data that has a label or an answer; give probes")

    company = MASKED_QUORUM if me.masked else 1
    tuners = [name for name, each in roles.items() if each.has_holdout]
    if len(tuners) < company:
        return Sources(lessons.own, lessons.at_probes, None, None, roles, [])
    enough_answer = sum(each.answers_holdout for each in roles.values()) >= company
    said = lessons.holdout_as_said if enough_answer else None
    return Sources(lessons.own, lessons.at_probes, lessons.holdout, said, roles, tuners)


def _probe(me: Seat, facts: Facts, probes: Rows, rule: str) -> Method[tuple[Lesson | None, dict[str, str]]]:
    """The swarm's answers, at the opener; and why each site that had no vote had none."""
    if not MIN_PROBES <= len(probes) <= MAX_ROWS:
        raise InputError(f"give from {MIN_PROBES} to {MAX_ROWS:,} probes; there are {len(probes):,}")

    fusion = yield from predict(me, facts, PredictOptions(rows=probes, rule=rule))
    lesson = found = None
    if fusion is not None:
        lesson = Lesson.of_answers(probes, fusion.said).answered()
        found = len(lesson.y), {name: note.why for name, note in fusion.abstentions.items() if note.skipped is None}

    answered, absent = yield from decide(me, tuple[int, dict[str, str]], found)
    if not answered:
        raise InputError("the sites could answer none of the probes; predicting on them says why")
    return lesson, absent


def _own_answers(me: Seat, facts: Facts, train: Labelled | None) -> Method[Lesson | None]:
    """Those of the site's model at its training inputs. A site that has none withdraws."""
    if train is None:
        me.withdraw("it has no train_data")
        return None
    train = train.thinned(MAX_ROWS)
    ballot = yield from cast_ballot(me, facts, train.rows)
    if ballot.failure is not None:
        me.withdraw(ballot.failure)
        return None
    return Lesson.of_answers(train.rows, ballot.predictions()).answered()


def _usable(data: Labelled | None, columns: tuple[str, ...]) -> Labelled | None:
    """The site's own rows may lack columns that other sites use, and that the probes therefore have."""
    return data if data is not None and data.rows.has(columns) else None
