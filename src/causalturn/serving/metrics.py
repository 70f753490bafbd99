"""The Prometheus metrics of one server."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
_BATCH_SIZE_BUCKETS = (1, 2, 4, 8, 16, 32, 64)


class ServerMetrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.open_calls = self._create_gauge("open_calls", "Calls in progress.")
        self.max_calls = self._create_gauge("max_calls", "The limit on calls in progress.")
        self.healthy_workers = self._create_gauge("healthy_workers", "Workers whose engine responds.")
        self.calls = self._create_counter("calls", "Admitted calls.")
        self.rejected_calls = self._create_counter("rejected_calls", "Rejected handshakes.", "reason")
        self.call_errors = self._create_counter("call_errors", "Calls that ended with an Error message.", "code")
        self.audio_seconds = self._create_counter("audio_seconds", "Processed audio.")
        self.turn_ends = self._create_counter("turn_ends", "EndOfTurn messages.", "trigger")
        self.dropped_steps = self._create_counter("dropped_steps", "Partial and eager decodes dropped under load.")
        self.queue_seconds = self._create_histogram(
            "queue_seconds", "The time that a decode waited for a worker.", _SECONDS_BUCKETS, "priority"
        )
        self.decode_seconds = self._create_histogram("decode_seconds", "The time to decode a batch.", _SECONDS_BUCKETS)
        self.batch_size = self._create_histogram("batch_size", "Decodes per batch.", _BATCH_SIZE_BUCKETS)
        for trigger in ("model", "timeout", "manual"):
            self.turn_ends.labels(trigger)

    def _create_gauge(self, name: str, description: str) -> Gauge:
        return Gauge(f"causalturn_{name}", description, registry=self.registry)

    def _create_counter(self, name: str, description: str, *labels: str) -> Counter:
        return Counter(f"causalturn_{name}", description, labels, registry=self.registry)

    def _create_histogram(self, name: str, description: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
        return Histogram(f"causalturn_{name}", description, labels, registry=self.registry, buckets=buckets)
