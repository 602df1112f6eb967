"""A relay's Prometheus metrics."""

from collections.abc import Iterator
from typing import NamedTuple

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from peerfuse.agents.process.metrics import REFUSED_KEYS, RELOAD_FAILED, gauge_by
from peerfuse.agents.process.metrics_server import Health


class Snapshot(NamedTuple):
    """What the loop last saw. Scrapes come on other threads, and read only this."""

    at: float
    connected: dict[str, bool]  # by agent
    streams: int
    carried: int
    refused_keys: int
    reload_failed: bool


class RelayMetrics(Collector):
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot, self.registry = snapshot, CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)

    @property
    def health(self) -> Health:
        return Health(self.snapshot.at, True, f"{sum(self.snapshot.connected.values())} agents are connected")

    def collect(self) -> Iterator[Metric]:
        seen = self.snapshot
        yield gauge_by("peerfuse_relay_site_up", "Whether a site is connected to this relay.", "site", seen.connected)
        yield GaugeMetricFamily("peerfuse_relay_streams", "Connections between parties that it carries.", seen.streams)
        yield CounterMetricFamily("peerfuse_relay_bytes", "That it has passed on.", seen.carried)
        yield CounterMetricFamily("peerfuse_refused_keys", REFUSED_KEYS, seen.refused_keys)
        yield GaugeMetricFamily("peerfuse_reload_failed", RELOAD_FAILED, seen.reload_failed)
