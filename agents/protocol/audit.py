"""What a node reports of its work, for the log and the metrics. None of it holds a row, a label or a prediction."""

import hashlib
from typing import Literal, NamedTuple, Protocol

from peerfuse.agents.protocol.messages import Answer, AttemptId

Outcome = Literal["ok", "refused", "no vote", "dropped", "failed"]


class Audit(NamedTuple):
    """One site's part in one attempt. A job has a new attempt if one is dropped, and small jobs may share one."""

    attempt: AttemptId
    asker: str  # as this site lists its key; else the key
    job: str
    rows: int
    refusal: str | None
    outcome: Outcome | None = None  # None as it begins
    seconds: float = 0.0
    model_seconds: float = 0.0
    bytes: int = 0  # sent and received

    @property
    def id(self) -> str:
        """The same at every site."""
        return hashlib.sha256(repr(self.attempt).encode()).hexdigest()[:12]


class Observer(Protocol):
    def audit(self, audit: Audit) -> None:
        """At each site, when its part begins and when it ends."""

    def answered(self, job: str, answer: Answer, seconds: float) -> None:
        """At the agent that was asked."""
