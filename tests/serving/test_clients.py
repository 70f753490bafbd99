"""The `serve` command with the shipped adapter, used through a plain socket and through the stock clients."""

import asyncio
import io
import json
import subprocess
import sys
from dataclasses import replace

import pytest
import soundfile
from deepgram.listen.v2.types import ListenV2TurnInfo
from websockets.sync.client import connect

from causalturn.audio.rendering import render_timeline
from causalturn.core.samples import SAMPLE_RATE, resample
from causalturn.core.timeline import AcousticConfig, Timeline
from causalturn.core.wer import normalize_transcript
from causalturn.models.adapter_record import PRETRAINED_ADAPTER, read_policy
from data_synth.voices import load_voices

EVENT_NAMES = {
    "start": "StartOfTurn",
    "partial": "Update",
    "eager_end": "EagerEndOfTurn",
    "resumed": "TurnResumed",
    "end": "EndOfTurn",
}
TURNS = {0.5: "I lost my card.", 4: "Please change my order."}
EXPECTED_TRANSCRIPTS = [normalize_transcript(text) for text in TURNS.values()]


@pytest.fixture(scope="module")
def speech(tmp_path_factory):
    voice = load_voices("test", tmp_path_factory.mktemp("speech"))[0]
    call = Timeline("call", "voice", 0, room=AcousticConfig(noise_level=1e-3), fill_gaps=False)
    for start, text in TURNS.items():
        call = call.overlay_timeline(voice.synthesize_speech(text), start)
    return render_timeline(replace(call, duration=7.5))


@pytest.fixture(scope="module")
def url():
    command = [sys.executable, "-m", "causalturn", "serve", "--port", "0", "--workers", "2"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        yield process.stderr.readline().removeprefix("listening on ").strip()
        process.terminate()
        assert process.communicate()[1] == ""  # no transcript and no traceback
        assert process.returncode == 0


def encode_audio(audio, rate=SAMPLE_RATE, subtype="PCM_16"):
    soundfile.write(content := io.BytesIO(), resample(audio, SAMPLE_RATE, rate), rate, subtype, format="RAW")
    return content.getvalue()


@pytest.mark.parametrize(
    ("encoding", "subtype", "rate", "packet_size"),
    [
        ("linear16", "PCM_16", 16000, 641),
        ("mulaw", "ULAW", 8000, 160),
        ("alaw", "ALAW", 8000, 99_999),
        ("linear16", "PCM_16", 48000, 1920),
    ],
)
def test_socket_events_equal_transcribe_events(cli, url, speech, tmp_path, encoding, subtype, rate, packet_size):
    soundfile.write(tmp_path / "call.wav", resample(speech, SAMPLE_RATE, rate), rate, subtype)
    content = encode_audio(speech, rate, subtype)
    query = f"model=flux-general-en&encoding={encoding}&sample_rate={rate}&keyterm=Zentra"
    with connect(f"{url}?{query}&eager_eot_threshold={read_policy(PRETRAINED_ADAPTER).eager_threshold}") as socket:
        for start in range(0, len(content), packet_size):
            socket.send(content[start : start + packet_size])
        socket.send('{"type": "CloseStream"}')
        messages = list(map(json.loads, socket))
    assert [message["sequence_id"] for message in messages] == list(range(len(messages)))
    infos = [ListenV2TurnInfo.model_validate(message) for message in messages[1:]]
    # A periodic Update repeats the transcript of the previous message.
    changes = [
        info
        for index, info in enumerate(infos)
        if not (info.event == "Update" and info.transcript == infos[index - 1].transcript)
    ]
    events = cli("transcribe", tmp_path / "call.wav", "--json", "--context", "Zentra").lines
    assert [(info.event, info.audio_window_end, info.transcript, info.trigger) for info in changes] == [
        (EVENT_NAMES[event["event"]], event["time"], event["text"], event.get("trigger")) for event in events
    ]
    ends = [info for info in infos if info.event == "EndOfTurn"]
    assert {end.turn_index: normalize_transcript(end.transcript) for end in ends} == dict(
        enumerate(EXPECTED_TRANSCRIPTS)
    )
    confidences = [word.confidence for end in ends for word in end.words]
    assert 0 < min(confidences) <= max(confidences) <= 1
    assert sum(confidences) / len(confidences) > 0.5


def test_pipecat_flux_client(url, speech):
    from pipecat.frames.frames import InputAudioRawFrame, TranscriptionFrame
    from pipecat.services.deepgram.flux.stt import DeepgramFluxSTTService
    from pipecat.tests.utils import SleepFrame, run_test

    class SleepUntilDoneFrame(SleepFrame):
        sleep = property(lambda _: 0 if len(turns) == len(TURNS) else 0.25, lambda *_: None)

    stt, turns = DeepgramFluxSTTService(api_key="unused", url=url, sample_rate=SAMPLE_RATE), []
    stt.add_event_handler("on_end_of_turn", lambda _, text: turns.append(text))
    frames = [InputAudioRawFrame(encode_audio(speech), SAMPLE_RATE, 1), *(SleepUntilDoneFrame() for _ in range(200))]
    output_frames, _ = asyncio.run(run_test(stt, frames_to_send=frames, start_timeout=30))
    transcripts = [frame.text for frame in output_frames if isinstance(frame, TranscriptionFrame)]
    assert list(map(normalize_transcript, transcripts)) == EXPECTED_TRANSCRIPTS


def test_livekit_flux_client(url, speech):
    import aiohttp
    from livekit import rtc
    from livekit.plugins import deepgram

    async def collect_events():
        async with aiohttp.ClientSession() as http_session:
            stt = deepgram.STTv2(api_key="unused", base_url=url, http_session=http_session)
            stream = stt.stream()
            stream.push_frame(rtc.AudioFrame(encode_audio(speech), SAMPLE_RATE, 1, len(speech)))
            stream.end_input()
            return [event async for event in stream]

    events = asyncio.run(collect_events())
    transcripts = [event.alternatives[0].text for event in events if event.type == "final_transcript"]
    assert list(map(normalize_transcript, transcripts)) == EXPECTED_TRANSCRIPTS
    types = [event.type for event in events]
    assert [name for name in types if name.endswith("speech")] == ["start_of_speech", "end_of_speech"] * 2
    assert "preflight_transcript" not in types  # each would start an LLM call
