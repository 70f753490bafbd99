"""Latency of `causalturn serve` on real-time calls, beside a baseline with one thread and one stream per call.

    python benchmarks/serve.py [MANIFEST | --callers CORPUS] [--adapter DIR] [--json] [--calls 8 16]
        [--seconds 60] [--long-minutes 30] [--workers 1] [--policy KEY=VALUE]
    python benchmarks/serve.py [MANIFEST | --callers CORPUS] --soak-minutes 30 [--soak-calls 6]

Latency runs from sending the packet that holds a turn's deciding audio to receiving its EndOfTurn. With `--callers`,
the calls are Harper Valley's test callers as recorded; otherwise, callers speak for about half of the time. The long
call is sent as fast as the server processes it, and has a three-minute monologue. The soak test keeps opening and
closing calls, and reports memory and latency per minute. The script starts its own server, on loopback.
"""

import asyncio
import json
import math
import os
import subprocess
import sys
import threading
import time
from argparse import Namespace
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import psutil
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosedError, InvalidStatus

from callers import load_caller_sides
from causalturn.audio.rendering import render_timeline
from causalturn.core.samples import SAMPLE_RATE
from causalturn.core.splicing import slice_words
from causalturn.core.timeline import Timeline
from causalturn.streaming.endpointer import Endpointer
from data_synth.augmentation import sample_noise_floor
from workload import create_parser, load_recordings, print_results

PACKET_SECONDS = 0.05
BYTES_PER_SECOND = 2 * SAMPLE_RATE
PACKET_BYTES = round(PACKET_SECONDS * BYTES_PER_SECOND)
MAX_P95_MS = 100
RECORDING_COUNT = 60
AGENT_TURN_SECONDS = (2.5, 5.0)
MAX_SOAK_MINUTES, MAX_SOAK_CALLS = 240, 256
SOAK_CALL_SECONDS = (10, 60)
SOAK_GAP_SECONDS = (0.5, 3)
SOAK_RECORDING_COUNT = 16
# The share of soak calls that drop their TCP connection without closing the stream.
SOAK_ABORT_PROBABILITY = 0.2

#: Returns the 16-bit audio of a call, given its seconds and a seed.
type CallFactory = Callable[[float, int], bytes]


@dataclass(frozen=True)
class Server:
    url: str
    process: psutil.Process

    def measure_megabytes(self) -> int:
        """Return the resident memory of the server and its workers."""
        return round(sum(process.memory_info().rss for process in (self.process, *self.process.children())) / 1e6)


@contextmanager
def run_server(arguments: Namespace, *options: object) -> Iterator[Server]:
    options += ("--adapter", arguments.adapter, "--workers", arguments.workers)
    options += tuple(f"--policy={setting}" for setting in arguments.policy)
    command = [sys.executable, "-m", "causalturn", "serve", "--host", "127.0.0.1", "--port", "0", *map(str, options)]
    environment = os.environ | {"CAUSALTURN_API_KEY": ""}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            log = iter(process.stderr or ())
            for line in log:
                if line.startswith("listening"):
                    break
                sys.stderr.write(line)
            else:
                sys.exit("the server exited before it listened")
            forwarder = threading.Thread(target=sys.stderr.writelines, args=(log,), daemon=True)
            forwarder.start()
            yield Server(f"{line.split()[-1]}?encoding=linear16&sample_rate={SAMPLE_RATE}", psutil.Process(process.pid))
        finally:
            process.terminate()
        forwarder.join()


def render_call(
    utterances: Sequence[Timeline], seconds: float, seed: int, gap_range: tuple[float, float] = AGENT_TURN_SECONDS
) -> bytes:
    """Return 16-bit audio of random `utterances`, separated by gaps whose seconds are uniform in `gap_range`."""
    rng = np.random.default_rng(seed)
    call = Timeline("call", "caller", seconds, room=sample_noise_floor(rng, 0.05), fill_gaps=False)
    start = rng.uniform(0, gap_range[1])
    while start < seconds:
        turn = utterances[int(rng.integers(len(utterances)))]
        call = call.overlay_timeline(slice_words(turn, 0, len(turn.words), 0.05, 0.05), start)
        start = call.words[-1].end + rng.uniform(*gap_range)
    return (render_timeline(replace(call, duration=seconds)) * 32767).astype("<i2").tobytes()


