"""The session with an ideal recognizer of tones, so that every expected time can be calculated."""

from dataclasses import replace
from itertools import groupby, pairwise

import numpy as np
import pytest

from causalturn.core.samples import SAMPLE_RATE, seconds_to_samples
from causalturn.experiments.config import load_config
from causalturn.streaming.audio_buffer import AudioBuffer
from causalturn.streaming.driver import run_sessions
from causalturn.streaming.session import Session
from causalturn.streaming.state import SessionState
from causalturn.streaming.stream import Stream
from causalturn.testing.engines import FunctionEngine
from causalturn.utils.errors import InputError
from tests.support.tones import TONE_POLICY, WORDS, decode_tones, sample_script, synthesize_tones

PAPER_POLICY = load_config("paper-endpoint").policy.copy_with(rms_threshold=0.01)
POLICIES = [
    TONE_POLICY,
    TONE_POLICY.copy_with(confirm_horizon=1, timeout=1, max_segment=4),
    TONE_POLICY.copy_with(state="rollback", substantial_tokens=4, carried_seconds=1, doubt_wait=0.5),
    TONE_POLICY.copy_with(state="continuous"),
    PAPER_POLICY,
    PAPER_POLICY.copy_with(confirm_horizon=2, max_segment=5),
]
NO_PARTIALS = TONE_POLICY.copy_with(partials=False)


def render_script(script, **options):
    return synthesize_tones(script, **options)[0]


def stream_audio(audio, policy=TONE_POLICY, split_points=(), decode=decode_tones):
    stream = Stream(FunctionEngine(decode), Session(policy), SAMPLE_RATE)
    return [event for packet in np.split(audio, split_points) for event in stream.feed(packet)] + stream.close()


def get_ends(events):
    return [(round(event.time, 1), event.trigger, event.text) for event in events if event.event == "end"]


def get_kinds(events):
    return [event.event for event in events]


def record_requests(requests):
    """Return a decode function that appends its input to `requests`."""
    return lambda batch: requests.extend(batch) or decode_tones(batch)


def override_p_end(p_end):
    """Return a decode function that reports `p_end` for complete turns and 0 otherwise."""
    return lambda batch: [replace(result, p_end=p_end * (result.p_end > 0.5)) for result in decode_tones(batch)]


def test_turn_ends_at_first_silence_step():
    events = stream_audio(render_script("1 red and green 2"))
    assert get_kinds(events)[:2] == ["start", "partial"]
    assert get_ends(events) == [(2.3, "model", "red and green")]
    assert all(event.p_end is not None for event in events)


def test_grid_schedule_ends_at_chunk_boundary():
    assert get_ends(stream_audio(render_script("1 red and green 2"), PAPER_POLICY)) == [(2.5, "model", "red and green")]


def test_pause_after_incomplete_phrase_is_held():
    assert get_ends(stream_audio(render_script("1 red and 1.2 green 2"))) == [(3.5, "model", "red and green")]


def test_incomplete_turn_times_out():
    assert get_ends(stream_audio(render_script("1 red green the 4"))) == [(4.0, "timeout", "red green the")]


def test_state_transitions():
    session, states = Session(TONE_POLICY.copy_with(confirm_horizon=1)), []
    for packet in np.array_split(render_script("1 red and green 0.55 blue 2"), 100):
        session.push_audio(packet)
        run_sessions(FunctionEngine(decode_tones), [session])
        states.append(session.state.name)
    assert [name for name, _ in groupby(states)] == ["IDLE", *["SPEECH", "SILENCE", "END_PENDING"] * 2, "IDLE"]
    session.close()
    assert session.get_next_step() is None
    assert session.state is SessionState.CLOSED
    with pytest.raises(InputError, match="closed"):
        session.push_audio(packet)


def test_speech_withdraws_eager_end():
    events = stream_audio(render_script("1 red and green 0.17 blue 2"), NO_PARTIALS)
    assert [(event.event, event.time) for event in events if event.event not in ("start", "partial")] == [
        ("eager_end", pytest.approx(2.15, abs=0.02)),
        ("resumed", pytest.approx(2.27, abs=0.02)),
        ("eager_end", pytest.approx(2.67, abs=0.02)),
        ("end", pytest.approx(2.82, abs=0.02)),
    ]


def test_eager_end_is_withdrawn_before_its_text_changes():
    def decode(batch):
        return [replace(result, marked_text="red") if result.p_end < 0.5 else result for result in decode_tones(batch)]

    events = stream_audio(render_script("1 red and green 2"), NO_PARTIALS, decode=decode)
    assert get_kinds(events) == ["start", "eager_end", "resumed", "partial", "end"]


