"""Every version 1 format opens with the values that 6329dbb read from it. See fixtures/version1/README.md."""

import json
import os
import shutil
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

from causalturn import Detector, Endpointer, Run, load_config
from causalturn.data.pool import read_pool, serialize_example
from causalturn.data.timelines import read_timelines

FIXTURE_DIRECTORY = Path(__file__).parent / "fixtures" / "version1"
EXPECTED = json.loads((FIXTURE_DIRECTORY / "expected.json").read_text())
BACKBONES = ["whisper", "qwen"]
# Allows for float32 kernels that differ between CPUs, and for figures that are stored with four decimals.
TOLERANCE = 1e-3


@pytest.fixture(autouse=True)
def tree(tmp_path, monkeypatch):
    """Copy the fixture tree as `mv` would, with its original mtimes, and make it the working directory."""
    assert not Path(EXPECTED["root"]).exists(), f"remove {EXPECTED['root']}: stored paths would resolve to it"
    directory = shutil.copytree(FIXTURE_DIRECTORY / "tree", tmp_path / "tree")
    for path in directory.glob("models/*/*.safetensors"):
        os.utime(path, ns=(EXPECTED["mtime_ns"], EXPECTED["mtime_ns"]))
    monkeypatch.chdir(directory)
    monkeypatch.setenv("CAUSALTURN_CACHE", str(tmp_path / "cache"))
    return directory


def read_json(path):
    return json.loads(Path(path).read_text())


