"""A whole residual tower by minimal filtering (see `winograd`), for inference on the CPU.

A search calls its network on small batches, again and again. So the weights are transformed once, and a few boards at a
time are transformed, multiplied and transformed back while they are in the cache.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from torch import nn

from .compiling import in_place, inlined
from .team import parts_of, shared_out
from .tiles import LANES, TILE, WIDE_TILE, add_tile, mix
from .winograd import transforms

_GROUP = 12  # boards that share one reading of the weights

Matrix = tuple[np.ndarray, tuple[tuple[int, ...], ...]]  # as `mix` takes it


def _matrix(tensor: torch.Tensor) -> Matrix:
    return tensor.numpy(), ((0,) * tensor.shape[1],) * len(tensor)


def _padded(tensor: torch.Tensor, lanes: int) -> torch.Tensor:
    return nn.functional.pad(tensor, (0, -tensor.shape[-1] % lanes)).contiguous()


@inlined
def _transform(matrices: tuple[Matrix, Matrix], source: tuple, halfway: np.ndarray, target: tuple) -> None:
    """target = down @ source @ across.T, for `LANES` channels of a board. Each is (array, start, a cell's stride)."""
    (down, across), (cells, start, stride), (out, to, step) = matrices, source, target
    rows, columns = len(down[0]), across[0].shape[1]  # constants would be unrolled, which is slow to compile
    for column in range(columns):
        mix((halfway, column * LANES, columns * LANES), down, (cells, start + column * stride, columns * stride))
    for row in range(rows):
        mix((out, to + row * len(across[1]) * step, step), across, (halfway, row * columns * LANES, LANES))


@in_place
def _multiply(
    spread: np.ndarray, room: int, weights: np.ndarray, product: np.ndarray, boards: int, steps: np.ndarray
) -> None:
    """product[point, board] = spread[point, board] @ weights[point], for boards up to the next multiple of six.

    A row of `spread` takes `room` numbers. The weights are [points, tiles, inputs, a tile's outputs].
    """
    (points, _, inputs, tile), width = weights.shape, product.shape[2]
    for point in range(points):
        sums = product[point]
        for board in range(_GROUP):
            for channel in range(width):
                sums[board, channel] = 0
        for column in range(0, width, tile):
            for first in range(point * _GROUP, point * _GROUP + boards, 6):
                to, of = first * width + column, first * room
                six = (
                    (to, of),
                    (to + width, of + room),
                    (to + 2 * width, of + 2 * room),
                    (to + 3 * width, of + 3 * room),
                    (to + 4 * width, of + 4 * room),
                    (to + 5 * width, of + 5 * room),
                )
                panel = weights, (point * width + column) * inputs, tile
                if tile == len(TILE):
                    add_tile(product, six, (spread, 1), panel, steps, TILE)
                else:
                    add_tile(product, six, (spread, 1), panel, steps, WIDE_TILE)


@in_place
def _convolve(
    source: np.ndarray,
    target: np.ndarray,
    adds: bool,
    layer: tuple[np.ndarray, ...],
    forth: tuple[Matrix, Matrix],
    back: tuple[Matrix, Matrix],
    scratch: tuple[np.ndarray, ...],
) -> None:
    """target = relu(convolution(source), plus the old target if it `adds`). Both are [boards, cells, channels]."""
    (weights, bias, steps), (spread, product, halfway, plain) = layer, scratch
    (count, cells, room), width = source.shape, target.shape[2]
    for first in range(0, count, _GROUP):
        boards = min(_GROUP, count - first)
        for board in range(boards):
            for lane in range(0, room, LANES):
                start = (first + board) * cells * room + lane
                _transform(forth, (source, start, room), halfway, (spread, board * room + lane, _GROUP * room))
        _multiply(spread, room, weights, product, boards, steps)
        for board in range(boards):
            for lane in range(0, width, LANES):
                _transform(back, (product, board * width + lane, _GROUP * width), halfway, (plain, lane, width))
            out = target[first + board].reshape(-1)
            for at in range(len(out)):
                out[at] = max(plain[at] + bias[at] + (out[at] if adds else np.float32(0)), np.float32(0))


class BoardTower(nn.Module):
    """Computes what `trunks.Tower` does with these convolutions, which have their batch norms folded in."""

    def __init__(self, convolutions: Sequence[nn.Conv2d], rows: int, columns: int) -> None:
        super().__init__()
        forth, kernel, back = zip(transforms(rows, 3, 1), transforms(columns, 3, 1), strict=True)
        self._forth, self._back = tuple(map(_matrix, forth)), tuple(map(_matrix, back))
        self._width, points = convolutions[0].out_channels, (rows + 2) * (columns + 2)
        self._room = room = self._width + -self._width % len(TILE)
        tile = len(TILE if room % len(WIDE_TILE) else WIDE_TILE)
        widest = max(room, convolutions[0].in_channels + LANES)
        shapes = (points * _GROUP * widest,), (points, _GROUP, room), (points * LANES,), (rows * columns * room,)
        self._scratch = cache(lambda part: tuple(torch.zeros(shape).numpy() for shape in shapes))
        spread = torch.kron(*kernel)  # [points, 9]
        self._layers: list[tuple[np.ndarray, ...]] = []
        for convolution in convolutions:
            assert convolution.bias is not None
            taps = convolution.weight.detach().permute(2, 3, 1, 0).reshape(9, -1)
            weights = _padded((spread @ taps).view(points, -1, self._width), room)
            weights = weights.unflatten(2, (-1, tile)).transpose(1, 2).contiguous().numpy()
            bias = _padded(convolution.bias.detach(), room).repeat(rows * columns).numpy()
            self._layers.append((weights, bias, np.arange(weights.shape[2])))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """[batch, channels, rows, columns], in and out."""
        count, _, rows, columns = x.shape
        boards = _padded(x.permute(0, 2, 3, 1).float(), LANES).flatten(1, 2).numpy()
        both, parts = torch.empty(2, count, rows * columns, self._room), parts_of(count, _GROUP)
        stream, inner = both.numpy()
        ways = [(boards, stream, False), *[(stream, inner, False), (inner, stream, True)] * (len(self._layers) // 2)]

        def work(part: int) -> None:
            own = parts[part]
            for (source, target, adds), layer in zip(ways, self._layers, strict=True):
                _convolve(source[own], target[own], adds, layer, self._forth, self._back, self._scratch(part))

        shared_out(work, range(len(parts)))
        return both[0, :, :, : self._width].unflatten(1, (rows, columns)).permute(0, 3, 1, 2)
