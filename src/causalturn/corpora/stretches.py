"""Stretches: excerpts of 30 to 60 s from one speaker's side of a long conversation."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from causalturn.core.timeline import Timeline
from causalturn.core.turns import find_silences
from causalturn.utils.errors import InputError

_MIN_SECONDS, _MAX_SECONDS = 30.0, 60.0
_LEADING_SECONDS, _TRAILING_SECONDS = 1.0, 2.5
# Most of a headset channel is other people's speech, and a stretch needs enough of its own speaker to be scored.
_MIN_SPEECH_SECONDS = 8.0


def sample_stretches(channels: Sequence[Timeline], count: int) -> list[Timeline]:
    """Return a seeded sample of `count` disjoint stretches. A smaller sample is a prefix of every larger one."""
    candidates = [
        (channel, start, end)
        for channel in sorted(channels, key=lambda channel: channel.id)
        for start, end in _find_stretch_bounds(channel)
    ]
    if len(candidates) < count:
        raise InputError(f"count is {count} stretches, but the recordings hold only {len(candidates)}")
    sample = (candidates[index] for index in np.random.default_rng(0).permutation(len(candidates))[:count])
    return [replace(channel.crop(start, end), id=f"{channel.id}@{start:.2f}") for channel, start, end in sample]


def _find_stretch_bounds(channel: Timeline) -> Iterator[tuple[float, float]]:
    """Each stretch starts before a turn, and ends in the silence after a turn."""
    if not channel.words:
        return
    gaps = [silence for silence in find_silences(channel) if silence.ends_turn]
    gaps = [gap for gap in gaps if gap.lasts_at_least(_TRAILING_SECONDS)]
    onsets = [channel.words[0].start, *(gap.end for gap in gaps)]
    cumulative_speech = np.cumsum([0, *(word.end - word.start for word in channel.words)])
    word_starts = [word.start for word in channel.words]
    ends = [gap.start + _TRAILING_SECONDS for gap in gaps]
    first = 0
    while first < len(gaps):
        start = max(0, onsets[first] - _LEADING_SECONDS)
        last = next((index for index in range(first, len(gaps)) if ends[index] - start >= _MIN_SECONDS), None)
        if last is None:
            return
        end = ends[last]
        speech_seconds = np.diff(cumulative_speech[np.searchsorted(word_starts, [start, end])])[0]
        if end - start <= _MAX_SECONDS and end <= channel.duration and speech_seconds >= _MIN_SPEECH_SECONDS:
            yield start, end
            first = last
        first += 1
