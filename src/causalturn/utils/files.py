"""Atomic writes, and text input with size limits."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TextIO

from pydantic_core import from_json

from causalturn.utils.errors import InputError

#: The limits on a file that is read whole and on one line of a JSONL file, in characters.
MAX_TEXT_LENGTH, MAX_LINE_LENGTH = 256 * 2**20, 16 * 2**20


def remove_path(path: Path) -> None:
    """Delete a file or a directory tree, if it exists. A symbolic link is deleted, and not its target."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, and move it to `path` if the block succeeds.

    An existing directory is not deleted: files are replaced by name, and its other files remain.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield temporary_path
        _move_into_place(temporary_path, path)
    finally:
        remove_path(temporary_path)


def _move_into_place(source: Path, target: Path) -> None:
    if source.is_dir() and target.is_dir():
        # JSON records go last, because their presence marks a directory as complete.
        for child in sorted(source.iterdir(), key=lambda child: child.suffix == ".json"):
            _move_into_place(child, target / child.name)
    else:
        source.replace(target)


def write_bytes(path: Path, content: bytes) -> None:
    """Write `content` to `path` atomically."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


@contextmanager
def _open_text(path: Path) -> Iterator[TextIO]:
    if "\0" in str(path):
        raise InputError(f"cannot read {str(path)!r}: the path contains a NUL character")
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8") from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def read_text(path: Path) -> str:
    """Read a UTF-8 file of at most `MAX_TEXT_LENGTH` characters, or raise `InputError`."""
    chunks: list[str] = []
    length = 0
    with _open_text(path) as file:
        while chunk := file.read(2**20):
            chunks.append(chunk)
            if (length := length + len(chunk)) > MAX_TEXT_LENGTH:
                raise InputError(f"{path} is over the limit of {MAX_TEXT_LENGTH // 2**20} MiB of text: split it")
    return "".join(chunks)


def read_numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Stream the non-blank lines of a UTF-8 file, with their one-based numbers and without line endings."""
    with _open_text(path) as file:
        for number, raw_line in enumerate(iter(partial(file.readline, MAX_LINE_LENGTH + 1), ""), 1):
            line = raw_line.removesuffix("\n")
            if len(line) > MAX_LINE_LENGTH:
                raise InputError(f"{path} line {number} is over the limit of {MAX_LINE_LENGTH // 2**20} MiB")
            if line.strip():
                yield number, line


def parse_json(text: str, origin: str) -> Any:
    """Parse JSON nested at most 200 levels deep, or raise an `InputError` that names `origin`."""
    try:
        return from_json(text)
    except ValueError as error:
        raise InputError(f"{origin} is not valid JSON: {error}") from error
