"""Inverse text normalization: formats the spoken English numbers of a transcript as digits."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from causalturn.core import number_rules
from causalturn.core.number_cues import Cue, find_cues
from causalturn.core.number_parsing import Number, Tokens, parse_number, split_tokens
from causalturn.core.number_rules import NumberRun, Replacement
from causalturn.core.text import FILLERS

#: In prose, a smaller number stays a word.
PROSE_MIN_NUMERAL = 10
_CUE_WINDOW_WORDS = 8
_DIGIT_SEPARATOR_WORDS = FILLERS | {"dash", "hyphen", ""}
_MAX_TIME_NUMBERS = 3
# The rules are in order of precedence.
_ORDINAL_RULES = (number_rules.format_round_address, number_rules.format_date)
_CARDINAL_RULES = (
    number_rules.format_measure,
    number_rules.format_address,
    number_rules.format_date,
    number_rules.format_time,
    number_rules.format_decade,
    number_rules.format_digit_string,
)


@dataclass(frozen=True)
class FormattedWord:
    """The output word for `words[start:end]` of the input."""

    text: str
    start: int
    end: int


def format_numerals(text: str, context: str = "", min_numeral: int = PROSE_MIN_NUMERAL) -> str:
    """Apply `format_number_words` to the words of `text`, and join the result with spaces."""
    return " ".join(word.text for word in format_number_words(text.split(), context, min_numeral))


def format_number_words(
    words: Sequence[str], context: str = "", min_numeral: int = PROSE_MIN_NUMERAL
) -> list[FormattedWord]:
    """Format the spoken numbers in a turn, in linear time. The ranges of the result partition `words`.

    Args:
        words: The turn's words, with their casing and punctuation. Words that contain digits are never changed.
        context: The other side's previous turn. A cue in it has lower precedence than one just before the number.
        min_numeral: A smaller number stays a word, unless it is part of a value or is the answer to `context`.
    """
    tokens = split_tokens(words)
    replacements = {item.start: item for item in _find_replacements(tokens, find_cues(context), min_numeral)}
    formatted: list[FormattedWord] = []
    index = 0
    while index < len(tokens):
        item = replacements.get(index) or Replacement(tokens[index].body, index, index + 1)
        first, last = tokens[item.start], tokens[item.end - 1]
        text, start = first.prefix + item.text + (last.suffix if item.suffix is None else item.suffix), first.word_index
        if formatted and formatted[-1].end > start:  # another part of the same hyphenated word
            previous = formatted.pop()
            text, start = f"{previous.text.removesuffix('-')}-{text}", previous.start
        formatted.append(FormattedWord(text, start, last.word_index + 1))
        index = item.end
    return formatted


def _find_replacements(tokens: Tokens, context_cues: Cue, min_numeral: int) -> Iterator[Replacement]:
    index = value_end = 0
    while index < len(tokens):
        if not (numbers := _parse_run(tokens, index)):
            index += 1
            continue
        window = tokens[max(value_end, index - _CUE_WINDOW_WORDS) : index]
        cues = find_cues(" ".join(token.word for token in window)) or context_cues
        index = numbers[-1].end
        for replacement in _format_run(NumberRun(tokens, numbers, cues), min_numeral):
            yield replacement
            index = value_end = max(index, replacement.end)


def _parse_run(tokens: Tokens, start: int) -> list[Number]:
    """Return the ordinal at `start`, or the cardinals from `start` with only punctuation or fillers between them."""
    if not (first := parse_number(tokens, start)):
        return []
    numbers = [first]
    while not first.ordinal_suffix:
        index = numbers[-1].end
        while index < len(tokens) and tokens[index].word in _DIGIT_SEPARATOR_WORDS:
            index += 1
        if not (number := parse_number(tokens, index)) or number.ordinal_suffix:
            break
        numbers.append(number)
    return numbers


def _format_run(run: NumberRun, min_numeral: int) -> list[Replacement]:
    """Format `run` as one value if a rule applies to all of it, and otherwise format its parts."""
    for rule in _ORDINAL_RULES if run.numbers[0].ordinal_suffix else _CARDINAL_RULES:
        if replacements := rule(run):
            return replacements
    if len(run.numbers) == 1:
        return number_rules.format_isolated_number(run, min_numeral)
    replacements, end = [], 0
    for start_index, end_index in pairwise([0, *_find_split_indices(run), len(run.numbers)]):
        part = run.slice_numbers(start_index, end_index)
        if part.start >= end:  # a date includes the year in the next part
            part_replacements = _format_run(part, min_numeral)
            replacements += part_replacements
            end = max((item.end for item in part_replacements), default=0)
    return replacements


def _find_split_indices(run: NumberRun) -> Sequence[int]:
    """Return the indices of the numbers that begin a new part of `run`, at its strongest kind of boundary."""
    separators = run.separators
    if run.is_zero_letter(0) and separators[0] and not run.is_zero_letter(1):
        return [1]
    if run.has_trailing_number:
        return [len(run.numbers) - 1]
    if strongest := "." if "." in separators else "," if "," in separators else "":
        return [index for index, separator in enumerate(separators, 1) if separator == strongest]
    for index in range(max(1, len(run.numbers) - _MAX_TIME_NUMBERS), len(run.numbers)):
        suffix = run.slice_numbers(index)
        if number_rules.format_time(suffix) or number_rules.format_measure(suffix):
            return [index]
    return range(1, len(run.numbers))
