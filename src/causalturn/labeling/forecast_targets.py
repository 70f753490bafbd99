"""Targets of the forecast head: when the speaker resumes after a stop.

A target lies in the future of its input, so it is only ever fitted as a distribution. The marker labeler never reads
this module.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

from causalturn.core.timeline import Timeline
from causalturn.core.turns import MAX_PAUSE_SECONDS, MIN_PAUSE_SECONDS, split_into_turns

#: A forecast is made this many seconds into a silence.
FORECAST_SILENCE_SECONDS = MIN_PAUSE_SECONDS
#: In turn-only mode, a forecast reads at most this many seconds of the turn.
TURN_ONLY_WINDOW_SECONDS = 2.0
#: The edges of the bins of silence duration, in seconds. Each bin is one class.
BIN_EDGES = (FORECAST_SILENCE_SECONDS, 0.3, 0.4, 0.55, 0.75, 1.0, 1.4, 2.0, 3.0, MAX_PAUSE_SECONDS)
#: The last class: the turn is over.
FINISHED_CLASS = len(BIN_EDGES) - 1
CLASS_COUNT = FINISHED_CLASS + 1


@dataclass(frozen=True)
class SpeechInterval:
    """A run of speech according to a session's speech detector, in seconds."""

    start: float
    end: float
    #: When the detector reported the onset, which is when it cancels a pending end.
    detected_at: float


@dataclass(frozen=True)
class Stop:
    """A silence at which a live session would make a forecast. Times are in seconds."""

    #: The first detected onset of the turn.
    turn_start: float
    silence_start: float
    #: A bin of `BIN_EDGES`, or `FINISHED_CLASS`.
    target: int


def find_stops(recording: Timeline, intervals: Sequence[SpeechInterval]) -> list[Stop]:
    """Return every stop inside or at the end of a turn of `recording`, so that classes keep their natural frequency.

    Args:
        recording: Gives the turns. Its words need times but no text.
        intervals: The detected speech in the recording's audio, in order. Sound outside all turns gives no stop.
    """
    interval_ends = [interval.end for interval in intervals]
    stops = []
    for words in split_into_turns(recording):
        turn_end = max(word.end for word in words)
        first_index = bisect_left(interval_ends, words[0].start)
        for index in range(first_index, len(intervals)):
            interval = intervals[index]
            if interval.start >= turn_end:
                break
            following = intervals[index + 1] if index + 1 < len(intervals) else None
            silence_seconds = following.detected_at - interval.end if following else math.inf
            if silence_seconds > FORECAST_SILENCE_SECONDS:
                does_resume = following is not None and following.start < turn_end
                target = _find_bin(silence_seconds) if does_resume else FINISHED_CLASS
                stops.append(Stop(intervals[first_index].start, interval.end, target))
    return stops


def _find_bin(silence_seconds: float) -> int:
    return min(bisect_left(BIN_EDGES, silence_seconds), FINISHED_CLASS) - 1
