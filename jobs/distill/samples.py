"""What a model is fitted to and checked on: the sites' labels, their own models' answers, or the swarm's at probes."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from pydantic import Field

from peerfuse._types import Array, Frozen
from peerfuse.errors import InputError
from peerfuse.experts.data.table import NO_TARGET
from peerfuse.experts.encoders.kept import RowEncoder
from peerfuse.experts.encoders.mark import IMAGE, Encoding
from peerfuse.experts.people import People, one_row_each
from peerfuse.experts.site_data import Labelled
from peerfuse.fusion.pooled.blur import blurred
from peerfuse.fusion.rules.table import AUTO, RuleName, is_screening
from peerfuse.fusion.runtime.facts import Facts
from peerfuse.fusion.runtime.job import EITHER_WAY, Masks
from peerfuse.fusion.runtime.model_file import ModelInfo, are_names
from peerfuse.fusion.runtime.seat import MASKED_QUORUM, Seat
from peerfuse.fusion.runtime.steps import Method, add_up, compute, decide
from peerfuse.fusion.runtime.sums import COUNTS
from peerfuse.fusion.runtime.together import together
from peerfuse.fusion.survey.fills import refuse_fills
from peerfuse.fusion.tasks import Predictions, Task
from peerfuse.jobs.predict.job import predict
from peerfuse.jobs.predict.options import PredictOptions
from peerfuse.jobs.predict.vote import cast_ballot
from peerfuse.tables.counts import RowCount
from peerfuse.tables.rows import Rows

Family = Literal["auto", "gaussian", "binomial", "poisson"]
MIN_PROBES = 10
MAX_ROWS = 20_000  # of one site's that are put to its model or to a kernel, and of probes; more are thinned out
ASKED_APART = ("forest", "penalised")  # the surrogates whose sums show so much that each has a permission of its own
OWN_ROWS = "the sites' own rows"
NO_ROWS = RowCount()
THINNED, OTHER_CLASS, NO_ANSWER = f"beyond {MAX_ROWS:,} at one site", "a class that no model has", "no answer at home"
RARE_TARGET = "a target that only a few people have"
WHY_LEFT_OUT = (NO_TARGET, THINNED, OTHER_CLASS, NO_ANSWER, RARE_TARGET)


class DistillOptions(Frozen):
    """The options that all jobs of one distillation share."""

    rows: Rows | None = None  # the probes; without them, each site's own training inputs
    rule: RuleName = AUTO
    use_labels: bool = False
    texts: tuple[str, ...] = ()  # the columns of free text, which only a penalised model can use
    encoding: Encoding | None = None  # of those among them that an encoder reads. Images count as one such column
    seed: int = Field(default=0, ge=0)
    run: str = Field(default="", max_length=64)  # under this name, sites keep their samples for the next job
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

    @property
    def blurs(self) -> bool:
        """Whether what only a few people have is taken out of the sites' rows. If not, the job must see to them."""
        return True

    def masks(self) -> Masks:
        if self.probe_columns and is_screening(self.rule):
            if self.use_labels:
                raise InputError(f"labels are used only under masks, and the {self.rule} rule only without; drop one")
            return Masks("refused", f"the {self.rule} rule")
        return Masks("required", "distilling from anything but probes") if self.uses_own_rows else EITHER_WAY


