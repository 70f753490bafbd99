"""No sample of an example depends on source audio after its cut."""

import json
import math
from dataclasses import replace
from string import ascii_lowercase

import numpy as np
import pytest
import soundfile
import yaml

from causalturn.core.samples import SAMPLE_RATE, resample
from causalturn.data.pool import read_pool
from data_synth.schemas.registry import _SCHEMAS
from tests.support.tones import write_corpus, write_digits, write_recording, write_rows

EXAMPLES_PER_SCHEMA = 3


def write_spellings(directory):
    rows = []
    for speaker in "ab":
        row = write_recording(directory, f"spelling-{speaker}", "0.3 " + "red 0.1 " * 6, seed=ord(speaker))
        words = [word | {"word": letter} for word, letter in zip(row["words"], ascii_lowercase[1:], strict=False)]
        rows.append(row | {"words": words, "text": " ".join(word["word"] for word in words), "speaker": speaker})
    return write_rows(directory / "spellings.jsonl", rows)


@pytest.fixture(scope="module")
def examples(tmp_path_factory, cli):
    """Examples of every schema. Half of the source files are at 8 kHz."""
    directory = write_corpus(tmp_path_factory.mktemp("rendering"))
    for manifest in (directory / "train.jsonl", directory / "dev.jsonl"):
        rows = map(json.loads, manifest.read_text().splitlines())
        write_rows(manifest, [row | {"hotwords": ["green", "teal"]} for row in rows])
    dictation_sources = [
        {"kind": "words", "path": str(write_digits(directory / "digits.jsonl", "a", "b")), "dictation": True},
        {"path": str(write_spellings(directory)), "dictation": True},
    ]
    for path in sorted(directory.glob("*.wav"))[::2]:
        soundfile.write(path, resample(soundfile.read(path)[0], SAMPLE_RATE, 8000), 8000)
    pool = {
        "sources": [
            {"path": "train.jsonl", "one_turn": True},
            *(source | {"speakers": ["a"]} for source in dictation_sources),
        ],
        "holdout_sources": [
            {"path": "dev.jsonl", "one_turn": True},
            *(source | {"speakers": ["b"]} for source in dictation_sources),
        ],
        "builtin_patterns": ["card", "phone", "name"],
        "shares": dict.fromkeys(_SCHEMAS, 1),
        "size": EXAMPLES_PER_SCHEMA * len(_SCHEMAS),
        "holdout_size": 8,
        "max_seconds": 18,
        "judge": "word-list",
        "restyle": False,
        "noises": ["noise.wav"],
    }
    soundfile.write(directory / "noise.wav", np.random.default_rng(0).normal(0, 0.05, 80_000), 16_000)
    (directory / "config.yaml").write_text(yaml.safe_dump({"corpus": str(directory), "pool": pool}))
    cli("synth", directory / "config.yaml", "--out", tmp_path := tmp_path_factory.mktemp("run"))
    return list(read_pool(tmp_path / "pool").train)


def replace_audio_after(span, cut, path, rng):
    """Return `span` on a copy of its file, with loud noise after the last sample that the example contains."""
    samples, rate = soundfile.read(span.path)
    end = math.floor((span.offset + min(span.duration, cut - span.at)) * rate) + 1 if span.at < cut else 0
    samples[end:] = rng.uniform(-0.9, 0.9, len(samples[end:]))
    soundfile.write(path, samples, rate, "FLOAT")
    return replace(span, path=str(path))


def test_audio_after_the_cut_changes_no_sample(examples, tmp_path):
    assert {example.schema for example in examples} == set(_SCHEMAS)
    rng = np.random.default_rng(0)
    for example in examples:
        for cut in (example.cut, rng.uniform(0.1, example.cut)):
            spans = tuple(
                replace_audio_after(span, cut, tmp_path / f"{index}.wav", rng)
                for index, span in enumerate(example.timeline.spans)
            )
            original = replace(example, cut=cut)
            altered = replace(original, timeline=replace(example.timeline, spans=spans))
            assert np.array_equal(altered.render_audio(), original.render_audio()), (example.schema, cut)
