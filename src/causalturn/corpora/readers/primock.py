"""PriMock57's consultations: a TextGrid of timed utterances for each side, split by day."""

import math
from collections import defaultdict
from pathlib import Path

from causalturn.core.timeline import Timeline, Word
from causalturn.core.turns import find_speaker_changes, get_reply_times
from causalturn.corpora.formats.textgrids import read_speaker_tiers
from causalturn.corpora.inputs import unpack_archive
from causalturn.corpora.word_times import distribute_tokens
from causalturn.utils.errors import InputError

_DAYS_BY_SPLIT = {"train": "123", "dev": "4", "test": "5"}


def list_annotation_files(path: Path, split: str) -> list[Path]:
    """Return the TextGrids of `split` in the directory `path`, or `path` itself if it is an archive."""
    return sorted(path.rglob(f"day[{_DAYS_BY_SPLIT[split]}]_*.TextGrid")) if path.is_dir() else [path]


def read_transcripts(path: Path, split: str) -> list[Timeline]:
    """Return each side of `split`, without audio. Words are not timed, so each `Word` is a whole utterance."""
    calls: dict[str, dict[str, tuple[Word, ...]]] = defaultdict(dict)
    with unpack_archive(path) as directory:
        for file in list_annotation_files(directory, split):
            intervals = (interval for tier in read_speaker_tiers(file).values() for interval in tier)
            utterances = (Word(interval.text, interval.start, interval.end) for interval in intervals)
            calls[file.stem.rpartition("_")[0]][file.stem] = tuple(
                utterance for utterance in utterances if utterance.normalized_text.strip("-")
            )
    if not calls:
        raise InputError(f"{path} holds none of PriMock57's {split} TextGrids")
    return [_create_timeline(name, sides) for sides in calls.values() for name in sides]


def _create_timeline(name: str, sides: dict[str, tuple[Word, ...]]) -> Timeline:
    other_words = (
        word
        for other_name, utterances in sides.items()
        if other_name != name
        for utterance in utterances
        for word in distribute_tokens(utterance.text.split(), utterance.start, utterance.end)
    )
    turn_ends = find_speaker_changes(sides[name], get_reply_times(other_words))
    return Timeline(name, name, math.inf, sides[name], turn_ends=turn_ends)
