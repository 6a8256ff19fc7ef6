"""A first convolution for images that are mostly alike, as a game's frames are.

A convolution is linear. So it is made once, for a background, and each image adds the few pixels in which it differs.
The result is the same but for rounding.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from numba import njit

from .tiles import add_tile

_MOST = 0.13  # of the pixels, above which the whole convolution is quicker on one thread
_ONCE = np.zeros(1, np.int64)


class Changes(NamedTuple):
    ends: np.ndarray  # [images]: where each one's entries end
    places: np.ndarray  # [entries, 3]: the channel, the row and the column
    sizes: np.ndarray  # [entries]: the pixel less the background


def from_background(images: torch.Tensor) -> tuple[torch.Tensor, Changes] | None:
    """Of images [batch, channels, rows, columns], with channels first or last in memory. None if they differ much."""
    last = not images.is_contiguous()
    laid = (images.permute(0, 2, 3, 1) if last else images).contiguous().numpy()
    if laid[0].nbytes % 8:
        return None
    first, middle, final = laid[0], laid[len(laid) // 2], laid[-1]
    median = np.maximum(np.minimum(first, middle), np.minimum(np.maximum(first, middle), final))
    most = int(_MOST * laid.size / torch.get_num_threads())
    found = Changes(np.empty(len(laid), np.int64), np.empty((most, 3), np.int32), np.empty(most, np.float32))
    rows, row = laid.reshape(len(laid), -1), median.ravel()
    if not _find(rows, row, rows.view(np.uint64), row.view(np.uint64), *laid.shape[2:], last, *found):
        return None
    background = torch.from_numpy(median)[None]
    return background.permute(0, 3, 1, 2) if last else background, found


@njit(cache=True)
def _find(
    images: np.ndarray,
    background: np.ndarray,
    words: np.ndarray,
    usual: np.ndarray,
    middle: int,
    inner: int,
    channels_last: bool,
    ends: np.ndarray,
    places: np.ndarray,
    sizes: np.ndarray,
) -> bool:
    count, each = 0, len(background) // len(usual)
    for image in range(len(images)):
        own, allowed = words[image], len(sizes) * min(1, 0.3 + image / len(images)) - each  # it gives up early
        for word in range(len(usual)):
            if own[word] == usual[word]:
                continue
            if count > allowed:
                return False
            for at in range(word * each, (word + 1) * each):
                size = np.float32(images[image, at]) - np.float32(background[at])
                if size != 0:
                    rest, c = divmod(np.uint32(at), np.uint32(inner))
                    a, b = divmod(rest, np.uint32(middle))
                    places[count, 0], places[count, 1], places[count, 2] = (c, a, b) if channels_last else (a, b, c)
                    sizes[count], count = size, count + 1
        ends[image] = count
    return True


@njit(cache=True, fastmath=True)
def _spread(
    outputs: np.ndarray,
    taps: np.ndarray,
    strides: tuple[int, ...],
    width: tuple[int, ...],
    backward: bool,
    ends: np.ndarray,
    places: np.ndarray,
    sizes: np.ndarray,
) -> None:
    """Adds the changes to `outputs` [images, rows, columns, width] by `taps` [channels, side, side, width].

    `backward` adds to the taps instead. The two tuples are for their lengths, which are known when compiling.
    """
    stride, side, (_, rows, columns, _) = len(strides), taps.shape[1], outputs.shape
    (target, source), entry = (taps, outputs) if backward else (outputs, taps), 0
    for image, end in enumerate(ends):
        while entry < end:
            channel, y, x = places[entry, 0], places[entry, 1], places[entry, 2]
            for row in range(max(0, (y - side) // stride + 1), min(rows, y // stride + 1)):
                for column in range(max(0, (x - side) // stride + 1), min(columns, x // stride + 1)):
                    cell = ((image * rows + row) * columns + column) * len(width)
                    tap = ((channel * side + y - row * stride) * side + x - column * stride) * len(width)
                    to, of = (tap, cell) if backward else (cell, tap)
                    add_tile(target, ((to, entry),), (sizes, 0), (source, of, 0), _ONCE, width)
            entry += 1


class _Added(torch.autograd.Function):
    """From the background's outputs [1, rows, columns, width] and the taps, to every image's."""

    @staticmethod
    def forward(context: Any, base: torch.Tensor, taps: torch.Tensor, stride: int, changes: Changes) -> torch.Tensor:
        context.rest, outputs = (taps.shape, stride, changes), base.repeat(len(changes.ends), 1, 1, 1)
        _spread(outputs.numpy(), taps.contiguous().numpy(), (0,) * stride, (0,) * taps.shape[3], False, *changes)
        return outputs

    @staticmethod
    def backward(context: Any, *slopes: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, None, None]:
        return slopes[0].sum(0, keepdim=True), _OfTaps.apply(slopes[0], *context.rest), None, None


class _OfTaps(torch.autograd.Function):
    """Its gradient, which TRPO differentiates again."""

    @staticmethod
    def forward(context: Any, slope: torch.Tensor, shape: torch.Size, stride: int, changes: Changes) -> torch.Tensor:
        context.base, context.rest, taps = slope[:1].shape, (stride, changes), torch.zeros(shape)
        _spread(slope.contiguous().numpy(), taps.numpy(), (0,) * stride, (0,) * shape[3], True, *changes)
        return taps

    @staticmethod
    def backward(context: Any, *slopes: torch.Tensor) -> tuple[torch.Tensor, None, None, None]:
        return _Added.apply(torch.zeros(context.base), slopes[0], *context.rest), None, None, None


def added(base: torch.Tensor, weight: torch.Tensor, stride: int, changes: Changes) -> torch.Tensor:
    """The images' convolution, with no padding, from the background's."""
    return _Added.apply(base.permute(0, 2, 3, 1), weight.permute(1, 2, 3, 0), stride, changes).permute(0, 3, 1, 2)
