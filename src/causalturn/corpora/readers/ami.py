"""The AMI meeting corpus: headset channels and manual annotations, on lhotse's `full-corpus-asr` splits."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
from pydantic import TypeAdapter

from causalturn.audio.decoding import read_audio_info, read_blocks
from causalturn.core.timeline import Span, Timeline, Word
from causalturn.corpora.audio_checks import CACHE_VERSION, scan_audio
from causalturn.corpora.formats.lhotse_manifests import attach_punctuation
from causalturn.corpora.inputs import list_visible_files, unpack_archive
from causalturn.corpora.manifest import Manifest, Row
from causalturn.corpora.stretches import sample_stretches
from causalturn.utils.cache import get_or_compute
from causalturn.utils.errors import InputError
from causalturn.utils.fingerprints import get_file_stamp

_ANNOTATION_NAMES = ("ami_public_manual_1.6.2", "ami_public_manual_1.6.2.zip", "annotations.tar.xz")
_MEETINGS_FILE = "corpusResources/meetings.xml"
_HEADSET_FILE_NAME = re.compile(r"([^.]+)\.Headset-(\d)\.wav")

#: A word or a punctuation mark, with its start and end.
type _Token = tuple[str, float, float]


class _Channel(NamedTuple):
    """One speaker in one meeting."""

    #: The meeting and the headset number, as in "ES2004a-0".
    id: str
    speaker: str
    sentences: list[list[_Token]]


_CHANNELS = TypeAdapter(list[_Channel])


def download_corpus(directory: Path) -> None:
    """Download the headset audio and the annotations to `directory`."""
    from lhotse.recipes.ami import download_ami

    try:
        download_ami(directory, mic="ihm")
    except OSError as error:
        raise InputError(f"cannot download AMI into {directory}: {error}") from error


def list_annotation_files(directory: Path, split: str) -> list[Path]:
    """Return the annotation archive in `directory`, or the XML files of `split` if it is unpacked."""
    if not (annotations := _find_annotations(directory)).is_dir():
        return [annotations]
    meetings = _get_meetings(split)
    paths = (path for name in ("segments", "words") for path in sorted(annotations.glob(f"{name}/*.xml")))
    return [*annotations.glob(_MEETINGS_FILE), *(path for path in paths if path.name.split(".")[0] in meetings)]


def list_input_files(directory: Path, split: str) -> list[Path]:
    """Return the annotation and headset files of `split`."""
    return [*_find_headsets(directory, split).values(), *list_annotation_files(directory, split)]


def read_transcripts(directory: Path, split: str) -> list[Timeline]:
    """Return each speaker's words in each meeting of `split`, without audio."""
    return [_create_timeline(channel, math.inf) for channel in _read_channels(directory, split)]


def read_sentences(directory: Path, split: str) -> Manifest:
    """Return a row for each sentence of `split`, for training."""
    manifest = Manifest(directory / split, word_clock="recording")
    for channel, span in _pair_headsets(directory, split, manifest):
        manifest.speaker_splits[channel.speaker] = split
        for index, sentence in enumerate(channel.sentences):
            words = attach_punctuation(sentence)
            with manifest.skip_on_error(name := f"{channel.id}-{index}"):
                if words:
                    manifest.rows[name] = Row(
                        audio_filepath=span.path,
                        id=name,
                        speaker=channel.speaker,
                        text=" ".join(word.text for word in words),
                        offset=words[0].start,
                        duration=round(max(word.end for word in words) - words[0].start, 6),
                        channel=0,
                        words=words,
                    )
    return manifest


def load_stretches(directory: Path, split: str, count: int) -> list[Timeline]:
    """Return `count` stretches of the headset channels of `split`, with the other speakers' crosstalk, for replay."""
    manifest = Manifest(directory / split)
    channels = [
        replace(_create_timeline(channel, span.duration), spans=(span,))
        for channel, span in _pair_headsets(directory, split, manifest)
    ]
    manifest.report_skipped(len(channels))
    return list(map(_measure_stretch, sample_stretches(channels, count)))


def _measure_stretch(stretch: Timeline) -> Timeline:
    (span,) = stretch.spans
    scan = scan_audio(read_blocks(span.path, span.channel, span.offset, span.duration), stretch.words)
    return replace(stretch, level=scan.level, audio_hash=scan.audio_hash)


def _create_timeline(channel: _Channel, duration: float) -> Timeline:
    words = attach_punctuation(token for sentence in channel.sentences for token in sentence)
    # AMI writes spelled letters as `T_V_`.
    timed_words = (Word(word.text.replace("_", ""), word.start, word.end) for word in words)
    return Timeline(channel.id, channel.speaker, duration, tuple(sorted(timed_words, key=lambda word: word.start)))


