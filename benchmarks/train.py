"""Training throughput on the Qwen3-ASR-0.6B shape with random weights, against Transformers with PEFT.

    python benchmarks/train.py [MANIFEST] [--json] [--base openai/whisper-base]

Every arm trains on examples of the paper's pool, from audio files to the optimizer step, with the same precision, LoRA,
threads and allocator. Each runs in its own process, for its peak memory. On a GPU, every arm renders audio in worker
processes, and is timed after an untimed epoch that includes its compilation.
"""

import gc
import resource
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader

from causalturn.data.pool import Split, read_pool
from causalturn.experiments.config import RunConfig
from causalturn.experiments.sources import create_pool_job
from causalturn.labeling.markers import strip_markers
from causalturn.models.adapter import attach_adapter
from causalturn.models.backbone import Backbone
from causalturn.models.device import get_default_device, select_dtype
from causalturn.models.loading import load_backbone
from causalturn.models.qwen3_fused import supports_cuda_graphs
from causalturn.training.config import TrainConfig
from causalturn.training.data_loader import BatchDataset, get_worker_count
from causalturn.training.sampler import plan_batches
from causalturn.training.trainer import create_train_step
from causalturn.utils.allocator import retain_freed_memory
from data_synth.config import PAPER_SHARES, PoolConfig
from data_synth.pool_builder import build_pool
from plain_training import collate_examples, create_plain_step
from workload import (
    add_model_options,
    append_profile,
    create_parser,
    create_source,
    measure_seconds,
    print_results,
    write_random_600m,
)

EPOCH_COUNT, RANK, MIN_POOL_SIZE = 5, 16, 400
HAS_GPU = torch.cuda.is_available()
# On a GPU, causalturn's epoch has this many times the baselines' steps, so that starting workers does not dominate it.
GPU_STEP_MULTIPLIER = 8


@dataclass(frozen=True)
class Job:
    base: str
    directory: Path
    batch_size: int
    #: Steps per epoch.
    step_count: int
    profile_path: Path | None


@dataclass(frozen=True)
class ArmResult:
    #: Seconds of audio per second, as the mean of five epochs and in the first epoch.
    throughput: float
    first_epoch_throughput: float
    warmup_seconds: float
    peak_gb: float


def sample_examples(job: Job) -> Split:
    """Return one epoch: an example from the middle of each equal slice of the pool, sorted by duration."""
    pool, count = read_pool(job.directory / "pool").train, job.batch_size * job.step_count
    indices = np.argsort(pool.durations)[(2 * np.arange(count) + 1) * len(pool) // (2 * count)]
    return replace(pool, rows=pool.rows.take(indices))


def measure_causalturn(backbone: Backbone, job: Job) -> ArmResult:
    """The first epoch fills the encoder cache, and the other four are like the second."""
    job = replace(job, step_count=job.step_count * (GPU_STEP_MULTIPLIER if HAS_GPU else 1))
    examples, is_compiled = sample_examples(job), supports_cuda_graphs(backbone)
    config = TrainConfig(
        steps=3 * job.step_count, batch_size=job.batch_size, decision_weight=1, distillation=0, compile=is_compiled
    )
    attach_adapter(backbone, RANK, seed=0)
    dataset = BatchDataset(backbone, examples, config, 0, job.directory / "encodings")
    train_step = create_train_step(Accelerator(), backbone, dataset, config)
    batches: Any = None

    def run_steps(count: int, restart: BatchDataset | None = None) -> None:
        nonlocal batches
        batches = restart.iterate_batches() if restart else batches
        for batch in islice(batches, count):
            train_step.train_batch(batch, 2e-4)

    warmup_config = (
        config.copy_with(cache_gb=0, steps=job.step_count)
        if HAS_GPU
        else config.copy_with(cache_gb=0, steps=1, batch_size=1)
    )
    warmup_dataset = BatchDataset(backbone, examples, warmup_config, 1, job.directory)
    warmup_seconds = measure_seconds(partial(run_steps, warmup_config.steps, warmup_dataset))
    gc.collect()  # a forked worker must not finalize CUDA objects
    first_seconds = measure_seconds(partial(run_steps, job.step_count, dataset))
    later_seconds = measure_seconds(partial(run_steps, job.step_count))
    mean_seconds, audio_seconds = (
        (first_seconds + (EPOCH_COUNT - 1) * later_seconds) / EPOCH_COUNT,
        sum(examples.durations),
    )
    result = ArmResult(
        audio_seconds / mean_seconds, audio_seconds / first_seconds, warmup_seconds, get_peak_gigabytes()
    )
    if job.profile_path:
        count = min(10, job.step_count)
        append_profile(job.profile_path, f"{count} training steps", partial(run_steps, count))
    return result


def measure_baseline(backbone: Backbone, job: Job, arm: str) -> ArmResult:
    """Grouping a whole pool by duration leaves almost no padding, so the batches of `tuned` and `compiled` are nearest
    neighbors in duration, from the middle of each of `job.step_count` equal slices of the pool."""
    examples, train_batch = sample_examples(job), create_plain_step(backbone, arm, RANK)
    plan = plan_batches(examples.durations, TrainConfig(steps=job.step_count, batch_size=job.batch_size), seed=0)
    if arm in ("tuned", "compiled"):
        examples = read_pool(job.directory / "pool").train
        starts = (2 * np.arange(job.step_count) + 1) * len(examples) // (2 * job.step_count) - job.batch_size // 2
        plan = [np.argsort(examples.durations)[start:][: job.batch_size].tolist() for start in starts]
    warmup_plan, worker_count = plan if HAS_GPU else [plan[0][:1]], get_worker_count(backbone.device)
    loader = DataLoader(
        examples,  # type: ignore[arg-type, var-annotated]
        batch_sampler=warmup_plan + plan,
        collate_fn=partial(collate_examples, backbone),
        num_workers=worker_count,
        multiprocessing_context="fork" if worker_count else None,
        pin_memory=HAS_GPU,
    )
    batches = iter(loader)

    def run_steps(count: int) -> None:
        for batch in islice(batches, count):
            train_batch(batch)

    warmup_seconds = measure_seconds(partial(run_steps, len(warmup_plan)))
    seconds, durations = measure_seconds(partial(run_steps, len(plan))), examples.durations
    throughput = sum(durations[index] for batch in plan for index in batch) / seconds
    return ArmResult(throughput, throughput, warmup_seconds, get_peak_gigabytes())


def get_peak_gigabytes() -> float:
    if HAS_GPU:
        return torch.cuda.max_memory_reserved() / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)


