"""A parallel map over forked worker processes."""

import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import torch

from causalturn.utils.logging import track_progress

#: Workers inherit models and closures, which requires `fork`, and that is safe only on Linux.
CAN_FORK = sys.platform == "linux"
_CHUNK_SIZE = 250
# In a worker process, the function and the items.
_worker_arguments: list[Any] = []


def map_in_processes[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], description: str
) -> Iterator[Result]:
    """Yield `function(item)` for each item in order, from up to `torch.get_num_threads()` processes.

    At most two chunks of results per process are buffered. `description` labels the progress bar.
    """
    chunk_starts = range(0, len(items), _CHUNK_SIZE)
    worker_count = min(torch.get_num_threads(), len(chunk_starts) // 2) if CAN_FORK else 0
    if worker_count < 2:
        yield from map(function, track_progress(items, description))
        return
    with ProcessPoolExecutor(worker_count, get_context("fork"), _initialize_worker, (function, items)) as executor:
        chunks = executor.map(_process_chunk, chunk_starts, buffersize=2 * worker_count)
        for _, results in zip(track_progress(chunk_starts, description), chunks, strict=True):
            yield from results


def _initialize_worker(*arguments: Any) -> None:
    torch.set_num_threads(1)
    _worker_arguments[:] = arguments


def _process_chunk(start: int) -> list[Any]:
    function, items = _worker_arguments
    return [function(items[index]) for index in range(start, min(start + _CHUNK_SIZE, len(items)))]
