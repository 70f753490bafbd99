"""Slices a recording into one clip per turn."""

from collections.abc import Iterator
from itertools import accumulate, pairwise

from causalturn.core.splicing import slice_words
from causalturn.core.timeline import Timeline
from causalturn.core.turns import split_into_turns


def slice_turns(recording: Timeline, lead: float, tail: float, max_duration: float) -> Iterator[Timeline]:
    """Yield each turn with up to `lead` and `tail` seconds of silence, unless that exceeds `max_duration` seconds."""
    for start, end in pairwise(accumulate(map(len, split_into_turns(recording)), initial=0)):
        turn = slice_words(recording, start, end, lead, tail)
        if turn.duration <= max_duration:
            yield turn
