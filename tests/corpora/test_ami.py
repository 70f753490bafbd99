import json
import os
import shutil
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import soundfile

from causalturn.audio.rendering import render_timeline
from causalturn.core.samples import SAMPLE_RATE, compute_rms, seconds_to_samples
from causalturn.core.turns import find_silences
from causalturn.corpora.readers import ami
from causalturn.corpora.stretches import sample_stretches
from causalturn.data.pool import read_pool
from causalturn.labeling.markers import EAGER_MARKER, END_MARKER
from tests.support.ami import write_ami
from tests.support.tones import write_digits

ROOT = Path(__file__).parents[2]
CORPUS = Path(os.environ.get("CAUSALTURN_CORPUS", "unset"))
needs_annotations = pytest.mark.skipif(
    not (CORPUS / "ami").is_dir(), reason="set CAUSALTURN_CORPUS to a corpus directory"
)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return write_ami(tmp_path_factory.mktemp("ami"))


def test_stretches_are_the_real_channel_with_aligned_words(directory):
    for stretch in ami.load_stretches(directory, "test", 4):
        audio = render_timeline(stretch)
        assert 30 <= stretch.duration <= 60
        assert stretch.duration - stretch.words[-1].end == pytest.approx(2.5)
        assert all(
            compute_rms(audio[seconds_to_samples(word.start) : seconds_to_samples(word.end)]) > 0.06
            for word in stretch.words
        )
        assert compute_rms(audio[-SAMPLE_RATE:]) == pytest.approx(1e-3, rel=0.1)
        assert stretch.text.startswith("red and green blue the gold red green blue gold. red")


def test_a_missing_headset_and_a_symlinked_directory_do_not_shift_channels(directory, tmp_path):
    (audio_directory := tmp_path / "audio").mkdir()
    shutil.copy(next(directory.rglob("ES2004a.Headset-1.wav")), audio_directory)
    (root := tmp_path / "ami").mkdir()
    (root / "wav_db").symlink_to(audio_directory)
    (root / "ami_public_manual_1.6.2").symlink_to(directory / "ami_public_manual_1.6.2")
    manifest = ami.read_sentences(root, "test")
    assert {(row.speaker, Path(row.audio_filepath).name) for row in manifest.rows.values()} == {
        ("FES2004aB", "ES2004a.Headset-1.wav")
    }
    assert manifest.list_unused_inputs() == ["ES2004a-0: no headset file"]
    assert {stretch.speaker for stretch in ami.load_stretches(root, "test", 2)} == {"FES2004aB"}


def test_the_ami_recipe_is_one_command(cli, directory, trained, tmp_path):
    test_overrides = (
        "eval.sets.ami.dev.0.count=1",
        "eval.sets.ami.test.0.count=2",
        "eval.conditions=[clean]",
        "eval.thresholds=[0.5]",
    )
    recipe = ROOT / "recipes/ami/config.yaml"
    cli(
        "eval",
        recipe,
        f"corpus={directory}",
        *test_overrides,
        "eval.detectors=[gate]",
        "--adapter",
        trained / "adapter",
        "--out",
        tmp_path,
    )
    counts = json.loads((tmp_path / "metrics.json").read_text())["sets"]["ami"]["rows"][0]["counts"]
    assert (counts["recordings"], counts["turn_ends"], counts["pauses"]) == (2, 10, 10)


@pytest.fixture
def run_preset(cli, directory, corpus, random_models, tmp_path):
    (tmp_path / "ami").symlink_to(directory)
    (tmp_path / "librispeech").symlink_to(corpus)
    test_overrides = [f"model.base={random_models['qwen']}", "pool.size=40", "pool.holdout_size=8", "train.steps=2"]
    test_overrides += ["eval.detectors=[zero]", "eval.sets.ami.dev.0.count=1", "eval.sets.ami.test.0.count=1"]
    test_overrides += ["policy.tokens_per_second=0.1", f"corpus={tmp_path}"]
    test_overrides += ["pool.sources.0.path=librispeech/train.jsonl"]  # Its tones have word times, and need no aligner.
    return lambda preset, *overrides: cli("run", preset, *test_overrides, *overrides, "--out", tmp_path / "run")


