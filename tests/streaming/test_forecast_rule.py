"""The forecast endpoint rule, with an ideal recognizer of tones and given forecasts."""

from dataclasses import replace

import numpy as np
import pytest

from causalturn.core.samples import SAMPLE_RATE, seconds_to_samples
from causalturn.inference.engine import Hypothesis
from causalturn.labeling.forecast_targets import BIN_EDGES, CLASS_COUNT
from causalturn.streaming.endpoint_rule import EndpointRule
from causalturn.streaming.forecast_wait import compute_end_probability, find_optimal_wait
from causalturn.streaming.session import Session
from causalturn.streaming.stream import Stream
from causalturn.testing.engines import FunctionEngine
from tests.support.tones import TONE_POLICY, decode_tones, sample_script, synthesize_tones

POLICY = TONE_POLICY.copy_with(endpoint_rule="forecast", threshold=0.8, timeout=3)
FINISHED = (0, 0, 0, 0, 0, 0, 0, 0, 0, 1)
# Half of such speakers resume after 0.75 to 1 s.
AMBIGUOUS = (0, 0, 0, 0, 0.5, 0, 0, 0, 0, 0.5)
RESUMES_LATE = (0, 0, 0, 0, 0, 0, 0, 0, 0.99, 0.01)


def stream_audio(audio, get_forecast, policy=POLICY, split_points=(), requests=None):
    def decode(batch):
        if requests is not None:
            requests.extend(batch)
        return [
            replace(hypothesis, forecast=get_forecast(hypothesis) if request.return_features else ())
            for request, hypothesis in zip(batch, decode_tones(batch), strict=True)
        ]

    stream = Stream(FunctionEngine(decode), Session(policy), SAMPLE_RATE)
    return [event for packet in np.split(audio, split_points) for event in stream.feed(packet)] + stream.close()


def stream_script(script, forecast, **changes):
    return stream_audio(synthesize_tones(script)[0], lambda _: forecast, POLICY.copy_with(**changes))


def get_ends(events):
    return [(round(event.time, 1), event.trigger, event.text) for event in events if event.event == "end"]


def sample_forecast(hypothesis):
    return tuple(np.random.default_rng(hypothesis.tokens).dirichlet([0.3] * (CLASS_COUNT - 1) + [2]))


@pytest.mark.parametrize(
    ("forecast", "end_time", "trigger"),
    [(FINISHED, 2.2, "model"), (AMBIGUOUS, 3.0, "model"), (RESUMES_LATE, 5.0, "timeout")],
)
def test_forecast_sets_the_wait(forecast, end_time, trigger):
    assert get_ends(stream_script("1 red and green 4", forecast)) == [(end_time, trigger, "red and green")]


def test_pause_after_complete_words_is_held():
    script = "1 red and green 0.8 blue the gold 2"
    assert [text for _, _, text in get_ends(stream_script(script, AMBIGUOUS))] == ["red and green blue the gold"]
    assert len(get_ends(stream_script(script, AMBIGUOUS, endpoint_rule="marker"))) == 2


def test_threshold_of_one_leaves_only_the_timeout():
    assert get_ends(stream_script("1 red and green 4", FINISHED, threshold=1)) == [(5.0, "timeout", "red and green")]


def test_eager_end_is_emitted_when_the_end_probability_reaches_its_threshold():
    events = stream_script("1 red and green 2", AMBIGUOUS, eager_threshold=2 / 3)
    eager_end, end = (event for event in events if event.event in ("eager_end", "end"))
    assert eager_end.time == pytest.approx(2 + 0.875, abs=0.03)
    assert (eager_end.p_end, end.p_end) == pytest.approx((2 / 3, 1), abs=0.02)


def test_scheduled_eager_end_is_canceled_by_speech():
    events = stream_script("1 red and green 0.4 blue 2", AMBIGUOUS, eager_threshold=2 / 3)
    assert [event.text for event in events if event.event in ("eager_end", "resumed")] == ["red and green blue"]


def test_end_probability_conditions_on_the_observed_silence():
    assert [compute_end_probability(AMBIGUOUS, seconds) for seconds in (0.2, 0.875, 2)] == pytest.approx(
        [0.5, 2 / 3, 1]
    )


@pytest.mark.parametrize("seed", range(20))
def test_wait_rises_with_the_threshold_and_reaches_it(seed):
    forecast, thresholds = np.random.default_rng(seed).dirichlet(np.ones(CLASS_COUNT)), np.linspace(0, 0.99, 30)
    waits = [find_optimal_wait(forecast, threshold, BIN_EDGES[-1]) for threshold in thresholds]
    assert waits == sorted(waits)
    assert all(compute_end_probability(forecast, wait) >= limit for wait, limit in zip(waits, thresholds, strict=True))


@pytest.mark.parametrize("seed", range(4))
def test_events_and_forecast_inputs_depend_on_neither_packet_sizes_nor_later_audio(seed):
    rng = np.random.default_rng(seed)
    audio, requests = synthesize_tones(sample_script(rng, words=15), seed=seed)[0], []
    events = stream_audio(audio, sample_forecast, requests=requests)
    assert stream_audio(audio, sample_forecast, split_points=np.sort(rng.integers(len(audio), size=200))) == events

    cut, changed_requests = seconds_to_samples(6), []
    changed = np.concatenate((audio[:cut], synthesize_tones("gold red 1 blue 1")[0]))
    changed_events = stream_audio(changed, sample_forecast, requests=changed_requests)
    assert [event for event in changed_events if event.time <= 6] == [event for event in events if event.time <= 6]
    prefix_requests = []
    stream_audio(audio[:cut], sample_forecast, requests=prefix_requests)
    prefix_inputs, *others = (
        [request.audio.tobytes() for request in batch if request.return_features]
        for batch in (prefix_requests, requests, changed_requests)
    )
    assert prefix_inputs
    assert all(inputs[: len(prefix_inputs)] == prefix_inputs for inputs in others)


@pytest.mark.parametrize(
    ("text", "p_eager", "expected_seconds"),
    [
        ("I lost my card", 0.9, 0.2),
        ("I lost my", 0.1, 0.2),
        ("I lost my", 0.002236, 1.0),
        ("I lost my", 0, 2.0),
        ("I lost, um", 0.1, 2.0),
        ("four one five", 0.1, 2.0),
        ("nine five four, oh three", 0, 0.2),
        ("oh one three two", 0.9, 0.2),
        ("Okay, one moment", 0.9, 2.0),
        ("That took one minute", 0.9, 0.2),
    ],
)
def test_surer_hold_waits_longer(text, p_eager, expected_seconds):
    hypothesis = Hypothesis((1,), 1, text, p_eager=p_eager, forecast=FINISHED)
    end = EndpointRule(POLICY.copy_with(hold_wait=2)).compute_end_in_silence(hypothesis, 0, 0, None)
    assert end / SAMPLE_RATE == pytest.approx(expected_seconds, abs=0.01)
