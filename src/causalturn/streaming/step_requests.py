"""The audio, the context and the tokens of each kind of step."""

from collections import deque
from dataclasses import replace
from typing import Any

import numpy as np

from causalturn.core.samples import seconds_to_samples
from causalturn.inference.engine import DecodeRequest
from causalturn.labeling.forecast_targets import TURN_ONLY_WINDOW_SECONDS
from causalturn.streaming.session_status import SessionStatus
from causalturn.streaming.state import InputState, SessionState, Step, StepKind
from causalturn.streaming.turn_context import TurnContext
from causalturn.streaming.word_windows import find_partial_window

# Without word times, a full segment is split between these distances from its end, so that the next has some words.
_MAX_FLUSH_OFFSET, MIN_FLUSH_OFFSET = seconds_to_samples(3.5), seconds_to_samples(1)
TURN_ONLY_WINDOW = seconds_to_samples(TURN_ONLY_WINDOW_SECONDS)


class StepRequester:
    """Creates a session's pending step at the current position."""

    def __init__(self, status: SessionStatus, context: str):
        self._status = status
        self.context = context
        #: Pairs of a position and the context from then on, in ascending order.
        self.scheduled_contexts: deque[tuple[int, str]] = deque()
        self.pending_step: Step | None = None
        #: False once the engine has returned a transcript without the word times that were requested.
        self.has_word_times = True

    def build_request(self, step: Step) -> DecodeRequest:
        """Return the engine's input for the pending `step`."""
        audio = self._status.buffer.get_samples(step.start, step.end)
        if step.gain:
            audio = step.gain.apply_to(audio, step.start)
        if step.padding:
            audio = np.pad(audio, (0, step.padding))
        previous_turn_tokens: tuple[int, ...] = ()
        if step.turn_context:
            audio = np.concatenate((step.turn_context.audio, audio))
            previous_turn_tokens = step.turn_context.tokens or ()
        return DecodeRequest(
            audio,
            context=step.context,
            prefix=step.prefix,
            draft=step.draft,
            tokens_per_second=self._status.policy.tokens_per_second,
            context_bias=self._status.policy.context_bias,
            previous_turn_tokens=previous_turn_tokens,
            return_features=step.is_forecast,
            return_words=step.return_words,
            return_markers=step.return_markers,
            transcribe=step.transcribe,
        )

    def request_segment_step(self, kind: StepKind, **fields: Any) -> None:
        segment = self._status.turn.segment
        segment.step_position = self._status.position
        prefix = segment.committed_tokens
        fields |= {"prefix": prefix, "draft": segment.latest_tokens[len(prefix) :]}
        self._request_step(kind, segment.start, self._status.position, segment.turn_context, **fields)

    def request_partial_step(self) -> None:
        """Decode only the end of the segment if its earlier words are stable."""
        status = self._status
        segment, position = status.turn.segment, status.position
        options = {"return_words": self.has_word_times, "return_markers": not status.endpoint_rule.uses_forecast}
        timed = segment.timed_hypothesis
        if window := find_partial_window(timed, segment.timed_position, segment.start, position):
            prefix = window.forced.tokens
            fields = {"prefix": prefix, "draft": timed.tokens[len(window.earlier.tokens) + len(prefix) :]}
            self._request_step(StepKind.PARTIAL, window.start, position, None, window=window, **fields, **options)
        else:
            self.request_segment_step(StepKind.PARTIAL, **options)

    def request_decision_step(self) -> None:
        status = self._status
        return_words = status.policy.word_times and status.policy.transcribe
        self.request_segment_step(StepKind.DECISION, is_forecast=status.is_forecast_due(), return_words=return_words)

    def request_flush_step(self) -> None:
        if self.has_word_times:
            self.request_segment_step(StepKind.FLUSH, return_words=True, return_markers=False)
        else:
            self.request_untimed_flush_step()

    def request_untimed_flush_step(self) -> None:
        """Split at a quiet point. The committed tokens may extend past it, so they are only a draft."""
        segment, limit = self._status.turn.segment, self._status.get_segment_limit()
        split = self._status.buffer.find_quietest_position(limit - _MAX_FLUSH_OFFSET, limit - MIN_FLUSH_OFFSET)
        self._request_step(StepKind.FLUSH, segment.start, split, segment.turn_context, draft=segment.latest_tokens)

    def request_background_step(self, speech_end: int) -> None:
        """Decode the segment up to `speech_end` as if silence had followed."""
        policy, rule, segment = self._status.policy, self._status.endpoint_rule, self._status.turn.segment
        self._request_step(
            StepKind.BACKGROUND,
            segment.start,
            speech_end,
            segment.turn_context,
            draft=segment.latest_tokens,
            padding=rule.silence_steps[0],
            is_forecast=rule.uses_forecast,
            return_words=policy.word_times and policy.transcribe,
            may_end_turn=True,
        )

    def request_turn_context_step(self) -> None:
        self._request_step(
            StepKind.TURN_CONTEXT, self._status.position, self._status.position, self._status.retained_context
        )

    def _request_step(
        self, kind: StepKind, start: int, end: int, turn_context: TurnContext | None, **fields: Any
    ) -> None:
        """`fields` are further fields of the `Step`."""
        status = self._status
        while self.scheduled_contexts and self.scheduled_contexts[0][0] <= status.position:
            self.context = self.scheduled_contexts.popleft()[1]
        step = Step(
            kind,
            start,
            end,
            self.context,
            turn_context,
            is_turn_started=status.turn.is_started,
            may_end_turn=status.state is not SessionState.SPEECH or status.input_state is not InputState.OPEN,
            gain=status.turn.gain,
        )
        if not status.policy.transcribe:
            window_start = max(start, end + fields.get("padding", 0) - TURN_ONLY_WINDOW)
            step = replace(step, start=window_start, context="", transcribe=False)
        self.pending_step = replace(step, **fields)
