"""The static engine against the eager one on the CPU. On a GPU, these tests also cover its kernel and CUDA graphs."""

import threading
from dataclasses import replace

import numpy as np
import pytest
import torch

from causalturn.core.samples import SAMPLE_RATE
from causalturn.inference import static_decoder
from causalturn.inference.batched_log_mel import BatchedLogMel
from causalturn.inference.engine import DecodeCancelledError, DecodeRequest, warm_up_engine
from causalturn.inference.slot_pool import PADDING_SLOT, SlotPool
from causalturn.inference.static_engine import StaticEngine
from causalturn.inference.torch_engine import TorchEngine
from causalturn.models import qwen3_fused
from causalturn.models.adapter import cast_weights
from causalturn.models.loading import load_backbone
from causalturn.models.qwen3_fused import FusedDecoder, FusedEncoder
from causalturn.utils.errors import InputError
from tests.support.models import CPU, DEVICE, compute_relative_error, disable_tf32, requires_gpu
from tests.support.tones import synthesize_tones

AUDIO = synthesize_tones("0.5 red green 3 blue the 4 gold red 3 green 5 blue 2")[0]


@pytest.fixture(autouse=True)
def use_exact_convolutions():
    with disable_tf32():
        yield


def load_random_backbone(directory, device=DEVICE, dtype=torch.float32):
    backbone = load_backbone(str(directory), device)
    cast_weights(backbone, dtype)
    backbone.is_adapted = True
    return backbone


@pytest.fixture
def create_engine(random_models):
    def create(capacity=2048):
        backbone = load_random_backbone(random_models["qwen"])
        return StaticEngine(backbone, decoder=FusedDecoder(backbone, use_compiler=False), capacity=capacity)

    return create


@pytest.fixture(scope="module")
def reference(random_models):
    return TorchEngine(load_random_backbone(random_models["qwen"], CPU))


def create_request(seconds, context="", audio=AUDIO, **options):
    clip = audio[: round(seconds * SAMPLE_RATE)]
    return DecodeRequest(clip, context, tokens_per_second=0.2, return_features=True, **options)


def assert_decodes_as(engine, reference, requests):
    for actual, expected in zip(engine.decode(requests), reference.decode(requests), strict=True):
        assert actual.tokens == expected.tokens
        assert (actual.p_end, actual.p_eager) == pytest.approx((expected.p_end, expected.p_eager), abs=1e-3)
        assert compute_relative_error(actual.features, expected.features) < 1e-3


def test_batched_log_mel_equals_the_feature_extractor(random_models):
    backbone = load_random_backbone(random_models["qwen"])
    clips = [AUDIO[:count] for count in (0, 1, 8000, 15_599, 15_601, 16_000, 16_159, 16_160, 40_001)]
    clips += [100 * AUDIO[:30_000], AUDIO[:30_000] + np.float32(0.3), np.zeros(20_000, np.float32)]
    batch = BatchedLogMel(backbone).compute_features(clips)
    for clip, start, length in zip(clips, batch.chunk_starts, batch.lengths, strict=True):
        features = backbone.compute_log_mel(clip)
        expected = backbone.split_chunks([features])
        assert length == len(features)
        np.testing.assert_allclose(batch.chunks[start : start + len(expected)].cpu(), expected, atol=2e-3)


@pytest.mark.parametrize("capacity", [400, 2048])
def test_hypotheses_equal_the_eager_engine(create_engine, reference, capacity):
    (hypothesis,) = reference.decode([create_request(3)])
    requests = [
        create_request(0.2),
        create_request(3, draft=hypothesis.tokens),
        create_request(3, prefix=hypothesis.tokens[:2], draft=(5, 6, 7)),
        create_request(8, "greengoldred, bluethe", context_bias=20),
        create_request(8.01, "gold", previous_turn_tokens=(70, 71)),
        create_request(17.5, "gold"),
    ]
    engine = create_engine(capacity)
    for _ in range(2):  # the second call uses the prefix cache and replays the graphs
        assert_decodes_as(engine, reference, requests)


