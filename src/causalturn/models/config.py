"""The `model` config section, and the device and precision settings. This module does not import torch."""

from typing import Annotated, Literal

from pydantic import Field

from causalturn.core.language import ENGLISH, Language
from causalturn.utils.settings import Proportion, Settings

Precision = Literal["auto", "fp32", "bf16"]
InferencePrecision = Literal["auto", "int8", "fp32", "bf16"]
Device = Annotated[str, Field(pattern=r"^(auto|cpu|mps|cuda(:\d{1,3})?)$")]


class ModelConfig(Settings):
    #: The base model: a Hugging Face id or a directory, of Whisper or Qwen3-ASR.
    base: str = "openai/whisper-base"
    #: The language of the speech, as an ISO 639-1 code. Any other than `en` disables the English-only features.
    language: Language = ENGLISH
    #: The LoRA rank. Alpha is twice the rank.
    rank: int = Field(16, ge=1, le=256)
    #: The fraction of Whisper's encoder layers, from the top, that get a LoRA. The output of the others is cached.
    adapted_encoder: Proportion = 0.33
    #: The device for training and evaluation: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
    device: Device = "auto"
    #: The precision of the frozen weights in training. `auto` is bf16 where the hardware supports it.
    precision: Precision = "auto"
    #: The precision in evaluation. `auto` is int8 for Whisper on a CPU, and otherwise fp32.
    inference_precision: InferencePrecision = "auto"
    #: An adapter with the same base and rank to continue training from: its directory, or `shipped`.
    start: str | None = None
