"""Batching by total duration."""

from collections.abc import Callable, Iterable, Iterator


def batch_by_duration[Item](
    items: Iterable[Item], get_duration: Callable[[Item], float], max_duration: float
) -> Iterator[list[Item]]:
    """Yield consecutive batches whose total duration is at most `max_duration`.

    An item that is longer than `max_duration` is a batch by itself.
    """
    batch: list[Item] = []
    batch_duration = 0.0
    for item in items:
        duration = get_duration(item)
        if batch and batch_duration + duration > max_duration:
            yield batch
            batch, batch_duration = [], 0.0
        batch.append(item)
        batch_duration += duration
    if batch:
        yield batch
