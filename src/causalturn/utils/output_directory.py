"""Ownership of output files: a command overwrites and removes only the files that it recorded as its own."""

import glob
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Annotated, Self

from filelock import FileLock, Timeout
from pydantic import AfterValidator, Field

from causalturn.utils import distributed
from causalturn.utils.errors import InputError
from causalturn.utils.files import remove_path
from causalturn.utils.records import Record

FILE_LIST_NAME = ".causalturn-files.json"
_LOCK_NAME = ".causalturn.lock"
_STAGING_NAME = ".causalturn-staging"


def _validate_relative_path(name: str) -> str:
    path = PurePosixPath(name)
    if not path.parts or path.is_absolute() or ".." in path.parts:
        raise ValueError(f"'{name}' is not a path inside the output directory")
    return name


_RelativePath = Annotated[str, AfterValidator(_validate_relative_path)]


class FileList(Record):
    """The files that commands wrote in one output directory."""

    KIND = "file-list"

    #: File paths by group.
    files: dict[str, list[_RelativePath]] = Field(default_factory=dict)
    #: Glob patterns by group, for writes in progress. They identify the files of a process that was killed.
    claims: dict[str, list[_RelativePath]] = Field(default_factory=dict)


class OutputDirectory:
    """An output directory that may also hold the user's files. Use it as a context manager, which holds its lock.

    Files belong to a named *group*, the unit of replacement: a stage of a run, or an export. *Patterns* are globs,
    relative to the directory, that match files. They should be as narrow as the writer allows, since an unrecorded
    file that matches one is a collision.

    The context manager is reentrant for one instance. Under `accelerate launch`, every rank must make the same calls
    (not inside `run_on_main_process`): the main process does the work, and its errors are raised on all ranks.

    Args:
        path: The directory, which is created if needed.
        overwrite: Whether `check_replaceable` permits replacing a group. It never applies to other files.
        inputs: The files and directories that the command reads. Nothing is written to or removed from one that is
            inside `path`. A directory that contains `path` is allowed; `path` itself is not.
    """

    def __init__(self, path: str | Path, overwrite: bool = False, inputs: Iterable[str | Path] = ()):
        self.path = Path(path)
        self.overwrite = overwrite
        self.inputs = list(inputs)
        self._cleanup = ExitStack()
        self._depth = 0

    def __enter__(self) -> Self:
        if not self._depth:
            distributed.run_on_main_process(self._acquire)
        self._depth += 1
        return self

    def __exit__(self, *exception: object) -> None:
        self._depth -= 1
        if not self._depth:
            self._cleanup.close()

    def list_files(self, group: str) -> list[Path]:
        """Return the recorded files of `group` that exist."""
        return distributed.run_on_main_process(lambda: [self.path / name for name in self._get_names(group)])

    def is_recorded(self, name: str) -> bool:
        """Return whether any group has the relative path `name`. This is not a collective call."""
        return any(name in names for names in self._read_file_list().files.values())

    def adopt(self, group: str, patterns: Sequence[str]) -> None:
        """Record the files that match `patterns` as those of `group`, unless the group was ever recorded.

        Version 1 outputs have no file list. Call this only after reading a record that proves such an output is here.
        """

        def adopt_files() -> None:
            file_list = self._read_file_list()
            if group not in file_list.files:
                recorded = {name for names in file_list.files.values() for name in names}
                self._update(group, self._match_files(patterns) - recorded)

        distributed.run_on_main_process(adopt_files)

    def check_writable(self, group: str, patterns: Sequence[str]) -> None:
        """Raise `InputError` if writing `patterns` would change an input, or a file that is not of `group`."""
        distributed.run_on_main_process(lambda: self._check_writable(group, patterns))

    def check_replaceable(self, group: str, reason: str = "already exists") -> None:
        """Raise `InputError`, with `reason` after the file name, if `group` has files and `overwrite` is off."""
        if not self.overwrite and (paths := self.list_files(group)):
            raise InputError(f"{paths[0]} {reason}: choose another --out, or pass --overwrite")

    def remove(self, group: str) -> None:
        """Remove the files of `group`, and the subdirectories that become empty."""
        distributed.run_on_main_process(lambda: self._remove(group))

    @contextmanager
    def claim(self, group: str, patterns: Sequence[str]) -> Iterator[None]:
        """Add to `group` the files that the block writes in place and that match `patterns`, even if it fails."""

        def begin_claim() -> None:
            self._check_writable(group, patterns)
            self._update(group, self._get_names(group), patterns)

        distributed.run_on_main_process(begin_claim)
        try:
            yield
            distributed.gather_objects(None)  # A barrier: every rank has finished writing.
        finally:
            if distributed.get_rank() == 0:
                self._end_claim(group)

    @contextmanager
    def stage(self, group: str) -> Iterator[Path]:
        """Yield an empty directory whose files replace those of `group`, at the same relative paths, on success.

        Use this when the file names are not known in advance. If the block fails, or a name collides, nothing changes.
        """
        staging_directory = self.path / _STAGING_NAME / group

        def publish_files() -> None:
            names = [
                path.relative_to(staging_directory).as_posix()
                for path in sorted(staging_directory.rglob("*"))
                if path.is_file()
            ]
            patterns = list(map(glob.escape, names))
            self._check_writable(group, patterns)
            self._remove(group)
            self._update(group, (), patterns)
            for name in names:
                (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                (staging_directory / name).replace(self.path / name)
            self._update(group, names)

        distributed.run_on_main_process(lambda: staging_directory.mkdir(parents=True))
        try:
            yield staging_directory
            distributed.gather_objects(None)  # A barrier, as in `claim`.
            distributed.run_on_main_process(publish_files)
        finally:
            if distributed.get_rank() == 0:
                remove_path(staging_directory)
                _remove_empty_directories([staging_directory.parent])

    def _acquire(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file: --out needs a directory")
        self._check_inputs(())
        self.path.mkdir(parents=True, exist_ok=True)
        with ExitStack() as cleanup:
            try:
                cleanup.enter_context(FileLock(self.path / _LOCK_NAME, timeout=0, thread_local=False))
            except Timeout as error:
                raise InputError(
                    f"{self.path} is in use by another command: wait for it to finish, or choose another --out"
                ) from error
            remove_path(self.path / _STAGING_NAME)
            for group in self._read_file_list().claims:
                self._end_claim(group)
            self._cleanup = cleanup.pop_all()

    def _read_file_list(self) -> FileList:
        path = self.path / FILE_LIST_NAME
        return FileList.read(path) if path.exists() else FileList()

    def _update(self, group: str, names: Iterable[str], patterns: Sequence[str] = ()) -> None:
        file_list = self._read_file_list()
        claims = file_list.claims | {group: list(patterns)}
        FileList(
            files=file_list.files | {group: sorted(names)},
            claims={name: claim for name, claim in claims.items() if claim},
        ).write(self.path / FILE_LIST_NAME)

    def _is_regular_file(self, name: str) -> bool:
        """Whether `name` is a file that is reached without a symbolic link, whose target would be the user's."""
        path = self.path.resolve() / name
        return path.is_file() and path.resolve() == path

    def _get_names(self, group: str) -> list[str]:
        return list(filter(self._is_regular_file, self._read_file_list().files.get(group, ())))

    def _match_files(self, patterns: Sequence[str]) -> set[str]:
        names = {path.relative_to(self.path).as_posix() for pattern in patterns for path in self.path.glob(pattern)}
        return set(filter(self._is_regular_file, names))

    def _end_claim(self, group: str) -> None:
        patterns = self._read_file_list().claims.get(group, [])
        # A process that was killed inside `write_atomically` leaves its temporary file or directory.
        for prefix in _list_prefixes(patterns):
            if prefix.name != "**":
                for path in list(self.path.glob(str(prefix.with_name(f".{prefix.name}.*.partial")))):
                    remove_path(path)
        self._update(group, self._match_files(patterns).union(self._get_names(group)))

    def _check_inputs(self, patterns: Sequence[str]) -> None:
        root, prefixes = self.path.resolve(), _list_prefixes(patterns)
        for name in self.inputs:
            path = Path(name).expanduser().resolve()
            if path == root or (
                path.is_relative_to(root) and any(path.relative_to(root).full_match(prefix) for prefix in prefixes)
            ):
                raise InputError(f"{name} is both an input and an output of this command: choose another --out")

    def _check_writable(self, group: str, patterns: Sequence[str]) -> None:
        self._check_inputs(patterns)
        owned = {self.path / name for name in self._get_names(group)}
        file_patterns = set(map(PurePosixPath, patterns))
        for prefix in _list_prefixes(patterns):
            allows_directory = prefix not in file_patterns or prefix.name == "**"
            for path in self.path.glob(str(prefix)):
                if path.is_symlink():
                    raise InputError(f"{path} is a symbolic link, and is not written through: choose another --out")
                if path not in owned and not (allows_directory and path.is_dir()):
                    raise InputError(
                        f"{path} was not written by this command, and is never overwritten: "
                        "move it, or choose another --out"
                    )

    def _remove(self, group: str) -> None:
        names = self._get_names(group)
        self._check_inputs(list(map(glob.escape, names)))
        for name in names:
            (self.path / name).unlink()
        _remove_empty_directories(self.path / prefix for prefix in reversed(_list_prefixes(names)))
        if group in self._read_file_list().files:
            self._update(group, ())


def _list_prefixes(patterns: Iterable[str]) -> list[PurePosixPath]:
    """Return `patterns` and their parent directories, parents first."""
    paths = map(PurePosixPath, patterns)
    return sorted({prefix for path in paths for prefix in (path, *path.parents[:-1])})


def _remove_empty_directories(paths: Iterable[Path]) -> None:
    for path in paths:
        with suppress(OSError):
            path.rmdir()
