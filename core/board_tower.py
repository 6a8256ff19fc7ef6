"""A whole residual tower by minimal filtering (see `winograd`), for inference on the CPU.

A search calls its network on small batches, again and again. So the weights are transformed once, boards pass through
in blocks that stay in cache, and compiled transforms also add the bias and the skip connection, and rectify.
"""

from collections.abc import Sequence

import numpy as np
import torch
from numba import njit, uint64
from torch import nn

from .winograd import transforms

_STRIP = 128  # numbers from each cell that are transformed together, so that the halfway result stays in cache
_BLOCK = 4096  # boards × channels that pass through the tower together, for the same reason

Matrix = tuple[tuple[float, ...], ...]  # a tuple's length is part of its type, so Numba unrolls loops over it


def _matrix(tensor: torch.Tensor) -> Matrix:
    return tuple(map(tuple, tensor.tolist()))  # NumPy's own scalars would take far longer to pass


@njit(cache=True, fastmath=True, inline="always")
def _mix(weights: tuple[float, ...], source: np.ndarray, at: int, stride: int) -> np.float32:
    total = np.float32(0)
    for k in range(len(weights)):
        total += np.float32(weights[k]) * source[uint64(at + k * stride)]
    return total


@njit(cache=True, fastmath=True)
def _transform(
    down: Matrix, across: Matrix, source: np.ndarray, target: np.ndarray, bias: np.ndarray, keep: np.float32
) -> None:
    """target[:, :, i] = down @ source[:, :, i] @ across.T, on flat arrays.

    With a `bias` [i], that and `keep` times the old target are added, and the sum is rectified.
    """
    columns = len(across[0])
    length = len(source) // (len(down[0]) * columns)
    halfway = np.empty(len(down) * columns * _STRIP, np.float32)
    for start in range(0, length, _STRIP):
        count = min(_STRIP, length - start)
        for column in range(columns):
            for row in range(len(down)):
                weights, to = down[row], (row * columns + column) * _STRIP
                for i in range(count):
                    halfway[uint64(to + i)] = _mix(weights, source, column * length + start + i, columns * length)
        for row in range(len(down)):
            for column in range(len(across)):
                mixed, to = across[column], (row * len(across) + column) * length + start
                if len(bias):
                    for i in range(count):
                        total = _mix(mixed, halfway, row * columns * _STRIP + i, _STRIP) + bias[uint64(start + i)]
                        target[uint64(to + i)] = max(total + keep * target[uint64(to + i)], np.float32(0))
                else:
                    for i in range(count):
                        target[uint64(to + i)] = _mix(mixed, halfway, row * columns * _STRIP + i, _STRIP)


class BoardTower(nn.Module):
    """Computes what `trunks.Tower` does with these convolutions, which have their batch norms folded in."""

    def __init__(self, convolutions: Sequence[nn.Conv2d], rows: int, columns: int) -> None:
        super().__init__()
        forth, kernel, back = zip(transforms(rows, 3, 1), transforms(columns, 3, 1), strict=True)
        self._forth, self._back = tuple(map(_matrix, forth)), tuple(map(_matrix, back))
        self._width = convolutions[0].out_channels
        self._block = max(32, _BLOCK // self._width)
        self._cells = (rows + 2) * (columns + 2)
        spread = torch.kron(*kernel)  # [cells, 9]
        self._layers = []
        for convolution in convolutions:
            assert convolution.bias is not None
            taps = convolution.weight.detach().permute(2, 3, 1, 0).reshape(9, -1)
            bias = np.tile(convolution.bias.detach().numpy(), self._block)
            self._layers.append(((spread @ taps).view(self._cells, -1, self._width), bias))
        self._scratch = torch.empty(2, self._cells * self._block * max(self._width, convolutions[0].in_channels))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """[batch, channels, rows, columns], in and out."""
        count, _, rows, columns = x.shape
        result = torch.empty(count, rows, columns, self._width)
        for start in range(0, count, self._block):
            boards = x[start : start + self._block].permute(2, 3, 0, 1).contiguous()
            size = boards.shape[2]
            stream, inner = np.zeros((2, rows * columns * size * self._width), np.float32)
            self._convolve(0, size, boards.numpy().reshape(-1), stream, keep=0)
            for layer in range(1, len(self._layers), 2):
                self._convolve(layer, size, stream, inner, keep=0)
                self._convolve(layer + 1, size, inner, stream, keep=1)
            result[start : start + size] = torch.from_numpy(stream).view(rows, columns, size, -1).permute(2, 0, 1, 3)
        return result.permute(0, 3, 1, 2)

    def _convolve(self, layer: int, boards: int, source: np.ndarray, target: np.ndarray, keep: int) -> None:
        """target = relu(convolution(source) + keep * target), on flat [rows, columns, boards, channels]."""
        weights, bias = self._layers[layer]
        spread = self._scratch[0, : self._cells * boards * weights.shape[1]]
        product = self._scratch[1, : self._cells * boards * self._width]
        _transform(*self._forth, source, spread.numpy(), bias[:0], np.float32(0))
        torch.bmm(spread.view(self._cells, boards, -1), weights, out=product.view(self._cells, boards, -1))
        _transform(*self._back, product.numpy(), target, bias, np.float32(keep))
