"""A size-limited disk cache of JSON values and files. A key must cover everything that its value depends on."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from filelock import FileLock

from causalturn.utils.errors import InputError
from causalturn.utils.files import write_atomically
from causalturn.utils.fingerprints import FINGERPRINT_LENGTH, compute_file_hash, compute_fingerprint, get_file_stamp

# `CAUSALTURN_CACHE` may hold a user's files, so only this subdirectory is written, restricted and evicted from.
_SUBDIRECTORY = "causalturn-entries"
_ENTRY_SUFFIX = ".entry"
_DEFAULT_MAX_GIGABYTES = 5
# Added to the size of each entry, for the file system's block rounding.
_ENTRY_OVERHEAD_BYTES = 4096
# Eviction shrinks the cache to this fraction of its limit.
_EVICTION_TARGET = 0.9
# Entries of this size, such as engines, are evicted first. Per byte, smaller ones take far longer to compute again.
_LARGE_ENTRY_BYTES = 10**7
_free_bytes: dict[Path, float] = {}
_is_read_only = ContextVar("is_read_only", default=False)


def _get_entries_directory() -> Path:
    return Path(os.environ.get("CAUSALTURN_CACHE") or Path.home() / ".cache" / "causalturn") / _SUBDIRECTORY


def get_cache_path(kind: str, key: object) -> Path:
    """Return the path of the entry for `key` in the namespace `kind`."""
    return _get_entries_directory() / kind / (compute_fingerprint(key) + _ENTRY_SUFFIX)


def read_cache(path: Path) -> Any:
    """Return the value of the entry at `path`, or None if it is missing, unreadable or damaged."""
    try:
        return json.loads(path.read_bytes())
    except OSError, ValueError:
        return None


@contextmanager
def use_read_only_cache() -> Iterator[None]:
    """Make `write_cache` store nothing during the block."""
    with _is_read_only.set(True):
        yield


def write_cache(path: Path, value: Any) -> Any:
    """Store `value` at `path`, readable only by the owner, and return it as `read_cache` will."""
    content = json.dumps(value).encode()
    write_cache_bytes(path, content)
    return json.loads(content)


def write_cache_bytes(path: Path, content: bytes) -> None:
    """Store `content` at `path`, readable only by the owner."""
    if _is_read_only.get():
        return
    directory, size = _get_entries_directory(), len(content) + _ENTRY_OVERHEAD_BYTES
    # Entries hold transcripts of users' calls.
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    if _free_bytes.get(directory, 0) < size:
        directory.chmod(0o700)
        _free_bytes[directory] = _evict_entries(directory)
    _free_bytes[directory] -= size
    with write_atomically(path) as temporary_path:
        temporary_path.touch(mode=0o600)
        temporary_path.write_bytes(content)


@contextmanager
def lock_cache_entry(path: Path) -> Iterator[None]:
    """Exclude other processes during the block, so that one of them computes the entry at `path` for all.

    If the cache is not writable, there is nothing to share and no lock is taken.
    """
    with ExitStack() as stack:
        with suppress(OSError):
            _get_entries_directory().mkdir(mode=0o700, parents=True, exist_ok=True)
            stack.enter_context(FileLock(path.with_suffix(".lock")))
        yield


def get_or_compute(kind: str, key: object, compute: Callable[[], Any]) -> Any:
    """Return the cached value for `key`, calling `compute` and storing its result on a miss."""
    path = get_cache_path(kind, key)
    return write_cache(path, compute()) if (value := read_cache(path)) is None else value


def get_file_hash(path: str | Path) -> str:
    """Return `compute_file_hash(path)`, cached until the file is written or moved.

    Loading a local model calls this, so it also works without a writable cache, as in a read-only container.
    """
    path = Path(path).resolve()
    entry_path = get_cache_path("file-hashes", (get_file_stamp(path), path.stat().st_ctime_ns))
    if (file_hash := read_cache(entry_path)) is None:
        file_hash = compute_file_hash(path)
        with suppress(OSError):
            write_cache(entry_path, file_hash)
    return file_hash


def _get_max_bytes() -> float:
    text = os.environ.get("CAUSALTURN_CACHE_GB") or _DEFAULT_MAX_GIGABYTES
    with suppress(ValueError):
        if float(text) >= 0:
            return 1e9 * float(text)
    raise InputError(f"CAUSALTURN_CACHE_GB must be a number of gigabytes, but is '{text}'")


def _evict_entries(directory: Path) -> float:
    """Delete entries until the cache is within `_EVICTION_TARGET` of its limit, and return the free bytes."""
    max_bytes = _get_max_bytes()
    entries = []
    for path in directory.glob("*/" + "[0-9a-f]" * FINGERPRINT_LENGTH + _ENTRY_SUFFIX):
        with suppress(FileNotFoundError):  # another process may be evicting too
            status = path.stat()
            order = (status.st_size < _LARGE_ENTRY_BYTES, status.st_mtime_ns)
            entries.append((order, status.st_size + _ENTRY_OVERHEAD_BYTES, path))
    used_bytes = sum(size for _, size, _ in entries)
    for _, size, path in sorted(entries):
        if used_bytes <= _EVICTION_TARGET * max_bytes:
            break
        path.unlink(missing_ok=True)
        used_bytes -= size
    return max_bytes - used_bytes
