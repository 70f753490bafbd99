"""The turn-taking state machine of one stream.

A session runs no model. Its driver alternates `get_next_step` with `complete_step` until no step is left.

Every action is due at a position in the audio (a sample index), and actions run in order of position. Events therefore
depend on neither packet sizes nor processing speed, and an event at time t depends only on the audio before t.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from causalturn.core.events import Event
from causalturn.core.policy import Policy
from causalturn.core.samples import SAMPLE_RATE, Samples, seconds_to_samples
from causalturn.core.turns import EAGER_SILENCE_SECONDS
from causalturn.inference.engine import DecodeRequest, Hypothesis
from causalturn.streaming.audio_buffer import AudioBuffer
from causalturn.streaming.event_emitter import EventEmitter
from causalturn.streaming.frames import FRAME_SAMPLES
from causalturn.streaming.session_status import SessionStatus
from causalturn.streaming.state import InputState, SessionState, Step, StepKind
from causalturn.streaming.step_requests import StepRequester
from causalturn.streaming.transitions import Transitions
from causalturn.utils.errors import InputError

# In turn-only mode, the test for a turn's start needs no decode, so it runs at this interval instead of every chunk.
_TURN_ONLY_START_INTERVAL = seconds_to_samples(0.1)


class _Action(NamedTuple):
    position: int
    run: Callable[[], None]


class Session:
    """Turns one stream's audio into steps, and their hypotheses into events. `SessionState` lists the transitions.

    Args:
        policy: The streaming settings.
        context: The text for the model's context slot.
        buffer: A buffer that already holds audio, so that several sessions share one pass of the speech detector.
    """

    def __init__(self, policy: Policy, context: str = "", buffer: AudioBuffer | None = None):
        self._status = status = SessionStatus(policy, buffer or AudioBuffer(policy))
        self._steps = StepRequester(status, context)
        self._emitter = EventEmitter(status)
        self._transitions = Transitions(status, self._steps, self._emitter)

    @property
    def state(self) -> SessionState:
        return self._status.state

    @property
    def policy(self) -> Policy:
        return self._status.policy

    @property
    def has_open_turn(self) -> bool:
        return self._status.has_open_turn

    @property
    def turn_start_seconds(self) -> float:
        """Where the audio of the turn with the latest `start` event begins."""
        return self._emitter.turn_start_seconds

    @property
    def audio_seconds(self) -> float:
        """The duration of the audio that has been pushed, in whole frames."""
        return self._status.buffer.end_position / SAMPLE_RATE

    def compute_end_score(self) -> float:
        """Return `EndpointRule.compute_end_score` at the end of the processed audio; 0 unless it ends in a silence."""
        status = self._status
        if not status.is_silence_decoded():
            return 0.0
        silence_samples = status.buffer.end_position - status.silence_start
        return status.endpoint_rule.compute_end_score(status.turn.segment.hypothesis, silence_samples)

    def push_audio(self, samples: Samples) -> None:
        """Append `samples`, mono float32 at 16 kHz. The session keeps the array, so the caller must not modify it."""
        if self._status.input_state is InputState.CLOSED:
            raise InputError("the stream is closed: open a new one")
        self._status.buffer.append(samples)

    def set_context(self, text: str) -> None:
        """Use `text` as the context of every step that is requested from now on."""
        self._steps.context = text

    def schedule_context(self, time: float, text: str) -> None:
        """Call `set_context(text)` when processing reaches `time` seconds. Call this in ascending order of `time`."""
        self._steps.scheduled_contexts.append((seconds_to_samples(time), text))

    def set_policy(self, policy: Policy) -> None:
        """Use `policy` from now on. Its `gate`, `rms_threshold`, `state` and `transcribe` must not change."""
        self._status.set_policy(policy)
        self._transitions.turn_filter.policy = policy

    def force_end(self) -> None:
        """End the open turn, if there is one, at the end of the buffered audio. The stream stays open."""
        if self._status.input_state is InputState.OPEN:
            self._status.input_state = InputState.END_REQUESTED

    def close(self) -> None:
        """End the open turn, if there is one, at the end of the buffered audio, and accept no more audio."""
        self._status.input_state = InputState.CLOSED

    def get_next_step(self) -> Step | None:
        """Process the buffered audio up to the next decode and return its step, or None if all audio is processed."""
        status = self._status
        while self._steps.pending_step is None:
            action = min(self._get_pending_actions(), key=lambda action: action.position, default=None)
            if action and action.position <= status.buffer.end_position:
                # Audio is processed in whole frames, so an action runs at the next frame boundary.
                status.position = max(status.position, action.position + -action.position % FRAME_SAMPLES)
                action.run()
            elif status.has_open_turn and status.input_state is not InputState.OPEN:
                status.position = status.buffer.end_position
                self._transitions.flush_turn()
            else:
                status.clear_end_request()
                status.buffer.discard_before(status.get_oldest_required_position())
                if status.input_state is InputState.CLOSED:
                    status.state = SessionState.CLOSED
                break
        return self._steps.pending_step

    def build_request(self, step: Step) -> DecodeRequest:
        """Return the engine's input for the pending `step`."""
        return self._steps.build_request(step)

    def skip_step(self) -> None:
        """Drop the pending step, which must be optional."""
        if not (self._steps.pending_step and self._steps.pending_step.is_optional):
            raise RuntimeError("skip_step requires a pending optional step")
        self._steps.pending_step = None

    def complete_step(self, hypothesis: Hypothesis) -> None:
        """Apply the `hypothesis` of the pending step."""
        step, self._steps.pending_step = self._steps.pending_step, None
        if step is None:
            raise RuntimeError("complete_step requires a pending step")
        self._transitions.apply_hypothesis(step, hypothesis)

    def pop_events(self) -> list[Event]:
        """Remove and return the events that were emitted since the last call."""
        return self._emitter.pop_events()

    def _get_pending_actions(self) -> list[_Action]:
        """Return the candidates for the next action. Of two at one position, the earlier in the list runs first."""
        status = self._status
        policy, rule, segment = status.policy, status.endpoint_rule, status.turn.segment
        actions = []
        if status.buffer.boundaries:
            actions.append(_Action(status.buffer.boundaries[0].detected_at, self._transitions.process_boundary))
        if status.buffer.level_changes:
            actions.append(_Action(status.buffer.level_changes[0].detected_at, self._transitions.process_level_change))
        if not status.has_open_turn:
            return actions
        if segment.turn_context and segment.turn_context.tokens is None:
            return [_Action(status.position, self._steps.request_turn_context_step)]

        if status.turn.scheduled_eager_end is not None:
            actions.append(
                _Action(status.turn.scheduled_eager_end, partial(self._emitter.emit_eager_end, segment.hypothesis))
            )
        if status.state is SessionState.END_PENDING:
            actions.append(_Action(status.scheduled_end, partial(self._transitions.end_turn, "model")))
        elif (position := status.get_next_decision_position()) is not None:
            actions.append(_Action(position, self._transitions.run_decision))

        if status.state is SessionState.SPEECH:
            actions.append(_Action(status.get_segment_limit(), self._transitions.split_segment))
            if not policy.transcribe:
                if not status.turn.is_started:
                    actions.append(
                        _Action(segment.step_position + _TURN_ONLY_START_INTERVAL, self._transitions.test_turn_start)
                    )
            elif policy.partials and not rule.uses_grid:
                actions.append(_Action(segment.step_position + status.chunk_samples, self._transitions.run_partial))
        elif status.is_silence_decoded():
            position = rule.compute_timeout_in_silence(status.last_word_position)
            actions.append(_Action(position, partial(self._transitions.end_turn, "timeout")))
        elif policy.eager_threshold is not None and not (rule.uses_grid or rule.uses_forecast):
            position = status.silence_start + seconds_to_samples(EAGER_SILENCE_SECONDS)
            if position > segment.step_position:
                actions.append(_Action(position, partial(self._steps.request_segment_step, StepKind.EAGER)))
        return actions
