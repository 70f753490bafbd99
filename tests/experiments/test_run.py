"""Stages, output ownership and policy storage, through the real commands."""

import json
import shutil
from pathlib import Path
from unittest import mock
from unittest.mock import ANY, call

import numpy as np
import pytest
import soundfile
import yaml
from datasets import load_dataset
from huggingface_hub import ModelCard

from causalturn import Run, RunCallback, load_config, load_pool_dataset
from causalturn.data.pool import read_pool
from causalturn.experiments.dry_run import plan_run
from causalturn.labeling.markers import EAGER_MARKER, END_MARKER
from causalturn.models.adapter_record import hash_identifier, read_adapter_record, read_policy
from causalturn.utils.output_directory import OutputDirectory
from tests.support.benchmark import VERSION1_DIRECTORY
from tests.support.tones import write_rows

SELECT_ANY_POLICY = ("eval.max_mean_delay=100", "eval.min_dev_pauses=0")


def read_rows(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def read_adapter_metrics(directory="run"):
    return json.loads(Path(directory, "metrics.json").read_text())["adapter"]


def get_mtimes(directory="."):
    paths = (path for path in Path(directory).rglob("*") if path.is_file() and path.name != ".causalturn.lock")
    return {path: path.stat().st_mtime_ns for path in paths}


def scale_audio(path):
    audio, sample_rate = soundfile.read(path)
    soundfile.write(path, 0.9 * audio, sample_rate)


@pytest.fixture(scope="module")
def finished_tree(tmp_path_factory, cli, config, corpus):
    """A directory with a small corpus, tones.yaml, and the finished run `run`."""
    root = tmp_path_factory.mktemp("finished") / "tree"
    shutil.copytree(corpus, root / "corpus")
    # The holdout comes from dev, and its `truncated` examples need an utterance of four words.
    for split, selection in (("dev", slice(1, 3)), ("test", slice(2))):
        write_rows(root / f"corpus/{split}.jsonl", read_rows(corpus / f"{split}.jsonl")[selection])
    overrides = ["corpus=corpus", "pool.size=16", "train.steps=2", "eval.detectors=[]", "eval.clips=0"]
    overrides += ["eval.thresholds=[0.2]", "eval.confirm_horizons=[0]", "policy.threshold=0.6", *SELECT_ANY_POLICY]
    (root / "tones.yaml").write_text(yaml.safe_dump(load_config(config, overrides).model_dump(mode="json")))
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(root)
        cli("run", "tones.yaml", "--out", "run")
    return root.rename(root.with_name("moved"))


@pytest.fixture
def tree(finished_tree, tmp_path, monkeypatch):
    """A copy of `finished_tree`, with new mtimes, as the working directory."""
    monkeypatch.chdir(shutil.copytree(finished_tree, tmp_path / "tree", copy_function=shutil.copy))


def test_the_smoke_preset_runs_every_stage_without_a_corpus(cli, tmp_path):
    result = cli("run", "smoke", "--out", tmp_path)
    assert {"adapter", "metrics.json", "report.html", "config.yaml"} <= {path.name for path in tmp_path.iterdir()}
    assert load_config(tmp_path / "config.yaml") == load_config("smoke")
    assert "requests (synthetic speech)" in result.out
    assert "composite" in result.err
    assert read_adapter_metrics(tmp_path)["policy_selection"] == "too_few_pauses"
    losses = json.loads((tmp_path / "training/history.json").read_text())["losses"]
    assert losses[-1][1] < losses[0][1] / 2


@pytest.mark.usefixtures("tree")
class TestStageKeys:
    def test_a_moved_run_is_already_done(self, cli):
        mtimes = get_mtimes()
        result = cli("run", "tones.yaml", f"corpus={Path.cwd() / 'corpus'}", "train.save_every=7", "--out", "run")
        assert result.err.count("already done") == 4
        assert get_mtimes() == mtimes

    @pytest.mark.parametrize("override", ["seed=1", "train.steps=3", "eval.detectors=[gate]", "policy.rollback=1"])
    def test_a_changed_setting_is_named_and_needs_overwrite(self, cli, override):
        mtimes = get_mtimes()
        message = cli.expect_error("run", "tones.yaml", override, "--out", "run")
        assert f"{override.partition('=')[0]} changed" in message
        assert "--overwrite" in message
        assert get_mtimes() == mtimes

    @pytest.mark.parametrize("name", ["train-0-0.wav", "test-0-0.wav"])
    def test_replaced_audio_is_detected(self, cli, name):
        scale_audio(f"corpus/{name}")
        assert "other settings or data" in cli.expect_error("run", "tones.yaml", "--out", "run")

    def test_a_changed_manifest_is_detected(self, cli):
        write_rows(Path("corpus/train.jsonl"), read_rows("corpus/train.jsonl")[1:])
        assert "pool.sources.0.path changed" in cli.expect_error("synth", "tones.yaml", "--out", "run")

    def test_a_policy_change_needs_no_retraining(self, cli):
        mtimes = get_mtimes("run/training")
        cli("train", "tones.yaml", "policy.rollback=1", "--out", "run", "--overwrite")
        policy = read_policy(Path("run/adapter"))
        assert (policy.rollback, policy.threshold) == (1, 0.2)
        assert get_mtimes("run/training") == mtimes

    def test_a_later_format_is_rejected(self, cli):
        for path in (Path("run/run.json"), Path("run/adapter/causalturn.json")):
            path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 99}))
        assert "format version 99" in cli.expect_error("run", "tones.yaml", "--out", "run")
        assert "format version 99" in cli.expect_error("transcribe", "corpus/test-0-0.wav", "--adapter", "run/adapter")

    def test_a_moved_run_resumes_from_its_checkpoint(self, cli):
        shutil.rmtree("run/adapter")
        assert "resuming after step 2" in cli("train", "tones.yaml", "--out", "run").err
        assert read_adapter_record(Path("run/adapter")).training.steps == 2

    def test_an_empty_checkpoint_is_a_one_line_error(self, cli):
        shutil.rmtree("run/adapter")
        Path("run/training/checkpoint.safetensors").write_bytes(b"")
        assert "checkpoint.safetensors" in cli.expect_error("train", "tones.yaml", "--out", "run")


