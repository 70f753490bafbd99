"""Streams a probe's recordings through the live session, each with its own context."""

from collections.abc import Callable, Sequence
from itertools import batched

from causalturn.core.events import Event
from causalturn.core.samples import Samples
from causalturn.core.timeline import Timeline
from causalturn.evaluation.conditions import Condition
from causalturn.inference.transcripts import transcribe_with_cache
from causalturn.streaming.session_runner import SessionRunner
from causalturn.utils import distributed
from causalturn.utils.logging import track_progress

_BATCH_SIZE = 48
_CLEAN_CONDITION = Condition("clean")


def stream_recordings(
    runner: SessionRunner,
    recordings: Sequence[Timeline],
    progress_title: str,
    render: Callable[[Timeline], Samples] = _CLEAN_CONDITION.render_stream,
) -> list[list[Event]]:
    """Return the `end` events of each of `recordings`. By default, `render` adds silence after the last word."""

    def stream_shard(shard: Sequence[Timeline]) -> list[list[Event]]:
        ends_by_recording = []
        for batch in track_progress(list(batched(shard, _BATCH_SIZE, strict=False)), progress_title):
            streams = list(map(render, batch))
            contexts = [recording.context for recording in batch]
            ends_by_recording += [ends for (ends,) in runner.sweep(streams, [runner.policy], contexts)]
        return ends_by_recording

    return distributed.map_across_ranks(stream_shard, recordings)


def transcribe_recordings(runner: SessionRunner, recordings: Sequence[Timeline], progress_title: str) -> list[str]:
    """Return the streaming transcript of each of `recordings`."""
    return list(map(join_transcripts, stream_recordings(runner, recordings, progress_title)))


def transcribe_offline(base: str, clips: Sequence[Timeline]) -> list[str]:
    """Return the transcripts of `clips` by the base model `base`, on its standard input."""
    return distributed.map_across_ranks(lambda shard: transcribe_with_cache(base, shard, stock_padding=True), clips)


def join_transcripts(ends: Sequence[Event]) -> str:
    return " ".join(end.text or "" for end in ends)
