import json

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

from causalturn.audio.decoding import read_audio
from causalturn.labeling.markers import END_MARKER
from data_synth.voices import load_voices
from tests.support.labeled_clips import build_causal_clips
from tests.support.tones import SENTENCES, write_rows


class AgreeingJudge:
    """Replaces the learned judge, to which tone words mean nothing."""

    def compute_probability(self, words, context):
        return float(words[-1] not in ("and", "the"))


@pytest.fixture(autouse=True)
def mock_learned_judge(monkeypatch):
    monkeypatch.setattr("causalturn.labeling.learned_judge.load_judge", AgreeingJudge)


def read_rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def run_repair(cli, path, *options):
    """Repair `path`, check that the output passes the audit and the input is unchanged, and return the output."""
    contents = {file: file.read_bytes() for file in path.parent.iterdir() if file.is_file()}
    directory = path.parent / "repaired"
    cli("repair", path, "--out", directory, *options)
    assert all(file.read_bytes() == content for file, content in contents.items())
    assert cli("audit", directory / "labels.jsonl", "--json").json["verdict"] == "pass"
    record = json.loads((directory / "repair.json").read_text())
    assert len(read_rows(directory / "changes.jsonl")) == sum(record["change_counts"].values())
    return read_rows(directory / "labels.jsonl"), record["change_counts"]


def test_causal_dataset_is_not_changed(cli, write_labels):
    path = write_labels(build_causal_clips(speaker="a"))
    rows, change_counts = run_repair(cli, path)
    assert change_counts == {}
    assert [(row["audio"], row["text"], row["speaker"]) for row in rows] == [
        (str(path.parent / row["audio"]), row["text"].replace(" <", "<"), "a") for row in read_rows(path)
    ]


def test_clips_that_fire_at_their_end_get_silence_and_a_minimal_pair(cli, write_labels, tmp_path):
    complete = [(f"0.3 {SENTENCES[index % 4]}", True, {}) for index in range(24)]
    path = write_labels([*complete, ("0.3 red and", True, {}), ("0.3 blue the", False, {})])
    assert cli.run_unchecked("audit", path).status == 1
    rows, change_counts = run_repair(cli, path)
    assert change_counts == {"synthetic_silence_added": 25, "minimal_pair_added": 24, "relabeled": 1, "pause_added": 1}
    firing, holding = rows[:2]
    assert (firing["text"], holding["text"]) == (f"red and green{END_MARKER}", "red and green")
    assert firing["origin"] == holding["origin"] == "line 1 (labels-0.wav)"
    extended, original = read_audio(tmp_path / "repaired" / firing["audio"]), read_audio(holding["audio"])
    assert np.allclose(extended[: len(original)], original, atol=1e-5)
    assert len(extended) - len(original) > 0.4 * 16_000
    assert 0 < extended[len(original) :].std() < 0.005


def test_recorded_silence_is_used_unless_speech_follows(cli, write_labels):
    segment = {"text": f"red and green{END_MARKER}", "duration": 1.3}
    clips = [("0.3 red and green 2", True, segment)] * 24 + [("0.3 red and green blue 2", True, segment)]
    rows, change_counts = run_repair(cli, write_labels(clips))
    assert change_counts == {"recorded_silence_added": 24, "synthetic_silence_added": 1, "minimal_pair_added": 25}
    assert rows[0]["audio"] == rows[1]["audio"]
    assert (rows[0]["duration"] >= 1.8, rows[1]["duration"]) == (True, 1.3)


@pytest.mark.parametrize("tail_seconds", [0, 0.2, 0.7])
def test_random_labels_become_causal(cli, write_labels, tail_seconds):
    rng = np.random.default_rng(0)
    scripts = [f"0.3 {rng.choice(SENTENCES)} {rng.choice(['', '', 'and'])} {tail_seconds}" for _ in range(90)]
    rows, _ = run_repair(cli, write_labels([(script, rng.random() < 0.5, {}) for script in scripts]))
    assert len({row["origin"] for row in rows}) == 90
    assert not any(row["text"].endswith(f"and{END_MARKER}") for row in rows)


def test_agreeing_contexts_get_conflicting_twins_and_evaluated_speakers_leave_training(cli, write_labels):
    clips = [
        (script, fires, {"context": "red" if "red" in script else "gold", "speaker": str(index % 9)})
        for index, (script, fires, _) in enumerate(build_causal_clips(72))
    ]
    rows, change_counts = run_repair(cli, write_labels(clips + build_causal_clips(8, speaker="0", split="test")))
    assert set(change_counts) == {"conflicting_context_added", "dropped"}
    assert [row.get("split") for row in rows if row["speaker"] == "0"] == ["test"] * 8


def test_embedded_audio_without_text_is_transcribed_and_extracted(cli, write_labels, tmp_path, monkeypatch):
    source_rows = read_rows(write_labels(build_causal_clips()))
    table = [
        {"audio": {"bytes": (tmp_path / row["audio"]).read_bytes()}, "endpoint_bool": END_MARKER in row["text"]}
        for row in source_rows
    ]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(table), tmp_path / "data.parquet")
    transcripts = [row["text"].removesuffix(END_MARKER) for row in source_rows]
    monkeypatch.setattr("causalturn.inference.transcripts.transcribe_with_cache", lambda *_, **__: transcripts)
    rows, change_counts = run_repair(cli, tmp_path / "data.parquet", "--transcriber", "recognizer")
    assert change_counts == {"transcribed": 60}
    assert all(row["audio"].startswith("audio/") and row["transcriber"] == "recognizer" for row in rows)


def test_unusable_row_is_recorded_as_dropped(cli, write_labels, tmp_path):
    path = write_labels(build_causal_clips())
    run_repair(cli, write_rows(path, [*read_rows(path), {"audio": "missing.wav", "text": "red"}]))
    (change,) = read_rows(tmp_path / "repaired/changes.jsonl")
    assert (change["origin"], change["action"]) == ("line 61", "dropped")


def test_output_never_replaces_the_input(cli, write_labels, tmp_path):
    path = write_labels(build_causal_clips())
    assert "both an input and an output" in cli.expect_error("repair", path, "--out", tmp_path, "--overwrite")
    run_repair(cli, path)
    assert "--overwrite" in cli.expect_error("repair", path, "--out", tmp_path / "repaired")
    run_repair(cli, path, "--overwrite")
    repaired = tmp_path / "repaired/labels.jsonl"
    assert "both an input and an output" in cli.expect_error(
        "repair", repaired, "--out", repaired.parent, "--overwrite"
    )


def test_result_that_is_too_small_to_judge_has_exit_status_3(cli, write_labels, tmp_path):
    assert cli.run_unchecked("repair", write_labels(build_causal_clips(8)), "--out", tmp_path / "repaired").status == 3


def test_real_transcriber_writes_the_words_of_a_clip_without_text(cli, tmp_path):
    speech = load_voices("test", tmp_path)[0].synthesize_speech("I would like to check my balance.")
    path = write_rows(tmp_path / "labels.jsonl", [{"audio": speech.spans[0].path, "endpoint_bool": True}])
    assert cli.run_unchecked("repair", path, "--out", tmp_path / "repaired").status == 3
    assert read_rows(tmp_path / "repaired/labels.jsonl")[0]["text"] == f"I would like to check my balance.{END_MARKER}"
