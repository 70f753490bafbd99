"""The marker tokens, and operations on transcripts that contain them."""

import re

#: A zero-width character that forces a token boundary and is not encoded, so that a spelled character is one token.
TOKEN_BREAK = "\u2060"
EAGER_MARKER = "<EAGER_END_SPEECH>"
END_MARKER = "<END_SPEECH>"
MARKERS = (EAGER_MARKER, END_MARKER)
SENTENCE_PUNCTUATION = (".", "?", "!")

_MARKER = re.compile(f"({'|'.join(MARKERS)})|{TOKEN_BREAK}")


def has_end_marker(target: str) -> bool:
    """Return whether `target` ends with the end marker, which means that the turn has ended at the cut."""
    return target.endswith(END_MARKER)


def split_markers(target: str) -> list[str]:
    """Split `target` into markers and the text segments that are tokenized separately."""
    return [segment for segment in _MARKER.split(target) if segment]


def strip_markers(target: str) -> str:
    """Remove markers and token breaks from `target`."""
    return _MARKER.sub("", target)


def strip_token_breaks(target: str) -> str:
    """Remove token breaks from `target`, and keep its markers."""
    return target.replace(TOKEN_BREAK, "")
