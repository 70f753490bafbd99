"""Qwen3-ASR: a frozen audio encoder whose output replaces placeholder tokens in the prompt of a language model."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import gelu, rms_norm
from transformers import Qwen3ASRForConditionalGeneration
from transformers.models.qwen3_asr.processing_qwen3_asr import LANGUAGE_CODE_TO_NAME

from causalturn.core.language import ENGLISH
from causalturn.core.samples import SAMPLE_RATE, Samples, remove_dc_offset
from causalturn.models.attention import apply_encoder_layers
from causalturn.models.backbone import Backbone
from causalturn.models.device import to_device
from causalturn.models.kv_cache import DecoderPass, KVCache
from causalturn.models.search_model import CancellationCheck, LogMel, ignore_cancellation

_CONTEXT_PLACEHOLDER = "CAUSALTURN_CONTEXT"
# Chunks per convolution call. One chunk's first activation takes 6 MB, which should stay in a CPU's cache.
_CPU_CHUNK_BATCH_SIZE, _GPU_CHUNK_BATCH_SIZE = 4, 512
# Three convolutions of stride 2.
_SUBSAMPLING = 8


class Qwen3ASR(Backbone):
    """The encoder convolves each chunk (1 s) separately, and attends within each block (8 chunks) separately."""

    model_class = Qwen3ASRForConditionalGeneration
    lora_targets = r"model\.language_model\..*\.(q|k|v|o)_proj"
    stop_token = "<|im_end|>"
    max_context_tokens = 4096
    frame_rate = 13
    load_error_hint = "; for Qwen3-ASR use the native checkpoint, Qwen/Qwen3-ASR-0.6B-hf"

    def __init__(self, model: Any, processor: Any, language: str = ENGLISH):
        super().__init__(model, processor, language)
        #: Log-mel frames per chunk, and per block.
        self.chunk_length: int = 2 * self.encoder.n_window
        self.block_length: int = self.encoder.n_window_infer // self.chunk_length * self.chunk_length
        self.audio_token_id: int = model.config.audio_token_id

    @property
    def encoder(self) -> Any:
        return self.model.model.audio_tower

    @property
    def decoder(self) -> Any:
        return self.model.model.language_model

    @property
    def max_tokens(self) -> int:
        return self.model.config.text_config.max_position_embeddings

    def list_languages(self) -> list[str]:
        return list(LANGUAGE_CODE_TO_NAME)

    def compute_log_mel(self, clip: Samples) -> LogMel:
        features = self.processor.feature_extractor(
            remove_dc_offset(clip),
            sampling_rate=SAMPLE_RATE,
            padding="longest",
            return_attention_mask=True,
            return_tensors="np",
        )
        return features["input_features"][0].T[: features["attention_mask"].sum()]

    def count_chunks(self, feature_length: int) -> int:
        """Return the number of chunks that hold `feature_length` log-mel frames."""
        return -(-feature_length // self.chunk_length)

    def count_output_frames(self, feature_length: int) -> int:
        """Return the number of encoder output frames for `feature_length` log-mel frames."""
        chunk_count, remainder = divmod(feature_length, self.chunk_length)
        return chunk_count * -(-self.chunk_length // _SUBSAMPLING) - (-remainder // _SUBSAMPLING)

    def split_chunks(self, features: Sequence[LogMel]) -> np.ndarray:
        """Pad each clip with zeros to whole chunks, and return all as (chunks, chunk length, bins)."""
        padded = [np.pad(clip, ((0, -len(clip) % self.chunk_length), (0, 0))) for clip in features]
        return np.concatenate(padded).reshape(-1, self.chunk_length, features[0].shape[1])

    def get_valid_frame_indices(self, feature_lengths: Sequence[int]) -> np.ndarray:
        """Return the indices of the frames of `convolve_chunks` that are not padding, for clips of these lengths."""
        starts = np.cumsum([0, *map(self.count_chunks, feature_lengths)]) * self.count_output_frames(self.chunk_length)
        counts = map(self.count_output_frames, feature_lengths)
        return np.concatenate([start + np.arange(count) for start, count in zip(starts, counts, strict=False)])

    @torch.no_grad()
    def encode_frozen(
        self, features: Sequence[LogMel], check_cancellation: CancellationCheck = ignore_cancellation
    ) -> Sequence[Tensor]:
        chunks = to_device(self.split_chunks(features), self.device).to(self.dtype)
        convolved = []
        for batch in chunks.split(_CPU_CHUNK_BATCH_SIZE if chunks.is_cpu else _GPU_CHUNK_BATCH_SIZE):
            check_cancellation()
            convolved.append(self.convolve_chunks(batch))
        feature_lengths = [len(clip) for clip in features]
        hidden = torch.cat(convolved)[to_device(self.get_valid_frame_indices(feature_lengths), self.device)]
        lengths = [self.count_output_frames(length) for length in feature_lengths]
        block_size = self.count_output_frames(self.block_length)
        zero_bias = hidden.new_zeros(1, block_size)
        biases = [zero_bias[:, : length - start] for length in lengths for start in range(0, length, block_size)]
        hidden = apply_encoder_layers(self.encoder.layers, hidden, biases, check_cancellation)
        return self.project_audio(hidden).split(lengths)

    def convolve_chunks(self, chunks: Tensor) -> Tensor:
        """Map `chunks` of shape (chunks, chunk length, bins) to (frames, encoder width), with positions added."""
        hidden = chunks.transpose(1, 2)[:, None].contiguous(memory_format=torch.channels_last)
        for convolution in self._convolutions:
            hidden = gelu(convolution(hidden))
        hidden = self.encoder.conv_out(hidden.permute(0, 3, 1, 2).flatten(2))
        return (hidden + self.encoder.positional_embedding(hidden.shape[1]).to(hidden.dtype)).flatten(0, 1)

    def project_audio(self, hidden: Tensor) -> Tensor:
        """Map the last encoder layer's (frames, encoder width) output to (frames, decoder width)."""
        return self.model.model.multi_modal_projector(self.encoder.ln_post(hidden))

    @cached_property
    def _convolutions(self) -> list[Any]:
        layers = (self.encoder.conv2d1, self.encoder.conv2d2, self.encoder.conv2d3)
        with torch.inference_mode(False):
            return [layer.to(memory_format=torch.channels_last) for layer in layers]

    def build_prompt(self, context: str, frame_count: int) -> list[int]:
        before, after = self._templates[bool(context)]
        tokens = before + (self.tokenize_context(context) if context else []) + after
        index = tokens.index(self.audio_token_id)
        return tokens[:index] + [self.audio_token_id] * frame_count + tokens[index + 1 :]

    @cached_property
    def _templates(self) -> list[tuple[list[int], list[int]]]:
        """The chat template's tokens before and after the context: first without a context, then with one."""
        templates = []
        for context in (None, _CONTEXT_PLACEHOLDER):
            (text,) = self.processor.apply_transcription_request(
                [np.zeros(SAMPLE_RATE, np.float32)], language=self.language, prompt=context, tokenize=False
            )
            before, _, after = text.partition(_CONTEXT_PLACEHOLDER)
            templates.append((self._tokenize_template(before), self._tokenize_template(after)))
        return templates

    def _tokenize_template(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False)

    def init_cache(self, encoder_outputs: Sequence[Tensor]) -> list[KVCache]:
        return [KVCache((frames,)) for frames in encoder_outputs]

    def compute_rotary_tables(self, positions: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """Return the cosines, and the sines with their first half negated, each of shape (tokens, 1, head size)."""
        tables = self.decoder.rotary_emb(positions.new_empty(0, dtype=dtype), positions[None])
        cos, sin = (table[0, :, None] for table in tables)
        first_half, second_half = sin.chunk(2, dim=2)
        return cos, torch.cat((-first_half, second_half), dim=2)

    def forward_decoder(
        self,
        token_rows: Sequence[Sequence[int]],
        caches: Sequence[KVCache],
        output_lengths: Sequence[int],
        check_cancellation: CancellationCheck = ignore_cancellation,
    ) -> tuple[Tensor, list[KVCache]]:
        layers = self.decoder.layers
        head_size = layers[0].self_attn.head_dim
        prefix_lengths = [
            0 if cache.length else row.index(self.audio_token_id) for row, cache in zip(token_rows, caches, strict=True)
        ]
        decoder_pass = DecoderPass(token_rows, caches, head_size, self.device, prefix_lengths)
        hidden = self.embed_tokens(decoder_pass.tokens)
        if audio := [cache.audio[0] for cache in caches if not cache.length]:
            hidden = self.insert_audio(hidden, decoder_pass.token_ids, audio)
        cos, signed_sin = self.compute_rotary_tables(decoder_pass.positions, hidden.dtype)

        def normalize_and_rotate(projection: Tensor, norm: Any) -> Tensor:
            return rotate_heads(apply_rms_norm(norm, projection.view(len(projection), -1, head_size)), cos, signed_sin)

        for layer in layers:
            check_cancellation()
            attention, normalized = layer.self_attn, apply_rms_norm(layer.input_layernorm, hidden)
            query = normalize_and_rotate(attention.q_proj(normalized), attention.q_norm)
            key = normalize_and_rotate(attention.k_proj(normalized), attention.k_norm)
            attended = decoder_pass.attend(query, key, attention.v_proj(normalized))
            if layer is layers[-1]:  # after the last attention, each position is independent of the others
                indices = decoder_pass.get_output_indices(output_lengths)
                hidden, attended = hidden.index_select(0, indices), attended.index_select(0, indices)
            hidden = hidden + attention.o_proj(attended)
            hidden = hidden + layer.mlp(apply_rms_norm(layer.post_attention_layernorm, hidden))
        return apply_rms_norm(self.decoder.norm, hidden), decoder_pass.build_caches()

    def insert_audio(self, embedded: Tensor, token_ids: Sequence[int] | np.ndarray, audio: list[Tensor]) -> Tensor:
        """Replace the rows of `embedded` (tokens, width) at the audio placeholders with the frames of `audio`."""
        indices = to_device(np.flatnonzero(np.equal(token_ids, self.audio_token_id)), self.device)
        return embedded.index_copy(0, indices, torch.cat(audio).to(embedded.dtype))


def apply_rms_norm(norm: Any, hidden: Tensor) -> Tensor:
    """Apply the Transformers module `norm` with PyTorch's fused operator."""
    return rms_norm(hidden, norm.weight.shape, norm.weight, norm.variance_epsilon)


def rotate_heads(heads: Tensor, cos: Tensor, signed_sin: Tensor) -> Tensor:
    """Apply the rotary embedding from `compute_rotary_tables` to `heads` of shape (tokens, heads, head size)."""
    return torch.addcmul(heads * cos, heads.roll(heads.shape[2] // 2, dims=2), signed_sin)
