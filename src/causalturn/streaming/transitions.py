"""What speech boundaries, level changes and hypotheses do to a turn. `SessionState` lists the transitions."""

from dataclasses import replace

from causalturn.core.events import Trigger
from causalturn.core.samples import seconds_to_samples
from causalturn.core.state_policy import select_state_after_turn
from causalturn.core.turns import END_SILENCE_SECONDS
from causalturn.inference.engine import Hypothesis
from causalturn.streaming.attenuation import Gain
from causalturn.streaming.event_emitter import EventEmitter
from causalturn.streaming.session_status import MAX_ONSET_DELAY, MAX_SEGMENT_SILENCE, PRE_ROLL_SAMPLES, SessionStatus
from causalturn.streaming.state import InputState, Segment, SessionState, Step, StepKind, Turn
from causalturn.streaming.step_requests import MIN_FLUSH_OFFSET, TURN_ONLY_WINDOW, StepRequester
from causalturn.streaming.turn_context import build_turn_context, extract_turn_tail
from causalturn.streaming.turn_filter import TurnFilter, contains_speech, contains_voice, has_confident_word
from causalturn.streaming.word_windows import find_split_window

# Attenuated speech is another voice if the speech before it would have ended its turn within this much silence.
_MAX_BACKGROUND_WAIT = seconds_to_samples(0.9)