def test_batches_larger_than_the_largest_bucket_are_split(create_engine, reference, monkeypatch):
    engine = create_engine()
    monkeypatch.setattr(qwen3_fused, "_CHUNK_BUCKETS", (8, 12))
    monkeypatch.setattr(static_decoder, "MAX_SEQUENCE_LENGTH", 256)
    monkeypatch.setattr(static_decoder, "_TOKEN_BUCKETS", (32, 256))
    assert_decodes_as(engine, reference, [create_request(seconds) for seconds in (17, 1, 5, 9, 2, 3)])


def test_prefix_cache_is_used_only_for_identical_input(create_engine, reference, monkeypatch):
    engine, encoded_seconds, encode_chunks = create_engine(), [], FusedEncoder.encode_chunks

    def record_lengths(encoder, chunks, lengths, check_cancellation):
        encoded_seconds.append(sum(lengths) / 100)
        return encode_chunks(encoder, chunks, lengths, check_cancellation)

    monkeypatch.setattr(FusedEncoder, "encode_chunks", record_lengths)
    louder, edited = AUDIO.copy(), AUDIO.copy()
    louder[17 * SAMPLE_RATE :] *= 1000  # raises the log-mel floor of the earlier blocks
    edited[9 * SAMPLE_RATE : 10 * SAMPLE_RATE] = 0
    cases = [
        (create_request(10, "gold"), 10),
        (create_request(10.5, "gold"), 2.5),
        (create_request(18, "gold"), 10),
        (create_request(18.5, "gold"), 2.5),
        (create_request(18.5, "red"), 18.5),
        (create_request(18.5, "gold", louder), 18.5),
        (create_request(18.5, "gold", edited), 10.5),
    ]
    for request, _ in cases:
        assert_decodes_as(engine, reference, [request])
    assert encoded_seconds == [seconds for _, seconds in cases]


@pytest.mark.parametrize("check_count", range(4))
def test_cancellation_leaves_the_prefix_cache_valid(create_engine, reference, check_count):
    engine, requests, cancellation = create_engine(), [create_request(10, "gold")], threading.Event()
    cancellation.is_set = iter([False] * check_count + [True]).__next__
    with pytest.raises(DecodeCancelledError):
        engine.decode(requests, cancellation)
    assert_decodes_as(engine, reference, [create_request(2, "red"), *requests])


def test_request_beyond_the_cache_capacity_is_rejected(create_engine):
    with pytest.raises(InputError, match="the limit is 100"):
        create_engine(capacity=100).decode([create_request(10)])


def test_slot_pool_never_allocates_a_retained_slot():
    rng, pool = np.random.default_rng(0), SlotPool(50)
    for key in range(200):
        counts = rng.integers(1, 16, size=3).tolist()
        pool.start_batch(sum(counts))
        retained = [slots for previous_key in range(key) if (slots := pool.get_retained(previous_key)) is not None]
        allocated = [pool.allocate(count) for count in counts]
        slots = np.concatenate([[PADDING_SLOT], *retained, *allocated]).tolist()
        assert len(set(slots)) == len(slots)
        assert max(slots) <= 50
        pool.retain(key, allocated[0])
        assert pool.get_retained(key) is not None


@requires_gpu
def test_compiled_bf16_engine_is_as_accurate_as_the_eager_one(random_models, reference):
    backbone = load_random_backbone(random_models["qwen"], dtype=torch.bfloat16)
    engine = StaticEngine(backbone)
    warm_up_engine(engine)
    # A prefix of the whole token budget makes every engine decode the same tokens.
    requests = [
        replace(create_request(1 + index, "gold" * (index % 2)), prefix=tuple(range(70, 99))) for index in range(18)
    ]
    expected, eager, static = (
        np.array([hypothesis.features for hypothesis in current.decode(requests)])
        for current in (reference, TorchEngine(backbone), engine)
    )
    assert compute_relative_error(static, expected) < 1.5 * compute_relative_error(eager, expected)


@requires_gpu
def test_eager_engine_decodes_on_a_gpu_as_on_the_cpu(base):
    engine, reference = (TorchEngine(load_random_backbone(base, device)) for device in (DEVICE, CPU))
    assert_decodes_as(engine, reference, [create_request(1 + index, "gold" * (index % 2)) for index in range(6)])