class Sample(NamedTuple):
    """Some rows, and what a model should say for them."""

    rows: Rows
    y: Array  # a probability for each class, or one column in the target's own unit; NaN if there is no answer
    variance: Array  # of the truth about y: zero for real labels
    people: People = None

    @classmethod
    def of_labels(cls, data: Labelled, task: Task) -> "Sample":
        assert data.y is not None
        y = task.as_outputs(task.encode(data.y))
        return cls(data.rows, y, np.zeros(len(y)), data.people)

    @classmethod
    def of_answers(cls, rows: Rows, said: Predictions, people: People = None) -> "Sample":
        return cls(rows, said.outputs, np.nan_to_num(said.variance), people)

    def take(self, index: Array) -> "Sample":
        people = None if self.people is None else self.people[index]
        return Sample(self.rows.take(index), self.y[index], self.variance[index], people)

    def one_row_each(self) -> "Sample":
        """So that whatever counts its rows counts people."""
        return self if self.people is None else self.take(one_row_each(self.people, len(self.y)))

    def answered(self) -> "Sample":
        return self.take(np.isfinite(self.y.sum(axis=1)))

    def fifth(self) -> Array:
        """Which rows are set aside if there are no holdouts. It goes by what a row holds, and not where it is."""
        columns = map(self.rows.column, sorted(self.rows.names))
        cells = pd.DataFrame(dict(enumerate(each.words() if each.texts else each.values for each in columns)))
        hashes = pd.util.hash_pandas_object(cells, index=False) % (1 << 62)
        repeats = hashes.groupby(hashes).cumcount()  # so that equal rows don't all go the same way
        return np.asarray((hashes.to_numpy(np.int64) + repeats.to_numpy()) % 5 == 0)


@dataclass(frozen=True)
class Offer:
    """All that one site has to offer."""

    own: Sample | None = None
    gives_labels: bool = False  # in `own`
    at_probes: Sample | None = None  # every agent has the probes, so the opener alone teaches them
    holdout: Sample | None = None
    holdout_as_said: Sample | None = None  # the same rows, with the answers of the site's own model
    refusal: str | None = None
    count: RowCount = NO_ROWS  # of those in `own`


class Role(Frozen):
    refusal: str | None
    teaches: bool  # its own rows
    gives_labels: bool
    allows: tuple[str, ...]  # among ASKED_APART
    has_holdout: bool
    answers_holdout: bool
    names_people: bool


@dataclass(frozen=True)
class Sources:
    """This site's samples, but for any that too few others have to hide it among. The roles are everyone's."""

    own: Sample | None
    at_probes: Sample | None
    holdout: Sample | None
    holdout_as_said: Sample | None
    roles: dict[str, Role]
    tuners: list[str]  # the sites whose holdouts count
    count: RowCount = NO_ROWS  # of the rows in `own`, if it is there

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
            classes=task.classes,
            text_labels=task.text_labels,
            contributors=tuple(name for name, role in self.roles.items() if not role.refusal),
            missing=self.missing,
            tuned_on=tuple(self.tuners),
        )

    def allowing(self, surrogate: str, me: Seat, options: DistillOptions) -> "Sources":
        """Without the rows of the sites that don't allow it. Their holdouts still count, as `distill` allows that."""
        teachers = [name for name, role in self.roles.items() if role.teaches]
        unwilling = [name for name in teachers if surrogate not in self.roles[name].allows]
        own = self.own if self.own and me.allows(surrogate) else None
        if not unwilling:
            return self
        if len(teachers) - len(unwilling) < MASKED_QUORUM:
            raise InputError(
                f"a {surrogate} model needs the rows of {MASKED_QUORUM} sites, and `{surrogate}` is not in the `allow` "
                f"of {', '.join(unwilling)}"
            )

        refusal = None if options.probe_columns else f"it doesn't allow {surrogate}"
        changes = {"teaches": False, "gives_labels": False, "refusal": refusal}
        roles = self.roles | {name: self.roles[name].model_copy(update=changes) for name in unwilling}
        narrowed = replace(self, roles=roles, own=own)
        me.require_quorum(narrowed.missing)
        return narrowed

    def everything(self) -> list[Sample]:
        return [sample for sample in (self.own, self.at_probes) if sample]

    def training(self) -> list[Sample]:
        """What a model is fitted to while its settings are chosen."""
        samples = self.everything()
        return samples if self.tuners else [sample.take(~sample.fifth()) for sample in samples]

    def validation(self) -> list[Sample]:
        """What they are chosen on."""
        if self.tuners:
            return [self.holdout.answered()] if self.holdout else []
        return [sample.take(sample.fifth()) for sample in self.everything()]


