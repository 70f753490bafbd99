"""The boundary between sessions and models. This module does not import torch."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from causalturn.core.samples import SAMPLE_RATE, Samples
from causalturn.labeling.markers import strip_markers
from causalturn.utils.batching import batch_by_duration


@dataclass(frozen=True)
class DecodeRequest:
    """One clip to transcribe."""

    audio: Samples
    context: str = ""
    #: Tokens that the transcript must start with.
    prefix: tuple[int, ...] = ()
    #: A prediction of the tokens after the prefix. It saves time if it is correct, and never changes the result.
    draft: tuple[int, ...] = ()
    #: The token budget per second of audio.
    tokens_per_second: float = 9.0
    #: The scale of the logit bias towards the words of the context.
    context_bias: float = 0.0
    #: The transcript of an earlier turn at the start of the audio. It is forced, and excluded from the hypothesis.
    previous_turn_tokens: tuple[int, ...] = ()
    #: Whether to compute `Hypothesis.features`.
    return_features: bool = False
    #: Whether to compute `Hypothesis.words`.
    return_words: bool = False
    #: Whether to compute `Hypothesis.p_end` and `Hypothesis.p_eager`, which are otherwise 0.
    return_markers: bool = True
    #: If false, only the encoder runs: the hypothesis has no transcript, and its features omit the decoder's state.
    transcribe: bool = True


@dataclass(frozen=True)
class TimedWord:
    """A word of a transcript. Times are in seconds from the start of the request's audio."""

    word: str
    start: float
    end: float
    #: The mean probability of the word's tokens.
    confidence: float
    #: The number of `Hypothesis.tokens` that belong to the word. The counts add up to `Hypothesis.word_token_count`.
    token_count: int


@dataclass(frozen=True)
class Hypothesis:
    """The result of a `DecodeRequest`."""

    tokens: tuple[int, ...] = ()
    #: The number of tokens before the final punctuation and markers.
    word_token_count: int = 0
    #: The transcript with its markers.
    marked_text: str = ""
    #: The probability of the end marker after the last word.
    p_end: float = 0.0
    #: As `p_end`, for the eager marker.
    p_eager: float = 0.0
    #: The mean probability of the word tokens that were not forced.
    confidence: float = field(default=0.0, compare=False)
    #: (3 * width,), on request: the mean encoder output from 0.5 s to 0.1 s before the end of the audio, its mean over
    #: the last 1.2 s, and the decoder's hidden state after the last word token. Without `transcribe`, (2 * width,).
    features: NDArray[np.float32] | None = field(default=None, compare=False, repr=False)
    #: The distribution of the time until speech resumes. It is empty unless the engine has a forecast head.
    forecast: tuple[float, ...] = ()
    #: On request, one element per whitespace-separated word of `text`. It is empty if the backbone gives no times.
    words: tuple[TimedWord, ...] = field(default=(), compare=False)

    @property
    def text(self) -> str:
        return strip_markers(self.marked_text).strip() if self.word_token_count else ""


class DecodeCancelledError(Exception):
    """`Engine.decode` stopped because its `cancellation` event was set."""


class Engine(Protocol):
    """Turns decode requests into hypotheses. Sessions, replay and the server know only this protocol."""

    @property
    def model_id(self) -> str | None:
        """Identifies the weights, the engine and the precision in cache keys. None disables caching."""

    @property
    def max_batch_samples(self) -> int:
        """The most audio samples that one call to `decode` should be given."""

    def decode(
        self, requests: Sequence[DecodeRequest], cancellation: threading.Event | None = None
    ) -> list[Hypothesis]:
        """Return one hypothesis per request, or raise `DecodeCancelledError` soon after `cancellation` is set.

        It is thread-safe. Concurrent calls run one after another, unless the engine has a true `is_concurrent`
        attribute. Only `cancellation.is_set` is called.
        """

    def validate_context(self, text: str) -> None:
        """Raise `InputError` if `text` exceeds the model's context limit. It does not wait for a running `decode`."""


def is_concurrent(engine: Engine) -> bool:
    """Return whether calls to `engine.decode` from several threads run in parallel."""
    return getattr(engine, "is_concurrent", False)


def batch_requests(engine: Engine, requests: Iterable[DecodeRequest]) -> Iterator[list[DecodeRequest]]:
    """Group consecutive `requests` into batches of at most `engine.max_batch_samples`."""
    return batch_by_duration(requests, lambda request: len(request.audio), engine.max_batch_samples)


def decode_in_batches(engine: Engine, requests: Iterable[DecodeRequest]) -> list[Hypothesis]:
    """Decode any number of requests. Only one batch of `requests` is held in memory at a time."""
    return [hypothesis for batch in batch_requests(engine, requests) for hypothesis in engine.decode(batch)]


def warm_up_engine(engine: Engine) -> None:
    """Do the one-time work of `engine`, such as compilation, so that its first real `decode` is not slow."""
    if warm_up := getattr(engine, "warm_up", None):
        warm_up()
    engine.decode([DecodeRequest(np.zeros(SAMPLE_RATE, np.float32))])
