"""Shared by the benchmarks: their options, speech, random model, timing and output."""

import json
import time
from argparse import ArgumentParser
from collections.abc import Callable, Iterable
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from torch.profiler import profile

from causalturn.core.timeline import Timeline
from causalturn.corpora.config import Source
from causalturn.experiments.config import RunConfig
from causalturn.experiments.sources import load_source
from causalturn.testing.random_models import QWEN_600M, write_random_qwen


def create_parser(description: str | None) -> ArgumentParser:
    """Return a parser with the options of every benchmark."""
    argument_parser = ArgumentParser(description=description)
    argument_parser.add_argument("manifest", nargs="?", help="Speech to use; by default, synthetic sentences.")
    argument_parser.add_argument("--json", action="store_true", help="Print only the last line, which is JSON.")
    return argument_parser


def add_model_options(argument_parser: ArgumentParser) -> None:
    """Add the options of the benchmarks of the 0.6B shape."""
    argument_parser.add_argument("--base", help="A checkpoint to use; by default, the 0.6B shape with random weights.")
    argument_parser.add_argument("--layers", type=int, help="Fewer decoder layers, with the encoder in proportion.")
    argument_parser.add_argument("--profile", type=Path, help="Write an operator profile to this file.")


def create_source(manifest: str | None, count: int) -> Source:
    """Return a source of `count` recordings from `manifest`, or else from Piper."""
    return Source(path=manifest, count=count, vad=True) if manifest else Source(kind="piper", split="test", count=count)


def load_recordings(manifest: str | None, count: int, directory: Path) -> list[Timeline]:
    """Load `create_source(manifest, count)`. Synthetic audio is written under `directory`."""
    return load_source(RunConfig(), create_source(manifest, count), directory / "audio")


def write_random_600m(directory: Path, texts: Iterable[str], layer_count: int | None = None) -> str:
    """Write the 0.6B shape under `directory`. Each word of `texts` is one token, as most are in the real vocabulary."""
    shape = deepcopy(QWEN_600M)
    if layer_count:
        fraction = layer_count / shape["text_config"]["num_hidden_layers"]
        shape["text_config"]["num_hidden_layers"] = layer_count
        shape["audio_config"]["encoder_layers"] = max(1, round(fraction * shape["audio_config"]["encoder_layers"]))
    return str(write_random_qwen(directory / "qwen", shape, texts))


def synchronize_device() -> None:
    if torch.cuda.is_available():
        torch.cuda.synchronize()


def measure_seconds(function: Callable[[], object]) -> float:
    """Return the wall time of `function`, including the device work that it queues."""
    synchronize_device()
    start_time = time.perf_counter()
    function()
    synchronize_device()
    return time.perf_counter() - start_time


def append_profile(path: Path, title: str, function: Callable[[], object]) -> None:
    """Profile `function`, and append its most expensive operators to `path`."""
    with profile() as profiler:
        measure_seconds(function)
    with path.open("a") as file:
        for key in ("self_device_time_total",) * torch.cuda.is_available() + ("self_cpu_time_total",):
            table = profiler.key_averages().table(sort_by=key, row_limit=30, max_name_column_width=80)
            file.write(f"{title}, by {key}\n{table}\n")


def print_results(results: dict[str, Any], as_json: bool) -> None:
    """Print a table unless `as_json`, and then one line of JSON. Floats have three significant digits."""
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else f"{torch.get_num_threads()} CPU threads"
    rounded = {key: float(f"{value:.3g}") if isinstance(value, float) else value for key, value in results.items()}
    for key, value in () if as_json else rounded.items():
        print(f"{key:<40}{value}")
    print(json.dumps({"device": device, **rounded}))
