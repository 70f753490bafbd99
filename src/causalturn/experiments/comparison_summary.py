"""Aggregates the runs of a comparison over their seeds, and ranks the compositions if there is enough evidence."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from causalturn.evaluation.paired_difference import estimate_difference
from causalturn.evaluation.results import (
    MIN_EVIDENCE,
    Comparison,
    ComparisonSet,
    CompositionResult,
    Counts,
    Metrics,
    PairedDifference,
    SeedEstimate,
)
from causalturn.evaluation.scorer import ScoreCounts
from causalturn.utils.statistics import Interval

_REPLAY_METRICS = ("model_recall", "latency_p50", "false_fires_per_min", "cutoff_rate", "mean_delay", "wer")
_PROPORTIONS = (
    "model_recall",
    "cutoff_rate",
    "fire_accuracy",
    "hold_accuracy",
    "swinging",
    "clip_recall",
    "appended_recall",
    "mid_speech_fires",
    "silence_markers",
)
#: The range to which a metric's interval is clipped. Other metrics are only non-negative.
_RANGES = {"correlation": (-1, 1), "latency_p50": (-1, np.inf), **dict.fromkeys(_PROPORTIONS, (0, 1))}
#: One seed's value of a metric, and its interval on the test set.
_Estimate = tuple[float | None, Interval | None]


@dataclass(frozen=True)
class RunResult:
    """One composition's results for one seed."""

    metrics: Metrics
    #: The adapter's counts under the first condition, for each test recording of each set.
    counts: Sequence[ScoreCounts]


def summarize_runs(runs: Mapping[str, Sequence[RunResult]], seeds: Sequence[int]) -> Comparison:
    """`runs` maps each composition's name to its results, one for each of `seeds`."""
    first_run = next(iter(runs.values()))[0].metrics
    comparison = Comparison(
        base=first_run.adapter.base,
        seeds=list(seeds),
        synthetic=first_run.adapter.training.synthetic,
        conditions=first_run.conditions,
        sets={
            name: ComparisonSet(
                synthetic=result.synthetic, counts={row.condition: row.counts for row in result.adapter_rows}
            )
            for name, result in first_run.sets.items()
        },
        compositions={
            name: _summarize_composition([result.metrics for result in results], seeds)
            for name, results in runs.items()
        },
    )
    has_evidence = all(comparison.evidence[name] >= minimum for name, minimum in MIN_EVIDENCE.items())
    return _rank_compositions(comparison, runs) if has_evidence and len(runs) > 1 else comparison


def _rank_compositions(comparison: Comparison, runs: Mapping[str, Sequence[RunResult]]) -> Comparison:
    """Return `comparison` with its paired differences, ranks and winner."""
    names = sorted(runs, key=lambda name: _tabulate_counts(runs[name], _count_errors).sum())
    differences = [_subtract_compositions(first, second, runs) for first, second in combinations(names, 2)]
    clear_pairs = [pair for pair in differences if pair.errors_per_turn.sign]
    clip_intervals = {
        name: figure.interval
        for name, result in comparison.compositions.items()
        if (figure := result.figures.get("clip_recall")) and figure.interval
    }
    compositions = {}
    for name, result in comparison.compositions.items():
        ranks = {"replay_rank": 1 + sum(pair.second == name for pair in clear_pairs)}
        if name in clip_intervals:  # No result is stored per clip, so the intervals must be disjoint.
            ranks["clip_rank"] = 1 + sum(low > clip_intervals[name][1] for low, _ in clip_intervals.values())
        compositions[name] = result.model_copy(update=ranks)
    has_winner = sum(pair.first == names[0] for pair in clear_pairs) == len(names) - 1
    return comparison.model_copy(
        update={"compositions": compositions, "differences": differences, "winner": names[0] if has_winner else None}
    )


