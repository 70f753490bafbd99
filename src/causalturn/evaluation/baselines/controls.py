"""Controls: detectors that do not model speech. A good score for either indicates a flaw in the benchmark."""

from collections.abc import Iterator
from zlib import crc32

import numpy as np

from causalturn.core.detector import Detector
from causalturn.core.policy import Policy
from causalturn.core.samples import SAMPLE_RATE, Samples, seconds_to_samples
from causalturn.evaluation.baselines.timeouts import PAPER_CHUNK_SECONDS

_ZERO_RUN_SAMPLES = seconds_to_samples(0.02)
_FIRES_PER_SECOND = 1.9
_SEED_SECONDS = 0.1


class ZeroDetector(Detector):
    """Fires when a chunk ends in 20 ms of exact zeros, once after each nonzero signal."""

    name = "Zero detector"
    is_control = True

    def ends(self, audio: Samples) -> Iterator[float]:
        chunk_samples, has_signal = seconds_to_samples(PAPER_CHUNK_SECONDS), False
        for end in range(chunk_samples, len(audio) + 1, chunk_samples):
            has_signal = has_signal or bool(audio[end - chunk_samples : end].any())
            if has_signal and not audio[end - _ZERO_RUN_SAMPLES : end].any():
                has_signal = False
                yield end / SAMPLE_RATE


class RandomDetector(Detector):
    """A Poisson process, seeded with the first 0.1 s of each stream."""

    name = "Random, 1.9 Hz"
    is_control = True

    def ends(self, audio: Samples) -> Iterator[float]:
        rng = np.random.default_rng(crc32(audio[: seconds_to_samples(_SEED_SECONDS)].tobytes()))
        time = _SEED_SECONDS
        while (time := time + rng.exponential(1 / _FIRES_PER_SECOND)) <= len(audio) / SAMPLE_RATE:
            yield time


def create_zero_detectors(policy: Policy) -> list[Detector]:
    return [ZeroDetector()]


def create_random_detectors(policy: Policy) -> list[Detector]:
    return [RandomDetector()]
