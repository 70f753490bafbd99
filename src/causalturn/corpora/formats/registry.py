"""Recognizes the format of a manifest or a directory, and reads it."""

from collections.abc import Callable
from pathlib import Path

from causalturn.core.language import ENGLISH
from causalturn.corpora.formats.eot_bench import read_eot_bench
from causalturn.corpora.formats.hugging_face import read_parquet, read_saved_dataset
from causalturn.corpora.formats.kaldi import read_kaldi
from causalturn.corpora.formats.lhotse_manifests import read_lhotse
from causalturn.corpora.formats.recordings import read_recordings
from causalturn.corpora.formats.tabular import read_csv, read_jsonl
from causalturn.corpora.inputs import OUTPUT_MARKERS, SourcePath, is_audio_file
from causalturn.corpora.manifest import Manifest
from causalturn.corpora.readers.harper_valley import recognize_harper_valley
from causalturn.corpora.readers.read_speech import read_fsdd, read_librispeech
from causalturn.utils.errors import InputError

_METADATA_NAMES = ("metadata.csv", "metadata.jsonl")
_MANIFEST_SUFFIXES = (".jsonl", ".csv", ".tsv")


def _read_audio_directory_metadata(source: SourcePath) -> Manifest | None:
    """Read a Hugging Face audio directory."""
    paths = (source.path / name for name in _METADATA_NAMES)
    return next((read_manifest(path) for path in paths if path.is_file()), None)


#: Each reader returns None for a source that is not in its format. The first match is used.
MANIFEST_READERS: tuple[Callable[[SourcePath], Manifest | None], ...] = (
    read_kaldi,
    read_saved_dataset,
    recognize_harper_valley,
    read_eot_bench,
    read_parquet,
    _read_audio_directory_metadata,
    read_librispeech,
    read_fsdd,
    read_recordings,
    read_csv,
    read_lhotse,
    read_jsonl,
)


def read_manifest(path: Path, audio_directory: Path | None = None, language: str = ENGLISH) -> Manifest:
    """Read the manifest or directory at `path`. Audio that it embeds as bytes is written to `audio_directory`."""
    source = SourcePath(path, audio_directory, language)
    for read in MANIFEST_READERS:
        if (manifest := read(source)) is not None:
            _exclude_unused_files(manifest, source)
            return manifest
    raise InputError(f"{path} holds no audio file, such as WAV, FLAC, MP3 or Ogg")


def _exclude_unused_files(manifest: Manifest, source: SourcePath) -> None:
    """Account for the files of a directory that its reader neither used nor named."""
    if not source.files:
        return
    used_files = {path.resolve() for path in manifest.list_input_files()}
    named_files = {message.partition(": ")[0] for message in manifest.list_unused_inputs()}
    for path in source.files:
        name = path.relative_to(source.path).as_posix()
        if name in named_files or path.resolve() in used_files:
            continue
        if is_audio_file(path):
            manifest.excluded["audio that no usable row refers to"].append(name)
        elif path.name in OUTPUT_MARKERS:
            manifest.excluded["marks its directory as the output of a command"].append(name)
        elif path.suffix.lower() in _MANIFEST_SUFFIXES:
            manifest.excluded["not read; if it is the manifest, name it instead of its directory"].append(name)
        else:
            manifest.excluded["not a recording or a transcript of one"].append(name)
