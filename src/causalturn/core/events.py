"""The events that a detector emits, and their JSONL log."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter, ValidationError

from causalturn.utils.errors import InputError, format_validation_error
from causalturn.utils.files import read_numbered_lines
from causalturn.utils.logging import log_message

EventKind = Literal["start", "partial", "eager_end", "resumed", "end"]
Trigger = Literal["model", "timeout", "flush", "inner_marker"]


@dataclass(frozen=True)
class EventWord:
    """A word of a turn's transcript. Times are in seconds from the start of the stream."""

    word: str
    start: float
    end: float
    confidence: float


@dataclass(frozen=True)
class Event:
    event: EventKind
    #: The seconds of audio that had been received when the event was emitted.
    time: Annotated[float, Field(ge=0, allow_inf_nan=False)]
    #: The turn's transcript so far; None from a detector that does not transcribe.
    text: str | None = None
    p_end: float | None = None
    trigger: Trigger | None = None
    #: On an `end`, one element per word of `text`; None if the backbone gives no times.
    words: tuple[EventWord, ...] | None = field(default=None, compare=False)

    def to_json(self, file: str, channel: int | None = None) -> str:
        """Return the event as a log line for `file` and `channel`."""
        fields = {name: value for name, value in asdict(self).items() if value or name not in ("trigger", "words")}
        return json.dumps({"file": file, **({} if channel is None else {"channel": channel}), **fields})


@dataclass(frozen=True, kw_only=True)
class _LoggedEvent(Event):
    file: str
    channel: int | None = None
    policy: str = ""


#: The events of each file and channel.
EventLog = dict[tuple[str, int | None], list[Event]]


def read_event_logs(path: Path) -> dict[str, EventLog]:
    """Read a JSONL file of events, grouped by the optional `policy` key of its lines."""
    adapter = TypeAdapter(_LoggedEvent)
    logs: dict[str, EventLog] = {}
    for number, line in read_numbered_lines(path):
        try:
            event = adapter.validate_json(line)
        except ValidationError as error:
            raise InputError(f"{path} line {number}: {format_validation_error(error)}") from error
        logs.setdefault(event.policy, {}).setdefault((event.file, event.channel), []).append(event)
    if not logs:
        log_message(f"{path} holds no events, so every turn counts as missed")
    return logs or {"": {}}
