"""A generated corpus with the durations and word rate of read speech, for benchmarks that have no download."""

import json
from pathlib import Path

import numpy as np
import soundfile

from causalturn.core.samples import SAMPLE_RATE, seconds_to_samples

WORDS = (  # noqa: SIM905
    "account address agent balance billing booking card change check city confirm credit date deliver doctor email "
    "evening flight friday help hotel invoice late lost meeting monday morning move number office order parcel payment "
    "phone price refund repair report room service station street ticket today train transfer week window"
).split()
_SPEAKER_COUNT = 20
_MIN_WORD_COUNT, _MAX_WORD_COUNT = 3, 25
_MARGIN_SECONDS = 0.4


def write_generated_corpus(directory: Path, recording_count: int, seed: int = 0) -> Path:
    """Write FLAC recordings in which each word is a harmonic tone, and return the path of their JSONL manifest."""
    directory.mkdir(parents=True, exist_ok=True)
    rng, lines = np.random.default_rng(seed), []
    for index in range(recording_count):
        word_ids = rng.integers(len(WORDS), size=rng.integers(_MIN_WORD_COUNT, _MAX_WORD_COUNT + 1)).tolist()
        boundaries = np.round(_MARGIN_SECONDS + np.cumsum([0, *rng.uniform(0.25, 0.45, len(word_ids))]), 2).tolist()
        audio = rng.normal(0, 5e-4, seconds_to_samples(boundaries[-1] + _MARGIN_SECONDS))
        words = []
        for word_id, start, end in zip(word_ids, boundaries, boundaries[1:], strict=False):
            segment = audio[seconds_to_samples(start) : seconds_to_samples(end)]
            phase = 2 * np.pi * (120 + 12 * word_id) * np.arange(len(segment)) / SAMPLE_RATE
            segment += 0.1 * np.hanning(len(segment)) ** 0.25 * (np.sin(phase) + 0.5 * np.sin(3 * phase))
            words.append({"word": WORDS[word_id], "start": start, "end": end})
        soundfile.write(directory / f"{index}.flac", audio, SAMPLE_RATE)
        row = {
            "audio_filepath": f"{index}.flac",
            "speaker": f"speaker-{index % _SPEAKER_COUNT}",
            "text": " ".join(WORDS[word_id] for word_id in word_ids),
            "words": words,
        }
        lines.append(json.dumps(row) + "\n")
    manifest_path = directory / "train.jsonl"
    manifest_path.write_text("".join(lines))
    return manifest_path
