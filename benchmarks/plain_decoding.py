"""The decoding baseline: one Transformers `generate` call per request, on the same weights and input."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig, GenerationMixin, LogitsProcessorList
from transformers.modeling_outputs import BaseModelOutput

from causalturn.inference.context_biasing import LogitBias
from causalturn.inference.engine import DecodeRequest, Hypothesis
from causalturn.inference.greedy_search import BiasFactory, decode_greedy, get_token_budget
from causalturn.models.backbone import Backbone
from causalturn.models.whisper import Whisper

_FORCING_BIAS = 1e4


def force_tokens(tokens: Sequence[int]) -> LogitBias:
    """Return a bias that makes a model with random weights generate `tokens`, which end with the stop token."""
    return lambda generated: {tokens[min(len(generated), len(tokens) - 1)]: _FORCING_BIAS}


class PlainDecoder:
    def __init__(self, backbone: Backbone, create_bias: BiasFactory | None = None):
        #: The total time in `generate_tokens`.
        self.seconds = 0.0
        self._backbone = backbone
        self._create_bias = create_bias
        self._attention_bias = torch.zeros(0)
        self._suppressed_ids = backbone.suppressed_token_mask.isinf().nonzero().ravel().tolist()
        # The stock decoder has no argument for the attention bias of compressed padding.
        for layer in backbone.model.model.decoder.layers if isinstance(backbone, Whisper) else ():
            layer.encoder_attn.register_forward_pre_hook(
                lambda _, args, kwargs: (args, kwargs | {"attention_mask": self._attention_bias}), with_kwargs=True
            )

    def decode(self, requests: Sequence[DecodeRequest]) -> list[Hypothesis]:
        """`generate` returns no `p_end`. Computing it from the tokens does not count in `seconds`.

        It returns no word times either, so a session decodes its whole segment at every chunk.
        """
        forced = [
            replace(request, prefix=self.generate_tokens(request), draft=(), return_words=False) for request in requests
        ]
        return decode_greedy(self._backbone, forced)

    @torch.inference_mode()
    def generate_tokens(self, request: DecodeRequest) -> tuple[int, ...]:
        backbone, start_time = self._backbone, time.perf_counter()
        prompt, prompt_keyword, inputs = self._build_inputs(request)
        logit_bias = self._create_bias(request) if self._create_bias else None

        def add_bias(tokens: Tensor, scores: Tensor) -> Tensor:
            for token, bias in logit_bias(tokens[0, len(prompt) :].tolist()).items() if logit_bias else ():
                scores[0, token] += bias
            return scores

        (tokens,) = GenerationMixin.generate(
            backbone.model,
            **inputs,
            **{prompt_keyword: torch.tensor([[*prompt, *request.prefix]], device=backbone.device)},
            logits_processor=LogitsProcessorList([add_bias]),
            generation_config=GenerationConfig(
                max_new_tokens=max(1, get_token_budget(request) - len(request.prefix)),
                eos_token_id=backbone.stop_id,
                suppress_tokens=[] if logit_bias else self._suppressed_ids,
                begin_suppress_tokens=[],
            ),
        ).tolist()
        self.seconds += time.perf_counter() - start_time
        return tuple(token for token in tokens[len(prompt) :] if token != backbone.stop_id)

    def _build_inputs(self, request: DecodeRequest) -> tuple[list[int], str, dict[str, Any]]:
        backbone = self._backbone
        if isinstance(backbone, Whisper):
            (frames,) = backbone.encode_audio([request.audio])
            self._attention_bias = backbone.get_attention_bias(len(frames))[None, None]
            return backbone.build_prompt("", 0), "decoder_input_ids", {"encoder_outputs": BaseModelOutput(frames[None])}
        inputs = backbone.processor.apply_transcription_request([request.audio], language="English")
        audio = {
            "input_features": inputs.input_features.to(backbone.device, backbone.dtype),
            "input_features_mask": inputs.input_features_mask.to(backbone.device),
        }
        return inputs.input_ids[0].tolist(), "input_ids", audio
