"""The prepared corpus: the timelines that `prepare` stores."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pyarrow.parquet as parquet
from pyarrow import Table
from pydantic import Field, TypeAdapter

from causalturn.core.timeline import Timeline
from causalturn.data.audio_paths import AudioPathResolver, FileIdentity
from causalturn.data.tables import report_damage
from causalturn.utils.files import write_atomically
from causalturn.utils.records import Record

TIMELINES_RECORD = "timelines.json"
TIMELINES_TABLE = "timelines.parquet"
_TIMELINES = TypeAdapter(list[Timeline])


class TimelinesRecord(Record):
    """The content of `timelines.json`."""

    KIND = "timelines"
    VERSION = 2

    count: int
    seconds: float
    #: The number of timelines that each model transcribed.
    model_transcribed: dict[str, int]
    #: One message for each input that was not used.
    skipped: list[str]
    #: The identity of each audio file, by stored path. Version 1 has none.
    audio_files: dict[str, FileIdentity] = Field(default_factory=dict)


def write_timelines(directory: Path, timelines: list[Timeline], skipped: list[str]) -> None:
    """Write `timelines` to `directory`, with the messages about `skipped` inputs."""
    paths = sorted({path for timeline in timelines for path in timeline.audio_paths})
    record = TimelinesRecord(
        count=len(timelines),
        seconds=round(sum(timeline.duration for timeline in timelines), 2),
        model_transcribed=Counter(timeline.transcriber for timeline in timelines if timeline.transcriber),
        skipped=skipped,
        audio_files={path: FileIdentity.from_path(path) for path in paths},
    )
    with write_atomically(directory / TIMELINES_TABLE) as temporary_path:
        parquet.write_table(Table.from_pylist(_TIMELINES.dump_python(timelines, mode="json")), temporary_path)
    record.write(directory / TIMELINES_RECORD)


def read_timelines(directory: Path) -> list[Timeline]:
    """Read the timelines in `directory`, with the current paths of their audio files."""
    record = TimelinesRecord.read(directory / TIMELINES_RECORD)
    with report_damage(directory / TIMELINES_TABLE):
        table = parquet.read_table(directory / TIMELINES_TABLE)
        timelines = _TIMELINES.validate_python(table.to_pylist())
    if "speaker_known" not in table.column_names:
        timelines = [replace(timeline, speaker_known=not _is_named_after_file(timeline)) for timeline in timelines]
    resolver = AudioPathResolver(directory, record.audio_files, lambda: timelines)
    return [timeline.map_audio_paths(resolver.resolve_path) for timeline in timelines]


def _is_named_after_file(timeline: Timeline) -> bool:
    """Return whether the speaker id is the one that version 1 derived for a recording without one."""
    return bool(timeline.spans) and re.sub(r"#\d+$", "", timeline.speaker).endswith(Path(timeline.spans[0].path).name)
