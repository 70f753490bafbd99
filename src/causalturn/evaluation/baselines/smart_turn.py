"""Smart Turn v3.2 with Pipecat's VAD and turn logic, on the audio clock instead of the wall clock."""

import asyncio
from bisect import bisect_left
from collections.abc import Callable, Coroutine, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, cached_property
from hashlib import sha256
from importlib.metadata import version
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from causalturn.audio.vad import compute_speech_probabilities
from causalturn.core.detector import Detector, Setting, build_grid
from causalturn.core.events import Event
from causalturn.core.policy import Policy
from causalturn.core.samples import SAMPLE_RATE, Samples, seconds_to_samples
from causalturn.utils.cache import get_or_compute
from causalturn.utils.errors import import_extra

_FRAME_SAMPLES = 512
_SILERO_THRESHOLD = 0.5
# Pipecat's defaults. The VAD starts and stops after 0.2 s. The model's input is the last 8 s of the turn, which
# begins 0.5 s before the speech onset.
_VAD_STOP_SECONDS = 0.2
_PRE_SPEECH_SAMPLES = seconds_to_samples(0.5 + 0.2)
_WINDOW_SAMPLES = seconds_to_samples(8)
PIPECAT_DEFAULTS = {"threshold": 0.5, "min_delay": _VAD_STOP_SECONDS, "fallback": 3.0}

#: The sample at which the VAD started, and the end of each following frame in which it was quiet.
_Utterance = tuple[int, list[int]]


@dataclass(frozen=True)
class _StreamFeatures:
    utterances: list[_Utterance]
    #: Returns the model's probability that the turn between two sample indices is complete.
    get_probability: Callable[[int, int], float]


class SmartTurn(Detector):
    """Ends a turn after `min_delay` seconds of silence if the probability exceeds `threshold`, and otherwise
    `fallback` seconds after the VAD stops."""

    name = "Smart Turn v3.2"
    sweep = build_grid(
        threshold=(0.01, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 0.85, 0.95),
        min_delay=(_VAD_STOP_SECONDS, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5, 0.55, 0.6, 0.7, 0.8, 1.0),
        fallback=(0.3, 0.4, 0.5, 0.65, 0.8, 1.0, 1.3, 2.0, 3.0),
    )

    def __init__(self, uses_plain_silero: bool = False) -> None:
        """Pipecat's VAD misses quiet and short turns, so `uses_plain_silero` replaces it with a threshold on Silero."""
        self._uses_plain_silero = uses_plain_silero
        self.name += ", plain Silero" * uses_plain_silero
        import_extra("loguru", "peers").logger.disable("pipecat")
        self._vad_module = import_extra("pipecat.audio.vad.silero", "peers")
        self._turn_module = import_extra("pipecat.audio.turn.smart_turn.local_smart_turn_v3", "peers")
        # Pipecat's coroutines run on a worker thread, because the caller may already have an event loop.
        self._executor = ThreadPoolExecutor(1)

    def preprocess(self, audio: Samples, use_cache: bool = True) -> _StreamFeatures:
        pcm = np.clip(np.round(audio * 32768), -32768, 32767).astype(np.int16)
        stream_key = (version("pipecat-ai"), sha256(pcm.data).hexdigest())

        def get_result(key: object, create_coroutine: Callable[[], Coroutine[Any, Any, Any]]) -> Any:
            def run_coroutine() -> Any:
                return self._executor.submit(asyncio.run, create_coroutine()).result()

            return get_or_compute("smart-turn", (stream_key, key), run_coroutine) if use_cache else run_coroutine()

        @cache
        def get_probability(start: int, end: int) -> float:
            return get_result((start, end), lambda: self._predict_completeness(pcm[start:end]))

        if self._uses_plain_silero:
            return _StreamFeatures(_find_silero_utterances(audio), get_probability)
        return _StreamFeatures(get_result("vad", lambda: self._detect_utterances(pcm)), get_probability)

    def ends(self, features: _StreamFeatures, threshold: float, min_delay: float, fallback: float) -> Iterator[Event]:
        previous_end, turn_start = 0, None
        for onset, quiet_frames in features.utterances:
            if turn_start is None:
                turn_start = max(previous_end, onset - _PRE_SPEECH_SAMPLES)
            if not quiet_frames:
                return
            vad_stop = quiet_frames[0]
            p_end = features.get_probability(max(turn_start, vad_stop - _WINDOW_SAMPLES), vad_stop)
            model_wait = min_delay - _VAD_STOP_SECONDS
            is_model_end = p_end > threshold and model_wait <= fallback
            index = bisect_left(quiet_frames, vad_stop + seconds_to_samples(model_wait if is_model_end else fallback))
            if index < len(quiet_frames):
                previous_end, turn_start = quiet_frames[index], None
                time = previous_end / SAMPLE_RATE
                yield Event("end", time, p_end=round(p_end, 4), trigger="model" if is_model_end else "timeout")

    def run_live(self, audio: Samples, setting: Setting) -> list[Event]:
        return list(self.ends(self.preprocess(audio, use_cache=False), **setting))

    def get_named_settings(self, selected: Setting) -> Mapping[str, Setting]:
        return {"Pipecat's defaults": PIPECAT_DEFAULTS}

    @cached_property
    def _turn_analyzer(self) -> Any:
        analyzer = self._turn_module.LocalSmartTurnAnalyzerV3(cpu_count=torch.get_num_threads())
        analyzer.set_sample_rate(SAMPLE_RATE)
        return analyzer

    async def _predict_completeness(self, pcm: NDArray[np.int16]) -> float:
        self._turn_analyzer.clear()
        self._turn_analyzer.append_audio(pcm.tobytes(), is_speech=True)
        _, metrics = await self._turn_analyzer.analyze_end_of_turn()
        return metrics.probability

    async def _detect_utterances(self, pcm: NDArray[np.int16]) -> list[_Utterance]:
        # Pipecat cannot reset a VAD, so each stream has a new one, as each call does.
        analyzer = self._vad_module.SileroVADAnalyzer()
        analyzer.set_sample_rate(SAMPLE_RATE)
        utterances: list[_Utterance] = []
        for end in range(_FRAME_SAMPLES, len(pcm) + 1, _FRAME_SAMPLES):
            state = (await analyzer.analyze_audio(pcm[end - _FRAME_SAMPLES : end].tobytes())).name
            if state == "SPEAKING" and (not utterances or utterances[-1][1]):
                utterances.append((end, []))
            elif state == "QUIET" and utterances:
                utterances[-1][1].append(end)
        await analyzer.cleanup()
        return utterances


def _find_silero_utterances(audio: Samples) -> list[_Utterance]:
    """Speech starts at its first frame, and stops after as many silent frames as in Pipecat's VAD."""
    stop_frame_count = round(_VAD_STOP_SECONDS * SAMPLE_RATE / _FRAME_SAMPLES)
    utterances: list[_Utterance] = []
    silent_frame_count = 0
    for index, probability in enumerate(compute_speech_probabilities(audio).tolist(), 1):
        silent_frame_count = 0 if probability >= _SILERO_THRESHOLD else silent_frame_count + 1
        if not silent_frame_count and (not utterances or utterances[-1][1]):
            utterances.append((index * _FRAME_SAMPLES, []))
        elif silent_frame_count >= stop_frame_count and utterances:
            utterances[-1][1].append(index * _FRAME_SAMPLES)
    return utterances


def create_plain_smart_turn_detectors(policy: Policy) -> list[Detector]:
    return [SmartTurn(uses_plain_silero=True)]


def create_smart_turn_detectors(policy: Policy) -> list[Detector]:
    return [SmartTurn()]
