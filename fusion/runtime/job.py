"""A kind of job, declared once. Every runner starts it through `Job.take_part`, which enforces the declaration."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Literal, NamedTuple, TypeVar

from pydantic import ValidationError

from peerfuse._types import Frozen
from peerfuse.errors import InputError
from peerfuse.experts.permissions import PRIVATE, Permission
from peerfuse.experts.site import LoadedSite
from peerfuse.fusion.facts import Facts
from peerfuse.fusion.runtime.encoding import encoded
from peerfuse.fusion.runtime.masks import Masker
from peerfuse.fusion.runtime.packing import Parcel, open_parcel, parcel
from peerfuse.fusion.runtime.seat import Meeting, Seat
from peerfuse.fusion.runtime.steps import Method
from peerfuse.tables.rows import Rows

Options = TypeVar("Options", bound=Frozen)
Outcome = TypeVar("Outcome", bound=Frozen)


class NoOptions(Frozen):
    pass


class Masks(NamedTuple):
    """How a job stands to masks. `what` is the subject of the sentence that refuses it."""

    stance: Literal["required", "allowed", "refused"]
    what: str = "this job"

    def check(self, masked: bool) -> None:
        if self.stance == "refused" and masked:
            raise InputError(f"{self.what} needs single sites' values, which `masked = true` promises to hide")
        if self.stance == "required" and not masked:
            raise InputError(f"{self.what} needs masks, or its sums would give the sites' rows away; set masked = true")


EITHER_WAY = Masks("allowed")


class Part(NamedTuple):
    """One member's part in an attempt, ready to run. The method ends with the outcome at the opener."""

    seat: Seat
    method: Method[Parcel | None]
    rows: Rows | None  # the asker's, if the options have a field of that name
    slow_import: str | None  # the job's


@dataclass(frozen=True)
class Question(Generic[Options, Outcome]):
    """Anything that an asker can put to an agent."""

    name: str
    options: type[Options]  # checked on arrival
    outcome: type[Outcome]

    def read_options(self, options: Parcel) -> Options:
        try:
            return open_parcel(options, self.options)
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"]))
            raise InputError(f"bad option {where[:60]}: {first['msg']}") from None


@dataclass(frozen=True)
class Job(Question[Options, Outcome]):
    """A question that the whole swarm works on. Only the opener's outcome counts; the others may return None."""

    permission: Permission | None  # a site without it gets a seat with no data and no model. None: any will do
    masks: Masks | Callable[[Options], Masks]
    method: Callable[[Seat, Facts, Options], Method[Outcome | None]]
    needs_quorum: bool = True
    slow_import: str | None = None  # a library that it may load, which holds the GIL for seconds meanwhile

    def masks_for(self, options: Options) -> Masks:
        return self.masks if isinstance(self.masks, Masks) else self.masks(options)

    def take_part(self, site: LoadedSite, meeting: Meeting, facts: Facts, sent: Parcel, masker: Masker | None) -> Part:
        """`sent` is the asker's options. Nothing of the method runs until the first step is asked for."""
        options = self.read_options(sent)
        self.masks_for(options).check(meeting.masked)

        seat = Seat(site.name, *meeting, site)
        if site.name in facts.excluded and self.permission != PRIVATE:  # exclusion goes by rows, so it would leak
            seat.withdraw(facts.excluded[site.name])
        elif self.permission is None and not site.allow:
            seat.withdraw("it allows nothing")
        elif self.permission is not None and self.permission not in site.allow:
            seat.withdraw(f"it doesn't allow {self.permission}")
        return Part(seat, self._run(seat, facts, options, masker), getattr(options, "rows", None), self.slow_import)

    def _run(self, seat: Seat, facts: Facts, options: Options, masker: Masker | None) -> Method[Parcel | None]:
        outcome = yield from encoded(self.method(seat, facts, options), len(seat.members), masker)
        if not seat.opens:
            return None
        if not isinstance(outcome, self.outcome):
            raise TypeError(f"{self.name} gave a {type(outcome).__name__}, not a {self.outcome.__name__}")
        return parcel(outcome)
