"""Pools and prepared corpora resolve their audio after a move, in every format version."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pyarrow
import pyarrow.parquet as parquet
import pytest

from causalturn.audio.rendering import render_timeline
from causalturn.core.timeline import AcousticConfig, Span, Timeline
from causalturn.data.pool import Example, PoolRecord, read_pool, serialize_example, write_pool
from causalturn.data.timelines import read_timelines, write_timelines
from causalturn.utils.errors import InputError
from tests.support.tones import write_recording

SCRIPT = "0.3 red green 0.3"
RECORD = PoolRecord(
    seed=0,
    settings={"patterns": {"code": {"forms": ["{digit*2}"], "unannounced": True}}, "builtin_patterns": ["phone"]},
    synthetic=False,
    schemas={"train": {"clip_end": 1}, "holdout": {"complete": 1}},
    speakers={},
    labelers={},
    patterns={},
)
KINDS = ["pool", "timelines"]


def write_dataset(root, kind, version=2):
    """Write audio to `root`/corpus, and a dataset that refers to it to `root`/runs/data."""
    (corpus := root / "corpus").mkdir(parents=True)
    write_recording(corpus, "speech", SCRIPT)
    write_recording(corpus, "noise", "1", seed=1)
    acoustics = AcousticConfig(noise_file=str(corpus / "noise.wav"), noise_level=0.01)
    timeline = Timeline("id", "speaker", 1.3, spans=(Span(str(corpus / "speech.wav"), 0, 1.3),), room=acoustics)
    directory = root / "runs/data"
    if kind == "pool":
        rows = [serialize_example(Example("complete", timeline, 1.3, "", "Red"))]
        write_pool(directory, {"train": rows, "holdout": rows}, RECORD)
    else:
        write_timelines(directory, [timeline], [])
    if version == 1:
        values = json.loads((directory / f"{kind}.json").read_text())
        values = {key: value for key, value in values.items() if key not in ("audio_files", "labelers", "patterns")}
        (directory / f"{kind}.json").write_text(json.dumps(values | {"version": 1}))
    return directory


def render_dataset(directory, kind):
    return render_timeline(read_pool(directory).train[0].timeline if kind == "pool" else read_timelines(directory)[0])


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("moves_audio", [True, False])
def test_a_moved_dataset_renders_the_same_audio(tmp_path, kind, version, moves_audio):
    directory = write_dataset(tmp_path / "old", kind, version)
    expected = render_dataset(directory, kind)
    if moves_audio:
        directory = (tmp_path / "old").rename(tmp_path / "new") / "runs/data"
    else:
        # The destination has different files at the same relative paths.
        (other_corpus := tmp_path / "new/corpus").mkdir(parents=True)
        for name in ("speech", "noise"):
            write_recording(other_corpus, name, SCRIPT, seed=2)
        directory = (tmp_path / "old/runs").rename(tmp_path / "new/runs") / "data"
    assert np.array_equal(render_dataset(directory, kind), expected)


@pytest.mark.parametrize("kind", KINDS)
def test_a_different_file_of_the_same_name_and_size_is_never_used(tmp_path, kind):
    directory = write_dataset(tmp_path / "old", kind)
    expected = render_dataset(directory, kind)
    shutil.copytree(tmp_path / "old", tmp_path / "new")
    write_recording(tmp_path / "old/corpus", "speech", SCRIPT, seed=2)
    with pytest.raises(InputError, match=r"speech\.wav has changed"):
        render_dataset(directory, kind)
    assert np.array_equal(render_dataset(tmp_path / "new/runs/data", kind), expected)

    shutil.rmtree(tmp_path / "old")
    write_recording(tmp_path / "new/corpus", "speech", SCRIPT, seed=2)
    with pytest.raises(InputError, match="no such file"):
        render_dataset(tmp_path / "new/runs/data", kind)


@pytest.mark.parametrize("kind", KINDS)
def test_version_1_reports_its_match_and_rejects_ambiguous_or_shorter_files(tmp_path, kind, capsys):
    write_dataset(tmp_path / "old", kind, version=1)
    root = (tmp_path / "old").rename(tmp_path / "new")
    render_dataset(root / "runs/data", kind)
    assert f"is read from {root / 'corpus'}" in capsys.readouterr().err

    write_recording(shutil.copytree(root / "corpus", root / "runs/corpus"), "speech", SCRIPT, seed=2)
    with pytest.raises(InputError, match="may now be any of"):
        render_dataset(root / "runs/data", kind)

    shutil.rmtree(root / "runs/corpus")
    write_recording(root / "corpus", "speech", "red")
    with pytest.raises(InputError, match="no such file"):
        render_dataset(root / "runs/data", kind)


def test_the_pool_fingerprint_covers_audio_content_and_not_its_path(tmp_path):
    first, second = (read_pool(write_dataset(tmp_path / name, "pool")) for name in "ab")
    assert first.record.fingerprint == second.record.fingerprint
    rows = [serialize_example(first.train[0])]
    write_recording(tmp_path / "a/corpus", "speech", SCRIPT, seed=2)
    write_pool(tmp_path / "c", {"train": rows, "holdout": rows}, RECORD)
    assert read_pool(tmp_path / "c").record.fingerprint != first.record.fingerprint


def test_a_version_1_pool_gets_its_labelers_and_patterns(tmp_path):
    record = read_pool(write_dataset(tmp_path, "pool", version=1)).record
    assert record.labelers == {"clip_end": "hindsight", "complete": "causal"}
    assert list(record.patterns) == ["code", "phone"]


@pytest.mark.parametrize("key", ["speaker", "offset", "noise_level"])
def test_an_unknown_timeline_key_is_rejected_at_any_depth(tmp_path, key):
    split = read_pool(write_dataset(tmp_path, "pool")).train
    (row,) = split.rows.to_pylist()
    row["timeline"] = row["timeline"].replace(f'"{key}":', f'"extra":1,"{key}":')
    with pytest.raises(InputError, match="extra: unknown key"):
        replace(split, rows=pyarrow.Table.from_pylist([row]))[0]

    write_timelines(tmp_path / "prepared", [], [])
    parquet.write_table(
        pyarrow.Table.from_pylist([json.loads(row["timeline"])]), tmp_path / "prepared/timelines.parquet"
    )
    with pytest.raises(InputError, match="extra: unknown key"):
        read_timelines(tmp_path / "prepared")


@pytest.mark.parametrize(("kind", "table"), [("pool", "train"), ("timelines", "timelines")])
def test_a_damaged_table_is_an_input_error(tmp_path, kind, table):
    directory = write_dataset(tmp_path, kind)
    (directory / f"{table}.parquet").write_bytes(b"PAR1")
    with pytest.raises(InputError, match=f"{table}.parquet is damaged"):
        render_dataset(directory, kind)
