"""Rendering of a timeline to samples."""

import numpy as np

from causalturn.audio.augmentation import apply_acoustics, synthesize_matching_noise
from causalturn.audio.decoding import read_audio
from causalturn.core.samples import Samples, remove_dc_offset, seconds_to_samples
from causalturn.core.timeline import Span, Timeline

# A span may be all speech, so the noise floor is also estimated from this many seconds before it.
_NOISE_LOOKBACK_SECONDS = 1.5
_FADE_IN = np.linspace(0, 1, seconds_to_samples(0.005), dtype=np.float32)


def render_timeline(timeline: Timeline) -> Samples:
    """Return the augmented audio of `timeline`. No source audio after `timeline.duration` is read."""
    sample_count = seconds_to_samples(timeline.duration)
    mix = np.zeros(sample_count, np.float32)
    starts = [min(sample_count, seconds_to_samples(span.at)) for span in timeline.spans]
    # A span's region extends to the next span, and the first region starts at zero.
    for index, span in enumerate(timeline.spans):
        region_start = starts[index] if index else 0
        region_end = starts[index + 1] if index + 1 < len(starts) else sample_count
        clip, clip_with_lookback = _read_span(span, timeline.duration)
        is_cut = seconds_to_samples(span.at + span.duration) > sample_count
        weights = _compute_crossfade(len(clip), fade_in=span.at > 0, fade_out=not is_cut)[: region_end - starts[index]]
        if timeline.fill_gaps and len(weights) < region_end - region_start:
            mix[region_start:region_end] = span.gain * synthesize_matching_noise(
                clip_with_lookback, region_end - region_start, timeline.room.seed + index + 1
            )
        overlap = mix[starts[index] : starts[index] + len(weights)]
        overlap += weights * (span.gain * clip[: len(weights)] - overlap)
    return apply_acoustics(mix, timeline.room)


def _read_span(span: Span, cut: float) -> tuple[Samples, Samples]:
    """Return the span's samples, without and with the lookback. Nothing after the span or after `cut` is read."""
    lookback = min(span.offset, _NOISE_LOOKBACK_SECONDS)
    duration = min(span.duration, cut - span.at)
    if seconds_to_samples(duration) < 2:
        return np.zeros(0, np.float32), np.zeros(0, np.float32)
    samples = remove_dc_offset(read_audio(span.path, span.channel, span.offset - lookback, lookback + duration))
    return samples[seconds_to_samples(lookback) :], samples


def _compute_crossfade(sample_count: int, fade_in: bool, fade_out: bool) -> Samples:
    """Return a clip's crossfade weights. Without them, a click would reveal each splice to the model."""
    weights = np.ones(sample_count, np.float32)
    if sample_count > 2 * len(_FADE_IN):
        if fade_out:
            weights[-len(_FADE_IN) :] = _FADE_IN[::-1]
        if fade_in:
            weights[: len(_FADE_IN)] = _FADE_IN
    return weights
