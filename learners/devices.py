"""Where torch runs, in what precision, and how it gets its memory."""

import dataclasses
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from pacecar.algorithms.batch import Batch
from pacecar.algorithms.encoders import Encoder
from pacecar.core.errors import InputError
from pacecar.core.settings import Settings

CPU = torch.device("cpu")


def choose_device(settings: Settings) -> torch.device:
    if settings.device == "cuda" and not torch.cuda.is_available():
        build = f"CUDA {torch.version.cuda}" if torch.version.cuda else "the CPU alone"
        raise InputError(f"device is cuda, but torch (built for {build}) finds no GPU")
    return torch.device("cuda") if settings.device != "cpu" and torch.cuda.is_available() else CPU


def wants_bfloat16(settings: Settings, device: torch.device) -> bool:
    """Without instructions for it, bfloat16 is emulated and many times slower than float32."""
    if settings.precision != "auto":
        return settings.precision == "bfloat16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16"))


def tune(networks: nn.Module, settings: Settings, device: torch.device, training: bool) -> None:
    """Fit the encoders to the hardware, and to whether they will learn or only play."""
    for module in networks.modules():
        if isinstance(module, Encoder):
            if wants_bfloat16(settings, device):
                module.use_bfloat16()
            if not training:
                module.freeze()


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def describe(settings: Settings) -> dict[str, Any]:
    device = choose_device(settings)
    return {
        "processor": torch.cpu.get_capabilities().get("cpu_name", platform.machine()),
        "gpu": torch.cuda.get_device_name(device) if device.type == "cuda" else None,
        "device": device.type,
        "precision": "bfloat16" if wants_bfloat16(settings, device) else "float32",
    }


class Uploader:
    """Copies batches to a GPU from pinned memory, on a stream that overlaps with learning."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    def __call__(self, batch: Batch) -> Batch:
        """Only the calling thread waits for the copy."""
        if self._stream is None:
            return batch
        with torch.cuda.stream(self._stream):
            fields = {name: self._send(field) for name, field in batch.fields.items()}
            batch = dataclasses.replace(batch, fields=fields, frames=self._send(batch.frames))
        self._stream.synchronize()
        return batch

    def _send(self, tensor: Tensor) -> Tensor:
        copy = tensor.pin_memory().to(self._device, non_blocking=True)
        copy.record_stream(torch.cuda.default_stream(self._device))
        return copy
