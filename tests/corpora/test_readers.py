"""The readers of named corpora, on generated directories in their layouts."""

import json
import os
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import soundfile

from causalturn.core.samples import SAMPLE_RATE
from causalturn.core.timeline import Word
from causalturn.core.turns import find_silences, split_into_turns
from causalturn.corpora.config import Source
from causalturn.corpora.readers.earnings22 import read_earnings22
from causalturn.corpora.readers.harper_valley import read_harper_valley
from causalturn.experiments.config import RunConfig
from causalturn.experiments.sources import compute_source_digest
from tests.support.ami import write_ami
from tests.support.calls import write_audio, write_harper_valley
from tests.support.tones import synthesize_tones, write_recording, write_rows

SPLITS = ("train", "dev", "test")
REAL_CORPUS = Path(os.environ.get("CAUSALTURN_CORPUS", "unset"), "harper-valley")


def write_sphere_call(path, seed=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    scripts = ("1 red green 3 blue 4", "3 gold 6")
    sides = [synthesize_tones(script, seed=seed)[0][: 8 * SAMPLE_RATE : 2] for script in scripts]
    soundfile.write(path, np.stack(sides, axis=1), 8000, "ULAW", format="NIST")


def write_switchboard(directory, number=2001):
    write_sphere_call(directory / f"swb1/sw0{number}.sph", number)
    (transcripts := directory / f"swb_ms98_transcriptions/20/{number}").mkdir(parents=True)
    sides = {
        "A": ["0 1 [silence]", "1 1.7 [laughter-red] gr[een]- [noise]", "4.7 5 [bloo/blue]"],
        "B": ["3 3.3 <b_aside> them_1 <e_aside>", "5 6 [vocalized-noise]"],
    }
    for side, lines in sides.items():
        text = "".join(f"sw{number}{side}-ms98-a-{index:04} {line}\n" for index, line in enumerate(lines))
        (transcripts / f"sw{number}{side}-ms98-a-trans.text").write_text(text)


def write_callhome(directory):
    for audio, text in (("evltest", "evaltest"), ("devtest", "devtest"), ("train", "train")):
        write_sphere_call(directory / f"LDC97S42/data/{audio}/en_4065.sph")
        (transcripts := directory / f"LDC97T14/transcrpt/{text}").mkdir(parents=True)
        lines = [
            "# header",
            "1.00 1.70 A: %um {laugh} &Red",
            "3.00 3.30 B1: ((gold)) [[distortion]]",
            "4.70 5.00 A: <Spanish azul> --",
        ]
        (transcripts / "en_4065.txt").write_text("\n".join(lines))


def write_earnings22(directory):
    write_audio(directory / "media/1.mp3", synthesize_tones("red green blue gold the")[0])
    (transcripts := directory / "transcripts/force_aligned_nlp_references").mkdir(parents=True)
    tokens = ["Thanks|0|0|0.3|,", "Mr|0|0.35|0.65|.", "Okafor|0|0.7|1|.", "Next|0|||.", "and|0|1.4|1.7|"]
    (transcripts / "1.aligned.nlp").write_text("\n".join(["token|speaker|ts|endTs|punctuation", *tokens]))


def write_words(directory):
    directory.mkdir()
    write_rows(directory / "metadata.jsonl", [write_recording(directory, "a", "0.1 red 0.1")])


def write_recordings(directory):
    write_audio(directory / "sub/a.wav", synthesize_tones("red")[0])
    (directory / "sub/a.txt").write_text("red")


@pytest.mark.parametrize(
    ("kind", "write", "texts", "audio_range"),
    [
        ("switchboard", write_switchboard, ["red gr- bloo", "them"], (0, 8)),
        ("callhome", write_callhome, ["um Red azul", "gold"], (1, 4)),
    ],
)
def test_telephone_corpora_give_transcribed_audio_without_markup(
    load, uniform_alignment, tmp_path, kind, write, texts, audio_range
):
    write(tmp_path)
    sides = load(tmp_path, kind=kind, split="test")
    assert [side.text for side in sides] == texts
    assert (len({side.speaker for side in sides}), len({side.call for side in sides})) == (2, 1)
    assert [len(split_into_turns(side)) for side in sides] == [2, 1]
    assert {(side.spans[0].offset, side.duration) for side in sides} == {audio_range}
    assert {side.speaker_known for side in sides} == {kind == "callhome"}


def test_switchboard_is_split_by_speaker(load, uniform_alignment, tmp_path):
    lines = []
    for index in range(12):
        write_switchboard(tmp_path, 2000 + index)
        lines += [
            f'{2000 + index}, "A", {1000 + index}, "5", 5',
            f'{2000 + index}, "B", {1000 + (index + 1) % 12}, "5", 5',
        ]
    (tmp_path / "call_con_tab.csv").write_text("\n".join(lines))
    splits = [load(tmp_path, kind="switchboard", split=split) for split in SPLITS]
    assert sum(map(len, splits)) == 24
    assert sum(len({side.speaker for side in sides}) for sides in splits) == 12
    assert all(side.speaker_known and side.other_turns for sides in splits for side in sides)


def test_earnings22_keeps_the_name_after_a_title_and_names_unused_sentences(tmp_path):
    write_earnings22(tmp_path)
    manifest = read_earnings22(tmp_path)
    assert [row.hotwords for row in manifest.rows.values()] == [("Okafor",)]
    assert manifest.list_unused_inputs() == [
        "1, sentence 2: a word has no times",
        "1, sentence 3: an unfinished sentence",
    ]


def test_harper_valley_needs_no_model_and_pairs_sides_on_one_clock(prepare, load, uniform_alignment, tmp_path):
    timelines = prepare(write_harper_valley(tmp_path))
    assert timelines == load(tmp_path, kind="harper-valley")
    agent, caller = timelines[:2]
    assert (caller.speaker, caller.task, caller.text) == ("harper-valley-0", "pay bill", "red and green blue gold")
    assert [silence.ends_turn for silence in find_silences(caller)] == [False, True, True]
    assert caller.other_turns == (Word("the gold", 3, 3.65),)
    assert agent.other_turns[0] == Word("red and green", -0.5, 1.3)
    assert uniform_alignment == []
    speakers = [{side.speaker for side in load(tmp_path, kind="harper-valley", split=split)} for split in SPLITS]
    assert list(map(len, speakers)) == [7, 1, 1]


def test_harper_valley_with_stated_splits_an_archive_and_missing_audio(cli, load, tmp_path):
    corpus = write_harper_valley(tmp_path / "corpus", call_count=5)
    (corpus / "speakers.json").write_text(json.dumps({"train": [0, 1, 100], "dev": [2], "test": [3]}))
    (corpus / "data/audio/agent/call3.wav").unlink()
    write_audio(corpus / "data/audio/caller/call1.wav", synthesize_tones("2.8 red green blue 2.3")[0])
    with tarfile.open(corpus / "annotations.tar.xz", "w:xz") as archive:
        for name in ("data/transcript", "data/metadata"):
            archive.add(corpus / name, name)
            shutil.rmtree(corpus / name)
    result = cli("prepare", corpus, "--side", "caller", "--out", tmp_path / "out")
    assert "call1-caller: the words do not fit" in result.err
    assert "call3-agent" in result.err and "caller/call4.wav" in result.err
    assert "1 rows skipped, 2 other inputs excluded" in result.out
    for path in (corpus, tmp_path / "out"):
        (side,) = load(path, split="test")
        assert (side.id, side.turn_ends, side.get_previous_turn(4)) == ("call3-caller", (2.3, 5), "the gold")


@pytest.mark.parametrize(
    ("human", "machine", "expected"),
    [
        (
            "my name is elizabeth",
            "my name is alyssa",
            [("my", 0, 1), ("name", 2, 3), ("is", 4, 5), ("elizabeth", 6, 7)],
        ),
        ("[noise] going to pay", "[noise] gonna pay", [("going", 2, 2.5), ("to", 2.5, 3), ("pay", 4, 5)]),
        ("pay the bill", "pay bill", [("pay", 0, 1), ("the", 2, 2.5), ("bill", 2.5, 3)]),
        ("hi goodbye", "hi good bye", [("hi", 0, 1), ("goodbye", 2, 5)]),
        ("<unk> ca~ card", "a car card", [("", 0, 1), ("ca-", 2, 3), ("card", 4, 5)]),
        ("<unk>", "oh", []),
        ("", "yeah", []),
    ],
)
def test_harper_valley_puts_human_words_on_machine_times(tmp_path, human, machine, expected):
    write_harper_valley(tmp_path, call_count=1)
    count = len(machine.split())
    segment = {"speaker_role": "caller", "offset_ms": 0, "start_ms": 0, "duration_ms": 2000 * count}
    segment |= {"human_transcript": human, "transcript": machine, "word_durations_ms": [1000] * count}
    segment["word_offsets_ms"] = list(range(0, 2000 * count, 2000))
    (tmp_path / "data/transcript/call0.json").write_text(json.dumps([segment]))
    rows = read_harper_valley(tmp_path).rows.values()
    assert [(word.text, word.start, word.end) for row in rows for word in row.words] == expected


@pytest.mark.skipif(not REAL_CORPUS.is_dir(), reason="set CAUSALTURN_CORPUS to a directory with harper-valley")
def test_real_harper_valley_callers_have_turns_and_contexts(load):
    callers = load(REAL_CORPUS, kind="harper-valley", split="test", side="caller", count=8)
    assert len(callers) == 8
    for caller in callers:
        assert len(caller.turn_ends) > 1 and caller.get_previous_turn(caller.words[-1].start)
        assert not set(caller.text) & set("[<")


@pytest.mark.parametrize(
    ("options", "write", "audio_pattern", "text_pattern"),
    [
        ({"kind": "manifest"}, write_recordings, "*.wav", "*.txt"),
        ({"kind": "words"}, write_words, "*.wav", "*.jsonl"),
        ({"kind": "numbers", "count": 1}, write_words, "*.wav", "*.jsonl"),
        ({"kind": "harper-valley"}, lambda path: write_harper_valley(path, 1), "*.wav", "metadata/*.json"),
        ({"kind": "earnings22"}, write_earnings22, "*.mp3", "*.nlp"),
        ({"kind": "switchboard", "split": "test"}, write_switchboard, "*.sph", "*.text"),
        ({"kind": "callhome", "split": "test"}, write_callhome, "evltest/*.sph", "evaltest/*.txt"),
        ({"kind": "ami", "split": "test"}, lambda path: write_ami(path, 1), "ES2004a*.wav", "ES2004a*.xml"),
        ({"kind": "voiced-ami", "split": "test", "count": 1}, lambda path: write_ami(path, 1), None, "ES2004a*.xml"),
    ],
)
def test_a_digest_covers_every_input_and_survives_a_copy(tmp_path, options, write, audio_pattern, text_pattern):
    def compute_digest(name):
        return compute_source_digest(RunConfig(corpus=str(tmp_path)), Source(path=name, **options))

    write(tmp_path / "original")
    digests = [compute_digest("original")]
    copy = shutil.copytree(tmp_path / "original", tmp_path / "copy", copy_function=shutil.copyfile)
    inputs = [next(copy.rglob(pattern)) for pattern in (audio_pattern, text_pattern) if pattern]
    write_audio(copy / "runs/first/audio/synthetic.wav", synthesize_tones("red")[0])
    (copy / "runs/first/run.json").write_text("{}")
    (copy / "results.md").write_text("a report")
    assert compute_digest("copy") == digests[0]
    for path in inputs:
        with path.open("ab") as file:
            file.write(b"\n")
        digests.append(compute_digest("copy"))
    assert len(set(digests)) == len(digests)


def test_a_prepared_corpus_digest_covers_its_audio_and_survives_a_move(cli, tmp_path):
    write_words(tmp_path / "original")
    cli("prepare", tmp_path / "original/metadata.jsonl", "--out", tmp_path / "original/prepared")
    source = Source(path="prepared")
    digest = compute_source_digest(RunConfig(corpus=str(tmp_path / "original")), source)
    config = RunConfig(corpus=str((tmp_path / "original").rename(tmp_path / "moved")))
    assert compute_source_digest(config, source) == digest
    write_recording(tmp_path / "moved", "a", "0.1 blue 0.1")
    assert compute_source_digest(config, source) != digest
