"""The `train` config section."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import Field

from causalturn.core.policy import Policy
from causalturn.models.config import ModelConfig
from causalturn.training.callbacks import TrainingCallback
from causalturn.utils.settings import Proportion, Settings


class TrainConfig(Settings):
    #: The number of optimizer steps.
    steps: int = Field(1000, ge=1)
    #: The most audio in a batch, in seconds. It is ignored if `batch_size` is set.
    batch_seconds: float = Field(40, gt=0)
    #: The number of examples in a batch.
    batch_size: int | None = Field(None, ge=1)
    #: The peak learning rate, reached at the end of the warm-up.
    learning_rate: float = Field(8e-4, gt=0)
    #: The learning rate at the last step of the cosine decay.
    final_learning_rate: float = Field(1e-5, ge=0)
    #: The length of the linear warm-up.
    warmup_steps: int = Field(50, ge=0)
    #: AdamW's weight decay for the LoRA. The marker rows have none.
    weight_decay: float = Field(0.01, ge=0)
    #: The loss weight of the token after the last word, which decides whether the turn ends.
    decision_weight: float = Field(3, gt=0)
    #: The weight of the base model's distribution in the target, for words that the base model predicts correctly.
    distillation: Proportion = 0.9
    #: Whether each use of an example gets new acoustics and a spectral perturbation. It disables the encoder cache.
    augment: bool = False
    #: The size limit of the frozen encoder's cached output, in gigabytes: in GPU memory on CUDA, otherwise on disk.
    cache_gb: float = Field(20, ge=0)
    #: The number of processes that render audio. By default, up to 12 on CUDA and none otherwise.
    workers: int | None = Field(None, ge=0, le=256)
    #: Whether to use the compiled static-shape step, which is for Qwen3-ASR on a single CUDA device.
    compile: bool = False
    #: The number of steps between holdout evaluations.
    holdout_every: int = Field(250, ge=1)
    #: Which weights become the adapter: those with the `best` holdout score, or the `last`.
    keep: Literal["best", "last"] = "best"
    #: The number of steps between checkpoints.
    save_every: int = Field(50, ge=1)
    #: Whether to write TensorBoard event files to `training/tensorboard`. It needs the `tensorboard` extra.
    tensorboard: bool = False
    #: The Weights & Biases project to log to. It needs the `wandb` extra.
    wandb_project: str | None = None


@dataclass(frozen=True)
class TrainingJob:
    """Everything that the trainer reads from a run's config."""

    seed: int
    model: ModelConfig
    train: TrainConfig
    #: The policy that is saved with the adapter.
    policy: Policy
    #: The settings that are sent to an experiment tracker.
    tracked_settings: dict[str, Any] = field(default_factory=dict)
    #: Empty except on the main process.
    callbacks: Sequence[TrainingCallback] = ()
