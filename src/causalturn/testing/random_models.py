"""Checkpoints of the real architectures with random weights, for tests and benchmarks that have no download."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from tokenizers import ByteLevelBPETokenizer
from transformers import (
    Qwen2Tokenizer,
    Qwen3ASRConfig,
    Qwen3ASRFeatureExtractor,
    Qwen3ASRForConditionalGeneration,
    Qwen3ASRProcessor,
    WhisperConfig,
    WhisperFeatureExtractor,
    WhisperForConditionalGeneration,
    WhisperProcessor,
    WhisperTokenizer,
)

type ModelShape = dict[str, dict[str, Any]]
QWEN_600M: ModelShape = {
    "audio_config": {
        "d_model": 896,
        "encoder_layers": 18,
        "encoder_attention_heads": 14,
        "encoder_ffn_dim": 3584,
        "output_dim": 1024,
    },
    "text_config": {
        "hidden_size": 1024,
        "num_hidden_layers": 28,
        "num_attention_heads": 16,
        "num_key_value_heads": 8,
        "head_dim": 128,
        "intermediate_size": 3072,
        "vocab_size": 151_936,
    },
}
_CHAT_TEMPLATE = (
    "{% if messages[0].role != 'system' %}<|im_start|>system\n<|im_end|>\n{% endif %}"
    "{% for message in messages %}<|im_start|>{{ message.role + '\n' }}{% for part in message.content %}"
    "{{ part.text if part.type == 'text' else '<|audio_start|><|audio_pad|><|audio_end|>' }}"
    "{% endfor %}<|im_end|>\n{% endfor %}"
)


def _train_vocabulary(texts: Iterable[str]) -> dict[str, Any]:
    """Return a byte-level BPE vocabulary in which each word of `texts` is one token."""
    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(texts, vocab_size=30_000, min_frequency=1, show_progress=False)
    model = json.loads(tokenizer.to_str())["model"]
    return {"vocab": model["vocab"], "merges": [tuple(pair) for pair in model["merges"]]}


def write_random_qwen(directory: Path, shape: ModelShape, texts: Iterable[str]) -> Path:
    """Write a Qwen3-ASR checkpoint of `shape` to `directory`. Each word of `texts` is one token."""
    audio_tokens = {
        "audio_token": "<|audio_pad|>",
        "audio_bos_token": "<|audio_start|>",
        "audio_eos_token": "<|audio_end|>",
    }
    vocabulary = _train_vocabulary([*texts, "system\nuser\nassistant\nlanguage English"])
    tokenizer = Qwen2Tokenizer(**vocabulary, extra_special_tokens=audio_tokens)
    tokenizer.add_tokens(["<|im_start|>", "<|im_end|>"], special_tokens=True)
    tokenizer.add_tokens(["<asr_text>"])
    stop_id = tokenizer.convert_tokens_to_ids("<|im_end|>")
    config = Qwen3ASRConfig(
        audio_config=dict(shape["audio_config"]),
        text_config={**shape["text_config"], "tie_word_embeddings": True},
        audio_token_id=tokenizer.convert_tokens_to_ids(audio_tokens["audio_token"]),
        eos_token_id=stop_id,
        pad_token_id=stop_id,
        initializer_range=shape["audio_config"].get("initializer_range", 0.02),
    )
    torch.manual_seed(0)
    Qwen3ASRForConditionalGeneration(config).bfloat16().save_pretrained(directory)
    Qwen3ASRProcessor(Qwen3ASRFeatureExtractor(), tokenizer, _CHAT_TEMPLATE).save_pretrained(directory)
    return directory


def write_random_whisper(directory: Path, texts: Iterable[str], width: int = 64, layers: int = 2) -> Path:
    """Write a Whisper checkpoint to `directory`. Each word of `texts` is one token."""
    tokenizer = WhisperTokenizer(**_train_vocabulary(texts))
    control_names = ("startoftranscript", "en", "es", "transcribe", "startofprev", "notimestamps")
    tokenizer.add_tokens([f"<|{name}|>" for name in control_names], special_tokens=True)
    sizes = {"layers": layers, "attention_heads": 4, "ffn_dim": 2 * width}
    config = WhisperConfig(
        vocab_size=len(tokenizer),
        d_model=width,
        init_std=0.1,
        decoder_start_token_id=tokenizer.convert_tokens_to_ids("<|startoftranscript|>"),
        begin_suppress_tokens=None,
        **{f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()},
        **dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), tokenizer.eos_token_id),
    )
    torch.manual_seed(0)
    WhisperForConditionalGeneration(config).save_pretrained(directory)
    WhisperProcessor(WhisperFeatureExtractor(), tokenizer).save_pretrained(directory)
    return directory
