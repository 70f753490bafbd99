"""Attention over concatenated sequences of different lengths, so that no other layer computes on padding."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from causalturn.models.padded_attention import compute_padded_attention

_HAS_AMX = torch.cpu.get_capabilities().get("amx_bf16")


def split_heads(packed: Tensor, row_lengths: Sequence[int], head_size: int) -> Sequence[Tensor]:
    """Split `packed` of shape (tokens, ...) into one (1, heads, length, head size) view per row."""
    return packed.reshape(1, len(packed), -1, head_size).transpose(1, 2).split(list(row_lengths), dim=2)


def compute_attention(
    queries: Sequence[Tensor], keys: Sequence[Tensor], values: Sequence[Tensor], biases: Sequence[Tensor] | None = None
) -> Tensor:
    """Compute attention within each row.

    Args:
        queries: One (1, heads, query length, head size) tensor per row.
        keys: One (1, key-value heads, key length, head size) tensor per row.
        values: As `keys`.
        biases: One (1, key length) score bias per row, for bidirectional attention. If None, attention is causal, and
            the queries are the last positions of the keys.

    Returns:
        The concatenated outputs, of shape (tokens, heads * head size).
    """
    if queries[0].is_cuda:
        return compute_padded_attention(queries, keys, values, biases)
    outputs, is_causal = [], biases is None
    for index, (query, key, value) in enumerate(zip(queries, keys, values, strict=True)):
        query_length, key_length = query.shape[2], key.shape[2]
        mask = None if biases is None else biases[index]
        if is_causal and 1 < query_length < key_length:
            mask = query.new_ones(query_length, key_length, dtype=torch.bool).tril(key_length - query_length)
        if biases is not None and query.dtype == torch.bfloat16 and not _HAS_AMX:
            output = _compute_unfused_attention(query, key, value, biases[index])
        else:
            output = scaled_dot_product_attention(
                query,
                key,
                value,
                mask,
                is_causal=is_causal and query_length == key_length,
                enable_gqa=query.shape[1] != key.shape[1],
            )
        outputs.append(output.transpose(1, 2))
    return torch.cat(outputs, dim=1).flatten(2)[0]


def _compute_unfused_attention(query: Tensor, key: Tensor, value: Tensor, bias: Tensor) -> Tensor:
    """Without AMX, this is two to three times faster in bf16 than the fused CPU kernel."""
    scores = (query * query.shape[-1] ** -0.5) @ key.mT
    return scores.add_(bias).softmax(dim=-1) @ value


def project_qkv(attention: Any, hidden: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Apply the query, key and value projections of the `attention` module to `hidden`."""
    return attention.q_proj(hidden), attention.k_proj(hidden), attention.v_proj(hidden)


def apply_feed_forward(layer: Any, hidden: Tensor) -> Tensor:
    """Apply the pre-norm feed-forward block of a Whisper-style `layer`, without the residual."""
    return layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(hidden))))


def apply_encoder_layers(
    layers: Sequence[Any], hidden: Tensor, biases: Sequence[Tensor], check_cancellation: Callable[[], None]
) -> Tensor:
    """Apply Whisper-style encoder layers, which Qwen3-ASR also uses.

    Args:
        layers: The layers, in order.
        hidden: (frames, width): the concatenated rows.
        biases: One (1, length) attention bias per row.
        check_cancellation: Called before each layer.
    """
    row_lengths = [bias.shape[1] for bias in biases]
    for layer in layers:
        check_cancellation()
        queries, keys, values = (
            split_heads(projection, row_lengths, layer.self_attn.head_dim)
            for projection in project_qkv(layer.self_attn, layer.self_attn_layer_norm(hidden))
        )
        hidden = hidden + layer.self_attn.out_proj(compute_attention(queries, keys, values, biases))
        hidden = hidden + apply_feed_forward(layer, hidden)
    return hidden
