"""Cue phrases, which show the kind of a number that follows them."""

import re
from enum import Flag, auto


class Cue(Flag):
    """The kinds of value that a text announces."""

    PHONE = auto()
    #: A digit string that is not a phone number, such as a card number or a postcode.
    IDENTIFIER = auto()
    ADDRESS = auto()
    AMOUNT = auto()
    QUANTITY = auto()
    TIME = auto()
    DATE = auto()


_CUE_PHRASES = {
    Cue.PHONE: "phone|telephone|mobile|cell|fax|callback|area code|call me|call you|reach me|reach you|my number",
    Cue.IDENTIFIER: (
        "card|zip|postcode|code|pin|id|last four|ending in|ends in|reference|confirmation|extension|social security"
        "|(?:account|order|policy|member|membership|customer|tracking|routing|serial|ticket|case|claim) number"
    ),
    Cue.ADDRESS: "address|live",
    Cue.AMOUNT: "amount|how much|price|costs?|balance|total",
    Cue.QUANTITY: "how many|how old",
    Cue.TIME: "(?:what|which|the|a|preferred|appointment) time|hours",
    Cue.DATE: "date|what day|which day|birth|birthday|born",
}
# "Phone:" is the name of a profile field, and not a cue.
_CUE_PATTERN = re.compile(
    rf"\b(?:{'|'.join(f'(?P<{cue.name}>{phrases})' for cue, phrases in _CUE_PHRASES.items())})\b(?!:)"
)


def find_cues(text: str) -> Cue:
    """Return every kind of value that `text` has a cue phrase for."""
    cues = Cue(0)
    for match in _CUE_PATTERN.finditer(text.lower()):
        cues |= Cue[str(match.lastgroup)]
    return cues
