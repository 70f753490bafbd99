"""A faster forward pass for PEFT's LoRA layers."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from causalturn.models.compat import replace_lora_forward


class FusedLora:
    """Computes each LoRA layer of `model` in three matrix products. PEFT still owns, saves and loads the weights."""

    def __init__(self, model: nn.Module):
        self._is_enabled = True
        replace_lora_forward(model, self._forward)

    def _forward(self, inputs: Tensor, base: nn.Linear, lora_a: Tensor, lora_b: Tensor, scaling: float) -> Tensor:
        """`inputs` has shape (tokens, width). `lora_a` and `lora_b` are fp32 at every precision."""
        outputs = linear(inputs, base.weight, base.bias)
        if not self._is_enabled:
            return outputs
        return torch.addmm(outputs, linear(inputs, lora_a.to(inputs.dtype)), lora_b.to(inputs.dtype).T, alpha=scaling)

    @contextmanager
    def disable_adapter(self) -> Iterator[None]:
        """Compute the base model's outputs inside this context."""
        self._is_enabled = False
        try:
            yield
        finally:
            self._is_enabled = True