def make_offer(me: Seat, facts: Facts, options: DistillOptions) -> Method[Offer]:
    """The black boxes are asked first, so that it is known who takes part before any of their rows are added up."""
    probes, at_probes, absent = options.rows, None, dict[str, str]()
    if len(classes := facts.task.classes) == 1:
        raise InputError(f"the sites know only the class {classes[0]!r}, so there is nothing to learn; check `target`")
    if probes is None and options.probe_columns:
        raise InputError("the probes must be sent when the sites are to start afresh")
    if probes is None and not (facts.columns or options.texts):
        raise InputError(
            f"the sites' own rows can't be used ({facts.no_distance}); give probes or, for images, an `encoder`"
        )
    encoder = None if me.refusal else me.site.encoder  # an opener that withdraws below still teaches the probes
    if probes is not None:
        at_probes, absent = yield from _probe(me, facts, probes, options.rule)

    columns = options.probe_columns or (*facts.columns, *options.texts)
    train, own = _usable(me.train, columns), None
    labelled = options.use_labels and me.allows("use_labels") and train is not None and train.y is not None
    if labelled and train is not None:
        own = Sample.of_labels(train, facts.task).answered()
    elif probes is None:
        own = yield from _own_answers(me, facts, train)
    elif me.name in absent:
        me.withdraw(absent[me.name])

    count = _count(me, own, labelled)
    if options.uses_own_rows:
        own, count = yield from _through_the_gate(me, facts, options, own, labelled, count)

    holdout, said = _usable(me.holdout, columns), None
    if holdout and not me.gate.is_enough(holdout.people, np.ones(len(holdout.rows), bool)):
        holdout = None
    if holdout:
        holdout = holdout.thinned(MAX_ROWS)
        ballot = yield from cast_ballot(me, facts, holdout.rows, adapted=False)
        said = Sample.of_answers(holdout.rows, ballot.predictions()) if ballot.ok.any() else None
    checked = Sample.of_labels(holdout, facts.task) if holdout else None
    yield from refuse_fills(me, facts, train if labelled else None)
    own, at_probes, checked, said = yield from _encoded(encoder, options.encoding, [own, at_probes, checked, said])
    return Offer(own, labelled, at_probes, checked, said, me.refusal, count)


def _encoded(
    encoder: RowEncoder | None, encoding: Encoding | None, samples: list[Sample | None]
) -> Method[list[Sample | None]]:
    """With the vectors of their texts or images beside them."""
    if encoding is None or not any(samples):
        return samples
    if encoder is None or not encoder.encoding.encoder.matches(encoding.encoder):
        raise InputError(
            f"a site with rows to encode lacks the encoder {encoding.encoder.name}; give each the same `encoder`"
        )

    def with_vectors(sample: Sample | None) -> Sample | None:
        return sample and sample._replace(rows=encoder.encoded(sample.rows, encoding))

    return (yield from compute(lambda: list(map(with_vectors, samples))))


def _through_the_gate(
    me: Seat, facts: Facts, options: DistillOptions, own: Sample | None, labelled: bool, count: RowCount
) -> Method[tuple[Sample | None, RowCount]]:
    """Without the rows whose label is that of a few, and blurred if the job asks for that."""
    people, labels = (own.people, own.y) if own and labelled else (None, np.empty((0, facts.task.outputs)))
    all_rows, (_, is_rare) = yield from together(
        me, add_up(np.array(len(own.y) if own else 0), COUNTS), me.gate.exceptions(people, labels)
    )
    if own and is_rare.any():
        own, count = own.take(~is_rare.any(axis=1)), count.without(RARE_TARGET, is_rare.any(axis=1).sum())
    if options.blurs:
        names = tuple(name for name in options.probe_columns or facts.columns if name not in options.texts)
        rows = yield from blurred(me, names, own.rows if own else None, own.people if own else None, int(all_rows))
        own = own._replace(rows=rows) if own and rows else own
    return own, count


