import json
from dataclasses import replace

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import soundfile
from lhotse import CutSet, Recording, RecordingSet, SupervisionSegment, SupervisionSet
from lhotse.supervision import AlignmentItem

from causalturn.audio.decoding import read_audio
from causalturn.audio.rendering import render_timeline
from causalturn.core.samples import SAMPLE_RATE
from causalturn.core.turns import find_silences
from causalturn.corpora.config import Source
from causalturn.data.timelines import read_timelines
from causalturn.experiments.config import RunConfig
from causalturn.experiments.sources import load_source
from data_synth.voices import load_voices
from tests.support.tones import synthesize_tones, write_recording, write_rows


def get_word_times(timeline):
    return [(word.text, round(word.start, 2), round(word.end, 2)) for word in timeline.words]


def test_a_manifest_with_a_bom_and_title_case_keys_gives_the_clean_result(prepare, tmp_path):
    rows = [write_recording(tmp_path, name, "0.5 red and green 0.5") for name in "ab"]
    clean = prepare(write_rows(tmp_path / "clean.jsonl", rows))
    variants = [{**{key.title(): value for key, value in row.items()}, "offset": None, "extra": 1} for row in rows]
    text = "\r\n" + "\r\n\r\n".join(json.dumps(row) for row in variants)
    (tmp_path / "untidy.JSON").write_bytes(text.encode("utf-8-sig"))
    assert prepare(tmp_path / "untidy.JSON") == clean
    assert np.allclose(render_timeline(clean[0])[:-100], read_audio(tmp_path / "a.wav")[:-100])


def test_bad_rows_are_named_and_counted_and_never_become_silence(cli, tmp_path):
    valid_row = write_recording(tmp_path, "good", "0.5 red and green 0.5")
    soundfile.write(tmp_path / "long.wav", np.full(1300 * 8000, 0.01), 8000)
    rows = [
        valid_row,
        {"audio_filepath": "good.wav", "text": ""},
        {"audio_filepath": "long.wav", "text": "hello there", "duration": 1300},
        {"audio_filepath": "absent.wav", "text": "hello there"},
        {**valid_row, "duration": 9},
        {"text": "no audio"},
    ]
    result = cli("prepare", write_rows(tmp_path / "rows.jsonl", rows), "--out", tmp_path / "out")
    causes = ["has no text", "over the limit of 300 s", "absent.wav: no such file", "needs 9 s", "audio_filepath"]
    for number, cause in enumerate(causes, 2):
        assert any(f"line {number}" in line and cause in line for line in result.err.splitlines())
    assert "5 rows skipped" in result.out
    assert [timeline.id for timeline in read_timelines(tmp_path / "out")] == ["good"]


def test_too_many_bad_rows_stop_the_run(cli, tmp_path):
    rows = [write_recording(tmp_path, "good", "red and green")]
    rows += [{"audio_filepath": f"absent-{number}.wav", "text": "a"} for number in range(11)]
    assert "11 of 12 rows" in cli.expect_error(
        "prepare", write_rows(tmp_path / "rows.jsonl", rows), "--out", tmp_path / "out"
    )


def test_prepare_keeps_earlier_timelines(cli, corpus, tmp_path):
    cli("prepare", corpus / "dev.jsonl", "--out", tmp_path)
    assert "--overwrite" in cli.expect_error("prepare", corpus / "test.jsonl", "--out", tmp_path)


def test_word_times_from_the_recording_give_the_same_cuts_or_an_error(cli, prepare, tmp_path):
    row = write_recording(tmp_path, "call", "3 red and green 1")

    def write_manifest(offset, origin):
        words = [{**word, "start": word["start"] - origin, "end": word["end"] - origin} for word in row["words"]]
        return write_rows(tmp_path / "rows.jsonl", [{**row, "offset": offset, "duration": 5 - offset, "words": words}])

    assert prepare(write_manifest(2.5, origin=0)) == prepare(write_manifest(2.5, origin=2.5))
    assert "--word-clock" in cli.expect_error("prepare", write_manifest(0.5, origin=0), "--out", tmp_path / "other")
    assert get_word_times(prepare(write_manifest(0.5, origin=0), "--word-clock", "recording")[0])[0] == (
        "red",
        2.5,
        2.8,
    )


def test_words_take_their_casing_and_punctuation_from_the_text(prepare, tmp_path):
    row = {**write_recording(tmp_path, "a", "red and green"), "text": "Red, and green?"}
    assert prepare(write_rows(tmp_path / "rows.jsonl", [row]))[0].text == "Red, and green?"


def test_words_without_times_are_aligned(prepare, tmp_path):
    voice = load_voices("test", tmp_path)[0]
    first, second = voice.synthesize_speech("Please send the parcel"), voice.synthesize_speech("to 12 Harbour Road.")
    truth = first.overlay_timeline(second, first.duration + 1)
    soundfile.write(tmp_path / "speech.wav", render_timeline(truth), SAMPLE_RATE)
    (aligned,) = prepare(write_rows(tmp_path / "rows.jsonl", [{"audio_filepath": "speech.wav", "text": truth.text}]))
    assert aligned.text == truth.text
    errors = [abs(a.start - b.start) + abs(a.end - b.end) for a, b in zip(aligned.words, truth.words, strict=True)]
    assert np.median(errors) < 0.12
    assert [silence.start for silence in find_silences(aligned)] == pytest.approx(
        [silence.start for silence in find_silences(truth)], abs=0.1
    )


