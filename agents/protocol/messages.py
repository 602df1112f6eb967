"""Every message of the protocol. A field that is added goes last, with a default that means what its absence did."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from peerfuse._types import Array
from peerfuse.agents.config.roster import MAX_SECONDS
from peerfuse.errors import InputError, NoQuorum, OutOfTime, PeerfuseError, one_line
from peerfuse.fusion.runtime.packing import NO_OPTIONS, Parcel
from peerfuse.topology.membership import Record
from peerfuse.topology.summation import Schedule

AttemptId = tuple[str, int, int]  # the opener, the version of its record, and a count: each is above the last
LONGEST_TEXT = 2000  # of a problem
REASONS_SHOWN = 8
NOBODY: Mapping[str, str] = {}
UPGRADE = "it runs an older peerfuse, and must upgrade for any job but predict and status"
NO_FEATURES: Mapping[str, int] = {}
OVERRAN = "overran"  # the code of a problem that a model's running past `model_timeout` may have caused


def job_id(attempt: AttemptId) -> str:
    """What the asker, and every site's log, knows an attempt by."""
    return hashlib.sha256(repr(attempt).encode()).hexdigest()[:12]


class Problem(NamedTuple):
    """`retry`, `stranger` and `late` end an attempt, and the others a job.

    After `busy` the asker tries again, and after `elsewhere` it tries an agent that has the job's feature.
    """

    kind: Literal["retry", "stranger", "late", "busy", "elsewhere", "input", "quorum", "time", "failed"]
    message: str
    names: Mapping[str, str] = NOBODY  # the sites that are missing, or the one that is late or not listed
    code: str = ""  # of the error

    @classmethod
    def of(cls, error: BaseException, site: str) -> "Problem":
        """Whatever the error holds, this can be sent."""
        text = one_line(error)[:LONGEST_TEXT]
        code = str(error.code)[:LONGEST_TEXT] if isinstance(error, PeerfuseError) else ""
        if isinstance(error, NoQuorum):
            missing = {str(name): str(why)[:LONGEST_TEXT] for name, why in error.missing.items()}
            return cls("quorum", text, missing, code)
        if isinstance(error, InputError):
            return cls("input", text, code=code)
        return cls("failed", f"the job failed at site {site}: {text}", code=code)

    @classmethod
    def out_of_time(cls, seconds: float, setback: str = "") -> "Problem":
        cause = f"; the last attempt ended because {setback}" if setback else ""
        return cls("time", f"out of time after {seconds:.3g} s{cause}; see `deadline`")

    def error(self) -> PeerfuseError:
        kind = {"input": InputError, "elsewhere": InputError, "time": OutOfTime}.get(self.kind, PeerfuseError)
        error = self._no_quorum() if self.kind == "quorum" else kind(self.message)
        error.code = self.code
        return error

    def _no_quorum(self) -> NoQuorum:
        by_reason = defaultdict(list)
        for name, why in self.names.items():
            by_reason[why].append(name)
        reasons = [f"{', '.join(names)}: {why}" for why, names in by_reason.items()][:REASONS_SHOWN]
        listed = f" ({'; '.join(reasons)})" if reasons else ""
        return NoQuorum(f"no quorum: {self.message}{listed}", dict(self.names))


OVER = Problem("retry", "the job is over")  # from an opener of the last release, in place of a last total


class Ask(NamedTuple):
    """From an asker: a job."""

    job: int
    kind: str
    options: Parcel
    seconds: Annotated[float, Field(gt=0, le=MAX_SECONDS)]
    schedule: Schedule = "once"
    masked: bool = False
    small: bool = False  # it goes ahead of bulk jobs, and may share an attempt
    within: Annotated[float, Field(gt=0, le=MAX_SECONDS)] | None = None  # the time that models have for their votes
    needs: Mapping[str, int] = NO_FEATURES  # their versions. With none, agents of the last release may take part
    sites: str = ""  # those in the asker's own swarm file, a name to a line. No other gets the job
    target: str = ""  # the one that it is about, where the swarm has several


class Cancel(NamedTuple):
    """From an asker: it no longer waits for that job."""

    job: int


class Cost(NamedTuple):
    """Of the attempt that succeeded."""

    sums: int = 0
    messages: int = 0  # of Eq. 11
    bytes: int = 0  # of rows, terms and notes, over all links
    queries: int = 0
    model_seconds: dict[str, float] | None = None  # by site, in a bulk job; infinite for a model that overran

    def share(self, of_rows: float) -> "Cost":
        """For one of the jobs that shared the attempt."""
        return Cost(self.sums, self.messages, round(self.bytes * of_rows), round(self.queries * of_rows))


class Report(NamedTuple):
    """How a job went, whatever its kind."""

    root: str
    edges: tuple[tuple[str, str], ...]
    missing: dict[str, str]  # the sites that were not members, and why
    lineup_id: str
    reach: dict[str, float]  # over wide-area links: the seconds that a sum takes if opened at each member
    dropped: int  # attempts
    cost: Cost
    attempt: AttemptId | None = None  # that succeeded
    versions: bytes = b""  # of the members' models and data, for `read_versions`

    @property
    def id(self) -> str | None:
        return self.attempt and job_id(self.attempt)

    @property
    def members(self) -> list[str]:
        """Without those that only relayed."""
        return sorted({self.root, *(child for _, child in self.edges)} - self.missing.keys())


class Answer(NamedTuple):
    """To an asker: an outcome or a problem. After a refusal, those `in_reach` of the opener need not be asked."""

    job: int
    outcome: Parcel | None = None
    report: Report | None = None
    problem: Problem | None = None
    in_reach: tuple[str, ...] = ()


class News(NamedTuple):
    records: list[Record]
    wants_all: bool = False


class Start(NamedTuple):
    """Down the tree from the opener. `plan` and `facts` stay packed, because agents cache what they mean."""

    attempt: AttemptId
    plan: bytes
    facts: bytes
    asker: str  # its key
    quorum: int
    ask: Ask
    with_old: bool = True  # a party of the last release takes part
    relays: tuple[str, ...] = ()  # those in the tree that lack the job's feature, and only pass its messages on
    keep: int = 0  # the number under which members are to keep this, for a Repeat

    @property
    def opener(self) -> str:
        return self.attempt[0]

    def as_kept(self) -> "Start":
        """Without its options, since no site keeps an asker's rows."""
        return self._replace(keep=0, ask=self.ask._replace(options=NO_OPTIONS))


class Repeat(NamedTuple):
    """A Start that differs from a kept one only in these."""

    attempt: AttemptId
    kept: int
    seconds: float
    within: float | None
    is_body: bool  # the options have the same head as those that were kept, and only the rest is sent
    options: memoryview


class Term(NamedTuple):
    """An Eq. 11 message."""

    attempt: AttemptId
    step: int
    round: int
    values: Array | None
    notes: dict[str, Parcel]
    queries: int
    model_seconds: dict[str, float] | None


class Letter(NamedTuple):
    """From one member to another, relayed along the tree."""

    attempt: AttemptId
    sender: str
    to: str
    parcel: Parcel


class Abort(NamedTuple):
    attempt: AttemptId
    by: str
    problem: Problem


class Ended(NamedTuple):
    """To a neighbour: the sender's method has returned, after so many sums."""

    attempt: AttemptId
    sums: int


Message = Ask | Answer | News | Start | Term | Letter | Abort | Ended | Cancel
Addressed = tuple[str, Term | Letter | Abort | Ended]  # with the neighbour that it goes to
KINDS: tuple[type[Message], ...] = (Ask, Answer, News, Start, Term, Letter, Abort, Ended, Cancel)
