"""Matching of dictation patterns against the words of a turn."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from causalturn.core.text import FILLERS
from causalturn.labeling.dictation.patterns import Element, Pattern
from causalturn.labeling.dictation.slots import ANY_WORD, CHARACTER_SLOTS, SLOTS
from causalturn.labeling.markers import TOKEN_BREAK

# In mid-turn, a short match is accepted only after one of these, so that "the blue one" is not a phone number.
_LEAD_INS = FILLERS | set("is it's are that's at on in to yes yeah sure okay ok so number spelled spelt".split())  # noqa: SIM905
_MAX_SLOT_WORDS = 4
_MIN_UNAMBIGUOUS_WORDS = 3


@dataclass(frozen=True)
class DictationMatch:
    """A dictated value, or a prefix of one, in `words[start:end]` of a turn."""

    start: int
    end: int
    #: The written form.
    text: str
    is_complete: bool
    pattern: Pattern


def find_dictation(words: Sequence[str], context: str, patterns: Sequence[Pattern]) -> list[DictationMatch]:
    """Return the dictated values in a turn, in order. The last one is incomplete if the turn stops inside it.

    Args:
        words: The turn's normalized words.
        context: The recognizer's prompt. A cue in it has lower precedence than one in `words`.
        patterns: The patterns, in order of precedence.
    """
    matches: list[DictationMatch] = []
    position = 0
    context_patterns = [pattern for pattern in patterns if pattern.is_announced(context)]
    unannounced_patterns = [pattern for pattern in patterns if pattern.unannounced]
    while position < len(words):
        preceding_text = " ".join(words[matches[-1].end if matches else 0 : position])
        is_value_expected = not preceding_text or words[position - 1] in _LEAD_INS
        cued_patterns = [pattern for pattern in patterns if pattern.is_announced(preceding_text)]
        candidates = [
            match
            for pattern in cued_patterns + context_patterns + unannounced_patterns
            if (match := _find_longest_match(pattern, words, position))
            and (is_value_expected or _is_unambiguous(match))
        ]
        if candidates:
            matches.append(max(candidates, key=lambda match: match.end))
        position = matches[-1].end if candidates else position + 1
    return matches


def _is_unambiguous(match: DictationMatch) -> bool:
    return match.end - match.start >= _MIN_UNAMBIGUOUS_WORDS and (match.is_complete or match.text[:1].isalpha())


def _find_longest_match(pattern: Pattern, words: Sequence[str], start: int) -> DictationMatch | None:
    matches = (match for form in pattern.elements for match in _match_form(pattern, form, words, start))
    return max(matches, key=lambda match: (match.end, match.is_complete), default=None)


def _match_form(
    pattern: Pattern, form: Sequence[Element], words: Sequence[str], start: int
) -> Iterator[DictationMatch]:
    """Yield every match of `form` at `start`, by depth-first search over (element, repeat count, word position)."""
    stack, visited = [(0, 0, start, "")], set()
    while stack:
        index, repeat_count, position, text = stack.pop()
        if (index, repeat_count, position) in visited:
            continue
        visited.add((index, repeat_count, position))
        if index == len(form):
            yield DictationMatch(start, position, text, not _is_partial_spelling(text, words[:start]), pattern)
            continue
        element = form[index]
        if repeat_count >= element.min_count:
            stack.append((index + 1, 0, position, text))
        if repeat_count == element.max_count:
            continue
        if position > start:
            position += next((count for count, word in enumerate(words[position:]) if word not in FILLERS), len(words))
            if position >= len(words):
                yield DictationMatch(start, len(words), text, False, pattern)
                continue
        # The last separator is a separate token, which tells the model that it is in the final group.
        prefix = text if repeat_count else text + element.separator + TOKEN_BREAK * (index == len(form) - 1 > 0)
        stack += [
            (index, repeat_count + 1, end, prefix + value) for end, value in _match_slot(element, words, position)
        ]
        remainder = " ".join(words[position : position + _MAX_SLOT_WORDS]) + " "
        if position > start and any(spoken.startswith(remainder) for spoken in element.slot):
            yield DictationMatch(start, len(words), text, False, pattern)


def _match_slot(element: Element, words: Sequence[str], position: int) -> Iterable[tuple[int, str]]:
    """Return the end position and written form of the slot value at `position`, if there is one."""
    if element.name == ANY_WORD:
        return [] if words[position] in SLOTS["number"] else [(position + 1, words[position].capitalize())]
    ends = range(position + 1, min(len(words), position + _MAX_SLOT_WORDS) + 1)
    values = [(end, element.slot[spoken]) for end in ends if (spoken := " ".join(words[position:end])) in element.slot]
    # Only the longest value counts: "sixty seven" is 67, and never 60 followed by 7.
    return [(end, _insert_token_breaks(text) if element.name in CHARACTER_SLOTS else text) for end, text in values[-1:]]


def _insert_token_breaks(text: str) -> str:
    return "".join(character + TOKEN_BREAK for character in text)


def _is_partial_spelling(text: str, preceding_words: Sequence[str]) -> bool:
    """Return whether `text` is a proper prefix of one of the last two words, as in "Smith, S M I"."""
    letters = text.replace(TOKEN_BREAK, "").lower()
    return any(word != letters and word.startswith(letters) for word in preceding_words[-2:]) and letters.isalpha()
