"""The Python interface and the `transcribe` command, with a recognizer of tones as the engine."""

import asyncio
import io
import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile

from causalturn import Endpointer, InputError
from causalturn.audio import microphone
from causalturn.core.samples import SAMPLE_RATE, resample
from causalturn.models.adapter_record import PRETRAINED_ADAPTER
from tests.support.serving import TEST_TIMEOUT, ToneEngine, create_endpointer, wait_until
from tests.support.tones import decode_tones, synthesize_tones

AUDIO = synthesize_tones("1 red and green 2 blue the gold 2")[0]
TURNS = ["red and green", "blue the gold"]
TONE_OPTIONS = ("--policy", "gate=adaptive", "--policy", "endpoint_rule=marker", "--policy", "timeout=1.4")


@pytest.fixture
def endpointer():
    return create_endpointer()


@pytest.fixture
def engine(monkeypatch):
    """The engine that every adapter loads as."""
    engine = ToneEngine()
    monkeypatch.setattr("causalturn.streaming.endpointer.load_engine", lambda *_: engine)
    return engine


@pytest.fixture
def run_transcribe(cli, engine):
    return lambda *arguments: cli.run_unchecked("transcribe", *arguments, *TONE_OPTIONS)


def get_turns(events):
    return [event.text for event in events if event.event == "end"]


def get_printed_turns(result):
    return [line.rpartition("  ")[2] for line in result.out.splitlines()]


def encode_audio(audio, rate=SAMPLE_RATE, subtype="PCM_16", file_format="RAW"):
    soundfile.write(content := io.BytesIO(), audio, rate, subtype, format=file_format)
    return content.getvalue()


