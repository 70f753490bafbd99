"""Qwen3-ASR with fused projections and static shapes, for `torch.compile` and CUDA graphs."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeGuard

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear, pad, rms_norm, silu

from causalturn.models.attention import apply_feed_forward
from causalturn.models.backbone import Backbone
from causalturn.models.compat import compile_with_dynamic_rows
from causalturn.models.cuda_graph import GraphRunner, select_bucket
from causalturn.models.device import has_native_bf16, to_device
from causalturn.models.qwen3_asr import Qwen3ASR, apply_rms_norm, rotate_heads
from causalturn.models.search_model import CancellationCheck, LogMel, ignore_cancellation
from causalturn.models.tiled_attention import build_tiles, compute_tiled_attention
from causalturn.utils.batching import batch_by_duration

_CHUNK_BUCKETS = (2, 4, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256)

#: (layer index, query, keys and values) -> (tokens, heads * head size). The query has shape (tokens, heads, head
#: size), and the last argument has the key heads followed by the value heads.
type AttentionFunction = Callable[[int, Tensor, Tensor], Tensor]


class LayerWeights(NamedTuple):
    """The frozen weights of one decoder layer."""

    attention_norm: Tensor
    #: The query, key and value projections, concatenated along the outputs.
    qkv: Tensor
    #: (all heads, head size): the norm weights of the query heads and the key heads, then ones for the value heads.
    head_norms: Tensor
    output: Tensor
    mlp_norm: Tensor
    gate_up: Tensor
    down: Tensor


class LayerLora(NamedTuple):
    """The LoRA weights of one decoder layer. The B matrices include the scaling."""

    #: (3 * rank, width).
    qkv_a: Tensor
    #: (qkv outputs, 3 * rank), block diagonal.
    qkv_b: Tensor
    output_a: Tensor
    output_b: Tensor


def supports_cuda_graphs(backbone: Backbone) -> TypeGuard[Qwen3ASR]:
    """Return whether `backbone` is Qwen3-ASR on a CUDA device with native bf16."""
    return isinstance(backbone, Qwen3ASR) and backbone.device.type == "cuda" and has_native_bf16(backbone.device)


def fuse_weights(weights: Sequence[Tensor]) -> Tensor:
    """Concatenate `weights` along dimension 0, and make each of them a view of the result."""
    fused = torch.cat([weight.detach() for weight in weights])
    for weight, view in zip(weights, fused.split([len(weight) for weight in weights]), strict=True):
        weight.data = view
    return fused


def get_qkv_projections(layer: Any) -> tuple[Any, Any, Any]:
    """Return the query, key and value modules of an encoder or decoder `layer`."""
    return layer.self_attn.q_proj, layer.self_attn.k_proj, layer.self_attn.v_proj


def _project_heads(
    hidden: Tensor,
    cos: Tensor,
    signed_sin: Tensor,
    weights: LayerWeights,
    lora: LayerLora | None,
    rotated_head_count: int,
    epsilon: float,
) -> Tensor:
    """The part of a layer before attention. Returns (tokens, all heads, head size)."""
    normalized = rms_norm(hidden, hidden.shape[1:], weights.attention_norm, epsilon)
    heads = linear(normalized, weights.qkv)
    if lora is not None:
        heads = heads + linear(linear(normalized, lora.qkv_a), lora.qkv_b)
    heads = heads.unflatten(1, weights.head_norms.shape).float()
    # Every head goes through the same expression, with the norm's scale applied last, so that it is one kernel.
    scales = torch.rsqrt(heads.square().mean(dim=2, keepdim=True) + epsilon)
    rotated = rotate_heads(heads * weights.head_norms, cos, signed_sin) * scales
    is_rotated = torch.arange(heads.shape[1], device=heads.device)[:, None] < rotated_head_count
    return torch.where(is_rotated, rotated, heads).to(hidden.dtype)


def _finish_layer(
    hidden: Tensor, attended: Tensor, weights: LayerWeights, lora: LayerLora | None, epsilon: float
) -> Tensor:
    """The part of a layer after attention. Returns (tokens, width)."""
    hidden = hidden + linear(attended, weights.output)
    if lora is not None:
        hidden = hidden + linear(linear(attended, lora.output_a), lora.output_b)
    gate, up = linear(rms_norm(hidden, hidden.shape[1:], weights.mlp_norm, epsilon), weights.gate_up).chunk(2, dim=1)
    return hidden + linear(silu(gate) * up, weights.down)


@cache
def _compile_layer_functions() -> tuple[Callable[..., Tensor], Callable[..., Tensor]]:
    """Every layer and every token count reuses these two functions, which keeps compilation short."""
    return compile_with_dynamic_rows(_project_heads, 3), compile_with_dynamic_rows(_finish_layer, 2)


class FusedDecoder:
    """The decoder of `backbone`, which shares its weights. If `use_compiler`, the layers are compiled."""

    def __init__(self, backbone: Qwen3ASR, use_compiler: bool):
        config = backbone.model.config.text_config
        self._backbone = backbone
        self.head_count: int = config.num_attention_heads
        self.key_head_count: int = config.num_key_value_heads
        self.head_size: int = backbone.decoder.layers[0].self_attn.head_dim
        self._epsilon: float = config.rms_norm_eps
        self.layers = [self._fuse_layer(layer) for layer in backbone.decoder.layers]
        self._layer_functions = _compile_layer_functions() if use_compiler else (_project_heads, _finish_layer)

    def _fuse_layer(self, layer: Any) -> LayerWeights:
        query_norm, key_norm = layer.self_attn.q_norm.weight, layer.self_attn.k_norm.weight
        head_norms = [query_norm] * self.head_count + [key_norm] * self.key_head_count
        return LayerWeights(
            attention_norm=layer.input_layernorm.weight.detach(),
            qkv=fuse_weights([projection.weight for projection in get_qkv_projections(layer)]),
            head_norms=torch.stack(head_norms + [torch.ones_like(key_norm)] * self.key_head_count),
            output=layer.self_attn.o_proj.weight.detach(),
            mlp_norm=layer.post_attention_layernorm.weight.detach(),
            gate_up=fuse_weights([layer.mlp.gate_proj.weight, layer.mlp.up_proj.weight]),
            down=layer.mlp.down_proj.weight.detach(),
        )

    def forward(
        self, hidden: Tensor, positions: Tensor, attend: AttentionFunction, loras: Sequence[LayerLora] | None = None
    ) -> Tensor:
        """Map the embeddings `hidden` (tokens, width) at `positions` (tokens,) to the final hidden states."""
        project_heads, finish_layer = self._layer_functions
        cos, signed_sin = self._backbone.compute_rotary_tables(positions, torch.float32)
        rotated_head_count = self.head_count + self.key_head_count
        for index, weights in enumerate(self.layers):
            lora = loras[index] if loras else None
            heads = project_heads(hidden, cos, signed_sin, weights, lora, rotated_head_count, self._epsilon)
            attended = attend(index, *heads.split([self.head_count, 2 * self.key_head_count], dim=1))
            hidden = finish_layer(hidden, attended, weights, lora, self._epsilon)
        return apply_rms_norm(self._backbone.decoder.norm, hidden)


class FusedEncoder:
    """The audio encoder of `backbone`, with one CUDA graph per bucket of chunk counts."""

    def __init__(self, backbone: Qwen3ASR):
        self._backbone = backbone
        self._runner = GraphRunner(backbone.device)
        self._qkv_parameters = [
            [
                fuse_weights([getattr(module, name) for module in get_qkv_projections(layer)])
                for name in ("weight", "bias")
            ]
            for layer in backbone.encoder.layers
        ]

    def encode_features(self, features: Sequence[LogMel]) -> Sequence[Tensor]:
        """Compute `Qwen3ASR.encode_frozen`."""
        chunks = to_device(self._backbone.split_chunks(features), self._backbone.device)
        return self.encode_chunks(chunks.to(self._backbone.dtype), [len(clip) for clip in features])

    @torch.no_grad()
    def encode_chunks(
        self,
        chunks: Tensor,
        feature_lengths: Sequence[int],
        check_cancellation: CancellationCheck = ignore_cancellation,
    ) -> Sequence[Tensor]:
        """Return one (frames, width) output per clip.

        Args:
            chunks: (chunks, chunk length, bins): the features of all clips, each padded with zeros to whole chunks.
            feature_lengths: The number of log-mel frames of each clip.
            check_cancellation: Called before each graph replay.
        """
        backbone, outputs, start = self._backbone, [], 0
        block_lengths = [
            min(backbone.block_length, length - offset)
            for length in feature_lengths
            for offset in range(0, length, backbone.block_length)
        ]
        for lengths in batch_by_duration(block_lengths, backbone.count_chunks, _CHUNK_BUCKETS[-1]):
            check_cancellation()
            chunk_offsets = np.cumsum([0, *map(backbone.count_chunks, lengths)])
            chunk_count = int(chunk_offsets[-1])
            bucket = select_bucket(_CHUNK_BUCKETS, chunk_count)
            frame_starts = chunk_offsets[:-1] * backbone.count_output_frames(backbone.chunk_length)
            frame_counts = [backbone.count_output_frames(length) for length in lengths]
            # A chunk has fewer frames than a tile, so there are at most as many tiles as chunks.
            tiles = build_tiles(frame_starts, frame_counts, frame_starts, frame_counts, False, bucket)
            padded = pad(chunks[start : start + chunk_count], (0, 0, 0, 0, 0, bucket - chunk_count))
            hidden = self._runner.run(self._forward, padded, tiles)
            outputs.append(hidden.index_select(0, to_device(backbone.get_valid_frame_indices(lengths), hidden.device)))
            start += chunk_count
        return torch.cat(outputs).split([backbone.count_output_frames(length) for length in feature_lengths])

    def capture_graphs(self) -> None:
        """Capture the graph of every bucket."""
        backbone = self._backbone
        for bucket in reversed(_CHUNK_BUCKETS):  # the largest first, so that the others reuse its memory
            shape = (bucket, backbone.chunk_length, backbone.processor.feature_extractor.feature_size)
            self.encode_chunks(backbone.embeddings.new_zeros(shape), [bucket * backbone.chunk_length])

    def _forward(self, chunks: Tensor, tiles: Tensor) -> Tensor:
        backbone = self._backbone
        hidden = backbone.convolve_chunks(chunks)
        slot_table = torch.arange(len(hidden), device=hidden.device)
        for layer, (weight, bias) in zip(backbone.encoder.layers, self._qkv_parameters, strict=True):
            heads = linear(layer.self_attn_layer_norm(hidden), weight, bias)
            query, key, value = heads.unflatten(1, (3, -1, layer.self_attn.head_dim)).unbind(1)
            attended = compute_tiled_attention(query, key, value, slot_table, tiles, is_causal=False)
            hidden = hidden + layer.self_attn.out_proj(attended)
            hidden = hidden + apply_feed_forward(layer, hidden)
        return backbone.project_audio(hidden)
