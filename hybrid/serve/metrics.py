"""The server's Prometheus metrics."""

from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_LATENCY_BUCKETS_S = (0.01, 0.025, 0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 1, 1.5, 2.5, 5, 10, 30, 120)
_BATCH_SIZE_BUCKETS = (1, 2, 4, 8, 16, 32, 64, 128, 256)


class ServerMetrics:
    """The collectors that `GET /metrics` exports. The label `interface` is "stream" or "file"."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        common_kwargs: dict[str, Any] = {"namespace": "hybrid", "registry": self.registry}
        labels = ["interface", "model"]
        self.requests = Counter("requests", "Streams opened and files uploaded", labels, **common_kwargs)
        self._errors = Counter(
            "errors", "Rejected or failed requests, by HTTP status", ["status"], **common_kwargs
        )
        self.audio_seconds = Counter("audio_seconds", "Duration of received audio", labels, **common_kwargs)
        self.open_streams = Gauge("streams", "Open streams", **common_kwargs)
        self.batch_size = Histogram(
            "batch_size", "Chunks per acoustic model batch", buckets=_BATCH_SIZE_BUCKETS, **common_kwargs
        )
        self.latency = Histogram(
            "latency_seconds",
            "Time from the last audio of a file or segment to its final result",
            labels,
            buckets=_LATENCY_BUCKETS_S,
            **common_kwargs,
        )
        self.first_word_latency = Histogram(
            "first_word_latency_seconds",
            "Time from a stream's first audio to its first word",
            ["model"],
            buckets=_LATENCY_BUCKETS_S,
            **common_kwargs,
        )

    def record_error(self, status: int) -> None:
        """Increment the error counter of the HTTP `status`."""
        self._errors.labels(int(status)).inc()
