import json
import os
from dataclasses import replace
from pathlib import Path
from random import Random

import numpy as np
import pytest

import word_times
from causalturn.core.samples import SAMPLE_RATE
from causalturn.inference.engine import DecodeRequest
from causalturn.inference.loading import load_engine
from causalturn.inference.word_timing import build_timed_words
from tests.support.tones import synthesize_tones

AUDIO = synthesize_tones("0.5 blue the 1 gold red 0.4")[0]


@pytest.fixture(scope="module", params=["int8", "fp32"])
def engine(request, random_adapters):
    return load_engine(random_adapters["whisper"], "cpu", request.param)


@pytest.fixture(scope="module")
def model(random_adapters):
    return load_engine(random_adapters["whisper"], "cpu", "int8").model


def test_words_partition_any_transcript_in_time_order(engine, model):
    random = Random(0)
    pieces = [" red", " green", "the", " ", "\n", ".", " .", "é", "\u3000"]
    vocabulary = [*map(model.tokenize_plain, pieces), model.marker_ids]
    for sample_count in (0, 100, 700, *random.choices(range(len(AUDIO)), k=20)):
        prefix = tuple(token for tokens in random.choices(vocabulary, k=random.randint(0, 8)) for token in tokens)
        previous_turn = tuple(vocabulary[0]) * random.randint(0, 2)
        request = DecodeRequest(AUDIO[:sample_count], prefix=prefix, previous_turn_tokens=previous_turn)
        plain, timed = engine.decode([request, replace(request, return_words=True)])
        assert (plain.tokens, plain.words) == (timed.tokens, ())
        assert [word.word for word in timed.words] == timed.text.split()
        assert sum(word.token_count for word in timed.words) == (timed.word_token_count if timed.text else 0)
        assert all(0 <= word.confidence <= 1 for word in timed.words)
        times = [0, *(time for word in timed.words for time in (word.start, word.end)), sample_count / SAMPLE_RATE]
        assert times == sorted(times)


def test_words_exclude_pauses_and_the_previous_turn(model):
    spans = [(0.2, 0.6), (1.0, 1.3), (1.3, 1.8), (2.8, 3.2)]
    times = np.arange(4 * SAMPLE_RATE) / SAMPLE_RATE
    is_speech = sum((start <= times) & (times < end) for start, end in spans)
    audio = np.float32(np.random.default_rng(0).normal(size=len(times)) * (1e-3 + 0.1 * is_speech))
    # Each row attends from shortly before its word until the next one, as Whisper's heads do.
    scores = np.zeros((2, len(spans) + 1, 240), np.float32)
    starts = [round(50 * start) - 4 for start, _ in spans] + [170, 200]
    for row in range(len(spans) + 1):
        scores[:, row, starts[row] : min(starts[row] + 30, starts[row + 1])] = 10
    tokens = model.tokenize_target("red green blue.")[:-1]
    words = build_timed_words(model, audio, tokens, [0.5, 0.25, 1], scores)
    assert [(word.word, word.confidence) for word in words] == [("red", 0.5), ("green", 0.25), ("blue.", 1)]
    np.testing.assert_allclose([(word.start, word.end) for word in words], spans[1:], atol=0.021)


def test_qwen_gives_no_word_times(random_adapters):
    engine = load_engine(random_adapters["qwen"], "cpu")
    (hypothesis,) = engine.decode([DecodeRequest(AUDIO, prefix=(70, 71), return_words=True)])
    assert hypothesis.text
    assert hypothesis.words == ()


@pytest.mark.skipif("CAUSALTURN_CORPUS" not in os.environ, reason="needs CAUSALTURN_CORPUS")
def test_pretrained_adapter_times_real_speech(monkeypatch, capsys):
    manifest = Path(os.environ["CAUSALTURN_CORPUS"], "librispeech/dev.jsonl")
    monkeypatch.setattr("sys.argv", ["word_times.py", str(manifest), "--count", "6", "--json"])
    word_times.main()
    results = json.loads(capsys.readouterr().out)
    assert results["scored_words"] > 0.7 * results["reference_words"]
    assert results["boundaries_within_0.2"] >= 0.9
