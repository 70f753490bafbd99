"""An engine around a plain function, for tests and benchmarks."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from causalturn.core.samples import SAMPLE_RATE
from causalturn.inference.engine import DecodeRequest, Hypothesis


@dataclass
class FunctionEngine:
    """Implements `Engine` with `function`. It has no context limit and ignores cancellation."""

    function: Callable[[Sequence[DecodeRequest]], list[Hypothesis]]
    model_id: str | None = None
    max_batch_samples: int = 120 * SAMPLE_RATE

    def decode(
        self, requests: Sequence[DecodeRequest], cancellation: threading.Event | None = None
    ) -> list[Hypothesis]:
        return self.function(requests)

    def validate_context(self, text: str) -> None:
        return None
