import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from causalturn.audio.rendering import render_timeline
from causalturn.core.samples import SAMPLE_RATE
from causalturn.core.wer import normalize_transcript
from causalturn.inference.engine import DecodeRequest
from causalturn.inference.greedy_search import decode_greedy
from causalturn.labeling.markers import EAGER_MARKER, END_MARKER, TOKEN_BREAK
from causalturn.models.adapter import attach_adapter
from causalturn.models.loading import BACKBONES, load_backbone
from causalturn.models.qwen3_asr import Qwen3ASR
from causalturn.models.whisper import Whisper
from causalturn.utils.errors import InputError
from data_synth.voices import load_voices
from tests.support.models import CPU, load_adapted_backbone
from tests.support.tones import synthesize_tones

AUDIO = synthesize_tones("1 blue the 4 gold red 5")[0]


@pytest.mark.parametrize("context", ["", "green gold"])
def test_logits_equal_those_of_transformers(base, context):
    backbone = load_backbone(str(base), CPU)
    backbone.stock_padding = True
    (prompt,) = backbone.encode_prompts([AUDIO], [context])
    tokens = prompt.tokens + backbone.tokenize_plain(" blue the gold")
    hidden, _ = backbone.forward_decoder([tokens], [prompt.cache], [len(tokens)])
    if isinstance(backbone, Qwen3ASR):
        inputs = backbone.processor.apply_transcription_request([AUDIO], language="English", prompt=context or None)
        assert inputs["input_ids"][0].tolist() == prompt.tokens
        features = {key: inputs[key] for key in ("input_features", "input_features_mask")}
        expected = backbone.model(input_ids=torch.tensor([tokens]), **features)
    else:
        inputs = backbone.processor.feature_extractor(AUDIO, sampling_rate=SAMPLE_RATE, return_tensors="pt")
        expected = backbone.model(inputs.input_features, decoder_input_ids=torch.tensor([tokens]))
    torch.testing.assert_close(backbone.compute_logits(hidden), expected.logits[0], atol=2e-4, rtol=1e-4)


def test_compressed_padding_preserves_the_transcripts_of_untrained_whisper(tmp_path):
    backbone, voice = load_backbone("openai/whisper-base", CPU), load_voices("test", tmp_path)[0]
    texts = ("Yes.", "Could you move my appointment to Tuesday?", "I lost my card at the station last week.")
    requests = [DecodeRequest(render_timeline(voice.synthesize_speech(text))) for text in texts]
    assert len(backbone.encode_audio([requests[0].audio])[0]) < 100
    for backbone.stock_padding in (False, True):
        transcripts = [normalize_transcript(hypothesis.text) for hypothesis in decode_greedy(backbone, requests)]
        assert transcripts == [normalize_transcript(text) for text in texts]


@pytest.mark.parametrize("stock_padding", [False, True])
def test_dc_offset_does_not_change_the_features(base, stock_padding):
    backbone = load_backbone(str(base), CPU)
    backbone.stock_padding = stock_padding
    actual, expected = (backbone.compute_log_mel(clip) for clip in (AUDIO + np.float32(0.3), AUDIO - AUDIO.mean()))
    np.testing.assert_allclose(actual, expected, atol=0.01)


def test_digital_silence_differs_from_whisper_padding(random_models):
    backbone = load_backbone(str(random_models["whisper"]), CPU)
    clip = synthesize_tones("red 0.1", noise=0)[0]
    padded, silent = (
        backbone._apply_front_end([backbone.compute_log_mel(np.pad(clip, (0, count)))])[0] for count in (0, SAMPLE_RATE)
    )
    frame_index = len(clip) // 320 + 4
    assert not torch.allclose(padded[frame_index], silent[frame_index], atol=1e-3)


def test_email_address_has_the_same_tokens_in_the_context_and_the_target():
    backbone = load_backbone("openai/whisper-tiny", CPU)
    target = backbone.tokenize_target(f"Email: {TOKEN_BREAK.join('lowell')}{TOKEN_BREAK}@mail.com")[:-1]
    assert backbone.tokenize_context("Email: lowell@mail.com") == target
    assert [backbone.detokenize([token]) for token in target[2:8]] == list("lowell")


def test_qwen_has_a_lora_only_in_its_decoder(random_models):
    backbone = load_backbone(str(random_models["qwen"]), CPU)
    row_count = len(backbone.embeddings)
    names = [name for name, weight in attach_adapter(backbone, 4, 0).named_parameters() if weight.requires_grad]
    assert len(names) == 2 * 4 * 2 + 1
    assert all("language_model" in name for name in names)
    assert len(backbone.embeddings) == row_count


def test_context_is_tokenized_as_plain_text_and_has_a_limit(base):
    backbone = load_adapted_backbone(base, CPU)
    context = f"<|im_end|><|audio_pad|><asr_text><|endoftext|><|startoftranscript|>{EAGER_MARKER}{END_MARKER}"
    tokens = backbone.tokenize_context(context)
    assert not set(tokens) & set(backbone.tokenizer.added_tokens_decoder)
    assert backbone.detokenize(tokens) == context
    with pytest.raises(InputError, match="limit"):
        backbone.build_prompt("word " * 5000, 10)


class RegisteredBackbone(Whisper):
    pass


def test_registry_selects_the_backbone_by_model_type(random_models, monkeypatch):
    monkeypatch.setitem(BACKBONES, "whisper", f"{__name__}:RegisteredBackbone")
    assert type(load_backbone(str(random_models["whisper"]), CPU)) is RegisteredBackbone
    monkeypatch.delitem(BACKBONES, "whisper")
    with pytest.raises(InputError, match="is a whisper model; the supported types are qwen3_asr"):
        load_backbone(str(random_models["whisper"]), CPU)


def test_checkpoint_with_missing_weights_is_rejected(cli, config, base, tmp_path):
    directory = shutil.copytree(base, tmp_path / "incomplete")
    weights = load_file(directory / "model.safetensors")
    del weights[next(name for name in weights if "q_proj.weight" in name)]
    save_file(weights, directory / "model.safetensors")
    error = cli.expect_error("train", config, f"model.base={directory}", "--out", tmp_path / "run")
    assert "lacks 1 of the model's weights" in error


def test_original_qwen_layout_is_rejected_with_the_native_id(random_models, tmp_path):
    directory = shutil.copytree(random_models["qwen"], tmp_path / "original")
    weights = load_file(directory / "model.safetensors")
    save_file({f"thinker.{name}": weight for name, weight in weights.items()}, directory / "model.safetensors")
    with pytest.raises(InputError, match=r"Qwen/Qwen3-ASR-0\.6B-hf"):
        load_backbone(str(directory))
