"""A directory of recordings, each with a TextGrid, a text file or no transcript."""

from pathlib import Path

from causalturn.audio.decoding import read_channel_count
from causalturn.corpora.audio_checks import get_distinct_channels
from causalturn.corpora.formats.textgrids import read_textgrid_rows
from causalturn.corpora.inputs import SourcePath, is_audio_file
from causalturn.corpora.manifest import Manifest, Row
from causalturn.corpora.sides import pair_files
from causalturn.utils.errors import InputError
from causalturn.utils.files import read_text

# In order of precedence.
_TRANSCRIPT_SUFFIXES = (".textgrid", ".txt", ".lab")


def read_recordings(source: SourcePath) -> Manifest | None:
    """Read a directory, or a single recording or TextGrid with the files that share its stem."""
    directory, files = source.path, source.files
    if not directory.is_dir() and (is_audio_file(source.path) or source.suffix == ".textgrid"):
        directory = source.path.parent
        files = sorted(path for path in directory.iterdir() if path.stem == source.path.stem)
        if not any(map(is_audio_file, files)):
            raise InputError(f"{source.path}: no such recording")
    recordings = {path.relative_to(directory).as_posix(): path for path in files if is_audio_file(path)}
    if not recordings:
        return None
    files_by_name = {(path.with_suffix(""), path.suffix.lower()): path for path in files}
    manifest = Manifest(directory / directory.resolve().name, word_clock="segment", is_untranscribed=True)
    for name, (call, side) in pair_files(recordings).items():
        path = recordings[name]
        transcripts = (files_by_name.get((path.with_suffix(""), suffix)) for suffix in _TRANSCRIPT_SUFFIXES)
        if transcript := next(filter(None, transcripts), None):
            manifest.annotation_files.append(transcript)
        with manifest.skip_on_error(name):
            rows = _read_rows(manifest, Row(audio_filepath=name, call=call, side=side), path, transcript)
            for number, row in enumerate(rows, 1):
                manifest.rows[f"{name}, part {number}" if len(rows) > 1 else name] = row
    return manifest


def _read_rows(manifest: Manifest, row: Row, path: Path, transcript: Path | None) -> list[Row]:
    if transcript and transcript.suffix.lower() == ".textgrid":
        return list(read_textgrid_rows(transcript, path, row))
    if transcript:
        if not (text := " ".join(read_text(transcript).split())):
            raise InputError(f"{transcript.name} has no text")
        return [row.copy_with(text=text)]
    channels = get_distinct_channels(path)
    for channel in range(read_channel_count(path)):
        if channel not in channels:
            manifest.excluded["a channel that is silent or a copy of another"].append(f"{row.audio_filepath}#{channel}")
    # Channels that differ are the sides of a call.
    return [row] if len(channels) == 1 else [row.copy_with(side="", channel=channel) for channel in channels]
