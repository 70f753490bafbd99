"""Measures a detector's compute time in a live call, and checks that it is causal."""

import math
import time
from collections.abc import Sequence

from causalturn.core.detector import Detector, Setting
from causalturn.core.events import Event
from causalturn.core.samples import SAMPLE_RATE, Samples, seconds_to_samples
from causalturn.evaluation.baselines.timeouts import PAPER_CHUNK_SECONDS
from causalturn.utils.errors import InputError

_CHECKED_END_COUNT = 2
# Event times are rounded, and need not lie on frame boundaries.
_MARGIN_SECONDS = 0.001
_WARM_UP_SAMPLES = 2 * SAMPLE_RATE


def measure_compute_per_chunk(detector: Detector, setting: Setting, streams: Sequence[Samples]) -> float:
    """Return the milliseconds of compute per 0.5 s of audio, running `streams` sequentially with no cache."""
    detector.run_live(streams[0][:_WARM_UP_SAMPLES], setting)
    start_time = time.perf_counter()
    for audio in streams:
        detector.run_live(audio, setting)
    chunk_count = sum(map(len, streams)) / SAMPLE_RATE / PAPER_CHUNK_SECONDS
    return 1000 * (time.perf_counter() - start_time) / chunk_count


def check_causality(detector: Detector, setting: Setting, streams: Sequence[Samples]) -> None:
    """Raise `InputError` if truncating one of `streams` at an end changes the ends up to that time."""
    for audio, (events,) in zip(streams, detector.replay(streams, [setting]), strict=True):
        for cut_time in _get_end_times(events)[:_CHECKED_END_COUNT]:
            truncated_audio = audio[: seconds_to_samples(cut_time + _MARGIN_SECONDS)]
            truncated_events = detector.replay([truncated_audio], [setting])[0][0]
            if _get_end_times(truncated_events, cut_time) != _get_end_times(events, cut_time):
                raise InputError(
                    f"the detector '{detector.name}' is not causal: its ends up to {cut_time:.2f} s change when the "
                    "audio is truncated at that time"
                )


def _get_end_times(events: Sequence[Event], max_time: float = math.inf) -> list[float]:
    return sorted(event.time for event in events if event.trigger != "flush" and event.time <= max_time)
