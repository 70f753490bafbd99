"""Wall time and peak memory of each command, at a typical input size and at multiples of it.

    python benchmarks/waits.py [MANIFEST] [--json] [--scales 1 10]

Scale 1 is 20,000 examples and an 18-minute recording, which repeats the speech in MANIFEST. A child process inherits
this script's peak memory, so no command reports less.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import soundfile

from causalturn.audio.rendering import render_timeline
from causalturn.core.events import Event
from causalturn.core.samples import SAMPLE_RATE
from causalturn.core.timeline import Timeline
from causalturn.data.timelines import read_timelines
from causalturn.evaluation.benchmark import BenchmarkResult
from causalturn.evaluation.conditions import Condition
from causalturn.evaluation.replay import ReplayResult
from causalturn.evaluation.results import Metrics
from causalturn.evaluation.scorer import Reference, score_events
from causalturn.evaluation.worst_errors import ErrorSource, select_worst_errors
from causalturn.labeling.markers import END_MARKER
from causalturn.reporting.run_report import write_run_report
from workload import create_parser, create_source, load_recordings, print_results

EXAMPLE_COUNT, RECORDING_SECONDS, GAP_SECONDS = 20_000, 18 * 60, 2.5


def measure_command(*arguments: object, stop_at_first_line: bool = False) -> dict[str, float]:
    """Run `causalturn` with `arguments` and return its wall time and peak memory."""
    start_time = time.perf_counter()
    command = [sys.executable, "-m", "causalturn", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        for _ in process.stdout or ():
            if stop_at_first_line:
                process.kill()
                break
        seconds = time.perf_counter() - start_time
        _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) == 2:  # other statuses are an audit's verdict
        sys.exit(f"causalturn {arguments[0]} failed")
    return {"seconds": round(seconds, 1), "megabytes": round(usage.ru_maxrss / 1000)}


def write_jsonl(path: Path, rows: Iterable[dict[str, Any]]) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def write_long_recording(utterances: Sequence[Timeline], path: Path, seconds: float) -> list[Timeline]:
    """Write `utterances` repeatedly to `path`, and return the turns with times in that file."""
    turns: list[Timeline] = []
    padded = (replace(utterance, duration=utterance.duration + GAP_SECONDS) for utterance in utterances)
    with soundfile.SoundFile(path, "w", SAMPLE_RATE, 1) as file:
        for utterance, audio in cycle(zip(utterances, map(render_timeline, padded), strict=True)):
            if (offset := file.frames / SAMPLE_RATE) >= seconds:
                break
            turns.append(replace(utterance, words=tuple(word.shift_by(offset) for word in utterance.words)))
            file.write(audio)
    return turns


def measure_report(directory: Path, run_directory: Path, ends: list[Event]) -> dict[str, float]:
    """Time a report with the metrics of `run_directory` and the errors of `ends` on the prepared recording."""
    metrics = Metrics.read(run_directory / "metrics.json")
    start_time = time.perf_counter()
    (recording,) = read_timelines(directory / "prepared")
    replay = ReplayResult({}, [ends], [score_events(Reference(recording), ends)])
    worst_errors = select_worst_errors([ErrorSource("long", [recording], replay)], Condition("clean"))
    write_run_report(directory, BenchmarkResult(metrics, worst_errors), run_directory / "pool")
    return {"seconds": round(time.perf_counter() - start_time, 1)}


def measure_at_scale(
    scale: int, manifest: str | None, utterances: Sequence[Timeline], root_directory: Path
) -> dict[str, dict[str, float]]:
    directory = root_directory / str(scale)
    directory.mkdir()
    turns = write_long_recording(utterances, directory / "long.wav", scale * RECORDING_SECONDS)
    words = [{"word": word.text, "start": word.start, "end": word.end} for turn in turns for word in turn.words]
    long_manifest = write_jsonl(directory / "long.jsonl", [{"audio_filepath": "long.wav", "words": words}])
    # A mix of cut-offs, correct ends and missed turns.
    ends = [Event("end", turn.words[index].end + 0.3, turn.text, 0.9, "model") for turn in turns for index in (0, -1)]
    ends = ends[::3]
    event_log = write_jsonl(directory / "events.jsonl", (json.loads(end.to_json("long.wav")) for end in ends))
    clips = (
        {
            "audio": "long.wav",
            "start": turn.words[0].start,
            "end": turn.words[-1].end + 0.6 + index / 1e6,
            "text": turn.text + END_MARKER,
        }
        for index, turn in enumerate(islice(cycle(turns), scale * EXAMPLE_COUNT))
    )
    overrides = [
        f"pool.sources=[{create_source(manifest, 400).model_dump_json()}]",
        f"pool.size={scale * EXAMPLE_COUNT}",
        "pool.judge=word-list",
        "pool.restyle=false",
        "eval.sets={}",
    ]
    return {
        "first event": measure_command("transcribe", directory / "long.wav", "--json", stop_at_first_line=True),
        "prepare": measure_command("prepare", long_manifest, "--out", directory / "prepared"),
        "score": measure_command("score", event_log, long_manifest),
        "report": measure_report(directory, root_directory / "smoke", ends),
        "synth": measure_command("synth", "smoke", *overrides, "--out", directory / "run"),
        "audit of our pool": measure_command("audit", directory / "run"),
        "audit of audio": measure_command("audit", write_jsonl(directory / "clips.jsonl", clips)),
    }


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--scales", type=int, nargs="+", default=[1, 10])
    arguments = parser.parse_args()
    with TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        utterances = load_recordings(arguments.manifest, 100, directory)
        result = {
            "--help": measure_command("--help"),
            "run smoke": measure_command("run", "smoke", "--out", directory / "smoke"),
        }
        for scale in arguments.scales:
            measurements = measure_at_scale(scale, arguments.manifest, utterances, directory)
            result |= {f"{name}, x{scale}": measurement for name, measurement in measurements.items()}
    print_results(result, arguments.json)


if __name__ == "__main__":
    main()
