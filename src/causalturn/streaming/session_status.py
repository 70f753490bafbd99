"""Where a session is in its stream, and what follows from that. Positions are sample indices."""

from causalturn.core.policy import Policy
from causalturn.core.samples import SAMPLE_RATE, seconds_to_samples
from causalturn.core.state_policy import includes_gap_audio
from causalturn.core.turns import END_SILENCE_SECONDS
from causalturn.streaming.audio_buffer import AudioBuffer
from causalturn.streaming.endpoint_rule import EndpointRule
from causalturn.streaming.frames import Frame
from causalturn.streaming.state import InputState, SessionState, Turn
from causalturn.streaming.turn_context import TurnContext
from causalturn.streaming.turn_filter import contains_syllable

# A segment starts this long before its speech onset.
PRE_ROLL_SAMPLES = seconds_to_samples(0.3)
# The speech detector may report an onset this long after it happened.
MAX_ONSET_DELAY = seconds_to_samples(1.5)
# After a silence this long no step is scheduled, and further speech starts a new segment.
MAX_SEGMENT_SILENCE = seconds_to_samples(3)
# The limit on a turn context and a segment together, which keeps them inside Whisper's 30 s window.
_MAX_INPUT_SAMPLES = seconds_to_samples(25)


class SessionStatus:
    """The variables that the parts of one `Session` share."""

    def __init__(self, policy: Policy, buffer: AudioBuffer):
        self.buffer = buffer
        self.state = SessionState.IDLE
        self.input_state = InputState.OPEN
        self.turn = Turn()
        #: What the state policy has retained of earlier turns.
        self.retained_context: TurnContext | None = None
        #: The position of the action that ran last.
        self.position = 0
        #: Where the current silence began. Not meaningful in SPEECH.
        self.silence_start = 0
        #: Where the turn ends. Meaningful only in END_PENDING.
        self.scheduled_end = 0
        self.last_word_position = 0
        self.set_policy(policy)

    def set_policy(self, policy: Policy) -> None:
        self.policy = policy
        self.endpoint_rule = EndpointRule(policy)
        self.chunk_samples = seconds_to_samples(policy.chunk)

    @property
    def has_open_turn(self) -> bool:
        return self.state not in (SessionState.IDLE, SessionState.CLOSED)

    def get_next_decision_position(self) -> int | None:
        """Return None if no decision step is left in the current silence."""
        previous = self.turn.segment.decision_position
        if self.endpoint_rule.uses_grid:
            position = (previous // self.chunk_samples + 1) * self.chunk_samples
            is_past_limit = self.is_silence_decoded() and position > self.silence_start + MAX_SEGMENT_SILENCE
            return None if is_past_limit else position
        if self.state is SessionState.SPEECH:
            return previous + seconds_to_samples(self.policy.check_interval)
        positions = (self.silence_start + offset for offset in self.endpoint_rule.silence_steps)
        return next((position for position in positions if position > previous), None)

    def is_silence_decoded(self) -> bool:
        """Return whether the last decision step covered the segment's speech and the minimum silence after it."""
        is_grid = self.endpoint_rule.uses_grid
        min_silence = seconds_to_samples(END_SILENCE_SECONDS) if is_grid else self.endpoint_rule.silence_steps[0]
        return (
            self.state in (SessionState.SILENCE, SessionState.END_PENDING)
            and self.turn.segment.decision_position >= self.silence_start + min_silence
        )

    def get_segment_limit(self) -> int:
        """Return the position at which the segment is full."""
        segment = self.turn.segment
        available = _MAX_INPUT_SAMPLES - (len(segment.turn_context.audio) if segment.turn_context else 0)
        return segment.start + min(seconds_to_samples(self.policy.max_segment), available)

    def get_oldest_required_position(self) -> int:
        policy, end = self.policy, self.buffer.end_position
        is_segment_final = (
            policy.state == "fresh"
            and self.is_silence_decoded()
            and end - self.silence_start > MAX_SEGMENT_SILENCE + MAX_ONSET_DELAY
        )
        position = end - MAX_ONSET_DELAY
        if self.has_open_turn and not is_segment_final:
            position = min(position, self.turn.segment.start)
        if includes_gap_audio(policy.state):
            position -= seconds_to_samples(policy.carried_seconds) + PRE_ROLL_SAMPLES
        return position

    def is_forecast_due(self) -> bool:
        rule = self.endpoint_rule
        is_silence = self.state is SessionState.SILENCE
        return rule.uses_forecast and is_silence and self.position >= self.silence_start + rule.silence_steps[0]

    def get_frames_since(self, position: int) -> list[Frame]:
        return self.buffer.get_frames(max(position, self.turn.segment.start), self.position)

    def has_new_syllable(self) -> bool:
        """Return whether there was speech since the last decision. Without a VAD, it is only known from the words."""
        frames = self.get_frames_since(self.turn.segment.decision_position)
        return (self.policy.gate == "voice" or not self.policy.transcribe) and contains_syllable(frames)

    def get_speech_end(self) -> int:
        return self.position if self.state is SessionState.SPEECH else self.silence_start

    def clear_end_request(self) -> None:
        if self.input_state is InputState.END_REQUESTED:
            self.input_state = InputState.OPEN

    def get_time(self) -> float:
        return round(self.position / SAMPLE_RATE, 4)
