"""AMI stretches with the turn ends of the replay code of Li and Shi (arXiv 2609.04225)."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from causalturn.core.timeline import Timeline, split_at_gaps
from causalturn.core.turns import END_SILENCE_SECONDS, find_silences
from causalturn.corpora.readers import ami


def load_paper_stretches(directory: Path, split: str, count: int) -> list[Timeline]:
    """As `ami.load_stretches`, but a gap in which another speaker starts an utterance also ends a turn."""
    channels = ami.read_transcripts(directory, split)
    return [add_interleaved_turn_ends(stretch, channels) for stretch in ami.load_stretches(directory, split, count)]


def add_interleaved_turn_ends(stretch: Timeline, channels: Sequence[Timeline]) -> Timeline:
    """Set the `turn_ends` of `stretch`, whose id is MEETING-HEADSET@START, from its meeting's other `channels`."""
    channel_id, start = stretch.id.partition("@")[0], stretch.spans[0].offset
    meeting = channel_id.rpartition("-")[0]
    onsets = [
        words[0].start - start
        for channel in channels
        if channel.id != channel_id and channel.id.rpartition("-")[0] == meeting
        for words in split_at_gaps(channel.words, END_SILENCE_SECONDS)
    ]
    turn_ends = tuple(
        silence.start
        for silence in find_silences(stretch)
        if silence.ends_turn or any(silence.start < onset < silence.end for onset in onsets)
    )
    return replace(stretch, turn_ends=turn_ends)
