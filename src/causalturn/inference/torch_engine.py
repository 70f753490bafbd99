"""The eager PyTorch engine."""

import threading
from collections.abc import Sequence

from causalturn.core.samples import SAMPLE_RATE
from causalturn.inference.engine import DecodeRequest, Hypothesis
from causalturn.inference.greedy_search import BiasFactory, decode_greedy
from causalturn.models.backbone import Backbone

_CPU_BATCH_SECONDS, _GPU_BATCH_SECONDS = 120, 1000


class TorchEngine:
    """Implements `Engine` with any backbone on any device. Cancellation is checked before each layer."""

    def __init__(self, backbone: Backbone, model_id: str | None = None):
        self.backbone = backbone
        self.model_id = model_id
        batch_seconds = _GPU_BATCH_SECONDS if backbone.device.type == "cuda" else _CPU_BATCH_SECONDS
        self.max_batch_samples = batch_seconds * SAMPLE_RATE
        #: Replaces the context bias, so that a benchmark can force the transcripts of a model with random weights.
        self.create_bias: BiasFactory | None = None
        self._lock = threading.Lock()

    def decode(
        self, requests: Sequence[DecodeRequest], cancellation: threading.Event | None = None
    ) -> list[Hypothesis]:
        with self._lock:
            return decode_greedy(self.backbone, requests, create_bias=self.create_bias, cancellation=cancellation)

    def validate_context(self, text: str) -> None:
        self.backbone.tokenize_context(text)
