"""Nemotron's streaming RNN-T, run with Transformers. Its own `generate` neither takes nor returns a state."""

from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoFeatureExtractor, AutoTokenizer, NemotronAsrStreamingForRNNT

from causalturn.core.samples import SAMPLE_RATE, Samples
from causalturn.models.device import get_default_device
from causalturn.models.loading import load_complete_model
from causalturn.transducers.base import Transducer


class Nemotron(Transducer):
    """The RNN-T in the Transformers checkpoint at `directory`."""

    def __init__(self, directory: Path, look_ahead_ms: int):
        super().__init__(look_ahead_ms)
        model = load_complete_model(NemotronAsrStreamingForRNNT, directory, str(directory), torch.float32)
        self.model = model.to(get_default_device())
        self._feature_extractor = AutoFeatureExtractor.from_pretrained(directory)
        self._tokenizer = AutoTokenizer.from_pretrained(directory)
        self.blank_id = self.model.config.blank_token_id
        self.max_tokens_per_frame = self.model.config.max_symbols_per_step

    def compute_mel(self, audio: Samples) -> Tensor:
        features = self._feature_extractor(audio, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features
        return features[0].to(self.model.device)

    def forward_encoder(self, mel: Tensor, caches: Any) -> tuple[Tensor, Any]:
        attention_cache, convolution_cache = deepcopy(caches) or (None, None)  # The model mutates its caches.
        output = self.model.get_audio_features(
            mel[None],
            cache=attention_cache,
            padding_cache=convolution_cache,
            use_cache=True,
            num_lookahead_tokens=self.chunk_frames - 1,
        )
        return output.pooler_output[0], (output.cache, output.padding_cache)

    def forward_predictor(self, token: int | None, lstm_state: Any) -> tuple[Tensor, Any]:
        decoder = self.model.decoder
        embedding = decoder.embedding.weight[self.blank_id if token is None else token]
        output, lstm_state = decoder.lstm(embedding[None], lstm_state)
        return decoder.decoder_projector(output[0]), lstm_state

    def forward_joint(self, encoded: Tensor, predicted: Tensor) -> Tensor:
        return self.model.joint(predicted, encoded)

    def text(self, tokens: Sequence[int]) -> str:
        return self._tokenizer.backend_tokenizer.decode(list(tokens)).strip()
