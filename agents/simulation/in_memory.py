"""A whole swarm in this process, with no tree, link or clock: the paper's central server."""

import hashlib
import random
from collections.abc import Mapping

from peerfuse.experts.site import LoadedSite
from peerfuse.fusion.runtime.facts import Facts
from peerfuse.fusion.runtime.in_memory import run_together
from peerfuse.fusion.runtime.job import Job, Options, Outcome
from peerfuse.fusion.runtime.masks import Masker
from peerfuse.fusion.runtime.packing import open_parcel, pack, parcel
from peerfuse.fusion.runtime.seat import Meeting
from peerfuse.fusion.survey.job import SURVEY, SurveyOptions


class InMemorySwarm:
    """It surveys the sites when it is made. `seed` fixes the order in which members take their turns and add."""

    def __init__(
        self,
        sites: Mapping[str, LoadedSite],
        quorum: int = 1,
        masked: bool = False,
        classes: tuple[str, ...] | None = None,
        seed: int = 0,
        target_range: tuple[float, float] | None = None,
    ) -> None:
        self.sites, self.quorum, self.masked = dict(sites), quorum, masked
        self._draws = random.Random(seed)
        self.facts = Facts()
        targets = tuple(next(iter(sites.values())).targets)
        self.survey = self.ask(SURVEY, SurveyOptions(classes=classes, target_range=target_range, targets=targets))
        self.facts = self.survey.facts

    def ask(self, job: Job[Options, Outcome], options: Options, opener: str | None = None) -> Outcome:
        members = tuple(sorted(self.sites))
        meeting = Meeting(members, opener or members[0], self.quorum if job.needs_quorum else 1, self.masked)
        attempt, sent = self._draws.randbytes(16), parcel(options)
        methods = {
            name: job.take_part(site, meeting, self.facts, sent, self._masker(name, attempt)).method
            for name, site in self.sites.items()
        }
        outcome = run_together(methods, self._draws)[meeting.opener]
        assert outcome is not None
        return open_parcel(outcome, job.outcome)

    def _masker(self, name: str, attempt: bytes) -> Masker | None:
        """There is nobody to hide from here, so a pair's secret is only a hash of its names."""
        if not self.masked:
            return None
        others = [other for other in self.sites if other != name]
        return Masker(name, {other: hashlib.sha256(pack(sorted([name, other]))).digest() for other in others}, attempt)