def test_lhotse_cuts_and_supervisions_keep_their_word_times(prepare, tmp_path):
    row = write_recording(tmp_path, "call", "2 red and green 0.5 blue 1")
    recording = Recording.from_file(tmp_path / "call.wav")
    alignment = [AlignmentItem(word["word"], word["start"], 0.3) for word in row["words"]]
    supervision = SupervisionSegment(
        "s", recording.id, 1.5, 3, text=row["text"], speaker="A", alignment={"word": alignment}
    )
    RecordingSet([recording]).to_file(tmp_path / "call_recordings.jsonl.gz")
    SupervisionSet([supervision]).to_file(tmp_path / "call_supervisions.jsonl.gz")
    cuts = CutSet.from_manifests(RecordingSet([recording]), SupervisionSet([supervision]))
    cuts.trim_to_supervisions().to_file(tmp_path / "cuts.jsonl")
    CutSet([cuts[0].truncate(offset=1.8, duration=1.5)]).to_file(tmp_path / "truncated.jsonl")

    expected = [("red", 0.5, 0.8), ("and", 0.85, 1.15), ("green", 1.2, 1.5), ("blue", 2.05, 2.35)]
    assert get_word_times(prepare(tmp_path / "call_supervisions.jsonl.gz")[0]) == expected
    assert get_word_times(prepare(tmp_path / "cuts.jsonl")[0]) == expected
    assert get_word_times(prepare(tmp_path / "truncated.jsonl")[0]) == [
        ("red", 0.2, 0.5),
        ("and", 0.55, 0.85),
        ("green", 0.9, 1.2),
    ]


def test_a_two_channel_call_has_turns_where_the_other_side_takes_over(prepare, tmp_path):
    (left, caller_words), (right, agent_words) = (
        synthesize_tones("red 3 green 1 blue 1"),
        synthesize_tones("3.95 gold 1.75"),
    )
    soundfile.write(tmp_path / "call.wav", np.stack([left, right], axis=1), SAMPLE_RATE)
    rows = [
        {"audio_filepath": "call.wav", "channel": channel, "words": words}
        for channel, words in enumerate((caller_words, agent_words))
    ]
    caller, _ = prepare(write_rows(tmp_path / "rows.jsonl", rows))
    assert [(silence.start, silence.ends_turn) for silence in find_silences(caller)] == [
        (0.3, False),
        (3.65, True),
        (5.0, True),
    ]


def test_harper_valley_sides_are_aligned_and_put_on_one_clock(tmp_path):
    voice = load_voices("test", tmp_path)[0]
    # The agent's file starts 2 s into the call, so its reply falls in the caller's second gap and not the first.
    script = [
        ("caller", "my name is", 0.5),
        ("caller", "Pat Brown", 2.5),
        ("agent", "thank you", 2.2),
        ("caller", "goodbye", 6),
    ]
    sides, segments = {}, []
    for role, text, start in script:
        clip = voice.synthesize_speech(text)
        sides[role] = sides.get(role, replace(clip, words=(), spans=())).overlay_timeline(clip, start)
        timing = {
            "start_ms": 1000 * start,
            "offset_ms": 1000 * (start + 2 * (role == "agent")),
            "duration_ms": 1000 * clip.duration,
        }
        segments.append({"speaker_role": role, "human_transcript": f"[noise] {text}", **timing})
    for role, side in sides.items():
        soundfile.write(tmp_path / f"call.{role}.wav", render_timeline(side), SAMPLE_RATE)
    (tmp_path / "call.json").write_text(json.dumps(segments))
    _, caller = load_source(RunConfig(), Source(kind="calls", path=str(tmp_path)), tmp_path)
    assert caller.text == "my name is Pat Brown goodbye"
    assert [silence.ends_turn for silence in find_silences(caller) if silence.lasts_at_least(0.5)] == [
        False,
        True,
        True,
    ]


def test_eot_bench_rows_in_parquet_and_jsonl(prepare, tmp_path):
    words = write_recording(tmp_path, "turn", "0.5 red and 0.6 green 1")["words"]
    spans = [{"start": 0, "end": 0.5}, {"start": 1.15, "end": 1.8}, {"start": 2.1, "end": 3.15}]
    row = {"id": 7, "language": "en", "audio": "turn.wav", "silence_spans": spans, "words": words}
    embedded = {**row, "audio": {"bytes": (tmp_path / "turn.wav").read_bytes(), "path": None}}
    pyarrow.parquet.write_table(
        pyarrow.Table.from_pylist([embedded, {**embedded, "language": "de"}]), tmp_path / "rows.parquet"
    )
    for manifest in (tmp_path / "rows.parquet", write_rows(tmp_path / "rows.jsonl", [row])):
        (turn,) = prepare(manifest)
        assert get_word_times(turn) == [("red and", 0.5, 1.15), ("green", 1.8, 2.1)]
        assert [silence.ends_turn for silence in find_silences(turn)] == [False, True]
        assert len(render_timeline(turn)) == soundfile.info(tmp_path / "turn.wav").frames


@pytest.mark.parametrize("offset", [0, 0.4])
def test_a_vad_times_rows_that_have_no_text(prepare, tmp_path, offset):
    speech = load_voices("test", tmp_path)[0].synthesize_speech("A large coffee with milk, please.")
    soundfile.write(tmp_path / "order.wav", np.pad(render_timeline(speech), SAMPLE_RATE) + offset, SAMPLE_RATE)
    (order,) = prepare(write_rows(tmp_path / "rows.jsonl", [{"audio_filepath": "order.wav"}]), "--vad", "--one-turn")
    assert order.text == ""
    assert order.words[-1].end == pytest.approx(1 + speech.words[-1].end, abs=0.2)
