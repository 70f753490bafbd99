"""Schedules the decodes of all calls on the workers: in batches, by priority, with preemption and a timeout."""

import asyncio
import math
import os
import threading
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from enum import IntEnum
from functools import partial
from queue import SimpleQueue
from statistics import fmean
from typing import Any

import numpy as np

from causalturn.core.samples import SAMPLE_RATE
from causalturn.inference.engine import (
    DecodeCancelledError,
    DecodeRequest,
    Engine,
    Hypothesis,
    batch_requests,
    is_concurrent,
    warm_up_engine,
)
from causalturn.serving.metrics import ServerMetrics
from causalturn.utils.logging import log_message

#: The seconds between health probes of an unhealthy worker.
PROBE_INTERVAL = 1.0
#: The seconds over which `Scheduler.get_queue_delay` averages.
QUEUE_DELAY_WINDOW = 5.0
# An optional decode is dropped after this many seconds in the queue, since it delays its call's next decision.
_OPTIONAL_TIMEOUT = 0.1
_THREAD_JOIN_TIMEOUT = 2.0
# The threads of one process share the interpreter lock with the event loop.
_MAX_THREADS_PER_ENGINE = 4
_PROBE_REQUEST = DecodeRequest(np.zeros(SAMPLE_RATE, np.float32))


class Priority(IntEnum):
    """Lower values run first."""

    #: A live caller's `EndOfTurn` may depend on the decode.
    DECISION = 0
    REQUIRED = 1
    EAGER = 2
    PARTIAL = 3

    @property
    def is_optional(self) -> bool:
        return self > Priority.REQUIRED


class EngineError(Exception):
    """A decode raised an exception or timed out, or no worker is healthy. The message is safe to send to clients."""


@dataclass(eq=False)
class _Job:
    request: DecodeRequest
    priority: Priority
    result: asyncio.Future[Hypothesis | None]
    submit_time: float = field(default_factory=time.monotonic)
    was_preempted: bool = False
    #: Whether the job's batch has failed once. It is then retried in a batch of its own.
    has_failed: bool = False


class _Worker:
    """An engine and the thread that calls it: a daemon thread, so that a hung decode cannot block process exit."""

    def __init__(self, engine: Engine):
        self.engine = engine
        self.is_healthy = True
        self.batch: list[_Job] = []
        self.cancellation = threading.Event()
        self._tasks: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._run_tasks, name="causalturn-engine", daemon=True)
        self._thread.start()

    @property
    def is_idle(self) -> bool:
        return self.is_healthy and not self.batch

    def submit[Result](self, function: Callable[[], Result]) -> asyncio.Future[Result]:
        future: Future[Result] = Future()
        self._tasks.put((function, future))
        return asyncio.wrap_future(future)

    async def decode(self, requests: Sequence[DecodeRequest], timeout: float) -> list[Hypothesis]:
        self.cancellation = threading.Event()
        try:
            return await asyncio.wait_for(
                self.submit(partial(self.engine.decode, requests, self.cancellation)), timeout
            )
        finally:
            self.cancellation.set()

    def stop(self) -> None:
        self._tasks.put(None)
        self._thread.join(_THREAD_JOIN_TIMEOUT)

    def _run_tasks(self) -> None:
        for function, future in iter(self._tasks.get, None):
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function())
                except Exception as error:
                    future.set_exception(error)


