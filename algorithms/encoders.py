"""From observations to features, without memory."""

import torch
from torch import Tensor, nn

from pacecar.algorithms import convolutions, threads
from pacecar.algorithms.layers import Moments, dense, initialized
from pacecar.core.plugins import import_class
from pacecar.core.settings import Settings
from pacecar.core.spaces import Spaces

_KERNELS_AND_STRIDES = ((8, 4), (4, 2), (3, 1))
_CENTERED_GAIN = 4  # centering leaves only contrast, which is far smaller than brightness


class Encoder(nn.Module):
    """Maps observations [N, stack, *frame_shape] to float32 features [N, `width`].

    Subclass it, set `width` and define `forward` to use a network of your own.
    """

    width: int

    def __init__(self, settings: Settings, spaces: Spaces) -> None:
        super().__init__()

    def adapt(self, frames: Tensor) -> None:
        """The learner calls this with each batch's new frames, after learning from them."""

    def use_bfloat16(self, training: bool) -> None:
        """Called once if the hardware suits. Without `training`, no gradient will be asked for."""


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
        self._dtype = torch.float32

    def use_bfloat16(self, training: bool) -> None:
        self._dtype = torch.bfloat16
        if not training:  # cast the weights once, rather than at every step
            self.convolutions[1:].to(self._dtype)
            self.dense.to(self._dtype)

    def forward(self, observations: Tensor) -> Tensor:
        if self._dtype == torch.float32 and convolutions.suit(observations, self._layers):
            return threads.by_rows(self._thrifty, observations, list(self.parameters()))
        return self._direct(observations)

    def _filters(self) -> Tensor:
        """The first layer's, for pixels from 0 to 255: scaling them is cheaper than the images."""
        filters = self._layers[0].weight / 255
        if self._centered:
            return _CENTERED_GAIN * (filters - filters.mean((1, 2, 3), keepdim=True))
        return filters

    def _thrifty(self, observations: Tensor) -> Tensor:
        maps = convolutions.convolve(observations, self._filters(), self._layers)
        return self.dense(maps.flatten(1))

    def _direct(self, observations: Tensor) -> Tensor:
        first, *rest = self._layers
        pixels = torch.stack(observations.unbind(1), dim=3).flatten(3)  # channels last, as uint8
        x = pixels.to(self._dtype).permute(0, 3, 1, 2)
        with torch.autocast(x.device.type, torch.bfloat16, enabled=self._dtype == torch.bfloat16):
            x = torch.conv2d(x, self._filters(), first.bias, first.stride).relu_()
            for layer in rest:
                x = layer(x).relu_()
            return self.dense(x.permute(0, 2, 3, 1).flatten(1)).float()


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
