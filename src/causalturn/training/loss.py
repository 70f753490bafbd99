"""The transcript loss. Logits are computed only at label positions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from causalturn.models.backbone import Backbone
from causalturn.training.config import TrainConfig
from causalturn.training.data_loader import TrainingItem


@dataclass(frozen=True)
class Labels:
    """The concatenated targets of several items. Every array has shape (tokens,)."""

    token_ids: NDArray[np.int64]
    #: `decision_weight` for the token after the last word, and 1 for the others.
    loss_weights: NDArray[np.float32]
    #: `distillation` for the word tokens of a distilled item, and 0 for the others.
    distillation_weights: NDArray[np.float32]

    @classmethod
    def from_items(cls, backbone: Backbone, items: Sequence[TrainingItem], config: TrainConfig) -> Self:
        token_ids = np.array([token for item in items for token in item.target], np.int64)
        loss_weights, distillation_weights = np.ones(len(token_ids), np.float32), np.zeros(len(token_ids), np.float32)
        start = 0
        for item in items:
            decision_index = start + backbone.count_word_tokens(item.target[:-1])
            loss_weights[decision_index] = config.decision_weight
            distillation_weights[start:decision_index] = config.distillation * item.is_distilled
            start += len(item.target)
        return cls(token_ids, loss_weights, distillation_weights)


def compute_target_logits(
    backbone: Backbone, frozen_outputs: Sequence[Tensor], contexts: Sequence[str], targets: Sequence[list[int]]
) -> Tensor:
    """Return the teacher-forced logits of the concatenated `targets`, of shape (tokens, vocabulary).

    `frozen_outputs` is the result of `Backbone.encode_frozen`.
    """
    encoder_outputs = backbone.encode_adapted(frozen_outputs)
    token_rows = [
        backbone.build_prompt(context, len(frames)) + target[:-1]
        for context, frames, target in zip(contexts, encoder_outputs, targets, strict=True)
    ]
    hidden, _ = backbone.forward_decoder(token_rows, backbone.init_cache(encoder_outputs), list(map(len, targets)))
    return backbone.compute_logits(hidden)


def compute_token_losses(
    backbone: Backbone, logits: Tensor, token_ids: Tensor, distillation_weights: Tensor, base_logits: Tensor | None
) -> Tensor:
    """Return each token's cross-entropy, interpolated with the KL divergence from the base model's distribution.

    Distillation applies only where the base model predicts the label. It prevents memorization of a small corpus.

    Args:
        backbone: Supplies the marker ids, which the base model's distribution excludes.
        logits: (tokens, vocabulary).
        token_ids: (tokens,): the labels.
        distillation_weights: (tokens,): the weight of the divergence.
        base_logits: The base model's logits for the first rows of `logits`, or None. They are modified in place.
    """
    log_probabilities = logits.log_softmax(dim=1)
    losses = -log_probabilities.gather(1, token_ids[:, None])[:, 0]
    if base_logits is None:
        return losses
    count = len(base_logits)
    base_logits[:, backbone.marker_columns].fill_(torch.finfo(base_logits.dtype).min)
    base = base_logits.log_softmax(dim=1)
    weights = distillation_weights[:count] * (base.argmax(dim=1) == token_ids[:count])
    divergences = torch.linalg.vecdot(base.softmax(dim=1), base - log_probabilities[:count])
    return torch.cat((torch.lerp(losses[:count], divergences, weights), losses[count:]))
