"""Trunks turn a batch of observations into features [batch, n]."""

import math
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import nn

from .errors import UserError
from .layers import Layer
from .own_trunk import OwnTrunk
from .settings import NetworkSettings
from .spaces import Array, Observations
from .winograd import Convolution

IMAGE_FEATURES = 256  # for each image among other parts
_FEWEST_ALIKE = 3  # stacks, among which a background is worth finding


class Vector(nn.Module):
    """Any array as a flat float vector, with choices one-hot."""

    element: torch.Tensor
    choice: torch.Tensor

    def __init__(self, array: Array, scale: float) -> None:
        super().__init__()
        self.array, self.scale = array, scale
        if array.categories:  # each feature asks whether one element has one value
            element = np.repeat(np.arange(array.elements), array.categories)
            choice = np.concatenate(
                [np.arange(n) + start for n, start in zip(array.categories, array.starts, strict=True)]
            )
            self.register_buffer("element", torch.tensor(element), persistent=False)
            self.register_buffer("choice", torch.tensor(choice), persistent=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x.reshape(-1, self.array.elements)
        if self.array.categories:
            x = (x if self.array.elements == 1 else x.index_select(1, self.element)) == self.choice
        return x.float() if self.scale == 1 else x.float() * self.scale


class Levels(nn.Module):
    """Adds features that say whether an input is 0, 1, 2 and so on. In a game, the exact count often matters."""

    levels: torch.Tensor

    def __init__(self, count: int) -> None:
        super().__init__()
        self.register_buffer("levels", torch.arange(float(count), device="cpu"), persistent=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.cat([x / len(self.levels), (1 - (x[:, :, None] - self.levels).abs_()).relu_().flatten(1)], dim=1)


class Planes(nn.Module):
    """An image or a board as [batch, channels, height, width], laid out channels-last."""

    def __init__(self, array: Array, scale: float) -> None:
        super().__init__()
        self.array, self.scale = array, scale

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if self.array.stacked and x.is_cpu and x.dtype == torch.uint8 and not torch.compiler.is_exporting():
            from .pixels import interleaved  # imports Numba, which other policies can do without

            return interleaved(x, torch.zeros(x.shape[2:]), torch.full(x.shape[2:], self.scale), 255)
        x = self.array.as_planes(x)
        kind = x.device.type
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else torch.float32
        x = x.to(dtype, memory_format=torch.channels_last, copy=self.scale != 1)
        return x if self.scale == 1 else x.mul_(self.scale)


class Stem(nn.Module):
    """The rectified convolutions of a stack of frames, which it takes as they are stored, or standardised."""

    def __init__(self, planes: Planes, layers: Sequence[nn.Module]) -> None:
        super().__init__()
        self.planes, self.layers = planes, nn.ModuleList(layers)
        self._scene: Any = None

    def lay_out_for_changes(self) -> None:
        """The weights get their outputs last in memory, as `changes.py` reads them."""
        for layer in cast(list[Any], self.layers):
            layer.weight.data = layer.weight.permute(2, 3, 1, 0).contiguous().permute(3, 2, 0, 1)

    def settle(self) -> None:
        """Its weights need no gradient, and stay as they are until this is called again."""
        from .changes import Scene  # imports Numba

        self._scene = Scene()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        first, *later = layers = list(cast(list[Any], self.layers))
        own = x.is_cpu and not torch.compiler.is_exporting()
        if own and len(x) >= _FEWEST_ALIKE:
            from .changes import convolved  # imports Numba

            if (found := (self._scene or convolved)(x, layers, self.planes.scale)) is not None:
                return found
        folds = own and torch.is_autocast_enabled("cpu") and x.dtype == torch.uint8
        folds = folds and first.stride[0] == math.gcd(4, *first.kernel_size, *x.shape[2:]) == 4
        x = (self._folded(x, first) if folds else first(self.planes(x))).relu_()
        for layer in later:
            x = layer(x).relu_()
        return x

    def _folded(self, x: torch.Tensor, first: Any) -> torch.Tensor:
        """Each 4 × 4 patch becomes channels: oneDNN works out the gradient of many sooner than that of four."""
        from .pixels import folded  # imports Numba

        patches = (first.weight * self.planes.scale).unflatten(3, (-1, 4)).unflatten(2, (-1, 4))
        patches = patches.permute(0, 2, 4, 1, 3, 5).flatten(3).permute(0, 3, 1, 2)
        return nn.functional.conv2d(folded(x), patches, first.bias)


class FlattenPlanes(nn.Module):
    """Flattens in channels-last order, which moves no memory."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.permute(0, 2, 3, 1).flatten(1)


class Joined(nn.Module):
    """A branch for each block of a Dict or a Tuple, with their features side by side."""

    def __init__(self, branches: Sequence[nn.Module]) -> None:
        super().__init__()
        self.branches = nn.ModuleList(branches)

    def forward(self, blocks: list[torch.Tensor]) -> torch.Tensor:
        return torch.cat([branch(block) for branch, block in zip(self.branches, blocks, strict=True)], dim=1)


class CellScores(nn.Module):
    """Runs the dense layers, and appends a score for each move that is made on a cell, from that cell's own features.

    What such a head learns of one cell holds for all.
    """

    def __init__(self, dense: Sequence[nn.Module], channels: int, moves: int) -> None:
        super().__init__()
        self.dense, self.score = nn.Sequential(*dense), nn.Linear(channels, moves)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.cat([self.dense(x), self.score(x.unflatten(1, (-1, self.score.in_features))).flatten(1)], dim=1)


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


def _convolutional(settings: NetworkSettings, image: Array, scale: float) -> tuple[list[nn.Module], int]:
    channels, rows, columns = image.image_shape or ()
    layers: list[nn.Module] = [planes := Planes(image, scale)]
    if settings.kind == "cnn":
        for outputs, kernel, stride in settings.convolutions:
            if kernel == 1 < stride:  # torch crashes on its gradient
                raise UserError("network.convolutions has a kernel of 1 with a stride. Use a larger kernel.")
            layers += [Convolution(channels, outputs, kernel, stride), nn.ReLU(inplace=True)]
            channels, rows, columns = outputs, (rows - kernel) // stride + 1, (columns - kernel) // stride + 1
            if min(rows, columns) < 1:
                larger = "a larger atari.frame_size" if image.stacked else "a larger image"
                raise UserError(
                    f"network.convolutions leave nothing of an image of shape {image.shape}. Use {larger}, or smaller "
                    "kernels and strides, such as [[16, 3, 2]]."
                )
        if image.stacked and settings.convolutions:
            layers = [Stem(planes, layers[1::2])]
    else:
        width = settings.width
        layers += [Tower(lambda inputs: _normed_convolution(inputs, width, 3), channels, width, settings.blocks)]
        channels = settings.head_channels
        layers += [_normed_convolution(width, channels, 1), nn.ReLU(inplace=True)]
    return [*layers, FlattenPlanes()], channels * rows * columns


def _built_in(settings: NetworkSettings, observations: Observations, scales: list[float]) -> tuple[list[Any], int]:
    blocks, convolutional = observations.blocks, settings.kind in ("cnn", "resnet")
    if convolutional and not (observations.has_image if observations.parts else observations.image_shape):
        seen = "have no part that is one" if observations.parts else f"have shape {observations.shape}"
        raise UserError(f"network.kind={settings.kind} needs images, but observations {seen}.")
    branches, features = [], 0
    for block, scale in zip(blocks, scales, strict=True):
        if convolutional and block.image_shape:
            layers, size = _convolutional(settings, block, scale)
            if len(blocks) > 1:  # or its thousands of features would drown the other parts'
                layers, size = [*layers, Layer(size, IMAGE_FEATURES, "relu")], IMAGE_FEATURES
        else:
            layers, size = [Vector(block, scale)], block.size
        branches.append(layers)
        features += size
    layers = branches[0] if len(blocks) == 1 else [Joined([nn.Sequential(*branch) for branch in branches])]
    if settings.kind != "residual-mlp":
        return layers, features
    width = settings.width
    if settings.levels:
        layers, features = [*layers, Levels(settings.levels)], features * (1 + settings.levels)
    return [*layers, Tower(lambda inputs: _normed_dense(inputs, width), features, width, settings.blocks)], width


def build_trunk(
    settings: NetworkSettings, observations: Observations, scales: list[float], cell_moves: int = 0
) -> tuple[nn.Sequential, int]:
    """The trunk, and the number of its features.

    It takes the observations' only block, or a list of them, and first multiplies each by its scale. With `cell_moves`,
    scores for that many moves on each cell follow the features.
    """
    if settings.trunk is None:
        layers, features = _built_in(settings, observations, scales)
    else:
        layers = [own := OwnTrunk(settings, observations, scales)]
        features = own.features
    dense: list[nn.Module] = []
    for units in settings.hidden:
        dense.append(Layer(features, units, settings.activation))
        features = units
    if cell_moves:
        dense = [CellScores(dense, settings.head_channels, cell_moves)]
    return nn.Sequential(*layers, *dense), features
