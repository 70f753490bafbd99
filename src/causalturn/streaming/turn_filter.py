"""Rejects the transcripts of sounds that are not the caller's speech: noise, echo and background voices."""

import math
from collections import deque
from collections.abc import Sequence
from difflib import SequenceMatcher
from statistics import median
from typing import NamedTuple

from causalturn.core.events import Trigger
from causalturn.core.policy import Policy
from causalturn.core.samples import seconds_to_samples
from causalturn.core.text import FILLERS, split_normalized_words
from causalturn.inference.engine import Hypothesis
from causalturn.streaming.frames import FRAME_SAMPLES, VOICED_PROBABILITY, Frame, compute_speech_level

# Coughs and knocks rarely reach this VAD probability, and even a single spoken word almost always does.
_CERTAIN_SPEECH_PROBABILITY = 0.85
_MIN_SYLLABLE_FRAMES = 15
# Without such a frame, a transcript needs this confidence.
_MIN_UNCERTAIN_SPEECH_CONFIDENCE = 0.55
# A transcript below this confidence is treated as a hallucination, unless it has this many frames of certain speech.
_MIN_SHORT_SPEECH_CONFIDENCE, _MIN_LONG_SPEECH_FRAMES = 0.2, 50
# Echo is this far below the caller's level, which is nominal until the caller's first turn.
_MIN_ECHO_ATTENUATION_DB, _NOMINAL_CALLER_LEVEL_DB = 16.0, -22.0
_CALLER_LEVEL_TURN_COUNT = 5
# This share of an echo's characters occurs in the context, in order, in runs of the minimum length.
_MIN_ECHO_MATCH, _MIN_MATCH_LENGTH = 0.7, 4
# A segment is a background voice if it starts within this gap after a finished turn, and is this far below its level.
_MAX_BACKGROUND_GAP, _MIN_BACKGROUND_ATTENUATION_DB = seconds_to_samples(1.2), 10.0
# A later segment continues that voice only up to this far above it, so that a soft answer is still heard.
_MAX_BACKGROUND_RISE_DB = 5.0


class _BackgroundLimit(NamedTuple):
    """A segment that starts by sample `max_start` and has at most `max_level` dB is a background voice."""

    max_start: int
    max_level: float


def contains_speech(frames: Sequence[Frame]) -> bool:
    """Return whether the VAD is certain that `frames` include speech."""
    return any(frame.probability >= _CERTAIN_SPEECH_PROBABILITY for frame in frames)


def contains_syllable(frames: Sequence[Frame]) -> bool:
    """As `contains_speech`, for at least the duration of a syllable."""
    return _count_speech_frames(frames) >= _MIN_SYLLABLE_FRAMES


def _count_speech_frames(frames: Sequence[Frame]) -> int:
    return sum(frame.probability >= _CERTAIN_SPEECH_PROBABILITY for frame in frames)


def contains_voice(frames: Sequence[Frame]) -> bool:
    """Return whether the VAD finds speech in `frames` more likely than not."""
    return any(frame.probability >= VOICED_PROBABILITY for frame in frames)


def has_confident_word(hypothesis: Hypothesis, min_confidence: float = _MIN_SHORT_SPEECH_CONFIDENCE) -> bool:
    """Return whether `hypothesis` has a word other than a filler, and `min_confidence` if the engine gives any."""
    return not (
        FILLERS.issuperset(split_normalized_words(hypothesis.text)) or 0 < hypothesis.confidence < min_confidence
    )


