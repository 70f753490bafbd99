"""Engines from adapter directories. Importing this module does not import torch."""

import sys
import threading
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from causalturn.core.language import Language
from causalturn.inference.engine import DecodeRequest, Engine, Hypothesis
from causalturn.inference.forecasting import ForecastingEngine
from causalturn.inference.int8_engine import INT8_FILE, Int8Engine, read_int8_arrays
from causalturn.inference.int8_whisper import Int8Whisper
from causalturn.models.adapter_record import FORECAST_WEIGHTS, compute_weights_digest, read_adapter_record
from causalturn.models.config import Device, InferencePrecision
from causalturn.models.forecast_head import ForecastHeads
from causalturn.utils.errors import InputError
from causalturn.utils.files import parse_json, read_text
from causalturn.utils.fingerprints import compute_fingerprint
from causalturn.utils.hub import get_model_identity, resolve_model_directory
from causalturn.utils.settings import Settings

# Increment this when a change to decoding invalidates cached hypotheses.
_DECODING_VERSION = 3
# The device files of NVIDIA's drivers (discrete and Jetson), of WSL's and of AMD's.
_GPU_DRIVER_PATHS = ("/dev/nvidiactl", "/dev/nvmap", "/dev/dxg", "/dev/kfd")


class _EngineSettings(Settings):
    device: Device
    precision: InferencePrecision
    language: Language | None


class _Runtime(NamedTuple):
    """With the weights, this determines the engine and its results."""

    hardware: str
    precision: str
    language: str


def _select_runtime(directory: Path, device: str, precision: str, language: str | None) -> _Runtime:
    _EngineSettings.validate_config({"device": device, "precision": precision, "language": language})
    hardware = _identify_hardware("cpu" if (device, precision) == ("auto", "int8") else device)
    record = read_adapter_record(directory)
    if precision in ("auto", "int8"):
        supports_int8 = hardware == "cpu" and _is_whisper(directory)
        if precision == "int8" and not supports_int8:
            raise InputError("precision int8 needs a Whisper model on the CPU: use auto, fp32 or bf16")
        precision = "int8" if supports_int8 else "fp32"
    return _Runtime(hardware, precision, language or record.language)


def _identify_hardware(device: str) -> str:
    """Return the name of the GPU, or the type of any other device. Without a GPU driver, torch is not imported."""
    may_have_gpu = sys.platform == "win32" or any(Path(path).exists() for path in _GPU_DRIVER_PATHS)
    if device == "cpu" or (device == "auto" and not may_have_gpu):
        return "cpu"
    import torch

    from causalturn.models.device import select_device

    torch_device = select_device(device)
    return torch.cuda.get_device_name(torch_device) if torch_device.type == "cuda" else torch_device.type


def _is_whisper(directory: Path) -> bool:
    """Return whether the adapter or export in `directory` is for a Whisper model, without loading the model."""
    record = read_adapter_record(directory)
    path = (directory if record.merged else resolve_model_directory(record.base, ["config.json"])) / "config.json"
    config = parse_json(read_text(path), str(path))
    return isinstance(config, dict) and config.get("model_type") == "whisper"


def compute_model_id(
    directory: Path, device: str = "auto", precision: str = "auto", language: str | None = None
) -> str:
    """Return the `model_id` of `load_engine` with the same arguments, without loading the weights."""
    runtime = _select_runtime(directory, device, precision, language)
    return _compute_runtime_id(directory, runtime, compute_weights_digest(directory))


def _compute_runtime_id(directory: Path, runtime: _Runtime, weights_digest: str) -> str:
    base_identity = get_model_identity(read_adapter_record(directory).base)
    return compute_fingerprint(_DECODING_VERSION, INT8_FILE, *runtime, base_identity, weights_digest)


def load_engine(directory: Path, device: str = "auto", precision: str = "auto", language: str | None = None) -> Engine:
    """Load the adapter or export in `directory`.

    Args:
        directory: The adapter or export.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`. `auto` is a CUDA device if there is one, or else the CPU.
        precision: `auto`, `int8`, `fp32` or `bf16`. `auto` is int8 for Whisper on a CPU, and otherwise fp32. `int8`
            selects `Int8Engine`, and `bf16` selects `StaticEngine` for Qwen3-ASR on a GPU.
        language: The ISO 639-1 code of the speech; by default, the adapter's.
    """
    runtime = _select_runtime(directory, device, precision, language)
    backbone_id = _compute_runtime_id(directory, runtime, compute_weights_digest(directory, includes_heads=False))
    engine: Engine
    if runtime.precision == "int8":
        engine = Int8Engine(Int8Whisper(read_int8_arrays(directory), runtime.language), backbone_id)
    else:
        engine = _load_torch_engine(directory, device, runtime, backbone_id)
    return add_forecast_heads(
        engine, directory, _compute_runtime_id(directory, runtime, compute_weights_digest(directory))
    )


def add_forecast_heads(engine: Engine, directory: Path, model_id: str | None = None) -> Engine:
    """Return `engine` with the forecast heads of the adapter in `directory` and with `model_id`, if it has heads."""
    if read_adapter_record(directory).has_forecast_head:
        return ForecastingEngine(engine, ForecastHeads.read(directory / FORECAST_WEIGHTS), model_id)
    return engine


def _load_torch_engine(directory: Path, device: str, runtime: _Runtime, model_id: str) -> Engine:
    import torch

    from causalturn.inference.torch_engine import TorchEngine
    from causalturn.models.adapter import cast_weights, load_merged_backbone
    from causalturn.models.device import select_device
    from causalturn.models.packed_linear import pack_for_inference

    backbone = load_merged_backbone(directory, select_device(device), runtime.language)
    if runtime.precision == "bf16":
        cast_weights(backbone, torch.bfloat16)
    if runtime.precision == "bf16" and backbone.device.type == "cuda":
        from causalturn.inference.static_engine import StaticEngine
        from causalturn.models.qwen3_fused import supports_cuda_graphs

        if supports_cuda_graphs(backbone):
            return StaticEngine(backbone, model_id)
    return TorchEngine(pack_for_inference(backbone), model_id)


class LazyEngine:
    """`load_engine` with the same arguments, deferred until first use, so that a cached replay loads no weights."""

    def __init__(self, directory: Path, device: str = "auto", precision: str = "auto", language: str | None = None):
        self._arguments = (directory, device, precision, language)
        self.model_id = compute_model_id(*self._arguments)

    @cached_property
    def _engine(self) -> Engine:
        return load_engine(*self._arguments)

    @property
    def max_batch_samples(self) -> int:
        return self._engine.max_batch_samples

    def decode(
        self, requests: Sequence[DecodeRequest], cancellation: threading.Event | None = None
    ) -> list[Hypothesis]:
        return self._engine.decode(requests, cancellation)

    def validate_context(self, text: str) -> None:
        self._engine.validate_context(text)
