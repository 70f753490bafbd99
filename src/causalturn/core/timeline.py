"""The timeline: a description of one audio channel with timed words, which is rendered on demand."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

from pydantic import ConfigDict, with_config

from causalturn.core.language import ENGLISH
from causalturn.core.text import normalize_word

#: Added to comparisons of times, so that floating-point error cannot move a sum across a threshold.
TIME_TOLERANCE = 1e-6
# `Word.shift_by` rounds times, which must not exclude a word from a crop that starts or ends at its boundary.
_CROP_TOLERANCE = 1e-3
# The field names of these classes are a storage format.
_reject_unknown_keys = with_config(ConfigDict(extra="forbid"))


@_reject_unknown_keys
@dataclass(frozen=True)
class Word:
    """A word in its written form. An empty `text` is untranscribed speech, such as a word that is still in progress."""

    text: str
    start: float
    end: float

    @property
    def normalized_text(self) -> str:
        return normalize_word(self.text)

    def shift_by(self, seconds: float) -> Word:
        """Return this word, `seconds` later."""
        return Word(self.text, round(self.start + seconds, 4), round(self.end + seconds, 4))


@_reject_unknown_keys
@dataclass(frozen=True)
class Span:
    """`duration` seconds of the file at `path` from `offset`, which start at time `at` of the timeline."""

    path: str
    offset: float
    duration: float
    at: float = 0.0
    channel: int | None = None
    gain: float = 1.0


@_reject_unknown_keys
@dataclass(frozen=True)
class AcousticConfig:
    """The augmentation of a whole timeline, in this order: reverberation, noise, squelch, gain, telephone codec."""

    seed: int = 0
    #: The path of an impulse response.
    impulse: str | None = None
    #: The RMS of the added noise.
    noise_level: float = 0.0
    #: The path of a noise recording. If None, the noise is synthetic.
    noise_file: str | None = None
    #: The pole of the low-pass filter that shapes synthetic noise.
    noise_colour: float = 0.9
    gain: float = 1.0
    telephone: bool = False
    #: The RMS, before `gain`, below which samples are set to zero, as on a line with silence suppression.
    squelch: float = 0.0


@_reject_unknown_keys
@dataclass(frozen=True)
class Timeline:
    """One audio channel: its words, the file spans that hold its audio, and its augmentation. Times are in seconds."""

    id: str
    speaker: str
    duration: float
    words: tuple[Word, ...] = ()
    spans: tuple[Span, ...] = ()
    #: The RMS of the speech, before augmentation.
    level: float = 0.05
    room: AcousticConfig = AcousticConfig()
    #: Whether time that no span covers is filled with noise that matches the adjacent span, or with zeros.
    fill_gaps: bool = True
    #: The end time of each turn's last word; None if turns are not annotated.
    turn_ends: tuple[float, ...] | None = None
    synthetic: bool = False
    #: The recognizer's prompt: a profile, or the agent's last sentence.
    context: str = ""
    #: The prompt words of hotword examples and probes. Those that are not spoken are distractors.
    hotwords: tuple[str, ...] = ()
    #: In a pool, the source of the first utterance.
    source: str = ""
    #: The id of the call that this timeline is one side of.
    call: str = ""
    #: Added to this side's times to obtain times on the call's clock.
    clock_offset: float = 0.0
    side: str = ""
    #: The model that transcribed the words, if the recording had no transcript.
    transcriber: str = ""
    #: The other side's turns in a call, sorted, on this timeline's clock. Times can be negative, and texts empty.
    other_turns: tuple[Word, ...] = ()
    #: False if `speaker` is derived from a file name, because the corpus has no speaker ids.
    speaker_known: bool = True
    #: A hash of the recording's decoded samples; empty if it was not computed.
    audio_hash: str = ""
    #: "train", "dev" or "test", if the corpus states it.
    split: str = ""
    #: The call's task type, if the corpus states it.
    task: str = ""
    #: Whether the audio ends before the last turn does, so that the final silence is a pause.
    ends_mid_turn: bool = False
    #: The ISO 639-1 code of the speech.
    language: str = ENGLISH

    @property
    def text(self) -> str:
        return " ".join(word.text for word in self.words if word.text)

    @property
    def audio_paths(self) -> list[str]:
        """The paths of all files that rendering reads."""
        return [*(span.path for span in self.spans), *filter(None, (self.room.impulse, self.room.noise_file))]

    def map_audio_paths(self, map_path: Callable[[str], str]) -> Timeline:
        """Return this timeline with `map_path` applied to each of its `audio_paths`."""
        impulse, noise_file = (path and map_path(path) for path in (self.room.impulse, self.room.noise_file))
        return replace(
            self,
            spans=tuple(replace(span, path=map_path(span.path)) for span in self.spans),
            room=replace(self.room, impulse=impulse, noise_file=noise_file),
        )

    def get_previous_turn(self, time: float) -> str:
        """Return the text of the last of `other_turns` that ended by `time`, or "" if there is none."""
        return next((turn.text for turn in reversed(self.other_turns) if turn.end <= time + TIME_TOLERANCE), "")

    def until(self, time: float) -> Timeline:
        """Return the prefix that is observable at `time`. A word in progress becomes untranscribed speech."""
        words = tuple(
            word if word.end <= time + TIME_TOLERANCE else Word("", word.start, time)
            for word in self.words
            if word.start < time - TIME_TOLERANCE
        )
        spans = tuple(span for span in self.spans if span.at < time)
        other_turns = tuple(turn for turn in self.other_turns if turn.end <= time + TIME_TOLERANCE)
        return replace(
            self, duration=time, words=words, spans=spans, turn_ends=None, other_turns=other_turns, ends_mid_turn=False
        )

    def crop(self, start: float, end: float) -> Timeline:
        """Return the part from `start` to `end`, shifted to time zero, with the words that are entirely inside it.

        Of `other_turns`, it keeps those that overlap the part, and the last one before it.
        """
        spans = []
        for span in self.spans:
            span_start, span_end = max(start, span.at), min(end, span.at + span.duration)
            if span_end > span_start:
                offset = span.offset + span_start - span.at
                spans.append(replace(span, offset=offset, duration=span_end - span_start, at=span_start - start))
        words = tuple(
            word.shift_by(-start)
            for word in self.words
            if word.start >= start - _CROP_TOLERANCE and word.end <= end + _CROP_TOLERANCE
        )
        turn_ends = self.turn_ends and tuple(round(time - start, 4) for time in self.turn_ends if start < time <= end)
        earlier_turns = [turn for turn in self.other_turns if turn.end < start]
        overlapping_turns = [turn for turn in self.other_turns if turn.end >= start and turn.start < end]
        kept_turns = sorted([*earlier_turns[-1:], *overlapping_turns], key=lambda turn: turn.start)
        return replace(
            self,
            duration=end - start,
            words=words,
            spans=tuple(spans),
            turn_ends=turn_ends,
            ends_mid_turn=self.ends_mid_turn and end >= self.duration,
            other_turns=tuple(turn.shift_by(-start) for turn in kept_turns),
        )

    def overlay_timeline(self, other: Timeline, at: float) -> Timeline:
        """Return this timeline with `other` added at time `at`, scaled to this timeline's speech level."""
        gain = self.level / other.level
        spans = tuple(replace(span, at=span.at + at, gain=span.gain * gain) for span in other.spans)
        return replace(
            self,
            duration=max(self.duration, at + other.duration),
            words=self.words + tuple(word.shift_by(at) for word in other.words),
            spans=self.spans + spans,
            synthetic=self.synthetic or other.synthetic,
        )


def split_at_gaps(words: tuple[Word, ...], gap: float) -> list[tuple[Word, ...]]:
    """Split `words` into runs at every silence of at least `gap` seconds."""
    boundaries = [
        index
        for index, (previous, following) in enumerate(pairwise(words), 1)
        if following.start - previous.end >= gap - TIME_TOLERANCE
    ]
    return [words[start:end] for start, end in pairwise([0, *boundaries, len(words)]) if end > start]
