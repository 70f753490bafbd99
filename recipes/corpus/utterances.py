"""Reads each speech corpus into rows by split. No speaker is in two splits."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from causalturn.corpora.manifest import Row
from causalturn.corpora.readers.read_speech import read_fsdd_rows, read_librispeech_rows
from causalturn.utils.errors import InputError
from causalturn.utils.files import read_numbered_lines

Splits = dict[str, list[Row]]

# The speakers that the published figures were tuned and measured on.
_LIBRISPEECH_HELD_OUT = {"dev": "61 121 237 4446 8224", "test": "1188 2300 4077 5683 7729"}
_SPEECHOCEAN_HELD_OUT = {
    "dev": "0157 0461 0736 0981 1039 1135 1186 1293 1420 2031 2252 2438 2451 2740 2917 9608 9617 9623 9631 9640",
    "test": "0120 0457 0567 0811 1037 1109 1181 1292 1408 2016 2116 2355 2448 2538 2897 9601 9612 9622 9629 9635",
}
_AN4_HELD_OUT = {
    "dev": "fbbh fkdo fsrb mcen mdxs mjda mmaf mnjl msjr mwhw",
    "test": "fcaw fjlp fvap marh mdms2 menk miry mjgm mjwl mmxg",
}
_FSDD_HELD_OUT = {"test": "george lucas"}

_ADULT_AGE = 18
_FSDD_TAKES = 30

_KALDI_LINE = r"(\S+)\s*(.*)"
_AN4_LINE = r"(?:<s>)?(.*?)(?:</s>)?\s*\((\w+-(\w+)-\w+)\)"


def _read_librispeech(root: Path) -> Splits:
    return _split_by_speaker(read_librispeech_rows(root.glob("test-clean/*/*/*.trans.txt")), _LIBRISPEECH_HELD_OUT)


def _read_speechocean762(root: Path) -> Splits:
    """Training takes the corpus's own training half; dev and test are drawn from its test half."""
    held_out = _split_by_speaker(_read_speechocean_adults(root, "test"), _SPEECHOCEAN_HELD_OUT)
    return {**held_out, "train": sorted(_read_speechocean_adults(root, "train"), key=lambda row: row.id)}


def _read_an4(root: Path) -> Splits:
    rows = (
        _create_row(root / "wav" / directory / speaker / f"{name}.sph", speaker, text)
        for half, directory in (("train", "an4_clstk"), ("test", "an4test_clstk"))
        for text, name, speaker in _read_fields(root / "etc" / f"an4_{half}.transcription", _AN4_LINE)
    )
    return _split_by_speaker(rows, _AN4_HELD_OUT)


def _read_fsdd(root: Path) -> Splits:
    rows = (row for row in read_fsdd_rows(root.glob("recordings/*")) if int(row.id.rpartition("_")[2]) < _FSDD_TAKES)
    return _split_by_speaker(rows, _FSDD_HELD_OUT)


def _read_picovoice(root: Path) -> Splits:
    return {"test": [_create_row(path) for path in sorted(root.glob("data/speech/clean/*.wav"))]}


READERS = {
    "librispeech": _read_librispeech,
    "speechocean762": _read_speechocean762,
    "an4": _read_an4,
    "fsdd": _read_fsdd,
    "picovoice": _read_picovoice,
}


def _read_speechocean_adults(root: Path, half: str) -> Iterator[Row]:
    ages = {speaker: int(age) for speaker, age in _read_fields(root / half / "spk2age", r"(\S+)\s+(\d+)")}
    texts = {fields[0]: fields[1] for fields in _read_fields(root / half / "text", _KALDI_LINE)}
    for name, path, speaker in _read_fields(root / half / "wav.scp", r"(\S+)\s+(WAVE/SPEAKER(\d+)/\S+)"):
        if ages.get(speaker, 0) >= _ADULT_AGE:
            yield _create_row(root / path, speaker, texts.get(name, ""))


def _read_fields(listing: Path, pattern: str) -> Iterator[tuple[str, ...]]:
    return (
        _parse_line(line.strip(), pattern, f"{listing} line {number}") for number, line in read_numbered_lines(listing)
    )


def _parse_line(text: str, pattern: str, location: str) -> tuple[str, ...]:
    if not (match := re.fullmatch(pattern, text)):
        raise InputError(f"{location} is not in the corpus's format: unpack the download again")
    return match.groups()


def _create_row(path: Path, speaker: str = "", text: str = "") -> Row:
    words = re.findall(r"[\w']+", text.lower())
    return Row(audio_filepath=str(path), id=path.stem, speaker=speaker, text=" ".join(words))


def _split_by_speaker(rows: Iterable[Row], held_out: Mapping[str, str]) -> Splits:
    split_by_speaker = {speaker: split for split, speakers in held_out.items() for speaker in speakers.split()}
    splits: Splits = {split: [] for split in ("train", *held_out)}
    for row in sorted(rows, key=lambda row: row.id):
        splits[split_by_speaker.get(row.speaker, "train")].append(row)
    return splits
