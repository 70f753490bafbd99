"""Qwen3-ASR's log-mel features for many clips at once, on the model's device."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from causalturn.core.samples import Samples, remove_dc_offset
from causalturn.models.device import to_device
from causalturn.models.qwen3_asr import Qwen3ASR
from causalturn.models.search_model import LOG_MEL_RANGE

_MIN_POWER = 1e-10


@dataclass(frozen=True)
class LogMelBatch:
    #: (chunks, chunk length, bins). Each clip starts a new chunk, and frames past its end are zero.
    chunks: Tensor
    #: For each clip: the index of its first chunk, its frame count, and its samples with the STFT's padding.
    chunk_starts: list[int]
    lengths: list[int]
    waveforms: list[Samples]
    #: (clips,): the value at which each clip's features are clamped.
    floors: Tensor


class BatchedLogMel:
    """Equals `backbone.compute_log_mel` on each clip. The feature extractor's own batching changes the last frames."""

    def __init__(self, backbone: Qwen3ASR):
        extractor = backbone.processor.feature_extractor
        self._backbone = backbone
        self._window_length: int = extractor.n_fft
        self._hop_length: int = extractor.hop_length
        self._min_sample_count: int = extractor.min_length
        # The DFT is a matrix product because cuFFT would create a plan for every batch size.
        basis = torch.fft.rfft(torch.diag(torch.hann_window(extractor.n_fft, dtype=torch.float64)))
        self._basis = torch.view_as_real(basis).flatten(1).float().to(backbone.device)
        filters = torch.from_numpy(extractor.mel_filters).float()
        self._filters = filters.repeat_interleave(2, dim=0).to(backbone.device)  # for real and imaginary parts
        self._frame_offsets = torch.arange(backbone.chunk_length, device=backbone.device)[:, None]

    def get_sample_range(self, start_frame: int, end_frame: int) -> slice:
        """Return the part of a `LogMelBatch.waveforms` element that the frames in [start_frame, end_frame) read."""
        return slice(start_frame * self._hop_length, (end_frame - 1) * self._hop_length + self._window_length)

    def compute_features(self, clips: Sequence[Samples]) -> LogMelBatch:
        """Compute the features of `clips` in the backbone's dtype, without synchronizing with the device."""
        backbone, margin = self._backbone, self._window_length // 2
        chunk_samples = backbone.chunk_length * self._hop_length
        sample_counts = np.maximum([len(clip) for clip in clips], self._min_sample_count)
        chunk_counts = -(-(sample_counts + 2 * margin) // chunk_samples)
        *chunk_starts, chunk_count = np.cumsum([0, *chunk_counts]).tolist()
        buffer = torch.empty(chunk_count * chunk_samples + 2 * margin, pin_memory=backbone.device.type == "cuda")
        samples, waveforms = buffer.numpy(), []
        for clip, start, sample_count in zip(clips, chunk_starts, sample_counts, strict=True):
            waveform = samples[start * chunk_samples :][: sample_count + 2 * margin]
            waveform[margin : margin + len(clip)] = remove_dc_offset(clip)
            waveform[margin + len(clip) : -margin] = 0
            waveform[:margin] = waveform[2 * margin : margin : -1]
            waveform[-margin:] = waveform[-margin - 2 : -2 * margin - 2 : -1]
            waveforms.append(waveform)
        frames = buffer.to(backbone.device, non_blocking=True).unfold(0, self._window_length, self._hop_length)
        power = (frames[: chunk_count * backbone.chunk_length] @ self._basis).square_() @ self._filters
        features = power.clamp_(min=_MIN_POWER).log10_().div_(4).add_(1).unflatten(0, (chunk_count, -1))

        lengths = sample_counts // self._hop_length
        clip_indices = np.arange(len(clips)).repeat(chunk_counts)
        frame_offsets = (np.arange(chunk_count) - np.repeat(chunk_starts, chunk_counts)) * backbone.chunk_length
        chunk_clips, valid_counts = to_device(
            np.array((clip_indices, lengths[clip_indices] - frame_offsets)), backbone.device
        )
        # Frames past the end of a clip read uninitialized memory.
        is_padding = self._frame_offsets >= valid_counts[:, None, None]
        chunk_maxima = features.masked_fill_(is_padding, -torch.inf).amax(dim=(1, 2))
        maxima = features.new_full((len(clips),), -torch.inf).scatter_reduce_(0, chunk_clips, chunk_maxima, "amax")
        floors = maxima - LOG_MEL_RANGE
        features = features.clamp_(min=floors[chunk_clips][:, None, None]).masked_fill_(is_padding, 0)
        return LogMelBatch(
            features.to(backbone.dtype), chunk_starts, lengths.tolist(), waveforms, floors.to(backbone.dtype)
        )
