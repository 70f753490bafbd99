"""Inference attention whose sequence lengths are data, not shapes, so that one CUDA graph serves every batch.

A tile is up to `TILE_SIZE` consecutive queries of one sequence, described by four integers: the index of its first
query, its query count, the index of its first key in a slot table, and its key count. The slot table maps to rows of
the key and value tensors, so sequences can share keys and need not be contiguous.
"""

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

TILE_SIZE = 16


def build_tiles(
    query_starts: ArrayLike,
    query_lengths: ArrayLike,
    key_starts: ArrayLike,
    key_lengths: ArrayLike,
    is_causal: bool,
    capacity: int,
) -> NDArray[np.int64]:
    """Return the (capacity, 4) tiles of sequences that are described by four arrays of shape (sequences,).

    If `is_causal`, a sequence's queries are the last positions of its keys. Unused tiles are zero.
    """
    tile_counts = -(-np.asarray(query_lengths) // TILE_SIZE)
    sequences = np.array((query_starts, query_lengths, key_starts, key_lengths, np.cumsum(tile_counts) - tile_counts))
    query_start, query_length, key_start, key_length, first_tile = sequences.repeat(tile_counts, axis=1)
    offset = (np.arange(len(first_tile)) - first_tile) * TILE_SIZE
    query_count = np.minimum(TILE_SIZE, query_length - offset)
    key_count = key_length - (query_length - offset - query_count) * is_causal
    tiles = np.zeros((capacity, 4), np.int64)
    tiles[: len(offset)] = np.array((query_start + offset, query_count, key_start, key_count)).T
    return tiles


def compute_tiled_attention(
    query: Tensor, key: Tensor, value: Tensor, slot_table: Tensor, tiles: Tensor, is_causal: bool
) -> Tensor:
    """Compute attention without gradients. The last two dimensions of each input must be contiguous.

    Args:
        query: (tokens, heads, head size).
        key: (slots, key-value heads, head size).
        value: As `key`, with the same strides.
        slot_table: (entries,): indices into `key` and `value`.
        tiles: From `build_tiles`.
        is_causal: As given to `build_tiles`.

    Returns:
        (tokens, heads * head size). The rows of queries that are in no tile are undefined.
    """
    if query.is_cuda:
        from causalturn.models.tiled_attention_kernel import launch_attention_kernel

        return launch_attention_kernel(query, key, value, slot_table, tiles, is_causal)
    query_start, query_count, key_start, key_count = tiles[tiles[:, 1] > 0].T[..., None]
    query_offsets, key_offsets = torch.arange(TILE_SIZE), torch.arange(int(tiles[:, 3].max()))
    query_indices = query_start + query_offsets.minimum(query_count - 1)
    slots = slot_table[key_start + key_offsets.minimum(key_count - 1)]
    key_limits = key_count - (query_count - 1 - query_offsets).clamp(min=0) * is_causal
    mask = (key_offsets < key_limits[..., None])[:, None]
    queries, keys, values = (tensor.transpose(1, 2) for tensor in (query[query_indices], key[slots], value[slots]))
    attended = scaled_dot_product_attention(queries, keys, values, mask, enable_gqa=True)
    output, is_valid = query.new_zeros(query.shape), query_offsets < query_count
    output[query_indices[is_valid]] = attended.transpose(1, 2)[is_valid]
    return output.flatten(1)
