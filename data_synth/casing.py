"""Casing and punctuation from the base model, for transcripts that have none. The words themselves never change."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from itertools import pairwise

from causalturn.core.language import ENGLISH
from causalturn.core.splicing import slice_words
from causalturn.core.text import normalize_word
from causalturn.core.timeline import Timeline, Word
from causalturn.inference.transcripts import transcribe_with_cache
from causalturn.labeling.markers import SENTENCE_PUNCTUATION

_MARGIN_SECONDS = 0.25
_MIN_PROPER_NOUN_COUNT, _MIN_PROPER_NOUN_FRACTION = 2, 0.8
_TRAILING_PUNCTUATION = re.compile(r"[,.?!;:](?=\W*$)")


def restyle_utterances(utterances: Sequence[Timeline], base_model: str) -> list[Timeline]:
    """Apply the casing and punctuation of `base_model`'s transcripts, unless any of `utterances` already has both."""
    if any(_has_style(utterance.text) for utterance in utterances):
        return list(utterances)
    clips = [
        slice_words(utterance, 0, len(utterance.words), _MARGIN_SECONDS, _MARGIN_SECONDS) for utterance in utterances
    ]
    transcripts = transcribe_with_cache(base_model, clips)
    proper_nouns = _find_proper_nouns(transcripts)
    restyled = []
    for utterance, transcript in zip(utterances, transcripts, strict=True):
        texts = [
            text.capitalize() if text.islower() and normalize_word(text) in proper_nouns else text
            for text in transfer_style(utterance.words, transcript, utterance.language)
        ]
        pairs = zip(utterance.words, texts, strict=True)
        restyled.append(replace(utterance, words=tuple(replace(word, text=text) for word, text in pairs)))
    return restyled


def _find_proper_nouns(transcripts: Sequence[str]) -> set[str]:
    """Return the words that `transcripts` mostly capitalize inside a sentence, for where they were misrecognized."""
    capitalized_counts: Counter[str] = Counter()
    word_counts: Counter[str] = Counter()
    for transcript in transcripts:
        for previous, token in pairwise(transcript.split()):
            if not previous.endswith(SENTENCE_PUNCTUATION):
                word_counts[normalize_word(token)] += 1
                capitalized_counts[normalize_word(token)] += token.istitle()
    return {
        word
        for word, count in capitalized_counts.items()
        if count >= _MIN_PROPER_NOUN_COUNT and count >= _MIN_PROPER_NOUN_FRACTION * word_counts[word]
    }


def _has_style(text: str) -> bool:
    return text not in (text.lower(), text.upper()) and any(mark in text for mark in ",.?")


def _lower_sentence_starts(tokens: Sequence[str]) -> list[str]:
    """Return `tokens` without sentence-initial capitals, since the reference's sentences may start at other words."""
    starts_sentence = [True, *(token.endswith(SENTENCE_PUNCTUATION) and not _is_title(token) for token in tokens[:-1])]
    return [
        token.lower() if is_start and token.istitle() else token
        for token, is_start in zip(tokens, starts_sentence, strict=False)
    ]


def _is_title(token: str) -> bool:
    return token in ("Mr.", "Mrs.", "Ms.", "Dr.", "St.")


def _is_name(token: str) -> bool:
    return token[:1].isupper() and token[1:2].islower()


def _find_punctuation(token: str) -> str:
    match = _TRAILING_PUNCTUATION.search(token)
    return match.group() if match and not _is_title(token) else ""


def transfer_style(words: Sequence[Word], transcript: str, language: str = ENGLISH) -> list[str]:
    """Return the text of each of `words`, with the casing and punctuation of the aligned token of `transcript`."""
    tokens = _lower_sentence_starts((transcript.lower() if transcript.isupper() else transcript).split())
    texts = [word.normalized_text for word in words]
    matcher = SequenceMatcher(None, list(texts), list(map(normalize_word, tokens)), autojunk=False)
    for operation, start, stop, token_start, token_stop in matcher.get_opcodes():
        aligned_tokens = tokens[token_start:token_stop]
        if operation == "equal":
            for index, token in enumerate(aligned_tokens, start):
                match = re.search(re.escape(texts[index]), token, re.IGNORECASE)
                texts[index] = (match.group() if match else texts[index]) + _find_punctuation(token)
        elif operation == "replace":
            # A misrecognized name is usually written as another name.
            if stop - start <= len(aligned_tokens) and all(map(_is_name, aligned_tokens)):
                texts[start:stop] = [text.capitalize() for text in texts[start:stop]]
            if stop - start == len(aligned_tokens) or stop == len(texts):
                texts[stop - 1] += _find_punctuation(aligned_tokens[-1])
    for index, text in enumerate(texts):
        is_pronoun = language == ENGLISH and re.match(r"i\b(?!-)", text)
        if is_pronoun or not index or texts[index - 1].endswith(SENTENCE_PUNCTUATION):
            texts[index] = text[:1].upper() + text[1:]
    return texts
