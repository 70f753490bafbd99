"""Selection among a detector's settings by their scores."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from causalturn.evaluation.config import EvalConfig
from causalturn.evaluation.metrics import Scores

#: A setting with more false fires per minute of speech is not ranked: firing during speech avoids every pause and
#: is early for every turn end.
MAX_FALSE_FIRES_PER_MINUTE = 20.0
# Curves have at most one point for each step of a geometric grid of mean delays.
_CURVE_MIN_DELAY, _CURVE_MAX_DELAY = 0.2, 2.0
_CURVE_STEP_COUNT = 13
_CURVE_DELAY_RATIO = _CURVE_MAX_DELAY / _CURVE_MIN_DELAY


class _Candidate(NamedTuple):
    """One setting's metrics. The order of the fields is the order in which they break ties."""

    cutoff_rate: float
    mean_delay: float
    false_fires_per_min: float
    wer: float
    setting_index: int
    model_recall: float
    latency_p50: float


class SettingSelector:
    """Selects from a sweep, given the `scores` of each setting. Every method returns indices into the sweep."""

    def __init__(self, scores: Sequence[Scores]):
        self._candidates = [_build_candidate(index, entry.values) for index, entry in enumerate(scores)]
        self._ranked = [
            candidate
            for candidate in self._candidates
            if not candidate.false_fires_per_min > MAX_FALSE_FIRES_PER_MINUTE
        ]

    def select_fewest_cutoffs(self, max_delay: float, min_delay: float = 0.0) -> int | None:
        """Select the lowest cut-off rate with a mean delay from `min_delay` to `max_delay` seconds."""
        return _select_best(candidate for candidate in self._ranked if min_delay <= candidate.mean_delay <= max_delay)

    def select_lowest_delay(self, max_cutoff_rate: float = 1.0) -> int | None:
        """Select the lowest mean delay with a cut-off rate of at most `max_cutoff_rate`."""
        eligible = (candidate for candidate in self._ranked if candidate.cutoff_rate <= max_cutoff_rate)
        return _select_best(eligible, lambda candidate: candidate.mean_delay)

    def select_lowest_wer(self) -> int:
        index = _select_best(self._ranked, lambda candidate: candidate.wer)
        return self._select_fallback() if index is None else index

    def select_matching_delay(self, max_delay: float) -> int:
        """Select the lowest cut-off rate within `max_delay`, or the lowest delay if no setting is within it."""
        # A much faster setting can fire just before a pause's labeled start, which is not counted as a cut-off.
        for min_delay in (max_delay / 2, 0.0):
            if (index := self.select_fewest_cutoffs(max_delay, min_delay)) is not None:
                return index
        return self._select_fallback()

    def select_within_limits(self, config: EvalConfig) -> int | None:
        """Select the lowest cut-off rate within the delay, latency and recall limits of `config`."""
        return _select_best(
            candidate
            for candidate in self._ranked
            if candidate.mean_delay <= config.max_mean_delay
            and candidate.model_recall >= config.min_model_share
            and (config.max_median_latency is None or candidate.latency_p50 <= config.max_median_latency)
        )

    def select_operating_points(self) -> dict[str, int | None]:
        """Select eot-bench's four operating points. A point that no setting reaches is None."""
        return {
            "cut-offs at 300 ms": self.select_fewest_cutoffs(0.3),
            "cut-offs at 600 ms": self.select_fewest_cutoffs(0.6),
            "delay at 5% cut-offs": self.select_lowest_delay(0.05),
            "delay at 10% cut-offs": self.select_lowest_delay(0.1),
        }

    def select_pareto_frontier(self) -> list[int]:
        """Select settings that are Pareto-optimal in delay and cut-off rate, up to a mean delay of 2 s."""
        steps = range(_CURVE_STEP_COUNT + 1)
        delays = (_CURVE_MIN_DELAY * _CURVE_DELAY_RATIO ** (step / _CURVE_STEP_COUNT) for step in steps)
        indices = [self.select_lowest_delay(), *map(self.select_fewest_cutoffs, delays)]
        return list(dict.fromkeys(index for index in indices if index is not None))

    def select_delay_curve(self) -> list[int]:
        """Select the lowest cut-off rate in each step of the delay grid, over the sweep's whole range of delays."""
        by_step = defaultdict(list)
        for candidate in self._ranked:
            # The constant comes first, so that `max` also replaces the NaN of a set with no turn end.
            ratio = max(1, candidate.mean_delay / _CURVE_MIN_DELAY)
            by_step[math.ceil(_CURVE_STEP_COUNT * math.log(ratio, _CURVE_DELAY_RATIO))].append(candidate)
        return [min(by_step[step]).setting_index for step in sorted(by_step)]

    def _select_fallback(self) -> int:
        """Select the lowest delay, or the fewest false fires if no setting is ranked."""
        if (index := self.select_lowest_delay()) is not None:
            return index
        return min(self._candidates, key=lambda candidate: candidate.false_fires_per_min).setting_index


def _build_candidate(index: int, values: dict[str, float]) -> _Candidate:
    cutoff_rate, wer = (0.0 if math.isnan(values[name]) else values[name] for name in ("cutoff_rate", "wer"))
    return _Candidate(
        cutoff_rate,
        values["mean_delay"],
        values["false_fires_per_min"],
        wer,
        index,
        values["model_recall"],
        values["latency_p50"],
    )


def _select_best(
    candidates: Iterable[_Candidate], get_objective: Callable[[_Candidate], float] = lambda _: 0
) -> int | None:
    best = min(candidates, key=lambda candidate: (get_objective(candidate), candidate), default=None)
    return None if best is None else best.setting_index
