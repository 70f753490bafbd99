"""The Flux protocol: query parameters, control messages, and the encoding of events as `TurnInfo` messages."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Annotated, Any, Literal
from urllib.parse import parse_qs

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    field_validator,
)

from causalturn.core.events import Event
from causalturn.core.policy import Policy
from causalturn.streaming.event_emitter import format_event_numbers
from causalturn.streaming.packet_decoder import Encoding
from causalturn.utils.errors import InputError, format_validation_error

#: During a turn, an `Update` is sent whenever this many seconds of audio pass without another `TurnInfo`.
UPDATE_INTERVAL = 0.25
_EVENT_NAMES = {
    "start": "StartOfTurn",
    "partial": "Update",
    "eager_end": "EagerEndOfTurn",
    "resumed": "TurnResumed",
    "end": "EndOfTurn",
}
# With `numerals=true`, a smaller number outside a value stays a word: "one moment", but "2 tickets".
_MIN_NUMERAL = 2
_REPEATABLE_PARAMETERS = ("keyterm", "redact", "profanity_filter")

Keyterms = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


class Thresholds(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, extra="forbid")

    eot_threshold: float | None = Field(None, ge=0, le=1)
    eager_eot_threshold: float | None = Field(None, ge=0, le=1)
    eot_timeout_ms: float | None = Field(None, ge=100, le=60_000)

    @classmethod
    def from_policy(cls, policy: Policy) -> Thresholds:
        return Thresholds(
            eot_threshold=policy.threshold,
            eager_eot_threshold=policy.eager_threshold,
            eot_timeout_ms=round(1000 * policy.timeout),
        )

    def apply_to(self, policy: Policy) -> Policy:
        """Return `policy` with the thresholds that are set. An explicit null disables eager ends."""
        changes: dict[str, float | None] = {}
        if self.eot_threshold is not None:
            changes["threshold"] = self.eot_threshold
        if "eager_eot_threshold" in self.model_fields_set:
            changes["eager_threshold"] = self.eager_eot_threshold
        if self.eot_timeout_ms is not None:
            changes["timeout"] = self.eot_timeout_ms / 1000
        return policy.copy_with(**changes)

    def to_message(self) -> dict[str, float]:
        values = self.model_dump(exclude_none=True)
        return {key: round(value) if key == "eot_timeout_ms" else value for key, value in values.items()}


class _TranscriptOptions(BaseModel):
    numerals: bool | None = None
    redact: Any = None
    profanity_filter: Any = None

    @field_validator("redact", "profanity_filter")
    @classmethod
    def _reject_filtering(cls, value: Any) -> Any:
        values = value if isinstance(value, list) else [value]
        if any(str(item).lower() not in ("none", "false", "") for item in values):
            raise ValueError("not supported: this server does not filter transcripts")
        return value


class Query(Thresholds, _TranscriptOptions):
    """The query string. Parameters that have no effect here, such as `model` and `tag`, are ignored."""

    model_config = ConfigDict(extra="ignore")

    encoding: Encoding
    sample_rate: int = Field(ge=8000, le=48_000)
    channels: int = Field(1, ge=1, le=1)
    keyterm: Keyterms = Field(default_factory=list)

    @property
    def bytes_per_sample(self) -> int:
        return 2 if self.encoding == "linear16" else 1


def parse_query(text: str) -> Query:
    """Parse a URL's query string. Of a repeated parameter that takes one value, the last counts."""
    parameters: dict[str, Any] = {}
    for key, values in parse_qs(text).items():
        parameters[key] = values if key in _REPEATABLE_PARAMETERS else None if values[-1] == "null" else values[-1]
    try:
        return Query.model_validate(parameters)
    except ValidationError as error:
        raise InputError(format_validation_error(error)) from error


class Configure(_TranscriptOptions):
    model_config = ConfigDict(extra="forbid")

    type: Literal["Configure"]
    thresholds: Thresholds | None = None
    keyterms: Keyterms | None = None
    #: Flux settings without an effect here: an adapter has one language, and the server keeps no usage records.
    language_hints: list[str] | None = None
    redact_usage: bool | None = None


class AgentSaid(BaseModel):
    """An extension of the protocol: the agent's last sentence."""

    type: Literal["AgentSaid"]
    text: str


class Command(BaseModel):
    type: Literal["ForceEndTurn", "CloseStream", "KeepAlive"]


ControlMessage = Configure | AgentSaid | Command
CONTROL_MESSAGE: TypeAdapter[ControlMessage] = TypeAdapter(Annotated[ControlMessage, Field(discriminator="type")])


class TurnInfoEncoder:
    """Converts one call's events to the fields of `TurnInfo` messages, and adds the periodic `Update` messages."""

    def __init__(self, numerals: bool):
        self.numerals = numerals
        self.turn_index = 0
        #: Where the turn's audio starts, in seconds.
        self.window_start = 0.0
        #: The call's context, which selects the format of `numerals`.
        self.context = ""
        #: The confidence of every word of an event that has no `words`.
        self.confidence = 0.0
        # None between turns.
        self._last_event: Event | None = None

    def encode_event(self, event: Event, flush_trigger: str) -> Iterator[dict[str, Any]]:
        """Yield the updates that are due before `event`, then `event`. A `flush` is reported as `flush_trigger`."""
        while (update := self._get_next_update()) and update.time < event.time:
            yield self._encode(update)
        yield self._encode(event, flush_trigger if event.trigger == "flush" else event.trigger)

    def encode_updates(self, time: float) -> Iterator[dict[str, Any]]:
        """Yield the updates that are due up to `time`, before which there must be no further event."""
        while (update := self._get_next_update()) and update.time <= time:
            yield self._encode(update)

    def _get_next_update(self) -> Event | None:
        if self._last_event is None:
            return None
        return replace(self._last_event, event="partial", time=round(self._last_event.time + UPDATE_INTERVAL, 4))

    def _encode(self, event: Event, trigger: str | None = None) -> dict[str, Any]:
        formatted = format_event_numbers(event, self.context, _MIN_NUMERAL) if self.numerals else event
        transcript = formatted.text or ""
        untimed_words = [{"word": word, "confidence": self.confidence} for word in transcript.split()]
        fields = {
            "event": _EVENT_NAMES[event.event],
            "turn_index": self.turn_index,
            "audio_window_start": self.window_start,
            "audio_window_end": event.time,
            "transcript": transcript,
            "words": list(map(asdict, formatted.words)) if formatted.words else untimed_words,
            "end_of_turn_confidence": event.p_end,
        }
        self._last_event = event
        if event.event == "end":
            fields["trigger"] = trigger
            self._last_event = None
            self.turn_index += 1
        return fields
