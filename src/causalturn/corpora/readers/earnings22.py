"""Earnings-22 with its force-aligned transcripts: a row for each sentence, with its names as hotwords."""

import csv
from collections.abc import Iterator
from pathlib import Path

from causalturn.corpora.manifest import Interval, Manifest, Row
from causalturn.labeling.markers import SENTENCE_PUNCTUATION
from causalturn.utils.errors import InputError
from causalturn.utils.files import read_text

_TRANSCRIPT_DIRECTORY = "transcripts/force_aligned_nlp_references"
_REQUIRED_COLUMNS = {"token", "speaker", "ts", "endTs", "punctuation"}
# The period after a title does not end a sentence.
_TITLES = frozenset({"mr", "mrs", "ms", "dr", "prof"})
_MARGIN_SECONDS = 0.2
_MAX_SENTENCE_SECONDS = 20.0

type _Token = dict[str, str]


def read_earnings22(directory: Path) -> Manifest:
    """Read the sentences of at most 20 s whose words are all aligned."""
    paths = sorted((directory / _TRANSCRIPT_DIRECTORY).glob("*.nlp"))
    if not paths:
        raise InputError(f"{directory} is not Earnings-22: it has no {_TRANSCRIPT_DIRECTORY}/*.nlp")
    manifest = Manifest(directory / "metadata.csv", annotation_files=paths, word_clock="recording")
    for path in paths:
        call = path.name.removesuffix(".nlp").removesuffix(".aligned")
        for number, sentence in enumerate(_read_sentences(path), 1):
            with manifest.skip_on_error(location := f"{call}, sentence {number}"):
                if not _ends_sentence(sentence[-1]):
                    manifest.excluded["an unfinished sentence"].append(location)
                elif not all(token["ts"] and token["endTs"] for token in sentence):
                    manifest.excluded["a word has no times"].append(location)
                elif ((row := _create_row(call, number, sentence)).duration or 0) > _MAX_SENTENCE_SECONDS:
                    manifest.excluded[f"longer than {_MAX_SENTENCE_SECONDS:g} s"].append(location)
                else:
                    manifest.rows[location] = row
    return manifest


def _is_title(token: _Token) -> bool:
    return token["token"].lower().rstrip(".") in _TITLES


def _ends_sentence(token: _Token) -> bool:
    return token["punctuation"].endswith(SENTENCE_PUNCTUATION) and not _is_title(token)


def _read_sentences(path: Path) -> Iterator[list[_Token]]:
    reader = csv.DictReader(read_text(path).splitlines(), delimiter="|", quoting=csv.QUOTE_NONE, restval="")
    if missing_columns := _REQUIRED_COLUMNS - set(reader.fieldnames or ()):
        raise InputError(f"{path} has no column '{min(missing_columns)}'")
    sentence: list[_Token] = []
    for token in reader:
        if sentence and (_ends_sentence(sentence[-1]) or token["speaker"] != sentence[0]["speaker"]):
            yield sentence
            sentence = []
        sentence.append(token)
    if sentence:
        yield sentence


def _create_row(call: str, number: int, sentence: list[_Token]) -> Row:
    words = [
        Interval.model_validate(
            {"start": token["ts"], "end": token["endTs"], "text": token["token"] + token["punctuation"]}
        )
        for token in sentence
    ]
    texts = (token["token"] for token in sentence[1:] if not _is_title(token))
    names = [text for text in texts if text[:1].isupper() and text.split("'")[0] != "I"]
    start = max(0, words[0].start - _MARGIN_SECONDS)
    return Row(
        audio_filepath=f"media/{call}.mp3",
        id=f"{call}-{number}",
        speaker=f"{call}-{sentence[0]['speaker']}",
        speaker_known=False,
        offset=start,
        duration=words[-1].end + _MARGIN_SECONDS / 2 - start,
        channel=0,
        words=words,
        hotwords=tuple(dict.fromkeys(names)),
    )
