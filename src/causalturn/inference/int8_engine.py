"""The default CPU engine for Whisper. It imports torch only to build its graphs on first use."""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load, load_file

from causalturn.core.samples import SAMPLE_RATE
from causalturn.inference.engine import DecodeRequest, Hypothesis
from causalturn.inference.greedy_search import decode_greedy
from causalturn.inference.int8_whisper import Int8Whisper
from causalturn.models.adapter_record import compute_weights_digest, read_adapter_record
from causalturn.utils.cache import get_cache_path, lock_cache_entry, write_cache_bytes
from causalturn.utils.errors import InputError
from causalturn.utils.hub import get_model_identity

if TYPE_CHECKING:
    from causalturn.models.whisper import Whisper

#: The engine's file in an export. Increment its version when the graphs change: older exports then build them again.
INT8_FILE = "int8-engine-1.safetensors"
_BATCH_SECONDS = 120


class Int8Engine:
    """Implements `Engine` with `Int8Whisper`. Concurrent calls to `decode` run in parallel.

    Cancellation is checked before each encoder stage and each decoder pass.
    """

    max_batch_samples = _BATCH_SECONDS * SAMPLE_RATE
    is_concurrent = True

    def __init__(self, model: Int8Whisper, model_id: str | None = None):
        self.model = model
        self.model_id = model_id

    def decode(
        self, requests: Sequence[DecodeRequest], cancellation: threading.Event | None = None
    ) -> list[Hypothesis]:
        decode = partial(decode_greedy, self.model, cancellation=cancellation)
        shard_count = min(self.model.thread_count, len(requests))
        if shard_count < 2:
            return decode(requests)
        # The decoder's operators are too small to be split among threads, so the requests are.
        order = sorted(range(len(requests)), key=lambda index: len(requests[index].audio))
        shards = [order[start::shard_count] for start in range(shard_count)]
        with ThreadPoolExecutor(shard_count) as executor:
            results = executor.map(decode, ([requests[index] for index in shard] for shard in shards))
            hypotheses = dict(zip(chain(*shards), chain(*results), strict=True))
        return [hypotheses[index] for index in range(len(requests))]

    def validate_context(self, text: str) -> None:
        self.model.tokenize_context(text)


def _build_int8_file(directory: Path) -> bytes:
    """Return the content of `INT8_FILE` for the Whisper adapter or export in `directory`."""
    import torch

    from causalturn.inference.int8_builder import build_int8_whisper
    from causalturn.models.adapter import load_merged_backbone

    return build_int8_whisper(cast("Whisper", load_merged_backbone(directory, torch.device("cpu"))))


def read_int8_arrays(directory: Path) -> dict[str, NDArray[Any]]:
    """Read `INT8_FILE` from the export in `directory`, or else from the cache, where it is built on first use."""
    record = read_adapter_record(directory)
    if record.merged and (path := directory / INT8_FILE).is_file():
        try:
            return load_file(path)
        except SafetensorError as error:
            raise InputError(f"{path} is damaged ({error}): delete it, or export the adapter again") from error
    digest = compute_weights_digest(directory, includes_heads=False)
    path = get_cache_path("engines", (INT8_FILE, get_model_identity(record.base), digest))
    with lock_cache_entry(path):
        with suppress(OSError, SafetensorError):
            return load_file(path)
        content = _build_int8_file(directory)
        with suppress(OSError):  # the cache is read-only or full
            write_cache_bytes(path, content)
    return load(content)
