"""Adds a forecast head to any engine. This module does not import torch."""

import math
import threading
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from causalturn.core.samples import SAMPLE_RATE, FloatArray
from causalturn.inference.engine import DecodeRequest, Engine, Hypothesis, is_concurrent, warm_up_engine
from causalturn.inference.memoization import decode_memoized
from causalturn.models.forecast_head import ForecastHeads

# `p_eager` is rounded to four decimals.
_MIN_PROBABILITY = 1e-4


def build_forecast_input(request: DecodeRequest, hypothesis: Hypothesis) -> FloatArray:
    """Return the head's input: the backbone's features, the marker's log-odds and the log of the clip's duration.

    Args:
        request: A request with `return_features`, whose audio ends `FORECAST_SILENCE_SECONDS` into a silence.
            Without `transcribe` there is no marker, and the result is the acoustic head's input.
        hypothesis: Its result.
    """
    if hypothesis.features is None:
        raise ValueError("the request must set return_features")
    p_eager = min(max(hypothesis.p_eager, _MIN_PROBABILITY), 1 - _MIN_PROBABILITY)
    marker_log_odds = [math.log(p_eager / (1 - p_eager))] if request.transcribe else []
    scalars = [*marker_log_odds, math.log(len(request.audio) / SAMPLE_RATE)]
    return np.concatenate((hypothesis.features, scalars), dtype=np.float32)


class ForecastingEngine:
    """Implements `Engine`. A request with `return_features` also gets `Hypothesis.forecast`."""

    def __init__(self, engine: Engine, heads: ForecastHeads, model_id: str | None = None):
        self.engine = engine
        self._heads = heads
        #: Unlike that of `engine`, it covers the heads.
        self.model_id = model_id
        self.is_concurrent = is_concurrent(engine)

    @property
    def max_batch_samples(self) -> int:
        return self.engine.max_batch_samples

    def decode(
        self, requests: Sequence[DecodeRequest], cancellation: threading.Event | None = None
    ) -> list[Hypothesis]:
        hypotheses = decode_memoized(self.engine, requests, cancellation)
        return [self._add_forecast(*pair) for pair in zip(requests, hypotheses, strict=True)]

    def validate_context(self, text: str) -> None:
        self.engine.validate_context(text)

    def warm_up(self) -> None:
        warm_up_engine(self.engine)

    def _add_forecast(self, request: DecodeRequest, hypothesis: Hypothesis) -> Hypothesis:
        if not request.return_features:
            return hypothesis
        head = self._heads.full if request.transcribe else self._heads.acoustic
        probabilities = head.predict(build_forecast_input(request, hypothesis))
        return replace(hypothesis, forecast=tuple(round(value, 5) for value in probabilities.tolist()))
