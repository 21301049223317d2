"""From observations to features, without memory."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from pacecar.algorithms import convolutions, images, threads
from pacecar.algorithms.layers import Moments, dense, initialized
from pacecar.core.plugins import import_class
from pacecar.core.settings import Settings
from pacecar.core.spaces import Spaces

_KERNELS_AND_STRIDES = ((8, 4), (4, 2), (3, 1))
_CENTERED_GAIN = 4  # centering leaves only contrast, which is far smaller than brightness
_CACHED_OBSERVATIONS = 64  # so few, with their feature maps, stay in a core's cache


class Encoder(nn.Module):
    """Maps observations [N, stack, *frame_shape] to float32 features [N, `width`].

    Subclass it, set `width` and define `forward` to use a network of your own.
    """

    width: int

    def __init__(self, settings: Settings, spaces: Spaces) -> None:
        super().__init__()

    def adapt(self, frames: Tensor) -> None:
        """The learner calls this with each batch's new frames, after learning from them."""

    def use_bfloat16(self) -> None:
        """Called once if the hardware suits."""

    def freeze(self) -> None:
        """Called once in a process that only plays, where weights change only by being loaded."""


class ImageEncoder(Encoder):
    def __init__(self, settings: Settings, spaces: Spaces) -> None:
        super().__init__(settings, spaces)
        side, _, *colours = spaces.frame_shape
        depth = spaces.stack * (colours[0] if colours else 1)
        self._layers: list[nn.Conv2d] = []
        for filters, (kernel, stride) in zip(settings.channels, _KERNELS_AND_STRIDES, strict=False):
            self._layers.append(initialized(nn.Conv2d(depth, filters, kernel, stride)))
            depth, side = filters, (side - kernel) // stride + 1
        self.convolutions = nn.ModuleList(self._layers)
        self.convolutions.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        widths = [depth * side * side, *settings.hidden]
        self.dense = dense(widths, settings.layer_norm)
        self.width = widths[-1]
        self._centered = settings.center_filters
        self._dtype, self._frozen = torch.float32, False
        self._packed: Callable[[Tensor], Tensor] | None = None

    def use_bfloat16(self) -> None:
        self._dtype = torch.bfloat16

    def freeze(self) -> None:
        self._frozen = images.packs(self._dtype)
        self.register_load_state_dict_post_hook(ImageEncoder._unpack)

    def forward(self, observations: Tensor) -> Tensor:
        if self._frozen:
            x = images.pixels(observations).to(self._dtype)
            self._packed = self._packed or images.packed(self._convolutions(), self.dense, x)
            return self._packed(x).float()
        if self._dtype == torch.float32 and convolutions.suit(observations, self._layers):
            return threads.by_rows(self._thrifty, observations, list(self.parameters()))
        return self._direct(observations)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_packed": None}  # oneDNN's layouts cannot be copied

    def _unpack(self, _: object) -> None:
        self._packed = None

    def _filters(self) -> Tensor:
        """The first layer's, for pixels from 0 to 255: scaling them is cheaper than the images."""
        filters = self._layers[0].weight / 255
        if self._centered:
            return _CENTERED_GAIN * (filters - filters.mean((1, 2, 3), keepdim=True))
        return filters

    def _thrifty(self, observations: Tensor) -> Tensor:
        maps = convolutions.convolve(observations, self._filters(), self._layers)
        return self.dense(maps.flatten(1))

    def _convolutions(self) -> list[images.Convolution]:
        first, *rest = [images.Convolution(c.weight, c.bias, c.stride[0]) for c in self._layers]
        return [first._replace(weight=self._filters()), *rest]

    def _direct(self, observations: Tensor) -> Tensor:
        layers = self._convolutions()

        def maps(observations: Tensor) -> Tensor:
            x = images.pixels(observations).to(self._dtype)
            for layer in layers:
                x = layer(x)
            return x.flatten(1)

        device, halved = observations.device.type, self._dtype == torch.bfloat16
        with torch.autocast(device, torch.bfloat16, enabled=halved):
            if device != "cpu" or torch.compiler.is_compiling():
                return self.dense(maps(observations)).float()
            cached = _CACHED_OBSERVATIONS * torch.get_num_threads()
            pieces = observations.tensor_split(max(1, len(observations) // cached))
            return self.dense(torch.cat([maps(piece) for piece in pieces])).float()


class VectorEncoder(Encoder):
    def __init__(self, settings: Settings, spaces: Spaces) -> None:
        super().__init__(settings, spaces)
        widths = [spaces.stack * spaces.frame_shape[0], *settings.hidden]
        self.moments = Moments(spaces.frame_shape, floor=1e-4)
        self.dense = dense(widths, settings.layer_norm)
        self.width = widths[-1]
        self._normalizes = settings.normalize_observations

    def adapt(self, frames: Tensor) -> None:
        self.moments.update(frames)

    def forward(self, observations: Tensor) -> Tensor:
        if self._normalizes:
            observations = ((observations - self.moments.mean) / self.moments.std).clamp(-10, 10)
        return self.dense(observations.flatten(1))


def make_encoder(settings: Settings, spaces: Spaces) -> Encoder:
    if settings.network:
        return import_class(settings.network, Encoder)(settings, spaces)
    return (ImageEncoder if spaces.pixels else VectorEncoder)(settings, spaces)
