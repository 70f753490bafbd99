"""The verdict of a comparison, from simulated counts."""

import json

import numpy as np
import pytest

from causalturn import InputError, load_config
from causalturn.evaluation.paired_difference import estimate_difference
from causalturn.evaluation.results import Comparison, Metrics
from causalturn.evaluation.scorer import ScoreCounts
from causalturn.experiments.comparison_summary import RunResult, summarize_runs
from causalturn.experiments.compositions import build_run_configs
from causalturn.reporting.comparison import write_comparison
from causalturn.reporting.comparison_verdict import build_comparison_verdict
from tests.support.benchmark import VERSION1_DIRECTORY

METRICS = Metrics.read(VERSION1_DIRECTORY / "runs" / "finished" / "metrics.json")
TURNS_PER_RECORDING = 3


def compare_error_rates(rates_by_name, recording_count=60):
    """Summarize runs whose false fires per recording are Poisson, with a rate for each composition and seed."""
    rng, values = np.random.default_rng(0), METRICS.to_dict()
    values["sets"]["tones"]["rows"][0]["counts"] |= {
        "recordings": recording_count,
        "turn_ends": TURNS_PER_RECORDING * recording_count,
    }

    def simulate_run(rate):
        counts = [
            ScoreCounts(turn_ends=TURNS_PER_RECORDING, model_hits=TURNS_PER_RECORDING, false_fires=count)
            for count in rng.poisson(rate, recording_count)
        ]
        return RunResult(Metrics.model_validate(values), counts)

    runs = {name: list(map(simulate_run, rates)) for name, rates in rates_by_name.items()}
    return summarize_runs(runs, range(len(next(iter(runs.values())))))


def simulate_differences(rng, mean, seed_count, recording_count, seed_deviation, recording_deviation):
    numerators = (
        rng.normal(mean, 1, (seed_count, recording_count))
        + rng.normal(0, seed_deviation, (seed_count, 1))
        + rng.normal(0, recording_deviation, recording_count)
    )
    return estimate_difference(numerators, np.ones(recording_count))


def get_replay_ranks(comparison):
    return [result.replay_rank for result in comparison.compositions.values()]


def test_a_winner_is_clearly_better_than_every_other_composition(tmp_path):
    comparison = compare_error_rates({"offline": [4] * 3, "causal": [0.5] * 3, "mixed": [4] * 3})
    assert (comparison.winner, get_replay_ranks(comparison)) == ("causal", [2, 1, 2])
    write_comparison(tmp_path, comparison)
    for name in ("results.md", "report.html"):
        assert "causal has fewer replay errors per turn than every other" in (tmp_path / name).read_text()
    comparison.write(tmp_path / "comparison.json")
    assert Comparison.read(tmp_path / "comparison.json") == comparison


def test_a_difference_that_varies_among_seeds_is_a_tie_that_needs_more_seeds():
    comparison = compare_error_rates({"causal": [1, 1, 1], "mixed": [1, 2, 6], "offline": [20] * 3}, 400)
    assert (comparison.winner, get_replay_ranks(comparison)) == (None, [1, 1, 3])
    sample = comparison.differences[0].errors_per_turn.required_sample
    assert sample.seeds > 10 and sample.recordings == 400
    assert f"{sample.seeds} seeds and 400 test" in dict(build_comparison_verdict(comparison))["causal against mixed"]


def test_identical_results_are_a_tie_that_no_sample_resolves():
    verdict = dict(build_comparison_verdict(compare_error_rates({"a": [0] * 3, "b": [0] * 3})))
    assert "No winner" in verdict
    assert "too small to detect" in verdict["a against b"]


@pytest.mark.parametrize(
    ("seed_count", "recording_count", "expected"),
    [(1, 1, "3 seeds (it has 1), 20 test recordings (it has 1), 50 turn ends (it has 3)"), (3, 19, "(it has 19).")],
)
def test_too_little_evidence_ranks_nothing(seed_count, recording_count, expected):
    comparison = compare_error_rates({"causal": [0] * seed_count, "offline": [50] * seed_count}, recording_count)
    assert (comparison.winner, comparison.differences, get_replay_ranks(comparison)) == (None, [], [None, None])
    assert expected in dict(build_comparison_verdict(comparison))["No ranking"]


@pytest.mark.parametrize("deviations", [(0, 0), (0.2, 0), (1, 0), (0, 1), (0.2, 1)])
def test_equal_systems_are_rarely_declared_different(deviations):
    rng = np.random.default_rng(0)
    assert np.mean([simulate_differences(rng, 0, 3, 30, *deviations).sign != 0 for _ in range(200)]) <= 0.08


def test_the_required_sample_usually_resolves_a_tie():
    rng = np.random.default_rng(0)
    estimates = (simulate_differences(rng, 0.3, 3, 30, 0.2, 1) for _ in range(200))
    signs = [
        simulate_differences(rng, abs(estimate.value), sample.seeds, sample.recordings, 0.2, 1).sign
        for estimate in estimates
        if (sample := estimate.required_sample)
    ]
    assert len(signs) > 100
    assert np.mean(np.equal(signs, 1)) > 0.7


def test_figures_are_averaged_over_seeds():
    slower_values = METRICS.to_dict()
    slower_values["sets"]["tones"]["rows"][0]["mean_delay"] = 0.5
    results = [RunResult(metrics, []) for metrics in (METRICS, Metrics.model_validate(slower_values))]
    delay = summarize_runs({"causal": results}, [0, 1]).compositions["causal"].replay["tones"]["clean"]["mean_delay"]
    # Student's t with one degree of freedom is 12.706, and the standard error is 0.1.
    assert (delay.value, delay.interval) == (0.4, (0, 1.6706))


def test_a_version_1_record_keeps_its_ranks_and_names_no_winner(tmp_path):
    values = compare_error_rates({"causal": [0] * 3, "offline": [5] * 3}).to_dict()
    del values["differences"], values["winner"]
    for result in values["compositions"].values():
        del result["rejected_seeds"]
    (tmp_path / "comparison.json").write_text(json.dumps({"format": "causalturn-comparison", "version": 1, **values}))
    comparison = Comparison.read(tmp_path / "comparison.json")
    assert (comparison.winner, get_replay_ranks(comparison)) == (None, [1, 2])


def test_a_rejected_forecast_head_with_no_training_history_is_reported(tmp_path):
    adapter = METRICS.adapter.model_copy(update={"policy_selection": "start_kept"})
    metrics = METRICS.model_copy(update={"adapter": adapter, "history": None, "audit": None})
    write_comparison(tmp_path, summarize_runs({"forecast": [RunResult(metrics, [])]}, [0]))
    assert "Its figures are those of model.start" in (tmp_path / "report.html").read_text()


def test_a_composition_may_add_a_forecast_head():
    composition = "{name: forecast, like: causal, set: {forecast.sources: [train.jsonl]}}"
    configs = build_run_configs(load_config("compositions", [f"compare.compositions=[causal, {composition}]"]))
    assert [[source.path for source in config.forecast.sources] for (config,) in configs.values()] == [
        [],
        ["train.jsonl"],
    ]


def test_a_composition_cannot_change_a_dictated_test_set():
    overrides = [
        "eval.sets.requests.test=[{kind: dictated, split: test, count: 5}]",
        "compare.compositions=[{name: plain, set: {pool.builtin_patterns: []}}]",
    ]
    with pytest.raises(InputError, match="patterns of a `dictated` test source"):
        build_run_configs(load_config("smoke", overrides))
