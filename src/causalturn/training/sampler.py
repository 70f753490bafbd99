"""The assignment of examples to steps and to processes."""

from collections.abc import Sequence
from itertools import count, islice

import numpy as np

from causalturn.training.config import TrainConfig
from causalturn.utils.batching import batch_by_duration


def plan_batches(durations: Sequence[float], config: TrainConfig, seed: int) -> list[list[int]]:
    """Return the example indices of each step: consecutive examples of shuffled epochs, since nothing is padded."""
    indices = (
        index
        for epoch in count()
        for index in np.random.default_rng([seed, epoch]).permutation(len(durations)).tolist()
    )
    if config.batch_size:
        batches = batch_by_duration(indices, lambda _: 1, config.batch_size)
    else:
        batches = batch_by_duration(indices, durations.__getitem__, config.batch_seconds)
    return list(islice(batches, config.steps))


def shard_batch(batch: Sequence[int], durations: Sequence[float], shard_count: int) -> list[list[int]]:
    """Split `batch` into `shard_count` shards of similar total duration, each sorted by ascending duration."""
    shards: list[list[int]] = [[] for _ in range(shard_count)]
    shard_durations = [0.0] * shard_count
    for index in sorted(batch, key=durations.__getitem__)[::-1]:
        shard_index = shard_durations.index(min(shard_durations))
        shards[shard_index].append(index)
        shard_durations[shard_index] += durations[index]
    return [shard[::-1] for shard in shards]
