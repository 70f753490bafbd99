"""What the search needs from a model, whatever library runs it. This module does not import torch."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray

from causalturn.core.samples import SAMPLE_RATE, Samples
from causalturn.models.tokenization import TranscriptTokenizer

#: Log-mel features of shape (frames, bins).
LogMel = NDArray[np.float32]
#: Called between layers. It cancels the forward pass by raising an exception.
type CancellationCheck = Callable[[], None]
#: (row, token id, the value to add to that logit).
type BiasEntry = tuple[int, int, float]

#: The dynamic range of log-mel features, whose unit is 40 dB.
LOG_MEL_RANGE = 2.0


def ignore_cancellation() -> None:
    """The `CancellationCheck` of a forward pass that cannot be cancelled."""


@dataclass(frozen=True)
class EncodedPrompt[Cache]:
    """One clip, ready for its first decoder pass."""

    #: The tokens before the transcript.
    tokens: list[int]
    #: Holds the encoded audio and the first `cache.length` of `tokens`.
    cache: Cache
    #: (frames, width): the encoder output, without padding, for at least the last 1.2 s of the clip.
    audio_frames: Any


class RowSequence(Protocol):
    """A tensor of any library."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: slice, /) -> Any: ...


class SearchModel[Array: RowSequence, Cache](TranscriptTokenizer):
    """A recognizer's forward passes. An `Array` stays on the model's device, and the search only slices its rows.

    A `Cache` is immutable, and has a `length` and a `truncate(length)` method.
    """

    #: Encoder output frames per second of audio.
    frame_rate: ClassVar[float]
    #: Whether an adapter is attached or merged, so that the markers may be generated.
    is_adapted = False

    @property
    @abstractmethod
    def max_tokens(self) -> int:
        """The decoder's maximum sequence length."""

    @abstractmethod
    def encode_audio(
        self, clips: Sequence[Samples], check_cancellation: CancellationCheck = ignore_cancellation
    ) -> Sequence[Array]:
        """Return the (frames, width) encoder output of each clip."""

    @abstractmethod
    def init_cache(self, encoder_outputs: Sequence[Array]) -> list[Cache]:
        """Return one cache per (frames, width) encoder output. It holds the audio and no tokens."""

    @abstractmethod
    def forward_decoder(
        self,
        token_rows: Sequence[Sequence[int]],
        caches: Sequence[Cache],
        output_lengths: Sequence[int],
        check_cancellation: CancellationCheck = ignore_cancellation,
    ) -> tuple[Array, list[Cache]]:
        """Run the decoder on the next tokens of several sequences.

        Args:
            token_rows: The new tokens of each sequence.
            caches: The cache of each sequence.
            output_lengths: For each sequence, the number of final tokens whose hidden states are returned.
            check_cancellation: Called at least once.

        Returns:
            The hidden states, of shape (sum(output_lengths), width), and the extended caches.
        """

    @abstractmethod
    def gather_rows(self, arrays: Sequence[Array], indices: Sequence[int] | None = None) -> Array:
        """Return the rows `indices`, by default all, of the concatenation of `arrays`."""

    @abstractmethod
    def copy_to_host(self, array: Array) -> NDArray[np.float32]:
        """Return `array` as a NumPy array."""

    @abstractmethod
    def select_best_tokens(self, hidden: Array, biases: Sequence[BiasEntry]) -> list[tuple[int, float]]:
        """Return the most probable unsuppressed token after each row of `hidden`, with its probability."""

    @abstractmethod
    def compute_token_probabilities(self, hidden: Array, token_rows: Sequence[Sequence[int]]) -> list[list[float]]:
        """Return the probability of each of `token_rows[i]` after `hidden[i]`. The rows have equal lengths."""

    @abstractmethod
    def compute_selected_logits(self, hidden: Array, token_ids: Sequence[int]) -> Array:
        """Return the (tokens, len(token_ids)) logits of `token_ids` without computing the others."""

    def compute_alignment_scores(self, cache: Cache) -> NDArray[np.float32] | None:
        """Return the (heads, cache.length, frames) cross-attention logits of the heads that follow the audio's time.

        The default, None, means that the model gives no word times.
        """
        return None

    def enter_inference_mode(self) -> AbstractContextManager[Any]:
        """Return the context manager that the search runs in."""
        return nullcontext()

    def encode_prompts(
        self,
        clips: Sequence[Samples],
        contexts: Sequence[str],
        check_cancellation: CancellationCheck = ignore_cancellation,
    ) -> list[EncodedPrompt[Cache]]:
        """Encode each of `clips`, and build its prompt with the corresponding one of `contexts`."""
        outputs = self.encode_audio(clips, check_cancellation)
        return [
            EncodedPrompt(self.build_prompt(context, len(frames)), cache, frames[: self.count_audio_frames(len(clip))])
            for clip, context, frames, cache in zip(clips, contexts, outputs, self.init_cache(outputs), strict=True)
        ]

    def count_audio_frames(self, sample_count: int) -> int:
        """Return the number of encoder frames, at least 1, that cover `sample_count` samples without padding."""
        return max(1, math.ceil(sample_count * self.frame_rate / SAMPLE_RATE))

    def build_suppressed_token_mask(self, row_count: int) -> NDArray[np.float32]:
        """Return (row_count,): minus infinity for the tokens that no transcript contains, and zero for the others."""
        mask = np.zeros(row_count, np.float32)
        mask[list(self.vocabulary.get_added_tokens_decoder())] = -np.inf
        mask[self.vocabulary.get_vocab_size() :] = -np.inf
        mask[[self.stop_id, *(self.marker_ids if self.is_adapted else ())]] = 0
        return mask
