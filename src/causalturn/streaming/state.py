"""The states of a session and the records that it keeps. Positions are sample indices from the start of the stream."""

from dataclasses import dataclass, field
from enum import Enum, auto
from hashlib import sha256

from causalturn.inference.engine import Hypothesis, TimedWord
from causalturn.streaming.attenuation import Gain
from causalturn.streaming.turn_context import TurnContext
from causalturn.streaming.word_windows import Window, join_hypotheses, restore_confidences, shift_words


class SessionState(Enum):
    """The state of a session at its current position.

    | From                       | On                                      | To          |
    |----------------------------|-----------------------------------------|-------------|
    | IDLE, SILENCE, END_PENDING | a speech onset                          | SPEECH      |
    | SPEECH                     | a speech offset                         | SILENCE     |
    | SILENCE                    | a decision to end after a further wait  | END_PENDING |
    | SILENCE, END_PENDING       | the end of the turn                     | IDLE        |
    | SPEECH                     | the end of the turn; a new one opens    | SPEECH      |
    | any                        | `close`, once all audio is processed    | CLOSED      |
    """

    #: No turn is open, and nothing is decoded.
    IDLE = auto()
    #: A turn is open and the speech detector reports speech.
    SPEECH = auto()
    #: A turn is open and the speech detector reports silence.
    SILENCE = auto()
    #: The turn's end is scheduled. A speech onset cancels it.
    END_PENDING = auto()
    #: The stream is closed and fully processed.
    CLOSED = auto()


class InputState(Enum):
    """What a session does once it has processed all buffered audio."""

    #: Wait for more audio.
    OPEN = auto()
    #: End the open turn, then return to OPEN.
    END_REQUESTED = auto()
    #: End the open turn and accept no more audio.
    CLOSED = auto()


class StepKind(Enum):
    """The purpose of a decode."""

    #: Commits tokens and may end the turn.
    DECISION = auto()
    #: Updates the displayed transcript.
    PARTIAL = auto()
    #: Tests for the eager marker early in a silence.
    EAGER = auto()
    #: Transcribes a segment that has reached `Policy.max_segment`.
    FLUSH = auto()
    #: Transcribes the audio that is carried over from the previous turn.
    TURN_CONTEXT = auto()
    #: Tests whether the turn was over before a run of attenuated speech, which is then another voice.
    BACKGROUND = auto()


@dataclass(frozen=True)
class Step:
    """A decode of the audio from `start` to `end`, preceded by the audio of `turn_context`."""

    kind: StepKind
    start: int
    end: int
    context: str
    turn_context: TurnContext | None
    #: Whether the turn's `start` event has been emitted.
    is_turn_started: bool
    #: Whether the step was requested in silence or at a forced end, so that an `end` event may depend on it.
    may_end_turn: bool
    prefix: tuple[int, ...] = ()
    draft: tuple[int, ...] = ()
    #: Whether the hypothesis must have a forecast.
    is_forecast: bool = False
    return_words: bool = False
    return_markers: bool = True
    transcribe: bool = True
    #: The number of zero samples that follow `end`.
    padding: int = 0
    gain: Gain | None = None
    #: Set if the step decodes only the end of its segment.
    window: Window | None = None

    @property
    def is_optional(self) -> bool:
        """Whether skipping the step leaves every `end` event unchanged."""
        return self.kind in (StepKind.PARTIAL, StepKind.EAGER)

    @property
    def cache_key(self) -> str:
        """Equal for steps on one stream that must get the same hypothesis."""
        context_digest = sha256(self.context.encode(errors="backslashreplace")).hexdigest()[:16]
        options = (self.is_forecast, self.return_words, self.return_markers, self.transcribe, self.padding, self.gain)
        return f"{self.start} {self.end} {self.prefix} {self.turn_context} {context_digest} {options}"

    def convert_hypothesis(self, hypothesis: Hypothesis, previous: Hypothesis) -> Hypothesis:
        """Return the transcript of the whole segment, with its words in stream time.

        Args:
            hypothesis: The result of this step.
            previous: The result of the segment's last decision step.
        """
        origin = self.start - (len(self.turn_context.audio) if self.turn_context else 0)
        hypothesis = shift_words(hypothesis, origin, self.end)
        if self.window:
            return join_hypotheses(self.window.earlier, hypothesis)
        return restore_confidences(hypothesis, previous, len(self.prefix))


@dataclass
class Segment:
    """The span of a turn's audio that each decision step decodes again. Word times are in stream time."""

    start: int = 0
    #: The position of the last decision, or at which the segment was opened or speech resumed after a hold.
    decision_position: int = 0
    #: The position of the last step of any kind, from which the next partial step is scheduled.
    step_position: int = 0
    turn_context: TurnContext | None = None
    #: The tokens that later steps force.
    committed_tokens: tuple[int, ...] = ()
    #: The result of the last decision step.
    hypothesis: Hypothesis = field(default_factory=Hypothesis)
    #: The tokens of the last step of any kind, which are the draft of the next.
    latest_tokens: tuple[int, ...] = ()
    #: The last hypothesis that has word times, from which a partial step resumes, and the end of its audio.
    timed_hypothesis: Hypothesis = field(default_factory=Hypothesis)
    timed_position: int = 0
    #: The number of end markers inside `hypothesis`, for `Policy.count_inner_markers`.
    inner_marker_count: int = 0


@dataclass
class Turn:
    """The open turn."""

    segment: Segment = field(default_factory=Segment)
    #: The transcript of the turn's earlier segments.
    flushed_text: str = ""
    flushed_token_count: int = 0
    flushed_words: tuple[TimedWord, ...] = ()
    #: Whether the turn's `start` event has been emitted.
    is_started: bool = False
    #: The gain of the turn's latest run of attenuated speech.
    gain: Gain | None = None
    #: The context of the turn's last step.
    context: str = ""
    #: The position at which a forecast has scheduled an `eager_end` event, until it is emitted or speech resumes.
    scheduled_eager_end: int | None = None

    def get_text(self, hypothesis: Hypothesis) -> str:
        """Return the whole turn's transcript, given the `hypothesis` of its current segment."""
        return f"{self.flushed_text} {hypothesis.text}".strip()
