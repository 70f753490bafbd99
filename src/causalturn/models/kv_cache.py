"""The immutable key-value cache of the eager decoder, and the forward pass that extends it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from causalturn.models.attention import compute_attention, split_heads
from causalturn.models.device import to_device

#: Keys and values, each of shape (1, heads, length, head size).
type KeyValues = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class KVCache:
    """The decoder state of one sequence. It is never modified in place, so several continuations can share it."""

    #: The encoded audio, in a backbone-specific form.
    audio: tuple[Tensor, ...]
    layers: tuple[KeyValues, ...] = ()
    #: The number of valid positions in `layers`.
    length: int = 0
    #: For each decoder pass of a model with cross-attention: its first position, and the queries of each layer.
    cross_queries: tuple[tuple[int, tuple[Tensor, ...]], ...] = ()

    def truncate(self, length: int) -> Self:
        """Return the cache of the first `length` tokens."""
        return replace(
            self, length=length, cross_queries=tuple(item for item in self.cross_queries if item[0] < length)
        )


def get_output_indices(row_lengths: Sequence[int], output_lengths: Sequence[int]) -> list[int]:
    """Return the indices of the last `output_lengths[i]` tokens of each row in the concatenation of the rows."""
    indices: list[int] = []
    end = 0
    for row_length, output_length in zip(row_lengths, output_lengths, strict=True):
        end += row_length
        indices += range(end - output_length, end)
    return indices


class DecoderPass:
    """Causal self-attention over the concatenated new tokens of several sequences. Call `attend` once per layer.

    Args:
        token_rows: The new tokens of each sequence.
        caches: The cache of each sequence.
        head_size: The width of an attention head.
        device: Where `tokens` and `positions` are created.
        prefix_lengths: For each sequence, the number of initial tokens that do not depend on its audio. Identical
            prefixes are computed once.
    """

    def __init__(
        self,
        token_rows: Sequence[Sequence[int]],
        caches: Sequence[KVCache],
        head_size: int,
        device: torch.device,
        prefix_lengths: Sequence[int] = (),
    ):
        first_rows: dict[tuple[int, ...], int] = {}
        #: Row index -> (index of the row that computes its prefix, prefix length).
        self._shared_prefixes = {
            index: (source_index, length)
            for index, (row, length) in enumerate(zip(token_rows, prefix_lengths, strict=False))
            if length and (source_index := first_rows.setdefault(tuple(row[:length]), index)) != index
        }
        computed_rows = [row[self._shared_prefixes.get(index, (0, 0))[1] :] for index, row in enumerate(token_rows)]
        self.row_lengths = [len(row) for row in computed_rows]
        self._total_lengths = [cache.length + len(row) for row, cache in zip(token_rows, caches, strict=True)]
        self.token_ids = [token for row in computed_rows for token in row]
        positions = [
            position
            for length, end in zip(self.row_lengths, self._total_lengths, strict=True)
            for position in range(end - length, end)
        ]
        self.tokens, self.positions = to_device([self.token_ids, positions], device)
        self._caches = caches
        self._head_size = head_size
        self._layers: list[list[KeyValues]] = []

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Map the next layer's projections, each of shape (tokens, ...), to (tokens, heads * head size)."""
        queries, keys, values = (
            list(split_heads(projection, self.row_lengths, self._head_size)) for projection in (query, key, value)
        )
        for index, cache in enumerate(self._caches):
            if cache.length:
                (past_keys, past_values), past_length = cache.layers[len(self._layers)], cache.length
            elif index in self._shared_prefixes:
                source_index, past_length = self._shared_prefixes[index]
                past_keys, past_values = keys[source_index], values[source_index]
            else:
                continue
            keys[index] = torch.cat((past_keys.narrow(2, 0, past_length), keys[index]), dim=2)
            values[index] = torch.cat((past_values.narrow(2, 0, past_length), values[index]), dim=2)
        self._layers.append(list(zip(keys, values, strict=True)))
        return compute_attention(queries, keys, values)

    def build_caches(self) -> list[KVCache]:
        """Return the extended cache of each sequence, after the last layer."""
        layers_by_row = zip(*self._layers, strict=True)
        return [
            KVCache(cache.audio, layers, length)
            for cache, layers, length in zip(self._caches, layers_by_row, self._total_lengths, strict=True)
        ]

    def get_output_indices(self, output_lengths: Sequence[int]) -> Tensor:
        """Return the indices in `tokens` of the last `output_lengths[i]` tokens of each sequence."""
        return to_device(get_output_indices(self.row_lengths, output_lengths), self.tokens.device)
