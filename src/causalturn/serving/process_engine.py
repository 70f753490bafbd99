"""An engine that runs in a child process, for `serve --workers`."""

import multiprocessing
import signal
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from causalturn.inference.engine import (
    DecodeCancelledError,
    DecodeRequest,
    Engine,
    Hypothesis,
    is_concurrent,
    warm_up_engine,
)
from causalturn.utils.allocator import retain_freed_memory

_CANCELLATION_POLL_SECONDS = 0.002
_EXIT_TIMEOUT_SECONDS = 2.0
# Forking is unsafe once torch or CUDA has started threads.
_PROCESS_CONTEXT = multiprocessing.get_context("spawn")


class ProcessEngine:
    """Implements `Engine` with a child process. If the process dies, the next `decode` starts another and fails.

    Args:
        load_engine: Creates the engine in the child process. It must be picklable.
        local_engine: An engine of the same model in this process, which handles everything except decodes.
    """

    def __init__(self, load_engine: Callable[[], Engine], local_engine: Engine):
        self._load_engine = load_engine
        self.model_id = local_engine.model_id
        self.max_batch_samples = local_engine.max_batch_samples
        if is_concurrent(local_engine):  # it decodes a batch row by row, so batching would only add latency
            self.max_batch_samples = 1
        self._local_engine = local_engine
        self._is_closed = False
        self._start_process()

    def decode(
        self, requests: Sequence[DecodeRequest], cancellation: threading.Event | None = None
    ) -> list[Hypothesis]:
        if not (self._is_closed or self._process.is_alive()):
            self._start_process()
            raise RuntimeError("the worker process has exited, and its replacement is loading")
        self._is_cancelled.value = False
        self._connection.send(requests)
        while not self._connection.poll(_CANCELLATION_POLL_SECONDS):
            if cancellation and cancellation.is_set():
                self._is_cancelled.value = True
        result = self._connection.recv()
        if isinstance(result, Exception):
            raise result
        return result

    def validate_context(self, text: str) -> None:
        self._local_engine.validate_context(text)

    def close(self) -> None:
        """Ask the child process to exit, and kill it if it does not."""
        self._is_closed = True
        self._connection.close()
        self._process.join(_EXIT_TIMEOUT_SECONDS)
        self._process.kill()
        self._process.join()

    def _start_process(self) -> None:
        self._connection, child_connection = _PROCESS_CONTEXT.Pipe()
        # Without a lock, which a killed process could leave held.
        self._is_cancelled = _PROCESS_CONTEXT.RawValue("b")
        arguments = (self._load_engine, child_connection, self._is_cancelled)
        self._process = _PROCESS_CONTEXT.Process(target=_serve_decodes, args=arguments, name="causalturn-worker")
        self._process.start()
        child_connection.close()


class _SharedCancellation(threading.Event):
    """Presents the parent's flag to an engine, which polls `is_set`."""

    def __init__(self, is_cancelled: Any):
        super().__init__()
        self._is_cancelled = is_cancelled

    def is_set(self) -> bool:
        return bool(self._is_cancelled.value)


def _serve_decodes(load_engine: Callable[[], Engine], connection: Connection, is_cancelled: Any) -> None:
    """The child's main function. It returns when the parent closes the pipe or exits."""
    # A terminal or a service manager signals the whole process group, but the parent needs its workers to drain.
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.SIG_IGN)
    retain_freed_memory()
    engine = load_engine()
    warm_up_engine(engine)
    cancellation = _SharedCancellation(is_cancelled)
    with suppress(EOFError, ConnectionError):
        while True:
            requests = connection.recv()
            result: list[Hypothesis] | Exception
            try:
                result = engine.decode(requests, cancellation)
            except DecodeCancelledError as error:
                result = error
            except Exception as error:  # an arbitrary exception may not be picklable
                result = RuntimeError(repr(error))
            connection.send(result)
