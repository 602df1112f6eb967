"""The gateway's Prometheus metrics. A label is a route, a status or a site, and never comes from a request."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from peerfuse.launcher.serve.service import Answer, Outlook

PREFIX = "peerfuse_gateway"
SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)
VOTERS = (1, 2, 3, 4, 5, 7, 10, 15, 20, 30, 50, 100)


class Metrics:
    def __init__(self, under_way: Callable[[], int]) -> None:
        self._registry = own = CollectorRegistry()
        ProcessCollector(registry=own)
        self._requests = Counter(f"{PREFIX}_requests", "Requests answered.", ["route", "code"], registry=own)
        self._seconds = Histogram(
            f"{PREFIX}_request_seconds", "Time to answer a request.", ["route"], buckets=SECONDS, registry=own
        )
        Gauge(f"{PREFIX}_requests_under_way", "Predictions in the queue.", registry=own).set_function(under_way)

        rows = Counter(f"{PREFIX}_rows", "Rows, by whether they got a prediction.", ["outcome"], registry=own)
        self._answered, self._unanswered = rows.labels("answered"), rows.labels("unanswered")
        self._unfamiliar = Counter(f"{PREFIX}_unfamiliar_rows", "Rows far outside the sites' data.", registry=own)
        self._voters = Histogram(f"{PREFIX}_voters", "Sites that voted on a request.", buckets=VOTERS, registry=own)

        self._ready = Gauge(f"{PREFIX}_ready", "Whether the swarm can predict.", registry=own)
        self._stale = Gauge(f"{PREFIX}_calibration_stale", "Whether a site has changed since.", registry=own)
        self._site_up = Gauge(f"{PREFIX}_site_up", "Whether a site is in the swarm.", ["site"], registry=own)
        self._round_trip = Gauge(
            f"{PREFIX}_link_round_trip_seconds", "Of each working link between agents.", ["a", "b"], registry=own
        )

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        self._seconds.labels(route).observe(seconds)

    def count_rows(self, answer: Answer) -> None:
        statuses = answer.columns["status"].tolist()
        answered = statuses.count("ok")
        self._answered.inc(answered)
        self._unanswered.inc(len(statuses) - answered)
        if answer.unfamiliar is not None and (unfamiliar := int(answer.unfamiliar.sum())):
            self._unfamiliar.inc(unfamiliar)
        self._voters.observe(len(answer.contributors))

    def show(self, outlook: Outlook) -> None:
        self._ready.set(outlook.ready)
        if not (swarm := outlook.swarm):
            return
        self._stale.set(bool(swarm["calibration_stale"]))
        self._site_up.clear()
        for name in (*swarm["up"], *swarm["missing"]):
            self._site_up.labels(name).set(name in swarm["up"])
        self._round_trip.clear()
        for a, b, seconds in swarm["round_trips"]:
            self._round_trip.labels(a, b).set(seconds)

    def text(self) -> bytes:
        return generate_latest(self._registry)
