"""Echo, background voices, level changes and noise, on generated audio and on the recorded cases."""

import json
import os
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from causalturn import Endpointer, Policy
from causalturn.audio.rendering import render_timeline
from causalturn.core.samples import SAMPLE_RATE, compute_rms, db_to_amplitude, seconds_to_samples
from causalturn.core.wer import normalize_transcript
from causalturn.inference.engine import Hypothesis
from causalturn.streaming.audio_buffer import AudioBuffer
from causalturn.streaming.frames import Frame
from causalturn.streaming.speech_detector import detect_boundaries
from causalturn.streaming.turn_filter import TurnFilter
from data_synth.voices import load_voices
from tests.support.serving import ToneEngine
from tests.support.tones import TONE_POLICY, decode_with_forecast, synthesize_tones

BOTH_RULES = pytest.mark.parametrize("rule", ["marker", "forecast"])
CHATTER = "gold blue red green " * 4


def mix_tones(*parts):
    """Concatenate pairs of a gain and a script over one noise floor."""
    audio = np.concatenate([gain * synthesize_tones(script, noise=0)[0] for gain, script in parts])
    return (audio + 1e-3 * np.random.default_rng(0).standard_normal(len(audio))).astype(np.float32)


def stream_audio(audio, policy, context="", decode=decode_with_forecast):
    """Return the events of `audio`, after asserting that packet sizes and partial steps change no end."""
    endpointer = Endpointer.from_engine(ToneEngine(decode), policy)
    events, stream = endpointer.transcribe(audio, context), endpointer.stream(context=context)
    assert [event for packet in np.array_split(audio, 97) for event in stream.feed(packet)] + stream.close() == events
    endpointer.policy = policy.copy_with(partials=False, eager_threshold=None)
    assert get_ends(endpointer.transcribe(audio, context)) == get_ends(events)
    return events


def get_ends(events):
    return [event for event in events if event.event == "end" and event.text]


def get_turns(events):
    return [end.text for end in get_ends(events)]


@BOTH_RULES
def test_echo_gives_no_event_but_a_repetition_and_a_soft_answer_are_turns(rule):
    policy, context = TONE_POLICY.copy_with(endpoint_rule=rule), "Blue the gold, or red and green?"
    caller, echo = (9, "1 green the red blue 2"), (0.5, "blue the gold 2")
    events = stream_audio(mix_tones(caller, echo, (0.5, "red and green 2")), policy, context)
    assert events[-1] == get_ends(events)[0]
    for gain, text in [(9, "blue the gold"), (0.5, "gold gold red gold"), (0.5, "green")]:
        assert get_turns(stream_audio(mix_tones(caller, (gain, f"{text} 3")), policy, context))[1:] == [text]
    events = stream_audio(mix_tones(caller, echo), policy.copy_with(reject_other_voices=False), context)
    assert get_turns(events)[1:] == ["blue the gold"]


@BOTH_RULES
@pytest.mark.parametrize("gap", [0, 0.15, 0.6])
def test_background_voice_after_a_finished_turn_is_ignored_until_the_caller_speaks(rule, gap):
    audio = mix_tones((6, f"1 red and green {gap}"), (1, f"{CHATTER} 0.7"), (6, "blue the gold 2"))
    events = stream_audio(audio, TONE_POLICY.copy_with(endpoint_rule=rule))
    assert get_turns(events) == ["red and green", "blue the gold"]
    assert get_ends(events)[0].time < 2 + gap + 1.2
    assert [event.event for event in events].count("start") == 2


@BOTH_RULES
def test_short_background_phrase_is_ignored_but_a_louder_answer_is_a_turn(rule):
    audio = mix_tones((9, "1 red and green 1"), (0.6, "gold blue 1"), (2.6, "blue the gold 2"))
    policy = TONE_POLICY.copy_with(endpoint_rule=rule)
    assert get_turns(stream_audio(audio, policy)) == ["red and green", "blue the gold"]
    assert "gold blue" in get_turns(stream_audio(audio, policy.copy_with(reject_other_voices=False)))[1]


