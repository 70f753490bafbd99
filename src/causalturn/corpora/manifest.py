"""The rows that every reader produces, and the account of the inputs that are not used."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from causalturn.corpora.config import WordClock
from causalturn.utils.errors import InputError, SetupError, format_validation_error
from causalturn.utils.logging import log_message

_MAX_LOGGED_ROWS = 10
_MAX_LOGGED_NAMES = 5
# A manifest is rejected if its invalid rows exceed both limits.
_MAX_SKIPPED_ROWS = 10
_MAX_SKIPPED_FRACTION = 0.1
# Far above any real time, and low enough that a sample index fits in 64 bits.
_MAX_TIME = 1e10

_ALIASES_BY_COLUMN = {
    "audio_filepath": "audio audio_path audio_file file file_name filename file_path filepath path wav wav_filename",
    "text": "transcript transcription sentence",
    "speaker": "speaker_id client_id spk",
    "offset": "start start_time begin_time",
    "end": "end_time",
    "call": "call_id",
}
_COLUMN_BY_ALIAS = {alias: column for column, aliases in _ALIASES_BY_COLUMN.items() for alias in aliases.split()}

Seconds = Annotated[float, Field(ge=0, le=_MAX_TIME)]


def normalize_column_name(name: str) -> str:
    """Return the `Row` field for a column `name`, in any letter case and under any known alias."""
    identifier = re.sub(r"[\s-]+", "_", name.strip().lower())
    return _COLUMN_BY_ALIAS.get(identifier, identifier)


def _normalize_keys(values: dict[str, Any]) -> dict[str, Any]:
    return {key.strip().lower(): value for key, value in values.items() if value is not None}


class _InputModel(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False, str_strip_whitespace=True)


class Interval(_InputModel):
    """A word, a segment or a turn, in seconds."""

    start: Seconds
    end: Seconds
    text: str = Field("", validation_alias=AliasChoices("word", "text"))

    @model_validator(mode="before")
    @classmethod
    def _parse_keys_or_pair(cls, values: Any) -> Any:
        if isinstance(values, dict):
            return _normalize_keys(values)
        return dict(zip(("start", "end"), values, strict=False)) if isinstance(values, list | tuple) else values

    @model_validator(mode="after")
    def _validate_order(self) -> Self:
        if self.end < self.start:
            raise ValueError(f"ends at {self.end:g} s, before its start at {self.start:g} s")
        return self


class Row(_InputModel):
    """A time range of one channel of one file; see docs/data.md. Other columns are in `model_extra`."""

    model_config = ConfigDict(extra="allow")

    audio_filepath: str = Field(min_length=1)
    id: str = ""
    speaker: str = ""
    #: False if `speaker` distinguishes speakers only within one file.
    speaker_known: bool = True
    text: str = ""
    offset: Seconds = 0
    duration: float | None = Field(None, gt=0, le=_MAX_TIME)
    channel: int | None = Field(None, ge=0)
    words: list[Interval] = Field(default_factory=list)
    #: Timed utterances, which are aligned separately if there are no `words`.
    segments: list[Interval] = Field(default_factory=list)
    turns: list[Interval] = Field(default_factory=list)
    #: Whether the audio ends before the last turn does.
    ends_mid_turn: bool = False
    call: str = ""
    #: The side of the call, such as "caller". By default, the channel index.
    side: str = ""
    #: Added to this side's times to obtain times on the call's clock.
    clock_offset: float = 0
    #: The call's task type.
    task: str = ""
    synthetic: bool = False
    context: str = ""
    hotwords: tuple[str, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _resolve_aliases(cls, values: Any) -> Any:
        """A field's own name takes precedence over an alias, and an earlier alias over a later one."""
        if not isinstance(values, dict):
            return values
        values = _normalize_keys(values)
        values = {normalize_column_name(key): value for key, value in reversed(values.items())} | values
        if "end" in values and "duration" not in values:
            interval = Interval.model_validate({"start": values.get("offset", 0), "end": values["end"]})
            values["duration"] = round(interval.end - interval.start, 6)
        return values

    @field_validator("audio_filepath")
    @classmethod
    def _reject_nul(cls, path: str) -> str:
        if "\0" in path:
            raise ValueError("contains a NUL character")
        return path

    @field_validator("speaker", "side", "call")
    @classmethod
    def _normalize_label(cls, label: str) -> str:
        return unicodedata.normalize("NFKC", label)

    def copy_with(self, **changes: Any) -> Self:
        """Return a copy with `changes`, which are not validated."""
        return self.model_copy(update=changes)


