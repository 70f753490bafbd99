"""The pool: labeled examples that are stored as timelines, and whose audio is rendered on demand."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from hashlib import sha256
from itertools import batched
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.parquet as parquet
from pydantic import BaseModel, Field, JsonValue, TypeAdapter

from causalturn.audio.rendering import render_timeline
from causalturn.core.samples import Samples
from causalturn.core.timeline import Timeline
from causalturn.data.audio_paths import AudioPathResolver, FileIdentity
from causalturn.data.tables import report_damage
from causalturn.labeling.dictation.patterns import Pattern, select_patterns
from causalturn.utils.errors import InputError
from causalturn.utils.files import write_atomically
from causalturn.utils.fingerprints import FINGERPRINT_LENGTH
from causalturn.utils.records import Record

POOL_RECORD = "pool.json"

_ROW_GROUP_SIZE = 2000
_STRING = pyarrow.string()
_COLUMNS = pyarrow.schema(
    {"schema": _STRING, "timeline": _STRING, "cut": pyarrow.float64(), "context": _STRING, "target": _STRING}
)
_TIMELINE = TypeAdapter(Timeline)
_VERSION_1_HINDSIGHT_SCHEMAS = ("clip_end", "no_tail_fires", "next_speaker")


class _Version1Settings(BaseModel):
    patterns: dict[str, Pattern]
    builtin_patterns: tuple[str, ...] | None


class _Version1Record(BaseModel):
    """The keys from which `labelers` and `patterns` are derived."""

    settings: _Version1Settings
    schemas: dict[str, dict[str, int]]


class PoolRecord(Record):
    """The content of `pool.json`."""

    KIND = "pool"
    VERSION = 2

    #: A hash of the rows and of the content of their audio files. Set by `write_pool`.
    fingerprint: str = ""
    seed: int
    #: The `pool` config section that the pool was built with.
    settings: dict[str, JsonValue]
    #: Whether any training speech is synthetic.
    synthetic: bool
    #: The row count of each schema, by split.
    schemas: dict[str, dict[str, int]]
    #: The speaker ids of each split.
    speakers: dict[str, list[str]]
    #: The name of each schema's labeler, such as "causal" or "hindsight".
    labelers: dict[str, str]
    #: The dictation patterns that the labeler used, in order of precedence.
    patterns: dict[str, Pattern]
    #: The identity of each audio file, by stored path. Set by `write_pool`.
    audio_files: dict[str, FileIdentity] = Field(default_factory=dict)

    @classmethod
    def migrate(cls, values: dict[str, Any], version: int) -> dict[str, Any]:
        previous = _Version1Record.model_validate(values)
        labelers = {
            schema: "hindsight" if schema in _VERSION_1_HINDSIGHT_SCHEMAS else "causal"
            for row_counts in previous.schemas.values()
            for schema in row_counts
        }
        patterns = select_patterns(previous.settings.patterns, previous.settings.builtin_patterns)
        return values | {"labelers": labelers, "patterns": patterns}


@dataclass(frozen=True)
class Example:
    """A timeline, the time at which it is cut, a context, and the target transcript at that time."""

    schema: str
    timeline: Timeline
    cut: float
    context: str
    target: str

    def render_audio(self) -> Samples:
        """Render the audio up to the cut."""
        return render_timeline(self.timeline.until(self.cut))


@dataclass(frozen=True)
class Split:
    """A sequence of examples. Rows stay in Arrow memory until they are indexed."""

    rows: pyarrow.Table
    #: Maps a stored audio path to the current one. `dataclasses.replace(split, rows=...)` preserves it.
    resolve_path: Callable[[str], str] = str
    #: Names the split in error messages.
    location: str = "the pool"

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Example:
        (row,) = self.rows.slice(range(len(self))[index], 1).to_pylist()
        with report_damage(self.location):
            timeline = _TIMELINE.validate_json(row["timeline"])
        return Example(**{**row, "timeline": timeline.map_audio_paths(self.resolve_path)})

    def get_column(self, name: str) -> list[Any]:
        """Return the stored values of the column `name`."""
        return self.rows[name].to_pylist()

    @property
    def durations(self) -> list[float]:
        return self.get_column("cut")

    @property
    def first_audio_indices(self) -> list[int]:
        """For each example, the index of the first example that has the same audio."""
        first_indices: dict[tuple[bytes, float], int] = {}
        digests = (sha256(timeline.as_buffer()).digest() for timeline in self.rows["timeline"])
        keys = zip(digests, self.durations, strict=True)
        return [first_indices.setdefault(key, index) for index, key in enumerate(keys)]


@dataclass(frozen=True)
class Pool:
    train: Split
    holdout: Split
    record: PoolRecord


def serialize_example(example: Example) -> dict[str, Any]:
    """Convert `example` to a Parquet row."""
    return {**vars(example), "timeline": _TIMELINE.dump_json(example.timeline).decode()}


def write_pool(directory: Path, splits: Mapping[str, Iterable[dict[str, Any]]], record: PoolRecord) -> None:
    """Write a pool atomically. Memory use does not depend on the row count.

    Args:
        directory: The pool's directory, which is replaced if it exists.
        splits: The rows from `serialize_example`, for "train" and "holdout".
        record: The pool's record. Its `fingerprint` and `audio_files` are computed here.
    """
    digest = sha256()
    identities: dict[str, FileIdentity] = {}

    def get_content_hash(path: str) -> str:
        if path not in identities:
            identities[path] = FileIdentity.from_path(path)
        return identities[path].hash

    with write_atomically(directory) as temporary_directory:
        temporary_directory.mkdir()
        for name, rows in splits.items():
            with parquet.ParquetWriter(temporary_directory / f"{name}.parquet", _COLUMNS, compression="zstd") as writer:
                for batch in batched(rows, _ROW_GROUP_SIZE, strict=False):
                    for row in batch:
                        timeline = _TIMELINE.validate_json(row["timeline"]).map_audio_paths(get_content_hash)
                        digest.update(repr((name, row | {"timeline": _TIMELINE.dump_json(timeline)})).encode())
                    writer.write_table(pyarrow.Table.from_pylist(batch, _COLUMNS))
        computed_fields = {"fingerprint": digest.hexdigest()[:FINGERPRINT_LENGTH], "audio_files": identities}
        record.model_copy(update=computed_fields).write(temporary_directory / POOL_RECORD)


def read_pool(directory: Path) -> Pool:
    """Read the pool in `directory`. Audio paths are resolved when an example is indexed."""
    record = PoolRecord.read(directory / POOL_RECORD)
    stored_splits = [_read_split(directory / f"{name}.parquet") for name in ("train", "holdout")]
    resolver = AudioPathResolver(directory, record.audio_files, partial(_iterate_timelines, stored_splits))
    train, holdout = (replace(split, resolve_path=resolver.resolve_path) for split in stored_splits)
    return Pool(train, holdout, record)


def _read_split(path: Path) -> Split:
    with report_damage(path):
        rows = parquet.read_table(path)
    if set(rows.column_names) != set(_COLUMNS.names):
        raise InputError(f"{path} is damaged: its columns are {rows.column_names}, expected {_COLUMNS.names}")
    return Split(rows, location=str(path))


def _iterate_timelines(splits: Iterable[Split]) -> Iterator[Timeline]:
    return (split[index].timeline for split in splits for index in range(len(split)))
