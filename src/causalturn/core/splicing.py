"""Slicing and concatenation of timelines at word boundaries."""

from dataclasses import replace
from itertools import pairwise

from causalturn.core.timeline import Timeline, Word, split_at_gaps
from causalturn.core.turns import TURN_GAP_SECONDS, find_silences

# Word times are approximate, so a slice keeps this margin from an excluded word.
_WORD_MARGIN_SECONDS = 0.04
_UTTERANCE_PADDING_SECONDS = 1.5


def slice_words(timeline: Timeline, start: int, stop: int, lead: float, tail: float) -> Timeline:
    """Crop `timeline` to `words[start:stop]`, with up to `lead` and `tail` seconds of the recording's silence."""
    words = timeline.words
    earliest = words[start - 1].end + _WORD_MARGIN_SECONDS if start else 0
    latest = words[stop].start - _WORD_MARGIN_SECONDS if stop < len(words) else timeline.duration
    onset, offset = words[start].start, max(word.end for word in words[start:stop])
    sliced = replace(timeline, words=words[start:stop], turn_ends=None)
    return sliced.crop(min(onset, max(earliest, onset - lead)), max(offset, min(latest, offset + tail)))


def concatenate_timelines(first: Timeline, second: Timeline, gap: float) -> Timeline:
    """Append `second` to `first`, with `gap` seconds between their words."""
    second_start = first.words[-1].end + gap - second.words[0].start
    return first.crop(0, min(first.duration, second_start)).overlay_timeline(second, second_start)


def split_into_utterances(recording: Timeline, max_duration: float) -> list[Timeline]:
    """Split at turn gaps, and then at the longest pauses until each utterance is at most `max_duration` seconds.

    An utterance that has untranscribed speech, or is one word longer than `max_duration`, is omitted. Each keeps its
    part of `recording.turn_ends`.
    """
    utterances, start = [], 0
    padding = _UTTERANCE_PADDING_SECONDS
    turn_ends = [silence.start for silence in find_silences(recording) if silence.ends_turn]
    for run in split_at_gaps(recording.words, TURN_GAP_SECONDS):
        for word_count in _compute_utterance_lengths(run, max_duration):
            words = recording.words[start : start + word_count]
            if words[-1].end - words[0].start <= max_duration and all(word.text for word in words):
                utterance = slice_words(recording, start, start + word_count, padding, padding)
                shift, speech_end = words[0].start - utterance.words[0].start, max(word.end for word in words)
                ends = tuple(round(end - shift, 4) for end in turn_ends if words[0].start < end <= speech_end)
                utterances.append(utterance if recording.turn_ends is None else replace(utterance, turn_ends=ends))
            start += word_count
    return utterances


def _compute_utterance_lengths(words: tuple[Word, ...], max_duration: float) -> list[int]:
    """Return the word count of each utterance."""
    lengths, stack = [], [words]
    while stack:
        run = stack.pop()
        if len(run) == 1 or run[-1].end - run[0].start <= max_duration:
            lengths.append(len(run))
            continue
        # Ties between gaps, as where all words abut, go to the most central one.
        scores = [
            (round(following.start - previous.end, 2), -abs(2 * index - len(run)))
            for index, (previous, following) in enumerate(pairwise(run), 1)
        ]
        split_index = scores.index(max(scores)) + 1
        stack += [run[split_index:], run[:split_index]]
    return lengths
