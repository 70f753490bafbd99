"""Fits a forecast head to cached features."""

import math
from collections.abc import Sequence
from copy import deepcopy

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from causalturn.core.samples import FloatArray
from causalturn.labeling.forecast_targets import CLASS_COUNT, FINISHED_CLASS
from causalturn.models.forecast_head import ForecastHead

FOLD_COUNT = 4
_HIDDEN_SIZE = 64
_INPUT_DROPOUT, _HIDDEN_DROPOUT = 0.4, 0.3
_LEARNING_RATE, _WEIGHT_DECAY = 1e-3, 0.3
_BATCH_SIZE = 64
_EPOCHS, _MIN_STEPS = 10, 150
_TEMPERATURE_BOUNDS = (0.5, 10.0)
_MIN_STANDARD_DEVIATION = 1e-3

#: A network after some optimizer steps: their number, and its frozen hidden and output layers.
type _Snapshot = tuple[int, nn.Linear, nn.Linear]


def fit_forecast_head(
    inputs: FloatArray, targets: NDArray[np.int64], groups: Sequence[str], seed: int
) -> tuple[ForecastHead, FloatArray]:
    """Fit one network per cross-validation fold, calibrate them on their held-out stops, and average their logits.

    Args:
        inputs: (stops, input size).
        targets: (stops,) classes at their natural frequency. Balancing them would miscalibrate the head.
        groups: The speaker or recording of each stop; at least `FOLD_COUNT` distinct ones. No group spans folds.
        seed: Seeds the folds, the initial weights and the batch order.

    Returns:
        The head, and the (stops, classes) calibrated probabilities from the network that did not train on each stop.
    """
    heads_by_step, held_out_forecasts = fit_forecast_snapshots(inputs, targets, groups, seed, snapshot_count=1)
    return heads_by_step[max(heads_by_step)], held_out_forecasts


def fit_forecast_snapshots(
    inputs: FloatArray, targets: NDArray[np.int64], groups: Sequence[str], seed: int, snapshot_count: int
) -> tuple[dict[int, ForecastHead], FloatArray]:
    """As `fit_forecast_head`, but return the head at `snapshot_count` evenly spaced steps, by the first fold's step."""
    mean, deviation = inputs.mean(axis=0), inputs.std(axis=0) + _MIN_STANDARD_DEVIATION
    standardized, labels = torch.from_numpy((inputs - mean) / deviation), torch.from_numpy(targets)
    names, group_indices = np.unique(groups, return_inverse=True)
    folds = torch.from_numpy(np.random.default_rng(seed).permutation(len(names))[group_indices] % FOLD_COUNT)
    held_out_logits = torch.zeros(len(inputs), CLASS_COUNT)
    snapshots_by_fold = []
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        for fold in range(FOLD_COUNT):
            snapshots_by_fold.append(_train_network(standardized[folds != fold], labels[folds != fold], snapshot_count))
            _, hidden, output = snapshots_by_fold[-1][-1]
            held_out_logits[folds == fold] = output(hidden(standardized[folds == fold]).relu())
    temperature = minimize_scalar(
        lambda value: _compute_loss(held_out_logits / float(value), labels).item(), bounds=_TEMPERATURE_BOUNDS
    ).x.item()
    heads_by_step = {
        snapshots[0][0]: _merge_networks(snapshots, mean, deviation, temperature)
        for snapshots in zip(*snapshots_by_fold, strict=True)
    }
    return heads_by_step, (held_out_logits / temperature).softmax(dim=1).numpy()


def _merge_networks(
    snapshots: Sequence[_Snapshot], mean: FloatArray, deviation: FloatArray, temperature: float
) -> ForecastHead:
    """The mean of several networks' logits is one network with their hidden units side by side."""
    layers = [(hidden, output) for _, hidden, output in snapshots]
    hidden_weight = torch.cat([hidden.weight for hidden, _ in layers]).numpy() / deviation
    output_scale = 1 / (FOLD_COUNT * temperature)
    return ForecastHead(
        hidden_weight=hidden_weight,
        hidden_bias=torch.cat([hidden.bias for hidden, _ in layers]).numpy() - hidden_weight @ mean,
        output_weight=torch.cat([output.weight for _, output in layers], dim=1).numpy() * output_scale,
        output_bias=torch.stack([output.bias for _, output in layers]).sum(dim=0).numpy() * output_scale,
    )


def _train_network(inputs: Tensor, labels: Tensor, snapshot_count: int) -> list[_Snapshot]:
    """Return `snapshot_count` evenly spaced snapshots for (stops, input size) `inputs` and (stops,) `labels`."""
    hidden, output = nn.Linear(inputs.shape[1], _HIDDEN_SIZE), nn.Linear(_HIDDEN_SIZE, CLASS_COUNT)
    network = nn.Sequential(nn.Dropout(_INPUT_DROPOUT), hidden, nn.ReLU(), nn.Dropout(_HIDDEN_DROPOUT), output)
    steps_per_epoch = math.ceil(len(inputs) / _BATCH_SIZE)
    epoch_count = max(_EPOCHS, math.ceil(_MIN_STEPS / steps_per_epoch))
    optimizer = torch.optim.AdamW(network.parameters(), _LEARNING_RATE, weight_decay=_WEIGHT_DECAY)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epoch_count * steps_per_epoch)
    snapshot_steps = np.linspace(0, epoch_count * steps_per_epoch, snapshot_count + 1)[1:].round()
    snapshots = []
    for _ in range(epoch_count):
        for indices in torch.randperm(len(inputs)).split(_BATCH_SIZE):
            optimizer.zero_grad()
            _compute_loss(network(inputs[indices]), labels[indices]).backward()
            optimizer.step()
            scheduler.step()
            if (step := scheduler.last_epoch) in snapshot_steps:
                snapshots.append((step, deepcopy(hidden).requires_grad_(False), deepcopy(output).requires_grad_(False)))
    return snapshots


def _compute_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy over all classes, plus that of finished against resumed. Both are proper scoring rules."""
    finished_log_odds = logits[:, FINISHED_CLASS] - logits[:, :FINISHED_CLASS].logsumexp(dim=1)
    is_finished = (labels == FINISHED_CLASS).float()
    return cross_entropy(logits, labels) + binary_cross_entropy_with_logits(finished_log_odds, is_finished)
