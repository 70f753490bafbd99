"""Builds the ONNX graphs of `Int8Whisper` from a merged PyTorch model.

A few channels of Whisper's activations are far larger than the rest, and would use up the int8 range. Each layer norm
therefore centers and rescales its output channels, and the next weights undo that (SmoothQuant). In each
feed-forward block, the few neurons with the largest output stay in fp32. Which channels these are hardly depends on the
input, so the statistics come from a synthetic signal, and building needs no data.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.numpy import save

from causalturn.core.samples import SAMPLE_RATE, FloatArray, Samples
from causalturn.inference.int8_whisper import Int8WhisperConfig
from causalturn.inference.onnx_graph import GraphBuilder
from causalturn.models.whisper import Whisper
from causalturn.utils.errors import InputError

# The encoder is split into at most this many graphs, between which a decode can be cancelled.
_MAX_ENCODER_STAGES = 6
# The fraction of a channel's log-scale that moves from the activations to the weights.
_SMOOTHING_STRENGTH = 0.65
_FLOAT_NEURON_COUNT = 32
# With a factor of 1, a single query would take another kernel, which rounds differently. Quantization amplifies any
# difference, so a token's result would then depend on the length of the draft.
_ATTENTION_GAIN = 2.0
_CALIBRATION_SECONDS, _CALIBRATION_TOKENS, _COMMON_TOKENS = 4, 64, 2000


def build_int8_whisper(backbone: Whisper) -> bytes:
    """Return the content of the file that `Int8Whisper` loads, for an fp32 CPU `backbone` with its adapter merged."""
    model_config = backbone.model.config
    if model_config.activation_function != "gelu":
        raise InputError(f"the int8 engine needs GELU, but the model has {model_config.activation_function}: use fp32")
    builder = _WhisperGraphs(backbone)
    stages = np.array_split(range(model_config.encoder_layers), min(_MAX_ENCODER_STAGES, model_config.encoder_layers))
    config = Int8WhisperConfig(
        encoder_stage_count=len(stages),
        head_count=model_config.decoder_attention_heads,
        window_length=model_config.max_source_positions,
        is_multilingual=backbone.is_multilingual,
        alignment_heads=backbone.alignment_heads,
    )
    arrays = {f"encoder_{index}": builder.build_encoder_stage(layers) for index, layers in enumerate(stages)} | {
        "cross_projection": builder.build_cross_projection(),
        "decoder": builder.build_decoder(),
        "output_head": builder.build_output_head(),
        "embeddings": backbone.embeddings.half().numpy(),
        "positions": _to_array(backbone.model.model.decoder.embed_positions.weight),
        "mel_filters": np.ascontiguousarray(backbone.processor.feature_extractor.mel_filters),
        "tokenizer": np.frombuffer(backbone.vocabulary.to_str().encode(), np.uint8),
        "config": np.frombuffer(config.model_dump_json().encode(), np.uint8),
    }
    return save(arrays)


def _to_array(tensor: torch.Tensor) -> FloatArray:
    return tensor.detach().numpy()


def _synthesize_calibration_audio() -> Samples:
    """Return syllable-like bursts of a gliding harmonic tone, over quiet noise."""
    times = np.arange(_CALIBRATION_SECONDS * SAMPLE_RATE) / SAMPLE_RATE
    phases = 2 * np.pi * np.cumsum(150 + 50 * np.sin(3 * times)) / SAMPLE_RATE
    tone = sum(np.sin(order * phases) * np.sin(0.4 * order + 7 * times) ** 4 / order for order in range(1, 25))
    envelope = np.maximum(np.sin(11 * times), 0) * (times < _CALIBRATION_SECONDS - 1)
    return (0.1 * tone * envelope + np.random.default_rng(0).normal(0, 1e-3, len(times))).astype(np.float32)


@torch.inference_mode()
def _record_activations(backbone: Whisper) -> dict[torch.nn.Module, FloatArray]:
    """Return the (rows, width) output of each layer norm and each GELU on the calibration input."""
    outputs: dict[torch.nn.Module, list[FloatArray]] = defaultdict(list)
    hooks = [
        module.register_forward_hook(lambda module, _, output: outputs[module].append(output.numpy()))
        for name, module in backbone.model.named_modules()
        if name.endswith(("layer_norm", "activation_fn"))
    ]
    (prompt,) = backbone.encode_prompts([_synthesize_calibration_audio()], [""])
    text = np.random.default_rng(0).integers(min(_COMMON_TOKENS, len(backbone.embeddings)), size=_CALIBRATION_TOKENS)
    tokens = [*prompt.tokens, *text.tolist()][: backbone.max_tokens]
    backbone.forward_decoder([tokens], [prompt.cache], [len(tokens)])
    for hook in hooks:
        hook.remove()
    return {module: np.concatenate(rows) for module, rows in outputs.items()}


def _concatenate_linears(linears: Sequence[Any]) -> tuple[FloatArray, FloatArray]:
    """Return the weight and the bias of one layer whose output concatenates those of `linears`."""
    biases = [torch.zeros(len(linear.weight)) if linear.bias is None else linear.bias for linear in linears]
    return _to_array(torch.cat([linear.weight for linear in linears])), _to_array(torch.cat(biases))


class _WhisperGraphs:
    """Each `build` method returns one serialized graph, for a single sequence. Hidden states are (rows, width)."""

    def __init__(self, backbone: Whisper):
        self._backbone = backbone
        self._encoder, self._decoder = backbone.model.model.encoder, backbone.model.model.decoder
        self._width: int = backbone.model.config.d_model
        self._activations = _record_activations(backbone)

    def build_encoder_stage(self, layer_indices: Sequence[int] | NDArray[np.int64]) -> NDArray[np.uint8]:
        graph = GraphBuilder()
        if layer_indices[0] == 0:
            hidden = self._add_front_end(graph)
        else:
            hidden = graph.add_input("hidden", ["frames", self._width])
        bias = graph.add_input("audio_bias", ["frames"])
        for index in layer_indices:
            layer = self._encoder.layers[index]
            query, key, value = self._add_qkv(graph, hidden, layer)
            attended = _add_attention(graph, layer.self_attn, query, key, value, bias)
            hidden = self._add_residual(graph, hidden, attended, layer.self_attn.out_proj)
            hidden = self._add_feed_forward(graph, hidden, layer)
        if layer_indices[-1] == len(self._encoder.layers) - 1:
            hidden = _add_layer_norm(graph, hidden, self._encoder.layer_norm)
        return graph.serialize([hidden])

    def _add_front_end(self, graph: GraphBuilder) -> str:
        """The convolutions are products with windows of three frames. `layout` is the result of `compress_padding`."""
        hidden = graph.add_input("log_mel", ["features", self._encoder.conv1.in_channels])
        for index, convolution in enumerate((self._encoder.conv1, self._encoder.conv2)):
            windows = graph.add_input(f"windows_{index}", [f"windows_{index}", 3], np.int64)
            gathered = graph.add_node("Gather", graph.add_node("Pad", hidden, [0, 0, 1, 0]), windows)
            rows = graph.add_node("Flatten", gathered)
            weight = _to_array(convolution.weight.transpose(1, 2).flatten(1))
            hidden = graph.add_node("BiasGelu", graph.add_node("MatMul", rows, weight.T), _to_array(convolution.bias))
        layout = graph.add_input("layout", [2, "frames"], np.int64)
        frame_indices, positions = (graph.add_node("Gather", layout, index) for index in (0, 1))
        embedded = graph.add_node("Gather", _to_array(self._encoder.embed_positions.weight), positions)
        return graph.add_node("Add", graph.add_node("Gather", hidden, frame_indices), embedded)

    def build_cross_projection(self) -> NDArray[np.uint8]:
        """The outputs are each layer's keys (heads, head size, frames) and values (heads, frames, head size)."""
        graph, attentions = GraphBuilder(), [layer.encoder_attn for layer in self._decoder.layers]
        weight, _ = _concatenate_linears([linear for item in attentions for linear in (item.k_proj, item.v_proj)])
        # The keys' bias does not change the softmax, and `build_decoder` adds that of the values.
        rows, weight, _ = self._add_smoothing(graph, self._encoder.layer_norm, weight)
        outputs = []
        for index, block in enumerate(np.split(weight, 2 * len(attentions))):
            heads = _add_head_split(graph, attentions[0], graph.add_int8_product(rows, block))
            outputs.append(graph.add_node("Transpose", heads, perm=[1, 0, 2] if index % 2 else [1, 2, 0]))
        return graph.serialize(outputs)

    def build_decoder(self) -> NDArray[np.uint8]:
        """The outputs are the hidden states, all layers' cross-attention queries, and each layer's keys and values."""
        graph, queries, presents = GraphBuilder(), [], []
        hidden = graph.add_input("embedded", ["tokens", self._width])
        mask, bias = graph.add_input("mask", ["tokens", "keys"]), graph.add_input("audio_bias", ["frames"])
        audio_mean = self._activations[self._encoder.layer_norm].mean(axis=0)
        for index, layer in enumerate(self._decoder.layers):
            attention, cross_attention = layer.self_attn, layer.encoder_attn
            head_count, head_size = attention.num_heads, attention.head_dim
            query, *new_key_values = self._add_qkv(graph, hidden, layer)
            for offset, rows in enumerate(new_key_values):
                past = graph.add_input(f"past_{2 * index + offset}", ["past", head_count, head_size])
                presents.append(graph.add_node("Concat", past, rows, axis=0))
            attended = _add_attention(graph, attention, query, presents[-2], presents[-1], mask)
            hidden = self._add_residual(graph, hidden, attended, attention.out_proj)

            query = self._add_projection(graph, hidden, layer.encoder_attn_layer_norm, [cross_attention.q_proj])
            queries.append(_add_head_split(graph, attention, query))
            key = graph.add_input(f"cross_{2 * index}", [head_count, head_size, "frames"])
            value = graph.add_input(f"cross_{2 * index + 1}", [head_count, "frames", head_size])
            attended = _add_attention(graph, attention, queries[-1], key, value, bias, is_head_major=True)
            value_weight, value_bias = _concatenate_linears([cross_attention.v_proj])
            value_offset = value_bias + value_weight @ audio_mean
            hidden = self._add_residual(graph, hidden, attended, cross_attention.out_proj, value_offset)
            hidden = self._add_feed_forward(graph, hidden, layer)
        hidden = _add_layer_norm(graph, hidden, self._decoder.layer_norm)
        return graph.serialize([hidden, graph.add_node("Concat", *queries, axis=1), *presents])

    def build_output_head(self) -> NDArray[np.uint8]:
        """The logits differ from the model's by a constant per row, since the mean embedding is subtracted."""
        graph, embeddings = GraphBuilder(), _to_array(self._backbone.embeddings)
        rows, weight, bias = self._add_smoothing(graph, self._decoder.layer_norm, embeddings - embeddings.mean(axis=0))
        return graph.serialize([graph.add_node("Add", graph.add_int8_product(rows, weight), bias)])

    def _compute_smoothing(self, norm: Any, weight: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the offset and the divisor of each channel of the output of `norm`, which `weight` multiplies."""
        outputs = self._activations[norm]
        sizes = (outputs.std(axis=0), np.sqrt(np.einsum("oi,oi->i", weight, weight)))
        # The floor keeps a channel that is constant or unused from getting an extreme divisor.
        deviations, weight_sizes = (values + 0.1 * np.median(values) + 1e-12 for values in sizes)
        divisors = deviations**_SMOOTHING_STRENGTH / weight_sizes ** (1 - _SMOOTHING_STRENGTH)
        return outputs.mean(axis=0), divisors

    def _add_smoothing(self, graph: GraphBuilder, norm: Any, weight: FloatArray) -> tuple[str, FloatArray, FloatArray]:
        """Add an input for the output of `norm`. Return its smoothed rows, and the weight and bias that they need."""
        offsets, divisors = self._compute_smoothing(norm, weight)
        centered = graph.add_node("Sub", graph.add_input("hidden", ["rows", self._width]), offsets)
        return graph.add_node("Div", centered, divisors), weight * divisors, weight @ offsets

    def _add_smoothed_norm(
        self, graph: GraphBuilder, hidden: str, norm: Any, linears: Sequence[Any]
    ) -> tuple[str, FloatArray, FloatArray]:
        """Return the smoothed output of `norm`, and the concatenated weight and bias of `linears` for that input."""
        weight, bias = _concatenate_linears(linears)
        offsets, divisors = self._compute_smoothing(norm, weight)
        return _add_layer_norm(graph, hidden, norm, offsets, divisors), weight * divisors, bias + weight @ offsets

    def _add_projection(self, graph: GraphBuilder, hidden: str, norm: Any, linears: Sequence[Any]) -> str:
        """Apply `norm` and then `linears`, and return the concatenation of their outputs."""
        rows, weight, bias = self._add_smoothed_norm(graph, hidden, norm, linears)
        return graph.add_node("Add", graph.add_int8_product(rows, weight), bias)

    def _add_qkv(self, graph: GraphBuilder, hidden: str, layer: Any) -> list[str]:
        """Return the self-attention's query, key and value, each of shape (rows, heads, head size)."""
        attention = layer.self_attn
        linears = [attention.q_proj, attention.k_proj, attention.v_proj]
        heads = _add_head_split(
            graph, attention, self._add_projection(graph, hidden, layer.self_attn_layer_norm, linears)
        )
        return graph.add_multi_output_node("Split", 3, heads, axis=1, num_outputs=3)

    def _add_residual(
        self, graph: GraphBuilder, hidden: str, rows: str, linear: Any, row_offset: FloatArray | None = None
    ) -> str:
        """Return `hidden + linear(rows / _ATTENTION_GAIN + row_offset)`, for `rows` from `_add_attention`."""
        weight, bias = _concatenate_linears([linear])
        bias = bias if row_offset is None else bias + weight @ row_offset
        return graph.add_node(
            "Add", hidden, graph.add_node("Add", graph.add_int8_product(rows, weight / _ATTENTION_GAIN), bias)
        )

    def _add_feed_forward(self, graph: GraphBuilder, hidden: str, layer: Any) -> str:
        rows, up_weight, up_bias = self._add_smoothed_norm(graph, hidden, layer.final_layer_norm, [layer.fc1])
        down_weight, down_bias = _concatenate_linears([layer.fc2])
        peaks = self._activations[layer.activation_fn].max(axis=0) * np.linalg.norm(down_weight, axis=0)
        outliers, others = np.split(np.argsort(-peaks, kind="stable"), [min(_FLOAT_NEURON_COUNT, len(peaks) // 2)])
        activated = graph.add_node("BiasGelu", graph.add_int8_product(rows, up_weight[others]), up_bias[others])
        output = graph.add_int8_product(activated, down_weight[:, others], is_gelu_output=True)
        activated = graph.add_node("BiasGelu", graph.add_node("MatMul", rows, up_weight[outliers].T), up_bias[outliers])
        outlier_output = graph.add_node("Gemm", activated, down_weight[:, outliers].T, down_bias)
        return graph.add_node("Sum", hidden, output, outlier_output)


def _add_layer_norm(
    graph: GraphBuilder, hidden: str, norm: Any, offsets: FloatArray | float = 0, divisors: FloatArray | float = 1
) -> str:
    """Return `(norm(hidden) - offsets) / divisors`."""
    gain, bias = _to_array(norm.weight) / divisors, (_to_array(norm.bias) - offsets) / divisors
    return graph.add_node("LayerNormalization", hidden, gain, bias, epsilon=norm.eps)


def _add_head_split(graph: GraphBuilder, attention: Any, rows: str) -> str:
    return graph.add_node("Reshape", rows, [0, -1, attention.head_dim])


def _add_attention(
    graph: GraphBuilder, attention: Any, query: str, key: str, value: str, bias: str, is_head_major: bool = False
) -> str:
    """Return (queries, width) from inputs of shape (rows, heads, head size), or those of `build_cross_projection`."""
    transposed = int(not is_head_major)
    scores = graph.add_node(
        "FusedMatMul",
        query,
        key,
        alpha=attention.head_dim**-0.5,
        transBatchA=1,
        transBatchB=transposed,
        transB=transposed,
    )
    weights = graph.add_node("Softmax", graph.add_node("Add", scores, bias))
    heads = graph.add_node("FusedMatMul", weights, value, alpha=_ATTENTION_GAIN, transBatchB=transposed)
    return graph.add_node("Flatten", graph.add_node("Transpose", heads, perm=[1, 0, 2]))
