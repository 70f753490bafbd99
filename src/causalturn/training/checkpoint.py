"""The state that resumes a run, in one safetensors file that is replaced atomically."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Json, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from causalturn.training.history import HoldoutScore, TrainingHistory
from causalturn.training.train_step import TrainStep
from causalturn.utils import distributed
from causalturn.utils.errors import InputError, format_validation_error
from causalturn.utils.files import write_bytes

CHECKPOINT_FILE = "checkpoint.safetensors"


class _CheckpointMetadata(BaseModel):
    """The safetensors header, whose values are strings."""

    model_config = ConfigDict(extra="forbid")

    version: Literal["1"] = "1"
    progress: Json[TrainingHistory]
    #: How the optimizer state is sharded.
    layout: str


@dataclass
class TrainingState:
    """The mutable counterpart of `TrainingHistory`, with the weights of the best holdout score."""

    step: int = 0
    seconds: float = 0.0
    audio_seconds: float = 0.0
    losses: list[tuple[int, float]] = field(default_factory=list)
    holdout: list[HoldoutScore] = field(default_factory=list)
    best_weights: dict[str, Tensor] = field(default_factory=dict)

    def to_history(self) -> TrainingHistory:
        return TrainingHistory(**{name: getattr(self, name) for name in TrainingHistory.model_fields})


def save_checkpoint(path: Path, weights: dict[str, Tensor], train_step: TrainStep, state: TrainingState) -> None:
    """Write `weights`, the optimizer state and `state` to `path`. Every process must call this."""
    local_shard = {
        f"{index}/{name}": value.cpu()
        for index, parameter_state in train_step.optimizer.state_dict()["state"].items()
        for name, value in parameter_state.items()
    }
    shards = distributed.gather_objects(local_shard) if train_step.is_sharded else [local_shard]
    tensors = {f"optimizer/{rank}/{name}": value for rank, shard in enumerate(shards) for name, value in shard.items()}
    tensors |= {f"weights/{name}": weight.detach().to("cpu", copy=True) for name, weight in weights.items()}
    tensors |= {f"best/{name}": weight for name, weight in state.best_weights.items()}
    metadata = {
        "version": "1",
        "progress": state.to_history().model_dump_json(),
        "layout": _describe_layout(train_step),
    }
    distributed.run_on_main_process(lambda: write_bytes(path, save(tensors, metadata)))


def load_training_state(path: Path, weights: dict[str, Tensor]) -> TrainingState:
    """Restore `weights` in place, and return the saved state. If `path` does not exist, return the initial state."""
    if not path.exists():
        return TrainingState()
    with _open_checkpoint(path) as (file, metadata):
        state = TrainingState(**dict(metadata.progress))
        for name, weight in weights.items():
            weight.data.copy_(file.get_tensor(f"weights/{name}"))
        for key in file.offset_keys():
            if key.startswith("best/"):
                state.best_weights[key.removeprefix("best/")] = file.get_tensor(key).clone()
    return state


def load_optimizer_state(path: Path, train_step: TrainStep) -> None:
    """Restore this process's shard of the optimizer state, or raise `InputError` if the sharding differs."""
    state: dict[int, dict[str, Tensor]] = {}
    with _open_checkpoint(path) as (file, metadata):
        if metadata.layout != _describe_layout(train_step):
            raise InputError(f"{path} was saved {metadata.layout}: resume it that way, or choose another --out")
        prefix = f"optimizer/{distributed.get_rank() if train_step.is_sharded else 0}/"
        for key in file.offset_keys():
            if key.startswith(prefix):
                index, _, name = key.removeprefix(prefix).partition("/")
                state.setdefault(int(index), {})[name] = file.get_tensor(key).clone()
    train_step.optimizer.load_state_dict({**train_step.optimizer.state_dict(), "state": state})


@contextmanager
def _open_checkpoint(path: Path) -> Iterator[tuple[Any, _CheckpointMetadata]]:
    try:
        with safe_open(path, "pt") as file:
            yield file, _CheckpointMetadata.model_validate(file.metadata())
    except (SafetensorError, ValidationError) as error:
        cause = format_validation_error(error) if isinstance(error, ValidationError) else error
        raise InputError(
            f"{path} is damaged or from a later release ({cause}): delete it to train from the start"
        ) from error


def _describe_layout(train_step: TrainStep) -> str:
    if train_step.is_sharded:
        return f"under DeepSpeed on {distributed.get_world_size()} processes"
    return "without DeepSpeed"
