"""Small RNN-Ts of the real architectures with random weights, for training and for tests."""

from collections.abc import Sequence
from pathlib import Path

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import (
    NemotronAsrStreamingConfig,
    NemotronAsrStreamingFeatureExtractor,
    NemotronAsrStreamingForRNNT,
    PreTrainedTokenizerFast,
)


def write_random_nemotron(directory: Path, words: Sequence[str], width: int, layers: int, scale: float = 0.02) -> Path:
    """Write a Nemotron checkpoint. Each of `words` is one token, and `scale` is the weights' standard deviation."""
    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, unk_token=words[0]))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    encoder_config = {
        "hidden_size": width,
        "num_hidden_layers": layers,
        "num_attention_heads": 4,
        "intermediate_size": 4 * width,
        "subsampling_conv_channels": width // 4,
        "scale_input": False,
        **dict.fromkeys(("layerdrop", "attention_dropout", "activation_dropout"), 0.0),
        "initializer_range": scale,
    }
    config = NemotronAsrStreamingConfig(
        encoder_config=encoder_config,
        vocab_size=len(words) + 1,
        blank_token_id=len(words),
        decoder_hidden_size=width,
        num_decoder_layers=1,
    )
    torch.manual_seed(0)
    NemotronAsrStreamingForRNNT(config).save_pretrained(directory)
    NemotronAsrStreamingFeatureExtractor().save_pretrained(directory)
    PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(directory)
    return directory
