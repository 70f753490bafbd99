"""Splits, filters and samples."""

import shutil

import numpy as np
import pytest
import soundfile

from causalturn.core.samples import SAMPLE_RATE
from causalturn.core.timeline import Timeline
from causalturn.corpora.config import Source
from causalturn.corpora.splits import select_recordings
from causalturn.data.timelines import write_timelines
from tests.support.calls import write_stereo_call
from tests.support.tones import write_recording, write_rows

SPLITS = ("train", "dev", "test")


def get_ids(timelines):
    return {timeline.id for timeline in timelines}


@pytest.fixture(scope="module")
def calls(tmp_path_factory):
    directory = tmp_path_factory.mktemp("calls")
    rows = [row for number in range(20) for row in write_stereo_call(directory / f"{number}.wav", number)]
    return write_rows(directory / "calls.jsonl", rows)


def test_count_samples_after_pairing_and_filtering(load, calls):
    all_callers = load(calls, side="caller")
    sample = load(calls, side="caller", count=8)
    assert (len(all_callers), len(sample)) == (20, 8)
    assert set(load(calls, side="caller", count=3)) < set(sample) < set(all_callers)
    assert {timeline.turn_ends for timeline in sample} == {(2.3, 5.0)}


def test_count_and_side_do_not_change_the_split(load, calls):
    splits = {split: get_ids(load(calls, split=split)) for split in SPLITS}
    assert [len(ids) for ids in splits.values()] == [28, 6, 6]
    sample = get_ids(load(calls, split="test", side="caller", count=2))
    assert len(sample) == 2 and sample < splits["test"]


def test_a_prepared_corpus_selects_what_its_manifest_selects(cli, load, calls, tmp_path):
    cli("prepare", calls, "--out", tmp_path)
    for options in ({"split": "dev"}, {"split": "train", "side": "caller", "count": 5}):
        assert load(tmp_path, **options) == load(calls, **options)


def test_an_invalid_recording_is_replaced_in_the_sample(load, tmp_path):
    rows = [write_recording(tmp_path, str(number), "red green", seed=number) for number in range(6)]
    manifest = write_rows(tmp_path / "rows.jsonl", rows)
    broken_id = load(manifest, count=3)[0].id
    (tmp_path / f"{broken_id}.wav").write_text("not audio")
    sample = get_ids(load(manifest, count=3))
    assert len(sample) == 3 and broken_id not in sample


def test_identical_audio_never_spans_splits(load, tmp_path):
    rows = []
    for number in range(12):
        rows.append(row := write_recording(tmp_path, str(number), "red green", seed=number))
        shutil.copy(tmp_path / f"{number}.wav", tmp_path / f"{number} (1).wav")
        soundfile.write(
            tmp_path / f"{number}.flac", soundfile.read(tmp_path / f"{number}.wav", dtype="int16")[0], SAMPLE_RATE
        )
        rows += [row | {"audio_filepath": name, "id": name} for name in (f"{number} (1).wav", f"{number}.flac")]
    manifest = write_rows(tmp_path / "rows.jsonl", rows)
    timelines = load(manifest)
    assert not any(timeline.speaker_known for timeline in timelines)
    # Version 1 stored no hashes.
    write_timelines(
        tmp_path / "prepared", [Timeline(**vars(timeline) | {"audio_hash": ""}) for timeline in timelines], []
    )
    for path in (manifest, tmp_path / "prepared"):
        splits = [load(path, split=split) for split in SPLITS]
        assert [len(split) for split in splits] == [24, 6, 6]
        assert [len({timeline.id.split()[0].split(".")[0] for timeline in split}) for split in splits] == [8, 2, 2]


@pytest.mark.parametrize("seed", range(20))
def test_no_speaker_or_audio_is_in_two_splits(seed):
    rng = np.random.default_rng(seed)
    recordings = [
        Timeline(f"{call}-{side}", speaker, 1, call=str(call), side=side, audio_hash=str(rng.integers(2000)))
        for call in range(80)
        for side, speaker in (("caller", f"caller-{rng.integers(50)}"), ("agent", f"agent-{rng.integers(1 + seed)}"))
    ]
    selections = [select_recordings(recordings, Source(path="calls", split=split)).indices for split in SPLITS]
    assert sorted(index for indices in selections for index in indices) == list(range(len(recordings)))
    for key in ("speaker", "audio_hash"):
        values = [{getattr(recordings[index], key) for index in indices} for indices in selections]
        assert sum(map(len, values)) == len(set().union(*values))
    assert len(selections[0]) > len(recordings) / 3


def test_the_summary_says_what_the_corpus_is_large_enough_for(prepare, calls, tmp_path):
    prepare(calls, "--side", "caller")
    summary = prepare.result.out
    assert "20 calls, 0 known speakers, 40 turns, 20 pauses" in summary
    assert "20 timelines have no speaker id" in summary
    assert "dev split has 3 pauses: too few to pick a policy" in summary
    assert "test split has 3 pauses: too few to compare systems, which needs 200" in summary
    rows = [write_recording(tmp_path, name, "red 0.2 " * 61, seed=ord(name)) | {"speaker": name} for name in "abc"]
    prepare(write_rows(tmp_path / "rows.jsonl", rows))
    assert "dev split has 60 pauses: enough to pick a policy" in prepare.result.out
    assert "no speaker id" not in prepare.result.out
