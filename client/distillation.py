"""One distillation under way. Its jobs share their probes and lessons, which the sites keep from one to the next."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from peerfuse._types import Frozen
from peerfuse.client.connection import Connection, Route
from peerfuse.errors import InputError
from peerfuse.fusion.distill.memory import FORGOTTEN
from peerfuse.fusion.distill.sources import Teaching
from peerfuse.fusion.runtime.job import Job

Outcome = TypeVar("Outcome", bound=Frozen)


@dataclass
class Distillation:
    connection: Connection
    route: Route
    teaching: Teaching
    members: tuple[str, ...] = ()  # of the latest job; none before the first
    absent: dict[str, str] = field(default_factory=dict)  # from any job, and why
    sums: int = 0
    sent_bytes: int = 0  # in those sums, over all links

    def ask(self, job: Job[Any, Outcome], reminder: Mapping[str, object] | None = None, **options: object) -> Outcome:
        """The probes, and the options in `reminder`, are sent only if some site can't go by what it has kept."""
        if self.members:
            probes = self.teaching.probe_columns, self.teaching.probe_count
            try:
                return self._ask(job, options | {"afresh": False, "rows": None, "kept_probes": probes})
            except InputError as error:
                if str(error) != FORGOTTEN:
                    raise
        return self._ask(job, {**options, **(reminder or {})})

    def _ask(self, job: Job[Any, Outcome], options: dict[str, object]) -> Outcome:
        outcome, report = self.connection.ask(job, job.options(**dict(self.teaching) | options), self.route)
        self.members = tuple(report.members)
        self.absent |= report.missing
        self.sums += report.cost.sums
        self.sent_bytes += report.cost.bytes
        return outcome
