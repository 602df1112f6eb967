"""`Swarm.run`"""

from dataclasses import dataclass
from typing import Any

from peerfuse._features import Feature, with_plugins
from peerfuse.agents.config.settings import check_settings
from peerfuse.agents.protocol.messages import Report
from peerfuse.client.connection import Route
from peerfuse.client.session import Session
from peerfuse.errors import InputError, warn
from peerfuse.fusion.runtime.job import Job
from peerfuse.fusion.runtime.packing import open_parcel
from peerfuse.fusion.runtime.plugin_job import Attended, job_to_run


@dataclass(frozen=True)
class JobResult:
    """What `Swarm.run` gives.

    Attributes:
        outcome: What the job's method returned.
        contributors: The sites that took part.
        missing: The others, each with the reason.

    Example:
        >>> result = swarm.run("correlation", columns=["age", "dose"])
        >>> result.outcome.matrix, result.missing
    """

    outcome: Any
    contributors: list[str]
    missing: dict[str, str]

    @classmethod
    def of(cls, job: Job[Any, Any], attended: Attended, report: Report) -> "JobResult":
        missing = dict(sorted((report.missing | attended.absent).items()))
        return cls(open_parcel(attended.outcome, job.outcome), sorted(set(report.members) - set(missing)), missing)


def find_job(plugin: str | Feature) -> tuple[Job[Any, Any], Job[Any, Attended]]:
    """As its author wrote it, and as it runs. A name is "plug-in" or "plug-in.job"."""
    given, _, name = plugin.partition(".") if isinstance(plugin, str) else (plugin, "", "")
    features = with_plugins([given])
    *_, feature = features
    name = name or feature.name
    if name not in feature.jobs or (running := job_to_run(features, name)) is None:
        choices = ", ".join(f"{feature.name}.{job}" for job in feature.jobs) or "none"
        raise InputError(f"the plug-in {feature.name} has no job {name!r}; it has {choices}")
    return features.job(name), running


def run(session: Session, plugin: str | Feature, via: str | None, options: dict[str, Any]) -> JobResult:
    job, running = find_job(plugin)
    checked = check_settings(job.options, options, job.name)
    masked = session.local and job.masks_for(checked).stance == "required"
    result = JobResult.of(job, *session.connection.ask(running, checked, Route(via, masked=masked)))
    for name, why in result.missing.items():
        warn(f"site {name} is missing: {why}")
    return result