def render_recorded_call(sides: Sequence[Timeline], seconds: float, seed: int) -> bytes:
    """Return 16-bit audio of random `sides` in a row. It starts inside the first, so that calls are not in step."""
    rng = np.random.default_rng(seed)
    audio = render_timeline(sides[seed % len(sides)])
    audio = audio[rng.integers(len(audio)) :]
    while len(audio) < seconds * SAMPLE_RATE:
        audio = np.concatenate((audio, render_timeline(sides[int(rng.integers(len(sides)))])))
    return (np.clip(audio[: round(seconds * SAMPLE_RATE)], -1, 1) * 32767).astype("<i2").tobytes()


def split_packets(audio: bytes, size: int = PACKET_BYTES) -> list[bytes]:
    return [audio[start : start + size] for start in range(0, len(audio), size)]


async def measure_call(url: str, audio: bytes, start_delay: float = 0, abort: bool = False) -> list[float]:
    """Send `audio` in real time and return each turn's latency in seconds. With `abort`, drop the connection."""
    send_times: list[float] = []
    latencies: list[float] = []

    async def receive_ends() -> None:
        async for text in socket:
            if (message := json.loads(text)).get("trigger") in ("model", "timeout"):
                packet_index = math.ceil(message["audio_window_end"] / PACKET_SECONDS - 1e-6) - 1
                latencies.append(time.perf_counter() - send_times[packet_index])

    async with connect(url, proxy=None) as socket, asyncio.TaskGroup() as tasks:
        receiving = tasks.create_task(receive_ends())
        start_time = time.perf_counter() + start_delay
        for index, packet in enumerate(split_packets(audio)):
            await asyncio.sleep(start_time + index * PACKET_SECONDS - time.perf_counter())
            send_times.append(time.perf_counter())
            await socket.send(packet)
        if abort:
            receiving.cancel()
            socket.transport.abort()
        else:
            await socket.send('{"type": "CloseStream"}')
    return latencies


async def measure_concurrent_calls(url: str, calls: Sequence[bytes]) -> list[list[float]]:
    stagger = PACKET_SECONDS / len(calls)
    return await asyncio.gather(*(measure_call(url, audio, index * stagger) for index, audio in enumerate(calls)))


def measure_threaded_call(endpointer: Endpointer, audio: bytes) -> list[float]:
    stream, start_time, latencies = endpointer.stream(), time.perf_counter(), []
    for index, packet in enumerate(split_packets(audio)):
        arrival_time = start_time + index * PACKET_SECONDS
        time.sleep(max(0, arrival_time - time.perf_counter()))
        latencies += [time.perf_counter() - arrival_time for event in stream.feed(packet) if event.event == "end"]
    return latencies


def summarize_latencies(latencies_by_call: Sequence[Sequence[float]]) -> dict[str, int]:
    milliseconds = 1000 * np.array(list(chain.from_iterable(latencies_by_call)))
    percentiles = (50, 95) if len(milliseconds) else ()
    return {"turns": len(milliseconds), **{f"p{q}_ms": round(np.percentile(milliseconds, q)) for q in percentiles}}


