import numpy as np
import pytest

from causalturn.evaluation.measures import measure_ratio
from causalturn.evaluation.metrics import Scores
from causalturn.evaluation.scorer import ScoreCounts


@pytest.mark.parametrize("seed", range(5))
def test_latency_quantiles_equal_those_of_numpy(seed):
    rng = np.random.default_rng(seed)
    latencies = [rng.uniform(-0.2, 1.5, rng.integers(4)).tolist() for _ in range(20)]
    summary = Scores([ScoreCounts(latencies=values) for values in latencies]).summarize()
    expected = np.quantile(np.concatenate(latencies), (0.5, 0.95))
    assert (summary.latency_p50, summary.latency_p95) == pytest.approx(expected, abs=1e-4)
    low, high = summary.intervals["latency_p50"]
    assert low < summary.latency_p50 < high


def test_metrics_and_measures_use_the_same_bootstrap():
    pairs = [(index % 3, 4 + index % 5) for index in range(30)]
    summary = Scores([ScoreCounts(word_errors=errors, words=words) for errors, words in pairs]).summarize()
    measure = measure_ratio("wer", "WER", "lower", pairs)
    assert (measure.value, measure.interval) == (summary.wer, summary.intervals["wer"])


def test_resamples_with_a_zero_denominator_are_ignored(recwarn):
    summary = Scores([ScoreCounts(pauses=2, cutoffs=1), ScoreCounts()]).summarize()
    assert (summary.intervals["cutoff_rate"], summary.intervals["wer"]) == ((0.5, 0.5), None)
    assert not recwarn.list
