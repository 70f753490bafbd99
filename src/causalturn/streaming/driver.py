"""Runs sessions against an engine, decoding their steps in shared batches."""

from collections import defaultdict
from collections.abc import Sequence

from causalturn.inference.engine import DecodeRequest, Engine, Hypothesis, decode_in_batches
from causalturn.streaming.session import Session

#: The hypotheses of one stream, by `Step.cache_key`.
HypothesisCache = dict[str, Hypothesis]


def run_sessions(engine: Engine, sessions: Sequence[Session], caches: Sequence[HypothesisCache | None] = ()) -> None:
    """Process all buffered audio of every session.

    Args:
        engine: Decodes the steps.
        sessions: The sessions, which keep their events for `Session.pop_events`.
        caches: One cache or None per session, updated in place. Sessions that share a cache must hold the same audio,
            and a step that several of them request is decoded once.
    """
    active = list(zip(sessions, caches or [None] * len(sessions), strict=True))
    while active:
        waiting = defaultdict(list)
        requests: dict[tuple[int, str], DecodeRequest] = {}
        for session, cache in active:
            while step := session.get_next_step():
                step_key = step.cache_key
                if cache is None or step_key not in cache:
                    request_key = (id(session if cache is None else cache), step_key)
                    waiting[request_key].append((session, cache))
                    if request_key not in requests:
                        requests[request_key] = session.build_request(step)
                    break
                session.complete_step(cache[step_key])
        hypotheses = decode_in_batches(engine, requests.values()) if requests else []
        for (owner_id, step_key), hypothesis in zip(requests, hypotheses, strict=True):
            for session, cache in waiting[owner_id, step_key]:
                session.complete_step(hypothesis)
                if cache is not None:
                    cache[step_key] = hypothesis
        active = [pair for pairs in waiting.values() for pair in pairs]
