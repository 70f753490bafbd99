"""The static-shape step against the eager one. On a GPU, these tests also cover its compilation and CUDA graphs."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from accelerate import Accelerator
from torch.profiler import profile

from causalturn.inference.engine import DecodeRequest
from causalturn.models.cuda_graph import GraphRunner
from causalturn.training import packing
from causalturn.training.checkpoint import TrainingState, load_optimizer_state, load_training_state, save_checkpoint
from causalturn.training.config import TrainConfig
from causalturn.training.data_loader import Batch, BatchDataset
from causalturn.training.packing import SHAPES, TokenSequence, pack_sequences, split_micro_batches
from causalturn.training.static_step import StaticTrainStep
from causalturn.training.train_step import EagerTrainStep
from causalturn.training.trainer import create_train_step
from causalturn.utils.errors import InputError
from tests.support.models import (
    CPU,
    DEVICE,
    compute_relative_error,
    forbid_synchronization,
    load_adapted_backbone,
    requires_gpu,
)

CONFIG = TrainConfig(steps=4, batch_size=5, distillation=0, cache_gb=0, workers=0)


@pytest.fixture
def create_step(random_models, examples, tmp_path):
    """Return a factory of (backbone, dataset, train step), whose initial weights are always the same."""

    def create(kind, config=CONFIG, device=DEVICE, dtype=torch.float32):
        backbone = load_adapted_backbone(random_models["qwen"], device, dtype)
        dataset = BatchDataset(backbone, examples, config, 0, tmp_path)
        if kind == "static":
            return backbone, dataset, StaticTrainStep(backbone, dataset, config, use_compiler=False)
        if kind == "eager":
            return backbone, dataset, EagerTrainStep(Accelerator(), backbone, dataset, config)
        return backbone, dataset, create_train_step(Accelerator(), backbone, dataset, config)

    return create


def train_steps(dataset, train_step, steps=range(4), learning_rate=1e-3):
    return torch.stack([train_step.train_batch(dataset[step], learning_rate * (step + 1)) for step in steps])


def flatten_weights(backbone):
    return torch.cat([weight.detach().flatten() for weight in backbone.trainable_weights])


def get_gradient_averages(backbone, train_step):
    return [train_step.optimizer.state[weight]["exp_avg"] for weight in backbone.trainable_weights]


@pytest.mark.parametrize(
    ("distillation", "shapes"), [(0, SHAPES), (0.9, SHAPES), (0, [SHAPES[0]._replace(sequence_count=2)])]
)
def test_losses_gradients_and_weights_equal_the_eager_step(create_step, distillation, shapes, monkeypatch):
    monkeypatch.setattr(packing, "SHAPES", shapes)
    results = []
    for kind in ("static", "eager"):
        backbone, dataset, train_step = create_step(kind, CONFIG.copy_with(distillation=distillation))
        initial_weights, losses = flatten_weights(backbone), train_steps(dataset, train_step)
        results.append(
            (losses, get_gradient_averages(backbone, train_step), flatten_weights(backbone) - initial_weights)
        )
    (losses, gradients, update), (expected_losses, expected_gradients, expected_update) = results
    torch.testing.assert_close(losses, expected_losses, atol=0, rtol=1e-4)
    for gradient, expected_gradient in zip(gradients, expected_gradients, strict=True):
        assert compute_relative_error(gradient, expected_gradient) < 2e-3
    assert compute_relative_error(update, expected_update) < 5e-3


def test_forward_and_backward_compile_as_one_graph(create_step, monkeypatch):
    _, dataset, train_step = create_step("static", CONFIG.copy_with(distillation=0.9), CPU)
    expected_loss = train_step.train_batch(dataset[0], 0)
    # `fullgraph` raises at a graph break, and `aot_eager` also traces the backward pass.
    compiled = torch.compile(train_step.compute_loss, fullgraph=True, backend="aot_eager", dynamic=False)
    monkeypatch.setattr(train_step, "compute_loss", compiled)
    torch.testing.assert_close(train_step.train_batch(dataset[0], 0), expected_loss)


def test_operator_count_does_not_depend_on_the_batch_size(create_step):
    _, dataset, train_step = create_step("static", CONFIG.copy_with(batch_size=16), CPU)
    items, counts = dataset[0].items, []
    train_step.train_batch(Batch(items[:1], 1), 1e-3)  # creates the optimizer state
    for batch_size in (2, 16):
        with profile() as profiler:
            train_step.train_batch(Batch(items[:batch_size], 1), 1e-3)
        counts.append(sum(event.cpu_parent is None for event in profiler.events()))
    assert counts[0] == counts[1]


def test_every_batch_is_packed_completely_into_at_most_eight_shapes():
    rng, input_shapes = np.random.default_rng(0), set()
    for _ in range(150):
        lengths = rng.integers(2, rng.choice([20, 200, 4000]), size=rng.choice([1, 4, 8, 16, 200])).tolist()
        sequences = [TokenSequence([index] * length, 1 + length // 5) for index, length in enumerate(lengths, 1)]
        tokens, positions, label_count = [], [], 0
        for rows, shape in split_micro_batches(sequences):
            packed = pack_sequences(sequences[rows], shape, padding_id=0)
            input_shapes.add(tuple(array.shape for array in packed))
            assert packed.boundaries[-1] == shape.token_count
            assert np.diff(packed.boundaries).max() <= shape.max_sequence_length
            tokens += packed.token_ids[packed.token_ids > 0].tolist()
            positions += packed.positions[packed.token_ids > 0].tolist()
            label_count += np.count_nonzero(packed.label_indices)
        assert tokens == [token for sequence in sequences for token in sequence.tokens]
        assert positions == [position for length in lengths for position in range(length)]
        assert label_count == sum(sequence.label_count for sequence in sequences)
    assert 4 < len(input_shapes) <= 8
    with pytest.raises(InputError, match=r"train\.compile=false"):
        list(split_micro_batches([TokenSequence([1] * 8193, 1)]))


@pytest.mark.parametrize(
    ("first_kind", "second_kind"), [("static", "static"), ("static", "eager"), ("eager", "static")]
)
def test_either_step_resumes_from_a_checkpoint_of_either(create_step, first_kind, second_kind, tmp_path):
    path = tmp_path / "checkpoint.safetensors"
    backbone, dataset, train_step = create_step(first_kind)
    train_steps(dataset, train_step, range(2))
    save_checkpoint(path, dict(enumerate(backbone.trainable_weights)), train_step, TrainingState(step=2))
    train_steps(dataset, train_step, range(2, 4))
    resumed, dataset, train_step = create_step(second_kind)
    assert load_training_state(path, dict(enumerate(resumed.trainable_weights))).step == 2
    load_optimizer_state(path, train_step)
    train_steps(dataset, train_step, range(2, 4))
    assert compute_relative_error(flatten_weights(resumed), flatten_weights(backbone)) < 2e-4


def test_holdout_engine_follows_the_weights(create_step, examples):
    requests = [DecodeRequest(examples[index].render_audio(), "gold", return_features=True) for index in (0, 20)]
    features = {}
    for kind in ("static", "eager"):
        _, dataset, train_step = create_step(kind)
        for step in range(2):
            train_steps(dataset, train_step, [step], learning_rate=0.01)
            features[kind, step] = np.array([row.features for row in train_step.get_engine().decode(requests)])
    assert compute_relative_error(features["static", 1], features["eager", 1]) < 2e-3
    assert compute_relative_error(features["static", 1], features["static", 0]) > 0.02


def test_compile_is_opt_in_and_needs_qwen(create_step, random_models, examples, tmp_path):
    assert isinstance(create_step("selected", dtype=torch.bfloat16)[2], EagerTrainStep)
    config = CONFIG.copy_with(compile=True)
    assert isinstance(create_step("selected", config)[2], StaticTrainStep)
    whisper = load_adapted_backbone(random_models["whisper"])
    with pytest.raises(InputError, match="needs Qwen3-ASR"):
        create_train_step(Accelerator(), whisper, BatchDataset(whisper, examples, config, 0, tmp_path), config)


@requires_gpu
def test_compiled_bf16_step_is_as_accurate_as_the_eager_one_and_never_synchronizes(create_step):
    config, gradients = CONFIG.copy_with(distillation=0.9, batch_size=12, compile=True), []
    for kind, dtype in (("eager", torch.float32), ("eager", torch.bfloat16), ("selected", torch.bfloat16)):
        backbone, dataset, train_step = create_step(kind, config, dtype=dtype)
        batches = [replace(dataset[step], items=dataset[step].items[: 4 + 8 * step]) for step in range(2)]
        losses = torch.stack([train_step.train_batch(batch, 0) for batch in batches])
        with forbid_synchronization():
            replayed_losses = torch.stack([train_step.train_batch(batch, 0) for batch in batches])
        torch.testing.assert_close(replayed_losses, losses, atol=0, rtol=1e-3)
        gradients.append(torch.cat([average.flatten() for average in get_gradient_averages(backbone, train_step)]))
    assert isinstance(train_step, StaticTrainStep)
    expected, eager, static = gradients
    assert compute_relative_error(static, expected) < 1.5 * compute_relative_error(eager, expected)


def test_graph_runner_applies_side_effects_once_per_call():
    runner, total = GraphRunner(DEVICE), torch.zeros((), device=DEVICE)

    def accumulate(values):
        return total.add_(values.sum()) * 1

    results = [runner.run(accumulate, np.full(size, value, np.float32)) for size, value in ((2, 1), (3, 2), (2, 5))]
    assert torch.stack(results).tolist() == [2, 8, 18]
