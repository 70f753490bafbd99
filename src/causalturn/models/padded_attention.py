"""Eager attention on a GPU, where padding the rows into a few batches costs less than one kernel launch per row."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from causalturn.models.device import to_device

# The most query-key pairs in one batch. Below this size, a kernel's launch takes longer than its execution.
_MAX_PAIR_COUNT = 12_000_000
# The fused kernels need lengths that are a multiple of this.
_ALIGNMENT = 16


@dataclass(frozen=True)
class _PaddedLayout:
    #: (rows, padded length): the index in the concatenated rows of each padded query, and of each padded key.
    query_indices: Tensor
    key_indices: Tensor
    #: The flat indices of the padded queries that are not padding.
    output_indices: Tensor
    #: (rows, 1, queries or 1, keys): minus infinity for masked keys, and zero for the others.
    mask: Tensor


def compute_padded_attention(
    queries: Sequence[Tensor], keys: Sequence[Tensor], values: Sequence[Tensor], biases: Sequence[Tensor] | None
) -> Tensor:
    """Compute `attention.compute_attention`, with the same arguments and result, in padded batches."""
    query_lengths, key_lengths = tuple(query.shape[2] for query in queries), tuple(key.shape[2] for key in keys)
    device, dtype = queries[0].device, queries[0].dtype
    outputs = []
    for rows in _group_rows(query_lengths, key_lengths):
        layout = _build_layout(query_lengths[rows], key_lengths[rows], biases is None, device, dtype)
        query = _gather_padded(queries[rows], layout.query_indices)
        key, value = (_gather_padded(tensors[rows], layout.key_indices) for tensors in (keys, values))
        if (group_size := query.shape[1] // key.shape[1]) > 1:  # the fused kernels accept no mask with grouped heads
            key, value = key.repeat_interleave(group_size, dim=1), value.repeat_interleave(group_size, dim=1)
        mask = layout.mask
        if biases is not None:
            mask = mask + torch.cat(list(biases[rows]), dim=1)[0][layout.key_indices][:, None, None]
        output = scaled_dot_product_attention(query, key, value, mask)
        outputs.append(output.transpose(1, 2).flatten(2).flatten(0, 1).index_select(0, layout.output_indices))
    return torch.cat(outputs) if len(outputs) > 1 else outputs[0]


def _group_rows(query_lengths: Sequence[int], key_lengths: Sequence[int]) -> Iterator[slice]:
    start = max_query_length = max_key_length = 0
    for index, (query_length, key_length) in enumerate(zip(query_lengths, key_lengths, strict=True)):
        max_query_length, max_key_length = max(max_query_length, query_length), max(max_key_length, key_length)
        if index > start and (index + 1 - start) * max_query_length * max_key_length > _MAX_PAIR_COUNT:
            yield slice(start, index)
            start, max_query_length, max_key_length = index, query_length, key_length
    yield slice(start, len(query_lengths))


def _gather_padded(rows: Sequence[Tensor], indices: Tensor) -> Tensor:
    packed = torch.cat(list(rows), dim=2)[0].transpose(0, 1)
    return packed.index_select(0, indices.flatten()).unflatten(0, indices.shape).transpose(1, 2)


@lru_cache(maxsize=32)  # every layer of a forward pass has the same layout
@torch.inference_mode(False)
def _build_layout(
    query_lengths: tuple[int, ...],
    key_lengths: tuple[int, ...],
    is_causal: bool,
    device: torch.device,
    dtype: torch.dtype,
) -> _PaddedLayout:
    query_indices, key_indices = _get_padded_indices(query_lengths), _get_padded_indices(key_lengths)
    query_positions, key_positions = np.arange(query_indices.shape[1]), np.arange(key_indices.shape[1])
    query_counts, key_counts = np.array(query_lengths)[:, None], np.array(key_lengths)[:, None]
    key_limits = np.minimum(key_counts, key_counts - query_counts + query_positions + 1) if is_causal else key_counts
    is_masked = to_device(key_positions, device) >= to_device(key_limits, device)[:, None, :, None]
    mask = torch.zeros(is_masked.shape, dtype=dtype, device=device).masked_fill_(is_masked, -torch.inf)
    output_indices = np.flatnonzero(query_positions < query_counts)
    return _PaddedLayout(
        to_device(query_indices, device), to_device(key_indices, device), to_device(output_indices, device), mask
    )


def _get_padded_indices(lengths: Sequence[int]) -> np.ndarray:
    """Each row is padded with the elements that follow it, which the mask excludes."""
    starts = np.cumsum([0, *lengths])
    return (starts[:-1, None] + np.arange(-(-max(lengths) // _ALIGNMENT) * _ALIGNMENT)) % starts[-1]
