"""Estimates the size of a source from its manifest and audio headers, without preparing it."""

from dataclasses import dataclass, replace
from statistics import fmean

from causalturn.audio.decoding import read_audio_info
from causalturn.corpora.config import Source
from causalturn.corpora.manifest import Manifest, Row
from causalturn.corpora.readers.registry import CORPUS_READERS, CorpusRequest
from causalturn.corpora.sides import resolve_sides
from causalturn.corpora.splits import select_recordings
from causalturn.corpora.word_times import build_timeline_from_row, find_two_sided_calls, get_call_id
from causalturn.experiments.config import RunConfig
from causalturn.utils.errors import InputError
from causalturn.utils.statistics import sample_with_seed

#: The assumed duration of a recording that is yet to be synthesized or spliced, and of a training example.
TYPICAL_RECORDING_SECONDS = 5.0
_MAX_PROBED_ROWS = 200
# Their readers convert audio to files.
_UNMEASURABLE_KINDS = ("switchboard", "callhome")


@dataclass(frozen=True)
class SourceSize:
    recordings: int
    seconds: float


def estimate_source_size(config: RunConfig, source: Source) -> SourceSize | None:
    """Return the size of `source`, or None if it is known only once its audio is extracted."""
    path = config.resolve_path(source.path) if source.path else None
    if path is None or source.kind not in CORPUS_READERS:
        return SourceSize(source.count or 0, TYPICAL_RECORDING_SECONDS * (source.count or 0))
    if source.kind in _UNMEASURABLE_KINDS:
        return None
    content = CORPUS_READERS[source.kind].read(CorpusRequest(source, path))
    if not isinstance(content, Manifest):
        return SourceSize(len(content), sum(recording.duration for recording in content))
    if not any(content.locate_audio(row).is_file() for row in content.rows.values()):
        return None
    rows = _select_rows(content, source)
    durations = [_read_duration(content, row) for row in sample_with_seed(rows, _MAX_PROBED_ROWS)]
    return SourceSize(len(rows), len(rows) * fmean(durations))


def _select_rows(manifest: Manifest, source: Source) -> list[Row]:
    """Preparation also groups identical audio and skips invalid rows, so its selection can differ slightly."""
    resolve_sides(manifest)
    rows = list(manifest.rows.values())
    two_sided_calls = find_two_sided_calls([*rows, *manifest.context_rows])
    timelines = [
        replace(
            build_timeline_from_row(row.model_copy(update={"words": [], "turns": []}), "segment", source.one_turn),
            call=get_call_id(row) if get_call_id(row) in two_sided_calls else "",
            split=manifest.speaker_splits.get(row.speaker, ""),
        )
        for row in rows
    ]
    return [rows[index] for index in select_recordings(timelines, source).indices[: source.count]]


def _read_duration(manifest: Manifest, row: Row) -> float:
    try:
        return row.duration or max(0, read_audio_info(manifest.locate_audio(row)).duration - row.offset)
    except InputError:  # Preparation skips the row, and reports it.
        return 0
