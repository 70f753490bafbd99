"""Collective operations among the processes of `accelerate launch`. A single process imports no torch."""

import os
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import cache
from typing import TYPE_CHECKING, Any

from causalturn.utils.errors import InputError

if TYPE_CHECKING:
    from accelerate import PartialState

# The other ranks wait while the main process builds a pool.
_TIMEOUT = timedelta(hours=24)


def get_world_size() -> int:
    """Return the number of processes, without initializing the process group."""
    return int(os.environ.get("WORLD_SIZE", 1))


def get_rank() -> int:
    """Return this process's index, without initializing the process group."""
    return int(os.environ.get("RANK", 0))


@cache
def _initialize_process_group() -> tuple[PartialState, Any]:
    """Return Accelerate's state, and a Gloo group for Python objects, so that waiting occupies no GPU."""
    import torch
    from accelerate import PartialState

    # Accelerate initializes a multi-process CPU run only if `cpu` is set.
    use_cpu = not torch.cuda.is_available() or os.environ.get("ACCELERATE_USE_CPU", "").lower() == "true"
    return PartialState(cpu=use_cpu), torch.distributed.new_group(backend="gloo", timeout=_TIMEOUT)


def gather_objects[Item](value: Item) -> list[Item]:
    """Return every process's `value`, ordered by rank."""
    if get_world_size() == 1:
        return [value]
    import torch

    state, group = _initialize_process_group()
    values: list[Any] = [None] * state.num_processes
    torch.distributed.all_gather_object(values, value, group)
    return values


def _run_on_all_ranks[Result](function: Callable[[PartialState], Result]) -> list[Result]:
    """Gather every rank's result. An `InputError` or `OSError` on one rank is raised on all, to avoid a deadlock."""
    state, _ = _initialize_process_group()
    outcome: Any
    try:
        outcome = function(state)
    except (InputError, OSError) as error:
        outcome = error
    outcomes = gather_objects(outcome)
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome
    return outcomes


def run_on_main_process[Result](function: Callable[[], Result]) -> Result:
    """Call `function` on rank 0 only, and return its result on every rank."""
    if get_world_size() == 1:
        return function()
    return _run_on_all_ranks(lambda state: [function()] if state.is_main_process else [])[0][0]


def map_across_ranks[Item, Result](
    function: Callable[[Sequence[Item]], list[Result]], items: Sequence[Item]
) -> list[Result]:
    """Call `function` on an interleaved shard of `items` on each rank, and return all results, in order, on each."""
    world_size = get_world_size()
    if world_size == 1:
        return function(items)
    shards = _run_on_all_ranks(lambda state: function(items[state.process_index :: world_size]))
    return [shards[index % world_size][index // world_size] for index in range(len(items))]
