"""Times, amounts and phone numbers in the turns of real calls, with the other side's previous turn as the context."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal

from causalturn.core.numerals import format_numerals
from causalturn.core.text import truncate_context
from causalturn.core.timeline import Timeline
from causalturn.evaluation.measures import Direction, Measure, measure_proportion
from causalturn.evaluation.probes.runner import transcribe_offline, transcribe_recordings
from causalturn.evaluation.probes.turn_clips import slice_turns
from causalturn.streaming.session_runner import SessionRunner
from causalturn.utils.errors import InputError

_LEADING_SECONDS, _TRAILING_SECONDS = 0.5, 1.0
_MAX_CLIP_SECONDS = 28.0
_TIME = re.compile(r"(?<![\d$])(\d\d?)(?:[-:./ ]?(\d\d))?(?!\d)(?: o'clock)?(?:,? ?([ap])\.? ?m\b)?", re.IGNORECASE)
_AMOUNT = re.compile(r"\d+(?:,\d{3})*(?:\.\d+)?")
_DIGIT_STRING = re.compile(r"\d(?:[-.,;() ]*\d)*")


def _parse_times(text: str) -> set[object]:
    times = {(int(hour), int(minutes or 0), meridiem.lower()) for hour, minutes, meridiem in _TIME.findall(text)}
    # A time with AM or PM also matches a reference that has neither.
    return {*times, *((hour, minutes, "") for hour, minutes, _ in times)}


def _parse_amounts(text: str) -> set[object]:
    return {Decimal(amount.replace(",", "")) for amount in _AMOUNT.findall(text)}


def _parse_digit_strings(text: str) -> set[object]:
    return {re.sub(r"\D", "", digits) for digits in _DIGIT_STRING.findall(text)}


@dataclass(frozen=True)
class _ValueKind:
    key: str
    title: str
    #: Matches the written form that `format_numerals` gives a value.
    written_pattern: str
    #: Returns the candidate values in a text, whatever its punctuation.
    parse_values: Callable[[str], set[object]]

    def find_written_values(self, text: str) -> list[str]:
        return list(dict.fromkeys(re.findall(self.written_pattern, text)))


_VALUE_KINDS = (
    _ValueKind("times", "Times", r"\b\d\d?(?::\d\d(?: [AP]M)?| [AP]M| o'clock)\b", _parse_times),
    _ValueKind("amounts", "Amounts", rf"[$€]{_AMOUNT.pattern}", _parse_amounts),
    _ValueKind("phone_numbers", "Phone numbers", r"\b(?:1-)?\d{3}-\d{3}-\d{4}\b", _parse_digit_strings),
)


@dataclass(frozen=True)
class _Value:
    kind: _ValueKind
    written_form: str
    turn_index: int

    def occurs_in(self, transcript: str) -> bool:
        return self.kind.parse_values(self.written_form) <= self.kind.parse_values(transcript)


def probe_values(runner: SessionRunner, sides: Sequence[Timeline], base: str | None) -> Iterator[Measure]:
    """Measure the values in the reference transcripts of `sides`. Only the turns that have a value are decoded.

    If `base` names the base model, also measure it offline on the same turns, with no context.
    """
    turns, values = _find_values(sides)
    if not values:
        raise InputError("no turn of the values probe has a time, an amount or a phone number in its transcript")

    def measure_transcripts(prefix: str, suffix: str, better: Direction, texts: Sequence[str]) -> Iterator[Measure]:
        formatted = [format_numerals(text, turn.context) for turn, text in zip(turns, texts, strict=True)]
        outcomes = [(value.kind, value.occurs_in(formatted[value.turn_index])) for value in values]
        title = f"Times, amounts and phone numbers exact{suffix}"
        yield measure_proportion(f"{prefix}values", title, better, [is_exact for _, is_exact in outcomes])
        for kind in _VALUE_KINDS:
            if kind_outcomes := [is_exact for value_kind, is_exact in outcomes if value_kind is kind]:
                yield measure_proportion(prefix + kind.key, f"{kind.title} exact{suffix}", None, kind_outcomes)

    transcripts = transcribe_recordings(runner, turns, "Values")
    yield from measure_transcripts("", "", "higher", transcripts)
    is_written = [
        value.written_form in value.kind.find_written_values(transcripts[value.turn_index]) for value in values
    ]
    yield measure_proportion("written_values", "Values exact and in their written form", None, is_written)
    if base:
        yield from measure_transcripts("base_", " from the base model, offline", None, transcribe_offline(base, turns))


def _find_values(sides: Sequence[Timeline]) -> tuple[list[Timeline], list[_Value]]:
    """Return the turns of `sides` that have a value, each with its context, and their values."""
    turns: list[Timeline] = []
    values: list[_Value] = []
    for side in sides:
        for turn in slice_turns(side, _LEADING_SECONDS, _TRAILING_SECONDS, _MAX_CLIP_SECONDS):
            context = truncate_context(turn.get_previous_turn(turn.words[0].end))
            reference = format_numerals(turn.text, context)
            if turn_values := [
                _Value(kind, text, len(turns)) for kind in _VALUE_KINDS for text in kind.find_written_values(reference)
            ]:
                turns.append(replace(turn, context=context))
                values += turn_values
    return turns, values
