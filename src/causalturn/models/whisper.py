"""Whisper in PyTorch, run on the real length of its input with the compressed padding of `whisper_inputs`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import gelu, linear, pad
from transformers import WhisperForConditionalGeneration

from causalturn.core.samples import Samples
from causalturn.models.attention import (
    apply_encoder_layers,
    apply_feed_forward,
    compute_attention,
    project_qkv,
    split_heads,
)
from causalturn.models.backbone import Backbone
from causalturn.models.device import to_device
from causalturn.models.kv_cache import DecoderPass, KVCache
from causalturn.models.search_model import CancellationCheck, LogMel, ignore_cancellation
from causalturn.models.whisper_inputs import (
    FRAME_RATE,
    WINDOW_SAMPLES,
    LogMelExtractor,
    WhisperTokenizer,
    append_padding,
    build_attention_bias,
    compress_padding,
    get_window_indices,
)


class Whisper(Backbone, WhisperTokenizer):
    model_class = WhisperForConditionalGeneration
    frame_rate = FRAME_RATE

    @property
    def is_multilingual(self) -> bool:
        return getattr(self.model.generation_config, "is_multilingual", True)

    @cached_property
    def alignment_heads(self) -> list[tuple[int, int]]:
        """The (layer, head) of the cross-attention that follows the audio's time: by default, the upper half."""
        config = self.model.config
        layers = range(config.decoder_layers // 2, config.decoder_layers)
        default = [(layer, head) for layer in layers for head in range(config.decoder_attention_heads)]
        # A distilled checkpoint can inherit the heads of layers that it does not have.
        heads = getattr(self.model.generation_config, "alignment_heads", None) or ()
        return [(layer, head) for layer, head in heads if layer < config.decoder_layers] or default

    @property
    def max_tokens(self) -> int:
        return self.model.config.max_target_positions

    @property
    def lora_targets(self) -> str:
        indices = "|".join(map(str, range(self._frozen_layer_count, self.model.config.encoder_layers))) or "none"
        return rf"model\.((decoder|encoder\.layers\.({indices}))\..*(q|k|v|out)_proj|decoder.*\.fc[12])"

    @property
    def _frozen_layer_count(self) -> int:
        return round((1 - self.adapted_encoder_fraction) * self.model.config.encoder_layers)

    @cached_property
    def _head_size(self) -> int:
        return self.model.config.d_model // self.model.config.decoder_attention_heads

    @cached_property
    def _extractor(self) -> LogMelExtractor:
        return LogMelExtractor(self.processor.feature_extractor.mel_filters)

    def compute_log_mel(self, clip: Samples) -> LogMel:
        return self._extractor.compute_log_mel(clip, WINDOW_SAMPLES if self.stock_padding else 0)

    @torch.no_grad()
    def encode_frozen(
        self, features: Sequence[LogMel], check_cancellation: CancellationCheck = ignore_cancellation
    ) -> Sequence[Tensor]:
        hidden, lengths = self._apply_front_end(features)
        layers = self.model.model.encoder.layers[: self._frozen_layer_count]
        biases = [self.get_attention_bias(length) for length in lengths]
        return apply_encoder_layers(layers, hidden, biases, check_cancellation).split(lengths)

    def encode_adapted(
        self, frozen_outputs: Sequence[Tensor], check_cancellation: CancellationCheck = ignore_cancellation
    ) -> Sequence[Tensor]:
        encoder, lengths = self.model.model.encoder, [len(frames) for frames in frozen_outputs]
        layers = encoder.layers[self._frozen_layer_count :]
        biases = [self.get_attention_bias(length) for length in lengths]
        hidden = apply_encoder_layers(layers, torch.cat(list(frozen_outputs)), biases, check_cancellation)
        return encoder.layer_norm(hidden).split(lengths)

    def _apply_front_end(self, features: Sequence[LogMel]) -> tuple[Tensor, list[int]]:
        """Apply the convolutions and positions. Return the concatenated (frames, width) and each clip's length."""
        if not self.stock_padding:
            features = [append_padding(clip) for clip in features]
        hidden = to_device(np.concatenate(features), self.device).to(self.dtype)
        lengths = [len(clip) for clip in features]
        # These are matrix products because CPU convolutions are recompiled for every input length.
        for weight, bias, stride in self._convolutions:
            windows, lengths = get_window_indices(lengths, stride)
            gathered = pad(hidden, (0, 0, 0, 1)).index_select(0, to_device(windows.ravel(), self.device))
            hidden = gelu(linear(gathered.view(len(windows), -1), weight, bias))
        position_table = self.model.model.encoder.embed_positions.weight
        if self.stock_padding:
            return hidden + position_table.repeat(len(features), 1), lengths
        layouts = [
            compress_padding(start, length, len(position_table))
            for start, length in zip(np.cumsum([0, *lengths]), lengths, strict=False)
        ]
        frame_indices, positions = to_device(np.concatenate(layouts, axis=1), self.device)
        return hidden[frame_indices] + position_table[positions], [layout.shape[1] for layout in layouts]

    @cached_property
    def _convolutions(self) -> list[tuple[Tensor, Tensor, int]]:
        layers = (self.model.model.encoder.conv1, self.model.model.encoder.conv2)
        return [(layer.weight.transpose(1, 2).flatten(1), layer.bias, layer.stride[0]) for layer in layers]

    def get_attention_bias(self, frame_count: int) -> Tensor:
        """Return the result of `build_attention_bias` as a (1, frame_count) tensor."""
        return _get_attention_bias(frame_count, self.model.config.max_source_positions, self.device, self.dtype)

    def init_cache(self, encoder_outputs: Sequence[Tensor]) -> list[KVCache]:
        """`KVCache.audio` is the cross-attention key and value of each layer, followed by the attention bias."""
        lengths = [len(frames) for frames in encoder_outputs]
        packed = torch.cat(list(encoder_outputs))
        projections = [
            split_heads(projection(packed), lengths, self._head_size)
            for layer in self.model.model.decoder.layers
            for projection in (layer.encoder_attn.k_proj, layer.encoder_attn.v_proj)
        ]
        return [KVCache(audio) for audio in zip(*projections, map(self.get_attention_bias, lengths), strict=True)]

    def forward_decoder(
        self,
        token_rows: Sequence[Sequence[int]],
        caches: Sequence[KVCache],
        output_lengths: Sequence[int],
        check_cancellation: CancellationCheck = ignore_cancellation,
    ) -> tuple[Tensor, list[KVCache]]:
        decoder = self.model.model.decoder
        decoder_pass = DecoderPass(token_rows, caches, self._head_size, self.device)
        hidden = self.embed_tokens(decoder_pass.tokens) + decoder.embed_positions.weight[decoder_pass.positions]
        biases = [cache.audio[-1] for cache in caches]
        queries_by_layer = []
        for index, layer in enumerate(decoder.layers):
            check_cancellation()
            attended = decoder_pass.attend(*project_qkv(layer.self_attn, layer.self_attn_layer_norm(hidden)))
            hidden = hidden + layer.self_attn.out_proj(attended)
            query = layer.encoder_attn.q_proj(layer.encoder_attn_layer_norm(hidden))
            queries = split_heads(query, decoder_pass.row_lengths, self._head_size)
            queries_by_layer.append(queries)
            keys, values = ([cache.audio[2 * index + offset] for cache in caches] for offset in (0, 1))
            hidden = hidden + layer.encoder_attn.out_proj(compute_attention(queries, keys, values, biases))
            hidden = hidden + apply_feed_forward(layer, hidden)
        hidden = hidden.index_select(0, decoder_pass.get_output_indices(output_lengths))
        rows = zip(caches, decoder_pass.build_caches(), zip(*queries_by_layer, strict=True), strict=True)
        return decoder.layer_norm(hidden), [
            replace(new_cache, cross_queries=(*cache.cross_queries, (cache.length, queries)))
            for cache, new_cache, queries in rows
        ]

    def compute_alignment_scores(self, cache: KVCache) -> NDArray[np.float32]:
        ends = [start for start, _ in cache.cross_queries[1:]] + [cache.length]
        scores = []
        for layer, head in self.alignment_heads:
            passes = zip(cache.cross_queries, ends, strict=True)
            queries = torch.cat([queries[layer][0, head, : end - start] for (start, queries), end in passes])
            scores.append(queries @ cache.audio[2 * layer][0, head].T)
        return self.copy_to_host(torch.stack(scores)) * self._head_size**-0.5


@lru_cache(maxsize=2048)
@torch.inference_mode(False)
def _get_attention_bias(frame_count: int, window_length: int, device: torch.device, dtype: torch.dtype) -> Tensor:
    return to_device(build_attention_bias(frame_count, window_length)[None], device).to(dtype)
