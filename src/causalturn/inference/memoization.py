"""Shares decodes between adapters that differ only in their forecast heads."""

import threading
from collections import OrderedDict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import xxhash

from causalturn.inference.engine import DecodeRequest, Engine, Hypothesis

# An entry holds 6 kB of features for whisper-base, and a minute of a call needs about 20 entries.
_MAX_ENTRY_COUNT = 4096
_hypotheses: OrderedDict[Hashable, Hypothesis] = OrderedDict()
_is_memoizing = ContextVar("is_memoizing_decodes", default=False)


@contextmanager
def memoize_decodes() -> Iterator[None]:
    """In the block, `decode_memoized` reuses the recent results of engines with the same `model_id`."""
    with _is_memoizing.set(True):
        yield


def decode_memoized(
    engine: Engine, requests: Sequence[DecodeRequest], cancellation: threading.Event | None
) -> list[Hypothesis]:
    """Return `engine.decode(requests, cancellation)`."""
    if not (_is_memoizing.get() and engine.model_id):
        return engine.decode(requests, cancellation)
    keys = [(engine.model_id, _build_request_key(request)) for request in requests]
    missing = {key: request for key, request in zip(keys, requests, strict=True) if key not in _hypotheses}
    if missing:
        _hypotheses.update(zip(missing, engine.decode(list(missing.values()), cancellation), strict=True))
    hypotheses = [_hypotheses[key] for key in keys]
    while len(_hypotheses) > _MAX_ENTRY_COUNT:
        _hypotheses.popitem(last=False)
    return hypotheses


def _build_request_key(request: DecodeRequest) -> Hashable:
    """The draft is left out, since it never changes a result."""
    return tuple((vars(request) | {"audio": xxhash.xxh3_128_digest(request.audio.tobytes()), "draft": ()}).values())
