"""Conversion between text and tokens, for training and for every engine. This module does not import torch."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import lru_cache
from typing import ClassVar

from tokenizers import Tokenizer

from causalturn.labeling.markers import MARKERS, SENTENCE_PUNCTUATION, TOKEN_BREAK, split_markers
from causalturn.utils.errors import InputError

_EMAIL_LOCAL_PART_CHARACTER = re.compile(r"[\w.](?=[\w.]{0,63}@)")
_MAX_CHARACTERS_PER_TOKEN = 100
_CONTEXT_CACHE_SIZE = 256


class TranscriptTokenizer(ABC):
    """Tokenizes contexts, transcripts and prompts.

    Args:
        vocabulary: The model's tokenizer, with the two marker tokens added.
        language: The ISO 639-1 code of the language that prompts request.
    """

    #: The token that ends a transcript.
    stop_token: ClassVar[str]
    max_context_tokens: ClassVar[int]
    #: The text that the base model generates before its first word.
    text_prefix: ClassVar[str] = ""

    def __init__(self, vocabulary: Tokenizer, language: str):
        self.vocabulary = vocabulary
        self.language = language
        self.marker_ids = [self.get_token_id(marker) for marker in MARKERS]
        self.stop_id = self.get_token_id(self.stop_token)
        self.punctuation_ids = [self.tokenize_plain(mark)[0] for mark in SENTENCE_PUNCTUATION]
        self._tokenize_context_cached = lru_cache(_CONTEXT_CACHE_SIZE)(self._tokenize_context)
        if language not in (languages := self.list_languages()):
            raise InputError(f"the model has no language '{language}': it has {', '.join(sorted(languages))}")

    @abstractmethod
    def list_languages(self) -> list[str]:
        """Return the codes of the languages that a prompt can request."""

    @abstractmethod
    def build_prompt(self, context: str, frame_count: int) -> list[int]:
        """Return the tokens before the transcript, for an encoder output of `frame_count` frames."""

    def get_token_id(self, token: str) -> int:
        """Return the id of the control `token`, or raise `InputError` if the vocabulary lacks it."""
        if (token_id := self.vocabulary.token_to_id(token)) is None:
            raise InputError(f"the model's tokenizer lacks the token {token}")
        return token_id

    def tokenize_plain(self, text: str) -> list[int]:
        """Tokenize without the special vocabulary, so that text which spells a control token stays text."""
        vocabulary = self.vocabulary
        if vocabulary.normalizer:
            text = vocabulary.normalizer.normalize_str(text)
        pieces = vocabulary.pre_tokenizer.pre_tokenize_str(text)
        return [token.id for piece, _ in pieces for token in vocabulary.model.tokenize(piece)]

    def tokenize_words(self, text: str) -> list[int]:
        """As `tokenize_plain`, with one token per character before the @ of an email address, as in a target."""
        pieces = _EMAIL_LOCAL_PART_CHARACTER.sub(rf"\g<0>{TOKEN_BREAK}", text).split(TOKEN_BREAK)
        return [token for piece in pieces for token in self.tokenize_plain(piece)]

    def tokenize_context(self, context: str) -> list[int]:
        """Tokenize `context`, or raise `InputError` if it exceeds `max_context_tokens`."""
        return list(self._tokenize_context_cached(context))

    def _tokenize_context(self, context: str) -> list[int]:
        limit = self.max_context_tokens
        # The character count rejects a huge context without tokenizing it.
        if len(context) <= _MAX_CHARACTERS_PER_TOKEN * limit:
            tokens = self.tokenize_words(self.text_prefix + context)
            if len(tokens) <= limit:
                return tokens
        raise InputError(f"the context is over this model's limit of {limit} tokens: shorten it")

    def tokenize_target(self, target: str) -> list[int]:
        """Tokenize a transcript with markers, and append the stop token."""
        tokens = []
        for piece in split_markers(self.text_prefix + target if target else ""):
            tokens += [self.marker_ids[MARKERS.index(piece)]] if piece in MARKERS else self.tokenize_plain(piece)
        return [*tokens, self.stop_id]

    def count_word_tokens(self, tokens: Sequence[int]) -> int:
        """Return the number of `tokens` before the final punctuation and markers."""
        count = len(tokens)
        while count and (tokens[count - 1] in self.marker_ids or tokens[count - 1] in self.punctuation_ids):
            count -= 1
        return count

    def detokenize(self, tokens: Sequence[int]) -> str:
        """Return the transcript, including its markers."""
        return self.vocabulary.decode(list(tokens), skip_special_tokens=False).strip()
