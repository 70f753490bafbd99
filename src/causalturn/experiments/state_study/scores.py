"""Word errors per turn: WER measures, curves and significance tests."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
from scipy import stats

from causalturn.core.wer import count_prefix_errors, find_error_indices, tokenize_words
from causalturn.evaluation.measures import Measure, measure_ratio
from causalturn.experiments.state_study.turns import Turn
from causalturn.reporting.state_study import Curve, Significance

NORMALIZER_DESCRIPTION = "lower case, punctuation removed, fillers kept"
# The encoder's left context.
_LONG_PAUSE_SECONDS = 5.6
_MAX_SHORT_TURN_WORDS = 2
_MAX_PREFIX_WORDS = 10
_PAUSE_BIN_EDGES = (0, 2, 4, _LONG_PAUSE_SECONDS, 8, 12, math.inf)
_WORD_COUNT_BIN_EDGES = (0, 2, 3, 5, 8, 12, math.inf)

#: The error count and the reference word count of each turn.
type _ErrorCounts = list[tuple[int, int]]


class TurnScores:
    """The errors of `hypotheses`, one for each of `turns`. Turns with no reference word are not scored."""

    def __init__(self, turns: Sequence[Turn], hypotheses: Sequence[str]):
        self._scored = [
            (turn, tokenize_words(text)) for turn, text in zip(turns, hypotheses, strict=True) if turn.words
        ]
        self.error_counts = [len(find_error_indices(turn.words, words)) for turn, words in self._scored]

    def _count_errors(self, get_value: Callable[[Turn], float | None], low: float, high: float) -> _ErrorCounts:
        """Count the errors of the turns whose value is in [`low`, `high`)."""
        return [
            (error_count, len(turn.words))
            for (turn, _), error_count in zip(self._scored, self.error_counts, strict=True)
            if (value := get_value(turn)) is not None and low <= value < high
        ]

    def _count_prefix_errors(self, word_count: int) -> _ErrorCounts:
        return [count_prefix_errors(turn.words, words, word_count) for turn, words in self._scored]

    def compute_measures(self) -> dict[str, Measure | None]:
        """Return the WER overall, on the first word, after a long pause and after a short turn."""
        counts = {
            "overall": self._count_errors(lambda turn: turn.start, -math.inf, math.inf),
            "first_word": self._count_prefix_errors(1),
            "after_long_pause": self._count_errors(lambda turn: turn.pause_seconds, _LONG_PAUSE_SECONDS, math.inf),
            "after_short_turn": self._count_errors(lambda turn: turn.previous_word_count, 1, _MAX_SHORT_TURN_WORDS + 1),
        }
        return {key: measure_ratio(key, key, "lower", pairs) if pairs else None for key, pairs in counts.items()}

    def compute_curves(self) -> dict[str, Curve]:
        """Return the WER against the prefix length, the preceding pause and the previous turn's word count."""
        counts: dict[str, dict[float, _ErrorCounts]] = {
            "first_words": {count: self._count_prefix_errors(count) for count in range(1, _MAX_PREFIX_WORDS + 1)},
            "pause": {
                low: self._count_errors(lambda turn: turn.pause_seconds, low, high)
                for low, high in pairwise(_PAUSE_BIN_EDGES)
            },
            "previous_words": {
                low: self._count_errors(lambda turn: turn.previous_word_count, low, high)
                for low, high in pairwise(_WORD_COUNT_BIN_EDGES)
            },
        }
        return {
            name: [(x, round(float(np.divide(*np.sum(pairs, axis=0))), 4)) for x, pairs in bins.items() if pairs]
            for name, bins in counts.items()
        }


def compute_significance(first: TurnScores, second: TurnScores, speakers: Sequence[str]) -> Significance:
    """Test `first` against `second` with MAPSSWE over turns and Wilcoxon's signed-rank test over speakers.

    `speakers` has one entry per scored turn.
    """
    differences = np.subtract(first.error_counts, second.error_counts)
    speaker_differences = np.bincount(np.unique(speakers, return_inverse=True)[1], differences)
    standard_error = stats.sem(differences) if len(differences) > 1 else 0
    return Significance(
        turns=len(differences),
        speakers=len(speaker_differences),
        mapsswe=float(2 * stats.norm.sf(abs(differences.mean()) / standard_error)) if standard_error else None,
        wilcoxon=float(stats.wilcoxon(speaker_differences).pvalue) if speaker_differences.any() else None,
    )
