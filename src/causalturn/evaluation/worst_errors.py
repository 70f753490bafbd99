"""The adapter's worst errors, with the audio around each."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest

from causalturn.core.events import Event
from causalturn.core.samples import SAMPLE_RATE, Samples, seconds_to_samples
from causalturn.core.timeline import Timeline
from causalturn.evaluation.conditions import Condition
from causalturn.evaluation.replay import ReplayResult
from causalturn.evaluation.scorer import EndpointError

_MAX_EXCERPT_COUNT = 12
_MAX_FULL_RENDER_SECONDS = 120
_SECONDS_BEFORE, _SECONDS_AFTER = 4.0, 3.5


@dataclass(frozen=True)
class ErrorSource:
    """One set's test recordings, with the adapter's result and the other systems' results by name."""

    set_name: str
    recordings: Sequence[Timeline]
    adapter_result: ReplayResult
    other_results: Mapping[str, ReplayResult] = field(default_factory=dict)


@dataclass(frozen=True)
class ErrorExcerpt:
    """An error and its context. All times are on the recording's clock."""

    set_name: str
    recording: Timeline
    error: EndpointError
    adapter_ends: list[Event]
    #: By system name.
    other_ends: dict[str, list[Event]]
    start: float
    audio: Samples

    @property
    def end(self) -> float:
        return self.start + len(self.audio) / SAMPLE_RATE


def select_worst_errors(sources: Sequence[ErrorSource], condition: Condition) -> list[ErrorExcerpt]:
    """Select errors by severity, round-robin over kinds and sets, so that one frequent kind hides no other."""
    groups: dict[tuple[str, str], list[tuple[EndpointError, ErrorSource, int]]] = defaultdict(list)
    for source in sources:
        for index, counts in enumerate(source.adapter_result.counts):
            for error in counts.errors:
                groups[error.kind, source.set_name].append((error, source, index))
    ranked_groups = (sorted(groups[key], key=lambda entry: -entry[0].severity) for key in sorted(groups))
    interleaved = [entry for entries in zip_longest(*ranked_groups) for entry in entries if entry]
    return [
        _build_excerpt(error, source, index, condition) for error, source, index in interleaved[:_MAX_EXCERPT_COUNT]
    ]


def _build_excerpt(error: EndpointError, source: ErrorSource, index: int, condition: Condition) -> ErrorExcerpt:
    recording, start = source.recordings[index], max(0, error.time - _SECONDS_BEFORE)
    return ErrorExcerpt(
        source.set_name,
        recording,
        error,
        source.adapter_result.events[index],
        {system: result.events[index] for system, result in source.other_results.items()},
        start,
        _render_range(recording, start, error.time + _SECONDS_AFTER, condition),
    )


def _render_range(recording: Timeline, start: float, end: float, condition: Condition) -> Samples:
    """A long recording is cropped first, so any added noise then differs from the noise in the replay."""
    origin = 0.0
    words = [word for word in recording.words if word.end > start and word.start < end]
    if recording.duration > _MAX_FULL_RENDER_SECONDS and words:
        origin = min(start, words[0].start)
        recording = recording.crop(origin, min(recording.duration, max(end, words[-1].end)))
    return condition.render_stream(recording)[seconds_to_samples(start - origin) : seconds_to_samples(end - origin)]
