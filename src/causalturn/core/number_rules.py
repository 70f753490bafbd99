"""The written forms of spoken numbers. Each rule returns its replacements, or an empty list if it does not apply."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from causalturn.core.number_cues import Cue
from causalturn.core.number_parsing import REPEAT_COUNTS, ZERO_LETTERS, Number, Tokens, parse_number, parse_phrase


def _split_words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_MONTHS = _split_words("january february march april may june july august september october november december")
_VERB_MONTHS = _split_words("march may")
_CURRENCY_SYMBOLS = {"dollar": "$", "dollars": "$", "euro": "€", "euros": "€"}
_STREET_TYPES = _split_words("street road avenue boulevard terrace")
_AMBIGUOUS_STREET_TYPES = _split_words("drive lane court place way")
_TIME_PREPOSITIONS = _split_words("at by until till before after")
_UNITS = _split_words(
    "second seconds minute minutes hour hours day days week weeks month months year years times people "
    "mile miles block blocks feet meters pounds bucks cents percent"
)
_NON_STREET_NAMES = _UNITS | _split_words("a an the this that my your of and or to in on at for from is more other")
_LABELS = _split_words("number room apartment suite unit floor gate flight route page option press extension")
_DETERMINERS = _split_words("no that this which each every any another other new old last next first second right")
_PHONE_LENGTH, _CARD_LENGTH, _POSTCODE_LENGTH, _CARD_GROUP_LENGTH = 10, 16, 5, 4
_MAX_STREET_NAME_WORDS = 3


@dataclass(frozen=True)
class Replacement:
    """The written word for `tokens[start:end]`."""

    text: str
    start: int
    end: int
    #: The punctuation after `text`; None keeps that of the last token.
    suffix: str | None = None


@dataclass(frozen=True)
class NumberRun:
    """Consecutive numbers, which may be the parts of one value."""

    tokens: Tokens
    numbers: Sequence[Number]
    cues: Cue

    @property
    def start(self) -> int:
        return self.numbers[0].start

    @property
    def end(self) -> int:
        return self.numbers[-1].end

    @property
    def digits(self) -> str:
        return "".join(number.digits for number in self.numbers)

    @property
    def previous_word(self) -> str:
        return self.tokens.get_previous_word(self.start)

    @property
    def next_word(self) -> str:
        return self.tokens.get_next_word(self.end)

    @property
    def is_whole_turn(self) -> bool:
        return self.end - self.start == len(self.tokens)

    @property
    def separators(self) -> list[str]:
        """What precedes each number but the first: an empty string, "," or, for a sentence end or a filler, "."."""
        separators = []
        for previous, number in zip(self.numbers, self.numbers[1:], strict=False):
            marks = self.tokens.get_separator(number.start)
            separators.append("." if previous.end < number.start or marks.strip(",;") else "," if marks else "")
        return separators

    @property
    def has_trailing_number(self) -> bool:
        """Whether the last number starts a clause after a whole phone or card number, as in "..., one second"."""
        digit_count = len(self.digits) - len(self.numbers[-1].digits)
        return digit_count in (_PHONE_LENGTH, _CARD_LENGTH) and bool(self.separators[-1] and self.next_word)

    def slice_numbers(self, start: int, end: int | None = None) -> NumberRun:
        return replace(self, numbers=self.numbers[start:end])

    def is_zero_letter(self, index: int) -> bool:
        """Return whether `numbers[index]` is "oh" or "o", which may also be an interjection or a letter."""
        return self.tokens[self.numbers[index].start].word in ZERO_LETTERS


def format_time(run: NumberRun) -> list[Replacement]:
    """Format a clock time: "4:30 PM", "4:05", "8 AM", "3 o'clock"."""
    tokens, hour, minutes = run.tokens, run.numbers[0].digits, run.slice_numbers(1).digits
    has_minutes = re.fullmatch(r"[0-5]\d", minutes) and (len(run.numbers) == 2 or minutes[0] == "0")
    if len(hour) > 2 or not 1 <= int(hour) <= 23 or (minutes and not has_minutes):
        return []
    is_quarter_hour = minutes in ("15", "30", "45")
    if "." in run.separators or ("," in run.separators and not is_quarter_hour):
        return []
    text = f"{hour}:{minutes}" if minutes else hour
    oclock_end = _match_phrase(tokens, run.end, "o'clock", "oclock", "o clock")
    meridiem = _format_meridiem(tokens, oclock_end or run.end)
    if meridiem and int(hour) <= 12:
        text += ":00" if oclock_end and not minutes else ""
        return [Replacement(text, run.start, meridiem.start, ""), meridiem]
    has_day_period = _match_phrase(tokens, run.end, "in the morning", "in the afternoon", "in the evening", "at night")
    if oclock_end or has_day_period:
        is_time = int(hour) <= 12
    elif not minutes or _has_unit(run) or run.previous_word in _LABELS:
        is_time = False
    elif Cue.TIME in run.cues:
        is_time = is_quarter_hour or hour not in ("19", "20")  # otherwise a year
    else:
        has_other_cue = run.cues & ~Cue.DATE
        is_time = int(hour) <= 12 and not has_other_cue and (is_quarter_hour or run.previous_word in _TIME_PREPOSITIONS)
    return [Replacement(text, run.start, run.end)] if is_time else []


def _format_meridiem(tokens: Tokens, start: int) -> Replacement | None:
    word, next_word = tokens.get_token(start).word, tokens.get_token(start + 1).word
    end = start + 1 + (word in ("a", "p") and next_word == "m")
    letters = "".join(token.word for token in tokens[start:end]).replace(".", "")
    if letters not in ("am", "pm") or tokens.get_separator(start).strip(",."):
        return None
    if tokens[start].body in ("am", "Am") and tokens.get_next_word(end) == "i":
        return None  # "which one am I"
    suffix, following = tokens[end - 1].suffix, tokens.get_token(end)
    is_abbreviated = "." in word or (end > start + 1 and tokens[start].suffix == ".")
    ends_sentence = not following.body or (following.body[0].isupper() and not following.word.endswith("day"))
    if is_abbreviated and (suffix != "." or not ends_sentence):
        suffix = suffix.removeprefix(".")
    return Replacement(letters.upper(), start, end, suffix)


def format_measure(run: NumberRun) -> list[Replacement]:
    """Format an amount, a percentage or a decimal: "$108", "$4.50", "5%", "3.14"."""
    tokens = run.tokens
    fraction, end = _parse_fraction(run)
    unit = tokens.get_next_word(end)
    percent_end = _match_phrase(tokens, end, "percent", "per cent")
    if not (fraction or percent_end or unit in _CURRENCY_SYMBOLS) or _is_separate_pair(run):
        return []
    if any(run.separators) and not (Cue.AMOUNT in run.cues and run.separators == [","] and len(run.digits) == 3):
        return []  # a list, unlike the expected amount "one, thirty five dollars"
    if len(run.numbers) > 1 and (run.is_zero_letter(0) or unit in ("dollar", "euro") or len(run.digits) > 4):
        return []  # "oh five dollars", "two twenty dollar bills"
    if len(run.numbers) == 2 and len(run.digits) == 4 and run.digits[:2] == run.numbers[1].digits:
        return []  # a repetition: "seventy six seventy six dollars"
    text = _group_thousands(run.digits, 4 if unit in _CURRENCY_SYMBOLS else 5) + fraction
    if unit not in _CURRENCY_SYMBOLS:
        return [Replacement(text + "%" * bool(percent_end), run.start, percent_end or end)]
    cents, end = ("", end + 1) if fraction else _parse_cents(tokens, end + 1)
    return [Replacement(_CURRENCY_SYMBOLS[unit] + text + cents, run.start, end)]


def _parse_fraction(run: NumberRun) -> tuple[str, int]:
    """Return the decimal point and digits that follow `run`, if any, and the token index after them."""
    if run.next_word != "point" or (run.previous_word, run.digits) == ("at", "1"):
        return "", run.end
    digits, end = "", run.end + 1
    while (number := _parse_next_cardinal(run.tokens, end)) and len(number.digits) <= 2:
        digits, end = digits + number.digits, number.end
    if not digits and number and len(digit := (parse_phrase(run.tokens[end].word) or ("", ""))[0]) == 1:
        digits, end = digit, end + 1  # "two point five million"
    return (f".{digits}", end) if digits else ("", run.end)


def _parse_cents(tokens: Tokens, start: int) -> tuple[str, int]:
    """Return the decimal point and cents that follow a currency word, if any, and the token index after them."""
    has_conjunction = tokens.get_next_word(start) == "and"
    number = _parse_next_cardinal(tokens, start + has_conjunction)
    if number and len(number.digits) <= 2:
        if end := _match_phrase(tokens, number.end, "cents", "cent"):
            return f".{number.digits:0>2}", end
        if len(number.digits) == 2 and not has_conjunction and not tokens.get_next_word(number.end):
            return f".{number.digits}", number.end
    return "", start


def format_address(run: NumberRun) -> list[Replacement]:
    """Format a house number and its street: "282 First Street", "350 West 42nd Street"."""
    tokens, index = run.tokens, run.end
    if "." in run.separators or len(run.digits) > _POSTCODE_LENGTH or (run.is_zero_letter(0) and len(run.digits) < 3):
        return []
    names: list[Replacement] = []
    for _ in range(_MAX_STREET_NAME_WORDS + 1):
        token = tokens.get_token(index)
        if tokens.get_separator(index).strip("" if names else ",") or not token.word.isalpha():
            break
        is_expected = Cue.ADDRESS in run.cues or token.body.istitle()
        if names and (
            (token.word in _STREET_TYPES and (is_expected or len(run.digits) > 1 or names[0].text[0].isdigit()))
            or (token.word in _AMBIGUOUS_STREET_TYPES and is_expected)
        ):
            street_type = Replacement(token.word.capitalize(), index, index + 1)
            return [*_join_house_number(run, names), street_type]
        number = parse_number(tokens, index)
        if number and number.ordinal_suffix and len(number.digits) > 1:
            names.append(Replacement(number.digits + number.ordinal_suffix, index, number.end))
        elif (number and not number.ordinal_suffix) or (token.word in _NON_STREET_NAMES and not number):
            break
        else:
            names.append(Replacement(token.body[0].upper() + token.body[1:], index, index + 1))
        index = names[-1].end
    return []


def _join_house_number(run: NumberRun, names: list[Replacement]) -> list[Replacement]:
    first_name, *other_names = names
    if len(run.digits) == 1 and first_name.end - first_name.start == 2 and not run.tokens.get_separator(run.end):
        # "two eighty first street" is more often 280 First Street than 2 81st Street.
        name = Replacement(run.tokens[run.end + 1].word.capitalize(), run.end + 1, first_name.end)
        return [Replacement(f"{run.digits}{first_name.text[0]}0", run.start, name.start, ""), name, *other_names]
    return [Replacement(run.digits, run.start, run.end, ""), *names]


def format_round_address(run: NumberRun) -> list[Replacement]:
    """Format an ordinal that includes a house number: "two hundred first street" is "200 First Street"."""
    digits, name_index = run.digits, run.end - 1
    if not (re.fullmatch(r"\d+0[1-9]", digits) and run.next_word in _STREET_TYPES):
        return []
    if run.tokens[name_index - 1].word == "and":
        return []
    names = [Replacement(run.tokens[index].word.capitalize(), index, index + 1) for index in (name_index, run.end)]
    return [Replacement(digits[:-1] + "0", run.start, name_index), *names]


def format_date(run: NumberRun) -> list[Replacement]:
    """Format a date whose day is the first number of `run`: "June 21st, 1967", "21st June 1967", "1st of May"."""
    tokens, day = run.tokens, run.numbers[0]
    if len(day.digits) > 2 or not 1 <= int(day.digits) <= 31 or _parse_year(tokens, day.start):
        return []
    written_day = Replacement(day.digits + day.ordinal_suffix, day.start, day.end)
    has_article, has_preposition = run.previous_word == "the", tokens.get_next_word(day.end) == "of"
    month_index = day.start - 1 - has_article
    if tokens.get_previous_word(month_index + 1) in _MONTHS and not _has_unit(run):
        year = _parse_year(tokens, day.end)
        written_day = replace(written_day, suffix="," if year else None)
    elif tokens.get_next_word(month_index := day.end + has_preposition) in _MONTHS:
        year = _parse_year(tokens, month_index + 1)
    else:
        return []
    month = tokens[month_index]
    may_be_verb = month.word in _VERB_MONTHS and month.body.islower()
    if may_be_verb and not (year or has_preposition or Cue.DATE in run.cues):
        return []
    replacements = [written_day, Replacement(month.word.capitalize(), month_index, month_index + 1)]
    replacements += [year] if year else []
    return replacements if max(item.end for item in replacements) >= run.end else []


def _parse_year(tokens: Tokens, start: int) -> Replacement | None:
    if tokens.get_separator(start).strip(",") or not (number := parse_number(tokens, start)) or number.ordinal_suffix:
        return None
    digits, end = number.digits, number.end
    while len(digits) < 4 and (number := _parse_next_cardinal(tokens, end)):
        digits, end = digits + number.digits, number.end
    is_year = re.fullmatch(r"(18|19|20)\d\d", digits) and not _parse_next_cardinal(tokens, end)
    return Replacement(digits, start, end) if is_year else None


def format_decade(run: NumberRun) -> list[Replacement]:
    """Format a decade: "1980s"."""
    if run.digits in ("18", "19", "20") and run.next_word.endswith("ties"):
        tens = parse_phrase(run.next_word.removesuffix("ies") + "y")
        return [Replacement(f"{run.digits}{tens[0]}s", run.start, run.end + 1)] if tens else []
    return []


def format_digit_string(run: NumberRun) -> list[Replacement]:
    """Join the numbers of `run`: "415-555-0132", "4111 1111 1111 1111", "95403", "1967"."""
    digits, separators = run.digits, run.separators
    if len(run.numbers) < 2 or any(len(number.digits) > _CARD_GROUP_LENGTH for number in run.numbers):
        return []
    if run.has_trailing_number:
        return []
    if _has_unit(run) and not (len(digits) >= _POSTCODE_LENGTH and run.next_word in _UNITS):
        is_quantity = run.next_word in _UNITS and len(run.numbers) > 2 and not any(separators)
        return [Replacement(digits, run.start, run.end)] if is_quantity else []
    is_expected = bool(run.cues & (Cue.PHONE | Cue.IDENTIFIER | Cue.ADDRESS))
    is_digit_by_digit = all(len(set(number.digits)) == 1 for number in run.numbers)
    if not is_expected and all(separators) and not (is_digit_by_digit and len(digits) > 3):
        return []  # a list: "ten, twenty, thirty"
    is_phone = Cue.PHONE in run.cues or Cue.IDENTIFIER not in run.cues
    if len(digits) == _PHONE_LENGTH and is_phone:
        return [Replacement(_group_phone_number(digits), run.start, run.end)]
    if len(digits) == _PHONE_LENGTH + 1 and digits[0] == "1" and (Cue.PHONE in run.cues or digits[1:4] == "800"):
        return [Replacement(f"1-{_group_phone_number(digits[1:])}", run.start, run.end)]
    if len(digits) == _CARD_LENGTH:
        return _group_card_number(run)
    if len(digits) != _POSTCODE_LENGTH or not (is_expected or is_digit_by_digit):
        has_interjection = (run.is_zero_letter(0) and (separators[0] or len(digits) < 3)) or (
            run.is_zero_letter(-1) and separators[-1] and run.end < len(run.tokens)
        )
        has_single_digits = 2 * sum(len(number.digits) == 1 for number in run.numbers) > len(run.numbers)
        is_list = "," in separators and not (is_expected or is_digit_by_digit or has_single_digits)
        if "." in separators or has_interjection or is_list or _is_separate_pair(run):
            return []
        if len(run.numbers) == 2 and is_digit_by_digit and len(digits) == 2 and run.next_word and not run.cues:
            return []  # a repetition or a correction: "two two tickets"
    return [Replacement(digits, run.start, run.end)]


def _group_phone_number(digits: str) -> str:
    return f"{digits[:3]}-{digits[3:6]}-{digits[6:]}"


def _group_card_number(run: NumberRun) -> list[Replacement]:
    digit_counts = list(accumulate(len(number.digits) for number in run.numbers))
    groups, start = [], run.start
    for offset in range(_CARD_GROUP_LENGTH, _CARD_LENGTH + 1, _CARD_GROUP_LENGTH):
        end = next(number.end for number, count in zip(run.numbers, digit_counts, strict=True) if count >= offset)
        suffix = "" if offset < _CARD_LENGTH else None
        groups.append(Replacement(run.digits[offset - _CARD_GROUP_LENGTH : offset], start, end, suffix))
        start = end
    return groups


def format_isolated_number(run: NumberRun, min_numeral: int) -> list[Replacement]:
    """Format the only number of `run`, unless it is under `min_numeral` and nothing shows that it is a value."""
    (number,) = run.numbers
    first_word = run.tokens[run.start].word
    if first_word in ZERO_LETTERS:
        return []
    if run.tokens[run.start].body.istitle() and run.previous_word and run.end == run.start + 1 and not run.cues:
        return []  # part of a name: "Ocean's Eleven"
    # "Thanks a million" is prose, like "a new one".
    value = 1 if first_word == "a" and run.end - run.start == 2 else int(number.digits)
    if number.ordinal_suffix:
        is_numeral = value >= min_numeral and first_word != "second"  # "wait a second"
    elif value >= min_numeral or first_word in REPEAT_COUNTS:
        is_numeral = True
    elif run.digits == "1" and (run.previous_word in _DETERMINERS or run.next_word in ("moment", "second", "of")):
        is_numeral = False
    else:
        is_answer = Cue.QUANTITY in run.cues or (bool(run.cues) and not run.next_word and value != 1)
        is_answer |= first_word == "a" and Cue.AMOUNT in run.cues
        is_numeral = is_answer or run.is_whole_turn or run.previous_word in _LABELS or run.next_word == "cents"
    text = _group_thousands(number.digits, 5) + number.ordinal_suffix
    return [Replacement(text, run.start, run.end)] if is_numeral else []


def _is_separate_pair(run: NumberRun) -> bool:
    """Return whether `run` is a pronoun and a number ("that one five"), or a range ("two three days")."""
    if len(run.numbers) != 2:
        return False
    first, second = (int(number.digits) for number in run.numbers)
    is_range = not run.cues and bool(run.next_word) and second == first + 1
    return is_range or (first == 1 and run.previous_word in _DETERMINERS) or first >= 100


def _has_unit(run: NumberRun) -> bool:
    return run.next_word in _UNITS or run.next_word in _CURRENCY_SYMBOLS or bool(_format_meridiem(run.tokens, run.end))


def _parse_next_cardinal(tokens: Tokens, start: int) -> Number | None:
    number = None if tokens.get_separator(start) else parse_number(tokens, start)
    return number if number and not number.ordinal_suffix else None


def _match_phrase(tokens: Tokens, start: int, *phrases: str) -> int | None:
    """Return the token index after the first of `phrases` that begins at `start`, if there is one."""
    for words in map(str.split, phrases):
        if all(tokens.get_next_word(index) == word for index, word in enumerate(words, start)):
            return start + len(words)
    return None


def _group_thousands(digits: str, min_length: int) -> str:
    return f"{int(digits):,}" if len(digits) >= min_length and digits[0] != "0" else digits
