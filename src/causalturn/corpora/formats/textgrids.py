"""A Praat TextGrid beside its recording, with a tier of words or of utterances for each speaker."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from praatio import textgrid
from praatio.utilities.errors import PraatioException

from causalturn.core.timeline import Word, split_at_gaps
from causalturn.core.turns import TURN_GAP_SECONDS
from causalturn.corpora.audio_checks import match_channels
from causalturn.corpora.manifest import Interval, Row
from causalturn.utils.errors import InputError

_IGNORED_TIER = re.compile(r"\b(phones?|phonemes?|syllables?|tones?|notes?|comments?)$", re.IGNORECASE)
_TIER_SUFFIX = re.compile(r"[\s_-]*\b(words?|utterances?|transcript(ion)?|text)$", re.IGNORECASE)
_TAG = re.compile(r"<[^>]*>|\[[^]]*\]|^(sil|sp|spn)$")


def read_speaker_tiers(path: Path) -> dict[str, list[Interval]]:
    """Return each speaker's tier with the most intervals. The speaker is "" if the tier's name has none."""
    try:
        tiers = textgrid.openTextgrid(str(path), includeEmptyIntervals=False, reportingMode="silence").tiers
    except (PraatioException, ValueError, IndexError, KeyError) as error:
        raise InputError(f"{path.name} is not a TextGrid: {error}") from error
    intervals_by_speaker: dict[str, list[Interval]] = {}
    for tier in tiers:
        if isinstance(tier, textgrid.IntervalTier) and not _IGNORED_TIER.search(tier.name):
            entries = ((start, end, " ".join(_TAG.sub("", text).split())) for start, end, text in tier.entries)
            intervals = [
                Interval(start=start, end=end, text=text) for start, end, text in entries if re.search(r"\w", text)
            ]
            speaker = _TIER_SUFFIX.sub("", tier.name)
            if len(intervals) > len(intervals_by_speaker.get(speaker, ())):
                intervals_by_speaker[speaker] = intervals
    return intervals_by_speaker


def read_textgrid_rows(path: Path, audio_path: Path, template: Row) -> Iterator[Row]:
    """Yield copies of `template` for the speakers in the TextGrid `path` of the recording `audio_path`."""
    if not (tiers := read_speaker_tiers(path)):
        raise InputError(f"{path.name} has no text")
    channels = match_channels(audio_path, list(tiers.values()))
    for (speaker, intervals), channel in zip(tiers.items(), channels, strict=True):
        column = "words" if all(" " not in interval.text for interval in intervals) else "segments"
        row = template.copy_with(channel=channel)
        if len(tiers) > 1:
            # Tier names are often roles, so they identify a speaker only within the file.
            row = row.copy_with(speaker=f"{row.audio_filepath} {speaker}", speaker_known=False, side=speaker)
        if channels.count(channel) == 1:
            yield row.copy_with(**{column: intervals})
            continue
        # On a shared channel, a speaker's silences hold the other's speech, so each run becomes a row.
        other_starts = sorted(interval.start for name, tier in tiers.items() if name != speaker for interval in tier)
        for run in _split_into_runs(intervals, other_starts):
            offset = run[0].start
            parts = [Interval(start=part.start - offset, end=part.end - offset, text=part.text) for part in run]
            yield row.copy_with(offset=offset, duration=run[-1].end - offset, **{column: parts})


def _split_into_runs(intervals: list[Interval], interruptions: list[float]) -> Iterator[list[Word]]:
    words = tuple(Word(interval.text, interval.start, interval.end) for interval in intervals)
    for turn in split_at_gaps(words, TURN_GAP_SECONDS):
        for _, run in groupby(turn, lambda word: bisect_left(interruptions, word.start)):
            yield list(run)
