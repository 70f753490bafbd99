"""The static-shape optimizer step for Qwen3-ASR on one device.

On CUDA, a step is two graph replays: the forward and backward pass of its shape, then clipping and the optimizer.
"""

import copy
import warnings
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.varlen import varlen_attn
from torch.nn.functional import pad, scaled_dot_product_attention

from causalturn.inference.engine import Engine
from causalturn.inference.static_engine import StaticEngine
from causalturn.models.compat import get_lora_weights
from causalturn.models.cuda_graph import GraphRunner
from causalturn.models.qwen3_asr import Qwen3ASR
from causalturn.models.qwen3_fused import FusedDecoder, FusedEncoder, LayerLora, fuse_weights, get_qkv_projections
from causalturn.training.config import TrainConfig
from causalturn.training.data_loader import Batch, BatchDataset
from causalturn.training.loss import Labels, compute_token_losses
from causalturn.training.packing import SHAPES, TokenSequence, pack_sequences, pad_to_length, split_micro_batches
from causalturn.training.train_step import MAX_GRADIENT_NORM, create_optimizer

_CAUSAL_WINDOW = (-1, 0)
_MAX_SEQUENCE_LENGTHS = {shape.token_count: shape.max_sequence_length for shape in SHAPES}


class StackedLora:
    """The LoRA weights of all decoder layers as four fp32 tensors, so that one kernel handles every layer.

    PEFT's parameters and their gradients become views of these, so the optimizer and the checkpoint are unaffected.
    """

    def __init__(self, backbone: Qwen3ASR):
        layers = backbone.decoder.layers
        qkv_modules = [module for layer in layers for module in get_qkv_projections(layer)]
        qkv_a, qkv_b, scalings = zip(*map(get_lora_weights, qkv_modules), strict=True)
        output_a, output_b, _ = zip(*(get_lora_weights(layer.self_attn.o_proj) for layer in layers), strict=True)
        #: Each has shape (layers, rows, columns).
        self.weights = [_stack_parameters(weights, len(layers)) for weights in (qkv_a, qkv_b, output_a, output_b)]
        self._scaling = scalings[0]
        output_sizes = torch.tensor([len(weight) for weight in qkv_b[:3]])
        #: (qkv outputs, 3, 1): the scaling where an output belongs to a projection, and zero elsewhere.
        self._block_mask = (self._scaling * torch.eye(3).repeat_interleave(output_sizes, 0))[..., None].to(
            backbone.device
        )

    def get_layers(self, dtype: torch.dtype) -> list[LayerLora]:
        """Return the weights of each layer in `dtype`, differentiably."""
        qkv_a, qkv_b, output_a, output_b = self.weights
        stacks = (qkv_a, (qkv_b[:, :, None] * self._block_mask).flatten(2), output_a, output_b * self._scaling)
        return [LayerLora(*weights) for weights in zip(*(stack.to(dtype).unbind() for stack in stacks), strict=True)]


def _stack_parameters(parameters: Sequence[Tensor], layer_count: int) -> Tensor:
    fused = fuse_weights(parameters)
    gradient = torch.zeros_like(fused)
    for parameter, view in zip(parameters, gradient.split([len(weight) for weight in parameters]), strict=True):
        parameter.grad = view
    stack = fused.unflatten(0, (layer_count, -1)).detach().requires_grad_()
    stack.grad = gradient.view_as(stack)
    return stack


