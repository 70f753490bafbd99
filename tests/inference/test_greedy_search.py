import threading
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch

from causalturn.core.samples import SAMPLE_RATE
from causalturn.inference.context_biasing import ContextLexicon
from causalturn.inference.engine import DecodeCancelledError, DecodeRequest, Hypothesis
from causalturn.inference.greedy_search import decode_greedy
from causalturn.inference.torch_engine import TorchEngine
from causalturn.models.adapter import attach_adapter, load_merged_backbone
from causalturn.models.loading import load_backbone
from causalturn.models.packed_linear import pack_for_inference
from tests.support.models import CPU
from tests.support.tones import synthesize_tones

SHORT_AUDIO, LONG_AUDIO = synthesize_tones("red green 0.3")[0], synthesize_tones("1 blue the 4 gold red 5")[0]


@pytest.fixture
def backbone(base):
    backbone = load_backbone(str(base), CPU)
    attach_adapter(backbone, rank=4, seed=0)
    return backbone


def test_context_bias_grows_with_the_match_and_skips_the_first_letters():
    backbone = load_backbone("openai/whisper-tiny", CPU)
    lexicon = ContextLexicon(backbone, "Email: lowell@mail.com. What is it?")
    address = backbone.tokenize_words(" lowell@mail.com")
    biases = [lexicon.get_biases([*backbone.tokenize_plain(" It is"), *address[:count]]) for count in range(5)]
    assert biases == list(map(pytest.approx, [{}, {}, {address[2]: 1.8}, {address[3]: 2.4}, {address[4]: 3}]))


def test_draft_does_not_change_the_result_under_a_context_bias(backbone):
    request = DecodeRequest(LONG_AUDIO, "greengoldred, bluethe", context_bias=20)
    biased, unbiased = decode_greedy(backbone, [request, replace(request, context_bias=0)])
    assert biased.tokens != unbiased.tokens
    drafted = decode_greedy(backbone, [replace(request, draft=draft) for draft in (biased.tokens, unbiased.tokens)])
    assert [hypothesis.tokens for hypothesis in drafted] == [biased.tokens] * 2


def test_batching_drafts_and_packed_weights_do_not_change_hypotheses(base):
    backbone = load_backbone(str(base), CPU)
    backbone.is_adapted = True
    short, long = (decode_greedy(backbone, [DecodeRequest(clip)])[0] for clip in (SHORT_AUDIO, LONG_AUDIO))
    assert len(long.tokens) >= 3
    requests = [
        DecodeRequest(SHORT_AUDIO),
        DecodeRequest(LONG_AUDIO, draft=long.tokens),
        DecodeRequest(LONG_AUDIO, draft=(*long.tokens[:2], 5, 6, 7)),
        DecodeRequest(LONG_AUDIO, prefix=long.tokens[:2]),
    ]
    hypotheses = decode_greedy(pack_for_inference(backbone), requests)
    for actual, expected in zip(hypotheses, (short, long, long, long), strict=True):
        assert actual.tokens == expected.tokens
        assert actual.p_end == pytest.approx(expected.p_end, abs=2e-4)


@torch.no_grad()
def test_p_end_marginalizes_over_the_punctuation(trained):
    backbone = load_merged_backbone(trained / "adapter", CPU)
    eager_id, end_id = backbone.marker_ids

    def compute_probability(prompt, words, *tokens):
        hidden, _ = backbone.forward_decoder([[*prompt.tokens, *words, *tokens[:-1]]], [prompt.cache], [len(tokens)])
        return backbone.compute_logits(hidden).softmax(1)[range(len(tokens)), tokens].prod().item()

    for silence in (0.02, 0.1, 0.15, 0.2, 0.5):
        audio = synthesize_tones(f"0.3 red and green {silence}")[0]
        (hypothesis,), (prompt,) = (
            decode_greedy(backbone, [DecodeRequest(audio)]),
            backbone.encode_prompts([audio], [""]),
        )
        words = hypothesis.tokens[: hypothesis.word_token_count]
        marks = [(), *((token,) for token in backbone.punctuation_ids)]
        end_mass = sum(compute_probability(prompt, words, *mark, eager_id, end_id) for mark in marks)
        stop_mass = sum(
            compute_probability(prompt, words, *mark, *marker, backbone.stop_id)
            for mark in marks
            for marker in ((), (eager_id,))
        )
        assert hypothesis.p_end == pytest.approx(end_mass / (end_mass + stop_mass), abs=1e-3)


