"""Turns a forecast into a wait. A forecast has one probability per class of `labeling.forecast_targets`."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from causalturn.labeling.forecast_targets import BIN_EDGES, FINISHED_CLASS

# The candidate waits, one per 10 ms frame.
_WAITS = np.arange(round(100 * BIN_EDGES[0]), round(100 * BIN_EDGES[-1]) + 1) / 100
_EPSILON = 1e-9


def compute_end_probability(forecast: Sequence[float], silence_seconds: float) -> float:
    """Return the probability that the turn is over, given that the silence has lasted `silence_seconds`."""
    return float(_compute_posterior(forecast, _compute_survival(forecast, np.array(silence_seconds))))


def find_confident_wait(forecast: Sequence[float], threshold: float) -> float | None:
    """Return the shortest silence after which the end probability reaches `threshold`, or None if none does."""
    waits = _WAITS[_compute_posterior(forecast, _compute_survival(forecast, _WAITS)) >= threshold]
    return float(waits[0]) if len(waits) and threshold < 1 else None


def find_optimal_wait(forecast: Sequence[float], threshold: float, timeout: float) -> float | None:
    """Return the silence after which to end the turn, or None if the end probability stays under `threshold`.

    The wait minimizes the expected delay plus the expected cost of a cut-off. That cost, in seconds, is the odds of
    `threshold`: 4 s at 0.8. Only waits from `find_confident_wait` up to `timeout` are candidates.
    """
    min_wait = find_confident_wait(forecast, threshold)
    if min_wait is None or min_wait > timeout:
        return None
    waits = _WAITS[(min_wait <= _WAITS) & (timeout >= _WAITS)]
    costs = threshold / (1 - threshold) * _compute_survival(forecast, waits) + forecast[FINISHED_CLASS] * waits
    return float(waits[costs.argmin()])


def _compute_survival(forecast: Sequence[float], waits: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the probability that the speaker resumes later than each of `waits`. The density is flat in a bin."""
    at_edges = np.cumsum([0, *reversed(forecast[:FINISHED_CLASS])])[::-1]
    return np.interp(waits, BIN_EDGES, at_edges)


def _compute_posterior(forecast: Sequence[float], survival: NDArray[np.float64]) -> NDArray[np.float64]:
    finished = forecast[FINISHED_CLASS] + _EPSILON
    return finished / (finished + survival)
