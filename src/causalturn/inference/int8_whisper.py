"""Whisper in int8 on ONNX Runtime. This module imports neither torch nor Transformers.

A graph runs one sequence at a time, except for the output head, whose rows are independent. A result therefore does
not depend on the batch. No method keeps state, so any number of threads can decode at once.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, Self

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from pydantic import BaseModel
from tokenizers import Tokenizer

from causalturn.core.samples import FloatArray, Samples
from causalturn.models.search_model import BiasEntry, CancellationCheck, SearchModel, ignore_cancellation
from causalturn.models.whisper_inputs import (
    FRAME_RATE,
    LogMelExtractor,
    WhisperTokenizer,
    append_padding,
    build_attention_bias,
    compress_padding,
    get_window_indices,
)
from causalturn.utils.softmax import compute_softmax


class Int8WhisperConfig(BaseModel):
    """The constants that `Int8Whisper` needs besides its graphs and arrays."""

    encoder_stage_count: int
    head_count: int
    #: The number of encoder frames in 30 s.
    window_length: int
    is_multilingual: bool
    #: (layer, head) pairs.
    alignment_heads: list[tuple[int, int]]


@dataclass(frozen=True, eq=False)
class Int8Cache:
    """The decoder state of one sequence."""

    #: The decoder graph's inputs that depend on the audio, by name.
    audio: Mapping[str, FloatArray]
    #: The self-attention keys and values of each layer in turn, each of shape (at least `length`, heads, head size).
    key_values: Sequence[FloatArray]
    #: (at least `length`, alignment heads, head size): the cross-attention queries.
    alignment_queries: FloatArray
    length: int = 0

    def truncate(self, length: int) -> Self:
        return replace(self, length=length)


class Int8Whisper(SearchModel[FloatArray, Int8Cache], WhisperTokenizer):
    """A Whisper model with its adapter merged.

    Args:
        arrays: The content of a file from `int8_builder.build_int8_whisper`.
        language: The ISO 639-1 code of the language that prompts request.
    """

    frame_rate = FRAME_RATE
    is_adapted = True

    def __init__(self, arrays: Mapping[str, NDArray[Any]], language: str):
        self._config = config = Int8WhisperConfig.model_validate_json(arrays["config"].tobytes())
        super().__init__(Tokenizer.from_buffer(arrays["tokenizer"].tobytes()), language)
        self._extractor = LogMelExtractor(arrays["mel_filters"])
        self._embeddings, self._positions = arrays["embeddings"], arrays["positions"]
        self._suppressed_token_mask = self.build_suppressed_token_mask(len(self._embeddings))
        self._alignment_indices = [layer * config.head_count + head for layer, head in config.alignment_heads]
        self.thread_count = thread_count = _get_thread_count()
        stage_names = [f"encoder_{index}" for index in range(config.encoder_stage_count)]
        self._encoder_stages = [_create_session(arrays[name], thread_count) for name in stage_names]
        self._cross_projection = _create_session(arrays["cross_projection"], thread_count)
        self._output_head = _create_session(arrays["output_head"], thread_count)
        # Its operators take less time than waking another thread.
        self._decoder = _create_session(arrays["decoder"], 1)

    @property
    def is_multilingual(self) -> bool:
        return self._config.is_multilingual

    @property
    def max_tokens(self) -> int:
        return len(self._positions)

    def encode_audio(
        self, clips: Sequence[Samples], check_cancellation: CancellationCheck = ignore_cancellation
    ) -> list[FloatArray]:
        return [self._encode_clip(clip, check_cancellation) for clip in clips]

    def _encode_clip(self, clip: Samples, check_cancellation: CancellationCheck) -> FloatArray:
        features = append_padding(self._extractor.compute_log_mel(clip))
        first_windows, second_windows = (get_window_indices([len(features)], stride)[0] for stride in (1, 2))
        layout = compress_padding(0, len(second_windows), self._config.window_length)
        bias = build_attention_bias(layout.shape[1], self._config.window_length)
        inputs = {"log_mel": features, "windows_0": first_windows, "windows_1": second_windows, "layout": layout}
        for stage in self._encoder_stages:
            check_cancellation()
            inputs = {"hidden": stage.run(None, inputs | {"audio_bias": bias})[0]}
        return inputs["hidden"]

    def init_cache(self, encoder_outputs: Sequence[FloatArray]) -> list[Int8Cache]:
        config, caches = self._config, []
        for frames in encoder_outputs:
            projections = self._cross_projection.run(None, {"hidden": frames})
            audio = {f"cross_{index}": projection for index, projection in enumerate(projections)}
            audio["audio_bias"] = build_attention_bias(len(frames), config.window_length)
            empty = np.empty((0, config.head_count, frames.shape[1] // config.head_count), np.float32)
            empty_queries = empty.reshape(0, len(config.alignment_heads), empty.shape[2])
            caches.append(Int8Cache(audio, [empty] * len(projections), empty_queries))
        return caches

    def forward_decoder(
        self,
        token_rows: Sequence[Sequence[int]],
        caches: Sequence[Int8Cache],
        output_lengths: Sequence[int],
        check_cancellation: CancellationCheck = ignore_cancellation,
    ) -> tuple[FloatArray, list[Int8Cache]]:
        results = []
        for cache, pairs in groupby(zip(caches, token_rows, strict=True), key=lambda pair: pair[0]):
            check_cancellation()
            results += self._run_branches(cache, [tokens for _, tokens in pairs])
        outputs = [hidden[len(hidden) - length :] for (hidden, _), length in zip(results, output_lengths, strict=True)]
        return np.concatenate(outputs), [cache for _, cache in results]

    def _run_branches(self, cache: Int8Cache, branches: list[Sequence[int]]) -> list[tuple[FloatArray, Int8Cache]]:
        """Run alternative continuations of one sequence in one pass. Return each one's hidden states and cache."""
        past_length, lengths = cache.length, [len(tokens) for tokens in branches]
        offsets = np.concatenate([np.arange(length) for length in lengths])
        indices = np.arange(len(offsets))
        mask = np.zeros((len(indices), past_length + len(indices)), np.float32)
        mask[:, past_length:][(indices > indices[:, None]) | (indices < (indices - offsets)[:, None])] = -np.inf
        embedded = self._embeddings[np.concatenate(branches)] + self._positions[past_length + offsets]
        inputs = {f"past_{index}": array[:past_length] for index, array in enumerate(cache.key_values)}
        hidden, queries, *key_values = self._decoder.run(
            None, {"embedded": embedded, "mask": mask, **inputs, **cache.audio}
        )
        queries = np.concatenate((cache.alignment_queries[:past_length], queries[:, self._alignment_indices]))
        results = []
        for start, length in zip(indices[offsets == 0], lengths, strict=True):
            rows = np.r_[:past_length, past_length + start : past_length + start + length] if start else slice(None)
            new_cache = Int8Cache(
                cache.audio, [array[rows] for array in key_values], queries[rows], past_length + length
            )
            results.append((hidden[start : start + length], new_cache))
        return results

    def gather_rows(self, arrays: Sequence[FloatArray], indices: Sequence[int] | None = None) -> FloatArray:
        rows = np.concatenate(arrays)
        return rows if indices is None else rows[list(indices)]

    def copy_to_host(self, array: FloatArray) -> FloatArray:
        return array

    def _compute_logits(self, hidden: FloatArray) -> FloatArray:
        return self._output_head.run(None, {"hidden": hidden})[0]

    def select_best_tokens(self, hidden: FloatArray, biases: Sequence[BiasEntry]) -> list[tuple[int, float]]:
        logits, choices = self._compute_logits(hidden), []
        for row_index, token, value in biases:
            logits[row_index, token] += value
        for row in logits:
            row += self._suppressed_token_mask
            token = int(row.argmax())
            row -= row[token]
            choices.append((token, 1 / float(np.exp(row, out=row).sum())))
        return choices

    def compute_token_probabilities(self, hidden: FloatArray, token_rows: Sequence[Sequence[int]]) -> list[list[float]]:
        rows = zip(self._compute_logits(hidden), token_rows, strict=True)
        return [compute_softmax(logits)[list(tokens)].tolist() for logits, tokens in rows]

    def compute_selected_logits(self, hidden: FloatArray, token_ids: Sequence[int]) -> FloatArray:
        return (hidden[:, None] * self._embeddings[list(token_ids)]).sum(axis=2)

    def compute_alignment_scores(self, cache: Int8Cache) -> FloatArray:
        keys = np.stack([cache.audio[f"cross_{2 * layer}"][head] for layer, head in self._config.alignment_heads])
        queries = cache.alignment_queries[: cache.length]
        return np.einsum("qhd,hdf->hqf", queries * queries.shape[2] ** -0.5, keys)


def _get_thread_count() -> int:
    """Return the first number in OMP_NUM_THREADS, or else the number of usable cores."""
    text = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return (int(text) if text.isdecimal() else 0) or os.process_cpu_count() or 1


def _create_session(graph: NDArray[np.uint8], thread_count: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # The graphs are already fused. Shapes vary, and an arena for each graph would keep its largest run's memory.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    return onnxruntime.InferenceSession(graph.tobytes(), options, ["CPUExecutionProvider"])