@torch.no_grad()
def test_features_are_the_final_audio_frames_and_the_state_after_the_words(backbone):
    requests = [DecodeRequest(SHORT_AUDIO), DecodeRequest(LONG_AUDIO[: 3 * SAMPLE_RATE], return_features=True)]
    without_features, hypothesis = decode_greedy(backbone, requests)
    (frames,), (prompt,) = (
        backbone.encode_audio([requests[1].audio]),
        backbone.encode_prompts([requests[1].audio], [""]),
    )
    tokens = [*prompt.tokens, *hypothesis.tokens[: hypothesis.word_token_count]]
    (state,), _ = backbone.forward_decoder([tokens], [prompt.cache], [1])
    windows = {13: (frames[33:38], frames[23:39]), 50: (frames[125:145], frames[90:150])}[backbone.frame_rate]
    assert without_features.features is None
    np.testing.assert_allclose(
        hypothesis.features, torch.cat([*(window.mean(0) for window in windows), state]), atol=1e-3
    )


def test_request_without_transcript_runs_only_the_encoder(backbone, monkeypatch):
    request = DecodeRequest(SHORT_AUDIO, return_features=True)
    encoder_only = replace(request, transcribe=False)
    _, empty, full = decode_greedy(backbone, [encoder_only, DecodeRequest(LONG_AUDIO, transcribe=False), request])
    assert (empty, empty.features) == (Hypothesis(), None)
    for name in ("init_cache", "forward_decoder"):
        monkeypatch.setattr(backbone, name, None)
    (hypothesis,) = decode_greedy(backbone, [encoder_only])
    assert hypothesis == Hypothesis()
    np.testing.assert_allclose(hypothesis.features, full.features[: len(full.features) * 2 // 3], atol=1e-5)


def test_request_without_markers_saves_a_pass_and_keeps_its_tokens(backbone, monkeypatch):
    forward_decoder = mock.Mock(wraps=backbone.forward_decoder)
    monkeypatch.setattr(backbone, "forward_decoder", forward_decoder)
    (expected,) = decode_greedy(backbone, [DecodeRequest(SHORT_AUDIO)])
    pass_count = forward_decoder.call_count
    (actual,) = decode_greedy(backbone, [DecodeRequest(SHORT_AUDIO, return_markers=False)])
    assert actual == replace(expected, p_end=0, p_eager=0) != expected
    assert forward_decoder.call_count - pass_count == pass_count - 1


def test_repetition_that_exhausts_the_budget_is_truncated(backbone):
    (token,) = backbone.tokenize_plain(" red")
    backbone.suppressed_token_mask[token] = 1e4
    (hypothesis,) = decode_greedy(backbone, [DecodeRequest(LONG_AUDIO)])
    assert hypothesis.text == "red red red"


def test_longest_context_and_segment_fit_in_the_whisper_decoder(random_models):
    backbone = load_backbone(str(random_models["whisper"]), CPU)
    backbone.suppressed_token_mask[backbone.stop_id] = -torch.inf
    context, audio = " ".join(["red"] * backbone.max_context_tokens), np.tile(LONG_AUDIO, 3)[: 28 * SAMPLE_RATE]
    (hypothesis,) = decode_greedy(backbone, [DecodeRequest(audio, context, tokens_per_second=50)])
    assert hypothesis.tokens


def test_cancellation_during_any_layer_stops_before_the_next_layer(backbone):
    engine, cancellation, layer_calls = TorchEngine(backbone), threading.Event(), []
    requests = [DecodeRequest(SHORT_AUDIO, tokens_per_second=0.1)]
    cancel_at = None

    def record_layer(*_):
        layer_calls.append(None)
        if len(layer_calls) == cancel_at:
            cancellation.set()

    for name, module in backbone.model.named_modules():
        if name.endswith("self_attn.q_proj"):
            module.register_forward_hook(record_layer)
    expected = engine.decode(requests, cancellation)
    for cancel_at in range(1, 7):
        layer_calls.clear()
        cancellation.clear()
        with pytest.raises(DecodeCancelledError):
            engine.decode(requests, cancellation)
        assert len(layer_calls) == cancel_at
    assert engine.decode(requests) == expected