def _get_meetings(split: str) -> set[str]:
    from lhotse.recipes.ami import PARTITIONS

    return set(PARTITIONS["full-corpus-asr"][split])


def _find_headsets(directory: Path, split: str) -> dict[str, Path]:
    """Return the headset files by channel id, which comes from the file name."""
    meetings = _get_meetings(split)
    headsets = {
        f"{match[1]}-{match[2]}": path
        for path in list_visible_files(directory)
        if (match := _HEADSET_FILE_NAME.fullmatch(path.name)) and match[1] in meetings
    }
    if not headsets:
        raise InputError(
            f"{directory} has no headset audio of AMI's {split} meetings: run causalturn download-ami {directory}"
        )
    return headsets


def _pair_headsets(directory: Path, split: str, manifest: Manifest) -> Iterator[tuple[_Channel, Span]]:
    """Yield each channel that has audio, without the sentences past its end, and account for the rest in `manifest`."""
    headsets = _find_headsets(directory, split)
    for channel in _read_channels(directory, split):
        if not (path := headsets.pop(channel.id, None)):
            manifest.excluded["no headset file"].append(channel.id)
            continue
        with manifest.skip_on_error(channel.id):
            duration = read_audio_info(path).duration
            sentences = [sentence for sentence in channel.sentences if sentence[-1][2] <= duration]
            if missing_count := len(channel.sentences) - len(sentences):
                manifest.excluded["sentences past the end of the audio"].append(f"{missing_count} of {channel.id}")
            yield channel._replace(sentences=sentences), Span(str(path.absolute()), 0, duration, channel=0)
    for path in headsets.values():
        manifest.excluded["no annotations"].append(path.name)


def _find_annotations(directory: Path) -> Path:
    for name in _ANNOTATION_NAMES:
        if (directory / name).exists():
            return directory / name
    raise InputError(
        f"{directory} has no AMI annotations ({_ANNOTATION_NAMES[1]}): run causalturn download-ami {directory}"
    )


def _read_channels(directory: Path, split: str) -> list[_Channel]:
    def parse_annotations() -> list[_Channel]:
        with unpack_archive(path := _find_annotations(directory)) as annotations:
            if not (annotations / _MEETINGS_FILE).is_file():
                raise InputError(f"{path} is not AMI's manual annotations: {_MEETINGS_FILE} is missing")
            try:
                return sorted(_parse_channels(annotations, _get_meetings(split)))
            except (ElementTree.ParseError, KeyError, ValueError) as error:
                raise InputError(f"{path} is damaged ({type(error).__name__}: {error})") from error

    key = (CACHE_VERSION, split, list(map(get_file_stamp, list_annotation_files(directory, split))))
    return _CHANNELS.validate_python(get_or_compute("ami", key, parse_annotations))


def _parse_channels(annotations: Path, meetings: set[str]) -> Iterator[_Channel]:
    for meeting in ElementTree.parse(annotations / _MEETINGS_FILE).getroot():
        if (name := meeting.attrib["observation"]) not in meetings:
            continue
        for speaker in meeting:
            paths = [
                annotations / kind / f"{name}.{speaker.attrib['nxt_agent']}.{kind}.xml"
                for kind in ("words", "segments")
            ]
            if all(map(Path.is_file, paths)) and (sentences := list(_parse_sentences(*paths))):
                yield _Channel(f"{name}-{speaker.attrib['channel']}", speaker.attrib["global_name"], sentences)


def _parse_sentences(words_path: Path, segments_path: Path) -> Iterator[list[_Token]]:
    """Split the tokens of each segment after full stops. Words without duration are dropped."""
    tokens = [
        (
            (word.text or "") + ("-" if word.get("trunc") else ""),
            float(word.attrib["starttime"]),
            float(word.attrib["endtime"]),
        )
        for word in ElementTree.parse(words_path).iterfind("w[@starttime]")
    ]
    starts, ends = np.reshape([token[1:] for token in tokens], (-1, 2)).T
    for segment in ElementTree.parse(segments_path).iterfind("segment"):
        start, end = float(segment.attrib["transcriber_start"]), float(segment.attrib["transcriber_end"])
        sentences: list[list[_Token]] = [[]]
        for index in np.flatnonzero((starts >= start) & (ends <= end)):
            text, token_start, token_end = tokens[index]
            if token_end > token_start or not any(map(str.isalnum, text)):
                sentences[-1].append(tokens[index])
            if text == ".":
                sentences.append([])
        yield from filter(None, sentences)
