"""Tensors to and from safetensors bytes, the one format of broadcasts and checkpoints."""

from collections.abc import Mapping

import safetensors.torch
from torch import Tensor


def pack(tensors: Mapping[str, Tensor]) -> bytes:
    return safetensors.torch.save({name: each.cpu().contiguous() for name, each in tensors.items()})


def unpack(packed: bytes) -> dict[str, Tensor]:
    return safetensors.torch.load(packed)