def test_the_unified_preset_runs_on_corpus_shaped_directories(run_preset, tmp_path):
    (tmp_path / "fsdd").mkdir()
    write_digits(tmp_path / "fsdd/train.jsonl", "jackson", "yweweler")
    write_digits(tmp_path / "fsdd/test.jsonl", "george")
    overrides = ["pool.sources.3.count=6", "pool.holdout_sources.3.count=1", "pool.holdout_sources.3.patterns=[name]"]
    # No tone is a rare word.
    overrides += ["pool.shares.hotwords=0", "pool.shares.wrong_hotwords=0", "eval.probes.hotwords=null"]
    overrides += ["eval.probes.transcription.count=1", "train.probes.transcription.count=1"]
    for stage in ("train", "eval"):
        overrides += [f"{stage}.probes.numbers=1", f"{stage}.probes.spelled=0", f"{stage}.probes.wrong_profiles=0"]
    assert "Premature ends per phone number" in run_preset("paper-unified", *overrides).out
    rows = read_pool(tmp_path / "run/pool").train.rows.to_pydict()
    assert {"dictation", "profile", "wrong_profile", "replay"} <= set(rows["schema"])
    assert all(target.count(EAGER_MARKER) == target.count(END_MARKER) for target in rows["target"])


def test_the_paper_preset_runs_on_corpus_shaped_directories(run_preset, tmp_path):
    run_preset("paper-endpoint")
    pool = read_pool(tmp_path / "run/pool")
    assert any(speaker.startswith("FES2002a") for speakers in pool.record.speakers.values() for speaker in speakers)
    assert not pool.train[0].render_audio()[-SAMPLE_RATE // 4 :].any()
    assert json.loads((tmp_path / "run/adapter/causalturn.json").read_text())["policy"]["schedule"] == "grid"


def test_a_missing_corpus_says_how_to_get_it(cli, tmp_path):
    message = cli.expect_error("run", ROOT / "recipes/ami/config.yaml", f"corpus={tmp_path}", "--out", tmp_path / "run")
    assert "causalturn download-ami" in message


def test_the_download_asks_lhotse_for_the_headsets(cli, tmp_path, monkeypatch):
    urls = []
    monkeypatch.setattr("lhotse.recipes.ami.resumable_download", lambda url, *_, **__: urls.append(url))
    cli("download-ami", tmp_path)
    assert any(url.endswith("ES2004a.Headset-0.wav") for url in urls)
    assert urls[-1].endswith("ami_public_manual_1.6.2.zip")


@needs_annotations
def test_the_real_annotations_give_nested_sets_on_the_standard_split():
    channels = ami.read_transcripts(CORPUS / "ami", "test")
    assert len({channel.id.split("-")[0] for channel in channels}) == 16
    small, middle, large = ([stretch.id for stretch in sample_stretches(channels, count)] for count in (25, 50, 100))
    assert (small, middle, len(set(large))) == (large[:25], large[:50], 100)
    for stretch in sample_stretches(channels, 100):
        assert all(word.normalized_text and a.start <= word.start for a, word in pairwise(stretch.words))
        assert find_silences(stretch)[-1].start == pytest.approx(stretch.duration - 2.5, abs=1e-3)


@needs_annotations
def test_the_real_annotations_line_up_with_generated_headsets(tmp_path):
    (tmp_path / "annotations.tar.xz").symlink_to(CORPUS / "ami" / "annotations.tar.xz")
    rate = 8000
    for channel in ami.read_transcripts(CORPUS / "ami", "test"):
        meeting, _, headset = channel.id.partition("-")
        if meeting == "ES2004a":
            audio = np.zeros(1100 * rate, np.float32)
            for word in channel.words:
                audio[round(word.start * rate) : round(word.end * rate)] = 0.1 * (int(headset) + 1)
            audio *= np.sqrt(2) * np.sin(np.arange(len(audio)) % 8 * np.pi / 4)
            (tmp_path / meeting / "audio").mkdir(parents=True, exist_ok=True)
            soundfile.write(tmp_path / meeting / "audio" / f"{meeting}.Headset-{headset}.wav", audio, rate)
    for stretch in ami.load_stretches(tmp_path, "test", 5):
        audio, level = render_timeline(stretch), 0.1 * (int(stretch.id[len("ES2004a-")]) + 1)
        levels = [
            audio[seconds_to_samples((word.start + word.end) / 2) :][:160].std()
            for word in stretch.words
            if word.end - word.start > 0.05
        ]
        assert levels == pytest.approx([level] * len(levels), abs=0.01)
        assert abs(audio[-2 * SAMPLE_RATE :]).max() < 0.01
