"""Turns on real noise that has no speaker, with a hotword list as the context."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from causalturn.audio.rendering import render_timeline
from causalturn.core.timeline import Timeline
from causalturn.evaluation.measures import Measure, measure_ratio
from causalturn.evaluation.probes.runner import stream_recordings
from causalturn.streaming.session_runner import SessionRunner

NOISE_CLIP_SECONDS = 20.0


def probe_noise(runner: SessionRunner, clips: Sequence[Timeline]) -> Iterator[Measure]:
    """Measure the turns with text on all `clips`, and on the clips of each noise file if there are several."""
    counts = [(len(ends), 1) for ends in stream_recordings(runner, clips, "Noise", render_timeline)]
    title = f"Turns per {NOISE_CLIP_SECONDS:g} s of"
    yield measure_ratio("noise_turns", f"{title} noise, with hotwords", "lower", counts, is_share=False)
    names = [Path(clip.room.noise_file or "").stem for clip in clips]
    for name in dict.fromkeys(names) if len(set(names)) > 1 else ():
        file_counts = [count for clip_name, count in zip(names, counts, strict=True) if clip_name == name]
        yield measure_ratio(f"noise_turns_{name}", f"{title} {name}", None, file_counts, is_share=False)
