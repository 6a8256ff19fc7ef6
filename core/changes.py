"""The first convolutions, for images that are mostly alike, as a game's frames are.

A convolution is linear. So it is made once, for a background, and each image adds the few pixels in which it differs.
The result is the same but for rounding.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numba import njit

from .links import Links, linked

_MOST = 0.13  # of the pixels, above which the whole convolution is quicker on one thread
_MOST_CELLS = 0.8  # and the same share of the first convolution's outputs, for the second


class Changes(NamedTuple):
    images: int
    places: np.ndarray  # [entries, 4]: the image, the channel, the row and the column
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
    places, sizes = np.empty((most, 4), np.int32), np.empty(most, np.float32)
    rows, row = laid.reshape(len(laid), -1), median.ravel()
    count = _find(rows, row, rows.view(np.uint64), row.view(np.uint64), *laid.shape[2:], last, places, sizes)
    if count < 0:
        return None
    background = torch.from_numpy(median)[None]
    return background.permute(0, 3, 1, 2) if last else background, Changes(len(laid), places[:count], sizes[:count])


@njit(cache=True)
def _find(
    images: np.ndarray,
    background: np.ndarray,
    words: np.ndarray,
    usual: np.ndarray,
    middle: int,
    inner: int,
    channels_last: bool,
    places: np.ndarray,
    sizes: np.ndarray,
) -> int:
    """Returns the number of entries, or -1 if there are too many."""
    count, each = 0, len(background) // len(usual)
    for image in range(len(images)):
        own, allowed = words[image], len(sizes) * min(1, 0.3 + image / len(images)) - each  # it gives up early
        for word in range(len(usual)):
            if own[word] == usual[word]:
                continue
            if count > allowed:
                return -1
            for at in range(word * each, (word + 1) * each):
                size = np.float32(images[image, at]) - np.float32(background[at])
                if size != 0:
                    rest, c = divmod(np.uint32(at), np.uint32(inner))
                    a, b = divmod(rest, np.uint32(middle))
                    places[count, 1], places[count, 2], places[count, 3] = (c, a, b) if channels_last else (a, b, c)
                    places[count, 0], sizes[count], count = image, size, count + 1
    return count


@njit(cache=True)
def _reach(
    places: np.ndarray, side: int, strides: tuple[int, ...], rows: int, columns: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each output of a convolution that sees one of the places: that place's number, the output's cell, the tap.

    The stride is a tuple's length, which is known when compiling.
    """
    stride, count = len(strides), 0
    entries, cells, taps = np.empty((3, len(places) * (-(-side // stride)) ** 2), np.int32)
    for entry in range(len(places)):
        image, channel, y, x = places[entry, 0], places[entry, 1], places[entry, 2], places[entry, 3]
        for row in range(max(0, (y - side) // stride + 1), min(rows, y // stride + 1)):
            for column in range(max(0, (x - side) // stride + 1), min(columns, x // stride + 1)):
                at, count = np.uint64(count), count + 1
                entries[at], cells[at] = entry, (image * rows + row) * columns + column
                taps[at] = (channel * side + y - row * stride) * side + x - column * stride
    return entries[:count], cells[:count], taps[:count]


@njit(cache=True)
def _number(cells: np.ndarray, images: int, rows: int, columns: int, stride: int) -> np.ndarray:
    """Renumbers the cells from 0, in place, and returns their places.

    Those with one offset from the stride meet the same taps of the next convolution, so they are together. Each offset
    has equally many numbers, and the spare ones have the place 0.
    """
    numbers, counts = np.full((images, rows, columns), -1, np.int32), np.zeros(stride**2, np.int64)
    flat, offsets = numbers.reshape(-1), np.arange(rows)[:, None] % stride * stride + np.arange(columns) % stride
    for cell in cells:
        flat[np.uint64(cell)] = 0
    found = np.argwhere(numbers == 0)
    for image, y, x in found:
        numbers[image, y, x] = counts[offsets[y, x]]
        counts[offsets[y, x]] += 1
    most = counts.max()
    places = np.zeros((most * stride**2, 4), np.int32)
    for image, y, x in found:
        numbers[image, y, x] = at = numbers[image, y, x] + most * offsets[y, x]
        places[at, 0], places[at, 2], places[at, 3] = image, y, x
    for index in range(len(cells)):
        cells[index] = flat[np.uint64(cells[index])]
    return places


class _Cells(NamedTuple):
    """The outputs of a convolution at which images differ from the background."""

    places: np.ndarray  # [cells, 4], as those of `Changes`, with 0 for the channel
    changes: torch.Tensor  # [cells, channels]


def _as_rows(base: torch.Tensor) -> torch.Tensor:
    return base[0].flatten(1).T.contiguous()


def _as_images(base: torch.Tensor, images: int, changes: torch.Tensor, links: Links) -> torch.Tensor:
    _, width, rows, columns = base.shape
    whole = linked(changes.view(-1, width), images * rows * columns, links, _as_rows(base))
    return whole.view(images, rows, columns, width).permute(0, 3, 1, 2)


def _through_first(layer: Any, base: torch.Tensor, scale: float, changes: Changes, next_stride: int) -> _Cells:
    """Rectified."""
    rows, columns = base.shape[2:]
    entries, cells, taps = _reach(changes.places, layer.kernel_size[0], (0,) * layer.stride[0], rows, columns)
    places = _number(cells, changes.images, rows, columns, next_stride)
    own = Links.plain(np.arange(len(places), dtype=np.int32), places[:, 2] * columns + places[:, 3])
    usual = linked(_as_rows(base), len(places), own)
    added = linked(
        layer.weight.flatten(1).T, len(places), Links(cells, taps, (changes.sizes * np.float32(scale)).take(entries))
    )
    return _Cells(places, (usual + added).relu_() - usual.relu())


def _through_second(layer: Any, base: torch.Tensor, images: int, cells: _Cells) -> torch.Tensor:
    """A cell meets span × span of the taps, so those with one offset from the stride share one product."""
    side, stride, base = layer.kernel_size[0], layer.stride[0], layer(base)
    span, (entries, to, taps) = side // stride, _reach(cells.places, side, (0,) * stride, *base.shape[2:])
    by_offset = layer.weight.unflatten(3, (span, stride)).unflatten(2, (span, stride)).permute(3, 5, 2, 4, 0, 1)
    matrices = by_offset.reshape(stride**2, -1, layer.in_channels).mT
    products = cells.changes.view(stride**2, -1, layer.in_channels) @ matrices
    down, across = np.divmod(np.arange(side**2, dtype=np.int32), side)
    of = entries * span**2 + (down // stride * span + across // stride).take(taps)
    return _as_images(base, images, products, Links.plain(to, of))


def convolved(base: torch.Tensor, layers: Sequence[Any], scale: float, changes: Changes) -> torch.Tensor:
    """Images through one convolution or two, each rectified. `base` is the first one's output for the background.

    The changes are multiplied by `scale`. A second convolution's stride must divide its side.
    """
    (first, *later), images, (rows, columns) = layers, changes.images, base.shape[2:]
    cells = _through_first(first, base, scale, changes, later[0].stride[0] if later else 1)
    if later and len(cells.places) * torch.get_num_threads() < _MOST_CELLS * images * rows * columns:
        return _through_second(later[0], base.relu(), images, cells).relu()
    image, _, y, x = cells.places.T
    links = Links.plain((image * rows + y) * columns + x, np.arange(len(image), dtype=np.int32))
    whole = _as_images(base.relu(), images, cells.changes, links)
    return later[0](whole).relu_() if later else whole.relu()
