"""Packing of examples into one of eight static shapes. This module does not import torch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from causalturn.utils.errors import InputError


class PackedShape(NamedTuple):
    """The capacities of a packed micro-batch."""

    token_count: int
    #: The length limit of one sequence. It and `sequence_count` determine the attention kernel's grid.
    max_sequence_length: int
    sequence_count: int
    label_count: int

    def fits(self, sequences: Sequence[TokenSequence]) -> bool:
        lengths = [len(sequence.tokens) for sequence in sequences]
        return (
            sum(lengths) <= self.token_count
            and max(lengths) <= self.max_sequence_length
            and len(lengths) <= self.sequence_count
            and sum(sequence.label_count for sequence in sequences) <= self.label_count
        )


SHAPES = (
    *(PackedShape(count, count // 2, count // 64, count // 4) for count in (512, 768, 1024, 1280, 1536, 2048, 4096)),
    PackedShape(8192, 8192, 128, 2048),
)


@dataclass(frozen=True)
class TokenSequence:
    """The decoder input of one example. Its last `label_count` positions have a label."""

    tokens: list[int]
    label_count: int


class PackedTokens(NamedTuple):
    #: (token_count,).
    token_ids: NDArray[np.int64]
    positions: NDArray[np.int64]
    #: (sequence_count + 3,): the cumulative lengths. The padding is two more sequences, and unused ones are empty.
    boundaries: NDArray[np.int32]
    #: (label_count,): the index in `token_ids` of each labeled position, followed by zeros.
    label_indices: NDArray[np.int64]


def split_micro_batches(sequences: Sequence[TokenSequence]) -> Iterator[tuple[slice, PackedShape]]:
    """Yield consecutive ranges of `sequences` that fit the largest shape, each with the smallest shape that it fits."""
    start = 0
    while start < len(sequences):
        end = min(len(sequences), start + SHAPES[-1].sequence_count)
        while end > start and not SHAPES[-1].fits(sequences[start:end]):
            end -= 1
        if end == start:
            raise InputError(
                f"an example exceeds the compiled step's limit of {SHAPES[-1].token_count} tokens or "
                f"{SHAPES[-1].label_count} labels: set train.compile=false"
            )
        yield slice(start, end), next(shape for shape in SHAPES if shape.fits(sequences[start:end]))
        start = end


def pack_sequences(sequences: Sequence[TokenSequence], shape: PackedShape, padding_id: int) -> PackedTokens:
    """Concatenate `sequences`, and pad them to `shape` with the token `padding_id`."""
    token_ids = np.array(list(chain.from_iterable(sequence.tokens for sequence in sequences)), np.int64)
    padding_length = shape.token_count - len(token_ids)
    lengths = [len(sequence.tokens) for sequence in sequences] + [padding_length // 2, -(-padding_length // 2)]
    boundaries = np.cumsum([0, *lengths, *[0] * (shape.sequence_count - len(sequences))], dtype=np.int32)
    label_indices = [
        index
        for sequence, end in zip(sequences, boundaries[1:].tolist(), strict=False)
        for index in range(end - sequence.label_count, end)
    ]
    return PackedTokens(
        pad_to_length(token_ids, shape.token_count, padding_id),
        np.arange(shape.token_count) - boundaries[: len(lengths)].repeat(lengths),
        boundaries,
        pad_to_length(np.array(label_indices, np.int64), shape.label_count),
    )


def pad_to_length[Scalar: np.generic](values: NDArray[Scalar], length: int, fill_value: int = 0) -> NDArray[Scalar]:
    """Append `fill_value` to the one-dimensional `values` until it has `length` elements."""
    return np.concatenate((values, np.full(length - len(values), fill_value, values.dtype)))
