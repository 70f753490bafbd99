"""Qwen3-ASR's forward passes as CUDA graphs over a static key-value cache, with prefix caching."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from xxhash import xxh3_128_digest

from causalturn.core.samples import Samples
from causalturn.inference.batched_log_mel import BatchedLogMel
from causalturn.inference.slot_pool import PADDING_SLOT, SlotPool, Slots
from causalturn.models.cuda_graph import GraphRunner, copy_from_host, select_bucket
from causalturn.models.device import to_device
from causalturn.models.kv_cache import get_output_indices
from causalturn.models.qwen3_asr import Qwen3ASR
from causalturn.models.qwen3_fused import FusedDecoder, FusedEncoder
from causalturn.models.search_model import CancellationCheck, EncodedPrompt, ignore_cancellation
from causalturn.models.tiled_attention import TILE_SIZE, build_tiles, compute_tiled_attention
from causalturn.utils.batching import batch_by_duration

_TOKEN_BUCKETS = (16, 32, 64, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048, 3072, 4096, 6144, 8192)
MAX_SEQUENCE_LENGTH = _TOKEN_BUCKETS[-1]
# One graph replay covers at most `MAX_SEQUENCE_LENGTH / TILE_SIZE` sequences, and this many keys per query token.
_MAX_KEYS_PER_TOKEN = 64
# A block is cached only if this many log-mel frames follow it, since `EncodedPrompt.audio_frames` needs 1.2 s.
_MIN_UNCACHED_FRAMES = 140


@dataclass(frozen=True)
class SlotCache:
    """The state of one sequence. Extending a truncated cache overwrites the positions that were cut off."""

    #: The slot of each position. It can be longer than `length`.
    slots: Slots
    length: int
    #: Before the first pass: the (frames, width) encoder output for the audio placeholders after `length`.
    audio: Tensor | None = None
    #: Before the first pass: (key, start, end) for each range of positions that the prefix cache lacks.
    uncached_segments: tuple[tuple[Hashable, int, int], ...] = ()

    def truncate(self, length: int) -> SlotCache:
        return SlotCache(self.slots, length)


class _Extension(NamedTuple):
    tokens: Sequence[int]
    cache: SlotCache
    #: `cache.slots`, with slots for `tokens`.
    slots: Slots
    output_length: int


class StaticDecoder:
    """Implements `greedy_search.Decoder`. Call `pool.start_batch` before `encode_prompts`.

    The keys and values of a prompt's text prefix, which includes the context, and of each complete encoder block stay
    in `pool`. Their cache key covers the prefix, the block's samples, all earlier blocks and the log-mel floor, so a
    later request that starts with the same input skips both the encoder and the decoder for that part.

    Args:
        backbone: The model.
        encoder: Its encoder.
        decoder: Its decoder, with the adapter merged.
        capacity: The number of tokens in the key-value cache.
    """

    def __init__(self, backbone: Qwen3ASR, encoder: FusedEncoder, decoder: FusedDecoder, capacity: int):
        self._backbone = backbone
        self._encoder = encoder
        self._decoder = decoder
        self._log_mel = BatchedLogMel(backbone)
        self._runner = GraphRunner(backbone.device)
        self.pool = SlotPool(capacity)
        shape = (len(decoder.layers), capacity + 1, 2 * decoder.key_head_count, decoder.head_size)
        self._key_values = backbone.embeddings.new_empty(shape)
        self._slot_table = backbone.embeddings.new_zeros(_MAX_KEYS_PER_TOKEN * MAX_SEQUENCE_LENGTH, dtype=torch.int64)

    def encode_prompts(
        self, clips: Sequence[Samples], contexts: Sequence[str], check_cancellation: CancellationCheck
    ) -> list[EncodedPrompt[SlotCache]]:
        backbone, features = self._backbone, self._log_mel.compute_features(clips)
        block_counts = [max(0, length - _MIN_UNCACHED_FRAMES) // backbone.block_length for length in features.lengths]
        floors = features.floors.tolist() if any(block_counts) else [0.0] * len(clips)  # reading them synchronizes
        prompts, lookups, skipped_lengths = [], [], []
        chunk_indices: list[int] = []
        for index, (context, length) in enumerate(zip(contexts, features.lengths, strict=True)):
            prompts.append(backbone.build_prompt(context, backbone.count_output_frames(length)))
            segments = self._list_segments(prompts[-1], features.waveforms[index], floors[index], block_counts[index])
            cached_slots = self._find_cached_slots(segments)
            lookups.append((np.concatenate([np.empty(0, np.int64), *cached_slots]), segments[len(cached_slots) :]))
            skipped_lengths.append(max(0, len(cached_slots) - 1) * backbone.block_length)
            first_chunk, end_chunk = map(backbone.count_chunks, (skipped_lengths[-1], length))
            chunk_indices += range(features.chunk_starts[index] + first_chunk, features.chunk_starts[index] + end_chunk)
        outputs = self._encoder.encode_chunks(
            features.chunks.index_select(0, to_device(chunk_indices, backbone.device)),
            [length - skipped for length, skipped in zip(features.lengths, skipped_lengths, strict=True)],
            check_cancellation,
        )
        return [
            EncodedPrompt(
                tokens,
                SlotCache(slots, len(slots), frames, segments),
                frames[: backbone.count_audio_frames(len(clip)) - backbone.count_output_frames(skipped)],
            )
            for clip, tokens, (slots, segments), skipped, frames in zip(
                clips, prompts, lookups, skipped_lengths, outputs, strict=True
            )
        ]

    def _list_segments(
        self, prompt: list[int], waveform: Samples, floor: float, block_count: int
    ) -> tuple[tuple[Hashable, int, int], ...]:
        """Return (key, start, end) for the text prefix of `prompt`, and for its first `block_count` blocks."""
        block_length = self._backbone.block_length
        prefix_length = prompt.index(self._backbone.audio_token_id)
        segments: list[tuple[Hashable, int, int]] = [(tuple(prompt[:prefix_length]), 0, prefix_length)]
        for index in range(block_count):
            parent_key, _, start = segments[-1]
            samples = waveform[self._log_mel.get_sample_range(index * block_length, (index + 1) * block_length)]
            key = (parent_key, xxh3_128_digest(samples.data), floor)
            segments.append((key, start, start + self._backbone.count_output_frames(block_length)))
        return tuple(segments)

    def _find_cached_slots(self, segments: Sequence[tuple[Hashable, int, int]]) -> list[Slots]:
        cached_slots = []
        for key, _, _ in segments:
            if (slots := self.pool.get_retained(key)) is None:
                break
            cached_slots.append(slots)
        return cached_slots

    def forward_decoder(
        self,
        token_rows: Sequence[Sequence[int]],
        caches: Sequence[SlotCache],
        output_lengths: Sequence[int],
        check_cancellation: CancellationCheck,
    ) -> tuple[Tensor, list[SlotCache]]:
        """See `Backbone.forward_decoder`. Caches of the same sequence must have the same length."""
        extensions, extended_sequences = [], set()
        for tokens, cache, output_length in zip(token_rows, caches, output_lengths, strict=True):
            # Only the first continuation of a sequence can reuse the slots of its truncated positions.
            slots = cache.slots[: cache.length] if id(cache.slots) in extended_sequences else cache.slots
            extended_sequences.add(id(cache.slots))
            if (missing_count := cache.length + len(tokens) - len(slots)) > 0:
                slots = np.concatenate((slots, self.pool.allocate(missing_count)))
            extensions.append(_Extension(tokens, cache, slots, output_length))
        outputs = []
        for batch in batch_by_duration(extensions, _get_replay_cost, MAX_SEQUENCE_LENGTH):
            check_cancellation()
            outputs.append(self._run_extensions(batch))
        for extension in extensions:
            for key, start, end in extension.cache.uncached_segments:
                self.pool.retain(key, extension.slots[start:end])
        new_caches = [SlotCache(slots, cache.length + len(tokens)) for tokens, cache, slots, _ in extensions]
        return torch.cat(outputs) if len(outputs) > 1 else outputs[0], new_caches

    def _run_extensions(self, extensions: list[_Extension]) -> Tensor:
        backbone = self._backbone
        query_lengths = np.array([len(extension.tokens) for extension in extensions])
        key_lengths = query_lengths + [extension.cache.length for extension in extensions]
        query_ends, key_ends = query_lengths.cumsum(), key_lengths.cumsum()
        token_count = int(query_ends[-1])
        bucket = select_bucket(_TOKEN_BUCKETS, token_count)
        slot_table = np.concatenate([row.slots[:length] for row, length in zip(extensions, key_lengths, strict=True)])
        copy_from_host(self._slot_table[: len(slot_table)], slot_table)

        inputs = np.full((3, bucket), PADDING_SLOT)
        token_ids, positions, slots = inputs[:, :token_count]
        token_ids[:] = list(chain.from_iterable(extension.tokens for extension in extensions))
        positions[:] = np.arange(token_count) + (key_lengths - query_ends).repeat(query_lengths)
        slots[:] = slot_table[positions + (key_ends - key_lengths).repeat(query_lengths)]
        tile_capacity = min(bucket, (bucket + MAX_SEQUENCE_LENGTH) // TILE_SIZE)
        tiles = build_tiles(
            query_ends - query_lengths, query_lengths, key_ends - key_lengths, key_lengths, True, tile_capacity
        )
        device_inputs = to_device(inputs, backbone.device)
        hidden = backbone.embed_tokens(device_inputs[0])
        if audio := [extension.cache.audio for extension in extensions if extension.cache.audio is not None]:
            hidden = backbone.insert_audio(hidden, token_ids, audio)
        hidden = self._runner.run(self._forward, hidden, device_inputs[1:], tiles)
        indices = get_output_indices(query_lengths.tolist(), [extension.output_length for extension in extensions])
        return hidden.index_select(0, to_device(indices, backbone.device))

    def _forward(self, hidden: Tensor, positions_and_slots: Tensor, tiles: Tensor) -> Tensor:
        positions, slots = positions_and_slots

        def attend(layer_index: int, query: Tensor, new_key_values: Tensor) -> Tensor:
            key, value = self._key_values[layer_index].index_copy_(0, slots, new_key_values).chunk(2, dim=1)
            return compute_tiled_attention(query, key, value, self._slot_table, tiles, is_causal=True)

        return self._decoder.forward(hidden, positions, attend)

    def capture_graphs(self) -> None:
        """Capture the encoder's and the decoder's graph for every bucket that fits in the pool."""
        self._encoder.capture_graphs()
        for bucket in reversed(_TOKEN_BUCKETS):  # the largest first, so that the others reuse its memory
            if bucket <= self.pool.capacity:
                self.pool.start_batch(bucket)
                empty_cache = SlotCache(np.empty(0, np.int64), 0)
                self.forward_decoder([[self._backbone.stop_id] * bucket], [empty_cache], [1], ignore_cancellation)


def _get_replay_cost(extension: _Extension) -> float:
    """Summed to at most `MAX_SEQUENCE_LENGTH`, this bounds a replay's tokens, tiles and slot table entries."""
    return max(len(extension.tokens), TILE_SIZE, len(extension.slots) / _MAX_KEYS_PER_TOKEN)
