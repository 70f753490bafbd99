"""Word error counts. The normalizer keeps fillers, since Whisper's would reduce a backchannel to an empty string."""

import re
from collections.abc import Sequence
from decimal import Decimal
from itertools import accumulate, chain

import jiwer
from text_to_num import alpha2digit, text2num

from causalturn.core.language import ENGLISH
from causalturn.core.numerals import format_numerals
from causalturn.core.text import normalize_unicode

NORMALIZER_DESCRIPTION = (
    "lower case, punctuation removed, spelled letters joined, numbers as single digits where either side has a digit, "
    "fillers kept"
)
_LETTER_GAP = re.compile(r"(?<![\w'])([a-z]) (?=[a-z](?![\w']))")
_SCALED_NUMERAL = re.compile(r"(\d+(?:\.\d+)?) (thousand|million|billion)\b", re.IGNORECASE | re.ASCII)
_SMALL_ORDINAL = re.compile(r"\b(first|second|third|fourth|fifth|sixth|seventh|eighth|ninth)\b")
_SYMBOL_SUBSTITUTIONS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"(?<=\d),(?=\d{3}\b)|(?<=\d)[.:]00(?!\d)", ""),
        (r"\$0\.0?(\d\d?)\b", r"\1 cents"),
        (r"\$(\d+)\.(?=\d\d\b)0?(\d+)", r"\1 dollars \2 cents"),
        (r"\$(\d+(?:\.\d+)?)", r"\1 dollars"),
        (r"€(\d+(?:\.\d+)?)", r"\1 euros"),
        (r"£(\d+(?:\.\d+)?)", r"\1 pounds"),
        (r"(?<=\d)%", " percent"),
    )
]
_NUMBER_SUBSTITUTIONS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\boh\b|(?<=\d )o\b(?! clock)|\bo(?= \d)", "0"),
        (r"(?<=\d) o[' ]?clock\b", ""),
        (r"(?<=\d) ?([ap]) ?m\b", r" \1m"),
        (r"(?<=\d )(dollar|euro|pound|cent)\b", r"\1s"),
        (r"(?<=\d dollars) and(?= \d+ cents)", ""),
        (r"(\d)", r" \1 "),
    )
]


def tokenize_words(text: str) -> list[str]:
    """Split `text` into lower-case words without punctuation."""
    return re.findall(r"[^\W_]+(?:'[^\W_]+)*", normalize_unicode(text))


def normalize_transcript(text: str, split_numbers: bool = False) -> list[str]:
    """Return the words of `text` for scoring. With `split_numbers`, "seventy five" and "75" both become 7 5."""
    line = _split_numbers(text) if split_numbers else " ".join(tokenize_words(text))
    return _LETTER_GAP.sub(r"\1", line).split()


def _split_numbers(text: str) -> str:
    """Return the words of `text` with each number as single digits, whether it was spoken or written."""
    # Punctuation is removed first, so that it cannot change how a spoken number is parsed.
    spoken_line = " ".join(tokenize_words(_expand_numerals(text)))
    line = " ".join(tokenize_words(_expand_numerals(format_numerals(spoken_line, min_numeral=0))))
    line = _SMALL_ORDINAL.sub(lambda match: alpha2digit(match[0], "en", 0), line)  # as in "First Street"
    for pattern, replacement in _NUMBER_SUBSTITUTIONS:
        line = pattern.sub(replacement, line)
    return " ".join(line.split())


def _expand_numerals(text: str) -> str:
    """Replace the symbols in written numbers with their words: "$4.50" becomes "4 dollars 50 cents"."""
    text = _SCALED_NUMERAL.sub(lambda match: f"{Decimal(match[1]) * text2num(match[2].lower(), 'en'):.0f}", text)
    for pattern, replacement in _SYMBOL_SUBSTITUTIONS:
        text = pattern.sub(replacement, text)
    return text


def count_word_errors(reference: str, hypothesis: str, language: str = ENGLISH) -> tuple[int, int]:
    """Return the number of word errors in `hypothesis`, and the number of words in `reference`."""
    has_digits = language == ENGLISH and any(map(str.isdecimal, reference + hypothesis))
    reference_words, hypothesis_words = (normalize_transcript(text, has_digits) for text in (reference, hypothesis))
    return len(find_error_indices(reference_words, hypothesis_words)), len(reference_words)


def count_prefix_errors(
    reference_words: Sequence[str], hypothesis_words: Sequence[str], word_count: int
) -> tuple[int, int]:
    """Return the errors between the first `word_count` words of each sequence, and the reference prefix's length."""
    reference_prefix = reference_words[:word_count]
    return len(find_error_indices(reference_prefix, hypothesis_words[:word_count])), len(reference_prefix)


def find_error_indices(reference_words: Sequence[str], hypothesis_words: Sequence[str]) -> list[int]:
    """Return the index of the reference word of each error. An insertion is assigned to the following word."""
    if not reference_words or not hypothesis_words:
        return [*range(len(reference_words)), *[0] * len(hypothesis_words)]
    (chunks,) = jiwer.process_words(" ".join(reference_words), " ".join(hypothesis_words)).alignments
    indices: list[int] = []
    for chunk in chunks:
        if chunk.type == "insert":
            indices += [chunk.ref_start_idx] * (chunk.hyp_end_idx - chunk.hyp_start_idx)
        elif chunk.type != "equal":
            indices += range(chunk.ref_start_idx, chunk.ref_end_idx)
    return indices


def count_first_word_errors(
    turns: Sequence[str], hypotheses: Sequence[str], language: str = ENGLISH
) -> tuple[int, int]:
    """Return the number of reference `turns` with an error on their first word, and the number of turns.

    The concatenated texts are aligned, so that different turn boundaries in `hypotheses` are not counted as errors.
    """
    has_digits = language == ENGLISH and any(map(str.isdecimal, "".join((*turns, *hypotheses))))
    reference_turns, hypothesis_turns = (
        [words for text in texts if (words := normalize_transcript(text, has_digits))] for texts in (turns, hypotheses)
    )
    first_word_indices = list(accumulate(map(len, reference_turns), initial=0))[:-1]
    error_indices = find_error_indices(list(chain(*reference_turns)), list(chain(*hypothesis_turns)))
    return len(set(first_word_indices).intersection(error_indices)), len(first_word_indices)
