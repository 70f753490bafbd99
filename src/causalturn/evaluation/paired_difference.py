"""The difference of a ratio between two systems that share their seeds and their test recordings."""

from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import chdtri, ndtri, stdtrit

from causalturn.evaluation.results import DifferenceEstimate, SampleSize

#: The largest sample that `estimate_difference` proposes.
MAX_SEED_COUNT, MAX_RECORDING_FACTOR = 100, 100
_RECORDING_FACTORS = (1, 1.5, 2, 3, 5, 10, 20, 50, MAX_RECORDING_FACTOR)
_QUANTILE, _POWER = 0.975, 0.8


@dataclass(frozen=True)
class _VarianceComponents:
    """The variances of a two-way random effects model with one observation per seed and recording."""

    seed: float
    recording: float
    interaction: float

    @classmethod
    def from_residuals(cls, residuals: NDArray[np.float64], seed_inflation: float = 1) -> Self:
        """Estimate them from `residuals` of shape (seeds, recordings), whose mean is 0.

        `seed_inflation` multiplies the observed variance among the seeds' means.
        """
        seed_count, recording_count = residuals.shape
        seed_means, recording_means = residuals.mean(axis=1), residuals.mean(axis=0)
        squares = np.square(residuals - seed_means[:, None] - recording_means)
        interaction = squares.sum() / ((seed_count - 1) * (recording_count - 1))
        return cls(
            seed=max(0, seed_inflation * seed_means.var(ddof=1) - interaction / recording_count),
            recording=max(0, recording_means.var(ddof=1) - interaction / seed_count),
            interaction=interaction,
        )

    def compute_half_width(self, seed_count: ArrayLike, recording_count: ArrayLike) -> NDArray[np.float64]:
        """Return the half-width of the mean's 95% interval, for each pair of counts.

        Each variance has its own Student quantile. Pooled degrees of freedom, or a bootstrap, would cover too little
        with three seeds.
        """
        seeds, recordings = np.asarray(seed_count), np.asarray(recording_count)
        seed_term = stdtrit(seeds - 1, _QUANTILE) ** 2 * (self.seed + self.interaction / recordings) / seeds
        recording_term = stdtrit(recordings - 1, _QUANTILE) ** 2 * self.recording / recordings
        return np.sqrt(seed_term + recording_term)


def estimate_difference(numerators: NDArray[np.float64], denominators: NDArray[np.float64]) -> DifferenceEstimate:
    """Estimate the difference between two systems' ratios of sums, such as errors per turn.

    Args:
        numerators: One system's counts minus the other's, of shape (seeds, recordings). Each size is at least 2.
        denominators: The counts that both share, of shape (recordings,). Their sum is positive.
    """
    value = float(numerators.mean() / denominators.mean())
    # To first order, the ratio's error is the mean of these residuals.
    residuals = (numerators - value * denominators) / denominators.mean()
    half_width = float(_VarianceComponents.from_residuals(residuals).compute_half_width(*residuals.shape))
    estimate = DifferenceEstimate(
        value=round(value, 4), interval=(round(value - half_width, 4), round(value + half_width, 4))
    )
    if estimate.sign or not estimate.value:
        return estimate
    return estimate.model_copy(update={"required_sample": _find_required_sample(value, residuals)})


def _find_required_sample(value: float, residuals: NDArray[np.float64]) -> SampleSize | None:
    """Return the sample with the fewest replays that detects a true difference of `value` with `_POWER`."""
    current = SampleSize(seeds=len(residuals), recordings=residuals.shape[1])
    # A few seeds often underestimate their variance, so its upper confidence limit at the level `_POWER` is used.
    components = _VarianceComponents.from_residuals(residuals, (current.seeds - 1) / chdtri(current.seeds - 1, _POWER))
    candidates = np.array(
        [
            (seed_count, np.ceil(factor * current.recordings))
            for seed_count, factor in product(range(current.seeds, MAX_SEED_COUNT + 1), _RECORDING_FACTORS)
        ],
        np.int64,
    )
    max_half_width = abs(value) / (1 + ndtri(_POWER) / ndtri(_QUANTILE))
    sufficient = candidates[components.compute_half_width(*candidates.T) <= max_half_width]
    if not len(sufficient):
        return None
    seed_count, recording_count = sufficient[sufficient.prod(axis=1).argmin()].tolist()
    return SampleSize(seeds=seed_count, recordings=recording_count)
