"""The GPU engine for Qwen3-ASR."""

import threading
from collections.abc import Sequence

import torch

from causalturn.core.samples import SAMPLE_RATE
from causalturn.inference.engine import DecodeRequest, Hypothesis
from causalturn.inference.greedy_search import decode_greedy, get_token_budget
from causalturn.inference.static_decoder import MAX_SEQUENCE_LENGTH, StaticDecoder
from causalturn.inference.torch_engine import TorchEngine
from causalturn.models.qwen3_asr import Qwen3ASR
from causalturn.models.qwen3_fused import FusedDecoder, FusedEncoder
from causalturn.utils.batching import batch_by_duration
from causalturn.utils.errors import InputError

# The key-value cache holds this many tokens (7.5 GB for the 0.6B model), if they fit in this fraction of free memory.
_MAX_CAPACITY, _MEMORY_FRACTION = 65_536, 0.25
# Covers the markers of a previous turn, the branches of `p_end`, and the padding of a short clip.
_EXTRA_SLOTS = 32


class StaticEngine(TorchEngine):
    """Implements `Engine` with `StaticDecoder`. Cancellation is checked before each graph replay.

    Args:
        backbone: The model. Its adapter must be merged, unless `decoder` has merged weights.
        model_id: See `Engine.model_id`.
        encoder: By default, created from `backbone`.
        decoder: By default, created from `backbone`, and compiled on CUDA.
        capacity: The number of tokens in the key-value cache. By default, it depends on the free GPU memory.
    """

    def __init__(
        self,
        backbone: Qwen3ASR,
        model_id: str | None = None,
        encoder: FusedEncoder | None = None,
        decoder: FusedDecoder | None = None,
        capacity: int | None = None,
    ):
        super().__init__(backbone, model_id)
        decoder = decoder or FusedDecoder(backbone, use_compiler=backbone.device.type == "cuda")
        capacity = capacity or _select_capacity(backbone, decoder)
        self._decoder = StaticDecoder(backbone, encoder or FusedEncoder(backbone), decoder, capacity)
        self._max_request_slots = min(capacity, MAX_SEQUENCE_LENGTH)

    def decode(
        self, requests: Sequence[DecodeRequest], cancellation: threading.Event | None = None
    ) -> list[Hypothesis]:
        pool, hypotheses = self._decoder.pool, []
        sized_requests = [(request, self._count_slots(request)) for request in requests]
        with self._lock:
            for batch in batch_by_duration(sized_requests, lambda pair: pair[1], pool.capacity):
                pool.start_batch(sum(slot_count for _, slot_count in batch))
                hypotheses += decode_greedy(
                    self.backbone,
                    [request for request, _ in batch],
                    decoder=self._decoder,
                    create_bias=self.create_bias,
                    cancellation=cancellation,
                )
        return hypotheses

    def warm_up(self) -> None:
        """Compile the layers and capture every graph, which otherwise happens on first use."""
        with self._lock, torch.inference_mode():
            self._decoder.capture_graphs()

    def clear_prefix_cache(self) -> None:
        """Discard the cached keys and values. Call this after changing the weights."""
        with self._lock:
            self._decoder.pool.clear()

    def _count_slots(self, request: DecodeRequest) -> int:
        """Return an upper bound on the slots that decoding `request` allocates."""
        prompt = self.backbone.build_prompt(request.context, self.backbone.count_audio_frames(len(request.audio)))
        slot_count = len(prompt) + len(request.previous_turn_tokens) + get_token_budget(request) + _EXTRA_SLOTS
        if slot_count > self._max_request_slots:
            raise InputError(
                f"{len(request.audio) / SAMPLE_RATE:.0f} s of audio with its context and token budget needs "
                f"{slot_count} positions, and the limit is {self._max_request_slots}: use a shorter segment or context"
            )
        return slot_count


def _select_capacity(backbone: Qwen3ASR, decoder: FusedDecoder) -> int:
    if backbone.device.type != "cuda":
        return MAX_SEQUENCE_LENGTH
    slot_bytes = len(decoder.layers) * 2 * decoder.key_head_count * decoder.head_size * backbone.dtype.itemsize
    free_bytes, _ = torch.cuda.mem_get_info(backbone.device)
    return max(MAX_SEQUENCE_LENGTH, min(_MAX_CAPACITY, int(_MEMORY_FRACTION * free_bytes / slot_bytes)))
