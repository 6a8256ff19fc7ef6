"""Convolutions on small images with a fraction of the multiplications, for float32 on the CPU.

Winograd's minimal filtering (Lavin and Gray, 2016) turns a convolution into one matrix product for each cell of a
tile, between two cheap transforms. Here the tile is the whole image: a 3 × 3 convolution of a Connect Four board is 72
products in place of 378. Rounding grows with the tile, to a few parts in 100,000 at `LARGEST_SIDE`.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

LARGEST_SIDE = 11  # padding included
SMALLEST_BATCH = 32  # below this, transforming the weights costs more than is saved
FEWEST_CHANNELS = 32  # and below this, transforming the images does


class Transforms(NamedTuple):
    """Along one axis, back @ ((kernel @ taps) * (forth @ x)) is the correlation of x, zero-padded, with taps."""

    forth: torch.Tensor
    kernel: torch.Tensor
    back: torch.Tensor


@functools.cache
def transforms(side: int, taps: int, padding: int) -> Transforms:
    points = side + 2 * padding
    angles = np.pi * np.arange(points)[:, None] / points  # evenly spread on the projective line, which rounds least

    def evaluation(terms: int) -> np.ndarray:  # of a homogeneous polynomial, at each point
        return np.cos(angles) ** np.arange(terms)[::-1] * np.sin(angles) ** np.arange(terms)

    forth = np.linalg.inv(evaluation(points)).T[:, padding : padding + side]
    matrices = forth, evaluation(taps), evaluation(points - taps + 1).T
    with torch.inference_mode(False):  # they are cached, and training may be next to ask
        return Transforms(*(torch.from_numpy(np.ascontiguousarray(matrix, np.float32)) for matrix in matrices))


class _Transform(torch.autograd.Function):
    """down @ x[:, :, i, j] @ across.T, for every i and j."""

    @staticmethod
    def forward(context: Any, x: torch.Tensor, down: torch.Tensor, across: torch.Tensor) -> torch.Tensor:
        context.matrices = down, across
        rest = x.shape[2:]
        x = x.contiguous().flatten(2)
        for matrix in (down, across):  # each pass also swaps the first two axes
            x = torch.bmm(matrix.expand(x.shape[1], -1, -1), x.transpose(0, 1))
        return x.view(*x.shape[:2], *rest)

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return _Transform.apply(gradients[0], *(matrix.T.contiguous() for matrix in context.matrices)), None, None


class _Relaid(torch.autograd.Function):
    """A copy whose axes lie in memory in the order given. Its gradient is laid out as the original was.

    Left to torch, gradients would take any layout, and elementwise kernels crawl on two that differ.
    """

    @staticmethod
    def forward(context: Any, x: torch.Tensor, order: tuple[int, ...]) -> torch.Tensor:
        context.order = sorted(range(x.ndim), key=x.stride, reverse=True)
        return torch.empty_permuted(x.shape, order).copy_(x)

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor, None]:
        return torch.empty_permuted(gradients[0].shape, context.order).copy_(gradients[0]), None


def _cells_first(x: torch.Tensor, stride: int) -> torch.Tensor:
    """From [n, channels, rows, columns] to [rows / stride, columns / stride, n, stride × stride × channels]."""
    count, _, rows, columns = x.shape
    folded = x.permute(0, 2, 3, 1).reshape(count, rows // stride, stride, columns // stride, -1)
    return _Relaid.apply(folded.permute(1, 3, 0, 2, 4), (0, 1, 2, 3, 4)).flatten(3)


class Convolution(nn.Conv2d):
    """A square convolution that uses minimal filtering where that is faster. A stride is folded into the channels."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        count, channels, rows, columns = x.shape
        stride, padding = self.stride[0], int(self.padding[0])
        taps = self.kernel_size[0] // stride
        if not (
            not torch.compiler.is_exporting()
            and x.is_cpu
            and not torch.is_autocast_enabled("cpu")
            and count >= SMALLEST_BATCH
            and min(channels * stride**2, self.out_channels) >= FEWEST_CHANNELS
            and max(rows, columns) // stride + 2 * padding <= LARGEST_SIDE
            and taps > 1
            and not (self.kernel_size[0] % stride or rows % stride or columns % stride or padding * (stride - 1))
        ):
            return super().forward(x)
        down, across = transforms(rows // stride, taps, padding), transforms(columns // stride, taps, padding)
        spread = _Transform.apply(_cells_first(x, stride), down.forth, across.forth)
        weight = _Transform.apply(_cells_first(self.weight, stride).mT, down.kernel, across.kernel)
        product = torch.bmm(spread.flatten(0, 1), weight.flatten(0, 1))
        y = _Transform.apply(product.unflatten(0, spread.shape[:2]), down.back, across.back)
        y = y if self.bias is None else y + self.bias
        return _Relaid.apply(y.permute(2, 3, 0, 1), (0, 2, 3, 1))  # channels-last
