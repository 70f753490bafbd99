from dataclasses import replace

import numpy as np
import pytest

from causalturn.core.samples import SAMPLE_RATE, resample
from causalturn.integrations.eot_bench import CausalturnAdapter
from causalturn.streaming.endpointer import Endpointer
from causalturn.testing.engines import FunctionEngine
from tests.support.tones import TONE_POLICY, decode_tones, decode_with_forecast, sample_script, synthesize_tones

FORECAST_POLICY = TONE_POLICY.copy_with(endpoint_rule="forecast")


def create_adapter(decode, policy=TONE_POLICY, language="en"):
    return CausalturnAdapter(Endpointer.from_engine(FunctionEngine(decode, model_id="tones"), policy, language))


def build_item(audio, sample_rate=SAMPLE_RATE, messages=()):
    return {"language": "en", "audio": {"array": audio, "sampling_rate": sample_rate}, "messages": list(messages)}


def build_prefixes(audio, times, sample_rate=SAMPLE_RATE):
    """As the harness does, give the audio up to each prediction time."""
    audio = resample(audio, SAMPLE_RATE, sample_rate)
    return [build_item(audio[: int(time * sample_rate)], sample_rate) for time in times]


@pytest.mark.parametrize("sample_rate", [8000, 16000, 48000])
@pytest.mark.parametrize(("policy", "expected"), [(TONE_POLICY, (0.1, 0.9)), (FORECAST_POLICY, (0.01, 1.0))])
def test_only_the_final_silence_span_gets_a_high_probability(sample_rate, policy, expected):
    audio, words = synthesize_tones("0.3 red and 0.9 green 0.9")
    times = [0, *(word["end"] + offset for word in words[1:] for offset in (0, 0.1, 0.5, 0.8))]
    scores = create_adapter(decode_with_forecast, policy).predict_batch(build_prefixes(audio, times, sample_rate))
    pause, end = expected
    assert scores == pytest.approx([0, 0, 0, pause, pause, 0, 0, end, end], abs=1e-6)


def test_forecast_score_rises_in_a_silence_after_one_decode_and_is_zero_during_a_hold():
    requests = []

    def decode(batch):
        requests.extend(batch)
        return [replace(hypothesis, forecast=(0.1,) * 10, p_eager=1e-4) for hypothesis in decode_tones(batch)]

    audio, (word,) = synthesize_tones("0.3 green 3")
    batch = build_prefixes(audio, word["end"] + np.arange(0.35, 3, 0.1))
    scores = create_adapter(decode, FORECAST_POLICY).predict_batch(batch)
    assert len(requests) == 1
    assert all(np.diff(scores) > 0)
    assert create_adapter(decode, FORECAST_POLICY.copy_with(hold_wait=1)).predict_batch(batch) == [0] * 7 + scores[7:]


@pytest.mark.parametrize("seed", range(3))
def test_a_score_depends_on_neither_the_order_nor_the_batches_of_the_items(seed):
    rng = np.random.default_rng(seed)
    rows = [synthesize_tones(sample_script(rng, words=5)) for _ in range(2)]
    batch = [
        item
        for audio, words in rows
        for item in build_prefixes(audio, sorted(word["end"] + offset for word in words for offset in (0.3, 0.6)))
    ]
    adapter = create_adapter(decode_with_forecast, FORECAST_POLICY)
    scores, order = adapter.predict_batch(batch), rng.permutation(len(batch))
    assert any(scores)
    assert [adapter.predict_batch([batch[index]])[0] for index in order] == [scores[index] for index in order]


def test_context_is_the_last_question_of_the_agent():
    requests = []
    adapter = create_adapter(lambda batch: requests.extend(batch) or decode_tones(batch), FORECAST_POLICY)
    messages = [
        {"role": "assistant", "content": "Hello."},
        {"role": "user", "content": "I lost my card."},
        {"role": "assistant", "content": "Sorry to hear that. Which card is it?"},
        {"role": "user", "content": "the debit"},
    ]
    audio, _ = synthesize_tones("0.3 green 0.6")
    adapter.predict_batch([build_item(audio, messages=messages), build_item(audio)])
    assert [request.context for request in requests] == ["Which card is it?", ""]


def test_id_covers_the_settings_that_change_a_score():
    policies = [TONE_POLICY, TONE_POLICY.copy_with(threshold=0.9), FORECAST_POLICY]
    default_id, threshold_id, forecast_id = (create_adapter(decode_tones, policy).adapter_id for policy in policies)
    assert default_id == threshold_id != forecast_id


def test_only_the_language_of_the_adapter_is_supported():
    adapter = create_adapter(decode_tones, language="de")
    assert (adapter.supports_language("de"), adapter.supports_language("en")) == (True, False)


def test_adapter_without_arguments_loads_the_model_that_the_environment_names(monkeypatch, tmp_path):
    monkeypatch.setenv("CAUSALTURN_ADAPTER", str(tmp_path))
    with pytest.raises(ValueError, match=tmp_path.name):
        CausalturnAdapter()
