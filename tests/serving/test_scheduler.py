"""Priorities and preemption."""

import asyncio
import os
import threading

import pytest

from causalturn.inference.engine import DecodeRequest
from causalturn.serving.metrics import ServerMetrics
from causalturn.serving.scheduler import Priority, Scheduler
from tests.support.serving import TEST_TIMEOUT, ToneEngine, wait_until
from tests.support.tones import decode_tones, synthesize_tones

AUDIO = synthesize_tones("red 1")[0]


def run_with_scheduler(engines, scenario):
    """Await `scenario(submit)`, where `submit(context, priority)` starts a decode and returns its task."""

    async def run():
        scheduler = Scheduler(engines, ServerMetrics(), TEST_TIMEOUT)
        async with asyncio.timeout(TEST_TIMEOUT), scheduler.start():
            for engine in engines:
                engine.batches.clear()
            return await scenario(
                lambda context, priority: asyncio.create_task(scheduler.decode(DecodeRequest(AUDIO, context), priority))
            )

    return asyncio.run(run())


def get_batch_contexts(engine):
    return [[request.context for request in batch] for batch in engine.batches]


@pytest.mark.parametrize(("priority", "is_retried"), [(Priority.PARTIAL, False), (Priority.REQUIRED, True)])
def test_decision_preempts_lower_priority(priority, is_retried):
    async def scenario(submit):
        preempted = submit("block", priority)
        await wait_until(lambda: engine.batches)
        await submit("decision", Priority.DECISION)
        return await preempted

    engine = ToneEngine()
    assert (run_with_scheduler([engine], scenario) is not None) == is_retried
    assert get_batch_contexts(engine) == [["block"], ["decision"]] + [["block"]] * is_retried


def test_busy_worker_drops_optional_jobs_and_batches_by_priority():
    async def scenario(submit):
        engine.function = lambda batch: release.wait(TEST_TIMEOUT) and decode_tones(batch)
        tasks = [submit("first", Priority.DECISION)]
        await wait_until(lambda: engine.batches)
        tasks += [submit("required", Priority.REQUIRED), submit("a", Priority.DECISION), submit("b", Priority.DECISION)]
        assert await submit("partial", Priority.PARTIAL) is None
        release.set()
        await asyncio.gather(*tasks)

    engine, release = ToneEngine(), threading.Event()
    run_with_scheduler([engine], scenario)
    assert get_batch_contexts(engine) == [["first"], ["a", "b"], ["required"]]


def test_idle_workers_share_jobs():
    async def scenario(submit):
        await asyncio.gather(*(submit(context, Priority.DECISION) for context in "abcd"))

    engines = [ToneEngine(), ToneEngine()]
    run_with_scheduler(engines, scenario)
    assert sorted(map(get_batch_contexts, engines)) == [[["a", "b"]], [["c", "d"]]]


def test_concurrent_engine_decodes_single_requests_on_every_core(monkeypatch):
    async def scenario(submit):
        # Each decode returns only once another is running.
        engine.function = lambda batch: barrier.wait(TEST_TIMEOUT) >= 0 and decode_tones(batch)
        await asyncio.gather(*(submit(context, Priority.DECISION) for context in "abcd"))

    monkeypatch.setattr(os, "process_cpu_count", lambda: 2)
    engine, barrier = ToneEngine(), threading.Barrier(2)
    engine.is_concurrent = True
    run_with_scheduler([engine], scenario)
    assert sorted(get_batch_contexts(engine)) == [["a"], ["b"], ["c"], ["d"]]