@pytest.mark.usefixtures("tree")
class TestOwnership:
    def test_overwrite_redoes_only_changed_stages_and_keeps_user_files(self, cli):
        names = ["pool/a.txt", "training/b.txt", "adapter/README.md", "events/tones/clean/mine.jsonl"]
        for name in names:
            Path("run", name).write_text(name)
        mtimes = get_mtimes("run/pool")
        cli("run", "tones.yaml", "train.steps=3", "--out", "run", "--overwrite")
        assert read_adapter_metrics()["training"]["steps"] == 3
        assert get_mtimes("run/pool") == mtimes
        cli("synth", "tones.yaml", "seed=1", "--out", "run", "--overwrite")
        assert not Path("run/metrics.json").exists()
        assert [Path("run", name).read_text() for name in names] == names

    @pytest.mark.parametrize("name", ["config.yaml", "results.md", "adapter/causalturn.json", "pool"])
    def test_a_user_file_with_an_output_name_is_never_overwritten(self, cli, name):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("mine")
        mtimes = get_mtimes()
        assert name in cli.expect_error("run", "tones.yaml", "--out", ".", "--overwrite")
        assert get_mtimes() == mtimes

    def test_a_corpus_named_like_an_output_is_not_touched(self, cli):
        Path("corpus").rename("training")
        mtimes = get_mtimes()
        message = cli.expect_error("run", "tones.yaml", "corpus=training", "--out", ".", "--overwrite")
        assert "both an input and an output" in message
        assert get_mtimes() == mtimes

    @pytest.mark.parametrize("out", [".", "corpus"])
    def test_the_output_directory_may_contain_the_corpus(self, cli, out):
        mtimes = get_mtimes()
        cli("synth", "tones.yaml", "--out", out)
        assert mtimes.items() < get_mtimes().items()
        assert "already done" in cli("synth", "tones.yaml", "--out", out).err

    def test_the_start_adapter_cannot_be_the_output(self, cli):
        mtimes = get_mtimes()
        message = cli.expect_error("run", "tones.yaml", "model.start=run/adapter", "--out", "run", "--overwrite")
        assert "both an input and an output" in message
        assert get_mtimes() == mtimes

    @pytest.mark.parametrize("command", [["synth"], ["compare", "compare.compositions=[causal]"]])
    def test_a_second_command_on_one_directory_is_refused(self, cli, command):
        with OutputDirectory("new"):
            assert "in use" in cli.expect_error(command[0], "tones.yaml", *command[1:], "--out", "new")

    def test_two_run_objects_take_turns_on_one_directory(self):
        first, second = (Run(load_config("tones.yaml"), "run") for _ in range(2))
        assert first.all() == second.evaluate() == first.metrics

    def test_compare_never_overwrites_a_user_report(self, cli):
        Path("runs").mkdir()
        Path("results.md").write_text("mine")
        message = cli.expect_error(
            "compare", "tones.yaml", "compare.compositions=[causal]", "--out", ".", "--overwrite"
        )
        assert "results.md was not written by this command" in message

    def test_export_overwrite_keeps_user_files(self, cli):
        cli("export", "--adapter", "run/adapter", "--out", "model")
        Path("model/.git").mkdir()
        for name in (".git/HEAD", "README.md"):
            Path("model", name).write_text("mine")
        names = set(get_mtimes("model"))
        cli("export", "--adapter", "run/adapter", "--out", "model", "--overwrite")
        assert set(get_mtimes("model")) == names
        assert "both an input" in cli.expect_error("export", "--adapter", "model", "--out", "model", "--overwrite")


