"""eot-bench's format: each row is one turn, with its silences. The last one ends the turn, unless it is a `hold`."""

from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from causalturn.corpora.formats.hugging_face import (
    create_dataset_manifest,
    extract_audio_file,
    find_parquet_shards,
    read_shards,
)
from causalturn.corpora.inputs import SourcePath
from causalturn.corpora.manifest import Interval, Manifest, Row
from causalturn.utils.errors import InputError
from causalturn.utils.files import read_numbered_lines

_SPANS_COLUMN = "silence_spans"


class _SilenceSpan(Interval):
    label: str = ""


class _Word(BaseModel):
    word: str
    end: float


class _BenchmarkRow(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    id: str
    language: str = "en"
    audio: str | dict[str, Any]
    silence_spans: list[_SilenceSpan] = Field(min_length=1)
    words: list[_Word] | None = None


def read_eot_bench(source: SourcePath) -> Manifest | None:
    """Read the rows in `source.language` of a JSONL file, a Parquet file or a directory of shards."""
    records: Iterable[tuple[str, Any]]
    if files := find_parquet_shards(source, _SPANS_COLUMN):
        records = read_shards(source, files)
    elif _SPANS_COLUMN in source.json_keys:
        files, records = [source.path], ((f"row {number}", line) for number, line in read_numbered_lines(source.path))
    else:
        return None
    manifest = create_dataset_manifest(source, files)
    manifest.word_clock = "segment"
    for location, record in records:
        with manifest.skip_on_error(location):
            if isinstance(record, str):
                row = _BenchmarkRow.model_validate_json(record)
            else:
                row = _BenchmarkRow.model_validate(record)
            if row.language.strip().lower().startswith(source.language):
                manifest.rows[location] = _convert_row(row, extract_audio_file(row.audio, source.audio_directory))
            else:
                manifest.excluded[f"the language is not '{source.language}'"].append(location)
    return manifest


def _convert_row(row: _BenchmarkRow, audio_path: str) -> Row:
    """The silences are the ground truth, so each run of speech between them becomes one word."""
    spans = sorted(row.silence_spans, key=lambda span: span.start)
    onsets = [0.0, *(span.end for span in spans)]
    runs = [
        Interval(start=onset, end=span.start) for onset, span in zip(onsets, spans, strict=False) if span.start > onset
    ]
    if not runs:
        raise InputError("its silences leave no speech")
    ends_mid_turn = spans[-1].label == "hold"
    for word in row.words or ():
        run = next((run for run in reversed(runs) if run.start < word.end), runs[0])
        if not ends_mid_turn or word.end <= spans[-1].end:
            run.text = f"{run.text} {word.word}".strip()
    return Row(
        audio_filepath=audio_path or row.id,
        id=row.id,
        duration=spans[-1].end if ends_mid_turn else None,
        words=runs,
        turns=[Interval(start=0, end=span.start) for span in spans if span.label == "eot" or span is spans[-1]],
        ends_mid_turn=ends_mid_turn,
    )
