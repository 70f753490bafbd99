"""Every file and row is used, or counted and named."""

import csv
import json
import os

import pyarrow
import pyarrow.parquet
import pytest

from causalturn.core.turns import find_silences
from causalturn.corpora.formats.registry import read_manifest
from causalturn.data.timelines import TimelinesRecord, read_timelines
from causalturn.utils.errors import InputError
from tests.support.calls import write_audio
from tests.support.tones import synthesize_tones, write_recording, write_rows


def write_parquet(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)


def test_every_file_of_a_directory_is_read_or_named(tmp_path):
    calls, audio = tmp_path / "calls", synthesize_tones("red green")[0]
    write_audio(tmp_path / "elsewhere/linked.wav", audio)
    write_audio(calls / "one-sided.wav", audio, 0 * audio)
    write_audio(calls / "apple.caf", audio)
    (calls / "archive").symlink_to(tmp_path / "elsewhere")
    (calls / "cycle").symlink_to(calls)
    (calls / "raw.ulaw").write_bytes(bytes(range(256)) * 40)
    write_audio(calls / "run/audio/synthetic.wav", audio)
    write_parquet(calls / "stray.parquet", [{"file": "one-sided.wav", "score": 1}])
    for name in ("broken.mka", "~$call.wav", "notes.docx", "run/run.json", "segments.csv"):
        (calls / name).write_text("not audio")
    manifest = read_manifest(calls)
    assert set(manifest.rows) == {"apple.caf", "archive/linked.wav", "one-sided.wav", "raw.ulaw"}
    assert sorted(message.partition(": ")[0] for message in manifest.list_unused_inputs()) == [
        "broken.mka",
        "notes.docx",
        "one-sided.wav#1",
        "run/run.json",
        "segments.csv",
        "stray.parquet",
        "~$call.wav",
    ]


def test_unusual_paths_are_read_or_named(prepare, tmp_path):
    row = write_recording(tmp_path, "~$call", "red green")
    rows = [row, row | {"audio_filepath": "a\0.wav"}, row | {"audio_filepath": "a" * 5000}]
    assert [timeline.id for timeline in prepare(write_rows(tmp_path / "rows.jsonl", rows))] == ["~$call"]
    assert "line 2: audio_filepath: contains a NUL character" in prepare.result.err
    assert "2 rows skipped" in prepare.result.out


def test_a_file_name_that_is_not_utf8_is_skipped_and_recorded(cli, uniform_alignment, tmp_path):
    calls = tmp_path / "calls"
    write_audio(calls / "a.wav", synthesize_tones("red")[0])
    (calls / "a.txt").write_text("red")
    (calls / os.fsdecode(b"caf\xe9.wav")).write_bytes((calls / "a.wav").read_bytes())
    write_audio(calls / "compared/audio/synthetic.wav", synthesize_tones("red")[0])
    (calls / "compared/comparison.json").write_text("{}")
    for _ in range(2):
        result = cli("prepare", calls, "--out", calls / "prepared", "--overwrite")
        assert f"1 of 2 rows of {calls} cannot be used" in result.err
    record = TimelinesRecord.read(calls / "prepared/timelines.json")
    assert record.count == 1
    assert record.skipped[0].startswith(r"caf\udce9.wav: ")


@pytest.mark.parametrize("first_line", ['{"audio": "a.wav"}', '{"recording_id": "a"}', '{"silence_spans": []}'])
def test_deeply_nested_json_in_a_manifest_is_an_input_error(cli, tmp_path, first_line):
    (path := tmp_path / "rows.jsonl").write_text(f'{first_line}\n{{"words": {"[" * 200_000}{"]" * 200_000}}}')
    assert "rows.jsonl" in cli.expect_error("prepare", path, "--out", tmp_path / "out")


