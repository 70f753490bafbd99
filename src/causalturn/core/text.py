"""Text normalization."""

import re
import unicodedata

FILLERS = frozenset({"um", "uh", "er", "erm", "ah", "eh", "em", "hm", "hmm", "mm", "umm", "uhm"})
_EDGE_PUNCTUATION = re.compile(r"^\W+|[^\w-]+$|-{2,}$")
_MAX_CONTEXT_WORDS = 40


def normalize_unicode(text: str) -> str:
    """Apply NFKC normalization, convert to lower case, and replace typographic apostrophes."""
    return unicodedata.normalize("NFKC", text).lower().replace("\u2019", "'")


def normalize_word(text: str) -> str:
    """Apply `normalize_unicode` and strip outer punctuation, except the trailing hyphen of a word fragment."""
    return _EDGE_PUNCTUATION.sub("", normalize_unicode(text))


def split_normalized_words(text: str) -> list[str]:
    """Apply `normalize_word` to each word of `text`, and drop those that are only punctuation."""
    return [word for word in map(normalize_word, text.split()) if word]


def truncate_context(text: str) -> str:
    """Return the last words of a conversational turn, few enough for every backbone's context slot."""
    return " ".join(text.split()[-_MAX_CONTEXT_WORDS:])