@pytest.mark.usefixtures("tree")
class TestHuggingFace:
    def test_the_model_card_has_data_policy_and_results_but_no_local_path(self, tmp_path_factory):
        card = ModelCard.load("run/adapter/README.md")
        row = json.loads(Path("run/metrics.json").read_text())["sets"]["tones"]["rows"][0]
        assert {result.metric_type: result.metric_value for result in card.data.eval_results}["wer"] == row["wer"]
        assert card.data.base_model is None
        for expected in ("| manifest | train.jsonl |", "| threshold | 0.2 |", "trained for 2 steps", "5 speaker ids"):
            assert expected in card.text
        assert str(tmp_path_factory.getbasetemp()) not in card.content

    def test_the_model_card_follows_the_adapter_and_escapes_user_text(self, cli):
        name = "<img src=x> [a](b)\n---"
        Path("run").rename(name)
        cli("train", "tones.yaml", "policy.rollback=1", "--out", name, "--overwrite")
        text = ModelCard.load(Path(name, "adapter/README.md")).text
        assert "# \\<img src=x> [a\\](b) ---\n" in text
        assert "has not been evaluated" in text and "| rollback | 1 |" in text
        cli("synth", "tones.yaml", "seed=1", "--out", name, "--overwrite")
        assert not Path(name, "adapter").exists()

    def test_the_model_card_omits_the_results_of_another_adapter(self, cli):
        adapter = shutil.copytree(VERSION1_DIRECTORY / "exports/qwen", "other")
        cli("eval", "tones.yaml", "--adapter", adapter, "--out", "run", "--overwrite")
        assert ModelCard.load("run/adapter/README.md").data.eval_results is None

    def test_an_edited_model_card_is_kept_and_a_deleted_one_is_written_again(self, cli):
        path = Path("run/adapter/README.md")
        text = path.read_text()
        path.write_text(edited_text := text.replace("tags:", "license: mit\ntags:"))
        cli("synth", "tones.yaml", "--out", "run")
        assert path.read_text() == edited_text
        path.unlink()
        assert cli("run", "tones.yaml", "--out", "run").err.count("already done") == 4
        assert path.read_text() == text

    def test_load_dataset_gives_both_splits(self):
        assert load_dataset("run/pool", cache_dir="cache").num_rows == {"train": 16, "holdout": 8}

    def test_the_pool_dataset_has_rendered_audio_and_clean_targets(self):
        split, dataset = read_pool(Path("run/pool")).train, load_pool_dataset("run/pool")["train"]
        reversed_dataset = dataset.select(range(15, -1, -1)).map(lambda row: {"sample_count": len(row["audio"])})
        for index, row in enumerate(reversed_dataset):
            example = split[15 - index]
            np.testing.assert_array_equal(row["audio"], example.render_audio())
            assert row["sample_count"] == round(16000 * row["cut"])
            assert row["ends_turn"] == row["target"].endswith(END_MARKER) == example.target.endswith(END_MARKER)
            assert row["text"] == row["target"].replace(EAGER_MARKER + END_MARKER, "")
        assert set(dataset["ends_turn"]) == {True, False}


