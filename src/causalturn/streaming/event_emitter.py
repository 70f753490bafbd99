"""The content and the order of a turn's events."""

from dataclasses import replace

from causalturn.core.events import Event, EventKind, EventWord, Trigger
from causalturn.core.numerals import PROSE_MIN_NUMERAL, format_number_words
from causalturn.core.samples import SAMPLE_RATE
from causalturn.inference.engine import Hypothesis
from causalturn.labeling.markers import END_MARKER
from causalturn.streaming.forecast_wait import compute_end_probability
from causalturn.streaming.session_status import SessionStatus


class EventEmitter:
    """Emits `start` once per turn, `partial` when the text changes, and `resumed` before an eager end's text does.

    Each `hypothesis` is that of the open turn's current segment.
    """

    def __init__(self, status: SessionStatus):
        self._status = status
        self._events: list[Event] = []
        self._text: str | None = None
        # The `eager_end` event that has not been withdrawn.
        self._eager_end: Event | None = None
        #: Where the audio of the turn with the latest `start` event begins, in seconds.
        self.turn_start_seconds = 0.0

    def pop_events(self) -> list[Event]:
        events, self._events = self._events, []
        return events

    def emit_transcript(self, hypothesis: Hypothesis) -> None:
        """Emit `start` or `partial` if the turn's text is new and not empty."""
        turn = self._status.turn
        if not turn.get_text(hypothesis):
            return
        if not turn.is_started:
            self.emit_start(hypothesis)
        elif (event := self._create_event("partial", hypothesis)).text != self._text:
            self.withdraw_eager_end()
            self._events.append(event)
            self._text = event.text

    def emit_start(self, hypothesis: Hypothesis) -> None:
        turn, event = self._status.turn, self._create_event("start", hypothesis)
        self._events.append(event)
        turn.is_started, self._text, self.turn_start_seconds = True, event.text, turn.segment.start / SAMPLE_RATE

    def emit_eager_end(self, hypothesis: Hypothesis) -> None:
        self._status.turn.scheduled_eager_end = None
        if self._status.policy.eager_threshold is not None and self._eager_end is None:
            self._eager_end = self._create_event("eager_end", hypothesis)
            self._events.append(self._eager_end)

    def withdraw_eager_end(self) -> None:
        if self._eager_end:
            self._events.append(replace(self._eager_end, event="resumed", time=self._status.get_time()))
            self._eager_end = None

    def emit_inner_markers(self, hypothesis: Hypothesis) -> None:
        """Implement `Policy.count_inner_markers`."""
        policy, segment = self._status.policy, self._status.turn.segment
        if policy.count_inner_markers and not policy.confirm_horizon:
            count = hypothesis.marked_text.removesuffix(END_MARKER).count(END_MARKER)
            event = Event("end", self._status.get_time(), "", hypothesis.p_end, "inner_marker")
            self._events += [event] * (count - segment.inner_marker_count)
            segment.inner_marker_count = count

    def emit_end(self, hypothesis: Hypothesis, trigger: Trigger) -> None:
        """Emit the final transcript, and `end` if the turn has started."""
        self.emit_transcript(hypothesis)
        if self._status.turn.is_started:
            self._events.append(self._create_event("end", hypothesis, trigger))
        self._eager_end = None

    def _create_event(self, kind: EventKind, hypothesis: Hypothesis, trigger: Trigger | None = None) -> Event:
        status, p_end = self._status, hypothesis.p_end
        policy, turn = status.policy, status.turn
        if hypothesis.forecast:
            silence_seconds = (status.position - status.silence_start) / SAMPLE_RATE
            p_end = round(compute_end_probability(hypothesis.forecast, silence_seconds), 4)
        text, words = turn.get_text(hypothesis), turn.flushed_words + hypothesis.words
        event = Event(kind, status.get_time(), text if policy.transcribe else None, p_end, trigger)
        if kind == "end" and policy.word_times and len(words) == len(text.split()) > 0:
            event_words = tuple(EventWord(word.word, word.start, word.end, word.confidence) for word in words)
            event = replace(event, words=event_words)
        return format_event_numbers(event, turn.context) if policy.format_numbers else event


def format_event_numbers(event: Event, context: str, min_numeral: int = PROSE_MIN_NUMERAL) -> Event:
    """Apply `format_number_words` to the text and the words of `event`. Merged words get their least confidence."""
    if not event.text:
        return event
    formatted = format_number_words(event.text.split(), context, min_numeral)
    event = replace(event, text=" ".join(word.text for word in formatted))
    if not event.words:
        return event
    groups = ((word.text, event.words[word.start : word.end]) for word in formatted)
    words = (
        EventWord(text, parts[0].start, parts[-1].end, min(part.confidence for part in parts)) for text, parts in groups
    )
    return replace(event, words=tuple(words))
