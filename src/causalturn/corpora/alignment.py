"""Forced alignment: word times for a known transcript, from a CTC model."""

import unicodedata
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoTokenizer, Wav2Vec2ForCTC

from causalturn.core.samples import SAMPLE_RATE, Samples
from causalturn.core.timeline import Word
from causalturn.utils.errors import InputError
from causalturn.utils.hub import resolve_model_directory, silence_transformers_logging

ALIGNMENT_MODEL = "facebook/wav2vec2-base-960h"
_HOP_SAMPLES = 320
_WINDOW_SAMPLES = 20 * SAMPLE_RATE
_OVERLAP_SAMPLES = SAMPLE_RATE
# CTC locates a word's letters, not its boundaries, so each word is extended over adjacent sound by at most this.
_MAX_LEADING_FRAMES, _MAX_TRAILING_FRAMES = 8, 15


@cache
def _load_model() -> tuple[Any, dict[str, int]]:
    silence_transformers_logging()
    directory = resolve_model_directory(ALIGNMENT_MODEL)
    model = Wav2Vec2ForCTC.from_pretrained(directory, use_safetensors=True)
    vocabulary = AutoTokenizer.from_pretrained(directory).get_vocab()
    return model.to("cuda" if torch.cuda.is_available() else "cpu"), vocabulary


def align_words(audio: Samples, tokens: Sequence[str]) -> list[Word]:
    """Return a timed word for each of `tokens`, or raise `InputError` if `audio` is too short for them."""
    model, vocabulary = _load_model()
    # Digits and other scripts have no label. They get a wildcard, which scores as the likeliest letter.
    wildcard = model.config.vocab_size
    labels, token_indices = [], []
    for index, token in enumerate(tokens):
        characters = filter(str.isalnum, unicodedata.normalize("NFKD", token.upper()))
        letters = [vocabulary.get(character, wildcard) for character in characters]
        labels += [*letters, vocabulary["|"]]
        token_indices += [index] * len(letters) + [-1]
    if len(labels) + np.count_nonzero(np.diff(labels) == 0) >= len(audio) // _HOP_SAMPLES - 1:
        raise InputError(f"its {len(tokens)} words do not fit in {len(audio) / SAMPLE_RATE:.2f} s")
    scores = _compute_log_probabilities(model, audio)
    letter_columns = [column for symbol, column in vocabulary.items() if len(symbol) == 1 and symbol.isalpha()]
    scores = np.column_stack([scores, scores[:, letter_columns].max(axis=1)])
    states = _find_viterbi_path(scores, labels, model.config.pad_token_id)
    token_by_frame = np.where(states % 2, np.array([*token_indices, -1])[states // 2], -1)
    token_frames = [np.flatnonzero(token_by_frame == index) for index in range(len(tokens))]
    bounds = _extend_bounds([[int(frames[0]), int(frames[-1]) + 1] for frames in token_frames], audio)
    return [
        Word(token, start * _HOP_SAMPLES / SAMPLE_RATE, end * _HOP_SAMPLES / SAMPLE_RATE)
        for token, (start, end) in zip(tokens, bounds, strict=True)
    ]


@torch.inference_mode()
def _compute_log_probabilities(model: Any, audio: Samples) -> NDArray[np.float32]:
    """Return shape (frames, vocabulary)."""
    normalized = torch.from_numpy((audio - audio.mean()) / (audio.std() + 1e-7)).to(model.device)
    window_logits = []
    for start in range(0, len(audio), _WINDOW_SAMPLES):
        overlap = min(start, _OVERLAP_SAMPLES)
        logits = model(normalized[None, start - overlap : start + _WINDOW_SAMPLES + _OVERLAP_SAMPLES]).logits[0]
        window_logits.append(logits[overlap // _HOP_SAMPLES :][: _WINDOW_SAMPLES // _HOP_SAMPLES])
    return torch.cat(window_logits).log_softmax(dim=1).cpu().numpy()


def _find_viterbi_path(scores: NDArray[np.float32], labels: list[int], blank: int) -> NDArray[np.int64]:
    """Return the state of each frame of `scores` (frames, symbols): 2i + 1 is label i, and even states are blanks."""
    symbols = np.full(2 * len(labels) + 1, blank)
    symbols[1::2] = labels
    can_skip = symbols[2:] != symbols[:-2]
    best = np.full(len(symbols), -np.inf)
    best[0] = 0
    transitions = np.full((3, len(symbols)), -np.inf)
    backpointers = np.empty((len(scores), len(symbols)), np.int8)
    for frame, frame_scores in enumerate(scores):
        transitions[0], transitions[1, 1:], transitions[2, 2:] = best, best[:-1], np.where(can_skip, best[:-2], -np.inf)
        backpointers[frame] = transitions.argmax(axis=0)
        best = transitions.max(axis=0) + frame_scores[symbols]
    # The last label is a word separator, and the audio may end before it.
    state = len(symbols) - 4 + int(best[-4:].argmax())
    states = np.empty(len(scores), np.int64)
    for frame in reversed(range(len(scores))):
        states[frame] = state
        state -= int(backpointers[frame, state])
    return states


def _extend_bounds(bounds: list[list[int]], audio: Samples) -> list[list[int]]:
    """Extend the [start, end) frames of each word over adjacent frames that are above the noise floor."""
    frames = audio[: len(audio) // _HOP_SAMPLES * _HOP_SAMPLES].reshape(-1, _HOP_SAMPLES)
    levels = 10 * np.log10(frames.var(axis=1) + 1e-10)
    floor, peak = np.percentile(levels, (5, 95))
    is_active = levels > max(peak - 28, min(floor + 8, peak - 12))
    for bound, next_start in zip(bounds, [*(start for start, _ in bounds[1:]), len(levels)], strict=True):
        max_end = min(next_start, bound[1] + _MAX_TRAILING_FRAMES)
        while bound[1] < max_end and is_active[bound[1]]:
            bound[1] += 1
    for bound, previous_end in zip(bounds, [0, *(end for _, end in bounds[:-1])], strict=True):
        min_start = max(previous_end, bound[0] - _MAX_LEADING_FRAMES)
        while bound[0] > min_start and is_active[bound[0] - 1]:
            bound[0] -= 1
    return bounds