def test_a_csv_cell_holds_thousands_of_timed_words(tmp_path):
    words = [{"word": "something", "start": index + 0.125, "end": index + 0.625} for index in range(3000)]
    with (tmp_path / "rows.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("file", "words"), ("a.wav", json.dumps(words))])
    (row,) = read_manifest(tmp_path / "rows.csv").rows.values()
    assert len(row.words) == 3000


def test_a_repeated_row_is_used_once_and_recorded(cli, tmp_path):
    row = write_recording(tmp_path, "a", "red green")
    manifest = write_rows(tmp_path / "rows.jsonl", [row, row | {"id": "copy"}])
    cli("prepare", manifest, "--out", tmp_path / "out")
    record = TimelinesRecord.read(tmp_path / "out/timelines.json")
    assert (record.count, record.skipped) == (1, ["line 2 (as line 1): repeats an earlier row"])
    with pytest.raises(InputError, match="line 2 repeats line 1"):
        read_manifest(manifest).reject_duplicates()


def test_tags_are_not_words(prepare, uniform_alignment, tmp_path):
    timed = write_recording(tmp_path, "timed", "red green 2.5 blue 2.5 gold")
    timed["words"][2]["word"], timed["words"][3]["word"] = "[laughter]", "<unk>"
    untimed = {"audio_filepath": "timed.wav", "text": "[background noise] red <unk> green"}
    rows = [timed, untimed, untimed | {"text": "[noise]"}]
    timelines = prepare(write_rows(tmp_path / "rows.jsonl", rows))
    assert [timeline.text for timeline in timelines] == ["red green"] * 2
    assert [silence.start for silence in find_silences(timelines[0])] == [0.65]
    assert "line 3: timed.wav has no text" in prepare.result.err


def test_words_that_do_not_fit_their_audio_are_left_out(prepare, tmp_path):
    valid_row = write_recording(tmp_path, "good", "0.5 red green blue gold 3")
    shifted = write_recording(tmp_path, "shifted", "3 red green blue gold 0.5") | {"words": valid_row["words"]}
    audio, words = synthesize_tones("red green blue gold red green blue gold", noise=0)
    audio[len(audio) // 2 :] /= 50
    write_audio(tmp_path / "level-drop.wav", audio)
    rows = [valid_row, shifted, {"audio_filepath": "level-drop.wav", "words": words}]
    assert [timeline.id for timeline in prepare(write_rows(tmp_path / "rows.jsonl", rows))] == [
        "good",
        "level-drop.wav",
    ]
    assert "line 2: the words do not fit shifted.wav: 4 of 4 lie on silence" in prepare.result.err


def test_eot_bench_shards_keep_their_spans_languages_and_final_holds(prepare, tmp_path):
    write_recording(tmp_path, "turn", "0.5 red and 0.6 green 1")
    audio = {"bytes": (tmp_path / "turn.wav").read_bytes(), "path": None}
    for number, (language, label) in enumerate([("en", "eot"), ("en", "hold"), ("de", "eot")]):
        bounds = [(0, 0.5, "hold"), (1.15, 1.8, "hold"), (2.1, 3.0, label)]
        spans = [dict(zip(("start", "end", "label"), span, strict=True)) for span in bounds]
        row = {"id": number, "language": language, "audio": audio, "silence_spans": spans}
        write_parquet(tmp_path / f"bench/data/{language}/{number}.parquet", [row])
    complete, incomplete = prepare(tmp_path / "bench")
    assert [silence.ends_turn for silence in find_silences(complete)] == [False, True]
    assert [(silence.start, silence.end, silence.is_pause) for silence in find_silences(incomplete)] == [
        (1.15, 1.8, True),
        (2.1, 3.0, True),
    ]
    assert "excluded 1 (the language is not 'en'): data/de/2.parquet row 1" in prepare.result.err


def test_prepare_never_replaces_the_users_files(cli, tmp_path):
    manifest = write_rows(tmp_path / "rows.jsonl", [write_recording(tmp_path, "a", "red green")])
    write_audio(tmp_path / "out/audio/mine.wav", synthesize_tones("red")[0])
    (table := tmp_path / "out/timelines.parquet").write_text("the user's")
    assert "never overwritten" in cli.expect_error("prepare", manifest, "--out", tmp_path / "out", "--overwrite")
    assert table.read_text() == "the user's"
    table.unlink()
    for _ in range(2):
        cli("prepare", manifest, "--out", tmp_path / "out", "--overwrite")
    assert len(read_timelines(tmp_path / "out")) == 1 and (tmp_path / "out/audio/mine.wav").is_file()
    assert "another --out" in cli.expect_error("prepare", tmp_path, "--out", tmp_path)
