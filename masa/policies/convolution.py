"""Networks that read the images among their inputs through convolutions."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from masa.core.observations import Image
from masa.policies.networks import Architecture, Network, first_weights

_FIRST_CHANNELS, _CHANNELS = 16, 32
_SMALL, _LARGE = 8, 64
"""A side is quartered while it is large, and then halved until it is small."""
_CONTRAST = 2
"""The most that a standardised pixel of the training run lay from its mean."""


class _Encoder(nn.Module):
    """Rectified convolutions of one image, with weights of their own for each of G groups."""

    def __init__(self, groups: int, image: Image, kind: str, generator: torch.Generator) -> None:
        super().__init__()
        self.image, self.weights, self.biases = image, nn.ParameterList(), nn.ParameterList()
        self._strides: list[list[int]] = []
        sides, channels = [image.height, image.width], image.leading * image.trailing
        while len(self.weights) < 2 or max(sides) > _SMALL:
            strides = [4 if side >= _LARGE else 2 if side > _SMALL else 1 for side in sides]
            # Strided kernels overlap and are padded, so that no pixel goes unseen.
            kernel = [min(max(2 * stride - 1, 3), side) for stride, side in zip(strides, sides, strict=True)]
            sides = [(side + 2 * s - 2 - k) // s + 1 for side, s, k in zip(sides, strides, kernel, strict=True)]
            inputs, channels = channels, _CHANNELS if self.weights else _FIRST_CHANNELS
            weight = first_weights(groups, channels, inputs * math.prod(kernel), math.sqrt(2), kind, generator)
            self.weights.append(weight.unflatten(2, (inputs, *kernel)))
            self.biases.append(weight.new_zeros(groups, channels))
            self._strides.append(strides)
        self.size = channels * (math.prod(sides) + 1)

    def forward(self, inputs: Tensor, group: int) -> Tensor:
        """[N, size] each feature's map and its peak, from all of one group's inputs [N, F]."""
        x = self.image.pixels(inputs).permute(0, 2, 3, 1, 4).flatten(3).contiguous().permute(0, 3, 1, 2)
        for weight, bias, strides in zip(self.weights, self.biases, self._strides, strict=True):
            x = functional.conv2d(x, weight[group], bias[group], strides, [each - 1 for each in strides]).relu_()
        maps = x.permute(0, 2, 3, 1).flatten(1, 2)
        # A peak says that something is there, wherever it is. The maps are damped to weigh as much as the peaks, or
        # one step of Adam on their many weights would saturate the layer after them.
        return torch.cat([maps.flatten(1) / math.sqrt(maps.shape[1]), maps.amax(1)], dim=1)


class Convolutional(Network):
    """A network whose layers take the features of its `images`, and the inputs that lie outside them."""

    reach: Tensor
    plain: Tensor

    def __init__(
        self,
        members: int,
        inputs: int,
        outputs: int,
        shape: Architecture,
        generator: torch.Generator,
        gain: float,
        images: Sequence[Image],
    ) -> None:
        groups, is_plain = 1 if shape.share_parameters else members, torch.ones(inputs, dtype=torch.bool)
        encoders = [_Encoder(groups, image, shape.initialisation, generator) for image in images]
        for image in images:
            image.pixels(is_plain).fill_(False)
        features = sum(each.size for each in encoders) + int(is_plain.sum())
        super().__init__(members, inputs, outputs, shape, generator, gain, features)
        self.images, self.encoders = images, nn.ModuleList(encoders)
        self.register_buffer("plain", is_plain.nonzero()[:, 0], persistent=False)
        self.register_buffer("reach", torch.zeros_like(self.moments.mean))

    @torch.no_grad()
    def observe(self, x: Tensor, valid: Tensor | None = None) -> None:
        """A channel has one scale, set by its range. By deviations, a small sprite would be clipped at any colour."""
        if self.shape.input_normalisation != "running":
            return
        valid = torch.ones_like(x[..., 0], dtype=torch.bool) if valid is None else valid
        for step, counted in zip(x.split(1, dim=1), valid.split(1, dim=1), strict=True):  # to keep few floats at once
            super().observe(step, counted)
            distance = (self._grouped(step) - self.moments.mean).abs_().mul_(self._grouped(counted[..., None]))
            self.reach.clamp_(min=distance.amax(1, keepdim=True))
        for image in self.images:
            reach = image.pixels(self.reach).amax((-3, -2), keepdim=True)
            image.pixels(self.moments.scale).copy_(torch.where(reach > 0, _CONTRAST / reach, 0))

    def features(self, x: Tensor) -> Tensor:
        grouped = self._grouped(x)
        rows = grouped.shape[1]
        if rows == 1:  # torch convolves a lone image in another way, and an action must not depend on its batch
            grouped = grouped.expand(-1, 2, -1)
        parts = [
            torch.cat([*(encoder(own, group) for encoder in self.encoders), own[:, self.plain]], dim=1)[:rows]
            for group, own in enumerate(grouped)
        ]
        return torch.stack(parts).reshape(*x.shape[:-1], parts[0].shape[1])