def test_streaming_and_serving_do_not_import_torch():
    script = """
import sys
import numpy as np
import causalturn.serving.process_engine, causalturn.serving.server, causalturn.streaming.session_runner
from causalturn import Endpointer, Policy
from causalturn.inference.engine import Hypothesis
from causalturn.testing.engines import FunctionEngine

engine = FunctionEngine(lambda requests: [Hypothesis((1,), 1, "yes", 0.9)] * len(requests))
audio = np.concatenate([np.full(8000, 0.1), np.zeros(16000)])
Endpointer.from_engine(engine, Policy(gate="voice")).transcribe(audio)
print(Endpointer.from_engine(engine, Policy(gate="rms")).transcribe(audio)[-1].text, "torch" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "yes False\n"


def test_from_pretrained_applies_policy_overrides(engine):
    endpointer = Endpointer.from_pretrained(str(PRETRAINED_ADAPTER), timeout=7)
    assert endpointer.policy == Endpointer().policy.copy_with(timeout=7)


def test_array_and_file_give_equal_events(endpointer, tmp_path):
    stereo = (np.stack([AUDIO[::-1], AUDIO], axis=1) * 32767).astype(np.int16)
    soundfile.write(tmp_path / "call.wav", stereo, SAMPLE_RATE)
    expected = endpointer.transcribe(tmp_path / "call.wav", channel=1)
    assert get_turns(expected) == TURNS
    assert endpointer.transcribe(stereo, channel=1) == endpointer.transcribe(stereo[:, 1] / 32768) == expected
    assert get_turns(endpointer.transcribe(resample(AUDIO, SAMPLE_RATE, 44100), rate=44100)) == TURNS


@pytest.mark.parametrize(("shape", "channel"), [((160, 2), None), ((1, 160), None), ((160, 2), 2), ((160,), -1)])
def test_array_with_invalid_channel_is_rejected(endpointer, shape, channel):
    with pytest.raises(InputError, match="channel"):
        endpointer.transcribe(np.zeros(shape), channel=channel)


def test_feed_accepts_column_blocks(endpointer):
    stream = endpointer.stream()
    events = [event for block in np.array_split(AUDIO[:, None], 50) for event in stream.feed(block)]
    assert events == endpointer.transcribe(AUDIO)


@pytest.mark.parametrize(("encoding", "subtype"), [("mulaw", "ULAW"), ("alaw", "ALAW"), ("linear16", "PCM_16")])
def test_feed_accepts_telephone_bytes(endpointer, encoding, subtype):
    content, stream = (
        encode_audio(resample(AUDIO, SAMPLE_RATE, 8000), 8000, subtype),
        endpointer.stream(8000, "", encoding),
    )
    events = [event for start in range(0, len(content), 160) for event in stream.feed(content[start : start + 160])]
    assert get_turns(events + stream.close()) == TURNS
    assert stream.close() == []


@pytest.mark.parametrize(
    "packet", [b"odd", np.zeros((160, 2)), np.full(160, np.nan), np.full(160, 3000.0), np.zeros(160, int)]
)
def test_invalid_packet_is_rejected(endpointer, packet):
    with pytest.raises(InputError):
        endpointer.stream().feed(packet)


@pytest.mark.parametrize("options", [{"rate": 1}, {"encoding": "opus"}, {"context": "word " * 100}])
def test_invalid_stream_options_are_rejected(endpointer, options):
    with pytest.raises(InputError, match=next(iter(options))):
        endpointer.stream(**options)


def test_set_context_applies_to_later_audio(endpointer):
    stream = endpointer.stream(context="First?")
    stream.feed(AUDIO)
    stream.set_context(" Second? ")
    with pytest.raises(InputError):
        stream.set_context("word " * 100)
    endpointer.engine.batches.clear()
    assert get_turns(stream.feed(AUDIO)) == TURNS
    assert endpointer.engine.get_contexts() == ["Second?"]


def test_async_stream_runs_calls_in_order(endpointer):
    async def collect_events():
        stream = endpointer.stream_async()
        calls = [stream.set_context("Why?"), *map(stream.feed, np.array_split(AUDIO, 20)), stream.close()]
        return [event for events in await asyncio.gather(*calls) for event in events or ()]

    events = asyncio.run(collect_events())
    assert endpointer.engine.get_contexts() == ["Why?"]
    assert events == endpointer.transcribe(AUDIO)


def test_async_stream_leaves_loop_running_and_keeps_events_of_cancelled_call():
    async def collect_events():
        stream = endpointer.stream_async()
        feeding = asyncio.create_task(stream.feed(AUDIO))
        await wait_until(lambda: endpointer.engine.batches)
        assert feeding.cancel()
        release.set()
        return await stream.end_turn()

    release = threading.Event()
    endpointer = create_endpointer(lambda batch: release.wait(TEST_TIMEOUT) and decode_tones(batch))
    assert get_turns(asyncio.run(collect_events())) == TURNS


def test_unreadable_file_raises(endpointer, tmp_path):
    (tmp_path / "notes.wav").write_text("not audio")
    with pytest.raises(InputError, match=r"notes\.wav"):
        endpointer.transcribe(tmp_path / "notes.wav")


def test_command_names_bad_files_and_transcribes_good_ones(run_transcribe, tmp_path):
    for name in ("a.wav", "b.wav"):
        soundfile.write(tmp_path / name, AUDIO, SAMPLE_RATE)
    (tmp_path / "notes.wav").write_text("not audio")
    result = run_transcribe(*(tmp_path / name for name in ("a.wav", "notes.wav", "missing.wav", "b.wav")))
    assert result.status == 2
    assert get_printed_turns(result) == TURNS * 2
    missing_error, unreadable_error = result.err.splitlines()
    assert "missing.wav" in missing_error
    assert "notes.wav" in unreadable_error


def test_command_escapes_control_characters(run_transcribe, engine, tmp_path):
    engine.function = lambda batch: [replace(result, marked_text="\x1b[2J [bold]") for result in decode_tones(batch)]
    soundfile.write(tmp_path / "\x1b[31m.wav", AUDIO, SAMPLE_RATE)
    result = run_transcribe(tmp_path / "\x1b[31m.wav", tmp_path / "\x1b[32m\n.wav")
    assert "\x1b" not in result.out + result.err
    assert get_printed_turns(result) == [r"\x1b[2J [bold]"] * 2
    assert result.err.endswith("\\x1b[32m\\n.wav: no such file\n")


def test_command_streams_standard_input(run_transcribe, engine, monkeypatch):
    def write_audio():
        content = encode_audio(AUDIO, file_format="WAV")
        with os.fdopen(write_descriptor, "wb") as pipe:
            pipe.write(content[: -SAMPLE_RATE // 2])
            pipe.flush()
            decoded_before_end.append(has_decoded.wait(TEST_TIMEOUT))
            pipe.write(content[-SAMPLE_RATE // 2 :])

    has_decoded, decoded_before_end = threading.Event(), []
    engine.function = lambda batch: has_decoded.set() or decode_tones(batch)
    read_descriptor, write_descriptor = os.pipe()
    threading.Thread(target=write_audio, daemon=True).start()
    with os.fdopen(read_descriptor) as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        result = run_transcribe("-")
    assert (result.status, get_printed_turns(result), decoded_before_end) == (0, TURNS, [True])


def test_command_records_microphone_until_interrupt(run_transcribe, monkeypatch):
    class InterruptedQueue(list):
        put = list.append

        def get(self):
            if not self:
                raise KeyboardInterrupt
            return self.pop(0)

    @contextmanager
    def open_input_stream(samplerate, blocksize, channels, dtype, callback):
        audio = resample(synthesize_tones("1 red and green 2 blue the")[0], SAMPLE_RATE, samplerate)
        for start in range(0, len(audio), blocksize):
            callback(audio[start : start + blocksize, None], blocksize, None, None)
        yield

    sounddevice = SimpleNamespace(
        InputStream=open_input_stream,
        PortAudioError=OSError,
        query_devices=lambda kind: {"default_samplerate": 48000.0},
    )
    monkeypatch.setitem(sys.modules, "sounddevice", sounddevice)
    monkeypatch.setattr(microphone, "SimpleQueue", InterruptedQueue)
    result = run_transcribe("--microphone")
    assert (result.status, get_printed_turns(result)) == (0, ["red and green", "blue the"])


@pytest.mark.parametrize(
    ("arguments", "expected_cause"),
    [([], "input"), (["-", "a.wav"], "input"), (["a.wav", "--microphone"], "input"), (["--microphone"], "extra")],
)
def test_command_rejects_invalid_input_selection(run_transcribe, monkeypatch, arguments, expected_cause):
    monkeypatch.setitem(sys.modules, "sounddevice", None)
    result = run_transcribe(*arguments)
    assert result.status == 2
    assert expected_cause in result.err
