"""Word times from a monotonic alignment of the decoder's cross-attention. This module does not import torch.

Attention locates each word, but assigns every pause to an adjacent word. The energy of the audio locates the pauses.
"""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from causalturn.core.samples import SAMPLE_RATE, Samples
from causalturn.inference.engine import TimedWord
from causalturn.labeling.markers import strip_markers
from causalturn.models.search_model import SearchModel
from causalturn.utils.softmax import compute_softmax

# Attention moves to a token this long before it is spoken.
_ATTENTION_LEAD_SECONDS = 0.08
# A shorter silence may be the closure of a stop consonant.
_MIN_PAUSE_SECONDS = 0.12
# A frame is silent below this fraction of the way from the noise level to the speech level, which are these percentiles
# of the frames' levels, and also if it is this many decibels below the speech level.
_SILENCE_FRACTION, _LEVEL_PERCENTILES, _MAX_SPEECH_RANGE_DB = 0.35, (10, 95), 30
# The weight of a silent frame in the search for a word's center.
_SILENT_FRAME_WEIGHT = 0.05


def build_timed_words(
    model: SearchModel[Any, Any],
    audio: Samples,
    tokens: Sequence[int],
    probabilities: Sequence[float],
    scores: NDArray[np.float32],
) -> tuple[TimedWord, ...]:
    """Return one element per whitespace-separated word of the transcript `tokens`.

    Args:
        model: The tokenizer and the frame rate.
        audio: The decoded clip.
        tokens: The transcript, with its final punctuation and markers.
        probabilities: Of each token before those.
        scores: (heads, rows, frames): attention logits. The last rows predict the tokens of `probabilities` and the
            token after them. Earlier rows belong to a previous turn at the start of the audio.
    """
    if not (words := strip_markers(model.detokenize(tokens)).split()):
        return ()
    token_bounds = _find_token_bounds(model, tokens[: len(probabilities)], len(words))
    is_silent = _find_silent_frames(audio, round(SAMPLE_RATE / model.frame_rate), scores.shape[2])
    attention = compute_softmax(scores[:, :, : len(is_silent)]).mean(axis=0)
    row_bounds = np.add(token_bounds, len(attention) - len(probabilities) - 1)
    frame_bounds = _align_rows(attention)[row_bounds]
    weights = np.where(is_silent, _SILENT_FRAME_WEIGHT, 1)
    centers = [
        start + _find_median_index(attention[first_row:end_row, start:end].sum(axis=0) * weights[start:end])
        for (first_row, end_row), (start, end) in zip(pairwise(row_bounds), pairwise(frame_bounds), strict=True)
    ]
    lead = round(_ATTENTION_LEAD_SECONDS * model.frame_rate)
    pauses = _find_pauses(is_silent, round(_MIN_PAUSE_SECONDS * model.frame_rate))
    spans = _exclude_pauses(np.where(frame_bounds, frame_bounds + lead, 0), centers, pauses)
    times = np.minimum(spans / model.frame_rate, len(audio) / SAMPLE_RATE).tolist()
    return tuple(
        TimedWord(word, start, end, round(fmean(probabilities[first:last] or probabilities[-1:]), 3), last - first)
        for word, (start, end), (first, last) in zip(words, times, pairwise(token_bounds), strict=True)
    )


def _find_token_bounds(model: SearchModel[Any, Any], tokens: Sequence[int], word_count: int) -> list[int]:
    """Return the index of each word's first token, followed by `len(tokens)`."""
    text, started_word_counts = "", []
    for token in tokens:
        text += strip_markers(model.vocabulary.decode([token], skip_special_tokens=False))
        started_word_counts.append(len(text.split()))
    return [0, *(bisect_right(started_word_counts, index) for index in range(1, word_count)), len(tokens)]


def _find_silent_frames(audio: Samples, frame_size: int, max_frame_count: int) -> NDArray[np.bool_]:
    """Return one value for each whole frame of `audio`, and at least one."""
    if not (frame_count := min(len(audio) // frame_size, max_frame_count)):
        return np.zeros(1, bool)
    levels = 10 * np.log10(audio[: frame_count * frame_size].reshape(frame_count, -1).var(axis=1) + 1e-10)
    noise, speech = np.percentile(levels, _LEVEL_PERCENTILES)
    return levels < max(noise + _SILENCE_FRACTION * (speech - noise), speech - _MAX_SPEECH_RANGE_DB)


def _align_rows(attention: NDArray[np.float32]) -> NDArray[np.int64]:
    """Divide the frames among the rows of `attention` in order, with the most attention. Return each first frame."""
    cumulative = np.pad(attention, ((0, 0), (1, 0))).cumsum(axis=1, dtype=np.float64)
    best_totals, gains_by_row = cumulative[0], []
    for row in cumulative[1:]:
        gains_by_row.append(best_totals - row)  # by the frame at which this row starts
        best_totals = np.maximum.accumulate(gains_by_row[-1]) + row
    starts = [attention.shape[1]]
    for gains in reversed(gains_by_row):
        starts.append(int(gains[: starts[-1] + 1].argmax()))
    return np.array([0, *starts[:0:-1]])


def _find_median_index(weights: NDArray[np.floating]) -> int:
    return int(np.searchsorted(weights.cumsum(), weights.sum() / 2))


def _find_pauses(is_silent: NDArray[np.bool_], min_length: int) -> list[tuple[int, int]]:
    """Return the (start, end) of each run of silent frames that has `min_length` or touches an end of the clip."""
    runs = np.flatnonzero(np.diff(is_silent, prepend=False, append=False)).reshape(-1, 2).tolist()
    return [(start, end) for start, end in runs if end - start >= min_length or start == 0 or end == len(is_silent)]


def _exclude_pauses(bounds: NDArray[np.int64], centers: list[int], pauses: list[tuple[int, int]]) -> NDArray[np.int64]:
    """Return each word's (start, end): its `bounds`, or the nearest pause between its center and its neighbor's."""
    ends, starts = bounds.copy(), bounds.copy()
    indices = [bisect_right(centers, (start + end) / 2) for start, end in pauses]
    for index, (_, end) in zip(indices, pauses, strict=True):
        starts[index] = end
    for index, (start, _) in zip(indices[::-1], pauses[::-1], strict=True):
        ends[index] = start
    edges = np.stack((starts[:-1], ends[1:]), axis=1)
    return np.maximum.accumulate(edges.ravel()).reshape(edges.shape)
