"""The Triton kernel of `tiled_attention`. Triton is installed with the CUDA builds of PyTorch."""

import math

import triton
import triton.language as tl
from torch import Tensor

from causalturn.models.tiled_attention import TILE_SIZE

_KEY_BLOCK_SIZE = 64


@triton.jit
def _attend_tile(  # type: ignore[no-untyped-def]
    query_pointer,
    key_pointer,
    value_pointer,
    output_pointer,
    slot_table_pointer,
    tiles_pointer,
    query_stride,
    key_stride,
    output_stride,
    scale,
    GROUP_SIZE: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
    ROW_COUNT: tl.constexpr,
    KEY_BLOCK_SIZE: tl.constexpr,
    IS_CAUSAL: tl.constexpr,
):
    """Online softmax for one tile and one key-value head. A row is one query head of one of the tile's tokens."""
    tile_pointer = tiles_pointer + 4 * tl.program_id(0)
    key_head = tl.program_id(1)
    query_start = tl.load(tile_pointer)
    query_count = tl.load(tile_pointer + 1).to(tl.int32)
    key_start = tl.load(tile_pointer + 2)
    key_count = tl.load(tile_pointer + 3).to(tl.int32)

    rows = tl.arange(0, ROW_COUNT)
    columns = tl.arange(0, HEAD_SIZE)
    tokens = rows // GROUP_SIZE
    is_query = (tokens < query_count)[:, None]
    head_offsets = (key_head * GROUP_SIZE + rows % GROUP_SIZE)[:, None] * HEAD_SIZE + columns[None, :]
    query = tl.load(query_pointer + (query_start + tokens)[:, None] * query_stride + head_offsets, is_query, other=0.0)
    key_limits = key_count - tl.maximum(query_count - 1 - tokens, 0) * IS_CAUSAL

    maxima = tl.full((ROW_COUNT,), float("-inf"), tl.float32)
    normalizers = tl.zeros((ROW_COUNT,), tl.float32)
    accumulator = tl.zeros((ROW_COUNT, HEAD_SIZE), tl.float32)
    for block_start in range(0, key_count, KEY_BLOCK_SIZE):
        positions = block_start + tl.arange(0, KEY_BLOCK_SIZE)
        is_key = positions < key_count
        slots = tl.load(slot_table_pointer + key_start + positions, is_key, other=0)
        offsets = slots[:, None] * key_stride + key_head * HEAD_SIZE + columns[None, :]
        key = tl.load(key_pointer + offsets, is_key[:, None], other=0.0)
        value = tl.load(value_pointer + offsets, is_key[:, None], other=0.0)
        scores = tl.dot(query, tl.trans(key), input_precision="ieee") * scale
        scores = tl.where(positions[None, :] < key_limits[:, None], scores, float("-inf"))
        new_maxima = tl.maximum(maxima, tl.max(scores, 1))
        weights = tl.exp2(scores - new_maxima[:, None])
        correction = tl.exp2(maxima - new_maxima)
        normalizers = normalizers * correction + tl.sum(weights, 1)
        accumulator = accumulator * correction[:, None] + tl.dot(weights.to(value.dtype), value, input_precision="ieee")
        maxima = new_maxima
    output = (accumulator / normalizers[:, None]).to(query.dtype)
    tl.store(output_pointer + (query_start + tokens)[:, None] * output_stride + head_offsets, output, is_query)


def launch_attention_kernel(
    query: Tensor, key: Tensor, value: Tensor, slot_table: Tensor, tiles: Tensor, is_causal: bool
) -> Tensor:
    """Compute `tiled_attention.compute_tiled_attention`. The head size must be a power of two, and at least 16."""
    token_count, head_count, head_size = query.shape
    group_size = head_count // key.shape[1]
    output = query.new_empty(token_count, head_count * head_size)
    _attend_tile[len(tiles), key.shape[1]](
        query,
        key,
        value,
        output,
        slot_table,
        tiles,
        query.stride(0),
        key.stride(0),
        output.stride(0),
        math.log2(math.e) * head_size**-0.5,
        GROUP_SIZE=group_size,
        HEAD_SIZE=head_size,
        ROW_COUNT=triton.next_power_of_2(TILE_SIZE * group_size),
        KEY_BLOCK_SIZE=_KEY_BLOCK_SIZE,
        IS_CAUSAL=int(is_causal),
        num_stages=2,
    )
    return output
