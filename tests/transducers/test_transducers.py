import json
from copy import deepcopy

import numpy as np
import pytest
import torch

from causalturn.core.samples import SAMPLE_RATE
from causalturn.core.state_policy import STATE_NAMES
from causalturn.transducers.base import TransducerState
from causalturn.transducers.conversation import transcribe_turns
from causalturn.transducers.loading import load_transducer
from causalturn.transducers.nemotron import Nemotron
from recipes.state.train_small import compute_transducer_loss
from tests.support.transducers import AUDIO, write_nemo, write_nemotron

TURNS = [(0.5, 3.5), (5, 5.7), (8, 11)]


@pytest.fixture(scope="module", params=["transformers", "nemo"])
def model_path(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("rnnt")
    return str(write_nemotron(directory) if request.param == "transformers" else write_nemo(directory / "small.nemo"))


@pytest.fixture(scope="module")
def model(model_path):
    return load_transducer(model_path, 160)


@torch.inference_mode()
def decode_offline(transducer, frame_count):
    """Return the first `frame_count` frames of the library's offline encoder, and its greedy search over them."""
    mel, model = transducer.compute_mel(AUDIO)[None], transducer.model
    if isinstance(transducer, Nemotron):
        look_ahead = {"num_lookahead_tokens": transducer.chunk_frames - 1}
        encoded = model.get_audio_features(mel, **look_ahead).pooler_output[0, :frame_count]
        mel = mel[:, : 8 * frame_count - 7]
        mask = torch.ones(mel.shape[:2], dtype=torch.long, device=mel.device)
        output = model.generate(mel, attention_mask=mask, decoder_start_token_id=transducer.blank_id, **look_ahead)
        return encoded, [token for token in output.sequences[0].tolist() if token != transducer.blank_id]
    encoded, _ = model.encoder(audio_signal=mel.transpose(1, 2), length=torch.tensor([mel.shape[1]]))
    encoded = encoded[..., :frame_count]
    (hypothesis,) = model.decoding.rnnt_decoder_predictions_tensor(encoded, torch.tensor([frame_count]))
    return model.joint.project_encoder(encoded[0].T), torch.as_tensor(hypothesis.y_sequence).tolist()


@pytest.mark.parametrize("look_ahead_ms", [80, 160, 240, 560])
def test_chunked_decoding_equals_offline_decoding(model_path, look_ahead_ms, monkeypatch):
    model, chunks = load_transducer(model_path, look_ahead_ms), []
    decode_greedy = model.decode_greedy
    monkeypatch.setattr(
        model, "decode_greedy", lambda state, chunk: chunks.append(chunk) or decode_greedy(state, chunk)
    )
    state, tokens = TransducerState(), []
    for packet in np.array_split(AUDIO, 160):
        state, new_tokens = model.hear(state, packet)
        tokens += new_tokens
    assert {len(chunk) for chunk in chunks} == {look_ahead_ms // 80}
    expected_frames, expected_tokens = decode_offline(model, sum(map(len, chunks)))
    torch.testing.assert_close(torch.cat(chunks), expected_frames, atol=2e-3, rtol=1e-3)
    assert len(set(tokens)) > 1
    assert tokens == expected_tokens[: len(tokens)] == model.hear(TransducerState(), AUDIO)[1]


def collect_tensors(value):
    if isinstance(value, torch.Tensor | np.ndarray):
        return [torch.as_tensor(value)]
    if not isinstance(value, list | tuple):
        value = (value if isinstance(value, dict) else getattr(value, "__dict__", {})).values()
    return [tensor for child in value for tensor in collect_tensors(child)]


def test_restored_state_equals_an_uninterrupted_stream(model):
    saved_state, _ = model.hear(TransducerState(), AUDIO[: 7 * SAMPLE_RATE])
    expected_state, expected_tokens = model.hear(deepcopy(saved_state), AUDIO[7 * SAMPLE_RATE :])
    model.hear(saved_state, AUDIO[::-1].copy())
    state, tokens = model.hear(saved_state, AUDIO[7 * SAMPLE_RATE :])
    assert tokens == expected_tokens
    torch.testing.assert_close(collect_tensors(state), collect_tensors(expected_state), atol=0, rtol=0)
    assert (state.last_token, state.token_count) == (tokens[-1], saved_state.token_count + len(tokens))
    assert 0 < model.hear(state, AUDIO)[0].size < 10 * saved_state.size


def test_each_policy_starts_a_turn_from_the_specified_state(model):
    def transcribe(turns, policy, k=0):
        return transcribe_turns(model, AUDIO, turns, policy, k)

    fresh, continuous, carry, rollback = (transcribe(TURNS, policy) for policy in STATE_NAMES)
    assert fresh == [transcribe([turn], "fresh")[0] for turn in TURNS]
    assert rollback == carry
    assert len({str(fresh), str(carry), str(continuous)}) == 3
    first_length, short_length, _ = map(len, carry)
    assert first_length > short_length
    assert transcribe(TURNS, "rollback", short_length) == carry
    assert transcribe(TURNS, "rollback", short_length + 1)[2] == transcribe(TURNS[::2], "carry")[1] != carry[2]
    assert transcribe(TURNS[1:], "rollback", len(fresh[1]) + 1)[1] == fresh[2]


def test_policies_are_detectors_with_equal_end_times(cli, config, model_path, trained, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "causalturn.audio.vad.compute_speech_probabilities",
        lambda audio: 20 * audio[: len(audio) // 512 * 512].reshape(-1, 512).std(axis=1),
    )
    overrides = (
        f"eval.transducers={{rnnt: {model_path}}}",
        "eval.sets={tones: {dev: [{path: dev.jsonl, count: 2}], test: [{path: test.jsonl, count: 3}]}}",
        "eval.detectors=[]",
        "eval.keep_policy=true",
        "eval.states=[carry, rollback]",
    )
    cli("eval", config, *overrides, "--adapter", trained / "adapter", "--out", tmp_path)
    rows = json.loads((tmp_path / "metrics.json").read_text())["sets"]["tones"]["rows"]
    names = ["causalturn", "causalturn, carry", "causalturn, rollback", *(f"rnnt, {state}" for state in STATE_NAMES)]
    assert [row["system"] for row in rows] == names
    assert all(row["counts"]["first_words"] == 3 and row["wer"] is not None for row in rows)
    assert len({(row["mean_delay"], row["cutoff_rate"]) for row in rows[3:]}) == 1


def test_transducer_loss_sums_over_all_alignments():
    log_probabilities = torch.randn(1, 2, 2, 3, generator=torch.Generator().manual_seed(0)).log_softmax(dim=3)
    lattice = log_probabilities[0]
    paths = torch.stack((lattice[0, 0, 1] + lattice[0, 1, 2], lattice[0, 0, 2] + lattice[1, 0, 1])) + lattice[1, 1, 2]
    loss = compute_transducer_loss(log_probabilities, torch.tensor([[1]]), torch.tensor([2]), torch.tensor([1]), 2)
    torch.testing.assert_close(loss[0], -paths.logsumexp(dim=0))
