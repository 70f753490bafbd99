"""The interface that the trainer and the PyTorch engines use for every speech recognition architecture."""

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import embedding, linear

from causalturn.core.language import ENGLISH
from causalturn.core.samples import Samples
from causalturn.labeling.markers import MARKERS
from causalturn.models.device import to_device
from causalturn.models.kv_cache import KVCache
from causalturn.models.search_model import BiasEntry, CancellationCheck, LogMel, SearchModel, ignore_cancellation
from causalturn.utils.errors import InputError


class Backbone(nn.Module, SearchModel[Tensor, KVCache]):
    """A pretrained model and its processor, with the two marker tokens added.

    A subclass sets the class variables, implements the abstract members, and is listed in `models.loading.BACKBONES`.
    """

    #: The Transformers class that loads the checkpoint.
    model_class: ClassVar[Any]
    #: Appended to the error message if a checkpoint fails to load.
    load_error_hint: ClassVar[str] = ""

    def __init__(self, model: Any, processor: Any, language: str = ENGLISH):
        nn.Module.__init__(self)
        self.model = model
        self.processor = processor
        self.tokenizer = processor.tokenizer
        self.tokenizer.add_tokens(list(MARKERS), special_tokens=True)
        SearchModel.__init__(self, self.tokenizer.backend_tokenizer, language)
        self.marker_columns = slice(self.marker_ids[0], self.marker_ids[1] + 1)
        if max(self.marker_ids) >= model.get_input_embeddings().num_embeddings:
            model.resize_token_embeddings(max(self.marker_ids) + 1, mean_resizing=False)
        if model.get_output_embeddings().weight is not model.get_input_embeddings().weight:
            raise InputError(f"{model.name_or_path} does not tie its input and output embeddings, as the markers need")
        #: (vocabulary, width).
        self.embeddings: Tensor = model.get_input_embeddings().weight.detach()
        #: (2, width): the trainable marker embeddings. None once they are merged into `embeddings`.
        self.marker_rows: Tensor | None = None
        #: Whether Whisper pads audio to 30 s, as the stock model does, instead of using compressed padding.
        self.stock_padding = False
        #: The fraction of Whisper's encoder layers, from the top, that get a LoRA.
        self.adapted_encoder_fraction = 1 / 3
        #: Replaces the product with `embeddings` in `compute_logits`.
        self.output_head: nn.Module | None = None

    @property
    def device(self) -> torch.device:
        return self.embeddings.device

    @property
    def dtype(self) -> torch.dtype:
        return self.embeddings.dtype

    @property
    def trainable_weights(self) -> list[Tensor]:
        return [weight for weight in self.model.parameters() if weight.requires_grad]

    @property
    @abstractmethod
    def lora_targets(self) -> str:
        """A regular expression for the full names of the modules that get a LoRA."""

    @abstractmethod
    def compute_log_mel(self, clip: Samples) -> LogMel:
        """Compute the features of one clip on the CPU. Their floor depends on the clip's maximum."""

    @abstractmethod
    def encode_frozen(
        self, features: Sequence[LogMel], check_cancellation: CancellationCheck = ignore_cancellation
    ) -> Sequence[Tensor]:
        """Run the encoder layers that have no LoRA. Return one (frames, width) tensor per clip, from it alone."""

    def encode_adapted(
        self, frozen_outputs: Sequence[Tensor], check_cancellation: CancellationCheck = ignore_cancellation
    ) -> Sequence[Tensor]:
        """Run the remaining encoder layers on the result of `encode_frozen`. The shapes do not change."""
        return frozen_outputs

    def encode_audio(
        self, clips: Sequence[Samples], check_cancellation: CancellationCheck = ignore_cancellation
    ) -> Sequence[Tensor]:
        features = [self.compute_log_mel(clip) for clip in clips]
        return self.encode_adapted(self.encode_frozen(features, check_cancellation), check_cancellation)

    # PEFT's lookup and output head copy the embedding matrix on every call. These two read only the marker rows.
    def embed_tokens(self, tokens: Tensor) -> Tensor:
        """Map `tokens` of shape (tokens,) to (tokens, width)."""
        vectors = embedding(tokens, self.embeddings)
        if self.marker_rows is not None:
            for marker_id, row in zip(self.marker_ids, self.marker_rows, strict=True):
                vectors = torch.where((tokens == marker_id)[:, None], row.to(vectors.dtype), vectors)
        return vectors

    def compute_logits(self, hidden: Tensor) -> Tensor:
        """Map `hidden` of shape (tokens, width) to fp32 logits of shape (tokens, vocabulary)."""
        logits = linear(hidden, self.embeddings) if self.output_head is None else self.output_head(hidden)
        if self.marker_rows is not None:
            logits[:, self.marker_columns] = linear(hidden, self.marker_rows.to(hidden.dtype))
        return logits.float()

    def compute_selected_logits(self, hidden: Tensor, token_ids: Sequence[int]) -> Tensor:
        return linear(hidden, self.embed_tokens(to_device(token_ids, self.device))).float()

    @cached_property
    def suppressed_token_mask(self) -> Tensor:
        """The result of `build_suppressed_token_mask`, on the device."""
        return to_device(self.build_suppressed_token_mask(len(self.embeddings)), self.device)

    def enter_inference_mode(self) -> AbstractContextManager[Any]:
        return torch.inference_mode()

    def gather_rows(self, arrays: Sequence[Tensor], indices: Sequence[int] | None = None) -> Tensor:
        rows = torch.cat(list(arrays)) if len(arrays) > 1 else arrays[0]
        return rows if indices is None else rows.index_select(0, to_device(indices, self.device))

    def copy_to_host(self, array: Tensor) -> NDArray[np.float32]:
        return array.float().cpu().numpy()

    def select_best_tokens(self, hidden: Tensor, biases: Sequence[BiasEntry]) -> list[tuple[int, float]]:
        logits = self.compute_logits(hidden)
        if biases:
            rows, columns, values = (to_device(column, self.device) for column in zip(*biases, strict=True))
            logits[rows, columns] += values
        maxima, tokens = logits.add_(self.suppressed_token_mask).max(dim=1, keepdim=True)
        normalizers = logits.sub_(maxima).exp_().sum(dim=1)
        return [(token, 1 / total) for (token,), total in zip(tokens.tolist(), normalizers.tolist(), strict=True)]

    def compute_token_probabilities(self, hidden: Tensor, token_rows: Sequence[Sequence[int]]) -> list[list[float]]:
        return self.compute_logits(hidden).softmax(dim=1).gather(1, to_device(token_rows, self.device)).tolist()
