"""Export of a merged model, which needs neither PEFT nor the base model."""

import shutil
from pathlib import Path

import torch

from causalturn.inference.int8_builder import build_int8_whisper
from causalturn.inference.int8_engine import INT8_FILE
from causalturn.models.adapter import load_merged_backbone
from causalturn.models.adapter_record import (
    ADAPTER_RECORD,
    AdapterRecord,
    read_adapter_record,
    resolve_adapter_directory,
)
from causalturn.models.whisper import Whisper
from causalturn.utils.errors import InputError
from causalturn.utils.output_directory import OutputDirectory

_GROUP = "export"
_VERSION_1_FILES = (
    ADAPTER_RECORD,
    "chat_template.jinja",
    "config.json",
    "generation_config.json",
    "model.safetensors",
    "processor_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
)


def export(adapter: str | Path | None, out: str | Path, overwrite: bool = False) -> None:
    """Write the base model with the adapter merged into it, with its processor and policy.

    The weights stay in fp32, since rounding them would lose much of the LoRA's small update. A Whisper export also
    holds the int8 engine, which runs without torch.

    Args:
        adapter: The adapter's directory, or None for the pretrained adapter.
        out: The output directory: an empty one, or an earlier export.
        overwrite: Whether to replace the files of an earlier export. Other files in `out` are kept.
    """
    directory = resolve_adapter_directory(adapter)
    record = read_adapter_record(directory)
    with OutputDirectory(out, overwrite, [directory, record.base]) as output:
        record_path = output.path / ADAPTER_RECORD
        if record_path.is_file() and AdapterRecord.read(record_path).merged:
            output.adopt(_GROUP, _VERSION_1_FILES)
        # Transformers would read unrelated files, such as another tokenizer's, as part of the model.
        if not output.list_files(_GROUP) and any(not path.name.startswith(".") for path in output.path.iterdir()):
            raise InputError(f"{out} is neither empty nor an export: choose another --out")
        output.check_replaceable(_GROUP, "belongs to an earlier export")
        backbone = load_merged_backbone(directory, torch.device("cpu"))
        with output.stage(_GROUP) as staging_directory:
            backbone.model.save_pretrained(staging_directory)
            backbone.processor.save_pretrained(staging_directory)
            if isinstance(backbone, Whisper):
                (staging_directory / INT8_FILE).write_bytes(build_int8_whisper(backbone))
            for name in record.forecast_files:
                shutil.copyfile(directory / name, staging_directory / name)
            record.model_copy(update={"merged": True}).write(staging_directory / ADAPTER_RECORD)
