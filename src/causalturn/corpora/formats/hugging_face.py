"""Hugging Face datasets, whose audio column holds paths or bytes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.parquet as parquet

from causalturn.corpora.inputs import SourcePath, is_audio_file
from causalturn.corpora.manifest import Manifest, Row, normalize_column_name
from causalturn.utils.errors import InputError
from causalturn.utils.files import write_bytes
from causalturn.utils.fingerprints import FINGERPRINT_LENGTH

#: The extension of extracted audio files, whose names are their content hashes.
EXTRACTED_AUDIO_SUFFIX = ".audio"
_BATCH_SIZE = 64
_SAVED_DATASET_MARKERS = ("state.json", "dataset_dict.json")

#: A record's location, and its columns.
type LocatedRecord = tuple[str, dict[str, Any]]


@contextmanager
def _open_parquet(path: Path) -> Iterator[parquet.ParquetFile]:
    try:
        with parquet.ParquetFile(path) as file:
            yield file
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"cannot read {path} as Parquet: {error}") from error


def read_parquet_records(path: Path) -> Iterator[dict[str, Any]]:
    """Yield each row of the Parquet file at `path`."""
    with _open_parquet(path) as file:
        for batch in file.iter_batches(_BATCH_SIZE):
            yield from batch.to_pylist()


def find_parquet_shards(source: SourcePath, required_column: str = "") -> list[Path]:
    """Return the Parquet files of `source` that have an audio column, and `required_column` if one is given.

    A directory that has more recordings than such rows is a directory of recordings, and has no shards.
    """
    if source.suffix == ".parquet":
        with _open_parquet(source.path) as file:
            return [source.path] if required_column in ("", *file.schema_arrow.names) else []
    shards, row_count = [], 0
    for path in (path for path in source.files if path.suffix.lower() == ".parquet"):
        with suppress(InputError), _open_parquet(path) as file:
            if any(map(_is_audio_column, file.schema_arrow)) and required_column in ("", *file.schema_arrow.names):
                shards.append(path)
                row_count += file.metadata.num_rows
    return shards if row_count >= sum(map(is_audio_file, source.files)) else []


def _is_audio_column(column: pyarrow.Field) -> bool:
    has_bytes = pyarrow.types.is_struct(column.type) and column.type.get_field_index("bytes") >= 0
    return has_bytes or normalize_column_name(column.name) == "audio_filepath"


def read_shards(source: SourcePath, shards: Sequence[Path]) -> Iterator[LocatedRecord]:
    """Yield the rows of `shards`, each with its location in `source`."""
    for shard in shards:
        prefix = "" if shard == source.path else f"{shard.relative_to(source.path).as_posix()} "
        for number, record in enumerate(read_parquet_records(shard), 1):
            yield f"{prefix}row {number}", record


def create_dataset_manifest(source: SourcePath, files: Sequence[Path]) -> Manifest:
    """Return an empty manifest for the dataset in `files`, whose audio paths are relative to `source`."""
    return Manifest(source.path / "data" if source.path.is_dir() else source.path, annotation_files=list(files))


def extract_audio_file(audio: str | Mapping[str, Any], directory: Path | None) -> str:
    """Return the path for the value `audio` of an audio column. Bytes are written to `directory`, unless it is None."""
    if isinstance(audio, str):
        return audio
    if not audio.get("bytes") or directory is None:
        return audio.get("path") or ""
    path = directory / (sha256(audio["bytes"]).hexdigest()[:FINGERPRINT_LENGTH] + EXTRACTED_AUDIO_SUFFIX)
    if not path.exists():
        write_bytes(path, audio["bytes"])
    return str(path.resolve())


def read_parquet(source: SourcePath) -> Manifest | None:
    """Read a Parquet file, or a directory of shards."""
    shards = find_parquet_shards(source)
    return _parse_records(source, shards, read_shards(source, shards)) if shards else None


def read_saved_dataset(source: SourcePath) -> Manifest | None:
    """Read every split of a directory from `save_to_disk`."""
    if not any((source.path / name).is_file() for name in _SAVED_DATASET_MARKERS):
        return None
    from datasets import DatasetDict, load_from_disk

    try:
        dataset = load_from_disk(str(source.path))
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"cannot read {source.path} as a saved dataset: {error}") from error
    splits = dataset.values() if isinstance(dataset, DatasetDict) else [dataset]
    # The Arrow format does not decode audio.
    tables = (table for split in splits for table in split.with_format("arrow").iter(_BATCH_SIZE))
    records = enumerate((record for table in tables for record in table.to_pylist()), 1)
    files = [path for path in source.files if path.suffix in (".arrow", ".json")]
    return _parse_records(source, files, ((f"row {number}", record) for number, record in records))


def _parse_records(source: SourcePath, files: Sequence[Path], records: Iterable[LocatedRecord]) -> Manifest:
    manifest = create_dataset_manifest(source, files)
    for location, record in records:
        with manifest.skip_on_error(location):
            columns = (name for name, value in record.items() if isinstance(value, dict) and "bytes" in value)
            if audio_column := next(columns, None):
                record["audio_filepath"] = extract_audio_file(record.pop(audio_column), source.audio_directory)
            manifest.rows[location] = Row.model_validate(record)
    return manifest
