"""The scorer: a pure function of a recording's timed words and a detector's events. See docs/benchmark.md."""

import math
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from causalturn.core.events import Event
from causalturn.core.timeline import TIME_TOLERANCE, Timeline
from causalturn.core.turns import END_SILENCE_SECONDS, MAX_PAUSE_SECONDS, Silence, find_silences, split_into_turns
from causalturn.core.wer import count_first_word_errors, count_word_errors

#: An end hits a boundary within this window around its start, unless speech resumes first.
EARLY_TOLERANCE_SECONDS, LATE_TOLERANCE_SECONDS = 0.25, 1.5
#: The upper limit of a turn's delay. It is also the delay of a turn that has no end before the next turn.
MAX_DELAY_SECONDS = MAX_PAUSE_SECONDS


@dataclass(frozen=True)
class EndpointError:
    kind: Literal["cut-off", "false fire", "late", "missed"]
    time: float
    #: Comparable only among errors of the same kind: the end's `p_end`, or the delay in seconds.
    severity: float


@dataclass
class ScoreCounts:
    """One recording's contribution to the metrics."""

    turn_ends: int = 0
    hits: int = 0
    model_hits: int = 0
    delay_seconds: float = 0.0
    pauses: int = 0
    cutoffs: int = 0
    continuations: int = 0
    resumed: int = 0
    speech_minutes: float = 0.0
    false_fires: int = 0
    duplicates: int = 0
    silence_fires: int = 0
    words: int = 0
    word_errors: int = 0
    first_words: int = 0
    first_word_errors: int = 0
    latencies: list[float] = field(default_factory=list)
    errors: list[EndpointError] = field(default_factory=list)


class Reference:
    """The ground truth that events are scored against, derived once from a `timeline`."""

    def __init__(self, timeline: Timeline):
        silences = find_silences(timeline)
        self.text, self.language = timeline.text, timeline.language
        self.turn_texts = [" ".join(word.text for word in turn) for turn in split_into_turns(timeline)]
        self.onset = timeline.words[0].start if timeline.words else math.inf
        #: The time at which the audio stops inside a pause, if it does. What follows it is unknown.
        self.truncation_time = timeline.duration if timeline.ends_mid_turn else None
        self.pauses = [silence for silence in silences if silence.is_pause]
        #: Turn ends and continuations. A continuation is a gap in a turn that is long enough for an end marker.
        self.boundaries = [
            silence for silence in silences if silence.ends_turn or silence.lasts_at_least(END_SILENCE_SECONDS)
        ]
        self._text_counts: dict[tuple[str, ...], tuple[int, int, int, int]] = {}
        onsets = [self.onset, *(boundary.end for boundary in self.boundaries)]
        self.speech_seconds = sum(
            boundary.start - onset for boundary, onset in zip(self.boundaries, onsets, strict=False)
        )

    def count_text_errors(self, texts: tuple[str, ...]) -> tuple[int, int, int, int]:
        """Return (word errors, words, first-word errors, first words), memoized since a sweep mostly varies times."""
        if texts not in self._text_counts:
            self._text_counts[texts] = (
                *count_word_errors(self.text, " ".join(texts), self.language),
                *count_first_word_errors(self.turn_texts, texts, self.language),
            )
        return self._text_counts[texts]


def score_events(reference: Reference, events: Iterable[Event], transcribes: bool = False) -> ScoreCounts:
    """Score the `end` events among `events` against `reference`.

    If `transcribes` is true, their text is scored too, and a recording with no end has every word deleted.
    """
    ends = sorted((event for event in events if event.event == "end"), key=lambda event: event.time)
    texts = [end.text or "" for end in ends]
    if reference.truncation_time is not None:
        ends = [end for end in ends if end.time < reference.truncation_time and end.trigger != "flush"]
    counts = ScoreCounts(pauses=len(reference.pauses), speech_minutes=reference.speech_seconds / 60)
    cutoffs = {index: end for end in reversed(ends) if (index := _find_silence(reference.pauses, end.time)) is not None}
    counts.cutoffs = len(cutoffs)
    counts.errors = [EndpointError("cut-off", end.time, end.p_end or 0) for end in cutoffs.values()]
    first_ends = _match_boundaries(reference, ends, counts)
    for index, boundary in enumerate(reference.boundaries):
        end = first_ends.get(index)
        latency = end.time - boundary.start if end else math.inf
        is_hit = latency <= LATE_TOLERANCE_SECONDS + TIME_TOLERANCE
        if not boundary.ends_turn:
            counts.continuations += 1
            counts.resumed += is_hit
            continue
        delay = min(max(latency, 0), MAX_DELAY_SECONDS)
        counts.turn_ends += 1
        counts.delay_seconds += delay
        if end and is_hit:
            counts.hits += 1
            counts.model_hits += end.trigger != "timeout"
            counts.latencies.append(latency)
        else:
            counts.errors.append(EndpointError("late" if end else "missed", boundary.start, delay))
    if transcribes and reference.text:
        text_counts = reference.count_text_errors(tuple(texts))
        counts.word_errors, counts.words, counts.first_word_errors, counts.first_words = text_counts
    return counts


def _find_silence(silences: list[Silence], time: float, early_tolerance: float = 0.0) -> int | None:
    """Return the index of the silence that contains `time`, or that starts up to `early_tolerance` after it."""
    index = bisect_right(silences, time + TIME_TOLERANCE, key=lambda silence: silence.end)
    is_inside = index < len(silences) and time >= silences[index].start - early_tolerance - TIME_TOLERANCE
    return index if is_inside else None


def _match_boundaries(reference: Reference, ends: list[Event], counts: ScoreCounts) -> dict[int, Event]:
    """Return the first end of each boundary, by boundary index, and add the other ends to `counts`."""
    first_ends: dict[int, Event] = {}
    for end in ends:
        index = _find_silence(reference.boundaries, end.time, EARLY_TOLERANCE_SECONDS)
        if index is None and end.time >= reference.onset:
            # An end during speech is a false fire with any trigger, including `flush`.
            counts.false_fires += 1
            if _find_silence(reference.pauses, end.time) is None:
                counts.errors.append(EndpointError("false fire", end.time, end.p_end or 0))
        elif end.trigger != "flush":
            if index is None or end.time > reference.boundaries[index].start + LATE_TOLERANCE_SECONDS + TIME_TOLERANCE:
                counts.silence_fires += 1
            elif index in first_ends:
                counts.duplicates += 1
            if index is not None:
                first_ends.setdefault(index, end)
    return first_ends