@pytest.mark.usefixtures("tree")
class TestDryRun:
    def test_it_lists_data_and_times_without_writing_or_loading(self, cli, monkeypatch):
        monkeypatch.setenv("CAUSALTURN_CACHE", "cache")
        monkeypatch.setattr("transformers.PreTrainedModel.from_pretrained", None)
        paths, mtimes = set(Path().rglob("*")), get_mtimes()
        assert cli("run", "tones.yaml", "--out", "run", "--dry-run").out.count(" done ") == 4
        output = cli("run", "tones.yaml", "model.base=openai/whisper-base", "--out", "new", "--dry-run").out
        assert output.count(" pending ") == 4 and "unknown" not in output
        seconds = sum(row["duration"] for row in read_rows("corpus/test.jsonl"))
        assert f"test: 2 recordings ({seconds:.0f} s)" in output
        assert (set(Path().rglob("*")), get_mtimes()) == (paths, mtimes)

    @pytest.mark.parametrize(
        ("override", "expected"),
        [
            ("train.steps=3", ["done", "done", "stale", "unchecked"]),
            ("policy.rollback=1", ["done", "done", "done", "stale"]),
            ("eval.detectors=[gate]", ["done", "done", "done", "stale"]),
        ],
    )
    def test_it_names_a_changed_setting(self, override, expected):
        plans = plan_run(load_config("tones.yaml", [override]), "run")
        assert [plan.state for plan in plans] == expected
        assert plans[expected.index("stale")].reason == f"{override.partition('=')[0]} changed"

    def test_it_detects_replaced_audio_and_missing_results(self):
        shutil.rmtree("run/adapter")
        assert plan_run(load_config("tones.yaml"), "run")[2].state == "incomplete"
        scale_audio("corpus/train-0-0.wav")
        assert plan_run(load_config("tones.yaml"), "run")[0].state == "stale"


@pytest.mark.usefixtures("tree")
def test_callbacks_and_progress_lines_follow_training(monkeypatch, capsys):
    monkeypatch.setattr("causalturn.utils.logging._PROGRESS_SECONDS", 0)
    shutil.rmtree("run/adapter")
    shutil.rmtree("run/training")
    callback = mock.create_autospec(RunCallback, instance=True)
    Run(load_config("tones.yaml"), "run", callbacks=[callback]).train()
    assert callback.mock_calls == [
        *(method(stage) for stage in ("synth", "audit") for method in (call.on_stage_start, call.on_stage_end)),
        call.on_stage_start("train"),
        call.on_step_end(1),
        call.on_step_end(2),
        call.on_loss(2, ANY, ANY),
        call.on_holdout_end(ANY),
        call.on_stage_end("train"),
    ]
    assert "Training: 2/2, 0:00:00 remaining" in capsys.readouterr().err


