"""On-the-fly augmentation. No transform shifts audio in time, so the labels stay valid."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from causalturn.core.timeline import AcousticConfig
from causalturn.data.pool import Example
from causalturn.models.search_model import LOG_MEL_RANGE, LogMel

_SKIP_PROBABILITY = 0.25
_MAX_WARP = 0.09
# The standard deviation of an equalizer band's gain, in log-mel units of 40 dB.
_EQUALIZER_DEVIATION = 0.07
_EQUALIZER_BAND_COUNT = 6
_MASK_PROBABILITY, _MAX_MASK_FRACTION = 0.3, 0.1


def transfer_acoustics(example: Example, source: Example, rng: Generator) -> Example:
    """Return `example` with the acoustics, signal-to-noise ratio and output level of `source`, and a new noise seed."""
    acoustics, level_ratio = source.timeline.room, example.timeline.level / source.timeline.level
    if acoustics == AcousticConfig():
        return example
    acoustics = replace(
        acoustics,
        noise_level=acoustics.noise_level * level_ratio,
        squelch=acoustics.squelch * level_ratio,
        gain=acoustics.gain / level_ratio,
        seed=int(rng.integers(2**31)),
    )
    return replace(example, timeline=replace(example.timeline, room=acoustics))


def perturb_spectrum(features: LogMel, rng: Generator) -> LogMel:
    """Apply vocal tract length perturbation, a frequency mask and a random equalizer to `features` (frames, bins)."""
    if rng.random() < _SKIP_PROBABILITY:
        return features
    bins = np.arange(features.shape[1])
    last_bin = bins[-1]
    # The warp is piecewise linear with fixed endpoints, so it neither drops nor extrapolates a band.
    knee = rng.uniform(0.5, 0.8) * last_bin
    source_bins = np.interp(bins, (0, knee * (1 + rng.uniform(-_MAX_WARP, _MAX_WARP)), last_bin), (0, knee, last_bin))
    # A matrix product would start NumPy's thread pool, which then competes with PyTorch's.
    lower_bins = np.minimum(source_bins.astype(int), last_bin - 1)
    lower, upper = features[:, lower_bins], features[:, lower_bins + 1]
    perturbed = lower + (source_bins - lower_bins).astype(np.float32) * (upper - lower)
    if rng.random() < _MASK_PROBABILITY:
        width = int(rng.integers(2, int(_MAX_MASK_FRACTION * len(bins)) + 1))
        start = int(rng.integers(len(bins) - width))
        perturbed[:, start : start + width] = perturbed[:, start : start + width].mean(axis=1, keepdims=True)
    band_gains = rng.normal(0, _EQUALIZER_DEVIATION, _EQUALIZER_BAND_COUNT)
    perturbed += np.interp(bins, np.linspace(0, last_bin, _EQUALIZER_BAND_COUNT), band_gains).astype(np.float32)
    return np.maximum(perturbed, perturbed.max() - LOG_MEL_RANGE)
