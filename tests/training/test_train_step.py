"""The eager step against Transformers with PEFT, on a GPU if there is one."""

from dataclasses import replace

import numpy as np
import pyarrow
import pytest
import torch
from accelerate import Accelerator

from causalturn.data.pool import Split, serialize_example
from causalturn.labeling.markers import TOKEN_BREAK
from causalturn.models.compat import get_trainable_token_rows
from causalturn.training.augmentation import perturb_spectrum, transfer_acoustics
from causalturn.training.config import TrainConfig
from causalturn.training.data_loader import Batch, BatchDataset, TrainingItem
from causalturn.training.encoder_cache import MemoryEncoderCache
from causalturn.training.loss import Labels, compute_token_losses
from causalturn.training.train_step import EagerTrainStep
from causalturn.training.trainer import create_train_step
from plain_training import collate_examples, compute_plain_loss
from tests.support.models import CPU, forbid_synchronization, load_adapted_backbone, requires_gpu


def test_loss_and_gradients_equal_those_of_transformers(base, examples, tmp_path):
    backbone, plain = load_adapted_backbone(base), load_adapted_backbone(base)
    backbone.stock_padding = True  # compressed padding is an approximation, which test_backbones.py measures
    config = TrainConfig(steps=1, batch_size=14, decision_weight=1, distillation=0)
    dataset = BatchDataset(backbone, examples, config, 0, tmp_path)
    train_step, gradients = EagerTrainStep(Accelerator(), backbone, dataset, config), []
    train_step.optimizer.register_step_pre_hook(
        lambda *_: gradients.extend(weight.grad.clone() for weight in backbone.trainable_weights)
    )
    loss = train_step.train_batch(dataset[0], 0)
    expected_loss = compute_plain_loss(plain, collate_examples(plain, [examples[index] for index in dataset.plan[0]]))
    expected_loss.backward()
    torch.nn.utils.clip_grad_norm_(plain.trainable_weights, 1)
    torch.testing.assert_close(loss, expected_loss, atol=0, rtol=1e-4)
    torch.testing.assert_close(gradients, [weight.grad for weight in plain.trainable_weights], atol=2e-4, rtol=1e-2)


def test_steps_run_on_a_device_that_is_neither_cpu_nor_cuda(base, examples, tmp_path):
    """The meta device substitutes for Apple's `mps`. The second step reads the encoder cache from disk."""
    config = TrainConfig(steps=2, batch_size=2)
    pair = replace(examples, rows=examples.rows.slice(0, 2))
    cpu_backbone, backbone = load_adapted_backbone(base, CPU), load_adapted_backbone(base, CPU)
    backbone.model.to("meta")
    backbone.embeddings = backbone.embeddings.to("meta")
    backbone.marker_rows = get_trainable_token_rows(backbone.model.get_input_embeddings())
    cpu_dataset = BatchDataset(cpu_backbone, pair, config, 0, tmp_path)
    cpu_dataset.get_frozen_outputs(cpu_dataset[0].items, cpu_backbone.encode_frozen)  # meta tensors cannot be saved
    dataset = BatchDataset(backbone, pair, config, 0, tmp_path)
    train_step = create_train_step(Accelerator(), backbone, dataset, config)
    batches = list(dataset.iterate_batches())
    assert [batch.items[0].features is None for batch in batches] == [False, True]
    assert [train_step.train_batch(batch, 1e-3).device.type for batch in batches] == ["meta", "meta"]


def test_distillation_has_no_loss_on_a_word_that_matches_the_base_model(random_models):
    backbone = load_adapted_backbone(random_models["whisper"], CPU)
    target = backbone.tokenize_target("Red Red")
    labels = Labels.from_items(backbone, [TrainingItem(1, "", target, True, None, 0)], TrainConfig(distillation=1))
    logits = torch.zeros(len(target), len(backbone.embeddings))
    logits[0, target[0]], logits[:, backbone.marker_columns] = 2, -30
    arguments = (backbone, logits, torch.tensor(labels.token_ids), torch.tensor(labels.distillation_weights))
    plain, distilled = compute_token_losses(*arguments, None), compute_token_losses(*arguments, logits.clone())
    assert distilled[0] == pytest.approx(0, abs=1e-5)
    torch.testing.assert_close(distilled[1:], plain[1:])


