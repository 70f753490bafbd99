"""Silence measurement for clips that have no word times."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import median_filter

from causalturn.audio import vad
from causalturn.audio.augmentation import synthesize_matching_noise
from causalturn.core.samples import SAMPLE_RATE, Samples, compute_rms, db_to_amplitude, seconds_to_samples

#: Measurements are approximate. Below the first limit there is certainly too little silence for an end marker, and
#: from the second there is certainly enough.
MAX_ABSENT_SECONDS, MIN_SUFFICIENT_SECONDS = 0.13, 0.4

_FRAME_SAMPLES = SAMPLE_RATE // 100
_ABOVE_FLOOR_DB, _BELOW_PEAK_DB, _MIN_RANGE_DB = 6, 32, 6
_DIGITAL_SILENCE_DB = -110
# Speech has ended if the mean level of the last frames is at least this far below the peak.
_FINAL_FRAME_COUNT, _MIN_DECAY_DB = 3, 15
# The limits of synthetic silence, relative to the RMS of the clip that it follows.
_SYNTHETIC_LEVEL_RANGE_DB = (-60, -30)


@dataclass(frozen=True)
class Silences:
    #: The number of silences between sounds.
    inner_count: int
    trailing_seconds: float
    has_speech: bool = True
    #: The time from the end of the last inner silence to the end of the clip.
    seconds_after_last_silence: float = math.inf
    #: Whether the level at the end of the clip is far below that of its speech. Only energy measures this.
    has_decayed: bool = True


def measure_silences_by_energy(audio: Samples) -> Silences:
    """Measure silences with a threshold that adapts to the noise floor and peak level of `audio`."""
    frames = audio[len(audio) % _FRAME_SAMPLES :].reshape(-1, _FRAME_SAMPLES)
    if not len(frames):
        return Silences(0, 0, has_speech=False)
    levels = median_filter(10 * np.log10(frames.var(axis=1) + 1e-12), 5, mode="nearest")
    nonzero_levels = levels[levels > _DIGITAL_SILENCE_DB]  # Digital zeros do not estimate the noise floor.
    floor, peak = np.percentile(nonzero_levels if len(nonzero_levels) else levels, (3, 97))
    threshold = min(max(floor + _ABOVE_FLOOR_DB, peak - _BELOW_PEAK_DB), peak - _MIN_RANGE_DB)
    silences = _summarize_frames(levels > threshold, _FRAME_SAMPLES / SAMPLE_RATE)
    return replace(silences, has_decayed=bool(levels[-_FINAL_FRAME_COUNT:].mean() < peak - _MIN_DECAY_DB))


def measure_silences_by_vad(audio: Samples) -> Silences:
    """Measure silences with Silero. It is slower and detects offsets late, but it rejects non-speech sounds."""
    aligned = audio[len(audio) % vad.FRAME_SAMPLES :]
    normalized = aligned * np.float32(0.5 / max(float(np.abs(audio).max()), 1e-6))
    return _summarize_frames(vad.compute_speech_probabilities(normalized) >= 0.5, vad.FRAME_SECONDS)


def synthesize_trailing_silence(audio: Samples, seconds: float, seed: int) -> Samples:
    """Synthesize `seconds` of noise that matches the noise floor of `audio`.

    The level is limited, since a clip that is all speech has no noise floor to match.
    """
    noise = synthesize_matching_noise(audio, seconds_to_samples(seconds), seed)
    min_level, max_level = (compute_rms(audio) * db_to_amplitude(decibels) for decibels in _SYNTHETIC_LEVEL_RANGE_DB)
    level = compute_rms(noise)
    return noise * np.float32(np.clip(level, min_level, max_level) / max(level, 1e-12))


def _summarize_frames(is_active: NDArray[np.bool_], frame_seconds: float) -> Silences:
    indices = np.flatnonzero(is_active)
    if not len(indices):
        return Silences(0, len(is_active) * frame_seconds, has_speech=False)
    onsets = indices[1:][(np.diff(indices) - 1) * frame_seconds >= MAX_ABSENT_SECONDS]
    return Silences(
        inner_count=len(onsets),
        trailing_seconds=float((len(is_active) - 1 - indices[-1]) * frame_seconds),
        seconds_after_last_silence=float((len(is_active) - onsets[-1]) * frame_seconds) if len(onsets) else math.inf,
    )
