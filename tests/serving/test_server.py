"""Admission, health, metrics, workers and shutdown, with a recognizer of tones as the engine."""

import asyncio
import json
import multiprocessing
import os
import signal
import threading
from contextlib import closing
from dataclasses import replace

import pytest
from prometheus_client.parser import text_string_to_metric_families
from websockets.asyncio.client import connect

from causalturn.inference.engine import DecodeCancelledError, DecodeRequest
from causalturn.serving import scheduler, server
from causalturn.serving.config import ServerConfig
from causalturn.serving.process_engine import ProcessEngine
from tests.support.serving import (
    QUERY,
    TEST_TIMEOUT,
    ToneEngine,
    encode_script,
    get_ends,
    get_handshake_result,
    get_http,
    get_status,
    receive_until,
    run_call,
    wait_until,
)
from tests.support.tones import SENTENCES, decode_tones, synthesize_tones

TURN = encode_script("1 red and green 1")
TURN_END = ("model", "red and green")


async def wait_for_status(url, path, expected):
    while (await get_status(url, path))[1] != expected:
        await asyncio.sleep(0.01)


async def get_metrics(url):
    families = text_string_to_metric_families((await get_http(url, "/metrics"))[1])
    return {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}


async def run_failing_call(url):
    """Return the Error message's code and the close code."""
    async with connect(url) as socket:
        await socket.send(TURN)
        error = (await receive_until(socket, "Error"))[-1]
        await socket.wait_closed()
        return error["code"], socket.close_code


def test_host_other_than_loopback_requires_key(cli, monkeypatch):
    monkeypatch.delenv("CAUSALTURN_API_KEY", raising=False)
    monkeypatch.setattr(server, "serve", None)  # nothing can listen, even if the check fails
    result = cli.run_unchecked("serve", "--host", "0.0.0.0")
    assert result.status == 2
    assert "CAUSALTURN_API_KEY" in result.err


@pytest.mark.parametrize(("cores", "workers", "expected"), [(1, 1, 8), (2, 2, 16), (2, 4, 16), (16, 1, 8), (16, 4, 32)])
def test_default_call_limit(monkeypatch, cores, workers, expected):
    monkeypatch.setattr(os, "process_cpu_count", lambda: cores)
    assert ServerConfig().get_call_limit(workers) == expected


def test_call_limit_and_release_of_aborted_call(run_scenario):
    async def scenario(url):
        socket = await connect(url)
        await socket.send(encode_script("1 red and"))
        assert await get_handshake_result(url) == (429, "the limit is 1 concurrent calls")
        assert await get_status(url, "/ready") == (503, "full")
        assert await get_http(url, "/health") == (200, '{"status": "ok", "calls": 1, "max_calls": 1}\n')
        socket.transport.abort()
        await wait_for_status(url, "/ready", "ok")
        assert get_ends(await run_call(url, TURN)) == [TURN_END]

    run_scenario(scenario, max_calls=1)


def test_overload_rejects_new_calls_and_completes_admitted_ones(run_scenario, endpointer):
    release = threading.Event()

    async def scenario(url):
        endpointer.engine.function = lambda batch: release.wait(TEST_TIMEOUT) and decode_tones(batch)
        sockets = [await connect(url) for _ in range(2)]
        for count, socket in enumerate(sockets):
            await socket.send(TURN)
            await wait_until(lambda count=count: count or len(endpointer.engine.batches) > 1)
        await wait_for_status(url, "/ready", "overloaded")
        assert await get_handshake_result(url) == (503, "the server is overloaded")
        assert await get_status(url, "/health") == (200, "ok")
        release.set()
        for socket in sockets:
            assert get_ends(await receive_until(socket, "EndOfTurn")) == [TURN_END]
            await socket.close()
        await wait_for_status(url, "/ready", "ok")

    run_scenario(scenario, max_queue_delay=0.05)


@pytest.mark.parametrize("fault", ["raise", "hang"])
def test_engine_fault_sends_error_and_fails_health_until_recovery(run_scenario, endpointer, monkeypatch, fault):
    repaired = threading.Event()

    def decode(batch):
        if not repaired.wait(TEST_TIMEOUT if fault == "hang" else 0):
            raise RuntimeError("out of memory")
        return decode_tones(batch)

    async def scenario(url):
        endpointer.engine.function = decode
        assert await run_failing_call(url) == ("INTERNAL_SERVER_ERROR", 1011)
        assert await get_status(url, "/health") == await get_status(url, "/ready") == (503, "unhealthy")
        assert await get_handshake_result(url) == (503, "the model is unavailable")
        repaired.set()
        await wait_for_status(url, "/health", "ok")
        assert get_ends(await run_call(url, TURN)) == [TURN_END]

    monkeypatch.setattr(scheduler, "PROBE_INTERVAL", 0.01)
    run_scenario(scenario, decode_timeout=1 if fault == "hang" else TEST_TIMEOUT)


