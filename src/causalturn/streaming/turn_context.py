"""An adapter's state across turns: earlier audio and its transcript, which precede a turn's audio in each decode."""

from dataclasses import dataclass, field, replace

import numpy as np

from causalturn.core.policy import Policy
from causalturn.core.samples import Samples, seconds_to_samples
from causalturn.core.state_policy import includes_gap_audio
from causalturn.inference.engine import Hypothesis
from causalturn.streaming.audio_buffer import AudioBuffer

# A turn context starts at the quietest position within this distance of its nominal start, so that it splits no word.
_START_TOLERANCE = seconds_to_samples(0.8)


@dataclass(frozen=True)
class TurnContext:
    """The audio from sample `start` to sample `end` of the stream."""

    start: int
    end: int
    #: The transcript of `audio`; None until it has been decoded.
    tokens: tuple[int, ...] | None
    audio: Samples = field(repr=False, compare=False)

    def with_transcript(self, hypothesis: Hypothesis) -> TurnContext:
        return replace(self, tokens=hypothesis.tokens if hypothesis.word_token_count else ())


def extract_turn_tail(buffer: AudioBuffer, start: int, end: int, hypothesis: Hypothesis, policy: Policy) -> TurnContext:
    """Return about the last `policy.carried_seconds` of the segment from `start` to `end`.

    `hypothesis` is the whole segment's and has no word times, so a shorter tail is returned without tokens.
    """
    nominal_start = end - seconds_to_samples(policy.carried_seconds)
    if start >= nominal_start - _START_TOLERANCE:
        return TurnContext(start, end, None, buffer.get_samples(start, end).copy()).with_transcript(hypothesis)
    tail_start = buffer.find_quietest_position(nominal_start - _START_TOLERANCE, nominal_start + _START_TOLERANCE)
    return TurnContext(tail_start, end, None, buffer.get_samples(tail_start, end).copy())


def build_turn_context(
    buffer: AudioBuffer, turn_start: int, retained: TurnContext | None, policy: Policy
) -> TurnContext | None:
    """Return the context of a turn that begins at `turn_start`, given what was `retained` of earlier turns.

    The `continuous` state policy appends the gap, and drops `retained` after a gap over `policy.carried_seconds`.
    """
    if not includes_gap_audio(policy.state):
        return retained
    earliest = max(0, turn_start - seconds_to_samples(policy.carried_seconds))
    if retained is None or retained.end < earliest:
        return TurnContext(earliest, turn_start, (), buffer.get_samples(earliest, turn_start).copy())
    gap = buffer.get_samples(retained.end, turn_start)
    return replace(retained, end=turn_start, audio=np.concatenate((retained.audio, gap)))
