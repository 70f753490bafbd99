"""Hashes that identify settings, inputs and cache entries."""

import hashlib
import json
from pathlib import Path

#: The number of hexadecimal digits in a fingerprint.
FINGERPRINT_LENGTH = 24


def compute_fingerprint(*parts: object) -> str:
    """Hash `parts` as JSON. A value that JSON cannot represent is hashed by its `repr`."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=repr).encode()).hexdigest()[:FINGERPRINT_LENGTH]


def compute_file_hash(path: str | Path) -> str:
    """Hash all bytes of the file at `path`. The result does not depend on its name or mtime."""
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:FINGERPRINT_LENGTH]


def get_file_stamp(path: str | Path) -> tuple[str, int, int]:
    """Return the path, size and mtime of a file: a cache key that changes when the file is written or moved."""
    status = Path(path).stat()
    return str(path), status.st_size, status.st_mtime_ns