async def measure_long_call(server: Server, utterances: Sequence[Timeline], minutes: int) -> dict[str, Any]:
    """Every minute outside the monologue has the same audio, so a change in its cost is due to the server."""
    dialogue, monologue = render_call(utterances, 60, 0), render_call(utterances, 60, 1, (0.05, 0.15))
    durations, megabytes = [], []
    async with connect(server.url, max_queue=None, proxy=None) as socket:
        for minute in range(minutes):
            start_time = time.perf_counter()
            for packet in split_packets(monologue if 0 <= minute - minutes // 2 < 3 else dialogue, BYTES_PER_SECOND):
                await socket.send(packet)
            await socket.send('{"type": "Configure"}')  # answered once the preceding audio is processed
            while json.loads(await socket.recv())["type"] != "ConfigureSuccess":
                pass
            durations.append(round(time.perf_counter() - start_time, 1))
            megabytes.append(server.measure_megabytes())
    return {"long_call_seconds_per_minute": durations, "long_call_megabytes": megabytes}


async def run_soak(server: Server, create_call: CallFactory, minutes: int, caller_count: int) -> dict[str, Any]:
    """Each of `caller_count` callers places calls of random length until the deadline. Latency is by a call's end."""
    calls = [create_call(SOAK_CALL_SECONDS[1], seed) for seed in range(SOAK_RECORDING_COUNT)]
    latencies_by_minute: dict[int, list[list[float]]] = defaultdict(list)
    outcomes = Counter(completed=0, aborted=0, rejected=0, failed=0)
    start_time, megabytes = time.perf_counter(), [server.measure_megabytes()]

    async def place_calls(rng: np.random.Generator) -> None:
        while True:
            await asyncio.sleep(rng.uniform(*SOAK_GAP_SECONDS))
            seconds = int(min(rng.uniform(*SOAK_CALL_SECONDS), start_time + 60 * minutes - time.perf_counter()))
            if seconds < 1:
                return
            audio, abort = calls[rng.integers(len(calls))], rng.random() < SOAK_ABORT_PROBABILITY
            try:
                latencies = await measure_call(server.url, audio[: seconds * BYTES_PER_SECOND], abort=abort)
            except* InvalidStatus:
                outcomes["rejected"] += 1
            except* ConnectionClosedError:
                outcomes["failed"] += 1
            else:
                outcomes["aborted" if abort else "completed"] += 1
                latencies_by_minute[min(minutes - 1, int((time.perf_counter() - start_time) / 60))].append(latencies)

    async with asyncio.TaskGroup() as tasks:
        for seed in range(caller_count):
            tasks.create_task(place_calls(np.random.default_rng(seed)))
        for _ in range(minutes):
            await asyncio.sleep(60)
            megabytes.append(server.measure_megabytes())
    return {
        "soak_calls": dict(outcomes),
        "soak_latency": summarize_latencies(list(chain.from_iterable(latencies_by_minute.values()))),
        "soak_latency_by_minute": [summarize_latencies(latencies_by_minute[minute]) for minute in range(minutes)],
        "soak_megabytes": megabytes,
    }


def measure_capacity(create_call: CallFactory, utterances: Sequence[Timeline], arguments: Namespace) -> dict[str, Any]:
    max_count = max([1, *arguments.calls, *arguments.plain_calls])
    calls = [create_call(arguments.seconds, seed) for seed in range(max_count)]
    result: dict[str, Any] = {"served": {}, "plain": {}}
    # Admission control is off, so that every requested load is measured.
    with run_server(arguments, "--max-calls", 2 * max_count, "--max-queue-delay", 1e6) as server:
        for count in arguments.calls:
            latencies = asyncio.run(measure_concurrent_calls(server.url, calls[:count]))
            result["served"][count] = summarize_latencies(latencies)
        if arguments.long_minutes:
            result |= asyncio.run(measure_long_call(server, utterances, arguments.long_minutes))
    endpointer = Endpointer(arguments.adapter, eager_threshold=None)  # as in the server
    for count in arguments.plain_calls:
        with ThreadPoolExecutor(count) as executor:
            latencies = list(executor.map(measure_threaded_call, [endpointer] * count, calls))
        result["plain"][count] = summarize_latencies(latencies)
    for mode in ("served", "plain"):
        counts = [count for count, summary in result[mode].items() if summary.get("p95_ms", math.inf) <= MAX_P95_MS]
        result[f"{mode}_calls_held"] = max(counts, default=0)
    return result


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--callers", type=Path, help="The directory of the Harper Valley corpus.")
    parser.add_argument("--adapter", default="shipped")
    parser.add_argument("--calls", type=int, nargs="*", default=[8, 16])
    parser.add_argument("--plain-calls", type=int, nargs="*", default=[])
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--long-minutes", type=int, default=0)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--policy", action="append", default=[], help="A policy setting of the server, as key=value.")
    parser.add_argument("--soak-minutes", type=int, default=0, help="Run only the soak test, for this long.")
    parser.add_argument("--soak-calls", type=int, default=6, help="The soak test's concurrent callers.")
    arguments = parser.parse_args()
    if not (0 <= arguments.soak_minutes <= MAX_SOAK_MINUTES and 1 <= arguments.soak_calls <= MAX_SOAK_CALLS):
        parser.error(f"--soak-minutes is limited to {MAX_SOAK_MINUTES}, and --soak-calls to {MAX_SOAK_CALLS}")
    if arguments.callers and (arguments.manifest or arguments.long_minutes):
        parser.error("--callers excludes a manifest and --long-minutes")
    with TemporaryDirectory() as temporary_directory:
        if arguments.callers:
            utterances = load_caller_sides(arguments.callers, "test", RECORDING_COUNT)
        else:
            utterances = load_recordings(arguments.manifest, RECORDING_COUNT, Path(temporary_directory))
        create_call = partial(render_recorded_call if arguments.callers else render_call, utterances)
        if arguments.soak_minutes:
            with run_server(arguments) as server:
                result = asyncio.run(run_soak(server, create_call, arguments.soak_minutes, arguments.soak_calls))
        else:
            result = measure_capacity(create_call, utterances, arguments)
    print_results(result, arguments.json)


if __name__ == "__main__":
    main()
