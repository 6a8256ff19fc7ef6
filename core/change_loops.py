"""The compiled loops of `changes.py`. A cell's place is image × cells + cell, and image 0 is the background."""

import numpy as np
from numba import njit

from .tiles import add_tile

_allocating = njit(cache=True, nogil=True, error_model="numpy")
_in_place = njit(cache=True, nogil=True, error_model="numpy", _nrt=False)
_BLOCK = 512
_ONCE, _ZERO = np.zeros(1, np.int32), np.float32(0)


@_allocating
def differences(
    images: np.ndarray, background: np.ndarray, patches: np.ndarray, channels: np.ndarray, size: int, scale: np.float32
) -> tuple[np.ndarray, np.ndarray]:
    """The places and the values of the background's patches, and then of those in which an image differs from it.

    The images are flat, and whole words long. `patches` and `channels` say where each of their elements belongs.
    """
    count = cells = np.int64(patches.max()) + 1
    values = np.empty(((len(images) + 1) * cells, size), np.float32)
    places, rows = np.empty(len(values), np.int32), np.zeros(cells, np.uint32)
    for cell in range(cells):
        places[cell], values[cell] = cell, 0
    for at in range(len(background)):
        values[patches[at], channels[at]] = np.float32(background[at]) * scale
    words, usual = images.view(np.uint64), background.view(np.uint64)
    each = len(background) // len(usual)
    for image in range(len(images)):
        first = count
        for word in range(len(usual)):
            if words[image, word] == usual[word]:
                continue
            for at in range(np.uint64(word * each), np.uint64((word + 1) * each)):
                if images[image, at] != background[at]:
                    patch = patches[at]
                    if rows[patch] < first:
                        rows[patch], places[count], values[count] = count, (image + 1) * cells + patch, 0
                        count += 1
                    change = np.float32(images[image, at]) - np.float32(background[at])
                    values[rows[patch], channels[at]] = change * scale
    return places[:count], values[:count]


@_allocating
def reach(
    places: np.ndarray, images: int, side: int, stride: int, before: tuple[int, int], after: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """The places of a convolution's outputs that see one of `places`, and links [n, 3]: a tap, an input, an output.

    The links of each `_BLOCK` of inputs are in order of their taps, so that both rows and weights stay in the cache.
    """
    (rows, columns), most = after, len(places) * (-(-side // stride)) ** 2
    count = cells = rows * columns
    taps = side * side
    numbers, reached = np.full((images + 1) * cells, -1, np.int32), np.empty((images + 1) * cells, np.int32)
    for cell in range(cells):
        numbers[cell] = reached[cell] = cell
    links, starts, linked = (
        np.empty((most, 3), np.int32),
        np.zeros(len(places) // _BLOCK * taps + taps + 1, np.int64),
        0,
    )
    for entry in range(len(places)):
        line, x = divmod(places[entry], before[1])
        image, y = divmod(line, before[0])
        for row in range(max(0, (y - side) // stride + 1), min(rows, y // stride + 1)):
            for column in range(max(0, (x - side) // stride + 1), min(columns, x // stride + 1)):
                place = image * cells + row * columns + column
                if numbers[place] < 0:
                    numbers[place], reached[count], count = count, place, count + 1
                tap = (y - row * stride) * side + x - column * stride
                links[linked, 0], links[linked, 1], links[linked, 2], linked = tap, entry, numbers[place], linked + 1
                starts[entry // _BLOCK * taps + tap + 1] += 1
    starts, ordered = starts.cumsum(), np.empty((linked, 3), np.int32)
    for link in range(linked):
        group = links[link, 1] // _BLOCK * taps + links[link, 0]
        for field in range(3):
            ordered[starts[group], field] = links[link, field]
        starts[group] += 1
    return reached[:count], ordered


@_allocating
def nonzero(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The channels that are not 0, row after row, and where each row's begin."""
    channels, starts, count = np.empty(values.size + 1, np.int32), np.zeros(len(values) + 1, np.int64), np.uint64(0)
    for row in range(len(values)):
        for channel in range(values.shape[1]):
            channels[count] = channel
            count += np.uint64(values[row, channel] != 0)
        starts[row + 1] = count
    return channels, starts


@_in_place
def add_products(
    out: np.ndarray,
    values: np.ndarray,
    channels: np.ndarray,
    starts: np.ndarray,
    taps: np.ndarray,
    links: np.ndarray,
    backwards: bool,
    width: tuple[int, ...],
) -> None:
    """For each link, a row of `out` += a row of `values` @ its tap's matrix."""
    size = values.shape[1]
    for link in range(len(links)):
        tap, of, to = links[link, 0], links[link, 1 + backwards], links[link, 2 - backwards]
        steps, matrix = channels[starts[of] : starts[of + 1]], (taps, tap * size * len(width), len(width))
        add_tile(out, ((to * len(width), of * size),), (values, 1), matrix, steps, width)


@_in_place
def add_outer_products(
    out: np.ndarray,
    values: np.ndarray,
    channels: np.ndarray,
    starts: np.ndarray,
    slopes: np.ndarray,
    links: np.ndarray,
    width: tuple[int, ...],
) -> None:
    """For each link, its tap's matrix in `out` += its row of `values`, as a column, @ its row of `slopes`."""
    size = values.shape[1]
    for link in range(len(links)):
        tap, of, to = links[link, 0], links[link, 1], links[link, 2]
        for channel in channels[starts[of] : starts[of + 1]]:
            row = (tap * size + channel) * len(width), of * size + channel
            add_tile(out, (row,), (values, 0), (slopes, to * len(width), 0), _ONCE, width)


@_allocating
def rectify(sums: np.ndarray, places: np.ndarray, cells: int, bias: np.ndarray) -> np.ndarray:
    """Completes the sums, in place, and returns the next layer's values."""
    values = np.empty_like(sums)
    for row in range(len(sums)):
        own, value, base = sums[row], values[row], bias if row < cells else sums[places[row] % cells]
        taken = np.float32(row >= cells)
        for channel in range(len(bias)):
            own[channel] += base[channel]
            value[channel] = np.maximum(own[channel], _ZERO) - taken * np.maximum(base[channel], _ZERO)
    return values


@_allocating
def unrectify(slopes: np.ndarray, sums: np.ndarray, places: np.ndarray, cells: int) -> None:
    """From the slopes by `rectify`'s values to those by the sums that it was given, in place."""
    for cell in range(cells):
        for channel in range(sums.shape[1]):
            slopes[cell, channel] *= np.float32(sums[cell, channel] > 0)
    for row in range(cells, len(sums)):
        cell = places[row] % cells
        own, base, slope, shared = sums[row], sums[cell], slopes[row], slopes[cell]
        for channel in range(len(own)):
            active = np.float32(own[channel] > 0)
            shared[channel] += slope[channel] * (active - np.float32(base[channel] > 0))
            slope[channel] *= active
