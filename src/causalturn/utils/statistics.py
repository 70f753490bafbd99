"""Seeded sampling and confidence intervals."""

import warnings
from collections.abc import Callable, Sequence

import numpy as np
import scipy
from numpy.typing import NDArray

RESAMPLE_COUNT = 1000
_RESAMPLES_PER_BATCH = 250

Interval = tuple[float, float]
#: Maps weights of shape (resamples, items), the multiplicity of each item, to values of shape (..., resamples).
WeightedStatistic = Callable[[NDArray[np.int64]], NDArray[np.float64]]


def sample_with_seed[Item](items: Sequence[Item], count: int | None) -> list[Item]:
    """Return `count` items, or all if it is None, in their original order.

    The sample is the same in every run, and a smaller sample is a subset of any larger one.
    """
    return [items[index] for index in sorted(np.random.default_rng(0).permutation(len(items))[:count])]


def compute_bootstrap_distribution(statistic: WeightedStatistic, item_count: int) -> NDArray[np.float64]:
    """Evaluate `statistic` on resamples of `item_count` items, and return an array of shape (..., resamples).

    The resamples depend only on `item_count`, so two distributions over the same items are paired and can be
    subtracted. A single item has only one distinct resample.
    """
    if item_count == 1:
        return statistic(np.ones((1, 1), np.int64))

    def evaluate_resamples(indices: NDArray[np.int64], axis: int) -> NDArray[np.float64]:
        row_offsets = item_count * np.arange(len(indices))[:, None]
        return statistic(np.bincount((indices + row_offsets).ravel(), minlength=indices.size).reshape(indices.shape))

    # A ratio is NaN in a resample whose denominator is 0. `compute_percentile_interval` ignores those resamples.
    with warnings.catch_warnings(action="ignore", category=scipy.stats.DegenerateDataWarning):
        return scipy.stats.bootstrap(
            (np.arange(item_count),),
            evaluate_resamples,
            n_resamples=RESAMPLE_COUNT,
            batch=_RESAMPLES_PER_BATCH,
            method="percentile",
            rng=np.random.default_rng(0),
        ).bootstrap_distribution


def compute_percentile_interval(distribution: NDArray[np.float64]) -> Interval | None:
    """Return the central 95% interval of the finite values, to four decimals, or None if there are none."""
    finite_values = distribution[np.isfinite(distribution)]
    if not len(finite_values):
        return None
    low, high = np.percentile(finite_values, (2.5, 97.5)).tolist()
    return round(low, 4), round(high, 4)


def compute_wilson_interval(count: int, total: int) -> Interval:
    """Return Wilson's 95% interval of the proportion `count` / `total`."""
    low, high = scipy.stats.binomtest(count, total).proportion_ci(method="wilson")
    return low, high