def _count(me: Seat, own: Sample | None, labelled: bool) -> RowCount:
    if own is None or me.refusal or me.site.table is None:
        return NO_ROWS
    count = me.site.table.count
    if not labelled:
        count = count.without(THINNED, max(count.used - MAX_ROWS, 0))
    return count.without(OTHER_CLASS if labelled else NO_ANSWER, count.used - len(own.y))


def own_role(me: Seat, offer: Offer) -> Role:
    if offer.gives_labels:
        me.allows("use_labels")  # which puts it on record for this job too
    return Role(
        refusal=offer.refusal or me.refusal,
        teaches=offer.own is not None and len(offer.own.y) > 0,
        gives_labels=offer.gives_labels,
        allows=tuple(filter(me.would_allow, ASKED_APART)),
        has_holdout=offer.holdout is not None,
        answers_holdout=offer.holdout_as_said is not None,
        names_people=offer.own is not None and offer.own.people is not None,
    )


def agreed_sources(me: Seat, options: DistillOptions, offer: Offer, roles: dict[str, Role]) -> Sources:
    me.require_quorum({name: each.refusal for name, each in roles.items() if each.refusal})

    labellers = sum(each.gives_labels for each in roles.values())
    if options.use_labels and labellers < (MASKED_QUORUM if options.probe_columns else 1):
        raise InputError("using labels needs sites that allow use_labels, and have the target in their train_data")
    if options.uses_own_rows and sum(each.teaches for each in roles.values()) < MASKED_QUORUM:
        raise InputError(f"masks need {MASKED_QUORUM} sites with train_data that has a label or an answer; give probes")

    company = MASKED_QUORUM if me.masked else 1
    tuners = [name for name, each in roles.items() if each.has_holdout]
    if len(tuners) < company:
        return Sources(offer.own, offer.at_probes, None, None, roles, [], offer.count)
    enough_answer = sum(each.answers_holdout for each in roles.values()) >= company
    said = offer.holdout_as_said if enough_answer else None
    return Sources(offer.own, offer.at_probes, offer.holdout, said, roles, tuners, offer.count)


def _probe(me: Seat, facts: Facts, probes: Rows, rule: str) -> Method[tuple[Sample | None, dict[str, str]]]:
    """The swarm's answers, at the opener; and why each site that had no vote had none."""
    if not MIN_PROBES <= len(probes) <= MAX_ROWS:
        raise InputError(f"give from {MIN_PROBES} to {MAX_ROWS:,} probes; there are {len(probes):,}")

    fusion = yield from predict(me, facts, PredictOptions(rows=probes, rule=rule))
    sample = found = None
    if fusion is not None:
        sample = Sample.of_answers(probes, fusion.said).answered()
        found = len(sample.y), {name: note.why for name, note in fusion.abstentions.items() if note.skipped is None}

    answered, absent = yield from decide(me, tuple[int, dict[str, str]], found)
    if not answered:
        raise InputError("the sites could answer none of the probes; predicting on them says why")
    return sample, absent


def _own_answers(me: Seat, facts: Facts, train: Labelled | None) -> Method[Sample | None]:
    """Those of the site's model at its training inputs. A site that has none withdraws."""
    if train is None:
        me.withdraw("it has no train_data")
        return None
    train = train.thinned(MAX_ROWS)
    ballot = yield from cast_ballot(me, facts, train.rows)
    if ballot.failure is not None:
        me.withdraw(ballot.failure)
        return None
    return Sample.of_answers(train.rows, ballot.predictions(), train.people).answered()


def _usable(data: Labelled | None, columns: tuple[str, ...]) -> Labelled | None:
    """The site's own rows may lack columns that other sites use, and that the probes therefore have."""
    are_images = data is not None and data.rows.shape is not None and columns == (IMAGE,)
    return data if are_images or (data is not None and data.rows.has(columns)) else None
