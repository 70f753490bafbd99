"""Shared training, the histories of the arms that learn who speaks next, and the recipes that use them."""

import json
from pathlib import Path

import numpy as np
import pytest

from causalturn import load_config
from causalturn.core.timeline import Span, Timeline, Word
from causalturn.experiments.comparison import create_arm_run
from causalturn.experiments.compositions import build_run_configs
from causalturn.experiments.shared_training import find_training_source
from causalturn.experiments.stop_histories import build_decision_history
from causalturn.labeling.markers import END_MARKER
from causalturn.training.train_step import EagerTrainStep
from recipes.repair.compare_repair import cut_offline_clips

FIRES = [True] * 6 + [False] * 4


def test_arms_that_differ_only_after_training_share_it(cli, config, tmp_path, monkeypatch):
    train_batch, steps = EagerTrainStep.train_batch, []

    def count_step(*arguments):
        steps.append(None)
        return train_batch(*arguments)

    monkeypatch.setattr(EagerTrainStep, "train_batch", count_step)
    arms = "compare.compositions=[causal, {name: short, like: causal, set: {policy.timeout: 1}}]"
    overrides = ("pool.size=8", "eval.clips=0", "eval.detectors=[]", "eval.keep_policy=true")
    overrides += ("eval.sets.tones.dev=[]", "eval.sets.tones.test.0.count=1", "compare.seeds=[0]")
    cli("compare", config, arms, *overrides, "train.steps=2", "--out", tmp_path)
    assert len(steps) == 2
    cli("compare", config, arms, *overrides, "train.steps=1", "--out", tmp_path, "--overwrite")
    assert len(steps) == 3
    first, second = (tmp_path / "runs" / name / "seed-0" / "adapter" for name in ("causal", "short"))
    assert (first / "adapter_model.safetensors").read_bytes() == (second / "adapter_model.safetensors").read_bytes()
    assert json.loads((second / "causalturn.json").read_text())["policy"]["timeout"] == 1


def test_in_the_harper_valley_recipe_only_the_forecast_reuses_a_training():
    configs_by_name = build_run_configs(load_config("recipes/compositions/harper-valley.yaml"))
    runs = [create_arm_run(config, Path(), name) for name, configs in configs_by_name.items() for config in configs]
    sources = {run.out: source.out for run in runs if (source := find_training_source(run, runs))}
    assert sources == {Path(f"runs/forecast/seed-{seed}"): Path(f"runs/causal/seed-{seed}") for seed in range(3)}


@pytest.mark.parametrize(("amplitude", "flip_count", "oscillating_fraction"), [(0.3, 7, 1), (0.05, 0, 0)])
def test_only_probabilities_that_cross_the_threshold_oscillate(amplitude, flip_count, oscillating_fraction):
    probabilities = {step: np.where(FIRES, 0.6, 0.4) + amplitude * (-1) ** step for step in range(10)}
    oscillation = build_decision_history(probabilities, FIRES).oscillation
    assert (oscillation["flips"], oscillation["swinging"]) == (flip_count, oscillating_fraction)


def test_offline_clips_stop_with_their_speech_and_fire_at_turn_ends():
    words = (Word("my", 1, 1.5), Word("card", 2, 2.5), Word("thanks", 6, 6.5))
    recording = Timeline("id", "speaker", 9, words, (Span("call.wav", 10, 9),), turn_ends=(2.5, 6.5))
    rows = list(cut_offline_clips(recording, np.random.default_rng(0)))
    assert [row["text"] for row in rows] == ["my", f"my card{END_MARKER}", f"thanks{END_MARKER}"]
    assert [row["offset"] + row["duration"] for row in rows] == pytest.approx([11.55, 12.55, 16.55], abs=0.051)