class TurnFilter:
    """Judges the open turn of one stream by its frames, its transcript and the turns before it."""

    def __init__(self, policy: Policy):
        self.policy = policy
        self._was_last_end_predicted = False
        self._caller_levels: deque[float] = deque(maxlen=_CALLER_LEVEL_TURN_COUNT)
        # The level in dB of the open turn at its last decision.
        self._turn_level: float | None = None
        # The context of the last echo, unless a turn of the caller has followed it.
        self._echoed_context: str | None = None
        self._background_limit: _BackgroundLimit | None = None
        self._was_last_decision_background = False

    @property
    def expects_background(self) -> bool:
        """Whether attenuated speech that opens a turn is another voice, because the last turn was finished."""
        return self.policy.reject_other_voices and self._was_last_end_predicted

    def record_turn(self, trigger: Trigger, speech_end: int) -> None:
        """Record the end of a turn that was not rejected, and whose speech stopped at sample `speech_end`."""
        self._background_limit = None
        if self._turn_level is not None:
            self._caller_levels.append(self._turn_level)
            if trigger == "model":
                max_level = self._turn_level - _MIN_BACKGROUND_ATTENUATION_DB
                self._background_limit = _BackgroundLimit(speech_end + _MAX_BACKGROUND_GAP, max_level)
        self._was_last_end_predicted = trigger == "model"
        self._turn_level = self._echoed_context = None

    def record_noise(self) -> None:
        """Record the end of a turn without words. Speech that is quieter than this sound may well be the caller's."""
        self._was_last_end_predicted &= self._was_last_decision_background
        self._was_last_decision_background = False

    def may_start_turn(self, frames: Sequence[Frame]) -> bool:
        """Return whether the `frames` of ongoing speech justify a `start` event, which interrupts the agent."""
        return any(frame.is_foreground for frame in frames) if self.expects_background else contains_voice(frames)

    def rejects_turn(
        self, hypothesis: Hypothesis, frames: Sequence[Frame], start: int, context: str, is_decision: bool
    ) -> bool:
        """Return whether the turn so far is noise, an echo of `context` or a background voice.

        `frames` begin at sample `start`. Only a decision changes the state.
        """
        level = compute_speech_level([frame.level for frame in frames if frame.probability] or [-math.inf])
        words = split_normalized_words(hypothesis.text)
        # One word may be a soft answer to a choice that the agent has offered.
        may_be_answer = is_decision and len(words) == 1 and context != self._echoed_context
        may_be_other_voice = self.policy.reject_other_voices and not may_be_answer
        is_echo = may_be_other_voice and self._is_echo(words, level, context)
        limit = self._background_limit if may_be_other_voice else None
        is_background = limit is not None and start <= limit.max_start and level <= limit.max_level
        if is_decision:
            self._turn_level, self._was_last_decision_background = level, is_background
            if is_echo:
                self._echoed_context = context
            elif limit and is_background:
                max_start = start + len(frames) * FRAME_SAMPLES + _MAX_BACKGROUND_GAP
                max_level = min(limit.max_level, level + _MAX_BACKGROUND_RISE_DB)
                self._background_limit = _BackgroundLimit(max_start, max_level)
        return is_echo or is_background or (self.policy.gate == "voice" and _is_noise(hypothesis, frames))

    def _is_echo(self, words: Sequence[str], level: float, context: str) -> bool:
        caller_level = median(self._caller_levels) if self._caller_levels else _NOMINAL_CALLER_LEVEL_DB
        if level > caller_level - _MIN_ECHO_ATTENUATION_DB:
            return False
        phrase = f" {' '.join(words)} "
        matcher = SequenceMatcher(None, phrase, f" {' '.join(split_normalized_words(context))} ", autojunk=False)
        matched_length = sum(block.size for block in matcher.get_matching_blocks() if block.size >= _MIN_MATCH_LENGTH)
        return matched_length >= _MIN_ECHO_MATCH * len(phrase)


def _is_noise(hypothesis: Hypothesis, frames: Sequence[Frame]) -> bool:
    if 0 < hypothesis.confidence < _MIN_SHORT_SPEECH_CONFIDENCE:
        return _count_speech_frames(frames) < _MIN_LONG_SPEECH_FRAMES
    is_confident_speech = contains_voice(frames) and has_confident_word(hypothesis, _MIN_UNCERTAIN_SPEECH_CONFIDENCE)
    return not (is_confident_speech or contains_speech(frames))
