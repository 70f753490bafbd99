"""Caches of the frozen encoder's output. A key is the index of the first example that has the same audio."""

import shutil
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import torch
from safetensors.torch import load_file, save
from torch import Tensor

from causalturn.utils import distributed
from causalturn.utils.files import write_bytes

# Disk space that is left free for checkpoints.
_RESERVED_DISK_BYTES = 2e9


class EncoderCache(Protocol):
    def contains(self, key: int, step: int) -> bool:
        """Return whether `read(key)` will succeed at `step`. Data loader workers call this ahead of time."""

    def read(self, key: int) -> Tensor:
        """Return the (frames, width) output for `key`."""

    def write(self, key: int, frames: Tensor) -> None:
        """Store `frames` if `key` is used again and fits."""

    def clear(self) -> None:
        """Remove what `write` stored."""


def _find_reused_keys(keys_by_step: Iterable[tuple[int, Sequence[int]]]) -> dict[int, int]:
    """Return the first step of each key that occurs in more than one step."""
    first_steps: dict[int, int] = {}
    use_counts: Counter[int] = Counter()
    for step, keys in keys_by_step:
        for key in set(keys):
            first_steps.setdefault(key, step)
            use_counts[key] += 1
    return {key: step for key, step in first_steps.items() if use_counts[key] > 1}


class DiskEncoderCache:
    """One file per key in `directory`, which all processes share and a resumed run reuses.

    Args:
        directory: Created on the first write.
        keys_by_step: (step, keys) for the whole run.
        max_bytes: The size limit of the files.
        device: Where `read` places its result.
    """

    def __init__(
        self, directory: Path, keys_by_step: Iterable[tuple[int, Sequence[int]]], max_bytes: float, device: torch.device
    ):
        self._directory = directory
        self._first_steps = _find_reused_keys(keys_by_step)
        self._remaining_bytes = max_bytes - sum(path.stat().st_size for path in directory.glob("*.safetensors"))
        self._is_enabled = max_bytes > 0
        self._device = device

    def _get_path(self, key: int) -> Path:
        return self._directory / f"{key}.safetensors"

    def contains(self, key: int, step: int) -> bool:
        # A resumed step recomputes what its first attempt computed, so that the rounding is identical.
        return self._is_enabled and step > self._first_steps.get(key, step) and self._get_path(key).exists()

    def read(self, key: int) -> Tensor:
        return load_file(self._get_path(key))["frames"].to(self._device)

    def write(self, key: int, frames: Tensor) -> None:
        byte_count = frames.nbytes * distributed.get_world_size()
        if key not in self._first_steps or byte_count > self._remaining_bytes or self._get_path(key).exists():
            return
        self._directory.mkdir(parents=True, exist_ok=True)
        if byte_count <= shutil.disk_usage(self._directory).free - _RESERVED_DISK_BYTES:
            write_bytes(self._get_path(key), save({"frames": frames}))
            self._remaining_bytes -= byte_count

    def clear(self) -> None:
        for key in self._first_steps:
            self._get_path(key).unlink(missing_ok=True)
        with suppress(OSError):  # the directory is absent, or holds files that this cache did not write
            self._directory.rmdir()


class MemoryEncoderCache:
    """Tensors on the training device. The contents are planned in advance, so that workers can predict them.

    Args:
        keys_by_step: (step, keys) for this process's remaining steps.
        byte_counts: An upper bound on the size of each key's tensor.
        max_bytes: The size limit. Keys are admitted in order of first use until it is reached.
    """

    def __init__(
        self, keys_by_step: Sequence[tuple[int, Sequence[int]]], byte_counts: Sequence[float], max_bytes: float
    ):
        reused_keys = _find_reused_keys(keys_by_step)
        self._first_steps: dict[int, int] = {}
        self._frames: dict[int, Tensor] = {}
        # Keys that are not reused count too: a stored tensor is a view that keeps its whole batch in memory.
        for key in dict.fromkeys(key for _, keys in keys_by_step for key in keys):
            max_bytes -= byte_counts[key]
            if max_bytes >= 0 and key in reused_keys:
                self._first_steps[key] = reused_keys[key]

    def contains(self, key: int, step: int) -> bool:
        return step > self._first_steps.get(key, step)

    def read(self, key: int) -> Tensor:
        return self._frames[key]

    def write(self, key: int, frames: Tensor) -> None:
        if key in self._first_steps:
            self._frames[key] = frames

    def clear(self) -> None:
        self._frames.clear()
