"""An agent's Prometheus metrics. Their labels are names from the swarm file and from this code, never from a job."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from peerfuse.agents.process.metrics_server import Health
from peerfuse.agents.protocol.effects import Audit
from peerfuse.agents.protocol.messages import Answer
from peerfuse.fusion.runtime.job import Job
from peerfuse.fusion.runtime.packing import open_parcel

SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)
VOTERS = (1, 2, 3, 4, 5, 7, 10, 15, 20, 50, 100, 1000)
REFUSED_KEYS = "Connections by keys that it doesn't list."
RELOAD_FAILED = "Whether the last reload failed, so that the files on disk are not those in force."


class Snapshot(NamedTuple):
    """What the loop last saw. Scrapes come on other threads, and read only this."""

    at: float
    members: int
    agents: int
    quorum: int
    round_trips: dict[str, float | None]  # by neighbour; None while the link is down
    sent: dict[str, int]
    received: dict[str, int]
    refused_keys: int
    reload_failed: bool
    relays: dict[str, bool]  # whether each can be reached
    twins: tuple[str, ...]

    @property
    def in_quorum(self) -> bool:
        return self.members >= self.quorum


class Metrics(Collector):
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        registry = self.registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"peerfuse_{name}", text, labels, registry=registry)

        def histogram(name: str, text: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
            return Histogram(f"peerfuse_{name}", text, labels, buckets=buckets, registry=registry)

        # Prometheus keeps the label `job` for itself.
        self._jobs = counter("jobs", "Attempts that this site had a part in.", "kind", "outcome")
        self._rows = counter("rows", "Askers' rows in those attempts.", "kind", "outcome")
        self._model = histogram("model_seconds", "Time in this site's model, for each attempt.", SECONDS)
        self._answers = counter("answers", "Jobs that askers put to this agent.", "kind", "outcome")
        self._latency = histogram("answer_seconds", "From such a job's arrival to its answer.", SECONDS, "kind")
        self._voters = histogram("voters", "The fewest voters on a row of such a prediction.", VOTERS)
        self._answered_rows = counter("answered_rows", "The rows of such predictions.")
        self._unfamiliar_rows = counter("unfamiliar_rows", "Those of them that are far outside the sites' data.")

    @property
    def health(self) -> Health:
        seen = self.snapshot
        return Health(seen.at, seen.in_quorum, f"{seen.members} agents are in reach; the quorum is {seen.quorum}")

    def audit(self, audit: Audit) -> None:
        self._jobs.labels(audit.job, audit.outcome).inc()
        self._rows.labels(audit.job, audit.outcome).inc(audit.rows)
        if audit.model_seconds:
            self._model.observe(audit.model_seconds)

    def answered(self, job: Job[Any, Any], answer: Answer, seconds: float) -> None:
        self._answers.labels(job.name, answer.problem.kind if answer.problem else "ok").inc()
        self._latency.labels(job.name).observe(seconds)
        if job.row_counts and answer.outcome is not None:
            counts = job.row_counts(open_parcel(answer.outcome, job.outcome))
            self._voters.observe(counts.fewest_voters)
            self._answered_rows.inc(counts.rows)
            self._unfamiliar_rows.inc(counts.unfamiliar)

    def collect(self) -> Iterator[Metric]:
        seen = self.snapshot
        yield GaugeMetricFamily("peerfuse_ready", "Whether this agent is in a quorum.", seen.in_quorum)
        yield GaugeMetricFamily("peerfuse_members", "Agents in reach, itself among them.", seen.members)
        yield GaugeMetricFamily("peerfuse_agents", "Agents in its swarm file.", seen.agents)
        yield GaugeMetricFamily("peerfuse_quorum", "Voters needed.", seen.quorum)
        yield CounterMetricFamily("peerfuse_refused_keys", REFUSED_KEYS, seen.refused_keys)

        up = GaugeMetricFamily("peerfuse_link_up", "Whether a link works.", labels=["peer"])
        trips = GaugeMetricFamily("peerfuse_link_round_trip_seconds", "Of a link that works.", labels=["peer"])
        for peer, seconds in seen.round_trips.items():
            up.add_metric([peer], seconds is not None)
            if seconds is not None:
                trips.add_metric([peer], seconds)
        traffic = CounterMetricFamily("peerfuse_link_bytes", "Before encryption.", labels=["peer", "direction"])
        for direction, counts in {"sent": seen.sent, "received": seen.received}.items():
            for peer, count in counts.items():
                traffic.add_metric([peer, direction], count)
        yield from (up, trips, traffic)

        yield GaugeMetricFamily("peerfuse_reload_failed", RELOAD_FAILED, seen.reload_failed)
        yield gauge_by("peerfuse_relay_up", "Whether this agent reaches a relay.", "relay", seen.relays)
        twins = dict.fromkeys(seen.twins, True)
        yield gauge_by("peerfuse_two_processes", "Neighbours that two processes run as.", "site", twins)


def gauge_by(name: str, text: str, label: str, values: Mapping[str, float]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(name, text, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
