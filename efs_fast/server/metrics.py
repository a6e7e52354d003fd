"""The server's Prometheus metrics."""

from collections.abc import Iterable
from functools import partial

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from efs_fast.server.queues import Places

_BUCKET_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800)


class Metrics:
    """Holds one server's metrics in a registry of their own.

    Args:
        queues: The queues whose lengths are reported.

    Attributes:
        registry: All the metrics, for `/metrics` to render.
        requests: Counts requests, by route and status.
        latency: The seconds taken to answer, by route.
        lookups: Counts where questions found their index: in memory, on disk or nowhere.
    """

    def __init__(self, queues: Iterable[Places]) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter("efs_requests", "Requests answered.", ["route", "status"], registry=registry)
        self.latency = Histogram(
            "efs_request_seconds", "Time to answer.", ["route"], buckets=_BUCKET_SECONDS, registry=registry
        )
        self.lookups = Counter(
            "efs_index_lookups", "Where each question found its index.", ["found"], registry=registry
        )
        for place in ("memory", "disk", "nowhere"):
            self.lookups.labels(place)
        self._stages = Histogram(
            "efs_stage_seconds",
            "Busy time of a stage.",
            ["work", "stage"],
            buckets=_BUCKET_SECONDS,
            registry=registry,
        )
        waiting = Gauge("efs_queue_length", "Work that waits or runs.", ["queue"], registry=registry)
        for queue in queues:
            waiting.labels(queue.name).set_function(partial(getattr, queue, "taken"))

    def observe(self, work: str, timings: dict[str, float]) -> None:
        """Record the busy time of each stage that ran, leaving out start-up.

        Args:
            work: The label for the kind of work that was done.
            timings: Seconds by stage, as `Timings.to_dict` returns them.
        """
        for stage, seconds in timings.items():
            if seconds and stage != "start_up":
                self._stages.labels(work, stage).observe(seconds)
