"""The files of a source: directory listings and archives."""

import os
import shutil
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import BadZipFile

from causalturn.audio.decoding import AUDIO_SUFFIXES
from causalturn.core.language import ENGLISH
from causalturn.data.timelines import TIMELINES_RECORD
from causalturn.utils.errors import InputError
from causalturn.utils.files import parse_json, read_numbered_lines

_HIDDEN_PREFIXES = (".", "__")
#: A directory with one of these files is the output of a command.
OUTPUT_MARKERS = ("run.json", "comparison.json", TIMELINES_RECORD)


@dataclass
class SourcePath:
    """A file or directory whose format is to be recognized."""

    path: Path
    #: Receives audio that the source embeds as bytes. If None, that audio is not extracted.
    audio_directory: Path | None = None
    #: The rows to read, in a format that has several languages.
    language: str = ENGLISH

    @property
    def suffix(self) -> str:
        """The lower-case extension; "" for a directory."""
        return "" if self.path.is_dir() else self.path.suffix.lower()

    @cached_property
    def files(self) -> list[Path]:
        """The files in the directory, recursively; empty if `path` is a file."""
        return list_visible_files(self.path)

    @cached_property
    def json_keys(self) -> set[str]:
        """The keys of the JSON object on the file's first line; empty if there is none."""
        with suppress(InputError):
            for _, line in read_numbered_lines(self.path):
                value = parse_json(line, str(self.path))
                return set(value) if isinstance(value, dict) else set()
        return set()


def is_audio_file(path: Path) -> bool:
    """Return whether `path` has the extension of an audio container."""
    return path.suffix.lower() in AUDIO_SUFFIXES


def list_visible_files(directory: Path) -> list[Path]:
    """List the files under `directory`, through symbolic links, without hidden files.

    Of a subdirectory that is the output of a command, only the marker file is listed.
    """
    files, visited = [], set()
    for parent, subdirectories, names in os.walk(directory, followlinks=True):
        markers = [name for name in OUTPUT_MARKERS if name in names and Path(parent) != directory]
        is_visited = (real_path := os.path.realpath(parent)) in visited
        visited.add(real_path)
        visible_subdirectories = sorted(name for name in subdirectories if not name.startswith(_HIDDEN_PREFIXES))
        subdirectories[:] = [] if markers or is_visited else visible_subdirectories
        if not is_visited:
            files += [Path(parent, name) for name in markers or names if not name.startswith(_HIDDEN_PREFIXES)]
    return sorted(files)


@contextmanager
def unpack_archive(path: Path) -> Iterator[Path]:
    """Yield a temporary directory with the contents of the zip or tar file `path`, or `path` if it is a directory."""
    if path.is_dir():
        yield path
        return
    with TemporaryDirectory() as temporary_directory:
        try:
            if path.suffix.lower() == ".zip":
                shutil.unpack_archive(path, temporary_directory, "zip")
            else:
                with tarfile.open(path) as archive:
                    archive.extractall(temporary_directory, filter="data")
        except (tarfile.TarError, BadZipFile, shutil.ReadError, EOFError) as error:
            raise InputError(f"cannot unpack {path}: {str(error).splitlines()[0]}") from error
        yield Path(temporary_directory)