@BOTH_RULES
def test_soft_speech_continues_an_unfinished_turn_and_opens_a_later_one(rule):
    audio = mix_tones((6, "1 red green and"), (1, f"{CHATTER} 2"), (6, "red and green 2"), (1, f"{CHATTER} 2"))
    expected = [f"red green and {CHATTER}".strip(), "red and green", CHATTER.strip()]
    assert get_turns(stream_audio(audio, TONE_POLICY.copy_with(endpoint_rule=rule))) == expected


@BOTH_RULES
def test_speech_after_a_louder_noise_is_a_turn(rule):
    parts = (1, "1 red and green 3"), (1, f"0.5 {CHATTER} 2")
    before, after = (mix_tones(part) for part in parts)
    # Its pulses are too short to be words.
    noise = 0.8 * np.sin(np.arange(SAMPLE_RATE)) * (np.arange(SAMPLE_RATE) % 3200 < 2400)
    events = stream_audio(np.concatenate((before, noise, after)), TONE_POLICY.copy_with(endpoint_rule=rule))
    assert get_turns(events) == ["red and green", CHATTER.strip()]


@BOTH_RULES
def test_unfinished_turn_is_amplified_after_a_drop_in_level(rule):
    """The recognizer of tones misses those with an amplitude under 0.04."""
    audio = mix_tones((4, "1 red green and 0.1"), (0.2, CHATTER), (4, "blue the gold 2"))
    expected = f"red green and {CHATTER}blue the gold"
    assert get_turns(stream_audio(audio, TONE_POLICY.copy_with(endpoint_rule=rule))) == [expected]


@pytest.fixture(scope="module")
def synthesize(tmp_path_factory):
    """Return a function from a sentence and an RMS level in dB to its audio."""
    voice = load_voices("test", tmp_path_factory.mktemp("speech"))[0]

    def synthesize_sentence(text, level=-20):
        timeline = voice.synthesize_speech(text)
        start, end = (seconds_to_samples(time) for time in (timeline.words[0].start, timeline.words[-1].end))
        audio = render_timeline(timeline)[start:end]
        return audio * db_to_amplitude(level) / compute_rms(audio)

    return synthesize_sentence


def concatenate_over_noise(*parts):
    """Each part is audio or a number of seconds of silence."""
    audio = np.concatenate([part if np.ndim(part) else np.zeros(seconds_to_samples(part)) for part in parts])
    return (audio + 1e-4 * np.random.default_rng(0).standard_normal(len(audio))).astype(np.float32)


def detect_boundary_times(audio):
    return [boundary.position / SAMPLE_RATE for boundary in detect_boundaries(audio, Policy())]


def test_speech_is_detected_through_a_30_db_drop(synthesize):
    speech = synthesize("I would like to order a new card for my checking account.", level=-14)
    speech[seconds_to_samples(0.8) :] *= db_to_amplitude(-30)
    audio = concatenate_over_noise(1.5, speech, 1)
    times, buffer = detect_boundary_times(audio), AudioBuffer(Policy())
    for packet in np.array_split(audio, 211):
        buffer.append(packet)
    assert [boundary.position / SAMPLE_RATE for boundary in buffer.boundaries] == times
    assert times[-1] == pytest.approx(1.5 + len(speech) / SAMPLE_RATE, abs=0.25)
    assert max(np.diff(times)[1::2], default=0) < 0.35


def test_beep_does_not_mask_a_soft_answer(synthesize):
    beep, answer = 0.35 * np.sin(2 * np.pi * 1000 * np.arange(6400) / SAMPLE_RATE), synthesize("Yes.", level=-44)
    times = detect_boundary_times(concatenate_over_noise(1.2, beep, 0.6, answer, 1))
    assert times[-2:] == pytest.approx([2.2, 2.2 + len(answer) / SAMPLE_RATE], abs=0.15)


