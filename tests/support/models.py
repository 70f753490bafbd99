"""Helpers for tests of backbones, training steps and engines."""

from contextlib import contextmanager

import pytest
import torch

from causalturn.models.device import get_default_device

CPU = torch.device("cpu")
#: A GPU if there is one.
DEVICE = get_default_device()
requires_gpu = pytest.mark.skipif(DEVICE.type != "cuda", reason="needs a GPU")


def load_adapted_backbone(base, device=DEVICE, dtype=torch.float32):
    """Return a backbone whose trainable weights are all random, and the same on every device."""
    from causalturn.models.adapter import attach_adapter
    from causalturn.models.loading import load_backbone

    backbone = load_backbone(str(base), device, dtype)
    attach_adapter(backbone, rank=4, seed=0)
    generator = torch.Generator().manual_seed(0)
    for weight in backbone.trainable_weights:
        weight.data.copy_(0.1 * torch.randn(weight.shape, generator=generator))
    return backbone


def compute_relative_error(actual, expected):
    actual, expected = (torch.as_tensor(values).float().cpu() for values in (actual, expected))
    return ((actual - expected).norm() / expected.norm()).item()


def disable_tf32():
    """Return a context in which a GPU's fp32 convolutions have the precision of a CPU's."""
    return torch.backends.cudnn.flags(enabled=True, allow_tf32=False)


@contextmanager
def forbid_synchronization():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")
