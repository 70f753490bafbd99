"""Device and dtype selection, and host-to-device transfer."""

import os
from typing import Any

import torch
from torch import Tensor

from causalturn.models.config import Precision
from causalturn.utils.errors import InputError


def get_default_device() -> torch.device:
    """Return this process's CUDA device, or the CPU if there is none."""
    if device_count := torch.cuda.device_count():
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) % device_count)
    return torch.device("cpu")


def select_device(name: str) -> torch.device:
    """Return the device for a `models.config.Device` value, or raise `InputError` if it is not available."""
    if name == "auto" or (name == "cuda" and torch.cuda.is_available()):
        return get_default_device()
    kind, _, index = name.partition(":")
    device_count = {"cpu": 1, "cuda": torch.cuda.device_count(), "mps": torch.backends.mps.is_available()}[kind]
    if int(index or 0) >= device_count:
        raise InputError(f"the device {name} is not available: use auto or cpu")
    return torch.device(kind, int(index)) if index else torch.device(kind)


def has_native_bf16(device: torch.device) -> bool:
    """Return whether `device` has bf16 matrix instructions."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))


def select_dtype(precision: Precision, device: torch.device) -> torch.dtype:
    """Return the dtype for `precision`. `auto` is bf16 if `device` supports it natively."""
    is_bf16 = has_native_bf16(device) if precision == "auto" else precision == "bf16"
    return torch.bfloat16 if is_bf16 else torch.float32


def to_device(values: Any, device: torch.device) -> Tensor:
    """Convert `values` to a tensor on `device`. A CUDA copy uses pinned memory, so that the host does not block."""
    tensor = torch.as_tensor(values)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)
