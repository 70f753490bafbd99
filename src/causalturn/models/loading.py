"""The backbone registry, and loading of base models from the hub or a directory."""

from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import torch
from transformers import AutoConfig, AutoProcessor

from causalturn.core.language import ENGLISH
from causalturn.models.backbone import Backbone
from causalturn.models.device import get_default_device
from causalturn.utils.errors import InputError
from causalturn.utils.hub import resolve_model_directory, silence_transformers_logging

#: The `Backbone` subclass, as "module:class", for each `model_type` of a checkpoint's config.json.
BACKBONES = {
    "whisper": "causalturn.models.whisper:Whisper",
    "qwen3_asr": "causalturn.models.qwen3_asr:Qwen3ASR",
}


def load_complete_model(model_class: Any, directory: Path, name: str, dtype: torch.dtype, hint: str = "") -> Any:
    """Load a frozen model, or raise `InputError` if a weight is missing, which Transformers would initialize randomly.

    Args:
        model_class: The Transformers class.
        directory: The checkpoint.
        name: The model's name in error messages.
        dtype: The dtype of the loaded weights.
        hint: Appended to error messages.
    """
    try:
        model, report = model_class.from_pretrained(
            directory, dtype=dtype, use_safetensors=True, output_loading_info=True, ignore_mismatched_sizes=True
        )
    except OSError as error:
        raise InputError(f"cannot load {name}: {str(error).splitlines()[0]}{hint}") from error
    if missing_keys := sorted(report["missing_keys"]) + sorted(key for key, *_ in report["mismatched_keys"]):
        raise InputError(f"{name} lacks {len(missing_keys)} of the model's weights, such as {missing_keys[0]}{hint}")
    return model.requires_grad_(False)


def load_backbone(
    base: str, device: torch.device | None = None, dtype: torch.dtype = torch.float32, language: str = ENGLISH
) -> Backbone:
    """Load the frozen base model `base`, a hub id or a directory, onto `device` or else the default device.

    Its prompts request `language`, an ISO 639-1 code. If the model lacks that language, `InputError` is raised.
    """
    silence_transformers_logging()
    directory = resolve_model_directory(base)
    try:
        model_type = AutoConfig.from_pretrained(directory).model_type
    except (OSError, ValueError) as error:
        raise InputError(f"{base} has no usable config.json: {str(error).splitlines()[0]}") from error
    if model_type not in BACKBONES:
        raise InputError(f"{base} is a {model_type} model; the supported types are {', '.join(BACKBONES)}")
    backbone_class: type[Backbone] = resolve_name(BACKBONES[model_type])
    hint = backbone_class.load_error_hint
    model = load_complete_model(backbone_class.model_class, directory, base, dtype, hint)
    try:
        processor = AutoProcessor.from_pretrained(directory)
    except OSError as error:
        raise InputError(f"cannot load {base}: {str(error).splitlines()[0]}{hint}") from error
    # Adapters record this name, so it must not depend on the working directory or on the hub cache's location.
    model.name_or_path = model.config.name_or_path = str(directory.resolve()) if Path(base).is_dir() else base
    return backbone_class(model.to(device or get_default_device()), processor, language)
