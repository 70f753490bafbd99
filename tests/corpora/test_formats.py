"""The manifest and directory formats, through `prepare`."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import soundfile
from datasets import Dataset
from praatio import textgrid

from causalturn.audio.rendering import render_timeline
from causalturn.core.samples import SAMPLE_RATE, resample
from causalturn.core.timeline import AcousticConfig, Timeline, Word
from causalturn.core.turns import find_silences
from causalturn.core.wer import count_word_errors
from causalturn.corpora import transcription
from causalturn.inference.engine import Hypothesis
from causalturn.models.adapter_record import read_policy
from data_synth.voices import load_voices
from tests.support.tones import synthesize_tones, write_recording

CALLER, AGENT = ("I lost my card.", "Please send a new one."), "How can I help you?"


@pytest.fixture(scope="module")
def sides(tmp_path_factory):
    first, second = load_voices("test", tmp_path_factory.mktemp("speech"))
    empty = Timeline("call", "voice", 8, room=AcousticConfig(noise_level=5e-4), fill_gaps=False)
    caller = empty.overlay_timeline(first.synthesize_speech(CALLER[0]), 0.5).overlay_timeline(
        first.synthesize_speech(CALLER[1]), 5
    )
    return caller, replace(empty, room=AcousticConfig(seed=1, noise_level=5e-4)).overlay_timeline(
        second.synthesize_speech(AGENT), 2.6
    )


def test_a_directory_of_untranscribed_calls(cli, prepare, sides, tmp_path):
    caller, agent = map(render_timeline, sides)
    soundfile.write(
        tmp_path / "Appel reçu.WAV", resample(np.stack((caller, agent), 1), SAMPLE_RATE, 8000), 8000, "ULAW"
    )
    (tmp_path / "7").mkdir()
    soundfile.write(tmp_path / "7/Caller.flac", np.stack([0.02 * caller + 0.1] * 2, 1), SAMPLE_RATE, "PCM_24")
    soundfile.write(tmp_path / "7/agent.mp3", np.clip(resample(20 * agent, SAMPLE_RATE, 44100), -1, 1), 44100)
    (tmp_path / "._junk.wav").write_text("a resource fork")
    (tmp_path / "voicemail.m4a").write_text("not audio")
    timelines = {timeline.side: timeline for timeline in prepare(tmp_path)}
    assert set(timelines) == {"0", "1", "caller", "agent"}
    assert "voicemail.m4a" in prepare.result.err
    assert "model-labelled" in prepare.result.out
    for side, expected in (("0", sides[0]), ("caller", sides[0]), ("1", sides[1]), ("agent", sides[1])):
        assert timelines[side].transcriber == "openai/whisper-base"
        assert count_word_errors(expected.text, timelines[side].text)[0] <= 1, (side, timelines[side].text)
        ends = [silence.start for silence in find_silences(timelines[side]) if silence.ends_turn]
        assert ends == pytest.approx(
            [silence.start for silence in find_silences(expected) if silence.ends_turn], abs=0.2
        )
    assert [timeline.id for timeline in prepare(tmp_path, "--side", "caller")] == ["7/Caller.flac"]
    assert "agent, caller" in cli.expect_error("prepare", tmp_path, "--side", "user", "--out", tmp_path.parent / "none")


@pytest.mark.parametrize(("short_window_text", "confidence"), [("I lost my car.", 0.5), ("I", 0.99), ("[Music]", 0.99)])
def test_a_low_confidence_or_incomplete_transcript_is_decoded_again_without_sound_tags(
    prepare, sides, tmp_path, monkeypatch, short_window_text, confidence
):
    def decode(backbone, requests):
        text = "(coughs) I lost my card. [BLANK_AUDIO]" if backbone.stock_padding else short_window_text
        return [Hypothesis(word_token_count=1, marked_text=text, confidence=confidence)] * len(requests)

    monkeypatch.setattr(transcription, "decode_greedy", decode)
    soundfile.write(
        tmp_path / "a.wav", render_timeline(sides[0])[: int((sides[0].words[3].end + 0.3) * SAMPLE_RATE)], SAMPLE_RATE
    )
    assert [timeline.text for timeline in prepare(tmp_path)] == ["I lost my card."]


TABLES = {
    "a.csv": 'audio_filepath,text,speaker,start,end\na.wav,"red, green",p,0.5,1.2\n',
    "b.CSV": "\ufeffMay;;\r\n\r\nFile Name;Transcript;Speaker;Start;End\r\n;;;;\r\na.wav;red, green;p;0,5;1,2\r\n",
    "c.tsv": "client_id\tpath\tsentence\toffset\tduration\np\ta.wav\tred, green\t0.5\t0.7\n",
    "d.jsonl": '{"audio": "a.wav", "transcription": "red, green", "speaker": "p", "start": 0.5, "end": 1.2}',
}


def test_spreadsheet_variants_give_the_same_result(cli, prepare, uniform_alignment, tmp_path):
    write_recording(tmp_path, "a", "0.5 red green 1")
    for name, content in TABLES.items():
        (tmp_path / name).write_text(content, encoding="utf-8", newline="")
    (clean,), *others = (prepare(tmp_path / name) for name in TABLES)
    assert (clean.text, clean.speaker, clean.spans[0].offset) == ("red, green", "p", 0.5)
    assert others == [[clean]] * 3
    for content, cause in {"a.wav,red\n": "no header", "audio,text\na.wav,red, green\n": "more cells"}.items():
        (tmp_path / "bad.csv").write_text(content)
        assert cause in cli.expect_error("prepare", tmp_path / "bad.csv", "--out", tmp_path / "out")


def test_a_kaldi_directory_keeps_its_pauses_and_runs_no_command(prepare, uniform_alignment, tmp_path):
    write_recording(tmp_path, "call one", "0.5 red and 1 green 1")
    (data := tmp_path / "data/train").mkdir(parents=True)
    files = {
        "wav.scp": f"r1 call one.wav\nr2 touch {tmp_path / 'ran'} |\n",
        "segments": "u1 r1 0.5 1.15\nu2 r1 2.2 2.5\nu3 r2 0 1\n",
        "text": "u1 red and\nu2 green\nu3 blue\n",
        "utt2spk": "u1 p\nu2 p\nu3 q\n",
    }
    for name, content in files.items():
        (data / name).write_text(content)
    (call,) = prepare(data)
    assert (call.text, call.speaker, [silence.is_pause for silence in find_silences(call)]) == (
        "red and green",
        "p",
        [True, False],
    )
    assert "is a command" in prepare.result.err
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("is_stereo", [True, False])
def test_a_textgrids_speakers_are_kept_apart(prepare, tmp_path, is_stereo):
    tracks = {"Ann": synthesize_tones("0.5 red and 1.5 green 1"), "Bo": synthesize_tones("1.5 blue 2.2")}
    channels = np.stack([audio[: 4 * SAMPLE_RATE] for audio, _ in reversed(tracks.values())], axis=1)
    soundfile.write(tmp_path / "a.wav", channels if is_stereo else channels.sum(axis=1), SAMPLE_RATE)
    grid = textgrid.Textgrid()
    for name, (_, words) in tracks.items():
        entries = [(word["start"], word["end"], word["word"]) for word in words]
        grid.addTier(textgrid.IntervalTier(f"{name} - words", entries, 0, 4))
        grid.addTier(textgrid.IntervalTier(f"{name} - phones", [(0, 4, "R")], 0, 4))
    grid.save(str(tmp_path / "a.TextGrid"), "long_textgrid", includeBlankSpaces=True)
    timelines = [(timeline.side, timeline.text, timeline.spans[0].channel) for timeline in prepare(tmp_path)]
    separate_runs = [("Ann", "red and", None), ("Ann", "green", None), ("Bo", "blue", None)]
    assert timelines == ([("Ann", "red and green", 1), ("Bo", "blue", 0)] if is_stereo else separate_runs)


def test_hugging_face_data_sets(prepare, uniform_alignment, tmp_path):
    (directory := tmp_path / "audiodirectory").mkdir()
    write_recording(directory, "a", "0.5 red green 1")
    (directory / "metadata.csv").write_text("file_name,transcription\na.wav,red green\n")
    audio = {"bytes": (directory / "a.wav").read_bytes(), "path": "elsewhere.wav"}
    rows = Dataset.from_list([{"audio": audio, "sentence": "red green", "client_id": 7}])
    rows.save_to_disk(tmp_path / "saved")
    rows.to_parquet(tmp_path / "hub/data/train-00000-of-00001.parquet")
    timelines = [prepare(tmp_path / name) for name in ("audiodirectory", "saved", "hub")]
    assert [(timeline.text, timeline.duration) for (timeline,) in timelines] == [("red green", 2.2)] * 3
    assert timelines[1][0].speaker == "7"


def test_librispeech_and_fsdd_as_they_download(prepare, uniform_alignment, tmp_path):
    (chapter := tmp_path / "LibriSpeech/dev-clean/84/121").mkdir(parents=True)
    soundfile.write(chapter / "84-121-0000.flac", synthesize_tones("red green")[0], SAMPLE_RATE)
    (chapter / "84-121.trans.txt").write_text("84-121-0000 RED GREEN\n")
    assert [(timeline.speaker, timeline.text) for timeline in prepare(tmp_path / "LibriSpeech")] == [
        ("84", "red green")
    ]
    (digits := tmp_path / "fsdd/recordings").mkdir(parents=True)
    write_recording(digits, "0_theo_12", "0.2 red 0.3", noise=0)
    (digit,) = prepare(tmp_path / "fsdd")
    assert (digit.speaker, digit.words) == (
        "theo",
        (Word("zero", pytest.approx(0.2, abs=0.01), pytest.approx(0.5, abs=0.01)),),
    )


def test_one_run_fine_tunes_on_calls_and_reports_before_against_after(cli, corpus, trained, config, tmp_path):
    shutil.copytree(corpus, tmp_path / "calls")
    cli("prepare", tmp_path / "calls/test.jsonl", "--one-turn", "--out", tmp_path / "prepared")
    model = json.loads((trained / "adapter/causalturn.json").read_text())["base"]
    overrides = [
        f"model.base={model}",
        f"model.start={trained / 'adapter'}",
        f"eval.adapters.before={trained / 'adapter'}",
    ]
    overrides += [
        "pool.sources=[{path: ., split: train}]",
        "pool.holdout_sources=[{path: ., split: dev}]",
        "pool.size=40",
        "forecast.sources=[]",
    ]
    overrides += ["pool.shares={complete: 1, pause: 1}", "pool.judge=word-list", "pool.restyle=false", "train.steps=2"]
    overrides += ["pool.holdout_size=8", "eval.detectors=[]", "eval.thresholds=[0.5]"]
    result = cli("run", "calls-lora", f"corpus={tmp_path / 'prepared'}", *overrides, "--out", tmp_path / "run")
    assert "Before against after, calls: Cut-offs" in result.out
    assert "the adapter keeps its policy" in result.err
    assert read_policy(tmp_path / "run/adapter") == read_policy(trained / "adapter")
    speakers = json.loads((tmp_path / "run/pool/pool.json").read_text())["speakers"]
    test_speakers = {
        json.loads(line)["audio_filepath"][:6] for line in (tmp_path / "run/events/calls/references.jsonl").open()
    }
    assert (len(speakers["train"]), len(speakers["holdout"]), len(test_speakers)) == (4, 1, 1)
    assert len({*speakers["train"], *speakers["holdout"], *test_speakers}) == 6