@dataclass
class Manifest:
    """The rows of a source. Every input ends up in `rows`, `skipped` or `excluded`."""

    #: Relative audio paths start at this path's parent. The path need not exist.
    path: Path
    #: The rows by location, such as "line 3".
    rows: dict[str, Row] = field(default_factory=dict)
    #: Sides of calls that have timed words and no audio. They mark the other side's turn ends.
    context_rows: list[Row] = field(default_factory=list)
    #: One message for each invalid row.
    skipped: list[str] = field(default_factory=list)
    #: The names of inputs that are left out without being errors, by reason.
    excluded: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    #: The files other than audio that the reader opened.
    annotation_files: list[Path] = field(default_factory=list)
    #: The corpus's own split of each speaker, if it defines one.
    speaker_splits: dict[str, str] = field(default_factory=dict)
    #: The origin of word times, if the format defines it.
    word_clock: WordClock | None = None
    #: Whether rows without text are recordings to transcribe instead of errors.
    is_untranscribed: bool = False
    #: Whether each row is a single word, which is timed by its amplitude.
    has_isolated_words: bool = False

    @property
    def source_path(self) -> Path:
        """The manifest file, or the directory of a source that has none."""
        return self.path if self.path.is_file() else self.path.parent

    @contextmanager
    def skip_on_error(self, location: str) -> Iterator[None]:
        """Record an input error of the block in `skipped`, and suppress it."""
        try:
            yield
        except ValidationError as error:
            self.skipped.append(f"{location}: {format_validation_error(error)}")
        except SetupError:
            raise
        except InputError as error:
            self.skipped.append(f"{location}: {error}")

    def locate_audio(self, row: Row) -> Path:
        """Return the path of `row`'s audio: relative to the manifest or, as in NeMo, to the working directory."""
        # Unlike Path.expanduser, this accepts a name that is no user's, such as `~$call.wav`.
        stated_path = Path(os.path.expanduser(row.audio_filepath.replace("\\", "/")))  # noqa: PTH111
        path = self.path.parent / stated_path
        return stated_path if stated_path.is_file() and not path.is_file() else path

    def resolve_audio_path(self, row: Row) -> Path:
        """Return the absolute path of `row`'s audio, with symbolic links resolved."""
        return self.locate_audio(row).resolve()

    def list_input_files(self) -> list[Path]:
        """Return the annotation files and the audio files that exist."""
        rows_by_file = {row.audio_filepath: row for row in self.rows.values()}
        return [*self.annotation_files, *filter(Path.is_file, map(self.locate_audio, rows_by_file.values()))]

    def find_duplicates(self) -> dict[str, str]:
        """Map the location of each row that repeats an earlier one, apart from its `id`, to that row's location."""
        fields = set(Row.model_fields) - {"id"}
        first_locations: dict[str, str] = {}
        return {
            location: first_location
            for location, row in self.rows.items()
            if (first_location := first_locations.setdefault(row.model_dump_json(include=fields), location)) != location
        }

    def reject_duplicates(self) -> None:
        """Raise `InputError` if a row repeats an earlier one."""
        for location, first_location in self.find_duplicates().items():
            raise InputError(f"{self.source_path} {location} repeats {first_location}: remove one of them")

    def list_unused_inputs(self) -> list[str]:
        """Return one message for each skipped or excluded input."""
        return self.skipped + [f"{name}: {reason}" for reason, names in self.excluded.items() for name in names]

    def check_skipped_limit(self, used_count: int) -> None:
        """Raise `InputError` if no row is usable, or if too many were skipped beside the `used_count` usable rows."""
        total = used_count + len(self.skipped)
        if used_count and len(self.skipped) <= max(_MAX_SKIPPED_ROWS, _MAX_SKIPPED_FRACTION * total):
            return
        self._log_unused_inputs(total)
        if not total:
            raise InputError(f"{self.source_path} has no rows")
        raise InputError(f"{self._format_skipped_count(total)}; the first is {self.skipped[0]}")

    def report_skipped(self, used_count: int) -> None:
        """Apply `check_skipped_limit`, and log the inputs that are not used."""
        self.check_skipped_limit(used_count)
        self._log_unused_inputs(total := used_count + len(self.skipped))
        if self.skipped:
            log_message(self._format_skipped_count(total))

    def _format_skipped_count(self, total: int) -> str:
        return f"{len(self.skipped)} of {total} rows of {self.source_path} cannot be used"

    def _log_unused_inputs(self, total: int) -> None:
        for message in self.skipped[:_MAX_LOGGED_ROWS] if total > 1 else ():
            log_message(f"skipped {self.path.name} {message}")
        for reason, names in self.excluded.items():
            log_message(f"excluded {len(names)} ({reason}): {format_names(names)}")


def format_names(names: list[str]) -> str:
    """Join the first few `names`, and count the others."""
    remainder = len(names) - _MAX_LOGGED_NAMES
    return ", ".join(names[:_MAX_LOGGED_NAMES]) + (f" and {remainder} more" if remainder > 0 else "")
