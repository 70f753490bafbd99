import json

import pytest

from causalturn.auditing.oscillation import measure_oscillation
from causalturn.evaluation.results import MIN_EVIDENCE
from causalturn.experiments import train_stage
from causalturn.training import trainer
from causalturn.training.history import HoldoutScore
from recipes.toy.study import train_toy_model


def test_oscillation_is_reported_during_training_and_by_the_audit(cli, config, tmp_path, monkeypatch):
    def score_alternately(engine, holdout, step, load_request):
        return HoldoutScore(step, {}, 0.5, 0, {}, step % 2, 1 - step % 2, [step % 2] * 8)

    monkeypatch.setattr(trainer, "score_holdout", score_alternately)
    assert "flip between" in cli("train", config, "train.holdout_every=1", "--out", tmp_path).err
    assert "oscillation" in cli("audit", tmp_path).out


def test_the_toy_model_converges_on_causal_labels_and_oscillates_on_clairvoyant_ones():
    causal, clairvoyant = (train_toy_model(fraction, 0, 300) for fraction in (0, 1))
    assert min(causal[-1].fire_accuracy, causal[-1].hold_accuracy) > 0.9
    assert not measure_oscillation(causal).oscillates
    assert measure_oscillation(clairvoyant).oscillates


def test_a_causal_model_holds_on_clips_as_cut_and_fires_once_silence_is_added(trained):
    measures = json.loads((trained / "metrics.json").read_text())["clips"]
    clips = {measure["key"]: measure["value"] for measure in measures}
    assert clips["appended_recall"] > clips["clip_recall"] + 0.4
    assert "Audit of the labels" in (trained / "report.html").read_text()


def test_compare_resumes_and_reports_every_composition_at_one_pool_size(cli, config, tmp_path, monkeypatch):
    custom = "{name: mine, like: causal, shares: {pause: 40}, set: {train.learning_rate: 0.001}}"
    command = (
        "compare",
        config,
        f"compare.compositions=[offline, {custom}]",
        "compare.seeds=[0, 1]",
        "--out",
        tmp_path,
    )
    command += ("train.holdout_every=3", "eval.clips=4", "eval.detectors=[]", "eval.sets.tones.test.0.count=4")
    train, train_calls = train_stage.train, []

    def fail_third_call(settings, *arguments):
        train_calls.append((settings.train.learning_rate, settings.seed))
        if len(train_calls) == 3:
            raise OSError("No space left on device")
        train(settings, *arguments)

    monkeypatch.setattr(train_stage, "train", fail_third_call)
    cli.expect_error(*command)
    assert "at least 3 seeds (it has 2), 20 test recordings (it has 4)" in cli(*command).out
    assert train_calls == [(0.004, 0), (0.004, 1), (0.001, 0), (0.001, 0), (0.001, 1)]
    compositions = json.loads((tmp_path / "comparison.json").read_text())["compositions"]
    assert ("prefix" in compositions["offline"]["leaks"], compositions["mine"]["leaks"]) == (True, [])
    assert {entry[key] for entry in compositions.values() for key in ("clip_rank", "replay_rank")} == {None}
    assert len(compositions["mine"]["replay"]["tones"]["clean"]["mean_delay"]["interval"]) == 2
    pools = [json.loads(path.read_text()) for path in tmp_path.glob("runs/*/*/pool/pool.json")]
    assert [sum(pool["schemas"]["train"].values()) for pool in pools] == [48] * 4
    assert (tmp_path / "report.html").read_text().count("image/svg+xml") == 3

    for name in MIN_EVIDENCE:
        monkeypatch.setitem(MIN_EVIDENCE, name, 2)
    assert "Paired differences" in cli(*command).out
    (pair,) = json.loads((tmp_path / "comparison.json").read_text())["differences"]
    first, second = (compositions[pair[key]] for key in ("first", "second"))
    delays = [entry["replay"]["tones"]["clean"]["mean_delay"]["value"] for entry in (first, second)]
    errors = [entry["figures"]["errors_per_turn"]["value"] for entry in (first, second)]
    assert pair["mean_delay"]["value"] == pytest.approx(delays[0] - delays[1], abs=1e-3)
    assert pair["errors_per_turn"]["value"] == pytest.approx(errors[0] - errors[1], abs=1e-3)


@pytest.mark.parametrize(
    ("compositions", "cause"),
    [("[casual]", "causal"), ("[{name: big, set: {pool.size: 99}}]", "all compositions share"), ("[]", "is empty")],
)
def test_an_invalid_comparison_is_rejected(cli, config, tmp_path, compositions, cause):
    assert cause in cli.expect_error("compare", config, f"compare.compositions={compositions}", "--out", tmp_path)
