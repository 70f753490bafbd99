"""The learned completeness judge: a small text encoder with LoRA, over the context and the turn's last words."""

from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from pydantic import BaseModel, ConfigDict
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import AutoModel, AutoTokenizer

from causalturn.labeling.completeness import PRETRAINED_JUDGE, ends_with_hold_request
from causalturn.utils.errors import InputError
from causalturn.utils.files import write_atomically
from causalturn.utils.hub import resolve_model_directory, silence_transformers_logging
from causalturn.utils.records import Record
from causalturn.utils.settings import Proportion

BASE_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
#: The number of trailing words of the turn that the judge reads.
MAX_TURN_WORDS = 12
_MAX_CONTEXT_WORDS = 10
_MAX_SEGMENT_TOKENS = 64
_RECORD_FILE, _WEIGHTS_FILE = "judge.json", "judge.safetensors"
_LORA_RANK = 16


class Agreement(BaseModel):
    """A judge's agreement with the sentence ends of reference transcripts."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    #: The number of gaps that were judged.
    gaps: int
    #: The number of gaps at which the judge agreed with the reference.
    agreed: int
    #: The 95% Wilson interval of `agreed / gaps`.
    interval: tuple[float, float]


class JudgeRecord(Record):
    """The content of `judge.json`."""

    KIND = "judge"

    base: str = BASE_MODEL
    #: The probability from which a turn is complete.
    threshold: Proportion
    dev: Agreement | None = None
    test: Agreement | None = None
    #: The word-list judge's agreement on the test set, as a baseline.
    word_list_test: Agreement | None = None


class JudgeNetwork(nn.Module):
    """`BASE_MODEL` with LoRA, and a linear head on its last two positions."""

    def __init__(self) -> None:
        super().__init__()
        silence_transformers_logging()
        directory = resolve_model_directory(BASE_MODEL)
        self._tokenizer = AutoTokenizer.from_pretrained(directory, split_special_tokens=True)
        lora_config = LoraConfig(r=_LORA_RANK, lora_alpha=2 * _LORA_RANK, target_modules="all-linear")
        base = AutoModel.from_pretrained(
            directory, add_pooling_layer=False, hidden_dropout_prob=0, attention_probs_dropout_prob=0
        )
        self.encoder = get_peft_model(base, lora_config)
        self.head = nn.Linear(2 * base.config.hidden_size, 1)

    def encode_input(self, words: Sequence[str], context: str) -> list[int]:
        """Return the token ids of `context` and `words`, followed by a mask token at the punctuation's position."""
        tokenizer = self._tokenizer
        turn_ids, context_ids = (
            tokenizer.encode(" ".join(segment), add_special_tokens=False)[-_MAX_SEGMENT_TOKENS:]
            for segment in (words[-MAX_TURN_WORDS:], context.split()[-_MAX_CONTEXT_WORDS:])
        )
        separator_ids = [tokenizer.sep_token_id] if context_ids else []
        return [tokenizer.cls_token_id, *context_ids, *separator_ids, *turn_ids, tokenizer.mask_token_id]

    def forward(self, token_ids: Tensor) -> Tensor:
        """Map unpadded `token_ids` of shape (batch, length) to completeness logits of shape (batch,)."""
        return self.head(self.encoder(token_ids).last_hidden_state[:, -2:].flatten(1))[:, 0]

    def get_trainable_parameters(self) -> dict[str, Tensor]:
        """Return the LoRA and head parameters, by name."""
        return {name: parameter for name, parameter in self.named_parameters() if parameter.requires_grad}


class LearnedJudge:
    """A `Judge` that compares the probability from `network` with `threshold`. A hold request is never complete."""

    def __init__(self, network: JudgeNetwork, threshold: float = 0.5):
        self._network = network.eval()
        self._threshold = threshold
        self._run_cached = lru_cache(100_000)(self._run_network)

    @torch.inference_mode()
    def _run_network(self, words: tuple[str, ...], context: str) -> float:
        return self._network(torch.tensor([self._network.encode_input(words, context)])).sigmoid().item()

    def compute_probability(self, words: Sequence[str], context: str = "") -> float:
        """Return the probability that the normalized `words` are a complete turn, given `context`."""
        return self._run_cached(tuple(words[-MAX_TURN_WORDS:]), context)

    def __call__(self, words: Sequence[str], context: str = "") -> bool:
        return not ends_with_hold_request(words) and self.compute_probability(words, context) >= self._threshold


def save_judge(weights: dict[str, Tensor], directory: Path, record: JudgeRecord) -> None:
    """Write a judge's trainable `weights` and its `record` to `directory`."""
    with write_atomically(directory) as temporary_directory:
        record.write(temporary_directory / _RECORD_FILE)
        save_file(weights, temporary_directory / _WEIGHTS_FILE)


def build_merged_judge(weights: dict[str, Tensor], threshold: float = 0.5) -> LearnedJudge:
    """Build a judge from the trainable `weights` of a `JudgeNetwork`, with the LoRA merged into the base."""
    network = JudgeNetwork()
    if set(weights) != set(network.get_trainable_parameters()):
        raise InputError(f"the judge's weights do not match {BASE_MODEL}")
    network.load_state_dict(weights, strict=False)
    network.encoder = network.encoder.merge_and_unload()
    return LearnedJudge(network, threshold)


@cache
def load_judge(directory: Path = PRETRAINED_JUDGE) -> LearnedJudge:
    """Load the judge that `save_judge` wrote to `directory`."""
    record = JudgeRecord.read(directory / _RECORD_FILE)
    if record.base != BASE_MODEL:
        raise InputError(f"{directory} was trained on {record.base}, but only {BASE_MODEL} is supported")
    try:
        weights = load_file(directory / _WEIGHTS_FILE)
    except SafetensorError as error:
        raise InputError(f"{directory / _WEIGHTS_FILE} is damaged: {error}") from error
    return build_merged_judge(weights, record.threshold)