def _subtract_compositions(first: str, second: str, runs: Mapping[str, Sequence[RunResult]]) -> PairedDifference:
    def subtract_counts(get_count: Callable[[ScoreCounts], float]) -> NDArray[np.float64]:
        return _tabulate_counts(runs[first], get_count) - _tabulate_counts(runs[second], get_count)

    turn_ends, pauses = np.array([(entry.turn_ends, entry.pauses) for entry in runs[first][0].counts], float).T
    return PairedDifference(
        first=first,
        second=second,
        errors_per_turn=estimate_difference(subtract_counts(_count_errors), turn_ends),
        mean_delay=estimate_difference(subtract_counts(attrgetter("delay_seconds")), turn_ends),
        cutoff_rate=estimate_difference(subtract_counts(attrgetter("cutoffs")), pauses) if pauses.any() else None,
    )


def _tabulate_counts(results: Sequence[RunResult], get_count: Callable[[ScoreCounts], float]) -> NDArray[np.float64]:
    """Return an array of shape (seeds, recordings)."""
    return np.array([list(map(get_count, result.counts)) for result in results], float)


def _count_errors(counts: Counts | ScoreCounts) -> int:
    """Count the turns that the model did not end in time, and all other ends."""
    spurious_count = counts.false_fires + counts.cutoffs + counts.duplicates + counts.silence_fires
    return counts.turn_ends - counts.model_hits + spurious_count


def _summarize_composition(runs: Sequence[Metrics], seeds: Sequence[int]) -> CompositionResult:
    findings = [finding for run in runs if run.audit for finding in run.audit["findings"]]
    figures = [_get_run_figures(run) for run in runs]
    return CompositionResult(
        leaks=sorted({finding["test"] for finding in findings if finding["severity"] == "leak"}),
        warnings=sorted({finding["test"] for finding in findings if finding["severity"] == "warning"}),
        figures={key: _average_over_seeds([entry[key] for entry in figures], key) for key in figures[0]},
        replay={
            set_name: {
                rows[0].condition: {
                    key: _average_over_seeds([(getattr(row, key), row.intervals[key]) for row in rows], key)
                    for key in _REPLAY_METRICS
                }
                for rows in zip(*(run.sets[set_name].adapter_rows for run in runs), strict=True)
            }
            for set_name in runs[0].sets
        },
        histories=[run.history for run in runs if run.history],
        rejected_seeds=[
            seed for seed, run in zip(seeds, runs, strict=True) if run.adapter.policy_selection == "start_kept"
        ],
    )


def _get_run_figures(run: Metrics) -> dict[str, _Estimate]:
    last_snapshot = run.history.snapshots[-1] if run.history else {}
    oscillation = (run.history.oscillation if run.history else None) or {}
    counts_by_set = [result.adapter_row.counts for result in run.sets.values()]
    turn_count = sum(counts.turn_ends for counts in counts_by_set)
    return {
        **{key: (last_snapshot.get(key), None) for key in ("fire_accuracy", "hold_accuracy")},
        **{key: (oscillation.get(key), None) for key in ("flips", "correlation", "swinging")},
        **{measure.key: (measure.value, measure.interval) for measure in run.clips},
        "errors_per_turn": (sum(map(_count_errors, counts_by_set)) / turn_count if turn_count else None, None),
    }


def _average_over_seeds(estimates: Sequence[_Estimate], key: str) -> SeedEstimate:
    """Return the mean, with an interval that covers both Student's 95% interval over the seeds and the mean of the
    seeds' test intervals: seeds that agree are still measured on a finite test set."""
    values = [value for value, _ in estimates if value is not None]
    if not values:
        return SeedEstimate(value=None, interval=None, seeds=[])
    mean, bounds = float(np.mean(values)), []
    if test_intervals := [interval for value, interval in estimates if value is not None and interval]:
        bounds += np.mean(test_intervals, axis=0).tolist()
    if len(values) > 1:
        half_width = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
        bounds += [mean - half_width, mean + half_width]
    value_range = _RANGES.get(key, (0, np.inf))
    interval = np.clip((min(bounds), max(bounds)), *value_range).round(4).tolist() if bounds else None
    return SeedEstimate(value=round(mean, 4), interval=interval, seeds=values)
