"""The shipped adapter on synthetic speech in a voice that it was not trained on."""

from dataclasses import replace

import numpy as np
import pytest
import soundfile

from causalturn import Endpointer, InputError
from causalturn.audio.rendering import render_timeline
from causalturn.core.samples import SAMPLE_RATE, resample, seconds_to_samples
from causalturn.core.timeline import AcousticConfig, Timeline
from causalturn.core.wer import count_word_errors, normalize_transcript
from causalturn.inference.engine import DecodeRequest
from causalturn.models.adapter_record import PRETRAINED_ADAPTER
from data_synth.names import sample_name
from data_synth.voices import load_voices

TURNS = ["I would like to change my flight.", "Can you send the new ticket to my hotel?"]


@pytest.fixture(scope="module")
def endpointer():
    return Endpointer()


@pytest.fixture(scope="module")
def synthesize_call(tmp_path_factory):
    """Return a function from phrases and silence durations to their audio and timeline."""
    voice = load_voices("test", tmp_path_factory.mktemp("speech"))[0]

    def synthesize(*script, noise=1e-3):
        timeline, time = Timeline("call", "voice", 0, room=AcousticConfig(noise_level=noise), fill_gaps=False), 0.5
        for item in script:
            if isinstance(item, str):
                timeline = timeline.overlay_timeline(voice.synthesize_speech(item), time)
                time = timeline.words[-1].end
            else:
                time += item
        return render_timeline(replace(timeline, duration=time)), timeline

    return synthesize


@pytest.fixture(scope="module")
def call(synthesize_call):
    return synthesize_call(TURNS[0], 2, TURNS[1], 1.5)


def stream_packets(endpointer, packets, rate=SAMPLE_RATE):
    stream = endpointer.stream(rate)
    return [event for packet in packets for event in stream.feed(packet)] + stream.close()


def get_ends(events):
    return [event for event in events if event.event == "end"]


def get_endpoint_events(events):
    return [event for event in events if event.event not in ("start", "partial")]


def count_turn_errors(transcripts):
    return sum(count_word_errors(*pair)[0] for pair in zip(TURNS, transcripts, strict=True))


def transcribe_single_turn(endpointer, audio, context=""):
    """Assert that `audio` has exactly one turn, which the model ends, and return its transcript."""
    (end,) = get_ends(endpointer.transcribe(audio, context))
    assert end.trigger == "model"
    return end.text


def test_adapter_is_under_15_megabytes():
    assert sum(path.stat().st_size for path in PRETRAINED_ADAPTER.iterdir()) < 15e6


def test_turns_are_independent_of_container_and_rate(cli, call, tmp_path):
    audio, timeline = call
    files = {"a.wav": (16000, None), "b.wav": (8000, "ULAW"), "c.flac": (48000, None), "d.mp3": (44100, None)}
    for name, (rate, subtype) in files.items():
        soundfile.write(tmp_path / name, resample(audio, SAMPLE_RATE, rate), rate, subtype)
    events = cli("transcribe", *(tmp_path / name for name in files), "--json").lines
    assert set(events[0]) == {"file", "event", "time", "text", "p_end"}
    expected_times = [timeline.words[index].end + 0.3 for index in (6, -1)]
    for name in files:
        ends = [event for event in events if event["file"] == str(tmp_path / name) and event["event"] == "end"]
        assert [end["trigger"] for end in ends] == ["model", "model"]
        assert count_turn_errors(end["text"] for end in ends) <= 1
        assert [end["time"] for end in ends] == pytest.approx(expected_times, abs=0.2)


@pytest.mark.parametrize(("gain", "offset"), [(0.01, 0), (30, 0), (0.2, 0.3)], ids=["quiet", "clipped", "offset"])
def test_turns_survive_gain_clipping_and_offset(endpointer, call, gain, offset):
    ends = get_ends(endpointer.transcribe(np.clip(gain * call[0] + offset, -1, 1)))
    assert count_turn_errors(end.text for end in ends) <= 1


@pytest.mark.parametrize("state", ["continuous", "carry", "rollback"])
def test_turn_context_is_not_transcribed_again(cli, call, tmp_path, state):
    soundfile.write(tmp_path / "call.wav", call[0], SAMPLE_RATE)
    lines = cli("transcribe", tmp_path / "call.wav", "--state", state).out.splitlines()
    assert count_turn_errors(line.split(maxsplit=3)[3] for line in lines) <= 1


def test_events_are_independent_of_packet_size_and_later_audio(endpointer, call):
    audio, _ = call
    expected = stream_packets(endpointer, [audio])
    split_points = np.sort(np.random.default_rng(0).integers(len(audio), size=200))
    assert stream_packets(endpointer, np.split(audio, split_points)) == expected
    first_end = get_ends(expected)[0]
    altered_packets = [audio[: seconds_to_samples(first_end.time)], 4 * audio[SAMPLE_RATE : 2 * SAMPLE_RATE]]
    events = [event for event in stream_packets(endpointer, altered_packets) if event.time <= first_end.time]
    assert events == expected[: expected.index(first_end) + 1]


def test_telephone_packets_as_bytes(endpointer, call):
    pcm = (resample(call[0], SAMPLE_RATE, 8000) * 32767).astype("<i2").tobytes()
    events = stream_packets(endpointer, [pcm[start : start + 320] for start in range(0, len(pcm), 320)], rate=8000)
    assert [end.trigger for end in get_ends(events)] == ["model", "model"]


