"""Single measurements with their counts and 95% intervals, as probes report them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from causalturn.utils.statistics import (
    Interval,
    compute_bootstrap_distribution,
    compute_percentile_interval,
    compute_wilson_interval,
)

#: None for a measure that is reported only for reference.
Direction = Literal["higher", "lower"] | None


@dataclass(frozen=True)
class Measure:
    key: str
    title: str
    better: Direction
    value: float
    interval: Interval
    #: The numerator and the denominator of `value`.
    count: int
    out_of: int
    #: Whether `value` is displayed as a percentage.
    is_share: bool = True


def measure_proportion(key: str, title: str, better: Direction, outcomes: Sequence[bool]) -> Measure:
    """Measure the proportion of true `outcomes`, with Wilson's interval: a bootstrap has zero width at 0 and 1."""
    count, total = sum(outcomes), len(outcomes)
    low, high = compute_wilson_interval(count, total)
    return Measure(key, title, better, round(count / total, 4), (round(low, 4), round(high, 4)), count, total)


def measure_ratio(
    key: str, title: str, better: Direction, pairs: Sequence[tuple[int, int]], is_share: bool = True
) -> Measure:
    """Measure a ratio of sums, with a bootstrap over items. `pairs` holds each item's numerator and denominator."""
    counts = np.array(pairs)

    def compute_ratios(weights: NDArray[np.int64]) -> NDArray[np.float64]:
        numerators, denominators = (weights @ counts).T
        return numerators / np.maximum(denominators, 1)

    count, total = counts.sum(axis=0).tolist()
    value = round(count / max(total, 1), 4)
    interval = compute_percentile_interval(compute_bootstrap_distribution(compute_ratios, len(pairs)))
    return Measure(key, title, better, value, interval or (value, value), count, total, is_share)


def compute_selection_score(measures: Sequence[Measure]) -> float:
    """Return the mean of the `measures` that have a direction, each mapped to [0, 1] so that higher is better."""
    scores = [
        measure.value if measure.better == "higher" else max(0, 1 - measure.value)
        for measure in measures
        if measure.better
    ]
    return float(np.mean(scores)) if scores else 0.0
