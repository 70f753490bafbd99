"""Resolution of stored audio paths after a pool or a prepared corpus has been moved.

A stored path is absolute. If it no longer holds the file, each of its suffixes is tried under the dataset's directory
and under that directory's ancestors. This finds audio that was moved together with the dataset.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict

from causalturn.audio.decoding import read_audio_info
from causalturn.core.timeline import Timeline
from causalturn.utils.cache import get_file_hash
from causalturn.utils.errors import InputError
from causalturn.utils.logging import log_message

# Seconds by which a span may exceed the duration in its file's header.
_DURATION_TOLERANCE = 0.1


class FileIdentity(BaseModel):
    """The content of an audio file at the time that a dataset was written."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    size: int
    mtime_ns: int
    hash: str

    @classmethod
    def from_path(cls, path: str) -> Self:
        status = Path(path).stat()
        return cls(size=status.st_size, mtime_ns=status.st_mtime_ns, hash=get_file_hash(path))

    def matches_file(self, path: Path, trust_mtime: bool) -> bool:
        """Return whether `path` has this content. With `trust_mtime`, an equal size and mtime avoid hashing it."""
        if not path.is_file() or (status := path.stat()).st_size != self.size:
            return False
        return (trust_mtime and status.st_mtime_ns == self.mtime_ns) or get_file_hash(path) == self.hash


class AudioPathResolver:
    """Maps the stored audio paths of one dataset to current paths, on first use.

    Args:
        directory: The dataset's current directory.
        identities: The identity of each stored path. Version 1 datasets have none.
        read_timelines: Returns all stored timelines. It is called only if a file without an identity is missing.
    """

    def __init__(
        self, directory: Path, identities: Mapping[str, FileIdentity], read_timelines: Callable[[], Iterable[Timeline]]
    ) -> None:
        self._directory = directory.resolve()
        self._identities = identities
        self._read_timelines = read_timelines
        self._resolved_paths: dict[str, str] = {}

    def resolve_path(self, stored_path: str) -> str:
        """Return the current path of a file, or `stored_path` if it is missing, so that only reading it fails.

        Raises:
            InputError: The file at `stored_path` was replaced, and no copy of the original was found.
        """
        if stored_path not in self._resolved_paths:
            path, identity = Path(stored_path), self._identities.get(stored_path)
            resolved = self._find_by_identity(path, identity) if identity else self._find_by_layout(path)
            self._resolved_paths[stored_path] = stored_path if resolved == path else str(resolved)
        return self._resolved_paths[stored_path]

    def _list_candidates(self, path: Path) -> Iterator[Path]:
        """Yield the paths that `path` may have been moved to, with the longest suffix first."""
        for index in range(bool(path.anchor), len(path.parts)):
            for ancestor in (self._directory, *self._directory.parents):
                yield ancestor.joinpath(*path.parts[index:])

    def _find_by_identity(self, path: Path, identity: FileIdentity) -> Path:
        for candidate in chain([path], self._list_candidates(path)):
            if identity.matches_file(candidate, trust_mtime=candidate == path):
                return candidate
        if path.exists():
            raise InputError(
                f"{path} has changed since {self._directory} was written: restore the file, or create that directory "
                "again with --overwrite"
            )
        return path

    def _find_by_layout(self, path: Path) -> Path:
        return path if path.exists() else self._moved_directories.get(path.parent, path.parent) / path.name

    @cached_property
    def _moved_directories(self) -> dict[Path, Path]:
        """The current location of each directory whose files are all missing and have no identity."""
        min_durations: dict[Path, dict[str, float]] = defaultdict(dict)
        for timeline in self._read_timelines():
            span_ends = [(span.path, span.offset + span.duration) for span in timeline.spans]
            for stored_path, end in [*span_ends, *((path, 0.0) for path in timeline.audio_paths)]:
                path = Path(stored_path)
                min_durations[path.parent][path.name] = max(end, min_durations[path.parent].get(path.name, 0))
        moved = {
            directory: target
            for directory, durations in min_durations.items()
            if (target := self._find_moved_directory(directory, durations))
        }
        if moved:
            source, target = next(iter(moved.items()))
            log_message(
                f"{self._directory} has format version 1, which stores no audio hashes. Moved audio is matched by name "
                f"and duration: {source} is read from {target} ({len(moved)} directories in total)"
            )
        return moved

    def _find_moved_directory(self, directory: Path, min_durations: Mapping[str, float]) -> Path | None:
        """Return the only directory that has every file of `min_durations`, each at least that many seconds long."""
        if any((directory / name).exists() for name in min_durations):
            return None
        first_name = next(iter(min_durations))
        matches = {
            candidate.resolve()
            for candidate in (path.parent for path in self._list_candidates(directory / first_name))
            if all(_has_duration(candidate / name, duration) for name, duration in min_durations.items())
        }
        contents = (tuple(get_file_hash(match / name) for name in min_durations) for match in matches)
        if len(matches) > 1 and len(set(contents)) > 1:
            raise InputError(
                f"{directory}, which {self._directory} refers to, may now be any of "
                f"{', '.join(sorted(map(str, matches)))}: create a symbolic link at its old path"
            )
        return min(matches, default=None)


def _has_duration(path: Path, min_duration: float) -> bool:
    return path.is_file() and read_audio_info(path).duration >= min_duration - _DURATION_TOLERANCE
