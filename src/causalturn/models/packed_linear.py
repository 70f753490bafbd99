"""Linear layers with weights in oneDNN's layout, which are two to three times faster for a few rows on a CPU."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from causalturn.models.backbone import Backbone
from causalturn.models.compat import apply_onednn_linear, pack_onednn_weight

_TYPICAL_ROW_COUNT = 32
# From this row count, the default matrix product is faster, except that it does not use AVX-512 on AMD processors.
_UNPACKED_ROW_COUNT = math.inf if torch.backends.cpu.get_cpu_capability() == "AVX512" else 96


class PackedLinear(nn.Module):
    """An inference-only `nn.Linear` with `weight` of shape (outputs, inputs)."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None):
        super().__init__()
        self._weight = weight.detach()
        self._packed_weight = pack_onednn_weight(self._weight, _TYPICAL_ROW_COUNT)
        self._bias = None if bias is None else bias.detach()

    def forward(self, inputs: Tensor) -> Tensor:
        if len(inputs) >= _UNPACKED_ROW_COUNT or inputs.dim() > 2:
            return linear(inputs, self._weight, self._bias)
        return apply_onednn_linear(inputs, self._packed_weight, self._bias)


def pack_for_inference(backbone: Backbone) -> Backbone:
    """Pack the linear layers of an fp32 CPU `backbone` in place. It can then no longer be trained or saved."""
    if backbone.device.type == "cpu" and backbone.dtype == torch.float32 and torch.backends.mkldnn.is_available():
        for parent in list(backbone.model.model.modules()):
            for name, child in parent.named_children():
                if isinstance(child, nn.Linear):
                    setattr(parent, name, PackedLinear(child.weight, child.bias))
        backbone.output_head = PackedLinear(backbone.embeddings)
    return backbone