@BOTH_RULES
def test_no_timeout_while_the_model_misses_the_words_of_ongoing_speech(synthesize, rule):
    def decode(batch):
        hypothesis = Hypothesis((1,), 1, "Bye.")
        return [replace(hypothesis, forecast=(0,) * 8 + (1, 0)) if batch[0].return_features else hypothesis]

    phrase = synthesize("The amount is forty eight dollars, and I would like to pay it today.")
    audio = concatenate_over_noise(1, phrase, 0.6, phrase, 0.6, phrase, 2)
    (end,) = get_ends(stream_audio(audio, Policy(endpoint_rule=rule, timeout=1.4), decode=decode))
    assert end.time == pytest.approx(len(audio) / SAMPLE_RATE - 2 + 1.4, abs=0.15)


def test_forecast_rule_decodes_ongoing_speech_only_for_partial_transcripts(synthesize):
    engine = ToneEngine(lambda batch: [Hypothesis((1,), 1, "Hello.", forecast=(0,) * 9 + (1,))])
    audio = concatenate_over_noise(1, synthesize("I really would like to move all my money over now " * 3), 1)
    Endpointer.from_engine(engine, Policy(endpoint_rule="forecast", partials=False)).transcribe(audio)
    assert len(audio) > 8 * SAMPLE_RATE
    assert {request.return_features for batch in engine.batches for request in batch} == {True}


@pytest.mark.parametrize(
    ("text", "confidence", "probability", "is_rejected"),
    [
        ("Uh", 0.95, 0.6, True),
        ("Are you kidding?", 0.5, 0.6, True),
        ("Zentra", 0.95, 0.3, True),
        ("Yes.", 0.95, 0.6, False),
        ("Uh", 0.5, 0.9, False),
        ("Better be", 0.15, 0.9, True),
        ("No.", 0.3, 0.9, False),
    ],
)
def test_turn_needs_evidence_from_the_vad_or_a_confident_word(text, confidence, probability, is_rejected):
    hypothesis, frames = Hypothesis((1,), 1, text, confidence=confidence), [Frame(-20, probability, True)] * 30
    assert TurnFilter(Policy()).rejects_turn(hypothesis, frames, 0, "Zentra, Kowalsky", is_decision=True) == is_rejected


@pytest.mark.skipif("CAUSALTURN_CASES" not in os.environ, reason="needs the recorded cases")
class TestRecordedCases:
    @pytest.fixture(scope="class")
    @classmethod
    def transcribe_case(cls):
        directory = Path(os.environ["CAUSALTURN_CASES"])
        contexts = {case["file"]: case["context"] for case in json.loads((directory / "cases.json").read_text())}
        return lambda name, **policy: Endpointer(**policy).transcribe(
            directory / f"{name}.flac", contexts[f"{name}.flac"]
        )

    @staticmethod
    def get_words(event):
        return " ".join(normalize_transcript(event.text))

    def test_no_timeout_in_speech(self, transcribe_case):
        ends = get_ends(transcribe_case("timeout-in-speech-1"))
        assert [end.time > 5.6 for end in ends if end.trigger == "timeout"] in ([], [True])
        assert "amount" in self.get_words(ends[-1])

    def test_no_word_is_lost_at_a_join(self, transcribe_case):
        (end,) = get_ends(transcribe_case("long-turn-join-1", threshold=1))
        assert re.search(r"its way for tr\w+ their eyes", self.get_words(end))

    def test_echo_is_no_turn(self, transcribe_case):
        events = transcribe_case("echo-1")
        assert get_ends(events) == events[-1:]
        assert "password" in events[-1].text

    def test_background_voice_is_ignored(self, transcribe_case):
        (end,) = get_ends(transcribe_case("background-voice-1"))
        assert end.time <= 3.8
        assert self.get_words(end).endswith("password")

    def test_turn_continues_through_a_level_drop(self, transcribe_case):
        (end,) = get_ends(transcribe_case("level-drop-1"))
        assert end.time > 4.7
        assert "need to check my account" in self.get_words(end)

    def test_soft_answer_after_a_beep_is_a_turn(self, transcribe_case):
        assert list(map(self.get_words, get_ends(transcribe_case("soft-after-beep-1")))) == ["yes"]

    def test_cough_gives_no_event(self, transcribe_case):
        assert transcribe_case("cough-1") == []
