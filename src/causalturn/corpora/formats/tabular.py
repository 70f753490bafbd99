"""JSONL manifests, and CSV and TSV manifests as spreadsheets save them."""

import csv
import io
import re
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from causalturn.corpora.inputs import SourcePath
from causalturn.corpora.manifest import Manifest, Row, normalize_column_name
from causalturn.utils.errors import InputError
from causalturn.utils.files import parse_json, read_numbered_lines, read_text

_DELIMITERS = "\t;,|"
_MAX_TITLE_ROWS, _MAX_TITLE_CHARACTERS = 20, 2**20
# The default of 128 KiB holds only about 2,500 timed words.
_MAX_CELL_CHARACTERS = 2**24
_TIME_COLUMNS = ("offset", "duration", "end", "clock_offset")
_LIST_COLUMNS = ("words", "segments", "turns", "hotwords")


def read_jsonl(source: SourcePath) -> Manifest | None:
    """Read any file as one JSON object per line."""
    if source.path.is_dir():
        return None
    manifest, has_objects = Manifest(source.path, annotation_files=[source.path]), False
    for number, line in read_numbered_lines(source.path):
        has_objects = has_objects or (line.lstrip().startswith("{") and line.rstrip().endswith("}"))
        with manifest.skip_on_error(f"line {number}"):
            manifest.rows[f"line {number}"] = Row.model_validate_json(line)
    if manifest.skipped and not has_objects:
        raise InputError(f"{source.path} is not JSONL: write one JSON object on each line")
    return manifest


def read_csv(source: SourcePath) -> Manifest | None:
    """Read a table with a header row."""
    if source.suffix not in (".csv", ".tsv", ".txt"):
        return None
    path, text = source.path, read_text(source.path)
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_CELL_CHARACTERS))
    delimiter, header_line = _find_header(path, text)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True)
    if delimiter == "\t" and not re.search(r'(^|\t)"[^\t]*"(\t|\r?$)', text, re.MULTILINE):
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, quoting=csv.QUOTE_NONE)
    manifest, header = Manifest(path, annotation_files=[path]), list[str]()
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            if reader.line_num == header_line:
                header = cells
            elif header and any(cells) and cells != header:
                with manifest.skip_on_error(location := f"line {reader.line_num}"):
                    if any(cells[len(header) :]):
                        raise InputError(f"it has more cells than the header: quote text that holds '{delimiter}'")
                    manifest.rows[location] = _parse_cells(dict(zip(header, cells, strict=False)), delimiter)
    except csv.Error as error:
        raise InputError(f"{path} line {reader.line_num} is not valid CSV: {error}") from error
    return manifest


def _find_header(path: Path, text: str) -> tuple[str, int]:
    """Return the delimiter and the line number of the first row that names an audio column."""
    for number, line in enumerate(islice(io.StringIO(text[:_MAX_TITLE_CHARACTERS], newline=""), _MAX_TITLE_ROWS), 1):
        delimiter = max(_DELIMITERS, key=line.count)
        with suppress(csv.Error):
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            if "audio_filepath" in map(normalize_column_name, cells):
                return delimiter, number
    raise InputError(f"{path} has no header with an audio column: call one `audio_filepath`, `audio`, `path` or `file`")


def _parse_cells(cells: Mapping[str, str], delimiter: str) -> Row:
    values: dict[str, Any] = {name: cell for name, cell in cells.items() if cell}
    is_filled = {normalize_column_name(name): bool(cell) for name, cell in cells.items()}
    if is_filled.get("end") and not is_filled.get("offset", True):
        raise InputError("it has an end time and no start time")
    for name, cell in values.items():
        if normalize_column_name(name) in _TIME_COLUMNS and delimiter != "," and re.fullmatch(r"-?\d+,\d+", cell):
            if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cell) and delimiter != ";":
                raise InputError(f"{name} '{cell}' could have a decimal comma or thousands: write it with a point")
            values[name] = cell.replace(",", ".")
        elif normalize_column_name(name) in _LIST_COLUMNS:
            values[name] = parse_json(cell, name) if cell.startswith("[") else re.split(r"\s*[,;]\s*", cell)
    return Row.model_validate(values)
