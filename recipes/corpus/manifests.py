"""Writes NeMo-style manifests, with copies of their audio."""

import json
import shutil
from pathlib import Path
from typing import Any

from causalturn.audio.decoding import read_audio
from causalturn.core.samples import SAMPLE_RATE
from causalturn.corpora.config import Source
from causalturn.corpora.manifest import Manifest
from causalturn.corpora.preparation import prepare_timelines
from causalturn.utils.errors import InputError
from causalturn.utils.logging import track_progress
from recipes.corpus.utterances import Splits

#: The measured fields of each usable row, by row id.
Measurements = dict[str, dict[str, Any]]


def write_manifests(corpus: str, splits: Splits, directory: Path, align: bool) -> None:
    """Write a manifest for each of the `splits` of `corpus` to `directory`, with word times if `align` is set."""
    if empty_splits := [split for split, rows in splits.items() if not rows]:
        raise InputError(f"the download of {corpus} has no recordings for {empty_splits[0]}: unpack it again")
    (directory / "audio").mkdir()
    for split, rows in splits.items():
        manifest = Manifest(Path(corpus, f"{split}.jsonl"), {row.id: row for row in rows})
        lines = []
        for name, measurements in (_measure_word_times(manifest) if align else _measure_durations(manifest)).items():
            row = manifest.rows[name]
            audio_name = f"audio/{name}{Path(row.audio_filepath).suffix.lower()}"
            shutil.copyfile(row.audio_filepath, directory / audio_name)
            fields = row.model_dump(include={"id", "speaker", "text"}, exclude_defaults=True)
            lines.append(json.dumps({"audio_filepath": audio_name, **fields, **measurements}) + "\n")
        (directory / manifest.path.name).write_text("".join(lines))


def _measure_word_times(manifest: Manifest) -> Measurements:
    from causalturn.corpora.alignment import ALIGNMENT_MODEL
    from causalturn.utils.hub import resolve_model_directory

    # Downloaded first, so that a failure is reported before any audio is decoded.
    resolve_model_directory(ALIGNMENT_MODEL)
    return {
        timeline.id: {
            "duration": round(timeline.duration, 3),
            "words": [{"word": word.text, "start": word.start, "end": word.end} for word in timeline.words],
        }
        for timeline in prepare_timelines(manifest, Source(path=str(manifest.path)))
    }


def _measure_durations(manifest: Manifest) -> Measurements:
    durations = {}
    for row in track_progress(list(manifest.rows.values()), f"Reading {manifest.path}"):
        with manifest.skip_on_error(row.id):
            durations[row.id] = {"duration": round(len(read_audio(row.audio_filepath)) / SAMPLE_RATE, 3)}
    manifest.report_skipped(len(durations))
    return durations
