"""Trunks turn a batch of observations, as stored, into features [batch, n]."""

from collections.abc import Callable

import torch
from torch import nn

from .errors import UserError
from .settings import NetworkSettings
from .spaces import Observations
from .winograd import Convolution


class Vector(nn.Module):
    """Any observation as a flat float vector, one-hot for a Discrete space."""

    categories: torch.Tensor

    def __init__(self, observations: Observations, scale: float) -> None:
        super().__init__()
        self.one_hot, self.scale = observations.categories is not None, scale
        if self.one_hot:
            self.register_buffer("categories", torch.arange(observations.size) + observations.start, persistent=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = (x[:, None] == self.categories if self.one_hot else x.reshape(len(x), -1)).float()
        return x if self.scale == 1 else x * self.scale


class Planes(nn.Module):
    """An image or a board as [batch, channels, height, width], laid out channels-last."""

    def __init__(self, observations: Observations, scale: float) -> None:
        super().__init__()
        self.channels_first, self.scale = observations.channels_first, scale
        self.stacked = observations.stacked

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if self.stacked and x.is_cpu and x.dtype == torch.uint8:
            from .pixels import interleaved  # imports Numba, which other policies can do without

            return interleaved(x, torch.zeros(x.shape[2:]), torch.full(x.shape[2:], self.scale), 255)
        x = x[:, None] if x.ndim == 3 else x if self.channels_first else x.permute(0, 3, 1, 2)
        kind = x.device.type
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else torch.float32
        x = x.to(dtype, memory_format=torch.channels_last, copy=self.scale != 1)
        return x if self.scale == 1 else x.mul_(self.scale)


class FlattenPlanes(nn.Module):
    """Flattens in channels-last order, which moves no memory."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.permute(0, 2, 3, 1).flatten(1)


class Tower(nn.Module):
    """A stem and residual blocks of two layers each. A layer is a linear map and its batch norm."""

    def __init__(self, layer: Callable[[int], nn.Module], inputs: int, width: int, blocks: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList([layer(inputs), *(layer(width) for _ in range(2 * blocks))])

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        stem, *layers = self.layers
        x = stem(x).relu_()
        for first, second in zip(layers[::2], layers[1::2], strict=True):
            x = second(first(x).relu_()).add_(x).relu_()
        return x


class Normed(nn.Sequential):
    """A convolution or a dense layer, then a batch norm, which inference folds into it."""


def _normed_convolution(inputs: int, outputs: int, kernel: int) -> Normed:
    return Normed(Convolution(inputs, outputs, kernel, padding=kernel // 2, bias=False), nn.BatchNorm2d(outputs))


def _normed_dense(inputs: int, outputs: int) -> Normed:
    return Normed(nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs))


def build_trunk(settings: NetworkSettings, observations: Observations, scale: float) -> tuple[nn.Sequential, int]:
    """The trunk, which first multiplies its input by `scale`, and the number of its features."""
    layers: list[nn.Module]
    width = settings.width
    if settings.kind in ("cnn", "resnet"):
        if observations.image_shape is None:
            raise UserError(
                f"network.kind={settings.kind} needs images, but observations have shape {observations.shape}."
            )
        channels, rows, columns = observations.image_shape
        layers = [Planes(observations, scale)]
        if settings.kind == "cnn":
            for outputs, kernel, stride in settings.convolutions:
                layers += [Convolution(channels, outputs, kernel, stride), nn.ReLU(inplace=True)]
                channels, rows, columns = outputs, (rows - kernel) // stride + 1, (columns - kernel) // stride + 1
                if min(rows, columns) < 1:
                    raise UserError(f"network.convolutions leave nothing of an image of shape {observations.shape}.")
        else:
            layers += [Tower(lambda inputs: _normed_convolution(inputs, width, 3), channels, width, settings.blocks)]
            channels = settings.head_channels
            layers += [_normed_convolution(width, channels, 1), nn.ReLU(inplace=True)]
        layers.append(FlattenPlanes())
        features = channels * rows * columns
    else:
        layers, features = [Vector(observations, scale)], observations.size
        if settings.kind == "residual-mlp":
            layers.append(Tower(lambda inputs: _normed_dense(inputs, width), features, width, settings.blocks))
            features = width
    for units in settings.hidden:
        layers += [nn.Linear(features, units), nn.Tanh() if settings.activation == "tanh" else nn.ReLU(inplace=True)]
        features = units
    return nn.Sequential(*layers), features