def test_hesitation_is_held_and_its_eager_ends_are_withdrawn(endpointer, synthesize_call):
    audio, timeline = synthesize_call("I'd like to, um,", 1.2, "change my flight.", 1.5)
    events = endpointer.transcribe(audio)
    (end,) = get_ends(events)
    assert end.trigger == "model"
    assert "change my flight" in end.text
    kinds = [event.event for event in get_endpoint_events(events) if event.time < timeline.words[-1].end]
    assert kinds == ["eager_end", "resumed"] * (len(kinds) // 2)


@pytest.mark.parametrize("hold_request", ["One moment.", "Hold on.", "I'd like to, um,"])
def test_hold_request_survives_a_long_pause(endpointer, synthesize_call, hold_request):
    (end,) = get_ends(endpointer.transcribe(synthesize_call(hold_request, 2.2, TURNS[0], 3.5)[0]))
    assert "change my flight" in end.text


def test_slow_phone_number_is_one_turn(endpointer, synthesize_call):
    audio, _ = synthesize_call("four one five,", 2.2, "five five five,", 2.2, "oh one three two.", 3.5)
    assert transcribe_single_turn(endpointer, audio) == "415-555-0132."


@pytest.mark.parametrize(
    ("speech", "expected"),
    [
        ("Four thirty PM.", "4:30 PM"),
        ("One hundred and eight dollars.", "$108"),
        ("Two eighty two First Street.", "282 First Street"),
        ("Nine five four oh three.", "95403"),
    ],
)
def test_value_is_transcribed_without_context(endpointer, synthesize_call, speech, expected):
    (end,) = get_ends(endpointer.transcribe(synthesize_call(speech, 3.5)[0]))
    assert end.text.rstrip(".") == expected


def test_turn_only_mode_ends_each_turn(synthesize_call):
    ends = get_ends(Endpointer(transcribe=False).transcribe(synthesize_call(TURNS[0], 3.5, TURNS[1], 3.5)[0]))
    assert [(end.trigger, end.text) for end in ends] == [("model", None)] * 2


def test_eager_end_precedes_end_of_complete_turn(synthesize_call):
    endpointer = Endpointer(confirm_horizon=1)
    eager_end, end = get_endpoint_events(endpointer.transcribe(synthesize_call("Thank you so much.", 1.5)[0]))
    assert (eager_end.event, end.event) == ("eager_end", "end")
    assert end.time - eager_end.time > 0.2


@pytest.mark.parametrize("reply", ["Yes.", "No.", "Stop.", "Thank you so much."])
def test_short_reply_is_a_turn(endpointer, synthesize_call, reply):
    transcript = transcribe_single_turn(endpointer, synthesize_call(reply, 2)[0])
    assert normalize_transcript(transcript) == normalize_transcript(reply)


def test_phone_number_is_one_turn(endpointer, synthesize_call):
    audio, _ = synthesize_call("four one five,", 0.8, "five five five,", 0.8, "oh one three two.", 2)
    assert transcribe_single_turn(endpointer, audio) == "415-555-0132."


def test_slow_repeated_digits_are_one_turn(endpointer, synthesize_call):
    digits = ("two", "two", "seven", "five", "five", "five", "nine", "one", "one", "four")
    audio, _ = synthesize_call(*(item for digit in digits for item in (f"{digit}.", 0.5)), 1.5)
    assert transcribe_single_turn(endpointer, audio) == "227-555-9114."


def test_context_determines_expected_digit_count(endpointer, synthesize_call):
    first_half = ("four one five two,", 0.8, "six three seven nine,", 0.8)
    audio, _ = synthesize_call(*first_half, "one four,", 1, "two five,", 0.8, "three six nine one.", 2)
    assert transcribe_single_turn(endpointer, audio, "What is your card number?") == "4152 6379 1425 3691."


def test_only_spoken_hotword_is_transcribed(endpointer, synthesize_call):
    rng = np.random.default_rng(0)
    distractors = [sample_name(rng, "test") for _ in range(19)]
    context = ", ".join([*distractors[:9], "Kowalsky", *distractors[9:]])
    audio, _ = synthesize_call("Put me through to Kowalsky.", 2)
    assert transcribe_single_turn(endpointer, audio, context) == "Put me through to Kowalsky."


def test_stutter_in_noise_does_not_loop(endpointer, synthesize_call):
    audio, _ = synthesize_call("But, but, but,", 3, TURNS[0], 2, noise=0.015)
    *stutter, last_turn = (end.text for end in get_ends(endpointer.transcribe(audio)))
    assert len(" ".join(stutter).split()) <= 4
    assert count_word_errors(TURNS[0], last_turn)[0] <= 1


@pytest.mark.parametrize("noise", [0, 2e-3])
@pytest.mark.parametrize("silence", [0.2, 0.6, 2])
def test_complete_phrase_scores_above_incomplete_phrase(endpointer, synthesize_call, silence, noise):
    phrases = ("Please cancel my order.", "Please cancel my order and,")
    requests = [DecodeRequest(synthesize_call(phrase, silence, noise=noise)[0]) for phrase in phrases]
    complete, incomplete = endpointer.engine.decode(requests)
    assert complete.p_end > incomplete.p_end


@pytest.mark.parametrize("context", ["", "Boston, Denver"])
def test_noise_burst_emits_no_event(endpointer, synthesize_call, context):
    audio, _ = synthesize_call(4)
    audio[SAMPLE_RATE : SAMPLE_RATE + 1500] += 0.05 * np.random.default_rng(0).standard_normal(1500)
    assert endpointer.transcribe(audio, context) == []


def test_context_over_limit_is_rejected_before_any_audio(endpointer):
    with pytest.raises(InputError, match="224 tokens"):
        endpointer.stream(context="hotword " * 500)