@pytest.mark.usefixtures("tree")
class TestPolicy:
    def test_the_policy_is_kept_if_none_meets_the_limits(self, cli):
        policy = read_policy(Path("run/adapter"))
        overrides = ["eval.max_mean_delay=0.001", "eval.min_model_share=1", "eval.thresholds=[1]"]
        cli("eval", "tones.yaml", *overrides, "--adapter", "run/adapter", "--out", "new")
        assert read_adapter_metrics("new")["policy_selection"] == "no_policy_within_limits"
        assert read_policy(Path("run/adapter")) == policy

    def test_a_repeated_eval_is_already_done_and_its_policy_can_be_restored(self, cli):
        command = ("eval", "tones.yaml", "eval.timeouts=[1.1]", "--adapter", "run/adapter", "--out", "new")
        cli(*command)
        assert read_policy(Path("run/adapter")).timeout == 1.1
        assert "eval: already done" in cli(*command).err
        restore_command = ("restore-policy", "--adapter", "run/adapter")
        assert [cli(*restore_command).json["timeout"] for _ in range(2)] == [1.5, 2]
        assert "no previous policy" in cli.expect_error(*restore_command)

    def test_keep_policy_evaluates_the_stored_policy_until_a_setting_overrides_it(self, cli):
        command = ("eval", "tones.yaml", "eval.keep_policy=true", "eval.sets.tones.dev=[]")
        cli(*command, "--out", "run", "--overwrite")
        metrics = read_adapter_metrics()
        assert (metrics["policy"]["threshold"], metrics["policy_selection"]) == (0.2, "kept_by_config")
        assert "policy.threshold changed" in cli.expect_error(*command, "policy.threshold=0.9", "--out", "run")
        cli(*command, "policy.threshold=0.9", "--out", "run", "--overwrite")
        assert read_adapter_metrics()["policy"]["threshold"] == 0.9
        assert read_policy(Path("run/adapter")).threshold == 0.2

    def test_eval_does_not_fall_back_on_the_pretrained_adapter_if_the_config_trains_one(self, cli):
        assert "no trained adapter" in cli.expect_error("eval", "tones.yaml", "--out", "new")


@pytest.mark.usefixtures("tree")
class TestDataSeparation:
    @staticmethod
    def write_copy(split):
        """Write a manifest with one recording of `split` under another file name and speaker."""
        row = read_rows(f"corpus/{split}.jsonl")[0]
        shutil.copy(f"corpus/{row['audio_filepath']}", "corpus/copy.wav")
        write_rows(Path("corpus/copy.jsonl"), [row | {"audio_filepath": "copy.wav", "id": "copy", "speaker": "other"}])

    def test_trained_speakers_are_not_evaluated_and_old_results_survive(self, cli):
        mtimes = get_mtimes()
        arguments = ("tones.yaml", "eval.sets.tones.test=[train.jsonl]", "--out", "run")
        assert "trained on 5 speakers" in cli.expect_error("eval", *arguments, "--overwrite")
        assert "the evaluated speakers changed" in cli.expect_error("run", *arguments)
        assert get_mtimes() == mtimes

    def test_a_copy_of_a_training_recording_is_not_evaluated(self, cli):
        self.write_copy("train")
        message = cli.expect_error(
            "eval", "tones.yaml", "eval.sets.tones.test=[copy.jsonl]", "--out", "run", "--overwrite"
        )
        assert "the audio of 1 recordings" in message

    def test_a_copy_of_a_dev_recording_is_not_tested(self, cli):
        self.write_copy("dev")
        assert "same audio" in cli.expect_error(
            "run", "tones.yaml", "eval.sets.tones.test=[copy.jsonl]", "--out", "new"
        )

    def test_trained_speakers_accumulate_through_the_start_adapter(self, cli):
        arguments = ("train", "tones.yaml", "model.start=run/adapter")
        message = cli.expect_error(*arguments, "eval.sets.tones.test=[train.jsonl]", "--out", "new")
        assert "model.start was trained on 5 speakers" in message
        cli(*arguments, "pool.sources.0.speakers=[train-0]", "--out", "new")
        training_data = read_adapter_record(Path("new/adapter")).training_data
        assert set(training_data.speakers) == {hash_identifier(f"train-{index}") for index in range(5)}
        assert training_data.is_complete
