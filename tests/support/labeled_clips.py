"""External datasets of labeled tone clips, for the audit and the repair."""

import numpy as np
import soundfile

from causalturn.core.samples import SAMPLE_RATE
from causalturn.labeling.markers import END_MARKER
from tests.support.tones import SENTENCES, synthesize_tones, write_rows


def write_dataset(directory, clips, name="labels", noise=1e-3):
    """Write a JSONL and its audio. Each of `clips` is a script, whether it fires, and the row's other columns."""
    rows = []
    for index, (script, fires, columns) in enumerate(clips):
        audio, words = synthesize_tones(script, noise=noise, seed=columns.get("seed", (index, len(name))))
        soundfile.write(directory / f"{name}-{index}.wav", audio, SAMPLE_RATE)
        text = " ".join(word["word"] for word in words) + f" {END_MARKER}" * fires
        rows.append({"audio": f"{name}-{index}.wav", "text": text, **columns})
    return write_rows(directory / f"{name}.jsonl", rows)


def build_causal_clips(count=60, **columns):
    """Return clips of three kinds: complete with silence, which fire, complete without, and incomplete with silence."""
    rng, clips = np.random.default_rng(0), []
    for index in range(count):
        sentence, kind = SENTENCES[index % 4], index // 4 % 4
        script = [f"{sentence} 0.7", sentence, f"{sentence} 0.7", f"{sentence} and 0.7"][kind]
        clips.append((f"{rng.uniform(0.2, 2):.2f} {script}", kind % 2 == 0, columns))
    return clips


def get_finding_tests(result, severity="leak"):
    """Return the names of the tests with a finding of `severity` in the `result` of `audit --json`."""
    return {finding["test"] for finding in result.json["findings"] if finding["severity"] == severity}
