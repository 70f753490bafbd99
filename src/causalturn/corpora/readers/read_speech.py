"""LibriSpeech and the Free Spoken Digit Dataset, in their download layouts."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from causalturn.corpora.formats.kaldi import read_kaldi_table
from causalturn.corpora.inputs import SourcePath
from causalturn.corpora.manifest import Manifest, Row

_DIGIT_NAMES = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_FSDD_FILE_NAME = re.compile(r"([0-9])_([a-z]+)_\d+\.wav")


def read_librispeech(source: SourcePath) -> Manifest | None:
    """Read a directory that has `*.trans.txt` files."""
    transcripts = [path for path in source.files if path.name.endswith(".trans.txt")]
    rows = {row.id: row for row in read_librispeech_rows(transcripts)}
    return Manifest(source.path / "LibriSpeech", rows, annotation_files=transcripts) if rows else None


def read_librispeech_rows(transcripts: Iterable[Path]) -> Iterator[Row]:
    """Yield a row for each line of the `*.trans.txt` files `transcripts`."""
    for transcript in transcripts:
        for name, text in read_kaldi_table(transcript).items():
            audio_path = transcript.absolute().parent / f"{name}.flac"
            yield Row(audio_filepath=str(audio_path), id=name, speaker=name.split("-")[0], text=text.lower())


def read_fsdd(source: SourcePath) -> Manifest | None:
    """Read a directory that has `recordings/DIGIT_SPEAKER_TAKE.wav` files."""
    rows = {row.id: row for row in read_fsdd_rows(source.files)}
    return Manifest(source.path / "FSDD", rows, has_isolated_words=True) if rows else None


def read_fsdd_rows(files: Iterable[Path]) -> Iterator[Row]:
    """Yield a row for each of `files` that is an FSDD recording."""
    for path in files:
        if (match := _FSDD_FILE_NAME.fullmatch(path.name)) and path.resolve().parent.name == "recordings":
            text = _DIGIT_NAMES[int(match[1])]
            yield Row(audio_filepath=str(path.absolute()), id=path.stem, speaker=match[2], text=text)
