"""The Gridspace-Stanford Harper Valley corpus of two-sided bank calls."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby
from pathlib import Path
from statistics import median
from typing import Literal

from pydantic import BaseModel, TypeAdapter, ValidationError

from causalturn.core.timeline import Word
from causalturn.corpora.config import SplitName
from causalturn.corpora.inputs import SourcePath, unpack_archive
from causalturn.corpora.manifest import Interval, Manifest, Row
from causalturn.corpora.word_times import distribute_tokens, split_spoken_tokens
from causalturn.utils.errors import InputError, format_validation_error
from causalturn.utils.files import read_text

type _Role = Literal["agent", "caller"]

_ARCHIVE_NAME = "annotations.tar.xz"
_SPLITS_NAME = "speakers.json"
_AUDIO_SUFFIXES = (".wav", ".ogg", ".flac")
# Unlike the other tags, these mark speech.
_UNINTELLIGIBLE_TAGS = ("<unk>", "[unintelligible]")


class _Segment(BaseModel):
    speaker_role: _Role
    #: The start on the call's clock.
    offset_ms: float
    #: The start in the side's audio file.
    start_ms: float
    duration_ms: float
    human_transcript: str
    #: The corpus's machine transcript, which the word times belong to.
    transcript: str = ""
    word_offsets_ms: list[float] = []
    word_durations_ms: list[float] = []


class _Participant(BaseModel):
    speaker_id: int | str


class _Task(BaseModel):
    task_type: str


class _Metadata(BaseModel):
    agent: _Participant
    caller: _Participant
    tasks: list[_Task] = []


_SEGMENTS = TypeAdapter(list[_Segment])
_SPEAKERS_BY_SPLIT = TypeAdapter(dict[SplitName, list[int | str]])


def recognize_harper_valley(source: SourcePath) -> Manifest | None:
    """Read `source` if it is a clone of the corpus."""
    has_audio = any((source.path / "data/audio" / role).is_dir() for role in ("agent", "caller"))
    return read_harper_valley(source.path) if has_audio and _find_annotations(source.path) else None


def _find_annotations(directory: Path) -> Path | None:
    if (directory / "data/transcript").is_dir():
        return directory
    return directory / _ARCHIVE_NAME if (directory / _ARCHIVE_NAME).is_file() else None


def list_harper_valley_files(directory: Path) -> list[Path]:
    """Return the annotation and audio files in `directory`, without parsing them."""
    audio_files = (path for path in directory.glob("data/audio/*/*") if path.suffix in _AUDIO_SUFFIXES)
    return [*_list_annotation_files(directory), *audio_files]


def _list_annotation_files(directory: Path) -> list[Path]:
    if not (annotations := _find_annotations(directory)):
        raise InputError(f"{directory} is not Harper Valley: it has no data/transcript directory")
    json_files = [*directory.glob("data/transcript/*.json"), *directory.glob("data/metadata/*.json")]
    return [*(json_files if annotations.is_dir() else [annotations]), *directory.glob(_SPLITS_NAME)]


def read_harper_valley(directory: Path) -> Manifest:
    """Read a row for each side of each call, with the human transcript on the machine transcript's word times.

    Args:
        directory: Holds `data/audio/{agent,caller}`, and `data/{metadata,transcript}` or an `annotations.tar.xz` of
            them. An optional `speakers.json` lists the speaker ids of each split; other speakers are then excluded.
    """
    manifest = Manifest(directory / "harper-valley", word_clock="segment")
    manifest.annotation_files = _list_annotation_files(directory)
    manifest.speaker_splits = _read_speaker_splits(directory / _SPLITS_NAME)
    with unpack_archive(_find_annotations(directory) or directory) as annotations:
        for path in sorted(annotations.glob("data/transcript/*.json")):
            with manifest.skip_on_error(f"data/transcript/{path.name}"):
                metadata = _Metadata.model_validate_json(read_text(annotations / "data/metadata" / path.name))
                for role, segments in _read_sides(path):
                    _add_side(manifest, _create_side_row(directory, path.stem, role, segments, metadata))
    return manifest


def _read_speaker_splits(path: Path) -> dict[str, str]:
    try:
        speakers_by_split = _SPEAKERS_BY_SPLIT.validate_json(read_text(path)) if path.exists() else {}
    except ValidationError as error:
        raise InputError(f"{path}: {format_validation_error(error)}") from error
    return {_format_speaker(speaker): split for split, speakers in speakers_by_split.items() for speaker in speakers}


def _format_speaker(speaker_id: int | str) -> str:
    """The prefix prevents collisions with the numeric ids of other corpora."""
    return f"harper-valley-{speaker_id}"


def _read_sides(path: Path) -> Iterator[tuple[_Role, list[_Segment]]]:
    segments = _SEGMENTS.validate_json(read_text(path))
    for role in sorted({segment.speaker_role for segment in segments}):
        yield role, [segment for segment in segments if segment.speaker_role == role]


def _compute_clock_offset(segments: Sequence[_Segment]) -> float:
    return median(segment.offset_ms - segment.start_ms for segment in segments) / 1000


def _create_side_row(directory: Path, call: str, role: _Role, segments: list[_Segment], metadata: _Metadata) -> Row:
    names = [f"data/audio/{role}/{call}{suffix}" for suffix in _AUDIO_SUFFIXES]
    words = (word for segment in segments for word in _time_human_transcript(segment))
    return Row(
        audio_filepath=next((name for name in names if (directory / name).is_file()), names[0]),
        id=f"{call}-{role}",
        speaker=_format_speaker(getattr(metadata, role).speaker_id),
        call=call,
        side=role,
        clock_offset=_compute_clock_offset(segments),
        task=", ".join(task.task_type for task in metadata.tasks),
        words=[Interval(start=word.start, end=word.end, text=word.text) for word in words],
    )


def _add_side(manifest: Manifest, row: Row) -> None:
    has_audio = manifest.locate_audio(row).is_file()
    if not has_audio:
        reason = "no audio; used only as the other side of its call"
    elif not row.words:
        reason = "no speech in its transcript"
    elif manifest.speaker_splits and row.speaker not in manifest.speaker_splits:
        reason = f"its speaker is not in {_SPLITS_NAME}; used only as the other side of its call"
    else:
        manifest.rows[row.id] = row
        return
    manifest.excluded[reason].append(row.audio_filepath if has_audio else row.id)
    manifest.context_rows.append(row)


def _time_human_transcript(segment: _Segment) -> list[Word]:
    """Give the human transcript's words the times of the machine transcript's, matched by edit distance."""
    tokens = segment.human_transcript.replace("~", "-").split()
    start = segment.start_ms / 1000
    machine_words = [
        Word(token, offset / 1000, (offset + duration) / 1000).shift_by(start)
        for token, offset, duration in zip(
            segment.transcript.split(), segment.word_offsets_ms, segment.word_durations_ms, strict=False
        )
    ] or [Word("", start, start + segment.duration_ms / 1000)]
    if not tokens:
        return []
    words = [
        Word(" ".join(split_spoken_tokens(word.text)), word.start, word.end)
        for word in _transfer_times(tokens, machine_words)
        if word.text in _UNINTELLIGIBLE_TAGS or split_spoken_tokens(word.text)
    ]
    # Unintelligible speech is kept, without text, only beside words: alone it may be noise, and must not be a turn.
    return words if any(word.text for word in words) else []


def _transfer_times(tokens: list[str], machine_words: list[Word]) -> list[Word]:
    """Return `tokens` as timed words. Tokens that share a machine word divide its time equally."""
    matcher = SequenceMatcher(None, tokens, [word.text for word in machine_words], autojunk=False)
    # The first and the last machine word of each token.
    index_ranges: list[tuple[int, int]] = []
    for _, token_start, token_end, first, end in matcher.get_opcodes():
        token_count, word_count = token_end - token_start, end - first
        if not word_count:  # Tokens that the machine missed share the next word, or the last one.
            first, word_count = min(first, len(machine_words) - 1), 1
        for index in range(token_count):
            low, high = (first + position * word_count // token_count for position in (index, index + 1))
            index_ranges.append((low, max(low, high - 1)))
    words = []
    for (low, high), group in groupby(zip(tokens, index_ranges, strict=True), lambda pair: pair[1]):
        words += distribute_tokens([token for token, _ in group], machine_words[low].start, machine_words[high].end)
    return words


def read_call_files(directory: Path) -> Manifest:
    """Read the flat layout of kind `calls`: `ID.json` beside `ID.agent.wav` and `ID.caller.wav`, to be aligned."""
    paths = sorted(directory.glob("*.json"))
    manifest = Manifest(directory / "*.json", annotation_files=paths, word_clock="segment")
    for path in paths:
        with manifest.skip_on_error(path.name):
            for role, segments in _read_sides(path):
                manifest.rows[f"{path.name}, {role}"] = Row(
                    audio_filepath=f"{path.stem}.{role}.wav",
                    call=path.stem,
                    side=role,
                    clock_offset=_compute_clock_offset(segments),
                    segments=[
                        Interval(
                            start=segment.start_ms / 1000,
                            end=(segment.start_ms + segment.duration_ms) / 1000,
                            text=segment.human_transcript,
                        )
                        for segment in segments
                        if segment.human_transcript.strip()
                    ],
                )
    return manifest