def test_distillation_applies_only_to_distilled_items(random_models, examples, tmp_path):
    backbone = load_adapted_backbone(random_models["whisper"], CPU)
    config = TrainConfig(steps=1, batch_size=2, decision_weight=1, distillation=1)
    dataset = BatchDataset(backbone, examples, config, 0, tmp_path)
    train_step = EagerTrainStep(Accelerator(), backbone, dataset, config)

    def compute_total_loss(items):
        return train_step.train_batch(Batch(items, 1), 0).item() * sum(len(item.target) for item in items)

    distilled = dataset[0].items
    plain = [replace(item, is_distilled=False) for item in distilled]
    expected = compute_total_loss(plain) + compute_total_loss(distilled)
    assert compute_total_loss([plain[0], *distilled, plain[1]]) == pytest.approx(expected, rel=1e-4)


def test_examples_with_dictation_are_not_distilled(random_models, examples, tmp_path):
    backbone = load_adapted_backbone(random_models["whisper"], CPU)
    targets = ["Red green", f"4{TOKEN_BREAK}1{TOKEN_BREAK}5"]
    rows = [serialize_example(replace(examples[0], target=target)) for target in targets]
    config = TrainConfig(steps=1, batch_size=2, distillation=1)
    items = BatchDataset(backbone, Split(pyarrow.Table.from_pylist(rows)), config, 0, tmp_path)[0].items
    is_distilled = {backbone.detokenize(item.target[:-1]): item.is_distilled for item in items}
    assert is_distilled == {"Red green": True, "415": False}


def test_augmentation_preserves_timing(random_models, examples):
    backbone, rng = load_adapted_backbone(random_models["whisper"], CPU), np.random.default_rng(0)
    for index in range(8):
        example = examples[index]
        augmented = transfer_acoustics(example, examples[index + 20], rng)
        assert (augmented.target, augmented.timeline.words) == (example.target, example.timeline.words)
        features = backbone.compute_log_mel(augmented.render_audio())
        assert np.corrcoef(features.max(axis=1), perturb_spectrum(features, rng).max(axis=1))[0, 1] > 0.8


@pytest.mark.parametrize("max_bytes", [0, 25, 1000])
def test_memory_cache_predicts_its_contents_and_respects_its_limit(max_bytes):
    keys_by_step = list(enumerate(np.random.default_rng(0).integers(12, size=(30, 3)).tolist(), 7))
    cache, hits = MemoryEncoderCache(keys_by_step, [4] * 12, max_bytes), set()
    predictions = [[cache.contains(key, step) for key in keys] for step, keys in keys_by_step]
    for (_, keys), are_cached in zip(keys_by_step, predictions, strict=True):
        for key, is_cached in zip(keys, are_cached, strict=True):
            if is_cached:
                assert cache.read(key) == key
                hits.add(key)
            else:
                cache.write(key, torch.tensor(key))
    assert len(hits) == min(12, max_bytes // 4)


@requires_gpu
@pytest.mark.parametrize("distillation", [0, 0.5])
def test_eager_step_never_synchronizes(base, examples, tmp_path, distillation):
    backbone = load_adapted_backbone(base, dtype=torch.bfloat16)
    config = TrainConfig(steps=4, batch_size=6, distillation=distillation, workers=2)
    dataset = BatchDataset(backbone, examples, config, 0, tmp_path)
    train_step, batches = EagerTrainStep(Accelerator(), backbone, dataset, config), dataset.iterate_batches()
    train_step.train_batch(next(batches), 1e-3)
    with forbid_synchronization():
        losses = [train_step.train_batch(batch, 1e-3) for batch in batches]
    assert torch.stack(losses).isfinite().all()
