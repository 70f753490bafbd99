"""The causal labeler: a pure function of a timeline's prefix, the context and the labeling rules."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from causalturn.core.timeline import TIME_TOLERANCE, Timeline, Word
from causalturn.core.turns import END_SILENCE_SECONDS
from causalturn.labeling.completeness import Judge, judge_by_word_list
from causalturn.labeling.dictation.parsing import DictationMatch, find_dictation
from causalturn.labeling.dictation.patterns import Pattern
from causalturn.labeling.markers import EAGER_MARKER, END_MARKER, SENTENCE_PUNCTUATION, TOKEN_BREAK, strip_markers

_TRAILING_PUNCTUATION = re.compile(r"\W+$")
_DIGIT_AND_SEPARATOR = re.compile(rf"\d{TOKEN_BREAK}([- ]?{TOKEN_BREAK}?)")
_SPELLED_LETTER = re.compile(f"[A-Za-z]{TOKEN_BREAK}")


@dataclass(frozen=True)
class LabelingRules:
    """The parameters of the labeler. The defaults are the paper's."""

    judge: Judge = judge_by_word_list
    #: The dictation patterns, in order of precedence.
    patterns: Sequence[Pattern] = ()
    #: The seconds of silence after a complete turn that the eager marker requires.
    eager_silence: float = END_SILENCE_SECONDS
    #: Those of `patterns` whose values keep their spoken words, unless they contain spelled letters.
    spoken_patterns: Sequence[Pattern] = ()

    def is_complete(self, words: Sequence[str], context: str) -> bool:
        """Return whether normalized `words` are a complete turn. A dictation match at the end overrides the judge."""
        if not words[-1]:
            return False
        matches = find_dictation(words, context, self.patterns)
        return matches[-1].is_complete if matches and matches[-1].end == len(words) else self.judge(words, context)


PAPER_RULES = LabelingRules()


def generate_label(prefix: Timeline, context: str = "", rules: LabelingRules = PAPER_RULES) -> str:
    """Return the transcript of `prefix`, with markers wherever a complete turn is followed by enough silence.

    The source's punctuation depends on later speech. The judge therefore never receives it, and the punctuation at
    each decision follows from the decision. An eager marker appears without an end marker only at the end of the
    label, because later speech withdraws it.

    Args:
        prefix: The result of `Timeline.until` at the cut.
        context: The recognizer's prompt.
        rules: The judge, the dictation patterns and the eager marker's silence.
    """
    labeled_turns: list[str] = []
    turn: list[Word] = []
    next_onsets = [word.start for word in prefix.words[1:]] + [prefix.duration]
    for word_count, (word, next_onset) in enumerate(zip(prefix.words, next_onsets, strict=False), 1):
        turn.append(word)
        silence = next_onset - word.end + TIME_TOLERANCE
        min_silence = rules.eager_silence if word_count == len(prefix.words) else END_SILENCE_SECONDS
        if silence >= min_silence and rules.is_complete([item.normalized_text for item in turn], context):
            marks = _get_trailing_punctuation(word.text)
            punctuation = next((mark for mark in marks if mark in SENTENCE_PUNCTUATION), ".")
            markers = EAGER_MARKER + (END_MARKER if silence >= END_SILENCE_SECONDS else "")
            labeled_turns.append(_format_turn(turn, context, rules) + punctuation + markers)
            turn = []
    return " ".join([*labeled_turns, _format_turn(turn, context, rules)]).strip()


def _get_trailing_punctuation(text: str) -> str:
    return text[len(_TRAILING_PUNCTUATION.sub("", text)) :]


def _format_turn(turn: Sequence[Word], context: str, rules: LabelingRules) -> str:
    """Return a turn's text, with dictated values in written form and without trailing punctuation."""
    words = [word for word in turn if word.text]
    # A marker's text in a transcript must not become a marker token.
    texts = [strip_markers(word.text) for word in words]
    texts[:1] = [text[:1].upper() + text[1:] for text in texts[:1]]
    for match in reversed(find_dictation([word.normalized_text for word in words], context, rules.patterns)):
        if match.pattern in rules.spoken_patterns and not _SPELLED_LETTER.search(match.text):
            texts[match.start : match.end] = _mark_digit_groups(texts[match.start : match.end], match)
        elif match.is_complete or match.end - match.start > 1:  # a single "oh" or "I" may be an ordinary word
            texts[match.start : match.end] = [match.text + _get_trailing_punctuation(texts[match.end - 1])]
    return _TRAILING_PUNCTUATION.sub("", " ".join(texts))


def _mark_digit_groups(texts: list[str], match: DictationMatch) -> list[str]:
    """Punctuate the spoken words of a digit string: a comma after each group, and a semicolon before the last group.

    The marks help the model to count the digits. The `texts` of any other value are returned unchanged.
    """
    digits = list(_DIGIT_AND_SEPARATOR.finditer(match.text))
    if len(texts) < 2 or len(digits) != len(texts) or "".join(digit[0] for digit in digits) != match.text:
        return texts
    marks = [";" if TOKEN_BREAK in digit[1] else "," if digit[1] else "" for digit in digits]
    marks[-1] = _get_trailing_punctuation(texts[-1])
    words = [_TRAILING_PUNCTUATION.sub("", text) for text in texts]
    return [
        (word.lower() if index else word) + mark for index, (word, mark) in enumerate(zip(words, marks, strict=True))
    ]
