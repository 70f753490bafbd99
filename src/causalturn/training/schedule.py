"""The learning-rate schedule."""

from collections.abc import Callable

import torch
from transformers.optimization import get_cosine_with_min_lr_schedule_with_warmup

from causalturn.training.config import TrainConfig


def create_schedule(config: TrainConfig) -> Callable[[int], float]:
    """Return the learning rate as a function of the step, counted from 1: a linear warm-up, then a cosine decay."""
    placeholder = torch.optim.SGD([torch.empty(0)], config.learning_rate)
    scheduler = get_cosine_with_min_lr_schedule_with_warmup(
        placeholder, config.warmup_steps, config.steps, min_lr=config.final_learning_rate
    )
    return lambda step: config.learning_rate * scheduler.lr_lambdas[0](step)