def read_jsonl(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def assert_contains(actual, expected, location="value"):
    """Compare JSON values recursively. Dictionaries in `actual` may have additional keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert key in actual, f"{location} lacks {key!r}"
            assert_contains(actual[key], value, f"{location}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), location
        for index, value in enumerate(expected):
            assert_contains(actual[index], value, f"{location}[{index}]")
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, abs=TOLERANCE), location
    else:
        assert actual == expected, location


def relocate_paths(value):
    """Replace the directory in which the fixtures were written with the working directory."""
    return json.loads(json.dumps(value).replace(EXPECTED["root"], str(Path.cwd())))


def assert_model_matches(path):
    assert Endpointer(path).transcribe(EXPECTED["audio_file"])
    endpointer, expected = Endpointer(path, precision="fp32"), EXPECTED["models"][path]  # version 1's default
    assert_contains(endpointer.policy.model_dump(mode="json"), expected["policy"], "policy")
    events = [asdict(event) for event in endpointer.transcribe(EXPECTED["audio_file"])]
    assert_contains(events, expected["events"], "events")


def assert_history_matches():
    history = read_json("runs/half-trained/training/history.json")
    assert history["step"] == EXPECTED["half_trained_run"]["final_step"]
    assert_contains(history["losses"], EXPECTED["half_trained_run"]["losses"], "losses")


def get_expected_metrics():
    """Return the finished run's metrics, without the base model's absolute path."""
    metrics = EXPECTED["finished_run"]
    return metrics | {"adapter": {key: value for key, value in metrics["adapter"].items() if key != "base"}}


class ToneEndDetector(Detector):
    """Fires in the first silent 10 ms frame after each tone, so its events identify the audio that it received."""

    name = "tone-ends"

    def ends(self, audio):
        is_loud = audio[: len(audio) // 160 * 160].reshape(-1, 160).std(axis=1) > 0.02
        return (np.flatnonzero(is_loud[:-1] & ~is_loud[1:]) + 2) / 100


@pytest.mark.parametrize("name", ["call", "embedded"])
def test_timelines_keep_their_words_turns_and_audio(name):
    overrides = ["corpus=.", f"eval.sets.tones={{dev: [corpus/test.jsonl], test: [prepared/{name}]}}", "eval.clips=0"]
    Run(load_config("finished.yaml", overrides), "runs/new").evaluate("exports/whisper", [ToneEndDetector()])

    references = read_jsonl("runs/new/events/tones/references.jsonl")
    events = read_jsonl("runs/new/events/tones/clean/tone-ends.jsonl")
    for reference, timeline in zip(references, EXPECTED["timelines"][name], strict=True):
        words = timeline["words"]
        assert reference["audio_filepath"] == timeline["id"]
        assert reference["words"] == [
            {"word": word["text"], "start": word["start"], "end": word["end"]} for word in words
        ]
        assert [turn["end"] for turn in reference["turns"]] == (timeline["turn_ends"] or [words[-1]["end"]])
        event_times = [event["time"] for event in events if event["file"] == timeline["id"]]
        assert event_times == pytest.approx([word["end"] + 0.01 for word in words], abs=0.015)


@pytest.mark.parametrize("name", ["call", "embedded"])
def test_timelines_keep_every_field(name):
    timelines = [asdict(timeline) for timeline in read_timelines(Path("prepared", name).resolve())]
    assert_contains(timelines, relocate_paths(EXPECTED["timelines"][name]), name)


def test_pool_keeps_its_rows_and_audit_result(cli):
    assert_contains(cli("audit", "runs/finished/pool", "--json").json, EXPECTED["pool"]["audit"], "audit")
    assert_contains(read_json("runs/finished/pool/pool.json"), EXPECTED["pool"]["description"], "description")
    pool = read_pool(Path("runs/finished/pool"))
    for name, split in (("train", pool.train), ("holdout", pool.holdout)):
        rows = [serialize_example(split[index]) for index in range(len(split))]
        examples = [row | {"timeline": json.loads(row["timeline"])} for row in rows]
        assert_contains(examples, relocate_paths(EXPECTED["pool"][name]), name)


def test_pool_trains_from_step_zero_to_the_same_losses(cli):
    shutil.rmtree("runs/half-trained/training")
    assert "synth: already done" in cli("train", "half-trained.yaml", "--out", "runs/half-trained").err
    assert_history_matches()


def test_half_trained_run_resumes_and_finishes(cli):
    result = cli("train", "half-trained.yaml", "--out", "runs/half-trained")
    assert f"resuming after step {EXPECTED['half_trained_run']['step']}" in result.err
    assert_history_matches()
    assert Endpointer("runs/half-trained/adapter").policy.rollback == 3


def test_finished_run_is_already_done(cli):
    result = cli("run", "finished.yaml", "--out", "runs/finished")
    for stage in ("synth", "audit", "train", "eval"):
        assert f"{stage}: already done" in result.err
    metrics = Run(load_config("finished.yaml"), "runs/finished").all()
    assert_contains(metrics, get_expected_metrics(), "metrics")


@pytest.mark.parametrize("override", ["seed=1", "train.steps=9", "eval.clips=1", "policy.timeout=3"])
def test_finished_run_detects_a_changed_setting_and_still_migrates(cli, override):
    assert "other settings or data" in cli.expect_error("run", "finished.yaml", override, "--out", "runs/finished")
    assert cli("run", "finished.yaml", "--out", "runs/finished").err.count("already done") == 4


def test_migrated_run_detects_replaced_audio(cli):
    cli("synth", "finished.yaml", "--out", "runs/finished")
    shutil.copy("corpus/train-1.flac", "corpus/train-0.flac")
    assert "pool.sources.0.path changed" in cli.expect_error("synth", "finished.yaml", "--out", "runs/finished")


def test_overwrite_removes_the_known_files_of_a_run_and_keeps_all_others(cli):
    user_files = {Path("runs/finished", name) for name in ("adapter/README.md", "events/tones/clean/mine.jsonl")}
    for path in user_files:
        path.write_text("mine")
    cli("synth", "finished.yaml", "seed=1", "--out", "runs/finished", "--overwrite")
    paths = (path for name in ("adapter", "training", "events") for path in Path("runs/finished", name).rglob("*"))
    assert {path for path in paths if path.is_file()} == user_files


def test_overwrite_replaces_an_export_and_keeps_other_files(cli):
    Path("exports/qwen/README.md").write_text("mine")
    cli("export", "--adapter", "adapters/whisper", "--out", "exports/qwen", "--overwrite")
    names = {path.name for path in Path("exports/qwen").glob("[!.]*")}
    assert names == {path.name for path in Path("exports/whisper").iterdir()} | {
        "README.md",
        "int8-engine-1.safetensors",
    }


def test_finished_run_rebuilds_its_report_without_training(cli):
    Path("runs/finished/report.html").unlink()
    shutil.rmtree("runs/finished/events")
    result = cli("run", "finished.yaml", "model.inference_precision=fp32", "--out", "runs/finished")
    assert "train: already done" in result.err

    assert "tones" in Path("runs/finished/report.html").read_text()
    metrics, expected = read_json("runs/finished/metrics.json"), get_expected_metrics()
    for key in ("adapter", "history", "audit"):
        assert_contains(metrics[key], expected[key], key)
    assert_contains(metrics["sets"]["tones"]["rows"], expected["sets"]["tones"]["rows"], "rows")
    events_path = "runs/finished/events/tones/clean/causalturn.jsonl"
    assert_contains(read_jsonl(events_path), read_jsonl(FIXTURE_DIRECTORY / "tree" / events_path), "events")


def test_stored_config_equals_the_config_of_its_run():
    assert load_config("runs/finished/config.yaml") == load_config("finished.yaml")


@pytest.mark.parametrize("backbone", BACKBONES)
def test_adapter_keeps_its_policy_and_events(tree, backbone):
    record_path = Path("adapters", backbone, "causalturn.json")
    record_path.write_text(json.dumps(read_json(record_path) | {"base": str(tree / "models" / backbone)}))
    assert_model_matches(f"adapters/{backbone}")


def test_adapter_finds_a_base_model_that_moved_with_it():
    assert_model_matches("adapters/whisper")


@pytest.mark.parametrize("backbone", BACKBONES)
def test_export_keeps_its_policy_and_events_without_the_base_model(backbone):
    shutil.rmtree("models")
    assert_model_matches(f"exports/{backbone}")


def test_judge_keeps_its_probabilities_and_threshold(tree):
    # No command or public name loads a judge from a directory.
    from causalturn.labeling.learned_judge import load_judge

    judge = load_judge(tree / "judge")
    for case in EXPECTED["judge"]:
        words = case["text"].split()
        assert judge.compute_probability(words, case["context"]) == pytest.approx(case["probability"], abs=TOLERANCE)
        assert judge(words, case["context"]) is case["is_complete"]
