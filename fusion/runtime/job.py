"""A kind of job, declared once. Every runner starts it through `Job.take_part`, which enforces the declaration."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, Literal, NamedTuple, TypeVar

from pydantic import ValidationError

from peerfuse._types import Frozen
from peerfuse.errors import InputError
from peerfuse.experts.permissions import PRIVATE, Permission
from peerfuse.experts.site import LoadedSite
from peerfuse.fusion.runtime.encoding import encoded
from peerfuse.fusion.runtime.facts import Facts
from peerfuse.fusion.runtime.gate import Gate
from peerfuse.fusion.runtime.masks import Masker
from peerfuse.fusion.runtime.packing import Parcel, open_parcel, parcel
from peerfuse.fusion.runtime.seat import Meeting, Seat
from peerfuse.fusion.runtime.steps import Method
from peerfuse.tables.rows import Rows

Options = TypeVar("Options", bound=Frozen)
Outcome = TypeVar("Outcome", bound=Frozen)


class NoOptions(Frozen):
    pass


class RowCounts(NamedTuple):
    """Of one outcome."""

    rows: int
    unfamiliar: int
    fewest_voters: int  # on any row


class Masks(NamedTuple):
    """How a job stands to masks.

    Attributes:
        stance: "required" if one site's terms would give its rows away; "refused" if the job needs single sites'
            values; and otherwise "allowed".
        what: The subject of the sentence that refuses the job.

    Example:
        >>> Masks("required", "a table of counts")
    """

    stance: Literal["required", "allowed", "refused"]
    what: str = "this job"

    def check(self, masked: bool) -> None:
        if self.stance == "refused" and masked:
            raise InputError(f"{self.what} needs single sites' values, which `masked = true` promises to hide")
        if self.stance == "required" and not masked:
            raise InputError(f"{self.what} needs masks, or its sums would give the sites' rows away; set masked = true")


EITHER_WAY = Masks("allowed")


class Sharing(NamedTuple):
    """How small requests for a job go together in one attempt. Its options have `rows`."""

    key: Callable[[Any], Hashable | None]  # of options: equal for those that can go together, and None for no company
    join: Callable[[Sequence[Any]], Frozen]  # their options as one
    reasons: Callable[[Any], Any]  # of an outcome: what is usual, if its request was asked alone
    divide: Callable[[Any, Sequence[int], Any], Sequence[Frozen | None]]  # the outcome, by rows and by what is usual


class Part(NamedTuple):
    """One member's part in an attempt, ready to run. The method ends with the outcome at the opener."""

    seat: Seat
    method: Method[Parcel | None]
    rows: Rows | None  # the asker's, if the options have a field of that name
    slow_import: str | None  # the job's
    is_shared: bool = False  # whether those rows are several callers', likewise
    in_one_sum: Callable[[], Callable[[Rows], Method[Any]] | None] | None = None  # the job's, for this seat


@dataclass(frozen=True)
class Question(Generic[Options, Outcome]):
    """Anything that an asker can put to an agent."""

    name: str
    options: type[Options]  # checked on arrival
    outcome: type[Outcome]
    mixes: bool = field(default=False, kw_only=True)  # parties of the last release can take part in it

    def read_options(self, options: Parcel) -> Options:
        try:
            return open_parcel(options, self.options)
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"]))
            raise InputError(f"bad option {where[:60]}: {first['msg']}") from None


