"""CPU time per turn of live streams and of other local systems, on the same Harper Valley test callers.

    python benchmarks/cpu_time.py CORPUS [--sides 5] [--adapter DIR] [--release DIR] [--faster-whisper DIR] [--json]

Each system runs in a process of its own, on one thread, after a warm-up. Streams get 20 ms packets. Smart Turn's time
includes its Silero VAD. The script also reports the CPU time of a step at seconds 2 and 15 of a turn, and the wall time
from the start of `causalturn transcribe` to its first event.
"""

import json
import os
import subprocess
import sys
import time
from argparse import ArgumentParser, Namespace
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import soundfile

from callers import load_caller_sides, slice_speech
from causalturn import Endpointer
from causalturn.audio.rendering import render_timeline
from causalturn.core.samples import SAMPLE_RATE, Samples, seconds_to_samples
from causalturn.core.timeline import Timeline
from causalturn.core.turns import split_into_turns
from causalturn.streaming.session import Session
from causalturn.streaming.state import StepKind
from workload import print_results

WORKER = Path(__file__).with_name("cpu_time_worker.py")
STEP_SECONDS = (2, 15)
# A partial step counts towards a time in `STEP_SECONDS` within this many seconds of it.
STEP_TOLERANCE = 0.75
MONOLOGUE_SECONDS, MAX_MONOLOGUE_COUNT = 16, 4
START_COUNT = 3


def list_systems(arguments: Namespace, has_forecast: bool) -> dict[str, tuple[str, dict[str, Any]]]:
    """Return each system's loader in `cpu_time_worker.py`, and its options."""
    systems: dict[str, tuple[str, dict[str, Any]]] = {"default_stream": ("stream", {"adapter": arguments.adapter})}
    if has_forecast:
        systems["turn_only"] = ("stream", {"adapter": arguments.adapter, "transcribe": False})
    if arguments.release:
        systems["release"] = ("stream", {"adapter": str(arguments.release / "checkpoints/whisper-base-unified")})
    if arguments.faster_whisper:
        systems["faster_whisper_int8"] = ("faster_whisper", {"directory": arguments.faster_whisper})
    return systems | {"silero": ("silero", {}), "smart_turn": ("smart_turn", {})}


def measure_system(job: dict[str, Any], source_directory: Path | None) -> float:
    """Return the CPU seconds of `job`, with the package in `source_directory` if it is given."""
    environment = os.environ | ({"PYTHONPATH": str(source_directory)} if source_directory else {})
    return float(subprocess.check_output([sys.executable, WORKER, json.dumps(job)], env=environment).split()[-1])


def build_monologues(sides: list[Timeline], audios: list[Samples]) -> list[Samples]:
    """Join the callers' words without the pauses between them."""
    pieces = []
    for side, audio in zip(sides, audios, strict=True):
        starts = [
            index for index, word in enumerate(side.words) if not index or word.start > side.words[index - 1].end + 0.1
        ]
        pieces += [
            slice_speech(audio, side.words[start:end]) for start, end in zip(starts, [*starts[1:], None], strict=True)
        ]
    speech, length = np.concatenate(pieces), seconds_to_samples(MONOLOGUE_SECONDS)
    return [speech[start : start + length] for start in range(0, len(speech) - length, length)][:MAX_MONOLOGUE_COUNT]


def measure_steps(endpointer: Endpointer, speech: Samples) -> list[tuple[StepKind, float, float]]:
    """Return the kind, the time in the turn and the CPU milliseconds of each step of one turn, `speech`."""
    silence = np.zeros(SAMPLE_RATE, np.float32)
    session, steps = Session(endpointer.policy.copy_with(threshold=1, reject_other_voices=False)), []
    session.push_audio(np.concatenate((silence, speech, silence)))
    while step := session.get_next_step():
        start_time = time.process_time()
        session.complete_step(*endpointer.engine.decode([session.build_request(step)]))
        steps.append((step.kind, step.end / SAMPLE_RATE - 1, 1000 * (time.process_time() - start_time)))
    return steps


def measure_step_times(endpointer: Endpointer, monologues: list[Samples]) -> dict[str, int]:
    """Return the median time of a partial step, and of the first decision in a silence, at each of `STEP_SECONDS`."""
    results = {}
    for seconds in STEP_SECONDS:
        steps = [measure_steps(endpointer, speech[: seconds_to_samples(seconds)]) for speech in monologues]
        partial_times = [
            milliseconds
            for turn_steps in steps
            for kind, step_time, milliseconds in turn_steps
            if kind is StepKind.PARTIAL and step_time >= seconds - STEP_TOLERANCE
        ]
        decision_times = [
            next(step[2] for step in turn_steps if step[0] is StepKind.DECISION and step[1] > seconds - 0.2)
            for turn_steps in steps
        ]
        results[f"partial_step_ms_at_{seconds}_s"] = round(median(partial_times))
        results[f"decision_step_ms_at_{seconds}_s"] = round(median(decision_times))
    return results


def measure_first_event(path: Path, adapter: str | None) -> float:
    """Return the wall time from the start of `transcribe` to its first line."""
    command = [sys.executable, "-m", "causalturn", "transcribe", str(path), "--json", "--adapter", adapter or "shipped"]
    start_time = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        next(iter(process.stdout or ()))
        seconds = time.perf_counter() - start_time
        process.communicate()
    return seconds


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="The directory of the Harper Valley corpus.")
    parser.add_argument("--sides", type=int, default=5, help="The number of caller sides.")
    parser.add_argument("--adapter", help="By default, the pretrained adapter.")
    parser.add_argument("--release", type=Path, help="A checkout of an earlier release.")
    parser.add_argument("--faster-whisper", help="The directory of whisper-base in CTranslate2's format.")
    parser.add_argument("--json", action="store_true", help="Print only the last line, which is JSON.")
    arguments = parser.parse_args()
    os.environ.update(OMP_NUM_THREADS="1", CUDA_VISIBLE_DEVICES="")
    sides = load_caller_sides(arguments.corpus, "test", arguments.sides)
    audios = [render_timeline(side) for side in sides]
    endpointer = Endpointer(arguments.adapter, device="cpu")
    turns = [
        [[seconds_to_samples(words[0].start), seconds_to_samples(words[-1].end)] for words in split_into_turns(side)]
        for side in sides
    ]
    turn_count = sum(map(len, turns))
    results: dict[str, Any] = {"turns": turn_count, "audio_seconds": sum(map(len, audios)) // SAMPLE_RATE}
    with TemporaryDirectory() as directory:
        paths = [f"{directory}/{index}.npy" for index in range(len(sides))]
        for path, audio in zip(paths, audios, strict=True):
            np.save(path, audio)
        for name, (loader, options) in list_systems(arguments, endpointer.policy.endpoint_rule == "forecast").items():
            job = {"loader": loader, "options": options, "calls": list(zip(paths, turns, strict=True))}
            seconds = measure_system(job, arguments.release / "src" if name == "release" else None)
            results[f"{name}_seconds_per_turn"] = seconds / turn_count
        if monologues := build_monologues(sides, audios):
            results |= measure_step_times(endpointer, monologues)
        turn_path = Path(directory, "turn.wav")
        soundfile.write(turn_path, slice_speech(audios[0], split_into_turns(sides[0])[0]), SAMPLE_RATE)
        results["first_event_seconds"] = median(
            measure_first_event(turn_path, arguments.adapter) for _ in range(START_COUNT)
        )
    print_results(results, arguments.json)


if __name__ == "__main__":
    main()
