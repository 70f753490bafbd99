"""The forecast head's training data: the frozen adapter's features at every stop of some recordings."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from causalturn.core.language import ENGLISH
from causalturn.core.policy import Policy
from causalturn.core.samples import SAMPLE_RATE, FloatArray, Samples, seconds_to_samples
from causalturn.core.text import truncate_context
from causalturn.core.timeline import Timeline
from causalturn.evaluation.conditions import Condition
from causalturn.evaluation.config import ConditionName
from causalturn.inference.engine import DecodeRequest, Engine, decode_in_batches
from causalturn.inference.forecasting import build_forecast_input
from causalturn.labeling.forecast_targets import (
    FORECAST_SILENCE_SECONDS,
    TURN_ONLY_WINDOW_SECONDS,
    SpeechInterval,
    Stop,
    find_stops,
)
from causalturn.streaming.session_status import PRE_ROLL_SAMPLES
from causalturn.streaming.speech_detector import detect_boundaries
from causalturn.utils.cache import get_or_compute
from data_synth.templates import sample_exchange

# The share of stops that are decoded with a context, so that the head is calibrated with and without one.
_CONTEXT_SHARE = 0.3


@dataclass(frozen=True)
class StopFeatures:
    """The inputs of both heads, and the target, at a stop at which the adapter had decoded at least one word."""

    #: (input size,)
    inputs: FloatArray
    acoustic_inputs: FloatArray
    target: int


def extract_stop_features(
    engine: Engine, policy: Policy, recording: Timeline, conditions: Sequence[ConditionName] = ("clean",)
) -> list[StopFeatures]:
    """Decode each stop of `recording` as a session with `policy` would. Results are cached on disk.

    The recording's id selects the one of `conditions` under which it is rendered.
    """
    audio = Condition(conditions[crc32(recording.id.encode()) % len(conditions)]).render_stream(recording)
    stops = find_stops(recording, _detect_speech(audio, policy))
    requests = [build_stop_request(audio, stop, _select_context(recording, stop), policy) for stop in stops]

    def encode_inputs() -> list[list[str] | None]:
        window = seconds_to_samples(TURN_ONLY_WINDOW_SECONDS)
        acoustic_requests = [
            DecodeRequest(request.audio[-window:], return_features=True, transcribe=False) for request in requests
        ]
        results, acoustic_results = (
            zip(batch, decode_in_batches(engine, batch), strict=True) for batch in (requests, acoustic_requests)
        )
        return [
            [_encode_array(build_forecast_input(*pair)) for pair in (result, acoustic_result)]
            if result[1].text
            else None
            for result, acoustic_result in zip(results, acoustic_results, strict=True)
        ]

    digests = [(sha256(request.audio.data).hexdigest(), request.context) for request in requests]
    key = (engine.model_id, policy.tokens_per_second, policy.context_bias, TURN_ONLY_WINDOW_SECONDS, digests)
    return [
        StopFeatures(_decode_array(encoded[0]), _decode_array(encoded[1]), stop.target)
        for stop, encoded in zip(stops, get_or_compute("forecast-inputs", key, encode_inputs), strict=True)
        if encoded
    ]


def build_stop_request(audio: Samples, stop: Stop, context: str, policy: Policy) -> DecodeRequest:
    """Return the request of the forecast step at `stop`. Its audio ends `FORECAST_SILENCE_SECONDS` into the silence."""
    end = seconds_to_samples(stop.silence_start + FORECAST_SILENCE_SECONDS)
    start = max(0, seconds_to_samples(stop.turn_start) - PRE_ROLL_SAMPLES, end - seconds_to_samples(policy.max_segment))
    return DecodeRequest(
        audio[start:end],
        context,
        tokens_per_second=policy.tokens_per_second,
        context_bias=policy.context_bias,
        return_features=True,
    )


def _detect_speech(audio: Samples, policy: Policy) -> Sequence[SpeechInterval]:
    boundaries = detect_boundaries(audio, policy)
    return [
        SpeechInterval(onset.position / SAMPLE_RATE, offset.position / SAMPLE_RATE, onset.detected_at / SAMPLE_RATE)
        for onset, offset in zip(boundaries[::2], boundaries[1::2], strict=False)
    ]


def _select_context(recording: Timeline, stop: Stop) -> str:
    """Return "", or else the other side's previous turn, or a generated English question if that has no transcript."""
    rng = np.random.default_rng([crc32(recording.id.encode()), seconds_to_samples(stop.turn_start)])
    if rng.random() >= _CONTEXT_SHARE:
        return ""
    question = sample_exchange(rng, "train").agent_prompt if recording.language == ENGLISH else ""
    return truncate_context(recording.get_previous_turn(stop.turn_start)) or question


def _encode_array(values: FloatArray) -> str:
    return base64.b64encode(values.tobytes()).decode()


def _decode_array(encoded: str) -> NDArray[np.float32]:
    return np.frombuffer(base64.b64decode(encoded), np.float32)