def test_request_that_raises_ends_only_its_call(run_scenario, endpointer):
    def decode(batch):
        if any(request.context == "invalid" for request in batch):
            raise RuntimeError("invalid request")
        return decode_tones(batch)

    async def scenario(url):
        error, *calls = await asyncio.gather(
            run_failing_call(url + "&keyterm=invalid"), run_call(url, TURN), run_call(url, TURN)
        )
        assert error == ("INTERNAL_SERVER_ERROR", 1011)
        assert list(map(get_ends, calls)) == [[TURN_END]] * 2
        assert await get_status(url, "/health") == (200, "ok")

    endpointer.engine.function = decode
    run_scenario(scenario, max_queue_delay=TEST_TIMEOUT)


def test_concurrent_calls_share_batches_but_not_state(run_scenario, endpointer):
    def decode(batch):
        threading.Event().wait(0.01)
        results = zip(batch, decode_tones(batch), strict=True)
        return [replace(result, marked_text=f"{request.context} {result.marked_text}") for request, result in results]

    async def scenario(url):
        slow_reader = await connect(url, max_queue=1)
        await slow_reader.send(encode_script("1 red and green 1 " * 5))
        calls = [
            run_call(f"{url}&keyterm=key{index}", *[encode_script(f"1 {sentence} 1")] * 3)
            for index, sentence in enumerate(SENTENCES)
        ]
        results = await asyncio.gather(*calls)
        slow_reader.transport.abort()
        return results

    endpointer.engine.function = decode
    expected = [[("model", f"key{index} {sentence}")] * 3 for index, sentence in enumerate(SENTENCES)]
    assert list(map(get_ends, run_scenario(scenario, max_queue_delay=TEST_TIMEOUT))) == expected
    assert max(map(len, endpointer.engine.batches)) > 1


def test_metrics(run_scenario, endpointer):
    async def scenario(url):
        await run_call(url, TURN, encode_script("1 red the 2"), encode_script("1 blue and"))
        await get_handshake_result(url + "&redact=pci")
        while (metrics := await get_metrics(url))["causalturn_open_calls",]:
            await asyncio.sleep(0.01)
        return metrics

    metrics = run_scenario(scenario)
    assert metrics["causalturn_calls_total",] == metrics["causalturn_rejected_calls_total", "bad_request"] == 1
    assert [metrics["causalturn_turn_ends_total", trigger] for trigger in ("model", "timeout", "manual")] == [1, 1, 1]
    assert metrics["causalturn_audio_seconds_total",] == pytest.approx(8.45)
    decode_count = len(endpointer.engine.batches) - 1  # without the warm-up
    assert metrics["causalturn_decode_seconds_count",] == decode_count
    assert sum(value for key, value in metrics.items() if key[0] == "causalturn_queue_seconds_count") == decode_count


@pytest.mark.parametrize(
    ("drain_timeout", "expected_end", "expected_close_code"),
    [(TEST_TIMEOUT, TURN_END, 1000), (0, ("manual", "red and"), 1001)],
    ids=["call_finishes", "deadline_passes"],
)
def test_sigterm_drains_open_calls(endpointer, monkeypatch, drain_timeout, expected_end, expected_close_code):
    async def scenario():
        serving = asyncio.create_task(
            server.serve_until_stopped(endpointer, ServerConfig(port=0, drain_timeout=drain_timeout))
        )
        await wait_until(lambda: log)
        url = log[0].removeprefix("listening on ") + QUERY
        async with connect(url) as socket:
            await socket.send(encode_script("1 red and"))
            await receive_until(socket, "StartOfTurn")
            signal.raise_signal(signal.SIGTERM)
            if drain_timeout:
                await wait_for_status(url, "/ready", "draining")
                assert await get_handshake_result(url) == (503, "the server is shutting down")
                assert await get_status(url, "/health") == (200, "ok")
                await socket.send(encode_script("green 1"))
                await socket.send('{"type": "CloseStream"}')
            assert get_ends([json.loads(message) async for message in socket]) == [expected_end]
            assert socket.close_code == expected_close_code
        await serving

    log = []
    monkeypatch.setattr(server, "log_message", log.append)
    monkeypatch.setattr("causalturn.serving.connection.compute_stall_timeout", lambda *_: TEST_TIMEOUT)
    asyncio.run(asyncio.wait_for(scenario(), TEST_TIMEOUT))


def test_calls_continue_on_remaining_worker(run_scenario, endpointer):
    def raise_error(batch):
        raise RuntimeError("device lost")

    async def scenario(url):
        endpointer.engine.function = raise_error
        assert get_ends(await run_call(url, TURN, TURN)) == [TURN_END] * 2
        assert await get_status(url, "/health") == (503, "unhealthy")
        assert await get_status(url, "/ready") == (200, "ok")

    run_scenario(scenario, extra_engines=[ToneEngine()])


def test_process_engine_decodes_cancels_and_restarts():
    request = DecodeRequest(synthesize_tones("red and green 1")[0])
    cancellation, other_children = threading.Event(), set(multiprocessing.active_children())
    cancellation.set()
    with closing(ProcessEngine(ToneEngine, ToneEngine())) as engine:
        with pytest.raises(DecodeCancelledError):
            engine.decode([replace(request, context="block")], cancellation)
        assert engine.decode([request]) == decode_tones([request])
        (child,) = set(multiprocessing.active_children()) - other_children
        child.kill()
        child.join()
        with pytest.raises(RuntimeError, match="has exited"):
            engine.decode([request])
        assert engine.decode([request]) == decode_tones([request])
    assert set(multiprocessing.active_children()) == other_children
