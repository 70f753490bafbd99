"""The examples of each step, as log-mel features or as keys of the encoder cache."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from causalturn.data.pool import Split
from causalturn.labeling.markers import TOKEN_BREAK
from causalturn.models.backbone import Backbone
from causalturn.models.search_model import LogMel
from causalturn.training.augmentation import perturb_spectrum, transfer_acoustics
from causalturn.training.config import TrainConfig
from causalturn.training.encoder_cache import DiskEncoderCache, EncoderCache, MemoryEncoderCache
from causalturn.training.sampler import plan_batches, shard_batch
from causalturn.utils import distributed
from causalturn.utils.parallel import CAN_FORK

_MAX_WORKER_COUNT = 12
_PREFETCHED_BATCHES_PER_WORKER = 4
# The encoder cache takes at most this fraction of the GPU memory that is free after loading the model.
_GPU_CACHE_FRACTION = 0.4
# An upper bound on the padding frames in an encoder output.
_MAX_PADDING_FRAMES = 48


@dataclass(frozen=True)
class TrainingItem:
    """One example, ready for a training step."""

    seconds: float
    context: str
    #: The target tokens, including the stop token.
    target: list[int]
    #: Whether the base model's distribution is part of the target. It is not for dictation, whose format differs.
    is_distilled: bool
    #: None if the encoder cache holds `cache_key`.
    features: LogMel | None
    cache_key: int


@dataclass(frozen=True)
class Batch:
    """This process's shard of a step, sorted by ascending duration."""

    items: list[TrainingItem]
    #: The audio duration of the whole step, over all processes.
    seconds: float
    #: If there are more processes than examples, the extra ones repeat an example with zero loss weight.
    is_placeholder: bool = False


def get_worker_count(device: torch.device) -> int:
    """Return the default of `train.workers`. Without a GPU, workers would only take cores from the model."""
    free_core_count = (os.cpu_count() or 1) // distributed.get_world_size() - 1
    return max(0, min(_MAX_WORKER_COUNT, free_core_count)) if device.type == "cuda" else 0


class BatchDataset(Dataset[Batch]):
    """Maps a step, counted from 0, to its batch.

    Args:
        backbone: Supplies the tokenizer and the feature extractor.
        examples: The training split.
        config: The `train` config section.
        seed: Seeds the order of the examples and the augmentation.
        cache_directory: The directory of the encoder cache. On CUDA, the cache is in GPU memory instead.
        start_step: The number of steps that a resumed run has completed.
    """

    def __init__(
        self,
        backbone: Backbone,
        examples: Split,
        config: TrainConfig,
        seed: int,
        cache_directory: Path,
        start_step: int = 0,
    ):
        self._backbone = backbone
        self._examples = examples
        self._config = config
        self._seed = seed
        self._durations = examples.durations
        #: The example indices of each step.
        self.plan = plan_batches(self._durations, config, seed)
        self._steps = range(start_step, len(self.plan))
        self._cache_keys = examples.first_audio_indices
        max_bytes = 0 if config.augment else config.cache_gb * 1e9
        keys_by_step = ((step, self._get_cache_keys(indices)) for step, indices in enumerate(self.plan))
        self._disk_cache = DiskEncoderCache(cache_directory, keys_by_step, max_bytes, backbone.device)
        is_cuda = backbone.device.type == "cuda"
        self._cache: EncoderCache = self._create_gpu_cache(max_bytes) if is_cuda else self._disk_cache

    def _create_gpu_cache(self, max_bytes: float) -> MemoryEncoderCache:
        backbone = self._backbone
        free_bytes, _ = torch.cuda.mem_get_info(backbone.device)
        frame_bytes = backbone.embeddings[0].nbytes
        byte_counts = [
            (seconds * backbone.frame_rate + _MAX_PADDING_FRAMES) * frame_bytes for seconds in self._durations
        ]
        keys_by_step = [
            (step, self._get_cache_keys(self._get_shard(step) or self.plan[step][:1])) for step in self._steps
        ]
        return MemoryEncoderCache(keys_by_step, byte_counts, min(max_bytes, _GPU_CACHE_FRACTION * free_bytes))

    def _get_cache_keys(self, indices: Sequence[int]) -> list[int]:
        return [self._cache_keys[index] for index in indices]

    def _get_shard(self, step: int) -> list[int]:
        return shard_batch(self.plan[step], self._durations, distributed.get_world_size())[distributed.get_rank()]

    def __getitem__(self, step: int) -> Batch:
        indices, shard = self.plan[step], self._get_shard(step)
        items = [self._load_item(step, index) for index in shard or indices[:1]]
        return Batch(items, sum(self._durations[index] for index in indices), is_placeholder=not shard)

    def _load_item(self, step: int, index: int) -> TrainingItem:
        backbone, example, cache_key = self._backbone, self._examples[index], self._cache_keys[index]
        features = None
        if self._config.augment:
            rng = np.random.default_rng([self._seed, step, index])
            augmented = transfer_acoustics(example, self._examples[int(rng.integers(len(self._examples)))], rng)
            features = perturb_spectrum(backbone.compute_log_mel(augmented.render_audio()), rng)
        elif not self._cache.contains(cache_key, step):
            features = backbone.compute_log_mel(example.render_audio())
        target = backbone.tokenize_target(example.target)
        is_distilled = self._config.distillation > 0 and TOKEN_BREAK not in example.target
        return TrainingItem(example.cut, example.context, target, is_distilled, features, cache_key)

    def iterate_batches(self) -> Iterator[Batch]:
        """Return the batches from `start_step` on. Worker processes start immediately."""
        worker_count = get_worker_count(self._backbone.device) if self._config.workers is None else self._config.workers
        if not (worker_count and CAN_FORK):
            return map(self.__getitem__, self._steps)
        loader = DataLoader(
            self,
            batch_size=None,
            sampler=self._steps,
            collate_fn=lambda batch: batch,
            num_workers=worker_count,
            prefetch_factor=_PREFETCHED_BATCHES_PER_WORKER,
            multiprocessing_context="fork",
        )
        return iter(loader)

    def get_frozen_outputs(
        self, items: Sequence[TrainingItem], encode: Callable[[Sequence[LogMel]], Sequence[Tensor]]
    ) -> list[Tensor]:
        """Return the frozen encoder's (frames, width) output for each of `items`, from the cache or from `encode`."""
        features = [item.features for item in items if item.features is not None]
        computed = iter(encode(features) if features else ())
        outputs = []
        for item in items:
            outputs.append(self._cache.read(item.cache_key) if item.features is None else next(computed))
            if item.features is not None:
                self._cache.write(item.cache_key, outputs[-1])
        return outputs

    def clear_cache(self) -> None:
        """Remove the cached encoder outputs, including those that an earlier attempt on another device wrote."""
        self._cache.clear()
        self._disk_cache.clear()
