import math
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save

from causalturn.experiments.config import load_config
from causalturn.labeling.markers import EAGER_MARKER, END_MARKER
from causalturn.models.adapter_record import ADAPTER_WEIGHTS, read_policy, write_policy
from causalturn.models.qwen3_asr import Qwen3ASR
from causalturn.training import trainer
from causalturn.training.checkpoint import CHECKPOINT_FILE, load_training_state
from causalturn.training.config import TrainConfig
from causalturn.training.history import HISTORY_FILE, HoldoutScore, TrainingHistory, select_best_score
from causalturn.training.loss import compute_target_logits
from causalturn.training.sampler import plan_batches, shard_batch
from causalturn.training.schedule import create_schedule
from causalturn.utils.errors import InputError
from tests.support.models import CPU, load_adapted_backbone
from tests.support.tones import TONE_POLICY, synthesize_tones


@pytest.fixture(scope="module")
def short_run(cli, config, tmp_path_factory):
    directory = tmp_path_factory.mktemp("short-run")
    cli("train", config, "--out", directory)
    return directory


def assert_adapters_equal(first_run, second_run, tolerance=0):
    weights = (load_file(run / "adapter" / ADAPTER_WEIGHTS) for run in (first_run, second_run))
    torch.testing.assert_close(*weights, atol=tolerance, rtol=0)


@pytest.mark.parametrize("contexts", [["", "gold"], ["gold", "gold"]])
def test_logits_do_not_depend_on_the_other_clips_of_a_batch(base, contexts):
    backbone = load_adapted_backbone(base, CPU)
    clips = [synthesize_tones("red 0.65")[0], 5 * synthesize_tones("5 blue the gold 5.95")[0]]
    targets = [backbone.tokenize_target(text) for text in ("Red", f"Blue the gold.{EAGER_MARKER}{END_MARKER}")]

    def compute_logits(rows):
        outputs = backbone.encode_frozen([backbone.compute_log_mel(clip) for clip in clips[rows]])
        return compute_target_logits(backbone, outputs, contexts[rows], targets[rows])

    batched = compute_logits(slice(0, 2))
    assert len(batched) == sum(map(len, targets))
    expected = torch.cat([compute_logits(slice(0, 1)), compute_logits(slice(1, 2))])
    torch.testing.assert_close(batched, expected, atol=1e-4, rtol=1e-4)


def test_batches_fill_by_duration_and_cover_each_epoch():
    durations = np.random.default_rng(0).uniform(0.5, 12, 100).tolist()
    plan = plan_batches(durations, TrainConfig(steps=60, batch_seconds=30), seed=0)
    assert all(18 < sum(durations[index] for index in batch) <= 30 for batch in plan)
    assert sorted([index for batch in plan for index in batch][:100]) == list(range(100))
    assert {len(batch) for batch in plan_batches(durations, TrainConfig(steps=60, batch_size=8), seed=0)} == {8}


@pytest.mark.parametrize("shard_count", [1, 2, 3, 8])
def test_shards_partition_a_batch_with_balanced_durations(shard_count):
    durations = np.random.default_rng(shard_count).uniform(0.5, 20, 100).tolist()
    for batch in plan_batches(durations, TrainConfig(steps=30, batch_seconds=90), seed=0):
        shards = shard_batch(batch, durations, shard_count)
        assert sorted(index for shard in shards for index in shard) == sorted(batch)
        shard_durations = [[durations[index] for index in shard] for shard in shards]
        assert all(values == sorted(values) for values in shard_durations)
        assert all(sum(values[1:]) <= min(map(sum, shard_durations)) + 1e-9 for values in shard_durations)


@pytest.mark.parametrize("warmup_steps", [0, 100, 300, 400])
def test_learning_rate_is_a_linear_warmup_and_a_cosine(warmup_steps):
    schedule = create_schedule(
        TrainConfig(steps=300, warmup_steps=warmup_steps, learning_rate=2e-4, final_learning_rate=1e-5)
    )
    for step in range(1, 301):
        if step <= warmup_steps:
            expected = 2e-4 * step / warmup_steps
        else:
            expected = 1e-5 + 1.9e-4 * math.cos(math.pi / 2 * (step - warmup_steps) / (300 - warmup_steps)) ** 2
        assert schedule(step) == pytest.approx(expected, rel=1e-12)


def test_killed_run_resumes_to_the_same_weights(cli, config, base, tmp_path):
    command = ["train", str(config), f"model.base={base}", "train.steps=40", "train.save_every=3"]
    command += ["train.holdout_every=25"]
    process = subprocess.Popen([sys.executable, "-m", "causalturn", *command, "--out", tmp_path / "killed"])
    while process.poll() is None and not (tmp_path / "killed/training" / CHECKPOINT_FILE).exists():
        time.sleep(0.005)
    process.send_signal(signal.SIGKILL)
    assert process.wait() == -signal.SIGKILL
    assert "resuming after step" in cli(*command, "--out", tmp_path / "killed").err
    cli(*command, "--out", tmp_path / "uninterrupted")
    assert_adapters_equal(tmp_path / "killed", tmp_path / "uninterrupted")


def test_damaged_or_newer_checkpoint_is_rejected(short_run, tmp_path):
    source_path, path = short_run / "training" / CHECKPOINT_FILE, tmp_path / CHECKPOINT_FILE
    with safe_open(source_path, "pt") as file:
        metadata = file.metadata()
    unknown_key = {"progress": metadata["progress"].replace('"wer"', '"unknown":1,"wer"')}
    contents = [b"", source_path.read_bytes()[:-9], save({}), save({}, metadata)]
    contents += [save({"weights/a": torch.zeros(1)}, metadata | change) for change in ({"version": "2"}, unknown_key)]
    for content in contents:
        path.write_bytes(content)
        with pytest.raises(InputError, match=f"{CHECKPOINT_FILE} is damaged.*delete it"):
            load_training_state(path, {"a": torch.zeros(1)})


