"""The output directory of `prepare`: writing one, and reading one as a source."""

from dataclasses import replace
from pathlib import Path

from causalturn.audio.decoding import read_blocks
from causalturn.core.language import ENGLISH
from causalturn.core.timeline import Timeline
from causalturn.corpora.audio_checks import CACHE_VERSION, scan_audio
from causalturn.corpora.config import Source
from causalturn.corpora.formats.hugging_face import EXTRACTED_AUDIO_SUFFIX
from causalturn.corpora.formats.registry import read_manifest
from causalturn.corpora.manifest import Manifest, format_names
from causalturn.corpora.preparation import prepare_timelines
from causalturn.corpora.splits import select_recordings
from causalturn.data.timelines import (
    TIMELINES_RECORD,
    TIMELINES_TABLE,
    TimelinesRecord,
    read_timelines,
    write_timelines,
)
from causalturn.utils.cache import get_or_compute
from causalturn.utils.errors import InputError
from causalturn.utils.fingerprints import FINGERPRINT_LENGTH, get_file_stamp
from causalturn.utils.logging import escape_control_characters, log_message
from causalturn.utils.output_directory import OutputDirectory

_TIMELINES_GROUP, _AUDIO_GROUP = "timelines", "timelines-audio"
_TIMELINES_PATTERNS = (TIMELINES_RECORD, TIMELINES_TABLE)
_AUDIO_PATTERNS = (f"audio/{'[0-9a-f]' * FINGERPRINT_LENGTH}{EXTRACTED_AUDIO_SUFFIX}",)


def is_prepared_corpus(path: Path) -> bool:
    """Return whether `path` is an output directory of `prepare`."""
    return (path / TIMELINES_RECORD).is_file()


def write_prepared_corpus(
    source: Source, directory: Path, overwrite: bool, language: str = ENGLISH
) -> tuple[list[Timeline], Manifest]:
    """Prepare `source` into `directory`. Return the timelines, and the manifest with its account of unused inputs."""
    path = Path(source.path)
    if is_prepared_corpus(path):
        raise InputError(f"{path} is already prepared: name it as a source in a config")
    with OutputDirectory(directory, overwrite, inputs=[path]) as output:
        if is_prepared_corpus(directory):
            TimelinesRecord.read(directory / TIMELINES_RECORD)  # Only a valid record proves that the files are ours.
            output.adopt(_TIMELINES_GROUP, _TIMELINES_PATTERNS)
            output.adopt(_AUDIO_GROUP, _AUDIO_PATTERNS)
        output.check_writable(_TIMELINES_GROUP, _TIMELINES_PATTERNS)
        output.check_replaceable(_TIMELINES_GROUP)
        with output.claim(_AUDIO_GROUP, _AUDIO_PATTERNS):
            manifest = read_manifest(path, directory / "audio", language)
        timelines = prepare_timelines(manifest, source, language)
        with output.claim(_TIMELINES_GROUP, _TIMELINES_PATTERNS):
            # A file name that is not UTF-8 has surrogates, which are not valid in JSON.
            write_timelines(directory, timelines, list(map(escape_control_characters, manifest.list_unused_inputs())))
    return timelines, manifest


def list_prepared_files(directory: Path) -> list[Path]:
    """Return the table in `directory`, and the audio files that it refers to."""
    audio_paths = {Path(path) for timeline in read_timelines(directory) for path in timeline.audio_paths}
    return [directory / TIMELINES_TABLE, *filter(Path.is_file, audio_paths)]


def load_prepared_corpus(directory: Path, source: Source) -> list[Timeline]:
    """Return the timelines in `directory` that `source` selects."""
    timelines = list(map(_add_audio_hash, read_timelines(directory)))
    selection = select_recordings(timelines, source)
    if calls := selection.calls_without_side:
        log_message(f"excluded {len(calls)} (no side is called '{source.side}'): {format_names(calls)}")
    return [timelines[index] for index in sorted(selection.indices[: source.count])]


def _add_audio_hash(timeline: Timeline) -> Timeline:
    """Version 1 did not store `audio_hash`."""
    if timeline.audio_hash or len(timeline.spans) != 1 or not Path(timeline.spans[0].path).is_file():
        return timeline
    (span,) = timeline.spans
    audio_range = (span.channel, span.offset, span.duration)
    key = (CACHE_VERSION, get_file_stamp(span.path), audio_range)
    audio_hash = get_or_compute(
        "audio-hashes", key, lambda: scan_audio(read_blocks(span.path, *audio_range)).audio_hash
    )
    return replace(timeline, audio_hash=audio_hash)
