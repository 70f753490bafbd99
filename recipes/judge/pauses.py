"""The judge's training examples: the words before a pause, and whether they end a sentence."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from numpy.random import Generator

from causalturn.core.text import FILLERS, normalize_word
from causalturn.core.timeline import Timeline, split_at_gaps
from causalturn.core.turns import END_SILENCE_SECONDS, TURN_GAP_SECONDS
from causalturn.corpora.word_times import split_spoken_tokens
from causalturn.labeling.learned_judge import MAX_TURN_WORDS
from causalturn.labeling.markers import SENTENCE_PUNCTUATION
from data_synth.names import sample_name
from data_synth.templates import sample_exchange

_TEMPLATE_PAUSE_PROBABILITY = 0.2


@dataclass(frozen=True)
class Pause:
    #: The normalized words before the pause.
    words: tuple[str, ...]
    is_end: bool
    context: str


def ends_sentence(text: str) -> bool:
    """Return whether `text` ends with sentence punctuation other than an ellipsis."""
    return text.endswith(SENTENCE_PUNCTUATION) and not text.endswith("...")


def _sample_distractor_context(rng: Generator) -> str:
    """Return an unrelated context in 5% of calls, so that the judge learns to ignore it, and otherwise ""."""
    uniform_sample = rng.random()
    if uniform_sample < 0.025:
        return ", ".join(sample_name(rng, "train") for _ in range(rng.integers(1, 6)))
    return sample_exchange(rng, "train").agent_prompt if uniform_sample < 0.05 else ""


def _extract_pauses(tokens: Sequence[str], pause_flags: Sequence[bool], rng: Generator) -> Iterator[Pause]:
    """Yield a pause after each flagged token. As in the labeler, a new turn usually starts after a sentence end."""
    turn: list[str] = []
    for token, precedes_pause in zip(tokens, pause_flags, strict=True):
        turn.append(normalize_word(token))
        if precedes_pause:
            yield Pause(tuple(turn[-MAX_TURN_WORDS:]), ends_sentence(token), _sample_distractor_context(rng))
            turn = [] if ends_sentence(token) and rng.random() < 0.95 else turn


def extract_meeting_pauses(channels: Sequence[Timeline], rng: Generator) -> Iterator[Pause]:
    """Yield a pause for each gap of at least `END_SILENCE_SECONDS` in `channels`, which have timed words."""
    for run in (run for channel in channels for run in split_at_gaps(channel.words, TURN_GAP_SECONDS)):
        pause_flags = [word is phrase[-1] for phrase in split_at_gaps(run, END_SILENCE_SECONDS) for word in phrase]
        yield from _extract_pauses([word.text for word in run], pause_flags, rng)


def extract_consultation_pauses(sides: Sequence[Timeline], rng: Generator) -> Iterator[Pause]:
    """Yield pauses from utterances without word times: at ellipses, before fillers, and at utterance ends."""
    for utterance in (word for side in sides for word in side.words):
        if tokens := split_spoken_tokens(utterance.text.replace("...", "... ")):
            pause_flags = [
                token.endswith("...") or normalize_word(next_token) in FILLERS for token, next_token in pairwise(tokens)
            ]
            yield from _extract_pauses(tokens, [*pause_flags, True], rng)


def sample_template_pauses(count: int, rng: Generator) -> Iterator[Pause]:
    """Yield pauses at the ends of `count` template exchanges, and at random positions inside them."""
    for _ in range(count):
        exchange = sample_exchange(rng, "train")
        words, end_flags = list(map(normalize_word, exchange.tokens)), list(exchange.can_end_after)
        if rng.random() < 0.3:
            index = int(rng.integers(len(words)))
            words.insert(index, str(rng.choice(["um", "uh"])))
            end_flags.insert(index, False)
        context = exchange.agent_prompt if rng.random() < 0.3 else _sample_distractor_context(rng)
        for word_count, is_end in enumerate(end_flags, 1):
            if word_count == len(words) or rng.random() < _TEMPLATE_PAUSE_PROBABILITY:
                yield Pause(tuple(words[:word_count][-MAX_TURN_WORDS:]), is_end, context)
