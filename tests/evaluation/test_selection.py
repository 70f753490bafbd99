import pytest

from causalturn.evaluation.metrics import Scores
from causalturn.evaluation.scorer import ScoreCounts
from causalturn.evaluation.selection import SettingSelector


@pytest.fixture
def selector():
    delays_and_cutoffs = [(0.1, 6), (0.4, 9), (0.55, 7), (1.0, 2), (3.0, 2), (3.01, 1)]
    return SettingSelector(
        [
            Scores([ScoreCounts(turn_ends=1, delay_seconds=delay, pauses=10, cutoffs=cutoffs)])
            for delay, cutoffs in delays_and_cutoffs
        ]
    )


@pytest.mark.parametrize(("max_delay", "expected"), [(0.6, 2), (0.45, 1), (0.3, 0), (0.05, 0)])
def test_matching_prefers_settings_with_at_least_half_the_delay(selector, max_delay, expected):
    assert selector.select_matching_delay(max_delay) == expected


def test_the_delay_curve_includes_the_delays_that_the_pareto_frontier_omits(selector):
    assert selector.select_pareto_frontier() == [0, 3]
    assert selector.select_delay_curve() == [0, 1, 2, 3, 5]