@dataclass(frozen=True)
class Job(Question[Options, Outcome]):
    """A question that the whole swarm works on. Only the opener's outcome counts; the others may return None.

    Attributes:
        name: What askers call it by.
        options, outcome: The `Frozen` classes of what the asker sends, and of what it gets.
        permission: The entry of `allow` that it needs. A site without it gets a seat with no data and no model.
        masks: Its `Masks`, or a function from its options to them.
        method: What every member runs, given its `Seat`, the survey's facts and the options.

    Example:
        >>> job = Job("count", Options, Count, "count", Masks("allowed"), count)
    """

    permission: Permission | None  # a site without it gets a seat with no data and no model. None: any will do
    masks: Masks | Callable[[Options], Masks]
    method: Callable[[Seat, Facts, Options], Method[Outcome | None]]
    needs_quorum: bool = True
    slow_import: str | None = None  # a library that it may load, which holds the GIL for seconds meanwhile
    needs_survey: bool = True  # without one, its facts are the defaults
    needs_target: bool = True  # where the swarm has several, it runs only for one that the asker names
    sharing: Sharing | None = None
    # The same method for any other rows of that shape, if it is one query and one sum to the opener; or else None.
    in_one_sum: Callable[[Seat, Facts, Options], Callable[[Rows], Method[Outcome | None]] | None] | None = None
    row_counts: Callable[[Outcome], RowCounts] | None = None  # for the metrics

    def masks_for(self, options: Options) -> Masks:
        return self.masks if isinstance(self.masks, Masks) else self.masks(options)

    def take_part(
        self, site: LoadedSite, meeting: Meeting, facts: Facts, sent: Parcel, masker: Masker | None, target: str = ""
    ) -> Part:
        """`sent` is the asker's options. Nothing of the method runs until the first step is asked for."""
        options = self.read_options(sent)
        self.masks_for(options).check(meeting.masked)

        seat = Seat(site.name, *meeting, site, Gate(facts.min_count))
        seat.used, seat.granted = [self.permission] if self.permission else [], site.granted
        if target:
            facts = facts_about(facts, target)
            seat.narrow_to(target)
            site = site if seat.refusal else seat.site
        elif facts.targets and self.needs_target:
            raise InputError(f"{self.name} is for one target, but the swarm has several; run a swarm for that one")
        if self.needs_quorum:
            self._hold_to_quorum(seat, site.quorum, facts.quorum)
        if site.name in facts.excluded and self.permission != PRIVATE:  # exclusion goes by rows, so it would leak
            seat.withdraw(facts.excluded[site.name])
        elif self.permission is None and not site.allow:
            seat.withdraw("it allows nothing")
        elif self.permission is not None and self.permission not in site.allow:
            seat.withdraw(f"it doesn't allow {self.permission}")
        elif not seat.masked and self._draws_on_a_few(site, seat.gate):
            seat.withdraw(f"its train_data has under {seat.gate.min_count} people, whom only masks would hide")
        if site.features.lacks_rule(rule := getattr(options, "rule", None)):
            seat.withdraw(f"it doesn't list the plug-in that has the rule {rule}")
        rows, is_shared = getattr(options, "rows", None), getattr(options, "shared", False)
        in_one_sum = self.in_one_sum and partial(self.in_one_sum, seat, facts, options)
        return Part(seat, self._run(seat, facts, options, masker), rows, self.slow_import, is_shared, in_one_sum)

    def _draws_on_a_few(self, site: LoadedSite, gate: Gate) -> bool:
        discloses = site.features.permissions.get(self.permission or "")
        return bool(discloses and "train_data" in discloses.draws_on and gate.few(site.people))

    def _hold_to_quorum(self, seat: Seat, own: int, strictest: int) -> None:
        """All go by the strictest of the sites' quorums, if they are that many. A site with a higher one withdraws."""
        if seat.quorum < strictest <= len(seat.members):
            seat.quorum = strictest
        # The survey is what finds the strictest, so there the members only have to be enough.
        if own > (seat.needed if self.permission else len(seat.members)):
            seat.withdraw(f"its own quorum is {own}")

    def _run(self, seat: Seat, facts: Facts, options: Options, masker: Masker | None) -> Method[Parcel | None]:
        outcome = yield from encoded(self.method(seat, facts, options), len(seat.members), masker, seat.with_old)
        if not seat.opens:
            return None
        if not isinstance(outcome, self.outcome):
            raise TypeError(f"{self.name} gave a {type(outcome).__name__}, not a {self.outcome.__name__}")
        return parcel(outcome, seat.with_old)


def facts_about(facts: Facts, target: str) -> Facts:
    if target not in facts.targets:
        raise InputError(
            f"the agents' swarm file doesn't list {target[:100]!r} among several targets; use the same file"
        )
    return facts.targets[target]
