"""The 10 ms frames in which a stream is analyzed, and their levels."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from causalturn.core.samples import SAMPLE_RATE, Samples

FRAME_SAMPLES = SAMPLE_RATE // 100
#: A frame of speech is voiced from this VAD probability.
VOICED_PROBABILITY = 0.5
_SPEECH_BAND_HZ = (200, 6000)
_FILTER_TAP_COUNT = 192
_SPEECH_LEVEL_QUANTILE = 0.9


class Frame(NamedTuple):
    """The speech detector's measurements of one frame."""

    #: In dB relative to full scale.
    level: float
    #: The VAD's probability. It is 0 for a frame at the noise floor, and 1 for any other if the gate has no VAD.
    probability: float
    #: Whether the frame is voiced, and not well below the level of the speech before it.
    is_foreground: bool


def _design_speech_band_filter() -> NDArray[np.float64]:
    """Return the truncated impulse response of a second-order Butterworth band-pass filter, with no gain at 0 Hz.

    Importing `scipy.signal` for a recursive filter would add about a second to the start of every command.
    """
    low, high = np.tan(np.pi * np.array(_SPEECH_BAND_HZ) / SAMPLE_RATE)
    frequencies = 1j * np.tan(np.pi * np.fft.rfftfreq(8 * _FILTER_TAP_COUNT)[1:])
    prototype = (frequencies**2 + low * high) / (frequencies * (high - low))
    taps = np.fft.irfft([0, *1 / (prototype**2 + np.sqrt(2) * prototype + 1)])[:_FILTER_TAP_COUNT]
    return taps - taps.mean()


_SPEECH_BAND_FILTER = _design_speech_band_filter()


class LevelMeter:
    """Measures the level of each frame of one stream in the speech band."""

    def __init__(self) -> None:
        self._previous_samples: NDArray[np.float64] | None = None

    def measure_levels(self, samples: Samples) -> list[float]:
        """Return the level in dB of each frame of `samples`, whose length is a multiple of `FRAME_SAMPLES`."""
        if self._previous_samples is None:
            self._previous_samples = np.full(_FILTER_TAP_COUNT - 1, samples[0], np.float64)
        padded = np.concatenate((self._previous_samples, samples), dtype=np.float64)
        self._previous_samples = padded[len(samples) :].copy()
        return (10 * np.log10(compute_frame_power(np.convolve(padded, _SPEECH_BAND_FILTER, "valid")) + 1e-12)).tolist()


def compute_frame_power(samples: NDArray[np.floating]) -> NDArray[np.floating]:
    frames = samples.reshape(-1, FRAME_SAMPLES)
    return np.vecdot(frames, frames) / FRAME_SAMPLES


def compute_speech_level(levels: Iterable[float]) -> float:
    """Return the level of the stressed syllables in speech whose frames have `levels`, which must not be empty."""
    ordered = sorted(levels)
    return ordered[int(_SPEECH_LEVEL_QUANTILE * len(ordered))]