class Transitions:
    """The actions of one `Session`. Each runs at `SessionStatus.position`."""

    def __init__(self, status: SessionStatus, steps: StepRequester, emitter: EventEmitter):
        self._status = status
        self._steps = steps
        self._emitter = emitter
        self.turn_filter = TurnFilter(status.policy)
        # Whether the speech detector reports speech, and whether that is a background voice, which opens no turn.
        self._is_sound = self._is_background = False
        # The audio before this position belongs to turns that have ended.
        self._consumed_position = 0
        self._last_decision_position = 0

    def process_boundary(self) -> None:
        status = self._status
        boundary = status.buffer.boundaries.popleft()
        self._is_sound = boundary.is_speech
        if self._is_background:
            return
        if not boundary.is_speech:
            status.silence_start = boundary.position
            if status.state is SessionState.SPEECH:
                status.state = SessionState.SILENCE
            return
        start = max(boundary.position - PRE_ROLL_SAMPLES, self._consumed_position)
        if status.has_open_turn:
            self._resume_turn(boundary.position, start)
        else:
            self._open_segment(start)
        status.state = SessionState.SPEECH

    def process_level_change(self) -> None:
        status = self._status
        change, turn = status.buffer.level_changes.popleft(), status.turn
        if not change.is_attenuated:
            if self._is_background and self._is_sound:
                self._open_segment(max(change.position - 2 * PRE_ROLL_SAMPLES, self._consumed_position))
                status.state = SessionState.SPEECH
            self._is_background = False
            if turn.gain and turn.gain.end is None:
                turn.gain = replace(turn.gain, end=change.position - PRE_ROLL_SAMPLES // 2)
        elif status.policy.reject_other_voices and status.has_open_turn:
            if turn.segment.start + PRE_ROLL_SAMPLES < change.position:
                self._steps.request_background_step(change.position)
                # It takes effect only if that step does not end the turn.
                turn.gain = Gain.from_level_change(change) or turn.gain
            elif self.turn_filter.expects_background and not turn.flushed_text:
                self._end_before_background(Hypothesis(), status.position, "flush")

    def run_decision(self) -> None:
        """Request a decision step, or decide without one if it could change no event."""
        status = self._status
        transcribe = status.policy.transcribe
        if not transcribe:
            self.test_turn_start()
        is_check = status.state is SessionState.SPEECH and status.endpoint_rule.uses_forecast
        if is_check and status.has_new_syllable():
            # The forecast rule ends no turn in speech, and a voice prevents the timeout.
            status.turn.segment.decision_position = status.last_word_position = status.position
        elif self._may_have_words() if transcribe else status.is_forecast_due() and status.turn.is_started:
            self._steps.request_decision_step()
        else:
            self._apply_decision(Hypothesis())

    def run_partial(self) -> None:
        """Request a partial step. Sound without a voice needs none, and a possible background voice starts no turn."""
        status = self._status
        segment = status.turn.segment
        if status.turn.is_started:
            has_speech = contains_voice(status.get_frames_since(segment.step_position))
        else:
            has_speech = self.turn_filter.may_start_turn(status.get_frames_since(segment.start))
        segment.step_position = status.position
        if has_speech:
            self._steps.request_partial_step()

    def test_turn_start(self) -> None:
        """In turn-only mode, emit `start` once the VAD is certain. Speech that may be in the background must stop."""
        status = self._status
        segment, frames = status.turn.segment, status.get_frames_since(status.turn.segment.start)
        segment.step_position = status.position
        may_start = status.state is not SessionState.SPEECH or self.turn_filter.may_start_turn(frames)
        if may_start and contains_speech(frames) and not status.turn.is_started:
            self._emitter.emit_start(Hypothesis())

    def split_segment(self) -> None:
        if self._status.policy.transcribe:
            self._steps.request_flush_step()
        else:
            self._status.turn.segment.start = self._status.position - TURN_ONLY_WINDOW

    def apply_hypothesis(self, step: Step, hypothesis: Hypothesis) -> None:
        """Apply the result of `step`."""
        status = self._status
        segment = status.turn.segment
        if step.kind is StepKind.TURN_CONTEXT:
            status.retained_context = step.turn_context and step.turn_context.with_transcript(hypothesis)
            segment.turn_context = segment.turn_context and segment.turn_context.with_transcript(hypothesis)
            return
        status.turn.context = step.context
        if step.return_words and hypothesis.text and not hypothesis.words:
            self._steps.has_word_times = False
        hypothesis = step.convert_hypothesis(hypothesis, segment.hypothesis)
        if step.kind is StepKind.FLUSH:
            self._apply_flush(step, hypothesis)
            return
        if step.kind is StepKind.BACKGROUND:
            self._apply_background_test(hypothesis, step.end)
            return
        segment.latest_tokens = hypothesis.tokens
        if self._is_rejected(step, hypothesis):
            hypothesis = Hypothesis()
        if hypothesis.words:
            segment.timed_hypothesis, segment.timed_position = hypothesis, step.end
        if step.kind is StepKind.DECISION:
            self._apply_decision(hypothesis)
        else:
            self._emitter.emit_transcript(hypothesis)
            if step.kind is StepKind.EAGER and status.endpoint_rule.should_end_eagerly(hypothesis):
                self._emitter.emit_eager_end(hypothesis)

    def flush_turn(self) -> None:
        """End the turn at the current position, after one last decision step if it has audio that none covered."""
        status = self._status
        decoded_position = max(status.turn.segment.start, self._last_decision_position)
        if not status.policy.transcribe:
            self.test_turn_start()
        elif decoded_position < status.position and not status.is_silence_decoded():
            self._steps.request_decision_step()
            return
        self.end_turn("flush")

    def end_turn(self, trigger: Trigger) -> None:
        """A turn without words emits no `end`, unless a partial step has already emitted its `start`."""
        status = self._status
        turn, is_speech = status.turn, status.state is SessionState.SPEECH
        hypothesis = turn.segment.hypothesis
        self._emitter.emit_end(hypothesis, trigger)
        if self._has_speech(hypothesis):
            self.turn_filter.record_turn(trigger, status.get_speech_end())
            self._consumed_position = max(status.get_speech_end(), status.position - PRE_ROLL_SAMPLES // 2)
        elif not self._is_background:
            self.turn_filter.record_noise()
        if hypothesis.text and status.policy.state != "fresh":
            self._retain_turn_context()
        status.turn = Turn()
        is_buffer_end = status.position == status.buffer.end_position
        if is_buffer_end:
            status.clear_end_request()
        if is_speech and not (is_buffer_end and status.input_state is InputState.CLOSED):
            self._open_segment(status.position)
        else:
            status.state = SessionState.IDLE

    def _resume_turn(self, onset: int, start: int) -> None:
        """Continue the open turn at the speech `onset`. If that takes a new segment, it begins at `start`."""
        status = self._status
        segment = status.turn.segment
        status.turn.scheduled_eager_end = None
        self._emitter.withdraw_eager_end()
        if status.is_silence_decoded():
            is_nearly_full = status.position > status.get_segment_limit() - MIN_FLUSH_OFFSET
            if is_nearly_full or onset - status.silence_start > MAX_SEGMENT_SILENCE:
                self._continue_in_new_segment(segment.hypothesis, max(start, status.silence_start))
                return
            segment.decision_position = segment.step_position = status.position
        segment.step_position = max(segment.step_position, status.position - status.chunk_samples // 2)

    def _open_segment(self, start: int) -> None:
        status = self._status
        turn_context = None
        if not status.turn.flushed_text:
            turn_context = build_turn_context(status.buffer, start, status.retained_context, status.policy)
        status.turn.segment = Segment(start, status.position, status.position, turn_context)

    def _continue_in_new_segment(self, hypothesis: Hypothesis, start: int) -> None:
        """Finalize the segment with `hypothesis` and open the turn's next one at `start`, without an event."""
        status = self._status
        status.turn.flushed_text = status.turn.get_text(hypothesis)
        status.turn.flushed_token_count += hypothesis.word_token_count
        status.turn.flushed_words += hypothesis.words
        self._open_segment(start)

    def _apply_flush(self, step: Step, hypothesis: Hypothesis) -> None:
        if not step.return_words:
            self._continue_in_new_segment(hypothesis, step.end)
        elif window := find_split_window(hypothesis, step.start, step.end):
            self._continue_in_new_segment(window.earlier, window.start)
            segment = self._status.turn.segment
            segment.hypothesis, segment.committed_tokens = window.forced, window.forced.tokens
            segment.latest_tokens = hypothesis.tokens[len(window.earlier.tokens) :]
            self._status.last_word_position = self._status.position
        else:
            self._steps.request_untimed_flush_step()

    def _apply_background_test(self, hypothesis: Hypothesis, speech_end: int) -> None:
        status = self._status
        rule = status.endpoint_rule
        end = rule.compute_end_in_silence(hypothesis, speech_end + rule.silence_steps[0], speech_end, None)
        is_finished = end is not None and end <= min(status.position, speech_end + _MAX_BACKGROUND_WAIT)
        if is_finished and (has_confident_word(hypothesis) if status.policy.transcribe else status.turn.is_started):
            self._end_before_background(hypothesis, speech_end, "model")

    def _end_before_background(self, hypothesis: Hypothesis, speech_end: int, trigger: Trigger) -> None:
        """End the turn with `hypothesis`, and ignore sound until the level changes again."""
        self._status.turn.segment.hypothesis = hypothesis
        self._status.state, self._status.silence_start, self._is_background = SessionState.SILENCE, speech_end, True
        self.end_turn(trigger)

    def _apply_decision(self, hypothesis: Hypothesis) -> None:
        status = self._status
        self._commit_hypothesis(hypothesis)
        if self._has_speech(hypothesis):
            self._emitter.emit_transcript(hypothesis)
            self._emitter.emit_inner_markers(hypothesis)
            self._apply_endpoint_rule(hypothesis)
        elif status.is_silence_decoded():
            self.end_turn("flush")
        elif status.position - status.turn.segment.start > 2 * MAX_ONSET_DELAY:
            # Sound without words must not grow the segment.
            self._open_segment(status.position - MAX_ONSET_DELAY)

    def _commit_hypothesis(self, hypothesis: Hypothesis) -> None:
        status = self._status
        segment = status.turn.segment
        previous = segment.hypothesis
        has_new_words = hypothesis.tokens[: hypothesis.word_token_count] != previous.tokens[: previous.word_token_count]
        # The model can miss words, as after a noise, so a new syllable counts too.
        if has_new_words or status.has_new_syllable():
            status.last_word_position = status.get_speech_end()
        segment.hypothesis = hypothesis
        segment.decision_position = self._last_decision_position = status.position
        committed_count = max(len(segment.committed_tokens), hypothesis.word_token_count - status.policy.rollback)
        segment.committed_tokens = hypothesis.tokens[:committed_count]

    def _apply_endpoint_rule(self, hypothesis: Hypothesis) -> None:
        status = self._status
        rule = status.endpoint_rule
        if status.state is SessionState.SPEECH:
            if rule.should_end_in_speech(hypothesis):
                self.end_turn("model")
            elif status.position >= rule.compute_timeout_in_speech(status.last_word_position):
                self.end_turn("timeout")
            return
        if rule.uses_forecast and not hypothesis.forecast:
            return
        next_decision = status.get_next_decision_position()
        end = rule.compute_end_in_silence(hypothesis, status.position, status.silence_start, next_decision)
        if end == status.position:
            self.end_turn("model")
            return
        if end is not None:
            status.state, status.scheduled_end = SessionState.END_PENDING, end
        if hypothesis.forecast:
            status.turn.scheduled_eager_end = rule.compute_eager_end(hypothesis, status.silence_start)
        elif end is not None:
            self._emitter.emit_eager_end(hypothesis)

    def _retain_turn_context(self) -> None:
        status = self._status
        policy, segment = status.policy, status.turn.segment
        end = min(self._consumed_position, status.get_speech_end() + seconds_to_samples(END_SILENCE_SECONDS))
        tail = extract_turn_tail(status.buffer, segment.start, end, segment.hypothesis, policy)
        token_count = status.turn.flushed_token_count + segment.hypothesis.word_token_count
        status.retained_context = select_state_after_turn(
            policy.state, status.retained_context, tail, token_count, policy.substantial_tokens
        )

    def _is_rejected(self, step: Step, hypothesis: Hypothesis) -> bool:
        if self._status.turn.flushed_text or not hypothesis.text:
            return False
        start = self._status.turn.segment.start
        frames = self._status.get_frames_since(start)
        return self.turn_filter.rejects_turn(hypothesis, frames, start, step.context, step.kind is StepKind.DECISION)

    def _may_have_words(self) -> bool:
        """The filter rejects every transcript of a turn without a voiced frame."""
        turn = self._status.turn
        if turn.flushed_text or self._status.policy.gate != "voice":
            return True
        return contains_voice(self._status.get_frames_since(turn.segment.start))

    def _has_speech(self, hypothesis: Hypothesis) -> bool:
        """Return whether the turn has words, or in turn-only mode, whether it has started."""
        return (
            bool(self._status.turn.get_text(hypothesis))
            if self._status.policy.transcribe
            else self._status.turn.is_started
        )