def measure_arm(arm: str, job: Job) -> ArmResult:
    retain_freed_memory()
    backbone = load_backbone(job.base, get_default_device(), select_dtype("auto", get_default_device()))
    return measure_causalturn(backbone, job) if arm == "ours" else measure_baseline(backbone, job, arm)


def prepare_inputs(manifest: str | None, job: Job, layer_count: int | None) -> Job:
    """Write the pool, and the random model unless `job.base` is set."""
    size = max(MIN_POOL_SIZE, job.batch_size * job.step_count * (GPU_STEP_MULTIPLIER if HAS_GPU else 1))
    settings = {"size": size, "shares": PAPER_SHARES, "judge": "word-list", "eager": False, "restyle": False}
    pool = PoolConfig.validate_config({"sources": [create_source(manifest, 200)], "holdout_size": 8, **settings})
    build_pool(create_pool_job(RunConfig(pool=pool), job.directory / "audio"), job.directory / "pool")
    texts = map(strip_markers, read_pool(job.directory / "pool").train.get_column("target"))
    return replace(job, base=job.base or write_random_600m(job.directory, texts, layer_count))


def run_in_process[Result](function: Callable[..., Result], *arguments: object) -> Result:
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        return executor.submit(function, *arguments).result()


def main() -> None:
    parser = create_parser(__doc__)
    add_model_options(parser)
    parser.add_argument("--whisper", action="store_const", dest="base", const="openai/whisper-base", help="As --base.")
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--steps", type=int, default=24 if HAS_GPU else 2, help="Steps in an epoch of a baseline.")
    baselines = ["stock", "tuned", "paper", "compiled"]
    parser.add_argument("--baselines", nargs="*", choices=baselines, default=baselines if HAS_GPU else baselines[:-1])
    arguments = parser.parse_args()
    with TemporaryDirectory() as directory:
        job = Job(arguments.base, Path(directory), arguments.batch_size, arguments.steps, arguments.profile)
        job = run_in_process(prepare_inputs, arguments.manifest, job, arguments.layers)
        mean_seconds, arms = float(np.mean(sample_examples(job).durations)), {}
        for name in ("ours", *arguments.baselines):
            arms[name] = run_in_process(measure_arm, name, job)
            print(name, arms[name], file=sys.stderr)
    results: dict[str, Any] = {
        "precision": str(select_dtype("auto", get_default_device())),
        "mean_seconds": mean_seconds,
    }
    causalturn_arm = arms["ours"]
    for name, arm in arms.items():
        results[f"{name}_examples_per_second"] = arm.throughput / mean_seconds
        results |= {f"{name}_warmup_seconds": arm.warmup_seconds, f"{name}_peak_gb": arm.peak_gb}
    results["ours_first_epoch_examples_per_second"] = causalturn_arm.first_epoch_throughput / mean_seconds
    results |= {f"vs_{name}": causalturn_arm.throughput / arms[name].throughput for name in arguments.baselines}
    print_results(results, arguments.json)


if __name__ == "__main__":
    main()
