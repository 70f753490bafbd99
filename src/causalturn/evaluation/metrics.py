"""Metrics over many recordings, with bootstrap intervals and paired differences."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from causalturn.evaluation.results import Counts, Estimates, ScoreSummary
from causalturn.evaluation.scorer import ScoreCounts
from causalturn.utils.statistics import compute_bootstrap_distribution, compute_percentile_interval

#: Each metric's numerator and denominator, as fields of `ScoreCounts`.
_RATIOS = {
    "recall": ("hits", "turn_ends"),
    "model_recall": ("model_hits", "turn_ends"),
    "mean_delay": ("delay_seconds", "turn_ends"),
    "cutoff_rate": ("cutoffs", "pauses"),
    "false_fires_per_min": ("false_fires", "speech_minutes"),
    "resume_rate": ("resumed", "continuations"),
    "wer": ("word_errors", "words"),
    "first_word_wer": ("first_word_errors", "first_words"),
}
_LATENCY_QUANTILES = {"latency_p50": 0.5, "latency_p95": 0.95}
_METRIC_NAMES = [*_RATIOS, *_LATENCY_QUANTILES]
_COUNT_NAMES = [name for name in Counts.model_fields if name != "recordings"]


def round_metric(value: float) -> float | None:
    """Round `value` as it is stored, and convert NaN to None."""
    return round(float(value), 4) if np.isfinite(value) else None


class Scores:
    """One system's metrics on one list of recordings. `counts` has an entry for each recording."""

    def __init__(self, counts: Sequence[ScoreCounts]):
        self.counts = counts
        self._count_matrix = np.array([[getattr(entry, name) for name in _COUNT_NAMES] for entry in counts], float)
        latencies = np.array([latency for entry in counts for latency in entry.latencies])
        recording_indices = np.repeat(np.arange(len(counts)), [len(entry.latencies) for entry in counts])
        order = np.argsort(latencies)
        self._sorted_latencies, self._recording_indices = latencies[order], recording_indices[order]

    @cached_property
    def values(self) -> dict[str, float]:
        """Each metric by name; NaN where its denominator is 0."""
        values = self._compute_metrics(np.ones((1, len(self.counts)), np.int64))[:, 0]
        return dict(zip(_METRIC_NAMES, values.tolist(), strict=True))

    def summarize(self) -> ScoreSummary:
        """Return the metrics with their intervals and counts."""
        sums = self._count_matrix.sum(axis=0).tolist()
        totals = {name: round(total, 3) for name, total in zip(_COUNT_NAMES, sums, strict=True)}
        counts = Counts.model_validate({"recordings": len(self.counts), **totals})
        return ScoreSummary(**dict(_build_estimates(self.values, self._distribution)), counts=counts)

    def subtract(self, other: Scores) -> Estimates:
        """Return the paired differences from `other`, which must cover the same recordings in the same order."""
        differences = {name: value - other.values[name] for name, value in self.values.items()}
        return _build_estimates(differences, self._distribution - other._distribution)

    @cached_property
    def _distribution(self) -> NDArray[np.float64]:
        """Shape (metrics, resamples). One recording gives no estimate of the variance, and hence no resamples."""
        if len(self.counts) == 1:
            return np.empty((len(_METRIC_NAMES), 0))
        return compute_bootstrap_distribution(self._compute_metrics, len(self.counts))

    def _compute_metrics(self, weights: NDArray[np.int64]) -> NDArray[np.float64]:
        """Map `weights` of shape (resamples, recordings) to metrics of shape (metrics, resamples)."""
        totals = dict(zip(_COUNT_NAMES, (weights @ self._count_matrix).T, strict=True))
        metrics = np.full((len(_METRIC_NAMES), len(weights)), np.nan)
        for row, (numerator, denominator) in zip(metrics, _RATIOS.values(), strict=False):
            np.divide(totals[numerator], totals[denominator], out=row, where=totals[denominator] > 0)
        quantiles = np.array(list(_LATENCY_QUANTILES.values()))
        for column, recording_weights in zip(metrics[len(_RATIOS) :].T, weights, strict=True):
            latencies = np.repeat(self._sorted_latencies, recording_weights[self._recording_indices])
            if count := len(latencies):
                # The latencies are sorted, so this equals np.quantile without its cost per call.
                column[:] = np.interp(quantiles * (count - 1), np.arange(count), latencies)
        return metrics


def _build_estimates(values: dict[str, float], distribution: NDArray[np.float64]) -> Estimates:
    intervals = dict(zip(values, map(compute_percentile_interval, distribution), strict=True))
    return Estimates(**{name: round_metric(value) for name, value in values.items()}, intervals=intervals)
