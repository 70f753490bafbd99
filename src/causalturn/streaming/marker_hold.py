"""The recognizer's certainty that the words are incomplete, which scales `Policy.hold_wait`."""

import math
from itertools import takewhile

from causalturn.core.text import FILLERS, split_normalized_words
from causalturn.inference.engine import Hypothesis
from causalturn.labeling.completeness import ends_with_hold_request
from causalturn.labeling.dictation.slots import SLOTS

# A hold grows from 0 to 1, linearly in the log of `p_eager`, between these probabilities.
_NO_HOLD_PROBABILITY, _FULL_HOLD_PROBABILITY = 0.01, 0.0005
# Below this `p_eager`, words that announce a long pause give a certainty of 1.
_MAX_ANNOUNCED_PROBABILITY = 0.5
_MIN_DIGIT_RUN = 2
# A run of this many digits is far more often a postcode than a part of a longer number, so it is never held.
_POSTCODE_LENGTH = 5


def compute_hold_certainty(hypothesis: Hypothesis) -> float:
    """Return a value from 0, if the words of `hypothesis` may be complete or it has none, to 1."""
    words = split_normalized_words(hypothesis.text)
    digit_count = len(list(takewhile(SLOTS["digit"].__contains__, reversed(words))))
    if not words or digit_count == _POSTCODE_LENGTH:
        return 0.0
    announces_pause = digit_count >= _MIN_DIGIT_RUN or words[-1] in FILLERS
    if ends_with_hold_request(words) or (announces_pause and hypothesis.p_eager < _MAX_ANNOUNCED_PROBABILITY):
        return 1.0
    probability = min(max(hypothesis.p_eager, _FULL_HOLD_PROBABILITY), _NO_HOLD_PROBABILITY)
    return math.log(_NO_HOLD_PROBABILITY / probability) / math.log(_NO_HOLD_PROBABILITY / _FULL_HOLD_PROBABILITY)
