"""Every use of another library's private API, and every patch to one.

Each function has a contract test in `tests/models/test_compat.py`, and `pyproject.toml` bounds the library's version.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

#: (inputs, base_layer, lora_a, lora_b, scaling) -> outputs.
type LoraForward = Callable[[Tensor, nn.Linear, Tensor, Tensor, float], Tensor]

_PEFT_ADAPTER_NAME = "default"


def ensure_torchscript_decorator() -> None:
    """Define `torch.jit.script` as the identity if PyTorch lacks it. NeMo applies it to functions at import time."""
    vars(torch.jit).setdefault("script", lambda function: function)


def pack_onednn_weight(weight: Tensor, typical_row_count: int) -> Tensor:
    """Reorder a CPU `weight` of shape (outputs, inputs) into oneDNN's layout for `apply_onednn_linear`."""
    return torch.ops.mkldnn._reorder_linear_weight(weight, typical_row_count)


def apply_onednn_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Return `linear(inputs, weight, bias)` from oneDNN, with no gradient. `weight` may be packed."""
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


def get_lora_weights(layer: Any) -> tuple[Tensor, Tensor, float]:
    """Return A (rank, inputs), B (outputs, rank) and the scaling of a PEFT LoRA layer."""
    name = _PEFT_ADAPTER_NAME
    return layer.lora_A[name].weight, layer.lora_B[name].weight, layer.scaling[name]


def replace_lora_forward(model: nn.Module, forward: LoraForward) -> None:
    """Make every PEFT LoRA layer of `model` call `forward` instead of its own method."""
    from peft.tuners.lora import LoraLayer

    def call_forward(layer: Any, inputs: Tensor) -> Tensor:
        return forward(inputs, layer.base_layer, *get_lora_weights(layer))

    for module in model.modules():
        if isinstance(module, LoraLayer):
            module.forward = partial(call_forward, module)


def get_trainable_token_rows(embedding: Any) -> Tensor:
    """Return the (tokens, width) parameter that PEFT's `trainable_token_indices` adds to `embedding`."""
    return embedding.token_adapter.trainable_tokens_delta[_PEFT_ADAPTER_NAME]


def compile_with_dynamic_rows[Result](function: Callable[..., Result], argument_count: int) -> Callable[..., Result]:
    """Compile `function` once for any length of dimension 0 of its first `argument_count` arguments.

    `torch.compile(dynamic=True)` would also make the weights' shapes symbolic, which produces slower kernels.
    """
    compiled = torch.compile(function)

    def call_compiled(*arguments: Any) -> Result:
        for tensor in arguments[:argument_count]:
            torch._dynamo.maybe_mark_dynamic(tensor, 0)
        return compiled(*arguments)

    return call_compiled
