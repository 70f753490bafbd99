"""Logit biasing towards the words of the context. The bias grows with the length of the matched part of a word."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any
from weakref import ref

from causalturn.labeling.markers import TOKEN_BREAK
from causalturn.models.tokenization import TranscriptTokenizer

# The bias reaches its full value at this character of a word.
_FULL_BIAS_CHARACTERS = 5
# The first letters of a spelled word get no bias, so that the profile of a different person cannot capture it.
_UNBIASED_LETTERS = 2
# Spelled letters are confused much more often than the syllables of a word.
_SPELLED_GAIN = 3
_MAX_WORD_LENGTH = 64
_CONTEXT_CACHE_SIZE = 256

#: Maps the tokens so far to the values that are added to the logits of the next token, by token id.
type LogitBias = Callable[[Sequence[int]], dict[int, float]]


class ContextLexicon:
    """The token sequences of the words in `context`: as written, capitalized, and spelled letter by letter."""

    def __init__(self, tokenizer: TranscriptTokenizer, context: str):
        #: The first tokens of a word -> each next token -> its relative bias.
        self._continuations: dict[tuple[int, ...], dict[int, float]] = defaultdict(dict)
        for word in {word.strip(",.?!;\"'()") for word in context.split()}:
            # Single-token words and the field names of a profile get no bias.
            if word.endswith(":") or len(word) > _MAX_WORD_LENGTH or len(tokenizer.tokenize_words(f" {word}")) < 2:
                continue
            spelled_variants = [TOKEN_BREAK.join(word.upper())] if word.isalpha() else []
            for variant in (word, word[:1].upper() + word[1:], *spelled_variants):
                tokens = tokenizer.tokenize_words(f" {variant}")
                is_spelled = TOKEN_BREAK in variant or "@" in variant
                start, gain = (_UNBIASED_LETTERS, _SPELLED_GAIN) if is_spelled else (0, 1)
                for count in range(start, len(tokens)):
                    weight = min(1, (len(tokenizer.detokenize(tokens[:count])) + 1) / _FULL_BIAS_CHARACTERS)
                    self._continuations[tuple(tokens[:count])][tokens[count]] = gain * weight
        self._max_prefix_length = max(map(len, self._continuations), default=0)

    def get_biases(self, tokens: Sequence[int]) -> dict[int, float]:
        """Return the relative bias of each token that continues a word after `tokens`. The longest match wins."""
        biases: dict[int, float] = {}
        for count in range(min(self._max_prefix_length, len(tokens)) + 1):
            biases |= self._continuations.get(tuple(tokens[len(tokens) - count :]), {})
        return biases


def build_context_bias(tokenizer: TranscriptTokenizer, context: str, scale: float) -> LogitBias | None:
    """Return the bias towards the words of `context`, multiplied by `scale`, or None if it is always zero."""
    if not (context and scale):
        return None
    lexicon = _get_lexicon(ref(tokenizer), context)
    return lambda tokens: {token: scale * bias for token, bias in lexicon.get_biases(tokens).items()}


@lru_cache(_CONTEXT_CACHE_SIZE)
def _get_lexicon(tokenizer_reference: Any, context: str) -> ContextLexicon:
    """The steps of a call share a context. The reference is weak, so that this cache keeps no model alive."""
    return ContextLexicon(tokenizer_reference(), context)
