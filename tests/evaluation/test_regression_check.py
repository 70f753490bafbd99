from types import SimpleNamespace
from unittest import mock

import pytest

from causalturn.evaluation.config import EvalConfig
from causalturn.evaluation.metrics import Scores
from causalturn.evaluation.regression_check import describe_regression, find_rejection
from causalturn.evaluation.scorer import ScoreCounts


def build_scores(cutoffs, delay, word_errors=1):
    counts = ScoreCounts(
        turn_ends=1, delay_seconds=delay, pauses=10, cutoffs=cutoffs, words=10, word_errors=word_errors
    )
    return Scores([counts] * 5)


@pytest.mark.parametrize(
    ("candidate", "start", "expected"),
    [
        ((1, 0.55), (4, 0.7), None),
        ((1, 0.55), (4, 0.4), None),
        ((5, 0.55), (4, 0.7), None),
        ((5, 0.5), (4, 0.55), "cut off 50.0%"),
        ((4, 0.55), (4, 0.5), "mean delay of 0.55 s"),
        ((1, 0.55, 3), (4, 0.7, 1), "WER was 30.0%"),
    ],
)
def test_candidate_is_compared_within_the_delay_limit(candidate, start, expected):
    reason = describe_regression(build_scores(*candidate), build_scores(*start), max_mean_delay=0.6)
    assert reason is None if expected is None else expected in reason


@pytest.mark.parametrize(
    ("retuned_start", "stored_start", "expected_threshold"),
    [((2, 0.5), (1, 0.9), 0.5), ((3, 0.5), (1, 0.9), None), ((2, 0.7), (1, 0.9), None), ((2, 0.5), (1, 0.58), 0.8)],
)
def test_start_gets_the_same_policy_selection_as_the_candidate(retuned_start, stored_start, expected_threshold):
    sweep = [{"threshold": 0.5}, {"threshold": 0.8}]
    candidate, start = (mock.Mock(sweep=sweep, candidates=sweep, initial_setting=sweep[1]) for _ in range(2))
    results = {
        detector: [SimpleNamespace(scores=build_scores(*point)) for point in points]
        for detector, points in {candidate: [(3, 0.55), (1, 1.2)], start: [retuned_start, stored_start]}.items()
    }
    with mock.patch("causalturn.evaluation.regression_check.replay_recordings", return_value=results):
        rejection = find_rejection(candidate, start, [], None, EvalConfig(max_mean_delay=0.6, min_model_share=0))
    assert (rejection and rejection.start_setting["threshold"]) == expected_threshold