@pytest.mark.parametrize("wait", [{"doubt_wait": 0.8}, {"confirm_horizon": 1}])
def test_no_eager_end_without_eager_threshold(wait):
    events = stream_audio(render_script("1 red and green 2"), NO_PARTIALS.copy_with(eager_threshold=None, **wait))
    assert get_kinds(events) == ["start", "end"]


def test_speech_cancels_end_during_confirm_horizon():
    events = stream_audio(render_script("1 red and green 0.55 blue 2"), NO_PARTIALS.copy_with(confirm_horizon=1))
    assert get_kinds(events) == ["start", "eager_end", "resumed", "partial", "eager_end", "end"]
    assert get_ends(events) == [(3.7, "model", "red and green blue")]


@pytest.mark.parametrize(("p_end", "expected_time"), [(0.995, 2.3), (0.9, 2.7), (0.5, 3.1)])
def test_doubt_wait_grows_as_p_end_falls(p_end, expected_time):
    audio, policy = render_script("1 red and green 2"), TONE_POLICY.copy_with(doubt_wait=0.8)
    events = stream_audio(audio, policy, decode=override_p_end(p_end))
    assert get_ends(events) == [(expected_time, "model", "red and green")]
    assert events[-1] in stream_audio(
        audio[: seconds_to_samples(events[-1].time)], policy, decode=override_p_end(p_end)
    )


@pytest.mark.parametrize(("threshold", "expected_trigger"), [(0.999, "model"), (1, "timeout")])
def test_threshold_of_one_disables_model_ends(threshold, expected_trigger):
    policy = TONE_POLICY.copy_with(threshold=threshold)
    events = stream_audio(render_script("1 red and green 3"), policy, decode=override_p_end(1.0))
    assert [trigger for _, trigger, _ in get_ends(events)] == [expected_trigger]


@pytest.mark.parametrize(
    ("state", "substantial_tokens", "expected_contexts"),
    [
        ("fresh", 0, ["", "", "", ""]),
        ("carry", 9, ["", "red the gold", "red green blue gold", "gold the blue"]),
        ("rollback", 0, ["", "red the gold", "red green blue gold", "gold the blue"]),
        ("rollback", 3, ["", "red the gold", "red green blue gold", "gold the blue"]),
        ("rollback", 4, ["", "", "red green blue gold", "red green blue gold"]),
        ("continuous", 0, ["", "red the gold", "", "gold the blue"]),
    ],
)
def test_state_policy_selects_turn_context(state, substantial_tokens, expected_contexts):
    requests, audio = [], render_script("1 red the gold 2 red green blue gold 8 gold the blue 2 blue and red 1")
    policy = NO_PARTIALS.copy_with(state=state, substantial_tokens=substantial_tokens, eager_threshold=None)
    assert get_ends(stream_audio(audio, policy, decode=record_requests(requests))) == get_ends(stream_audio(audio))
    contexts = [" ".join(WORDS[token] for token in request.previous_turn_tokens) for request in requests]
    assert contexts == expected_contexts


def test_turn_context_is_limited_to_carried_seconds():
    requests, audio = [], render_script("1 " + "red green blue gold " * 5 + "2 blue and red 1")
    stream_audio(audio, TONE_POLICY.copy_with(state="carry", carried_seconds=2), decode=record_requests(requests))
    assert 3 <= len(requests[-1].previous_turn_tokens) <= 8
    assert WORDS[requests[-1].previous_turn_tokens[-1]] == "gold"


def test_stream_stays_open_after_forced_end():
    stream = Stream(FunctionEngine(decode_tones), Session(TONE_POLICY), SAMPLE_RATE)
    assert stream.end_turn() == []
    events = stream.feed(render_script("1 red and")) + stream.end_turn()
    events += stream.feed(render_script("1 gold the blue 1"))
    assert [end[1:] for end in get_ends(events)] == [("flush", "red and"), ("model", "gold the blue")]


@pytest.mark.parametrize("policy", POLICIES)
def test_close_flushes_open_turn_once(policy):
    assert get_ends(stream_audio(render_script("1 red and green"), policy)) == [(2.0, "flush", "red and green")]


def test_shared_cache_distinguishes_contexts():
    requests, cache = [], {}
    sessions = [Session(NO_PARTIALS.copy_with(eager_threshold=None), context) for context in ("a", "a", "b")]
    for session in sessions:
        session.push_audio(render_script("1 red and green 1"))
    run_sessions(FunctionEngine(record_requests(requests)), sessions, [cache] * 3)
    assert [request.context for request in requests] == ["a", "b"]


@pytest.mark.parametrize("noise", [0, 1e-4, 0.02])
def test_silence_is_not_decoded_at_any_noise_floor(noise):
    requests = []
    assert stream_audio(render_script("20", noise=noise) + 0.05, decode=record_requests(requests)) == []
    assert requests == []


