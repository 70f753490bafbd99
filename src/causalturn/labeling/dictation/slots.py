"""The built-in slots of a dictation form. Each maps spoken forms to written forms."""

from collections.abc import Mapping
from string import ascii_lowercase

Slot = Mapping[str, str]

_UNITS = "zero one two three four five six seven eight nine".split()  # noqa: SIM905
_TEENS = "ten eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen".split()  # noqa: SIM905
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety".split()  # noqa: SIM905
_IRREGULAR_ORDINALS = {
    "one": "first",
    "two": "second",
    "three": "third",
    "five": "fifth",
    "eight": "eighth",
    "nine": "ninth",
    "twelve": "twelfth",
    "twenty": "twentieth",
    "thirty": "thirtieth",
}
_CARDINALS = [*_UNITS, *_TEENS, *(f"{ten} {unit}".removesuffix(" zero") for ten in _TENS for unit in _UNITS)]


def _format_ordinal(number: int) -> tuple[str, str]:
    """Return the spoken and written forms, such as ("twenty first", "21st")."""
    tens, _, last_word = _CARDINALS[number].rpartition(" ")
    spoken = f"{tens} {_IRREGULAR_ORDINALS.get(last_word, f'{last_word}th')}".strip()
    return spoken, f"{number}{spoken[-2:]}"


def _build_word_slot(text: str) -> Slot:
    return {item.lower(): item for item in text.split()}


_TWO_DIGITS = {spoken: str(number) for number, spoken in enumerate(_CARDINALS) if number >= 10}
_DIGITS = {spoken: str(number) for number, spoken in enumerate(_UNITS)} | {"oh": "0"}
#: The slot that matches any single word, such as a street name.
ANY_WORD = "word"
#: Slots whose values are tokenized as single characters.
CHARACTER_SLOTS = ("digit", "number", "letter", "capital")
SLOTS: dict[str, Slot] = {
    "digit": _DIGITS,
    "number": _DIGITS | _TWO_DIGITS,
    "letter": {letter: letter for letter in ascii_lowercase},
    "capital": {letter: letter.upper() for letter in ascii_lowercase},
    "day": dict(map(_format_ordinal, range(1, 32))),
    "month": _build_word_slot("January February March April May June July August September October November December"),
    "year": {f"nineteen {spoken}": f"19{written}" for spoken, written in _TWO_DIGITS.items()}
    | {f"two thousand and {_UNITS[year]}": f"200{year}" for year in range(1, 10)}
    | {f"twenty {_CARDINALS[year]}": f"20{year}" for year in range(10, 40)},
    "street": _build_word_slot("Street Road Avenue Drive Lane Boulevard Court Place Way Terrace"),
    "at": {"at": "@"},
    "dot": {"dot": "."},
    "provider": _build_word_slot("gmail yahoo hotmail outlook proton icloud example mail"),
    "domain": _build_word_slot("com org net"),
    ANY_WORD: {},
}
