"""Creating, saving and loading adapters: a standard PEFT directory with a `causalturn.json` record."""

import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors import SafetensorError

from causalturn.core.policy import Policy
from causalturn.models.adapter_record import (
    ADAPTER_CONFIG,
    ADAPTER_RECORD,
    ADAPTER_WEIGHTS,
    AdapterRecord,
    TrainingSummary,
    read_adapter_record,
)
from causalturn.models.backbone import Backbone
from causalturn.models.compat import get_trainable_token_rows
from causalturn.models.loading import load_backbone
from causalturn.utils.errors import InputError
from causalturn.utils.files import write_bytes

# The standard deviation of the marker rows' initial noise, relative to that of the embeddings.
_MARKER_NOISE_SCALE = 0.3


def attach_adapter(backbone: Backbone, rank: int, seed: int) -> PeftModel:
    """Add a LoRA of `rank` and the two marker rows to `backbone`, as its only trainable weights, in fp32."""
    torch.manual_seed(seed)
    # A marker occurs where the stop token otherwise would, so it starts halfway between that and the mean embedding.
    embeddings = backbone.embeddings
    word_embeddings = embeddings[: min(backbone.marker_ids)].float()
    center = (word_embeddings.mean(0) + embeddings[backbone.stop_id]) / 2
    noise = torch.randn(2, embeddings.shape[1]).to(embeddings.device)
    marker_rows = center + _MARKER_NOISE_SCALE * word_embeddings.std() * noise
    embeddings[backbone.marker_ids] = marker_rows.to(embeddings.dtype)
    config = LoraConfig(
        r=rank,
        lora_alpha=2 * rank,
        target_modules=backbone.lora_targets,
        trainable_token_indices={_get_embedding_name(backbone): backbone.marker_ids},
    )
    adapter = get_peft_model(backbone.model, config)
    for weight in backbone.trainable_weights:
        weight.data = weight.data.float()
    backbone.marker_rows = get_trainable_token_rows(backbone.model.get_input_embeddings())
    backbone.is_adapted = True
    return adapter


def _get_embedding_name(backbone: Backbone) -> str:
    embedding = backbone.model.get_input_embeddings()
    return next(name for name, module in backbone.model.named_modules() if module is embedding)


def save_adapter(
    adapter: PeftModel, backbone: Backbone, directory: Path, policy: Policy, training: TrainingSummary
) -> None:
    """Write the adapter's three files into `directory`, the record last. Other files there are not touched."""
    with TemporaryDirectory() as temporary_directory:
        adapter.save_pretrained(temporary_directory, save_embedding_layers=False)
        for name in (ADAPTER_CONFIG, ADAPTER_WEIGHTS):
            write_bytes(directory / name, Path(temporary_directory, name).read_bytes())
    base, marker_ids = backbone.model.name_or_path, backbone.marker_ids
    record = AdapterRecord(
        base=base, language=backbone.language, marker_ids=marker_ids, policy=policy, training=training
    )
    record.write(directory / ADAPTER_RECORD)


def load_adapter_weights(adapter: PeftModel, backbone: Backbone, directory: Path) -> None:
    """Load the weights in `directory` into `adapter`, or raise `InputError` unless they match it exactly."""
    base, record = backbone.model.name_or_path, read_adapter_record(directory)
    if record.merged:
        raise InputError(f"{directory} is an export: continue training from the adapter that it was made from")
    if backbone.marker_ids != record.marker_ids:
        raise InputError(f"{directory} was trained with a different tokenizer than that of {base}")
    try:
        with warnings.catch_warnings(action="ignore"):  # the warning is about missing weights, which are checked below
            report = adapter.load_adapter(
                str(directory), "default", is_trainable=True, torch_device=str(backbone.device)
            )
    except (SafetensorError, RuntimeError, KeyError) as error:
        raise InputError(
            f"{directory / ADAPTER_WEIGHTS} is damaged, or is not for {base} at this rank: {error!s:.200}"
        ) from error
    if report.unexpected_keys:
        raise InputError(f"{directory} adapts more layers than model.adapted_encoder does: {report.unexpected_keys[0]}")
    if report.missing_keys:
        raise InputError(f"{directory} lacks {len(report.missing_keys)} weights, such as {report.missing_keys[0]}")


def load_merged_backbone(directory: Path, device: torch.device | None = None, language: str | None = None) -> Backbone:
    """Load the adapter or export in `directory` as an fp32 backbone with the adapter merged into its weights.

    By default, `language` is the one that the adapter was trained with.
    """
    record = read_adapter_record(directory)
    backbone = load_backbone(
        str(directory) if record.merged else record.base, device, language=language or record.language
    )
    if not record.merged:
        adapter = PeftModel(backbone.model, LoraConfig.from_pretrained(str(directory)))
        load_adapter_weights(adapter, backbone, directory)
        backbone.model = adapter.merge_and_unload().requires_grad_(False)
        backbone.embeddings = backbone.model.get_input_embeddings().weight.detach()
    backbone.is_adapted = True
    return backbone


def cast_weights(backbone: Backbone, dtype: torch.dtype) -> None:
    """Cast a merged backbone's weights to `dtype`. Buffers keep their dtype, since rotary frequencies need fp32."""
    for weight in backbone.model.parameters():
        weight.data = weight.data.to(dtype)
    backbone.embeddings = backbone.model.get_input_embeddings().weight.detach()
