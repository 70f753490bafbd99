"""Replays complete recordings through sessions, in batches and with an on-disk cache of hypotheses."""

from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass, replace
from hashlib import sha256
from pathlib import Path
from typing import Any

from causalturn.core.events import Event
from causalturn.core.policy import Policy
from causalturn.core.samples import SAMPLE_RATE, Samples
from causalturn.inference.engine import Engine, Hypothesis, TimedWord
from causalturn.streaming.audio_buffer import AudioBuffer
from causalturn.streaming.driver import HypothesisCache, run_sessions
from causalturn.streaming.session import Session
from causalturn.streaming.stream import Stream
from causalturn.utils.cache import get_cache_path, read_cache, write_cache

#: Pairs of a time in seconds and the context from then on, in ascending order of time.
ContextUpdates = Sequence[tuple[float, str]]


@dataclass(frozen=True)
class SessionRunner:
    engine: Engine
    policy: Policy

    def sweep(
        self,
        streams: Sequence[Samples],
        policies: Sequence[Policy],
        contexts: Sequence[str] = (),
        context_updates: Sequence[ContextUpdates] = (),
    ) -> list[list[list[Event]]]:
        """Return the non-empty `end` events of each stream under each policy, indexed as `[stream][policy]`.

        Each policy runs in a session of its own, and a stream's sessions share their decodes. Partial and eager
        steps, which change no `end` event, are skipped, and the events have no `words`.

        Args:
            streams: Complete recordings, mono at 16 kHz.
            policies: Policies that equal `self.policy` in `gate`, `rms_threshold`, `tokens_per_second` and
                `context_bias`.
            contexts: One initial context per stream; by default none.
            context_updates: One list of context changes per stream; by default none.
        """
        policies = [policy.copy_with(partials=False, eager_threshold=None, word_times=False) for policy in policies]
        calls = list(zip(streams, contexts or [""] * len(streams), context_updates or [()] * len(streams), strict=True))
        cache_paths = [self._get_cache_path(audio, bool(context or updates)) for audio, context, updates in calls]
        caches = [_read_hypotheses(path) for path in cache_paths]
        initial_sizes = [len(cache) for cache in caches]
        sessions_by_stream = [_create_closed_sessions(*call, policies) for call in calls]
        run_sessions(
            self.engine,
            [session for sessions in sessions_by_stream for session in sessions],
            [cache for cache in caches for _ in policies],
        )
        for path, cache, initial_size in zip(cache_paths, caches, initial_sizes, strict=True):
            if path and len(cache) > initial_size:
                write_cache(
                    path, {key: astuple(replace(hypothesis, features=None)) for key, hypothesis in cache.items()}
                )
        return [[select_nonempty_ends(session.pop_events()) for session in sessions] for sessions in sessions_by_stream]

    def run_live(self, audio: Samples) -> list[Event]:
        """Return the ends of one stream at the cost of a live call: with partial steps, and with no cache."""
        stream = Stream(self.engine, Session(self.policy), SAMPLE_RATE)
        return select_nonempty_ends(stream.feed(audio) + stream.close())

    def _get_cache_path(self, audio: Samples, has_context: bool) -> Path | None:
        context_key = self.policy.context_bias if has_context else None
        key = (self.engine.model_id, self.policy.tokens_per_second, context_key, sha256(audio.data).hexdigest())
        return get_cache_path("hypotheses", key) if self.engine.model_id else None


def select_nonempty_ends(events: Iterable[Event]) -> list[Event]:
    """Return the `end` events. One with empty text is left out, since it only withdraws a partial transcript."""
    return [event for event in events if event.event == "end" and (event.text != "" or event.trigger == "inner_marker")]


def _create_closed_sessions(
    audio: Samples, context: str, updates: ContextUpdates, policies: Sequence[Policy]
) -> list[Session]:
    buffer = AudioBuffer(policies[0])
    buffer.append(audio)
    sessions = [Session(policy, context, buffer.copy()) for policy in policies]
    for session in sessions:
        for time, text in updates:
            session.schedule_context(time, text)
        session.close()
    return sessions


def _read_hypotheses(path: Path | None) -> HypothesisCache:
    entries = (read_cache(path) if path else None) or {}
    return {key: _restore_hypothesis(Hypothesis(*fields)) for key, fields in entries.items()}


def _restore_hypothesis(stored: Any) -> Hypothesis:
    """Convert the lists of a hypothesis that was read from JSON."""
    words = tuple(TimedWord(*fields) for fields in stored.words)
    return replace(stored, tokens=tuple(stored.tokens), forecast=tuple(stored.forecast), words=words)
