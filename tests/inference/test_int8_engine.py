import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from random import Random
from unittest import mock

import numpy as np
import onnxruntime
import pytest

from causalturn.inference import int8_builder
from causalturn.inference.engine import DecodeCancelledError, DecodeRequest
from causalturn.inference.int8_engine import INT8_FILE
from causalturn.inference.loading import load_engine
from causalturn.inference.onnx_graph import GraphBuilder
from causalturn.utils.errors import InputError
from tests.support.models import compute_relative_error
from tests.support.tones import synthesize_tones

REQUESTS = [
    DecodeRequest(synthesize_tones(script)[0], context, context_bias=3, return_features=True, return_words=True)
    for script, context in (("red green 0.3", ""), ("0.5 blue the 1 gold red", "greengold"), ("the 0.1", "red " * 200))
]


@pytest.fixture(scope="module")
def adapter(random_adapters):
    return random_adapters["whisper"]


@pytest.fixture(scope="module")
def engine(adapter):
    return load_engine(adapter, "cpu", "int8")


@pytest.fixture(scope="module")
def expected_hypotheses(engine):
    return [engine.decode([request])[0] for request in REQUESTS]


def assert_identical(actual_hypotheses, expected_hypotheses):
    for actual, expected in zip(actual_hypotheses, expected_hypotheses, strict=True):
        assert (actual, actual.confidence, actual.words) == (expected, expected.confidence, expected.words)
        np.testing.assert_array_equal(actual.features, expected.features)


def test_results_are_close_to_those_of_the_pytorch_engine(adapter, engine):
    reference = load_engine(adapter, "cpu", "fp32")
    words = tuple(engine.model.tokenize_plain(" red green blue the gold"))
    # The budget of 8 tokens is spent on the prefix, since random weights make every choice a near tie.
    requests = [replace(request, prefix=(words * 2)[:8], tokens_per_second=0) for request in REQUESTS]
    for actual, expected in zip(engine.decode(requests), reference.decode(requests), strict=True):
        assert actual.text == expected.text
        assert (actual.p_end, actual.p_eager) == pytest.approx((expected.p_end, expected.p_eager), abs=0.02)
        for actual_part, expected_part in zip(
            *(np.split(item.features, 3) for item in (actual, expected)), strict=True
        ):
            assert compute_relative_error(actual_part, expected_part) < 0.05


def test_logits_and_alignment_scores_are_close_to_those_of_the_pytorch_model(adapter, engine):
    results = []
    for model in (engine.model, load_engine(adapter, "cpu", "fp32").backbone):
        with model.enter_inference_mode():
            (prompt,) = model.encode_prompts([REQUESTS[0].audio], [""])
            _, (cache,) = model.forward_decoder([[*prompt.tokens, 70, 71, 72]], [prompt.cache], [1])
            # Two branches replace the last token.
            hidden, caches = model.forward_decoder([[73], [74, 75]], [cache.truncate(cache.length - 1)] * 2, [1, 2])
            probabilities = model.compute_token_probabilities(hidden, [list(range(200))] * 3)
            results.append((np.log(probabilities), model.compute_alignment_scores(caches[1])))
    for actual, expected in zip(*results, strict=True):
        assert actual.shape == expected.shape
        centered = (logits - logits.mean(axis=-1, keepdims=True) for logits in (actual, expected))
        assert compute_relative_error(*centered) < 0.05


@pytest.mark.parametrize("thread_count", [1, 3])
def test_results_are_identical_in_any_batch_and_with_any_draft(engine, expected_hypotheses, monkeypatch, thread_count):
    monkeypatch.setattr(engine.model, "thread_count", thread_count)
    random = Random(0)
    for _ in range(5):
        indices = random.choices(range(len(REQUESTS)), k=4)
        drafts = [expected_hypotheses[index].tokens for index in indices]
        drafts = [(*draft[: random.randint(0, len(draft))], *random.choices(range(200), k=9)) for draft in drafts]
        requests = [replace(REQUESTS[index], draft=draft) for index, draft in zip(indices, drafts, strict=True)]
        assert_identical(engine.decode(requests), [expected_hypotheses[index] for index in indices])


def test_concurrent_decodes_overlap_and_give_the_same_results(engine, expected_hypotheses):
    barrier = threading.Barrier(len(REQUESTS), timeout=60)

    def decode(request):
        """Wait for the other threads at the first cancellation check, which is inside `decode`."""
        checks = iter([barrier.wait])
        return engine.decode([request], mock.Mock(is_set=lambda: next(checks, int)() < 0))[0]

    with ThreadPoolExecutor(len(REQUESTS)) as executor:
        assert_identical(executor.map(decode, REQUESTS), expected_hypotheses)


@pytest.mark.parametrize("check_count", [1, 2, 3, 4])
def test_cancellation_stops_at_the_next_stage(engine, expected_hypotheses, check_count):
    cancellation = mock.Mock(**{"is_set.side_effect": [False] * (check_count - 1) + [True]})
    with pytest.raises(DecodeCancelledError):
        engine.decode(REQUESTS[:1], cancellation)
    assert_identical(engine.decode(REQUESTS), expected_hypotheses)


@pytest.mark.parametrize("is_gelu_output", [False, True])
def test_int8_product_does_not_saturate(is_gelu_output):
    """Equal weights and inputs at the ends of their ranges are the worst case for 16-bit sums."""
    weight, rows = np.float32([[1] * 64, [-1] * 64]), np.float32([[5] * 64, [0] * 64])
    graph = GraphBuilder()
    output = graph.add_int8_product(graph.add_input("rows", [2, 64]), weight, is_gelu_output)
    (actual,) = onnxruntime.InferenceSession(graph.serialize([output]).tobytes()).run(None, {"rows": rows})
    np.testing.assert_allclose(actual, rows @ weight.T, rtol=0.01)


def test_engine_is_built_once_and_again_if_its_cache_entry_is_damaged(
    adapter, expected_hypotheses, tmp_path, monkeypatch
):
    build = mock.Mock(wraps=int8_builder.build_int8_whisper)
    monkeypatch.setattr(int8_builder, "build_int8_whisper", build)
    monkeypatch.setenv("CAUSALTURN_CACHE", str(tmp_path))
    with ThreadPoolExecutor(2) as executor:
        for engine in executor.map(load_engine, [adapter] * 2, ["cpu"] * 2):
            assert_identical(engine.decode(REQUESTS), expected_hypotheses)
    assert build.call_count == 1

    (entry,) = tmp_path.glob("*/engines/*.entry")
    entry.write_bytes(entry.read_bytes()[:-100])
    assert_identical(load_engine(adapter, "cpu").decode(REQUESTS), expected_hypotheses)
    assert build.call_count == 2


def test_engine_loads_without_a_writable_cache(adapter, expected_hypotheses, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("CAUSALTURN_CACHE", str(tmp_path / "file"))
    assert_identical(load_engine(adapter, "cpu").decode(REQUESTS), expected_hypotheses)


def test_export_equals_the_adapter_with_or_without_its_engine_file(cli, adapter, expected_hypotheses, tmp_path):
    cli("export", "--adapter", adapter, "--out", tmp_path / "model")
    directory = shutil.move(tmp_path / "model", tmp_path / "moved")
    assert_identical(load_engine(directory, "cpu").decode(REQUESTS), expected_hypotheses)
    (directory / INT8_FILE).write_bytes(b"truncated")
    with pytest.raises(InputError, match="is damaged"):
        load_engine(directory, "cpu")
    (directory / INT8_FILE).unlink()
    assert_identical(load_engine(directory, "cpu").decode(REQUESTS), expected_hypotheses)
