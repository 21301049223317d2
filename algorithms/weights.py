"""Tensors to and from safetensors bytes, the one format of broadcasts and checkpoints."""

from collections.abc import Mapping

import safetensors.torch
from torch import Tensor, nn

from pacecar.core.errors import InputError


def pack(tensors: Mapping[str, Tensor]) -> bytes:
    return safetensors.torch.save({name: each.cpu().contiguous() for name, each in tensors.items()})


def unpack(packed: bytes) -> dict[str, Tensor]:
    return safetensors.torch.load(packed)


def load(network: nn.Module, saved: Mapping[str, Tensor]) -> None:
    try:
        network.load_state_dict(saved)
    except RuntimeError as error:
        reason = str(error).splitlines()[1].strip()
        raise InputError(f"the saved weights do not fit this run's network: {reason}") from None
