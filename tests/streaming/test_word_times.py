"""Word times on events, the partial steps and segment splits that use them, and number formatting."""

import json
from dataclasses import replace

import numpy as np
import pytest

from causalturn.core.events import Event, EventWord, read_event_logs
from causalturn.core.samples import SAMPLE_RATE
from causalturn.streaming.event_emitter import format_event_numbers
from causalturn.streaming.session import Session
from causalturn.streaming.stream import Stream
from causalturn.testing.engines import FunctionEngine
from tests.support.tones import TONE_POLICY, WORDS, decode_tones, decode_with_forecast, sample_script, synthesize_tones

RULES = [TONE_POLICY, TONE_POLICY.copy_with(endpoint_rule="forecast")]


def stream_audio(audio, policy, decode=decode_with_forecast, context=""):
    stream = Stream(FunctionEngine(decode), Session(policy, context), SAMPLE_RATE)
    return [event for packet in np.array_split(audio, 40) for event in stream.feed(packet)] + stream.close()


def get_ends(events):
    return [event for event in events if event.event == "end"]


def sample_monologue(seed, word_count):
    return " ".join([*np.random.default_rng(seed).choice(WORDS, word_count), "red", "green", "blue"])


@pytest.mark.parametrize("changes", [{}, {"max_segment": 4}, {"state": "carry"}, {"endpoint_rule": "forecast"}])
@pytest.mark.parametrize("seed", range(3))
def test_end_events_have_every_word_at_its_stream_time(seed, changes):
    script = f"{sample_script(np.random.default_rng(seed), 12)} {sample_monologue(seed, 20)} 1"
    audio, expected = synthesize_tones(script)
    events = stream_audio(audio, TONE_POLICY.copy_with(**changes))
    words = [word for end in get_ends(events) for word in end.words]
    assert [word.word for word in words] == [word["word"] for word in expected]
    np.testing.assert_allclose(
        [(word.start, word.end) for word in words], [(word["start"], word["end"]) for word in expected], atol=0.02
    )
    assert all(event.words is None for event in events if event.event != "end")


def test_words_survive_the_event_log(tmp_path):
    events = stream_audio(synthesize_tones("1 red and green 1")[0], TONE_POLICY)
    lines = [event.to_json("call.wav") for event in events]
    assert json.loads(lines[-1])["words"][0] == {"word": "red", "start": 1, "end": 1.3, "confidence": 0.9}
    assert "words" not in json.loads(lines[0])
    (tmp_path / "events.jsonl").write_text("\n".join(lines))
    assert read_event_logs(tmp_path / "events.jsonl")[""]["call.wav", None][-1].words == events[-1].words


@pytest.mark.parametrize("policy", RULES)
def test_backbone_without_word_times_gives_the_same_transcript(policy):
    def decode(batch):
        return [replace(hypothesis, words=()) for hypothesis in decode_with_forecast(batch)]

    text = sample_monologue(0, 40)
    (end,) = get_ends(stream_audio(synthesize_tones(f"1 {text} 1")[0], policy.copy_with(max_segment=4), decode))
    assert (end.text, end.words) == (text, None)


@pytest.mark.parametrize("policy", RULES)
@pytest.mark.parametrize("seed", range(3))
def test_join_loses_no_word_if_the_model_drops_the_last_word_of_a_cut_clip(policy, seed):
    def decode(batch):
        (hypothesis,) = decode_with_forecast(batch)
        if batch[0].audio[-1600:].std() < 0.01 or len(hypothesis.tokens) <= len(batch[0].prefix):
            return [hypothesis]
        tokens = hypothesis.tokens[:-1]
        text = " ".join(WORDS[token] for token in tokens)
        changes = {"tokens": tokens, "word_token_count": len(tokens), "marked_text": text}
        return [replace(hypothesis, **changes, words=hypothesis.words[:-1])]

    text = sample_monologue(seed, 60)
    (end,) = get_ends(stream_audio(synthesize_tones(f"1 {text} 1")[0], policy.copy_with(max_segment=5), decode))
    assert end.text == text


def test_only_the_decision_in_silence_decodes_a_long_turn_and_its_draft_is_correct():
    def decode(batch):
        requests.extend(batch)
        return decode_with_forecast(batch)

    requests, text = [], sample_monologue(0, 45)
    policy = TONE_POLICY.copy_with(endpoint_rule="forecast", max_segment=18, gate="adaptive", check_interval=10)
    events = stream_audio(synthesize_tones(f"1 {text} 1")[0], policy, decode)
    partial_requests = [request for request in requests if not request.return_markers]
    assert len(partial_requests) > 30
    assert max(len(request.audio) for request in partial_requests) <= 2.5 * SAMPLE_RATE
    assert all(text.startswith(event.text) for event in events)
    known_tokens = requests[-1].prefix + requests[-1].draft
    assert known_tokens == tuple(map(WORDS.index, text.split()))[: len(known_tokens)]
    assert len(known_tokens) >= len(text.split()) - 2


def test_forced_words_keep_their_confidence():
    def decode(batch):
        (hypothesis,) = decode_tones(batch)
        words = [replace(word, confidence=1) for word in hypothesis.words[: len(batch[0].prefix)]]
        return [replace(hypothesis, words=(*words, *hypothesis.words[len(words) :]))]

    audio = synthesize_tones(f"1 {sample_monologue(0, 30)} 1")[0]
    (end,) = get_ends(stream_audio(audio, TONE_POLICY.copy_with(max_segment=6), decode))
    assert {word.confidence for word in end.words} == {0.9}


def test_formatting_merges_the_times_of_a_number():
    words = [
        EventWord(word, index, index + 0.5, 1 - index / 10) for index, word in enumerate(["pay", "twenty", "five"])
    ]
    event = format_event_numbers(Event("end", 4, "pay twenty five", words=tuple(words)), "")
    assert (event.text, event.words) == ("pay 25", (words[0], EventWord("25", 1, 2.5, 0.8)))


@pytest.mark.parametrize(("format_numbers", "expected"), [(False, "four thirty pm"), (True, "4:30 PM")])
def test_policy_formats_text_and_words(format_numbers, expected):
    def decode(batch):
        (hypothesis,), spoken = decode_tones(batch), ["four", "thirty", "pm"]
        words = tuple(replace(word, word=text) for word, text in zip(hypothesis.words, spoken, strict=False))
        return [replace(hypothesis, marked_text=" ".join(spoken[: len(hypothesis.tokens)]), words=words)]

    policy = TONE_POLICY.copy_with(format_numbers=format_numbers)
    *_, eager_end, end = stream_audio(synthesize_tones("1 red and green 1")[0], policy, decode, "At what time?")
    assert eager_end.text == end.text == " ".join(word.word for word in end.words) == expected
    assert (end.words[0].start, end.words[-1].end) == (1, 2)
