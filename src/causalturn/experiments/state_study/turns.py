"""Segmentation of a call's channels into turns, from reference word times or with Silero."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from causalturn.audio.vad import find_speech_segments
from causalturn.core.samples import Samples, compute_rms, seconds_to_samples
from causalturn.core.timeline import Timeline, Word, split_at_gaps
from causalturn.core.wer import tokenize_words
from causalturn.transducers.conversation import TimeInterval

_MIN_GAP_SECONDS = 1.0
_EXTENSION_SECONDS = 0.5
_MIN_SPEECH_SECONDS = 0.1
_MIN_CROSSTALK_SECONDS = 0.5


@dataclass(frozen=True)
class Turn:
    start: float
    end: float
    #: The normalized reference words.
    words: tuple[str, ...]
    #: The preceding silence and the previous turn's word count. None for a channel's first turn.
    pause_seconds: float | None
    previous_word_count: int | None


def group_by_call(recordings: Sequence[Timeline]) -> list[list[Timeline]]:
    """Return the sides of each call. A recording with no `call` is a call of its own."""
    sides = defaultdict(list)
    for index, recording in enumerate(recordings):
        sides[recording.call or index].append(recording)
    return list(sides.values())


def find_reference_turns(side: Timeline) -> list[Turn]:
    """Segment `side` at its word times."""
    return _build_turns(side, _merge_segments(side.words))


def find_silero_turns(sides: Sequence[Timeline], audios: Sequence[Samples]) -> list[list[Turn]]:
    """Segment each of a call's `sides`, whose samples are `audios`, with Silero, and remove crosstalk."""
    intervals = [_merge_segments(find_speech_segments(audio, _MIN_SPEECH_SECONDS)) for audio in audios]
    intervals = _remove_crosstalk(intervals, audios, [side.clock_offset for side in sides])
    return list(map(_build_turns, sides, intervals, strict=True))


def _merge_segments(segments: Sequence[Word]) -> list[TimeInterval]:
    groups = split_at_gaps(tuple(segments), _MIN_GAP_SECONDS)
    return [(group[0].start, max(segment.end for segment in group)) for group in groups]


def _remove_crosstalk(
    intervals_by_side: Sequence[Sequence[TimeInterval]], audios: Sequence[Samples], clock_offsets: Sequence[float]
) -> list[list[TimeInterval]]:
    """Remove each long overlap from the side on which its RMS is lower."""

    def measure_level(side: int, start: float, end: float) -> float:
        offset = clock_offsets[side]
        return compute_rms(audios[side][seconds_to_samples(start - offset) : seconds_to_samples(end - offset)])

    on_call_clock = [
        [(start + offset, end + offset) for start, end in intervals]
        for intervals, offset in zip(intervals_by_side, clock_offsets, strict=True)
    ]
    remaining: list[list[TimeInterval]] = [[] for _ in intervals_by_side]
    for side, intervals in enumerate(on_call_clock):
        for start, end in intervals:
            overlaps = sorted(
                (max(start, other_start), min(end, other_end), other_side)
                for other_side, other_intervals in enumerate(on_call_clock)
                for other_start, other_end in other_intervals
                if other_side != side and min(end, other_end) - max(start, other_start) > _MIN_CROSSTALK_SECONDS
            )
            removed_edges = [
                time
                for *overlap, other_side in overlaps
                if measure_level(side, *overlap) < measure_level(other_side, *overlap)
                for time in overlap
            ]
            edges = [time - clock_offsets[side] for time in (start, *removed_edges, end)]
            remaining[side] += [part for part in list(pairwise(edges))[::2] if part[1] - part[0] >= _MIN_SPEECH_SECONDS]
    return remaining


def _build_turns(side: Timeline, intervals: Sequence[TimeInterval]) -> list[Turn]:
    """Assign each word of `side` to the interval that contains its midpoint, or else to the nearest one."""
    starts = [start for start, _ in intervals]
    words: dict[int, list[str]] = defaultdict(list)
    for word in side.words if intervals else ():
        midpoint = (word.start + word.end) / 2
        next_index = bisect_right(starts, midpoint)
        neighbors = range(max(0, next_index - 1), min(next_index + 1, len(starts)))
        nearest = min(neighbors, key=lambda index: max(starts[index] - midpoint, midpoint - intervals[index][1]))
        words[nearest] += tokenize_words(word.text)
    next_starts = [*starts[1:], math.inf]
    return [
        Turn(
            start,
            min(end + _EXTENSION_SECONDS, next_starts[index]),
            tuple(words[index]),
            pause_seconds=start - intervals[index - 1][1] if index else None,
            previous_word_count=len(words[index - 1]) if index else None,
        )
        for index, (start, end) in enumerate(intervals)
    ]
