"""Test and benchmark causalturn on a GPU host, with no download.

    python benchmarks/gpu_check.py OUTPUT_DIRECTORY [--parts paper]

Each part has a timeout. `results.json` is rewritten after each part, `profile.txt` holds the operator profiles, and
`log.txt` the output. The exit status is 1 if a part failed. The `paper` part, which is not run by default, times the
12,000 steps of the `paper-endpoint` preset with an empty compiler cache.
"""

import json
import os
import signal
import subprocess
import sys
import time
from argparse import ArgumentParser
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TextIO

import torch

from causalturn.testing.corpora import WORDS, write_generated_corpus
from causalturn.training.checkpoint import CHECKPOINT_FILE
from causalturn.training.history import HISTORY_FILE, TrainingHistory
from workload import write_random_600m

REPOSITORY = Path(__file__).resolve().parents[1]
GPU_TESTS = (
    "tests/models/test_attention.py",
    "tests/inference/test_static_engine.py",
    "tests/training/test_train_step.py",
    "tests/training/test_static_step.py",
)
TIMEOUT_SECONDS = {"tests": 200, "resume": 200, "train": 300, "decode": 200, "paper": 450}
RECORDING_COUNT = 400


@dataclass
class Checks:
    directory: Path
    manifest: Path
    base: str
    profile_path: Path
    log_file: TextIO
    #: The `time.monotonic` value at which the current part times out.
    deadline: float = 0.0

    @contextmanager
    def start_python(self, *arguments: object, **environment: str) -> Iterator[subprocess.Popen[str]]:
        """Start a process, and kill it and its workers on exit."""
        with subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            cwd=REPOSITORY,
            env=os.environ | environment,
            stdout=subprocess.PIPE,
            stderr=self.log_file,
            text=True,
            process_group=0,
        ) as process:
            try:
                yield process
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)

    def run_python(self, *arguments: object, **environment: str) -> str:
        """Run a process to completion, and return the last line of its standard output."""
        with self.start_python(*arguments, **environment) as process:
            output, _ = process.communicate(timeout=self.deadline - time.monotonic())
        print(output, file=self.log_file, flush=True)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, process.args)
        return output.strip().rpartition("\n")[2]

    def get_run_arguments(self, name: str, *overrides: str) -> list[object]:
        inputs = (f"corpus={self.manifest.parent}", f"model.base={self.base}")
        sources = (f"pool.sources=[{self.manifest.name}]", "pool.source_weights={}")
        # The generated words have no syntax, so the audit's verdict on them is meaningless.
        settings = ("pool.restyle=false", "eval.sets={}", "study_of_leaks=true", "train.compile=true")
        return ["paper-endpoint", *inputs, *sources, *settings, *overrides, "--out", self.directory / name]

    def summarize_run(self, name: str) -> dict[str, Any]:
        history = TrainingHistory.read(self.directory / name / "training" / HISTORY_FILE)
        return {
            "steps": history.step,
            "loop_seconds": round(history.seconds, 1),
            "audio_seconds_per_step": round(history.audio_seconds / history.step, 1),
            "holdouts": len(history.holdout),
            "first_loss": history.losses[0][1],
            "last_loss": history.losses[-1][1],
        }

    def run_tests(self) -> dict[str, Any]:
        return {"summary": self.run_python("-m", "pytest", "--numprocesses=6", *GPU_TESTS, OMP_NUM_THREADS="1")}

    def run_resume(self) -> dict[str, Any]:
        """Kill a short run after its first holdout and checkpoint, and resume it."""
        overrides = ("pool.size=800", "train.steps=400", "train.holdout_every=200")
        command = ("-m", "causalturn", "train", *self.get_run_arguments("resume", *overrides))
        with self.start_python(*command) as process:
            while not (self.directory / "resume" / "training" / CHECKPOINT_FILE).exists():
                if process.poll() is not None or time.monotonic() > self.deadline:
                    raise subprocess.SubprocessError("the run wrote no checkpoint")
                time.sleep(0.05)
        self.run_python(*command)
        adapter, audio = self.directory / "resume" / "adapter", self.manifest.with_name("0.flac")
        self.run_python("-m", "causalturn", "transcribe", audio, "--adapter", adapter, "--precision", "bf16")
        summary = self.summarize_run("resume")
        if summary["last_loss"] >= summary["first_loss"]:
            raise subprocess.SubprocessError(f"the loss did not decrease: {summary}")
        return summary

    def run_paper(self) -> dict[str, Any]:
        arguments = self.get_run_arguments("paper")
        self.run_python("-m", "causalturn", "synth", *arguments)
        start_time, cache_directory = time.monotonic(), str(self.directory / "compiler-cache")
        caches = dict.fromkeys(("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"), cache_directory)
        self.run_python("-m", "causalturn", "train", *arguments, **caches)
        return {"command_seconds": round(time.monotonic() - start_time, 1), **self.summarize_run("paper")}

    def run_benchmark(self, *arguments: object) -> dict[str, Any]:
        return json.loads(self.run_python(*arguments, "--json", "--base", self.base, "--profile", self.profile_path))

    def get_parts(self) -> dict[str, Callable[[], dict[str, Any]]]:
        return {
            "tests": self.run_tests,
            "resume": self.run_resume,
            "train": lambda: self.run_benchmark("benchmarks/train.py", self.manifest),
            "decode": lambda: self.run_benchmark("benchmarks/decode.py"),
            "paper": self.run_paper,
        }


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--parts", nargs="+", choices=TIMEOUT_SECONDS, default=["tests", "resume", "train", "decode"])
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        parser.exit(2, "gpu_check: no CUDA device is available\n")
    output_directory = arguments.output_directory.resolve()
    output_directory.mkdir(parents=True, exist_ok=True)
    (profile_path := output_directory / "profile.txt").write_text("")
    results: dict[str, Any] = {"device": torch.cuda.get_device_name(), "torch": torch.__version__}
    with TemporaryDirectory() as name, (output_directory / "log.txt").open("w") as log_file:
        directory = Path(name)
        manifest = write_generated_corpus(directory / "corpus", RECORDING_COUNT)
        base = write_random_600m(directory, [" " + " ".join(WORDS), *WORDS, *map(str.title, WORDS)])
        checks = Checks(directory, manifest, base, profile_path, log_file)
        for part in arguments.parts:
            start_time = time.monotonic()
            checks.deadline = start_time + TIMEOUT_SECONDS[part]
            try:
                result = checks.get_parts()[part]()
            except subprocess.SubprocessError as error:
                result = {"error": str(error)}
            results[part] = result | {"seconds": round(time.monotonic() - start_time)}
            (output_directory / "results.json").write_text(json.dumps(results, indent=1) + "\n")
            print(part, json.dumps(results[part]), flush=True)
    sys.exit(any("error" in results[part] for part in arguments.parts))


if __name__ == "__main__":
    main()
