"""The training loop, for every backbone."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import torch
from accelerate import Accelerator, DistributedType
from torch import Tensor

from causalturn.data.pool import Pool
from causalturn.inference.engine import Engine
from causalturn.models.adapter import attach_adapter, load_adapter_weights, save_adapter
from causalturn.models.adapter_record import CheckpointScore, TrainingSummary, resolve_adapter_directory
from causalturn.models.backbone import Backbone
from causalturn.models.device import select_device, select_dtype
from causalturn.models.loading import load_backbone
from causalturn.models.qwen3_asr import Qwen3ASR
from causalturn.training.checkpoint import (
    CHECKPOINT_FILE,
    TrainingState,
    load_optimizer_state,
    load_training_state,
    save_checkpoint,
)
from causalturn.training.config import TrainConfig, TrainingJob
from causalturn.training.data_loader import BatchDataset
from causalturn.training.history import HISTORY_FILE, HoldoutScore, select_best_score
from causalturn.training.monitor import open_monitor
from causalturn.training.schedule import create_schedule
from causalturn.training.static_step import StaticTrainStep
from causalturn.training.train_step import EagerTrainStep, TrainStep
from causalturn.training.validation import create_request_loader, score_holdout
from causalturn.utils import distributed
from causalturn.utils.allocator import trim_heap
from causalturn.utils.errors import InputError
from causalturn.utils.logging import log_message

# Reading the loss synchronizes with the device, so it is read only at this interval of steps.
_LOG_INTERVAL = 10

#: Returns additional holdout measurements of an engine, by name.
type Probe = Callable[[Engine], dict[str, float]]
#: Returns a warning about the holdout scores so far, or None.
type HistoryCheck = Callable[[Sequence[HoldoutScore]], str | None]


def train(
    job: TrainingJob,
    pool: Pool,
    directory: Path,
    adapter_directory: Path,
    probe: Probe | None = None,
    check_history: HistoryCheck | None = None,
) -> None:
    """Train an adapter, resuming from a checkpoint if there is one.

    Args:
        job: The settings.
        pool: The training and holdout examples.
        directory: Holds the checkpoint, the history and the encoder cache.
        adapter_directory: Receives the weights that `train.keep` selects.
        probe: Called at each holdout evaluation.
        check_history: Called after each holdout evaluation.
    """
    config, accelerator = job.train, Accelerator()
    device = _select_training_device(job.model.device, accelerator)
    backbone = load_backbone(job.model.base, device, select_dtype(job.model.precision, device), job.model.language)
    backbone.adapted_encoder_fraction = job.model.adapted_encoder
    adapter = attach_adapter(backbone, job.model.rank, job.seed)
    if job.model.start:
        load_adapter_weights(adapter, backbone, resolve_adapter_directory(job.model.start))
    weights: dict[str, Tensor] = {name: weight for name, weight in adapter.named_parameters() if weight.requires_grad}
    directory.mkdir(parents=True, exist_ok=True)
    checkpoint_path = directory / CHECKPOINT_FILE
    state = load_training_state(checkpoint_path, weights)  # before DeepSpeed copies the weights
    dataset = BatchDataset(backbone, pool.train, config, job.seed, directory / "encodings", state.step)
    train_step = create_train_step(accelerator, backbone, dataset, config)
    if state.step:
        load_optimizer_state(checkpoint_path, train_step)
        log_message(f"resuming after step {state.step}")
    load_request = create_request_loader(backbone, pool.holdout, job.policy.tokens_per_second)
    get_learning_rate = create_schedule(config)
    pending_losses: list[Tensor] = []
    start_time = time.monotonic() - state.seconds
    batches = dataset.iterate_batches()  # workers fork before the progress bar starts its thread
    with open_monitor(job, state.step, directory) as monitor:
        for step, batch in enumerate(batches, state.step + 1):
            learning_rate = get_learning_rate(step)
            pending_losses.append(train_step.train_batch(batch, learning_rate))
            state.step = step
            state.audio_seconds += batch.seconds
            monitor.advance_step()
            should_score = step % config.holdout_every == 0 or step == config.steps
            should_save = should_score or step % config.save_every == 0
            if should_save or step % _LOG_INTERVAL == 0:
                mean_loss, pending_losses = accelerator.reduce(torch.stack(pending_losses).mean(), "mean").item(), []
                if not math.isfinite(mean_loss):
                    raise InputError(f"the loss is not finite at step {step}: lower train.learning_rate")
                state.losses.append((step, mean_loss))
                monitor.log_loss(step, mean_loss, learning_rate)
            if should_score:
                engine = train_step.get_engine()
                score = score_holdout(engine, pool.holdout, step, load_request)
                state.holdout.append(replace(score, probes=probe(engine)) if probe else score)
                monitor.log_holdout(state.holdout[-1], check_history(state.holdout) if check_history else None)
                if config.keep == "best" and select_best_score(state.holdout).step == step:
                    state.best_weights = {name: value.detach().to("cpu", copy=True) for name, value in weights.items()}
            if should_save:
                trim_heap()
                state.seconds = time.monotonic() - start_time
                save_checkpoint(checkpoint_path, weights, train_step, state)
    for name, weight in weights.items():
        weight.data = state.best_weights.get(name, weight.data).to(weight.device, copy=True)

    def write_outputs() -> None:
        state.to_history().write(directory / HISTORY_FILE)
        summary = _summarize_training(state, config, backbone.dtype, pool.record.synthetic)
        save_adapter(adapter, backbone, adapter_directory, job.policy, summary)
        dataset.clear_cache()

    distributed.run_on_main_process(write_outputs)


def create_train_step(
    accelerator: Accelerator, backbone: Backbone, dataset: BatchDataset, config: TrainConfig
) -> TrainStep:
    """Return the implementation that `config.compile` selects."""
    if not config.compile:
        return EagerTrainStep(accelerator, backbone, dataset, config)
    is_single_process = accelerator.distributed_type == DistributedType.NO
    if not (is_single_process and isinstance(backbone, Qwen3ASR) and backbone.device.type in ("cpu", "cuda")):
        raise InputError("train.compile=true needs Qwen3-ASR in a single process on a CPU or CUDA device")
    return StaticTrainStep(backbone, dataset, config)


def _select_training_device(name: str, accelerator: Accelerator) -> torch.device:
    if name == "auto" or name == accelerator.device.type:
        return accelerator.device
    if distributed.get_world_size() > 1:
        raise InputError(f"model.device is {name}, but accelerate launch assigned {accelerator.device}: use auto")
    return select_device(name)


def _summarize_training(
    state: TrainingState, config: TrainConfig, dtype: torch.dtype, is_synthetic: bool
) -> TrainingSummary:
    score = select_best_score(state.holdout) if config.keep == "best" else state.holdout[-1]
    return TrainingSummary(
        steps=state.step,
        seconds=round(state.seconds),
        audio_seconds=round(state.audio_seconds),
        precision=str(dtype).removeprefix("torch."),
        synthetic=is_synthetic,
        best=CheckpointScore(**{name: value for name, value in asdict(score).items() if name != "p_end"}),
    )
