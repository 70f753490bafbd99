import shutil

import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file, save_file

from causalturn.core.policy import Policy
from causalturn.labeling.markers import EAGER_MARKER, END_MARKER
from causalturn.models.adapter import attach_adapter, load_merged_backbone, save_adapter
from causalturn.models.adapter_record import ADAPTER_WEIGHTS, CheckpointScore, TrainingSummary
from causalturn.models.loading import load_backbone
from causalturn.training.config import TrainConfig
from causalturn.training.loss import compute_target_logits
from causalturn.training.train_step import create_optimizer
from tests.support.models import CPU
from tests.support.tones import synthesize_tones

AUDIO = synthesize_tones("red and green 0.5")[0]
TARGET = f"Red and green.{EAGER_MARKER}{END_MARKER}"
SCORE = CheckpointScore(step=5, accuracy={}, composite=0, wer=1)
SUMMARY = TrainingSummary(steps=5, seconds=1, audio_seconds=1, precision="float32", synthetic=False, best=SCORE)


def compute_losses(backbone):
    target = backbone.tokenize_target(TARGET)
    logits = compute_target_logits(backbone, backbone.encode_frozen([backbone.compute_log_mel(AUDIO)]), [""], [target])
    return torch.nn.functional.cross_entropy(logits, torch.tensor(target), reduction="none")


@pytest.fixture(scope="module")
def saved_adapter(base, tmp_path_factory):
    """A backbone after five steps, and the directory of its adapter."""
    backbone = load_backbone(str(base), CPU)
    adapter = attach_adapter(backbone, rank=4, seed=0)
    optimizer = create_optimizer(backbone, TrainConfig(learning_rate=0.01))
    for _ in range(5):
        compute_losses(backbone).mean().backward()
        optimizer.step()
    directory = tmp_path_factory.mktemp("adapter") / "adapter"
    save_adapter(adapter, backbone, directory, Policy(), SUMMARY)
    return backbone, directory


def test_merging_preserves_the_loss_and_changes_only_the_marker_rows(base, saved_adapter):
    unmerged, directory = saved_adapter
    merged, original = load_merged_backbone(directory, CPU), load_backbone(str(base), CPU)
    torch.testing.assert_close(compute_losses(merged), compute_losses(unmerged), atol=1e-4, rtol=1e-4)
    changed_rows = (merged.embeddings != original.embeddings).any(dim=1).nonzero().ravel().tolist()
    assert changed_rows == merged.marker_ids
    assert merged.model.get_output_embeddings().weight is merged.model.get_input_embeddings().weight


def test_directory_loads_in_peft_and_stores_only_two_embedding_rows(base, saved_adapter):
    unmerged, directory = saved_adapter
    stock = PeftModel.from_pretrained(load_backbone(str(base), CPU).model, directory)
    hidden = torch.randn(3, unmerged.embeddings.shape[1])
    expected = unmerged.compute_logits(hidden)
    torch.testing.assert_close(stock.get_output_embeddings()(hidden), expected, atol=1e-4, rtol=1e-4)
    weights = load_file(directory / ADAPTER_WEIGHTS)
    assert {len(weight) for name, weight in weights.items() if "lora_" not in name} == {2}


def test_marker_rows_have_no_weight_decay(base):
    backbone = load_backbone(str(base), CPU)
    attach_adapter(backbone, rank=4, seed=0)
    optimizer = create_optimizer(backbone, TrainConfig(learning_rate=0.1, weight_decay=0.5))
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    initial_weights = [weight.clone() for weight in weights]
    for weight in weights:
        weight.grad = torch.zeros_like(weight)
    optimizer.step()
    assert weights[-1] is backbone.marker_rows
    assert torch.equal(weights[-1], initial_weights[-1])
    torch.testing.assert_close(weights[0], 0.95 * initial_weights[0])


def test_damaged_adapter_is_rejected(cli, saved_adapter, corpus, tmp_path):
    directory = shutil.copytree(saved_adapter[1], tmp_path / "adapter")
    command = ("transcribe", corpus / "test-0-0.wav", "--adapter", directory)
    weights = load_file(directory / ADAPTER_WEIGHTS)
    save_file(
        {name: weight for name, weight in weights.items() if "layers.0.self_attn.q_proj" not in name},
        directory / ADAPTER_WEIGHTS,
    )
    assert "lacks" in cli.expect_error(*command)
    (directory / ADAPTER_WEIGHTS).write_bytes(b"truncated")
    assert "damaged" in cli.expect_error(*command)
    (directory / ADAPTER_WEIGHTS).rename(directory / "adapter_model.bin")
    assert f"{ADAPTER_WEIGHTS} is missing" in cli.expect_error(*command)
