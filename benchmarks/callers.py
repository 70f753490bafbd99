"""Shared by the benchmarks on real calls: the callers of the Harper Valley corpus."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from causalturn.core.samples import Samples, seconds_to_samples
from causalturn.core.timeline import Timeline, Word
from causalturn.corpora.config import Source, SplitName
from causalturn.experiments.config import RunConfig
from causalturn.experiments.sources import load_source

_MARGIN_SECONDS = 0.05


def load_caller_sides(directory: Path, split: SplitName, count: int) -> list[Timeline]:
    """Return a fixed sample of `count` caller sides of the corpus in `directory`."""
    source = Source(kind="harper-valley", path=str(directory.resolve()), side="caller", split=split, count=count)
    with TemporaryDirectory() as audio_directory:  # it stays empty, since the corpus has audio files
        return load_source(RunConfig(), source, Path(audio_directory))


def slice_speech(audio: Samples, words: Sequence[Word]) -> Samples:
    """Return the part of `audio` from the first of `words` to the last."""
    start, end = max(0, words[0].start - _MARGIN_SECONDS), words[-1].end + _MARGIN_SECONDS
    return audio[seconds_to_samples(start) : seconds_to_samples(end)]
