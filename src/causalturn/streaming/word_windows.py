"""Word times in the stream, and the decodes that resume from a known word instead of from the start of a segment.

Such a decode forces the tokens of its first words, which an earlier decode has already transcribed. The transcripts are
joined by token, so an inexact word time can neither lose nor repeat a word.
"""

from dataclasses import dataclass, replace

from causalturn.core.samples import SAMPLE_RATE, seconds_to_samples
from causalturn.inference.engine import Hypothesis, TimedWord
from causalturn.streaming.frames import FRAME_SAMPLES

# A window starts this long before its first word.
_MARGIN_SECONDS = 0.1
# A word is stable if it ended this long before the end of the audio from which it was decoded.
_PARTIAL_STABILITY_SECONDS, _SPLIT_STABILITY_SECONDS = 0.4, 1.0
# A window has as many forced words as fit in this duration, and a partial step's has at least one.
_PARTIAL_WINDOW_SECONDS, _MIN_SPLIT_WINDOW_SECONDS = 1.8, 3.0
_MAX_FORCED_WORDS = 3


@dataclass(frozen=True)
class Window:
    """The rest of a segment from the sample `start`."""

    start: int
    #: The words before `start`.
    earlier: Hypothesis
    #: The stable words after `start`.
    forced: Hypothesis


def shift_words(hypothesis: Hypothesis, origin: int, end: int) -> Hypothesis:
    """Return `hypothesis` with its words in stream time, given that its audio spans the samples `origin` to `end`."""

    def convert_time(seconds: float) -> float:
        return round(min(max(0, seconds + origin / SAMPLE_RATE), end / SAMPLE_RATE), 3)

    words = (replace(word, start=convert_time(word.start), end=convert_time(word.end)) for word in hypothesis.words)
    return replace(hypothesis, words=tuple(words))


def restore_confidences(hypothesis: Hypothesis, previous: Hypothesis, forced_token_count: int) -> Hypothesis:
    """Give the words in the first `forced_token_count` tokens the confidence with which `previous` generated them."""
    words = list(hypothesis.words)
    for index, (word, previous_word) in enumerate(zip(hypothesis.words, previous.words, strict=False)):
        forced_token_count -= word.token_count
        if forced_token_count < 0:
            break
        words[index] = replace(word, confidence=previous_word.confidence)
    return replace(hypothesis, words=tuple(words))


def find_partial_window(hypothesis: Hypothesis, decoded_end: int, segment_start: int, end: int) -> Window | None:
    """Return the window of a partial step that ends at `end`, or None to decode the whole segment.

    Args:
        hypothesis: The segment's latest transcript that has word times.
        decoded_end: The end of the audio of `hypothesis`.
        segment_start: The start of the segment.
        end: The end of the step's audio.
    """
    stable_count = _count_stable_words(hypothesis, decoded_end / SAMPLE_RATE - _PARTIAL_STABILITY_SECONDS)
    first_index = _find_first_forced_word(hypothesis.words[:stable_count], end / SAMPLE_RATE - _PARTIAL_WINDOW_SECONDS)
    return _create_window(hypothesis, min(first_index, stable_count - 1), stable_count, segment_start)


def find_split_window(hypothesis: Hypothesis, segment_start: int, end: int) -> Window | None:
    """Return the start of the next segment, given the `hypothesis` of a full one; None if no late word is stable."""
    stable_count = _count_stable_words(hypothesis, end / SAMPLE_RATE - _SPLIT_STABILITY_SECONDS)
    max_seconds = max(_MIN_SPLIT_WINDOW_SECONDS, (end - segment_start) / SAMPLE_RATE / 2)
    first_index = _find_first_forced_word(hypothesis.words[:stable_count], end / SAMPLE_RATE - max_seconds)
    return _create_window(hypothesis, first_index, stable_count, segment_start)


def join_hypotheses(earlier: Hypothesis, later: Hypothesis) -> Hypothesis:
    """Return `later` with the words of `earlier`, a `Window.earlier`, before its own."""
    return replace(
        later,
        tokens=earlier.tokens + later.tokens,
        word_token_count=earlier.word_token_count + later.word_token_count,
        marked_text=f"{earlier.text} {later.text}",
        words=earlier.words + later.words,
    )


def _count_stable_words(hypothesis: Hypothesis, max_end_seconds: float) -> int:
    """The last word is never stable: its punctuation marks the end of the audio, not necessarily of a sentence."""
    words = hypothesis.words[:-1]
    return next((index for index, word in enumerate(words) if word.end > max_end_seconds), len(words))


def _find_first_forced_word(stable_words: tuple[TimedWord, ...], min_start_seconds: float) -> int:
    indices = range(max(0, len(stable_words) - _MAX_FORCED_WORDS), len(stable_words))
    return next((index for index in indices if stable_words[index].start >= min_start_seconds), len(stable_words))


def _create_window(hypothesis: Hypothesis, first_index: int, stable_count: int, segment_start: int) -> Window | None:
    if not 0 < first_index < stable_count:
        return None
    start = seconds_to_samples(hypothesis.words[first_index].start - _MARGIN_SECONDS) // FRAME_SAMPLES * FRAME_SAMPLES
    if start <= segment_start:
        return None
    return Window(start, _slice_words(hypothesis, 0, first_index), _slice_words(hypothesis, first_index, stable_count))


def _slice_words(hypothesis: Hypothesis, start_index: int, end_index: int) -> Hypothesis:
    words = hypothesis.words[start_index:end_index]
    offset = sum(word.token_count for word in hypothesis.words[:start_index])
    token_count = sum(word.token_count for word in words)
    text = " ".join(word.word for word in words)
    return Hypothesis(hypothesis.tokens[offset : offset + token_count], token_count, text, words=words)
