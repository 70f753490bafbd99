"""The corpus recipe, run as a command on generated directories shaped like the public downloads."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
import soundfile

from causalturn.audio.decoding import read_audio
from causalturn.core.samples import SAMPLE_RATE
from causalturn.corpora.formats.registry import read_manifest
from causalturn.corpora.readers.harper_valley import read_call_files

ROOT = Path(__file__).parents[2]
SECONDS = 0.5
CALLS = ("0002f70f7386445b", "29e0a36fb0c6401e")
BURSTS = ("car_horn", "dog_bark", "engine_idling", "ringing_phone", "siren")


def write_tone(path, rate=SAMPLE_RATE, container=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    time = np.arange(round(SECONDS * rate)) / rate
    soundfile.write(path, 0.3 * np.sin(2 * np.pi * 220 * time) * np.hanning(len(time)), rate, format=container)


def append_line(path, line):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.write(line + "\n")


def write_transcribed_corpora(root):
    for speaker in ("908", "61", "1188"):
        chapter = root / "LibriSpeech/test-clean" / speaker / "7"
        write_tone(chapter / f"{speaker}-7-0000.flac")
        append_line(chapter / f"{speaker}-7.trans.txt", f"{speaker}-7-0000 IT'S ME")
    append_line(root / "LibriSpeech/test-clean/908/7/908-7.trans.txt", "908-7-0001 NO AUDIO")

    ages_by_split = {"train": {"0036": 21, "0001": 6}, "test": {"0157": 21, "0120": 19, "0024": 25}}
    for half, ages in ages_by_split.items():
        for speaker, age in ages.items():
            name, lists = f"0{speaker}0001", root / "speechocean762" / half
            write_tone(lists.parent / f"WAVE/SPEAKER{speaker}/{name}.WAV")
            append_line(lists / "wav.scp", f"{name}\tWAVE/SPEAKER{speaker}/{name}.WAV")
            append_line(lists / "text", f"{name}\tIT'S ME.")
            append_line(lists / "spk2age", f"{speaker}\t{age}")

    for speaker in ("fclc", "fbbh"):
        write_tone(root / f"an4/wav/an4_clstk/{speaker}/an1-{speaker}-b.sph", container="NIST")
        append_line(root / "an4/etc/an4_train.transcription", f"<s> IT'S ME </s> (an1-{speaker}-b)")
    write_tone(root / "an4/wav/an4test_clstk/mdms2/cen1-mdms2-b.sph", container="NIST")
    append_line(root / "an4/etc/an4_test.transcription", "IT'S ME (cen1-mdms2-b)")


def write_other_downloads(root):
    for name in ("7_theo_29", "7_theo_30", "0_george_0"):
        write_tone(root / f"free-spoken-digit-dataset/recordings/{name}.wav", 8000)
    for name in ("speech/clean/order", "noise/kitchen"):
        write_tone(root / f"speech-to-intent-benchmark/data/{name}.wav")
    times = {"offset_ms": 100, "start_ms": 100, "duration_ms": 300}
    for call in (*CALLS, "another"):
        data = root / "gridspace-stanford-harper-valley/data"
        segments = [{"speaker_role": side, "human_transcript": "hi", **times} for side in ("agent", "caller")]
        append_line(data / f"transcript/{call}.json", json.dumps(segments))
        for side in ("agent", "caller"):
            write_tone(data / f"audio/{side}/{call}.wav", 8000)
    for name in ("words/a.xml", "segments/a.xml", "corpusResources/meetings.xml", "topics/a.xml", "LICENCE.txt"):
        append_line(root / "ami_public_manual_1.6.2" / name, name)
    append_line(root / "primock57/transcripts/day1_consultation01_doctor.TextGrid", "grid")
    for name in (*(f"noise/noise{n}" for n in range(1, 6)), *(f"RIRs/rir{n}" for n in range(1, 5))):
        write_tone(root / f"speechbrain/tests/samples/{name}.wav")
    for name in (*(f"bursts/{burst}" for burst in BURSTS), "continuous/people_talking"):
        write_tone(root / f"tau2-bench/data/voice/background_noise_audio_pcm_mono_verified/{name}.wav", 48000)


def write_downloads(root):
    write_transcribed_corpora(root)
    write_other_downloads(root)
    return root


def run_build(downloads, out, *options):
    return subprocess.run(
        [sys.executable, "-m", "recipes.corpus.build", downloads, "--out", out, *options],
        cwd=ROOT,
        env={**os.environ, "CAUSALTURN_CACHE": str(downloads.parent / "cache")},
        capture_output=True,
        text=True,
    )


def read_rows(manifest):
    return [json.loads(line) for line in manifest.read_text().splitlines()]


def list_archive_files(archive):
    with tarfile.open(archive) as file:
        return {member.name for member in file if member.isfile()}


def get_error_line(result):
    assert result.returncode == 2
    (line,) = result.stderr.splitlines()
    return line


@pytest.fixture
def downloads(tmp_path):
    return write_downloads(tmp_path / "downloads")


@pytest.fixture(scope="module")
def full_build(tmp_path_factory):
    root = tmp_path_factory.mktemp("corpus")
    result = run_build(write_downloads(root / "downloads"), root / "out")
    assert result.returncode == 0, result.stderr
    # The result must not depend on the downloads.
    shutil.rmtree(root / "downloads")
    return root / "out", result.stderr


@pytest.fixture
def corpus(full_build):
    return full_build[0]


@pytest.mark.parametrize(
    ("name", "speakers"),
    [
        ("librispeech", ("908", "61", "1188")),
        ("speechocean762", ("0036", "0157", "0120")),
        ("an4", ("fclc", "fbbh", "mdms2")),
    ],
)
def test_transcribed_corpora_are_split_by_speaker_and_aligned(corpus, name, speakers):
    for split, speaker in zip(("train", "dev", "test"), speakers, strict=True):
        (row,) = read_rows(corpus / name / f"{split}.jsonl")
        assert set(row) == {"audio_filepath", "id", "speaker", "text", "duration", "words"}
        assert (row["speaker"], row["text"], row["duration"]) == (speaker, "it's me", SECONDS)
        first, second = row["words"]
        assert (first["word"], second["word"]) == ("it's", "me")
        assert 0 <= first["start"] < first["end"] <= second["start"] < second["end"] <= SECONDS


def test_the_project_reads_every_manifest_and_call(corpus):
    manifests = [read_manifest(path) for path in corpus.glob("*/*.jsonl")] + [read_call_files(corpus / "calls")]
    assert len(manifests) == 13
    assert {row.call for row in manifests[-1].rows.values()} == set(CALLS)
    for manifest in manifests:
        assert manifest.rows and not manifest.skipped
        for row in manifest.rows.values():
            assert len(read_audio(manifest.resolve_audio_path(row))) == SECONDS * SAMPLE_RATE


def test_digits_and_orders_have_only_what_their_corpora_state(corpus):
    assert read_rows(corpus / "fsdd/train.jsonl") == [
        {
            "audio_filepath": "audio/7_theo_29.wav",
            "id": "7_theo_29",
            "speaker": "theo",
            "text": "seven",
            "duration": 0.5,
        }
    ]
    assert [row["id"] for row in read_rows(corpus / "fsdd/test.jsonl")] == ["0_george_0"]
    assert read_rows(corpus / "picovoice/test.jsonl") == [
        {"audio_filepath": "audio/order.wav", "id": "order", "duration": 0.5}
    ]


def test_archives_hold_the_annotations_at_their_top(corpus):
    ami = {"words/a.xml", "segments/a.xml", "corpusResources/meetings.xml", "LICENCE.txt"}
    assert list_archive_files(corpus / "ami/annotations.tar.xz") == ami
    assert list_archive_files(corpus / "primock57/transcripts.tar.xz") == {
        "transcripts/day1_consultation01_doctor.TextGrid"
    }


def test_noises_and_rooms_are_flac_at_the_projects_rate(corpus):
    noises = {*BURSTS, "people_talking", "kitchen", *(f"noise{number}" for number in range(1, 6))}
    assert {path.stem for path in corpus.glob("noise/*.flac")} == noises
    assert {path.stem for path in corpus.glob("rooms/*.flac")} == {"rir1", "rir2", "rir3", "rir4"}
    siren = soundfile.info(corpus / "noise/siren.flac")
    assert (siren.samplerate, siren.duration) == (SAMPLE_RATE, SECONDS)


def test_a_row_without_audio_is_named_and_counted(full_build):
    _, stderr = full_build
    assert "908-7-0001.flac: no such file" in stderr
    assert "1 of 2 rows of librispeech cannot be used" in stderr


def test_missing_downloads_are_named_before_any_work(downloads, tmp_path):
    shutil.rmtree(downloads / "LibriSpeech")
    (downloads / "speechbrain/tests/samples/RIRs/rir4.wav").unlink()
    line = get_error_line(run_build(downloads, tmp_path / "out"))
    assert "test-clean.tar.gz" in line and "rir4.wav" in line and "an4" not in line
    assert not (tmp_path / "out").exists()


def test_a_failed_build_resumes_and_replaces_parts_only_when_asked(downloads, tmp_path):
    out, only = tmp_path / "out", ("--only", "noise", "--only", "rooms")
    room = downloads / "speechbrain/tests/samples/RIRs/rir4.wav"
    room.write_text("not audio")
    failed = run_build(downloads, out, *only)
    assert failed.returncode == 2 and "rir4.wav" in failed.stderr
    assert [path.name for path in out.glob("[!.]*")] == ["noise"]

    write_tone(room)
    (out / "noise/siren.flac").write_text("edited")
    assert run_build(downloads, out, *only).returncode == 0
    assert (out / "rooms/rir4.flac").is_file()
    assert (out / "noise/siren.flac").read_text() == "edited"

    assert run_build(downloads, out, *only, "--overwrite").returncode == 0
    assert soundfile.info(out / "noise/siren.flac").duration == SECONDS


def test_overwrite_keeps_the_users_files(downloads, tmp_path):
    out = tmp_path / "out"
    write_tone(headset := out / "ami/wav_db/ES2004a/audio/ES2004a.Headset-0.wav")
    for options in ((), ("--overwrite",)):
        assert run_build(downloads, out, "--only", "ami", *options).returncode == 0
        assert headset.is_file() and (out / "ami/annotations.tar.xz").is_file()
    append_line(room := out / "rooms/rir1.flac", "the user's")
    assert "never overwritten" in get_error_line(run_build(downloads, out, "--only", "rooms", "--overwrite"))
    assert room.read_text() == "the user's\n"


def test_the_downloads_are_never_replaced(downloads):
    assert "another --out" in get_error_line(run_build(downloads, downloads, "--only", "primock57", "--overwrite"))
    assert (downloads / "primock57/transcripts").is_dir()


def test_a_damaged_listing_is_named_by_line(downloads, tmp_path):
    append_line(downloads / "an4/etc/an4_test.transcription", "CUT OFF (cen2-")
    assert "an4_test.transcription line 2" in get_error_line(run_build(downloads, tmp_path / "out", "--only", "an4"))


def test_a_split_without_its_speakers_is_refused(downloads, tmp_path):
    shutil.rmtree(downloads / "LibriSpeech/test-clean/61")
    assert "no recordings for dev" in get_error_line(run_build(downloads, tmp_path / "out", "--only", "librispeech"))