class Scheduler:
    """One priority queue for all workers. Use it inside `async with scheduler.start()`.

    Args:
        engines: Engines of the same model. Each gets one worker, or if it is concurrent, one per core of its share.
        metrics: Receives queue times, decode times and batch sizes.
        decode_timeout: The seconds after which a decode counts as hung.
    """

    def __init__(self, engines: Sequence[Engine], metrics: ServerMetrics, decode_timeout: float):
        thread_count = min(max(1, (os.process_cpu_count() or 1) // len(engines)), _MAX_THREADS_PER_ENGINE)
        self._workers = [
            _Worker(engine) for engine in engines for _ in range(thread_count if is_concurrent(engine) else 1)
        ]
        self._metrics = metrics
        self._decode_timeout = decode_timeout
        self._queue: list[_Job] = []
        self._has_jobs = asyncio.Event()
        # The start time and queue delay of each recent required job.
        self._recent_delays: deque[tuple[float, float]] = deque()

    @property
    def worker_count(self) -> int:
        return len(self._workers)

    def count_healthy_workers(self) -> int:
        return sum(worker.is_healthy for worker in self._workers)

    def get_queue_delay(self) -> float:
        """Return the mean queue delay in seconds of the required jobs that started recently or are still queued."""
        now = time.monotonic()
        delays = [delay for start_time, delay in self._recent_delays if start_time > now - QUEUE_DELAY_WINDOW]
        delays += [now - job.submit_time for job in self._queue if not (job.priority.is_optional or job.result.done())]
        return fmean(delays) if delays else 0.0

    @asynccontextmanager
    async def start(self) -> AsyncIterator[None]:
        """Warm up the engines, without a timeout, and run the workers until the context exits."""
        tasks = []
        try:
            await asyncio.gather(*(worker.submit(partial(warm_up_engine, worker.engine)) for worker in self._workers))
            tasks = [asyncio.create_task(self._run_worker(worker)) for worker in self._workers]
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await asyncio.gather(*(asyncio.to_thread(worker.stop) for worker in self._workers))

    async def decode(self, request: DecodeRequest, priority: Priority) -> Hypothesis | None:
        """Return the hypothesis, or None if an optional decode was dropped because other calls occupy every worker.

        Raises:
            EngineError: The decode failed.
        """
        if not self.count_healthy_workers():
            raise EngineError("the model is unavailable")
        loop = asyncio.get_running_loop()
        job = _Job(request, priority, loop.create_future())
        self._queue.append(job)
        self._has_jobs.set()
        if priority.is_optional:
            loop.call_later(_OPTIONAL_TIMEOUT, self._drop_if_queued, job)
        elif priority is Priority.DECISION and not self._count_idle_workers():
            self._preempt_batch()
        return await job.result

    def _count_idle_workers(self) -> int:
        return sum(worker.is_idle for worker in self._workers)

    def _preempt_batch(self) -> None:
        """Cancel one batch of lower priority. A job is preempted at most once, so that it cannot starve."""
        candidates = [
            worker
            for worker in self._workers
            if worker.batch and all(job.priority > Priority.DECISION and not job.was_preempted for job in worker.batch)
        ]
        if candidates:
            max(candidates, key=lambda worker: worker.batch[0].priority).cancellation.set()

    def _drop_if_queued(self, job: _Job) -> None:
        if job in self._queue and not self._count_idle_workers():
            self._drop_job(job)

    def _drop_job(self, job: _Job) -> None:
        if not job.result.done():
            job.result.set_result(None)
            self._metrics.dropped_steps.inc()

    async def _run_worker(self, worker: _Worker) -> None:
        while await self._has_jobs.wait():
            self._queue = [job for job in self._queue if not job.result.done()]
            if not self._queue:
                self._has_jobs.clear()
                continue
            worker.batch = self._pop_batch(worker.engine)
            await self._run_batch(worker)
            worker.batch = []
            if not worker.is_healthy:
                await self._wait_for_recovery(worker)

    def _pop_batch(self, engine: Engine) -> list[_Job]:
        """Remove this worker's share of the jobs of the highest priority from the queue."""
        priority = min(job.priority for job in self._queue)
        jobs = [job for job in self._queue if job.priority == priority]
        # A concurrent engine decodes a batch row by row, so a batch would only delay its first results.
        is_unbatched = jobs[0].has_failed or is_concurrent(engine)
        jobs = jobs[: 1 if is_unbatched else math.ceil(len(jobs) / self._count_idle_workers())]
        batch = jobs[: len(next(batch_requests(engine, (job.request for job in jobs))))]
        self._queue = [job for job in self._queue if job not in batch]
        now = time.monotonic()
        for job in batch:
            self._metrics.queue_seconds.labels(priority.name.lower()).observe(now - job.submit_time)
            if not priority.is_optional:
                self._recent_delays.append((now, now - job.submit_time))
        while self._recent_delays and self._recent_delays[0][0] < now - QUEUE_DELAY_WINDOW:
            self._recent_delays.popleft()
        return batch

    async def _run_batch(self, worker: _Worker) -> None:
        batch, start_time = worker.batch, time.monotonic()
        try:
            hypotheses = await worker.decode([job.request for job in batch], self._decode_timeout)
            results = list(zip(batch, hypotheses, strict=True))
        except DecodeCancelledError:
            for job in batch:
                job.was_preempted = True
                if job.priority.is_optional:
                    self._drop_job(job)
            self._requeue_jobs(batch)
        except TimeoutError:
            log_message(f"a decode timed out after {self._decode_timeout:g} s")
            worker.is_healthy = False
            _fail_jobs(batch, f"the model did not respond within {self._decode_timeout:g} s")
        except Exception as error:
            log_message(f"a decode failed: {error!r}")
            exhausted = [job for job in batch if job.has_failed]
            self._requeue_jobs([job for job in batch if not job.has_failed])
            for job in batch:
                job.has_failed = True
            # The probe distinguishes a broken engine from a request or a batch that it cannot decode.
            worker.is_healthy = await self._probe_worker(worker)
            _fail_jobs(exhausted, "the model raised an error")
        else:
            self._metrics.decode_seconds.observe(time.monotonic() - start_time)
            self._metrics.batch_size.observe(len(batch))
            for job, hypothesis in results:
                if not job.result.done():
                    job.result.set_result(hypothesis)

    def _requeue_jobs(self, jobs: Sequence[_Job]) -> None:
        self._queue[:0] = jobs
        self._has_jobs.set()

    async def _probe_worker(self, worker: _Worker) -> bool:
        with suppress(Exception):
            await asyncio.wait_for(worker.submit(partial(worker.engine.decode, [_PROBE_REQUEST])), self._decode_timeout)
            return True
        return False

    async def _wait_for_recovery(self, worker: _Worker) -> None:
        if not self.count_healthy_workers():
            _fail_jobs(self._queue, "the model is unavailable")
        while not worker.is_healthy:
            await asyncio.sleep(PROBE_INTERVAL)
            worker.is_healthy = await self._probe_worker(worker)
        log_message("a worker has recovered")


def _fail_jobs(jobs: Sequence[_Job], message: str) -> None:
    for job in jobs:
        if not job.result.done():
            job.result.set_exception(EngineError(message))