def test_training_removes_only_its_own_files(cli, config, tmp_path, monkeypatch):
    user_files = [
        tmp_path / name for name in ("training/encodings/notes.txt", "training/.a.partial", "adapter/README.md")
    ]
    score_holdout, cached_files = trainer.score_holdout, []

    def add_user_files(*arguments):
        cached_files.extend(tmp_path.glob("training/encodings/*.safetensors"))
        for path in user_files:
            path.parent.mkdir(exist_ok=True)
            path.write_text("user data")
        return score_holdout(*arguments)

    monkeypatch.setattr(trainer, "score_holdout", add_user_files)
    cli("train", config, "pool.size=8", "train.batch_size=8", "train.steps=2", "--out", tmp_path)
    assert cached_files
    assert not any(path.exists() for path in cached_files)
    assert [path.read_text() for path in user_files] == ["user data"] * 3


def test_adapter_is_the_best_checkpoint_not_the_last(cli, config, tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "score_holdout", lambda _, __, step, ___: HoldoutScore(step, {}, float(step == 2), 0))
    overrides = ("train.warmup_steps=10", "train.holdout_every=2")
    for step_count in (2, 6):
        cli("train", config, *overrides, f"train.steps={step_count}", "--out", tmp_path / str(step_count))
    assert_adapters_equal(tmp_path / "2", tmp_path / "6")


def test_probes_can_outweigh_the_composite():
    scores = [HoldoutScore(1, {}, 0.9, 0, {"score": 0.8}), HoldoutScore(2, {}, 0.95, 0, {"score": 0.6})]
    assert select_best_score(scores).step == 1


def test_training_can_start_from_an_adapter(cli, config, short_run, tmp_path):
    overrides = (f"model.start={short_run / 'adapter'}", "train.learning_rate=1e-12", "train.final_learning_rate=0")
    cli("train", config, *overrides, "--out", tmp_path / "continued")
    assert_adapters_equal(short_run, tmp_path / "continued", tolerance=1e-6)
    assert "at this rank" in cli.expect_error("train", config, *overrides, "model.rank=8", "--out", tmp_path / "rank-8")


def test_run_inherits_the_initial_policy_except_for_overrides(cli, config, short_run, tmp_path):
    start, output_directory = shutil.copytree(short_run / "adapter", tmp_path / "start"), tmp_path / "continued"
    write_policy(start, TONE_POLICY.copy_with(doubt_wait=0.7, max_segment=9))
    cli("train", config, f"model.start={start}", "train.steps=1", "policy.doubt_wait=0", "--out", output_directory)
    assert read_policy(output_directory / "adapter") == TONE_POLICY.copy_with(max_segment=9)
    assert load_config(output_directory / "config.yaml").policy.model_fields_set == {"gate", "doubt_wait"}


def test_frozen_encoder_runs_once_per_example(cli, config, tmp_path, monkeypatch):
    encoded_clips, encode_frozen = [], Qwen3ASR.encode_frozen

    def record_clips(backbone, features, *arguments):
        encoded_clips.extend(features)
        return encode_frozen(backbone, features, *arguments)

    monkeypatch.setattr(Qwen3ASR, "encode_frozen", record_clips)
    cli("train", config, "pool.size=8", "train.batch_size=4", "train.steps=8", "--out", tmp_path)
    assert len(encoded_clips) == 8 + 8  # the pool, and one pass over the holdout


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_training_lowers_the_loss_and_saves_fp32_weights(cli, config, base, precision, tmp_path):
    overrides = (f"model.base={base}", f"model.precision={precision}", "train.steps=20", "train.batch_size=2")
    cli("train", config, *overrides, "--out", tmp_path)
    (_, first_loss), (_, last_loss) = TrainingHistory.read(tmp_path / "training" / HISTORY_FILE).losses
    assert last_loss < first_loss
    assert {weight.dtype for weight in load_file(tmp_path / "adapter" / ADAPTER_WEIGHTS).values()} == {torch.float32}


def test_unavailable_device_is_rejected(cli, config, tmp_path):
    assert "cuda:99 is not available" in cli.expect_error("train", config, "model.device=cuda:99", "--out", tmp_path)


def test_tensorboard_shows_the_history_of_the_latest_training(cli, config, short_run, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    cli("train", config, "train.tensorboard=true", "--out", tmp_path)
    cli("train", config, "train.tensorboard=true", "train.steps=2", "--overwrite", "--out", tmp_path)
    assert not list(short_run.rglob("events.out.*"))
    events = EventAccumulator(str(tmp_path / "training/tensorboard")).Reload()
    (score,) = TrainingHistory.read(tmp_path / "training" / HISTORY_FILE).holdout
    for tag, expected in (("holdout/composite", score.composite), ("holdout/wer", score.wer)):
        assert [(event.step, event.value) for event in events.Scalars(tag)] == [(2, pytest.approx(expected))]
    assert [event.step for event in events.Scalars("loss")] == [2]


def test_wandb_logs_only_on_request(cli, config, short_run, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    cli("train", config, "train.wandb_project=tones", "--out", tmp_path)
    sys.modules["wandb"].teardown()
    assert not list(short_run.rglob("*.wandb"))
    assert b"holdout/composite" in next(tmp_path.rglob("offline-*/*.wandb")).read_bytes()
