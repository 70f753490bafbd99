"""The sample format, and elementary signal operations."""

import numpy as np
import soxr
from numpy.typing import NDArray

SAMPLE_RATE = 16_000
# A DC offset up to this fraction of the RMS is not removed.
_MAX_DC_RATIO = 0.1

FloatArray = NDArray[np.float32]
#: Mono audio in the range -1 to 1, of shape (samples,) unless stated otherwise.
Samples = FloatArray


def seconds_to_samples(seconds: float) -> int:
    """Convert `seconds` to the nearest sample count at `SAMPLE_RATE`."""
    return round(seconds * SAMPLE_RATE)


def db_to_amplitude(decibels: float) -> float:
    """Convert `decibels` to an amplitude ratio."""
    return float(10 ** (decibels / 20))


def compute_rms(samples: Samples) -> float:
    """Return the root mean square of `samples`, or 0 if there are none."""
    return float(np.sqrt(np.mean(np.square(samples)))) if len(samples) else 0.0


def resample(samples: Samples, rate: float, target_rate: float = SAMPLE_RATE) -> Samples:
    """Convert `samples` from `rate` to `target_rate`, in Hz."""
    return samples if rate == target_rate else soxr.resample(samples, rate, target_rate)


def remove_dc_offset(samples: Samples) -> Samples:
    """Subtract a significant mean, which would raise the floor of log-mel features and click at every splice."""
    mean = float(samples.mean()) if len(samples) else 0
    return samples - mean if abs(mean) > _MAX_DC_RATIO * compute_rms(samples) else samples