@pytest.mark.parametrize("gain", [1, 0.01])
def test_end_over_noise_floor_is_independent_of_gain(gain):
    def decode(batch):
        return decode_tones([replace(request, audio=request.audio / gain) for request in batch])

    audio = render_script("1 red and green 2", noise=0.015) * np.float32(gain)
    assert get_ends(stream_audio(audio, decode=decode)) == [(2.3, "model", "red and green")]


def test_stream_can_start_with_speech():
    assert get_ends(stream_audio(render_script("red and green 1"))) == [(1.3, "model", "red and green")]


def test_sound_without_words_emits_no_event():
    requests, audio = [], render_script("5")
    audio[SAMPLE_RATE : SAMPLE_RATE + 2000] += 0.1 * np.sin(np.arange(2000))
    assert stream_audio(audio, decode=record_requests(requests)) == []
    assert len(requests) == 2  # one eager step and one decision step


def test_step_decodes_whole_segment_with_committed_prefix():
    requests, audio = [], render_script("1 " + "red green blue the " * 4 + "1")
    stream_audio(audio, PAPER_POLICY, decode=record_requests(requests))
    for previous, current in pairwise(requests):
        assert np.array_equal(current.audio[: len(previous.audio)], previous.audio)
        assert current.prefix == decode_tones([previous])[0].tokens[:-5]
    assert len(requests[-1].prefix) == 11


@pytest.mark.parametrize("policy", POLICIES)
def test_long_turn_has_bounded_memory_and_exact_transcript(policy):
    words = np.random.default_rng(0).choice(WORDS, 520).tolist() + ["red"] * 3
    requests, events, sample_counts, buffer = [], [], [], AudioBuffer(policy)
    stream = Stream(FunctionEngine(record_requests(requests)), Session(policy, buffer=buffer), SAMPLE_RATE)
    for packet in np.array_split(render_script(f"1 {' '.join(words)} 60"), 240):
        events += stream.feed(packet)
        sample_counts.append(buffer.sample_count)
    assert [end[1:] for end in get_ends(events)] == [("model", " ".join(words))]
    max_seconds = policy.max_segment + 3 + 4 * (policy.state != "fresh")
    assert max(*sample_counts, *(len(request.audio) for request in requests)) <= max_seconds * SAMPLE_RATE


def test_speech_after_long_hold_continues_turn():
    audio, split_points = render_script("1 red green the 40 blue gold red 1"), np.arange(1, 40) * SAMPLE_RATE
    events = stream_audio(audio, TONE_POLICY.copy_with(timeout=60), split_points)
    assert get_ends(events) == [(43.4, "model", "red green the blue gold red")]


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("seed", range(4))
class TestRandomCalls:
    @pytest.fixture
    def call(self, seed):
        rng = np.random.default_rng(seed)
        return rng, *synthesize_tones(sample_script(rng), seed=seed)

    def test_events_are_independent_of_packet_size(self, call, policy):
        rng, audio, _ = call
        expected = stream_audio(audio, policy)
        for split_points in (
            np.arange(0, len(audio), 160),
            np.arange(0, len(audio), 800),
            np.sort(rng.integers(len(audio), size=300)),
        ):
            assert stream_audio(audio, policy, split_points) == expected

    def test_events_are_independent_of_later_audio(self, call, policy):
        rng, audio, _ = call
        events = stream_audio(audio, policy)
        for time in [*rng.uniform(0, len(audio) / SAMPLE_RATE, 3), events[len(events) // 2].time]:
            continuation = 3 * render_script(sample_script(rng, 4)[4:], noise=0.003)
            altered_events = stream_audio(np.concatenate([audio[: seconds_to_samples(time)], continuation]), policy)
            expected = [event for event in events if event.time <= time]
            assert [event for event in altered_events if event.time <= time] == expected

    def test_ends_are_independent_of_optional_steps(self, call, policy):
        _, audio, _ = call
        events = stream_audio(audio, policy.copy_with(partials=False, eager_threshold=None))
        assert get_ends(events) == get_ends(stream_audio(audio, policy))

    def test_eager_end_is_withdrawn_or_confirmed_with_same_text(self, call, policy):
        _, audio, _ = call
        for event, next_event in pairwise(stream_audio(audio, policy)):
            if event.event == "eager_end":
                assert next_event.event == "resumed" or (next_event.event, next_event.text) == ("end", event.text)

    def test_turns_partition_words_and_events_are_ordered(self, call, policy):
        _, audio, words = call
        events = stream_audio(audio, policy)
        ends = get_ends(events)
        assert " ".join(text for _, _, text in ends).split() == [word["word"] for word in words]
        assert [kind for kind in get_kinds(events) if kind in ("start", "end")] == ["start", "end"] * len(ends)
        assert [event.time for event in events] == sorted(event.time for event in events)
