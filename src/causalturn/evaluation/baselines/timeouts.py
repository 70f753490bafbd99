"""Silence timeouts on three kinds of voice activity detection, on a fine grid or on the paper's 0.5 s chunks."""

from collections.abc import Callable, Mapping
from functools import cache

import numpy as np

from causalturn.audio import vad
from causalturn.core.detector import Detector, Setting, build_grid
from causalturn.core.events import Event
from causalturn.core.policy import Policy
from causalturn.core.samples import SAMPLE_RATE, Samples, seconds_to_samples
from causalturn.core.timeline import TIME_TOLERANCE
from causalturn.streaming.frames import FRAME_SAMPLES
from causalturn.streaming.speech_detector import detect_boundaries

PAPER_CHUNK_SECONDS = 0.5
_FINE_TIMEOUTS = [round(float(seconds), 2) for seconds in (*np.arange(0.1, 1, 0.02), *np.arange(1, 3.01, 0.1))]
_CHUNK_TIMEOUTS = (0.5, 1.0, 1.5, 2.0, 2.5, 3.0)
_PAPER_TIMEOUTS = (0.5, 1.0)

#: For each silence that follows speech: its start, and the last time at which it is known to continue.
Silences = list[tuple[float, float]]
#: Returns one stream's silences for an activity threshold.
SilenceFinder = Callable[[float], Silences]


def _build_timeout_events(silences: Silences, timeout: float) -> list[Event]:
    return [
        Event("end", round(start + timeout, 4), trigger="timeout")
        for start, end in silences
        if start + timeout <= end + TIME_TOLERANCE
    ]


class _ThresholdTimeout(Detector):
    """Ends a turn after `timeout` seconds of frames whose activity is below `threshold`."""

    def __init__(
        self, name: str, frame_seconds: float, thresholds: tuple[float, ...], paper_threshold: float, on_chunks: bool
    ):
        self.name = f"{name} timeout" + (", 0.5 s grid" if on_chunks else "")
        self.sweep = build_grid(threshold=thresholds, timeout=_CHUNK_TIMEOUTS if on_chunks else _FINE_TIMEOUTS)
        self._frame_seconds = PAPER_CHUNK_SECONDS if on_chunks else frame_seconds
        self._paper_threshold = paper_threshold
        self._on_chunks = on_chunks

    def compute_activity(self, audio: Samples) -> np.ndarray:
        """Return the activity of each complete frame of `audio`, with shape (frames,)."""
        raise NotImplementedError

    def preprocess(self, audio: Samples) -> SilenceFinder:
        return self.create_silence_finder(self.compute_activity(audio))

    def create_silence_finder(self, activity: np.ndarray) -> SilenceFinder:
        """`activity` is the result of `compute_activity`."""

        @cache
        def find_silences(threshold: float) -> Silences:
            changes = np.diff((activity >= threshold).astype(int), prepend=0, append=1)
            starts, ends = np.flatnonzero(changes < 0), np.flatnonzero(changes > 0)[1:]
            return list(
                zip((starts * self._frame_seconds).tolist(), (ends * self._frame_seconds).tolist(), strict=True)
            )

        return find_silences

    def ends(self, find_silences: SilenceFinder, threshold: float, timeout: float) -> list[Event]:
        frame_count = -((TIME_TOLERANCE - timeout) // self._frame_seconds)
        return _build_timeout_events(find_silences(threshold), frame_count * self._frame_seconds)

    def get_named_settings(self, selected: Setting) -> Mapping[str, Setting]:
        return {
            f"paper, {timeout} s": {"threshold": self._paper_threshold, "timeout": timeout}
            for timeout in (_PAPER_TIMEOUTS if self._on_chunks else ())
        }


class RmsTimeout(_ThresholdTimeout):
    def __init__(self, on_chunks: bool = False):
        super().__init__("RMS", 0.02, (1e-3, 2e-3, 4e-3, 8e-3, 0.016, 0.032), 1e-3, on_chunks)

    def compute_activity(self, audio: Samples) -> np.ndarray:
        frame_samples = seconds_to_samples(self._frame_seconds)
        frames = audio[: len(audio) // frame_samples * frame_samples].reshape(-1, frame_samples)
        return np.sqrt(np.square(frames).mean(axis=1))


class SileroTimeout(_ThresholdTimeout):
    def __init__(self, on_chunks: bool = False):
        super().__init__("Silero", vad.FRAME_SECONDS, (0.1, 0.3, 0.5, 0.7, 0.9), 0.5, on_chunks)

    def compute_activity(self, audio: Samples) -> np.ndarray:
        probabilities = vad.compute_speech_probabilities(audio)
        if not self._on_chunks:
            return probabilities
        # A VAD frame belongs to the chunk in which it ends.
        chunk_samples = seconds_to_samples(PAPER_CHUNK_SECONDS)
        chunk_indices = (np.arange(1, len(probabilities) + 1) * vad.FRAME_SAMPLES - 1) // chunk_samples
        return (np.bincount(chunk_indices, probabilities) / np.bincount(chunk_indices))[: len(audio) // chunk_samples]


class GateTimeout(Detector):
    """A timeout on the session's speech detector with no model, which isolates the adapter's contribution."""

    name = "Gate timeout"
    sweep = build_grid(timeout=_FINE_TIMEOUTS)

    def __init__(self, policy: Policy):
        self._policy = policy

    def get_identity(self) -> object:
        return self.sweep, self._policy.gate, self._policy.rms_threshold

    def preprocess(self, audio: Samples) -> Silences:
        # Boundaries alternate, starting with a speech onset.
        boundaries = detect_boundaries(audio, self._policy)
        starts = [boundary.position for boundary in boundaries[1::2]]
        ends = [boundary.detected_at - FRAME_SAMPLES for boundary in boundaries[2::2]] + [len(audio)]
        return [(start / SAMPLE_RATE, end / SAMPLE_RATE) for start, end in zip(starts, ends, strict=False)]

    def ends(self, silences: Silences, timeout: float) -> list[Event]:
        return _build_timeout_events(silences, timeout)


def create_gate_timeouts(policy: Policy) -> list[Detector]:
    return [GateTimeout(policy)]


def create_rms_timeouts(policy: Policy) -> list[Detector]:
    return [RmsTimeout(), RmsTimeout(on_chunks=True)]


def create_silero_timeouts(policy: Policy) -> list[Detector]:
    return [SileroTimeout(), SileroTimeout(on_chunks=True)]
