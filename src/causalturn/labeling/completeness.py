"""Completeness judges, which decide whether the words so far are a complete turn."""

import re
from collections.abc import Callable, Sequence
from importlib.resources import files
from pathlib import Path

from causalturn.core.text import FILLERS

#: Takes the turn's normalized words and the context.
Judge = Callable[[Sequence[str], str], bool]
#: The directory of the learned judge that ships with the package.
PRETRAINED_JUDGE = Path(str(files("causalturn_checkpoints"))) / "completeness-judge"


def _parse_word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


ARTICLES = _parse_word_set("a an the")
PREPOSITIONS = _parse_word_set(
    "about above across after against among around as at before behind below beside between by during for from in "
    "into near of on onto per than through to toward towards under until upon via with within without"
)
CONNECTIVES = _parse_word_set(
    "and or but nor so because cause if unless although though while whereas whether since which"
)
ACKNOWLEDGEMENTS = _parse_word_set(
    "yes yeah yep yup no nope okay ok right sure alright fine good great thanks thank you exactly correct bye "
    "hello hi oh mhm mm-hmm uh-huh"
)
_NON_FINAL_WORDS = FILLERS | ARTICLES | PREPOSITIONS | CONNECTIVES
_HOLD_REQUEST = re.compile(
    r"(\b(hold|hang) on|(^|\b(okay|ok|yes|yeah|sure|um|uh) )one (moment|second|sec|minute)"
    r"|\b(just|wait|give me|(hold|hang) on) (a|one) (moment|second|sec|minute)"
    r"|\blet me (see|check|think|look))( please)?$"
)
_MAX_HOLD_REQUEST_WORDS = 6


def ends_with_hold_request(words: Sequence[str]) -> bool:
    """Return whether normalized `words` end by asking the listener to wait, as "hold on" and "one moment" do."""
    return bool(_HOLD_REQUEST.search(" ".join(words[-_MAX_HOLD_REQUEST_WORDS:])))


def judge_any_word_complete(words: Sequence[str], context: str = "") -> bool:
    """Return whether `words` end in a whole word, in any language. `context` is ignored."""
    return bool(words and words[-1]) and not words[-1].endswith("-")


def judge_by_word_list(words: Sequence[str], context: str = "") -> bool:
    """Return whether `words` are a complete turn. `context` is ignored.

    A turn is incomplete if it ends in a filler, article, preposition, connective or word fragment, or has fewer than
    three words that are not all acknowledgments.
    """
    if not judge_any_word_complete(words) or words[-1] in _NON_FINAL_WORDS:
        return False
    return len(words) >= 3 or all(word in ACKNOWLEDGEMENTS for word in words)
