"""Streaming greedy search for any cache-aware RNN-T. A subclass supplies the features and the three networks."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from causalturn.core.samples import Samples

#: The number of mel frames per encoder frame.
SUBSAMPLING_FACTOR = 8
_ENCODER_FRAME_MS = 80
_HOP_SAMPLES = 160
# The window of a mel frame extends this many hops to either side of its center.
_WINDOW_RADIUS_HOPS = 2
_MAX_FRAMES_PER_FORWARD = 256


@dataclass(frozen=True)
class TransducerState:
    """The state of one stream. It is never mutated, so keeping a reference takes a snapshot."""

    #: The audio that is not yet encoded, preceded by the left context of the next mel frame.
    pending_audio: Samples = field(default_factory=lambda: np.zeros(_WINDOW_RADIUS_HOPS * _HOP_SAMPLES, np.float32))
    #: The attention and convolution caches, in the library's format. None before the first chunk.
    caches: Any = None
    #: The predictor's output and LSTM state after the last token.
    predictor: tuple[Tensor, Any] | None = None
    last_token: int | None = None
    token_count: int = 0

    @property
    def size(self) -> int:
        """The total size of the state's tensors, in bytes."""
        return _count_bytes(self)


def _count_bytes(value: Any) -> int:
    if isinstance(value, Tensor | np.ndarray):
        return value.nbytes
    if isinstance(value, dict):
        return _count_bytes(list(value.values()))
    if isinstance(value, list | tuple):
        return sum(map(_count_bytes, value))
    return _count_bytes(vars(value)) if hasattr(value, "__dict__") and not isinstance(value, type) else 0


class Transducer(ABC):
    """A streaming RNN-T whose chunks last `look_ahead_ms`, a multiple of 80."""

    blank_id: int
    max_tokens_per_frame: int

    def __init__(self, look_ahead_ms: int):
        #: The number of encoder frames per chunk. Each frame attends to the rest of its chunk.
        self.chunk_frames = look_ahead_ms // _ENCODER_FRAME_MS

    @abstractmethod
    def compute_mel(self, audio: Samples) -> Tensor:
        """Return log-mel features of shape (mel frames, bins). Frame i is centered on sample 160 * i."""

    @abstractmethod
    def forward_encoder(self, mel: Tensor, caches: Any) -> tuple[Tensor, Any]:
        """Encode whole chunks of `mel` (mel frames, bins) to (frames, width), and return new caches.

        `caches` is None for the first chunk, and is not mutated.
        """

    @abstractmethod
    def forward_predictor(self, token: int | None, lstm_state: Any) -> tuple[Tensor, Any]:
        """Return the predictor's (width,) output after `token`, which is None at the start, and the new LSTM state."""

    @abstractmethod
    def forward_joint(self, encoded: Tensor, predicted: Tensor) -> Tensor:
        """Combine `encoded` (frames, width) and `predicted` (width,) into logits of shape (frames, vocabulary)."""

    @abstractmethod
    def text(self, tokens: Sequence[int]) -> str:
        """Detokenize `tokens`."""

    @torch.inference_mode()
    def hear(self, state: TransducerState, audio: Samples) -> tuple[TransducerState, list[int]]:
        """Decode every chunk that `audio` completes, and return the new state and the new tokens.

        The result does not depend on how a stream is divided among calls.
        """
        state, tokens = replace(state, pending_audio=np.concatenate((state.pending_audio, audio))), list[int]()
        max_chunks = max(1, _MAX_FRAMES_PER_FORWARD // self.chunk_frames)
        while (chunk_count := min(self._count_pending_chunks(state), max_chunks)) > 0:
            mel_count = self._count_mel_frames(state, chunk_count)
            mel = self.compute_mel(state.pending_audio[: _count_required_samples(mel_count)])
            encoded, caches = self.forward_encoder(mel[_WINDOW_RADIUS_HOPS:][:mel_count], state.caches)
            state = replace(state, pending_audio=state.pending_audio[mel_count * _HOP_SAMPLES :], caches=caches)
            state, new_tokens = self.decode_greedy(state, encoded)
            tokens += new_tokens
        return replace(state, pending_audio=state.pending_audio.copy()), tokens

    def flush(self, state: TransducerState) -> tuple[TransducerState, list[int]]:
        """Pad the pending chunk of `state` with zeros, and decode it."""
        padding_count = _count_required_samples(self._count_mel_frames(state, 1)) - len(state.pending_audio)
        return self.hear(state, np.zeros(padding_count, np.float32))

    def _count_mel_frames(self, state: TransducerState, chunk_count: int) -> int:
        """A stream's first encoder frame takes one mel frame. With a carried state, that chunk size drops a frame."""
        return chunk_count * self.chunk_frames * SUBSAMPLING_FACTOR - (SUBSAMPLING_FACTOR - 1) * (state.caches is None)

    def _count_pending_chunks(self, state: TransducerState) -> int:
        available_samples = len(state.pending_audio) - _count_required_samples(self._count_mel_frames(state, 0))
        return available_samples // (self.chunk_frames * SUBSAMPLING_FACTOR * _HOP_SAMPLES)

    def decode_greedy(self, state: TransducerState, encoded: Tensor) -> tuple[TransducerState, list[int]]:
        """Run greedy search from `state` over `encoded` (frames, width), and return the new state and tokens."""
        predicted, lstm_state = state.predictor or self.forward_predictor(None, None)
        tokens: list[int] = []
        frame_index = tokens_in_frame = 0
        while frame_index < len(encoded):
            # The predictor's output is constant until a token is emitted, so all remaining frames are one batch.
            best_ids = self.forward_joint(encoded[frame_index:], predicted).argmax(dim=1).tolist()
            blank_count = next((index for index, token in enumerate(best_ids) if token != self.blank_id), None)
            if blank_count is None:
                break
            tokens.append(best_ids[blank_count])
            predicted, lstm_state = self.forward_predictor(tokens[-1], lstm_state)
            frame_index, tokens_in_frame = frame_index + blank_count, 1 if blank_count else tokens_in_frame + 1
            if tokens_in_frame == self.max_tokens_per_frame:
                frame_index, tokens_in_frame = frame_index + 1, 0
        last_token, token_count = tokens[-1] if tokens else state.last_token, state.token_count + len(tokens)
        return replace(state, predictor=(predicted, lstm_state), last_token=last_token, token_count=token_count), tokens


def _count_required_samples(mel_count: int) -> int:
    return (mel_count - 1 + 2 * _WINDOW_RADIUS_HOPS) * _HOP_SAMPLES
