"""Dictation patterns: their forms, their cues, and the built-in patterns."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.resources import files
from typing import Self

import yaml
from pydantic import Field, model_validator

from causalturn.core.text import normalize_unicode
from causalturn.labeling.dictation.slots import SLOTS, Slot
from causalturn.utils.settings import Settings

_ELEMENT = re.compile(r"([^{}]*)\{(\w+)(?:\*(\d+)(?:\.\.(\d+))?)?\}")
_MAX_REPEATS = 40


@dataclass(frozen=True)
class Element:
    """One repeated slot of a form, such as `-{digit*4}`."""

    #: Written before the element, and not spoken. A speaker may pause there.
    separator: str
    name: str
    slot: Slot
    min_count: int
    max_count: int


class Pattern(Settings):
    """A kind of dictated value, such as a phone number."""

    #: The value's formats: slots and separators, such as `{digit*3}-{digit*4}` or `{capital*2..6}`.
    forms: tuple[str, ...] = Field(min_length=1)
    #: Words that announce the pattern, in the turn so far or in the context.
    cues: tuple[str, ...] = ()
    #: Whether the pattern also applies when there is no cue.
    unannounced: bool = False
    #: For synthesis: a caller's phrases that introduce the value. Each must contain a cue.
    intros: tuple[str, ...] = ()
    #: For synthesis: an agent's prompts for the value. Each must contain a cue.
    asks: tuple[str, ...] = ()
    #: The field of a caller's profile that holds such a value.
    profile_field: str = ""
    #: Additional slots by name. Each maps spoken forms to written forms.
    slots: dict[str, dict[str, str]] = Field(default_factory=dict)
    #: The pattern's relative frequency among dictation examples.
    weight: float = Field(1, ge=0)

    @cached_property
    def elements(self) -> list[tuple[Element, ...]]:
        """The elements of each form."""
        custom_slots = {
            name: {normalize_unicode(spoken): text for spoken, text in slot.items()}
            for name, slot in self.slots.items()
        }
        return [_parse_form(form, SLOTS | custom_slots) for form in self.forms]

    @cached_property
    def _cue_regex(self) -> re.Pattern[str]:
        # "Phone:" is the name of a profile field, and not a cue.
        return re.compile(rf"\b({'|'.join(re.escape(normalize_unicode(cue)) for cue in self.cues)})\b(?!:)")

    def is_announced(self, text: str) -> bool:
        """Return whether `text` contains one of the `cues`."""
        return bool(self.cues and self._cue_regex.search(normalize_unicode(text)))

    @model_validator(mode="after")
    def _validate_pattern(self) -> Self:
        if not (self.elements and (self.unannounced or self.intros or self.asks)):
            raise ValueError("a pattern needs `intros` or `asks`, or else `unannounced: true`")
        if uncued_texts := [text for text in self.intros + self.asks if not self.is_announced(text)]:
            raise ValueError(f"'{uncued_texts[0]}' contains none of the pattern's `cues`")
        if not all(self.slots.values()):
            raise ValueError("a slot needs at least one value")
        return self


def _parse_form(form: str, slots: Mapping[str, Slot]) -> tuple[Element, ...]:
    matches = list(_ELEMENT.finditer(form))
    if not matches or "".join(match[0] for match in matches) != form:
        raise ValueError(f"'{form}' is not a form: write slots and separators, as in {{digit*3}}-{{capital*2..4}}")
    elements = []
    for separator, name, min_count, max_count in (match.groups() for match in matches):
        if name not in slots:
            raise ValueError(f"'{form}' has an unknown slot '{name}': use one of {', '.join(slots)}")
        element = Element(separator, name, slots[name], int(min_count or 1), int(max_count or min_count or 1))
        if not 1 <= element.min_count <= element.max_count <= _MAX_REPEATS:
            raise ValueError(f"'{form}' must repeat each slot from 1 to {_MAX_REPEATS} times")
        elements.append(element)
    return tuple(elements)


@cache
def load_builtin_patterns() -> dict[str, Pattern]:
    """Return the patterns of `patterns.yaml`, by name, in order of precedence."""
    definitions = yaml.safe_load(
        files("causalturn.labeling.dictation").joinpath("patterns.yaml").read_text(encoding="utf-8")
    )
    return {name: Pattern.validate_config(values) for name, values in definitions.items()}


def select_patterns(custom: Mapping[str, Pattern], builtin_names: Collection[str] | None) -> dict[str, Pattern]:
    """Return the `custom` patterns, which win ties, and then the built-in ones in `builtin_names` (all if None)."""
    return dict(custom) | {
        name: pattern
        for name, pattern in load_builtin_patterns().items()
        if name not in custom and (builtin_names is None or name in builtin_names)
    }
