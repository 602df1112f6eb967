"""What an agent does with an asker's question: it answers a few by itself, and hands the jobs to its opener."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from peerfuse._features import Features
from peerfuse.agents.protocol.links.asker_links import AskerLinks, key_of
from peerfuse.agents.protocol.links.mesh import Mesh
from peerfuse.agents.protocol.messages import Answer, Ask, Cancel, Problem
from peerfuse.agents.protocol.node.faults import FaultPlayer
from peerfuse.agents.protocol.node.grants import Grants
from peerfuse.agents.protocol.node.inspection import INSPECT, Inspector
from peerfuse.agents.protocol.node.opener import Opener
from peerfuse.agents.protocol.questions import FAULT, ONLY_STATUS, STATUS, Obeyed
from peerfuse.errors import InputError
from peerfuse.fusion.runtime.job import Job
from peerfuse.fusion.runtime.packing import parcel
from peerfuse.fusion.runtime.plugin_job import job_to_run
from peerfuse.fusion.survey.job import SURVEY

OWN_JOBS: dict[str, Job[Any, Any]] = {job.name: job for job in (SURVEY, INSPECT)}  # any other is a feature's


def find_job(features: Features, name: str) -> Job[Any, Any] | None:
    return OWN_JOBS.get(name) or job_to_run(features, name)


@dataclass
class Reception:
    mesh: Mesh
    askers: AskerLinks
    opener: Opener
    grants: Grants
    inspector: Inspector
    player: FaultPlayer
    features: Callable[[], Features]  # a reload may change them
    allow_faults: bool

    def take(self, asker: str, message: Ask | Cancel, now: float) -> None:
        if isinstance(message, Cancel):
            self.opener.cancel(asker, message.job)
            self.askers.discard(asker, message.job, now)
            return
        try:
            answer = self._answer(asker, message, now)
        except InputError as error:
            answer = Answer(message.job, problem=Problem.of(error, self.mesh.name))
        if answer:
            self.askers.answer(asker, answer, now)

    def forget(self, asker: str) -> None:
        self.askers.close(asker)
        self.opener.cancel(asker)

    def _answer(self, asker: str, ask: Ask, now: float) -> Answer | None:
        """None if the opener has taken it on."""
        is_old = self.askers.is_old(asker)
        if ask.kind == STATUS.name:
            return Answer(ask.job, parcel(self.opener.planner.view(now), is_old))
        if ask.kind != INSPECT.name and key_of(asker) in self.mesh.roster.agent_by_key:
            raise InputError(ONLY_STATUS)
        if ask.kind == FAULT.name:
            return Answer(ask.job, parcel(self._obey(asker, ask)))

        features = self.features()
        job = find_job(features, ask.kind)
        if is_old and not (job and job.mixes):
            raise InputError("this asker must upgrade peerfuse for any job but predict and status")
        if job is None:
            return self.opener.referral(ask)
        if not (job.mixes or ask.needs):
            ask = ask._replace(needs=features.needed_for(job.name))
        self.opener.accept(asker, ask, job, now, is_old)
        return None

    def _obey(self, asker: str, ask: Ask) -> Obeyed:
        name = self.mesh.name
        if not self.allow_faults:
            raise InputError(f"agent {name} takes no faults; start it with --allow-faults or PEERFUSE_ALLOW_FAULTS=1")
        if self.grants.is_narrowed(key_of(asker)):
            raise InputError(f"agent {name} takes no faults from an asker that has an `allow` of its own")
        self.player.obey(FAULT.read_options(ask.options))
        self.inspector.doubt_the_model()
        return Obeyed()
