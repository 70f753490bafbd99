"""Whisper's prompts, features and compressed padding, for every engine. This module does not import torch.

Whisper was trained on 30 s windows and depends on their padding. Padding frames differ only in position, so 40 of them
replace all, each with an attention bias for the number of frames that it represents. That preserves the accuracy of
whisper-base without training, and costs as much as 0.8 s of audio.
"""

import math
import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from causalturn.core.language import ENGLISH
from causalturn.core.samples import SAMPLE_RATE, Samples, remove_dc_offset
from causalturn.models.search_model import LOG_MEL_RANGE, LogMel
from causalturn.models.tokenization import TranscriptTokenizer

#: Encoder output frames per second of audio.
FRAME_RATE = 50
#: The length of the input that Whisper was trained on.
WINDOW_SAMPLES = 30 * SAMPLE_RATE

_FFT_SIZE, _HOP_LENGTH = 400, 160
_HANN_WINDOW = np.hanning(_FFT_SIZE + 1)[:-1].astype(np.float32)
# Compressed padding keeps the frames adjacent to the audio, and samples the rest of the window uniformly.
_ADJACENT_PADDING_FRAMES, _SAMPLED_PADDING_FRAMES = 8, 32
# Padding is this far below the log-mel floor, so that it differs from digital silence.
_PADDING_OFFSET = 0.25
_LANGUAGE_TOKEN = re.compile(r"<\|([a-z]{2,3})\|>")


class WhisperTokenizer(TranscriptTokenizer):
    stop_token = "<|endoftext|>"
    max_context_tokens = 224
    text_prefix = " "

    @property
    def is_multilingual(self) -> bool:
        """Whether a prompt names the language and the task."""
        return True

    def list_languages(self) -> list[str]:
        if not self.is_multilingual:
            return [ENGLISH]
        tokens = self.vocabulary.get_added_tokens_decoder().values()
        return [match[1] for token in tokens if (match := _LANGUAGE_TOKEN.fullmatch(token.content))]

    def build_prompt(self, context: str, frame_count: int) -> list[int]:
        context_start, *task_tokens = self._control_tokens
        return [context_start, *self.tokenize_context(context), *task_tokens] if context else task_tokens

    @cached_property
    def _control_tokens(self) -> list[int]:
        task = [self.language, "transcribe"] if self.is_multilingual else []
        names = ["startofprev", "startoftranscript", *task, "notimestamps"]
        return [self.get_token_id(f"<|{name}|>") for name in names]


class LogMelExtractor:
    """Whisper's features, from `mel_filters` of shape (FFT bins, mel bins).

    Each filter covers a few adjacent FFT bins, so no matrix product, and thus no BLAS thread pool, is needed.
    """

    def __init__(self, mel_filters: NDArray[np.floating]):
        is_covered = mel_filters.T > 0
        width = is_covered.sum(axis=1).max()
        starts = np.minimum(is_covered.argmax(axis=1), len(mel_filters) - width)
        self._bins = starts[:, None] + np.arange(width)
        self._weights = np.take_along_axis(mel_filters.T, self._bins, axis=1).astype(np.float32)

    def compute_log_mel(self, clip: Samples, min_sample_count: int = 0) -> LogMel:
        """Return the features of the first 30 s of `clip`, after padding it with zeros to `min_sample_count`."""
        padding = max(0, max(min_sample_count, _FFT_SIZE) - len(clip))
        samples = np.pad(remove_dc_offset(clip), (0, padding))[:WINDOW_SAMPLES].astype(np.float32, copy=False)
        frames = sliding_window_view(np.pad(samples, _FFT_SIZE // 2, "reflect"), _FFT_SIZE)[::_HOP_LENGTH][:-1]
        spectrum = np.fft.rfft(frames * _HANN_WINDOW)
        power = np.ascontiguousarray((spectrum.real**2 + spectrum.imag**2).T)
        mel_power = np.einsum("mbt,mb->mt", power[self._bins], self._weights)
        features = np.log10(np.maximum(mel_power, 1e-10)) / 4 + 1
        return np.maximum(features, features.max() - LOG_MEL_RANGE).T


def append_padding(features: LogMel) -> LogMel:
    """Append the padding frames that are adjacent to the audio."""
    padding = ((0, 2 * _ADJACENT_PADDING_FRAMES + 2), (0, 0))
    return np.pad(features, padding, constant_values=features.max() - LOG_MEL_RANGE - _PADDING_OFFSET)


def get_window_indices(lengths: Sequence[int], stride: int) -> tuple[np.ndarray, list[int]]:
    """Return the (outputs, 3) input indices of a convolution over concatenated clips, and each clip's output length.

    A position outside a clip has the index `sum(lengths)`, where the caller appends a zero frame.
    """
    windows, start, total_length = [], 0, sum(lengths)
    for length in lengths:
        indices = np.arange(0, length, stride)[:, None] + (-1, 0, 1)
        windows.append(np.where((indices < 0) | (indices == length), total_length, start + indices))
        start += length
    return np.concatenate(windows), list(map(len, windows))


def compress_padding(start: int, length: int, window_length: int) -> np.ndarray:
    """Return (2, frames): the index of the convolved frame, and the position, of each encoder frame of one clip."""
    adjacent = np.arange(length - 1)  # the last frame includes the convolutions' zero padding
    count = _SAMPLED_PADDING_FRAMES
    sampled = len(adjacent) + (2 * np.arange(count) + 1) * (window_length - len(adjacent)) // (2 * count)
    return np.stack((start + np.pad(adjacent, (0, count), "edge"), np.concatenate((adjacent, sampled))))


def build_attention_bias(frame_count: int, window_length: int) -> NDArray[np.float32]:
    """Return (frame_count,): the log of the number of window frames that each encoder frame represents."""
    count = _SAMPLED_PADDING_FRAMES
    bias = np.zeros(frame_count, np.float32)
    bias[-count:] = math.log((window_length - frame_count + count) / count)
    return bias
