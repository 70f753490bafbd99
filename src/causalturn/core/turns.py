"""Classification of silences as turn ends or as pauses within a turn."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from causalturn.core.text import FILLERS
from causalturn.core.timeline import TIME_TOLERANCE, Timeline, Word

MIN_PAUSE_SECONDS = 0.2
MAX_PAUSE_SECONDS = 5.0
#: Where turns are not annotated, a silence of this length ends a turn.
TURN_GAP_SECONDS = 2.0
#: The silence after a complete turn that the end marker requires, and that the eager marker requires.
END_SILENCE_SECONDS, EAGER_SILENCE_SECONDS = 0.3, 0.15
_BACKCHANNELS = FILLERS | {"mhm", "mm-hmm", "uh-huh", "mmhmm"}


@dataclass(frozen=True)
class Silence:
    start: float
    #: The next speech onset; after the last word, infinite, or the duration if the timeline `ends_mid_turn`.
    end: float
    ends_turn: bool

    def lasts_at_least(self, seconds: float) -> bool:
        return self.end - self.start >= seconds - TIME_TOLERANCE

    @property
    def is_pause(self) -> bool:
        return (
            not self.ends_turn
            and self.lasts_at_least(MIN_PAUSE_SECONDS)
            and self.end - self.start <= MAX_PAUSE_SECONDS + TIME_TOLERANCE
        )


def _compute_gaps(words: Sequence[Word]) -> list[tuple[float, float]]:
    """For each word, return the interval from the end of all speech so far to the next word's onset."""
    gaps, speech_end = [], 0.0
    for word, next_onset in zip(words, [*(word.start for word in words[1:]), math.inf], strict=False):
        speech_end = max(speech_end, word.end)
        gaps.append((speech_end, max(speech_end, next_onset)))
    return gaps


def _compute_midpoints(words: Iterable[Word]) -> list[float]:
    return sorted((word.start + word.end) / 2 for word in words)


def find_silences(timeline: Timeline) -> list[Silence]:
    """Return every turn end, and every other gap of at least `MIN_PAUSE_SECONDS`, in order."""
    midpoints = _compute_midpoints(timeline.words)
    final_word_indices = {bisect_right(midpoints, time) - 1 for time in timeline.turn_ends or ()}
    silences = []
    for index, (start, end) in enumerate(_compute_gaps(timeline.words)):
        is_turn_gap = timeline.turn_ends is None and end - start >= TURN_GAP_SECONDS - TIME_TOLERANCE
        silence = Silence(start, end, is_turn_gap or index in final_word_indices or end == math.inf)
        if end == math.inf and timeline.ends_mid_turn:
            silence = Silence(start, max(start, timeline.duration), ends_turn=False)
        if silence.ends_turn or silence.lasts_at_least(MIN_PAUSE_SECONDS):
            silences.append(silence)
    return silences


def split_into_turns(timeline: Timeline) -> list[tuple[Word, ...]]:
    """Return the words of each turn of `timeline`."""
    onsets = [word.start for word in timeline.words]
    boundaries = [bisect_left(onsets, silence.end) for silence in find_silences(timeline) if silence.ends_turn]
    return [timeline.words[start:stop] for start, stop in pairwise([0, *boundaries]) if stop > start]


def get_reply_times(words: Iterable[Word]) -> list[float]:
    """Return the sorted midpoints of the `words` that are not backchannels."""
    return _compute_midpoints(word for word in words if word.normalized_text not in _BACKCHANNELS)


def find_speaker_changes(words: Sequence[Word], reply_times: Sequence[float], shift: float = 0.0) -> tuple[float, ...]:
    """Return the turn ends of one side of a call: the gaps that contain a reply, or are too long to be pauses.

    Args:
        words: This side's words.
        reply_times: The result of `get_reply_times` for the other side.
        shift: Added to this side's times to obtain times on the clock of `reply_times`.
    """

    def contains_reply(start: float, end: float) -> bool:
        return bisect_right(reply_times, end + shift) > bisect_right(reply_times, start + shift)

    return tuple(
        start
        for start, end in _compute_gaps(words)
        if end - start > MAX_PAUSE_SECONDS or (end - start >= MIN_PAUSE_SECONDS and contains_reply(start, end))
    )
