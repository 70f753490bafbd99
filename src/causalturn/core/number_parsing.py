"""Tokenization of a transcript, and parsing of the spoken English numbers in it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from string import punctuation

from text_to_num import alpha2digit

ZERO_LETTERS = frozenset({"oh", "o"})
_SCALES = frozenset({"hundred", "thousand", "million", "billion"})
REPEAT_COUNTS = {"double": 2, "triple": 3, "treble": 3}
_PUNCTUATION = punctuation + "\u2018\u2019\u201c\u201d\u2013\u2014\u2026"
_NUMERAL = re.compile(r"(\d+)(st|nd|rd|th)?")


@dataclass(frozen=True)
class Token:
    """A word, or one part of a hyphenated number."""

    #: The punctuation before `body`.
    prefix: str
    body: str
    #: The punctuation after `body`.
    suffix: str
    #: `body` in lower case.
    word: str
    #: The index of the input word that contains the token.
    word_index: int


@dataclass(frozen=True)
class Number:
    """One spoken number, such as "fifty five", "oh" or "double two", in `tokens[start:end]`."""

    digits: str
    start: int
    end: int
    #: "st", "nd", "rd" or "th"; empty for a cardinal.
    ordinal_suffix: str = ""


_EMPTY_TOKEN = Token("", "", "", "", -1)


class Tokens(list[Token]):
    """The tokens of a transcript, with lookups that are valid at any index."""

    def get_token(self, index: int) -> Token:
        """Return the token at `index`, or an empty token if `index` is out of range."""
        return self[index] if 0 <= index < len(self) else _EMPTY_TOKEN

    def get_separator(self, index: int) -> str:
        """Return the punctuation between the tokens at `index - 1` and `index`, except a hyphen."""
        return (self.get_token(index - 1).suffix + self.get_token(index).prefix).removeprefix("-")

    def get_next_word(self, index: int) -> str:
        """Return the word at `index`, or an empty string if punctuation precedes it."""
        return "" if self.get_separator(index) else self.get_token(index).word

    def get_previous_word(self, index: int) -> str:
        """Return the word at `index - 1`, or an empty string if punctuation follows it."""
        return "" if self.get_separator(index) else self.get_token(index - 1).word


def split_tokens(words: Sequence[str]) -> Tokens:
    """Return one token per word, or one per part if all of a word's hyphenated parts are numbers."""
    tokens = Tokens()
    for word_index, text in enumerate(words):
        parts = re.split(r"(?<=-)(?=\w)", text)
        if len(parts) > 1 and not all(_is_number_word(part.strip(_PUNCTUATION).lower()) for part in parts):
            parts = [text]
        for part in parts:
            body = part.strip(_PUNCTUATION)
            prefix, _, suffix = part.partition(body) if body else ("", "", part)
            tokens.append(Token(prefix, body, suffix, body.lower().replace("\u2019", "'"), word_index))
    return tokens


@lru_cache(maxsize=4096)
def parse_phrase(phrase: str) -> tuple[str, str] | None:
    """Return the digits and the ordinal suffix of `phrase`, or None unless all of it is one spoken number."""
    if not (phrase.isascii() and phrase.replace(" ", "").isalpha()):
        return None
    match = _NUMERAL.fullmatch(alpha2digit(phrase, "en", 0))
    return (match[1], match[2] or "") if match else None


def parse_number(tokens: Tokens, start: int) -> Number | None:
    """Return the longest number that begins at the token index `start`, if there is one."""
    word, next_word = tokens.get_token(start).word, tokens.get_next_word(start + 1)
    if word in REPEAT_COUNTS and (digit := _parse_digit(next_word)):
        return Number(digit * REPEAT_COUNTS[word], start, start + 2)
    if _parse_digit(word) == "0":
        return None if tokens.get_token(start + 1).word == "clock" else Number("0", start, start + 1)
    phrase = "one" if word == "a" and next_word in _SCALES else word
    if not (parsed := parse_phrase(phrase)):
        return None
    number = Number(parsed[0], start, start + 1, parsed[1])
    last_round_number = None
    while not number.ordinal_suffix:
        is_round = tokens[number.end - 1].word in _SCALES
        has_conjunction = is_round and tokens.get_token(number.end).word == "and"
        # A comma is part of "one hundred, and eight" and of "one thousand, two hundred".
        allows_comma = has_conjunction or (is_round and tokens[number.end - 1].word != "hundred")
        if tokens.get_separator(number.end).strip("," * allows_comma):
            break
        index = number.end + has_conjunction
        word = tokens.get_next_word(index) if has_conjunction else tokens.get_token(index).word
        if is_round:
            last_round_number = number
        if not _is_number_word(word) or _parse_digit(word) == "0":
            break
        if is_round and not has_conjunction and _parse_digit(word) and _parse_digit(tokens.get_next_word(index + 1)):
            break  # "eight hundred five five five" starts with 800
        if word == "second" and tokens.get_previous_word(start) == "a":
            break  # "a thirty second delay"
        phrase += f" {word}"
        if not (parsed := parse_phrase(phrase)):
            if word in _SCALES and last_round_number:
                number = last_round_number  # "one hundred and two hundred" starts with 100
            break
        number = Number(parsed[0], start, index + 1, parsed[1])
    # A scale word alone is not a number: "a few hundred", "2 million".
    return None if number.end == start + 1 and len(number.digits) > 2 else number


def _is_number_word(word: str) -> bool:
    return word in ZERO_LETTERS or parse_phrase(word) is not None


def _parse_digit(word: str) -> str:
    """Return the digit that `word` names, or an empty string."""
    digits, ordinal_suffix = ("0", "") if word in ZERO_LETTERS else parse_phrase(word) or ("", "")
    return digits if len(digits) == 1 and not ordinal_suffix else ""