class StaticTrainStep:
    """Implements `TrainStep`. `backbone` must have an adapter attached. If `use_compiler`, the layers are compiled."""

    is_sharded = False

    def __init__(self, backbone: Qwen3ASR, dataset: BatchDataset, config: TrainConfig, use_compiler: bool = True):
        if backbone.marker_rows is None:
            raise ValueError("the backbone has no adapter attached")
        self._backbone = backbone
        self._dataset = dataset
        self._config = config
        self._encoder = FusedEncoder(backbone)
        self._decoder = FusedDecoder(backbone, use_compiler)
        self._lora = StackedLora(backbone)
        backbone.marker_rows.grad = torch.zeros_like(backbone.marker_rows)
        self._weights = [*self._lora.weights, backbone.marker_rows]
        self._gradients = [weight.grad for weight in self._weights if weight.grad is not None]
        self._runner = GraphRunner(backbone.device)
        self.optimizer = create_optimizer(backbone, config, capturable=backbone.device.type == "cuda")
        self._merged_decoder = copy.copy(self._decoder)
        self._engine: StaticEngine | None = None

    def train_batch(self, batch: Batch, learning_rate: float) -> Tensor:
        backbone, items = self._backbone, batch.items
        audio = self._dataset.get_frozen_outputs(items, self._encoder.encode_features)
        sequences = [
            TokenSequence(backbone.build_prompt(item.context, len(frames)) + item.target[:-1], len(item.target))
            for item, frames in zip(items, audio, strict=True)
        ]
        weight_sum = Labels.from_items(backbone, items, self._config).loss_weights.sum()
        losses = []
        for rows, shape in split_micro_batches(sequences):
            labels, frames = Labels.from_items(backbone, items[rows], self._config), torch.cat(audio[rows])
            label_arrays = (labels.token_ids, labels.loss_weights / weight_sum, labels.distillation_weights)
            losses.append(
                self._runner.run(
                    self._accumulate_gradients,
                    pad(frames, (0, 0, 0, shape.token_count - len(frames))),
                    *pack_sequences(sequences[rows], shape, backbone.stop_id),
                    *(pad_to_length(values, shape.label_count) for values in label_arrays),
                )
            )
        for group in self.optimizer.param_groups:
            if isinstance(group["lr"], Tensor):
                group["lr"].fill_(learning_rate)
            else:
                group["lr"] = learning_rate
        self._runner.run(self._apply_gradients)
        return torch.stack(losses).sum()

    def compute_loss(
        self,
        audio: Tensor,
        token_ids: Tensor,
        positions: Tensor,
        boundaries: Tensor,
        label_indices: Tensor,
        label_ids: Tensor,
        loss_weights: Tensor,
        distillation_weights: Tensor,
    ) -> Tensor:
        """Return the weighted loss of one micro-batch, with no data-dependent shapes or control flow.

        `audio` (tokens, width) is the concatenated encoder output, padded with zeros. The next four arguments are a
        `PackedTokens`, and the last three are the fields of `Labels`, padded with zeros.
        """
        backbone = self._backbone
        is_audio = token_ids == backbone.audio_token_id
        audio_rows = audio[(is_audio.cumsum(0) - 1).clamp(min=0)]
        embedded = torch.where(is_audio[:, None], audio_rows, backbone.embed_tokens(token_ids))

        def attend(_: int, query: Tensor, key_values: Tensor) -> Tensor:
            return _attend_packed(query, key_values, boundaries).flatten(1)

        def compute_logits(loras: list[LayerLora] | None) -> Tensor:
            hidden = self._decoder.forward(embedded, positions, attend, loras)
            return backbone.compute_logits(hidden.index_select(0, label_indices))

        base_logits = None
        if self._config.distillation:
            with torch.no_grad():
                base_logits = compute_logits(None)
        logits = compute_logits(self._lora.get_layers(backbone.dtype))
        return compute_token_losses(backbone, logits, label_ids, distillation_weights, base_logits) @ loss_weights

    def _accumulate_gradients(self, *inputs: Tensor) -> Tensor:
        with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):  # not cuDNN
            loss = self.compute_loss(*inputs)
            loss.backward()
        return loss.detach()

    def _apply_gradients(self) -> Tensor:
        gradient_norm = torch.nn.utils.clip_grad_norm_(self._weights, MAX_GRADIENT_NORM)
        with warnings.catch_warnings():  # `GraphRunner` runs a function once before capturing it
            warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
            self.optimizer.step()
        for gradient in self._gradients:
            gradient.zero_()
        return gradient_norm

    @torch.no_grad()
    def get_engine(self) -> Engine:
        merged = self._merged_decoder
        if self._engine is None:
            merged.layers = [
                layer._replace(qkv=layer.qkv.clone(), output=layer.output.clone()) for layer in merged.layers
            ]
            self._engine = StaticEngine(self._backbone, encoder=self._encoder, decoder=merged)
        # The weights are updated in place, because the engine's graphs hold their addresses.
        loras = self._lora.get_layers(torch.float32)
        for target, base, lora in zip(merged.layers, self._decoder.layers, loras, strict=True):
            target.qkv.copy_(torch.addmm(base.qkv.float(), lora.qkv_b, lora.qkv_a))
            target.output.copy_(torch.addmm(base.output.float(), lora.output_b, lora.output_a))
        self._engine.clear_prefix_cache()
        return self._engine


def _attend_packed(query: Tensor, key_values: Tensor, boundaries: Tensor) -> Tensor:
    """Causal attention within each sequence. See `AttentionFunction` and `PackedTokens.boundaries` for the shapes."""
    key, value = key_values.chunk(2, dim=1)
    if query.is_cuda and query.dtype == torch.bfloat16:
        lengths = (boundaries, boundaries, _MAX_SEQUENCE_LENGTHS[len(query)], _MAX_SEQUENCE_LENGTHS[len(query)])
        return varlen_attn(query, key, value, *lengths, window_size=_CAUSAL_WINDOW, enable_gqa=True)  # type: ignore[return-value]
    sequence_ids = torch.bucketize(torch.arange(len(query), device=query.device), boundaries, right=True)
    mask = (sequence_ids[:, None] == sequence_ids).tril()
    query, key, value = (tensor.transpose(0, 1)[None] for tensor in (query, key, value))
    return scaled_dot_product_attention(query, key, value, mask, enable_gqa=True)[0].transpose(0, 1)
