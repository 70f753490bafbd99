"""Replays recordings to detectors and scores their events. A baseline receives only audio."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

from causalturn.audio.vad import memoize_probabilities
from causalturn.core.detector import Detector, Setting
from causalturn.core.events import Event
from causalturn.core.timeline import Timeline
from causalturn.evaluation.adapter_detector import AdapterDetector
from causalturn.evaluation.conditions import TRAILING_SILENCE_SECONDS, Condition
from causalturn.evaluation.metrics import Scores
from causalturn.evaluation.scorer import Reference, ScoreCounts, score_events
from causalturn.inference.memoization import memoize_decodes
from causalturn.utils import distributed
from causalturn.utils.batching import batch_by_duration
from causalturn.utils.logging import track_progress

_BATCH_SECONDS = 900
#: The settings at which to run each detector.
ReplayPlan = Mapping[Detector, Sequence[Setting]]
_ScoredEvents = tuple[list[Event], ScoreCounts]


@dataclass
class ReplayResult:
    """One detector at one setting. `events` and `counts` have an entry for each recording."""

    setting: Setting
    events: list[list[Event]] = field(default_factory=list)
    counts: list[ScoreCounts] = field(default_factory=list)

    @cached_property
    def scores(self) -> Scores:
        return Scores(self.counts)


def replay_recordings(
    recordings: Sequence[Timeline], condition: Condition, plan: ReplayPlan, progress_title: str
) -> dict[Detector, list[ReplayResult]]:
    """Return a result for each setting of each detector in `plan`, on `recordings` rendered under `condition`.

    Under `accelerate launch`, the recordings are sharded across the processes.
    """

    def replay_shard(shard: Sequence[Timeline]) -> list[list[_ScoredEvents]]:
        batches = batch_by_duration(
            shard, lambda recording: recording.duration + TRAILING_SILENCE_SECONDS, _BATCH_SECONDS
        )
        return [
            row
            for batch in track_progress(list(batches), progress_title)
            for row in _replay_batch(batch, condition, plan)
        ]

    results = {detector: [ReplayResult(setting) for setting in settings] for detector, settings in plan.items()}
    for row in distributed.map_across_ranks(replay_shard, recordings):
        for result, (events, counts) in zip(chain(*results.values()), row, strict=True):
            result.events.append(events)
            result.counts.append(counts)
    return results


@memoize_probabilities()
@memoize_decodes()
def _replay_batch(batch: Sequence[Timeline], condition: Condition, plan: ReplayPlan) -> list[list[_ScoredEvents]]:
    """Return a row for each recording, with an entry for each setting of each detector."""
    streams = [condition.render_stream(recording) for recording in batch]
    references = [Reference(recording) for recording in batch]
    for stream in streams:
        stream.flags.writeable = False
    rows: list[list[_ScoredEvents]] = [[] for _ in batch]
    for detector, settings in plan.items():
        if isinstance(detector, AdapterDetector) and detector.uses_other_side:
            events_by_stream = detector.replay(streams, settings, [recording.other_turns for recording in batch])
        else:
            events_by_stream = detector.replay(streams, settings)
        for row, reference, events_by_setting in zip(rows, references, events_by_stream, strict=True):
            # Most settings of a sweep give identical events, which are scored once.
            scored: dict[tuple[Event, ...], _ScoredEvents] = {}
            for events in events_by_setting:
                if (key := tuple(events)) not in scored:
                    scored[key] = events, score_events(reference, events, detector.transcribes)
                row.append(scored[key])
    return rows
