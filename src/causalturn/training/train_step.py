"""The eager optimizer step, for every backbone, on one device or several."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch
from accelerate import Accelerator, DistributedType
from torch import Tensor, nn

from causalturn.inference.engine import Engine
from causalturn.inference.torch_engine import TorchEngine
from causalturn.models.backbone import Backbone
from causalturn.models.device import to_device
from causalturn.models.fused_lora import FusedLora
from causalturn.training.config import TrainConfig
from causalturn.training.data_loader import Batch, BatchDataset, TrainingItem
from causalturn.training.loss import Labels, compute_target_logits, compute_token_losses
from causalturn.utils import distributed

MAX_GRADIENT_NORM = 1.0
# A longer batch is split into micro-batches, which bounds the activation memory.
_MICRO_BATCH_SECONDS, _CUDA_MICRO_BATCH_SECONDS = 22.0, 800.0


class TrainStep(Protocol):
    """One optimizer step."""

    optimizer: torch.optim.Optimizer
    #: Whether each process holds only its shard of the optimizer state.
    is_sharded: bool

    def train_batch(self, batch: Batch, learning_rate: float) -> Tensor:
        """Update the weights without synchronizing with the device. Return this process's scalar loss, whose mean
        over the processes is the loss of the step."""

    def get_engine(self) -> Engine:
        """Return an engine that is valid until the next `train_batch`."""


def create_optimizer(backbone: Backbone, config: TrainConfig, capturable: bool = False) -> torch.optim.Optimizer:
    """Return AdamW for the trainable weights. If `capturable`, its learning rate is a tensor on the device."""
    lora_weights = [weight for weight in backbone.trainable_weights if weight is not backbone.marker_rows]
    # The marker rows are embeddings, not offsets from them, so they must not decay towards zero.
    groups: list[dict[str, Any]] = [{"params": lora_weights}, {"params": [backbone.marker_rows], "weight_decay": 0.0}]
    learning_rate = torch.tensor(config.learning_rate, device=backbone.device) if capturable else config.learning_rate
    is_fused = backbone.device.type in ("cpu", "cuda")
    return torch.optim.AdamW(
        groups, learning_rate, weight_decay=config.weight_decay, fused=is_fused, capturable=capturable
    )


class _LossModule(nn.Module):
    """Registers only the trainable weights, so that DDP and DeepSpeed never copy or cast the frozen ones."""

    def __init__(self, weights: Sequence[Tensor], compute_loss: Callable[[Sequence[TrainingItem]], Tensor]):
        super().__init__()
        self.weights = nn.ParameterList(weights)
        self._compute_loss = compute_loss

    def forward(self, items: Sequence[TrainingItem], scale: Tensor) -> Tensor:
        return self._compute_loss(items) * scale


class EagerTrainStep:
    """Implements `TrainStep` with concatenated examples and no padding. `backbone` must have an adapter attached."""

    def __init__(self, accelerator: Accelerator, backbone: Backbone, dataset: BatchDataset, config: TrainConfig):
        self._accelerator = accelerator
        self._backbone = backbone
        self._dataset = dataset
        self._config = config
        self._lora = FusedLora(backbone.model)
        self._weights = backbone.trainable_weights
        self.is_sharded = accelerator.distributed_type == DistributedType.DEEPSPEED
        if self.is_sharded:
            accelerator.state.deepspeed_plugin.deepspeed_config.update(
                train_micro_batch_size_per_gpu=1, gradient_accumulation_steps=1, gradient_clipping=MAX_GRADIENT_NORM
            )
        self._is_distributed = self.is_sharded or distributed.get_world_size() > 1
        self.optimizer = create_optimizer(backbone, config)
        self._loss_module, self._wrapped_optimizer = _LossModule(self._weights, self._compute_loss), self.optimizer
        if self._is_distributed:
            self._loss_module, self._wrapped_optimizer = accelerator.prepare(self._loss_module, self.optimizer)

    def train_batch(self, batch: Batch, learning_rate: float) -> Tensor:
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate
        shard_weight = float(not batch.is_placeholder)
        weight_sum = shard_weight * Labels.from_items(self._backbone, batch.items, self._config).loss_weights.sum()
        scale = shard_weight / self._accelerator.reduce(to_device(float(weight_sum), self._backbone.device), "mean")
        losses = []
        for items in self._split_micro_batches(batch.items):
            loss = self._loss_module(items, scale)
            self._accelerator.backward(loss)
            losses.append(loss.detach())
        self._accelerator.clip_grad_norm_(self._weights, MAX_GRADIENT_NORM)
        self._wrapped_optimizer.step()
        self._wrapped_optimizer.zero_grad()
        return torch.stack(losses).sum()

    def get_engine(self) -> Engine:
        return TorchEngine(self._backbone)

    def _split_micro_batches(self, items: list[TrainingItem]) -> list[list[TrainingItem]]:
        """Split into similar durations. Distributed processes all-reduce after each backward, so they do not split."""
        total_seconds = sum(item.seconds for item in items)
        max_seconds = _CUDA_MICRO_BATCH_SECONDS if self._backbone.device.type == "cuda" else _MICRO_BATCH_SECONDS
        count = 1 if self._is_distributed else -(-total_seconds // max_seconds)
        micro_batches: dict[int, list[TrainingItem]] = {}
        offset = 0.0
        for item in items:
            micro_batches.setdefault(int((offset + item.seconds / 2) * count / total_seconds), []).append(item)
            offset += item.seconds
        return list(micro_batches.values())

    def _compute_loss(self, items: Sequence[TrainingItem]) -> Tensor:
        backbone, items = self._backbone, sorted(items, key=lambda item: not item.is_distilled)
        outputs = self._dataset.get_frozen_outputs(items, backbone.encode_frozen)
        contexts, targets = [item.context for item in items], [item.target for item in items]
        base_logits = None
        if count := sum(item.is_distilled for item in items):
            with torch.no_grad(), self._lora.disable_adapter():
                base_logits = compute_target_logits(backbone, outputs[:count], contexts[:count], targets[:count])
        logits = compute_target_logits(backbone, outputs, contexts, targets)
        labels = Labels.from_items(backbone, items, self._config)
        token_ids, loss_weights, distillation_weights = (
            to_device(values, backbone.device)
            for values in (labels.token_ids, labels.loss_weights, labels.distillation_weights)
        )
        return compute_token_losses(backbone, logits, token_ids, distillation_weights, base_logits) @ loss_weights
