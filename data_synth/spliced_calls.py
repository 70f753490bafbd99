"""One side of a call, spliced from a speaker's separate recordings, with long gaps and short turns."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from causalturn.core.splicing import slice_words
from causalturn.core.timeline import Timeline
from data_synth.augmentation import sample_noise_floor

_TURN_COUNT = 10
_MAX_BACKCHANNEL_WORDS = 2
_BACKCHANNEL_PROBABILITY = 0.3
# The second range exceeds an RNN-T's left context.
_GAP_RANGES_SECONDS = ((2.5, 5.0), (6.0, 12.0))
_MARGIN_SECONDS = 0.15


def splice_calls(recordings: Sequence[Timeline], count: int) -> list[Timeline]:
    """Splice `count` call sides of ten turns. Those of `recordings` that have one or two words are the backchannels."""
    recordings_by_speaker = defaultdict(list)
    for recording in recordings:
        recordings_by_speaker[recording.speaker].append(recording)
    speakers = sorted(recordings_by_speaker)
    return [_splice_side(recordings_by_speaker[speakers[index % len(speakers)]], index) for index in range(count)]


def _splice_side(recordings: list[Timeline], seed: int) -> Timeline:
    rng = np.random.default_rng(seed)
    backchannels = [recording for recording in recordings if len(recording.words) <= _MAX_BACKCHANNEL_WORDS]
    sentences = [recording for recording in recordings if len(recording.words) > _MAX_BACKCHANNEL_WORDS] or backchannels
    side_id = f"{recordings[0].speaker}-call-{seed}"
    side = replace(recordings[0], id=side_id, duration=0, words=(), spans=(), context="", call="")
    turn_ends, start = [], 1.0
    for index in rng.permutation(max(len(sentences), _TURN_COUNT))[:_TURN_COUNT] % len(sentences):
        is_backchannel = backchannels and rng.random() < _BACKCHANNEL_PROBABILITY
        turn = backchannels[rng.integers(len(backchannels))] if is_backchannel else sentences[index]
        side = side.overlay_timeline(slice_words(turn, 0, len(turn.words), _MARGIN_SECONDS, _MARGIN_SECONDS), start)
        turn_ends.append(side.words[-1].end)
        start = turn_ends[-1] + rng.uniform(*_GAP_RANGES_SECONDS[rng.integers(len(_GAP_RANGES_SECONDS))])
    return replace(side, turn_ends=tuple(turn_ends), room=sample_noise_floor(rng, side.level), fill_gaps=False)
