"""The compiled loops of `changes.py`. A cell's place is image × cells + cell, and image 0 is the background."""

import numpy as np

from .compiling import compiled, in_place
from .tiles import BITS, add_tile, list_nonzero

_BLOCK = 512
_ONCE, _ZERO = np.zeros(1, np.int32), np.float32(0)


@compiled
def median(first: np.ndarray, second: np.ndarray, third: np.ndarray) -> np.ndarray:
    out = np.empty_like(first)
    for at in range(len(out)):
        out[at] = max(min(first[at], second[at]), min(max(first[at], second[at]), third[at]))
    return out


@compiled
def changed_patches(image: np.ndarray, background: np.ndarray, patches: np.ndarray, cells: int) -> int:
    """How many `differences` would find."""
    words, usual, changed, count = image.view(np.uint64), background.view(np.uint64), np.zeros(cells, np.int32), 0
    each = len(background) // len(usual)
    for word in range(len(usual)):
        if words[word] != usual[word]:
            for at in range(word * each, (word + 1) * each):
                if image[at] != background[at]:
                    count, changed[patches[at]] = count + 1 - changed[patches[at]], 1
    return count


@compiled
def differences(
    images: np.ndarray,
    background: np.ndarray,
    patches: np.ndarray,
    channels: np.ndarray,
    cells: int,
    size: int,
    scale: np.float32,
    with_background: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """The places and the values of the background's patches, and then of those in which an image differs from it.

    The images are flat, and whole words long. `patches` and `channels` say where each of their elements belongs.
    """
    count, values = cells, np.empty(((len(images) + 1) * cells, size), np.float32)
    places, rows = np.empty(len(values), np.int32), np.zeros(cells, np.uint32)
    if with_background:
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
    begin = 0 if with_background else cells
    return places[begin:count], values[begin:count]


@compiled
def reach(places: np.ndarray, images: int, taps: int, seen_by: np.ndarray, cells: int) -> tuple[np.ndarray, np.ndarray]:
    """The places of a convolution's outputs that see one of `places`, and links [n, 3]: a tap, an input, an output.

    The links of each `_BLOCK` of inputs are in order of their taps, so that both rows and weights stay in the cache.
    """
    numbers, reached = np.full((images + 1) * cells, -1, np.int32), np.empty((images + 1) * cells + 1, np.int32)
    for place in range(cells):
        numbers[place] = reached[place] = place
    links, by_tap = np.empty((len(places) * seen_by.shape[1], 3), np.int32), np.empty((taps, _BLOCK, 2), np.int32)
    count, linked, counts = np.uint32(cells), np.uint64(0), np.zeros(taps, np.uint32)
    for block in range(0, len(places), _BLOCK):
        for entry in range(block, min(block + _BLOCK, len(places))):
            image, cell = divmod(np.uint32(places[entry]), np.uint32(len(seen_by)))
            for seer in range(seen_by.shape[1]):
                if seen_by[cell, seer, 0] < 0:
                    break
                tap, to = np.uint32(seen_by[cell, seer, 0]), np.uint32(image * cells + seen_by[cell, seer, 1])
                new = numbers[to] < 0
                numbers[to] = number = count if new else np.uint32(numbers[to])
                reached[count], count = to, np.uint32(count + new)
                by_tap[tap, counts[tap], 0], by_tap[tap, counts[tap], 1] = entry, number
                counts[tap] += 1
        for own in range(taps):
            for at in range(counts[own]):
                links[linked, 0], links[linked, 1], links[linked, 2] = own, by_tap[own, at, 0], by_tap[own, at, 1]
                linked += np.uint64(1)
            counts[own] = 0
    return reached[:count], links[:linked]


@compiled
def nonzero(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The channels that are not 0, row after row, and where each row's begin."""
    channels, starts, count = np.empty(values.size + 8, np.int32), np.zeros(len(values) + 1, np.int64), np.uint64(0)
    width = values.shape[1]
    for row in range(len(values)):
        for first in range(0, width - 7, 8):
            count += list_nonzero((channels, count), (values, row * width + first), first, BITS)
        for channel in range(width - width % 8, width):
            channels[count] = channel
            count += np.uint64(values[row, channel] != 0)
        starts[row + 1] = count
    return channels, starts


@in_place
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


@in_place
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


@compiled
def rectify(sums: np.ndarray, places: np.ndarray, first: int, cells: int, bias: np.ndarray) -> np.ndarray:
    """Completes the sums from row `first` on, in place, and returns their values for the next layer."""
    values = np.empty_like(sums)
    for row in range(first, len(sums)):
        own, value, base = sums[row], values[row], bias if row < cells else sums[places[row] % cells]
        taken = np.float32(row >= cells)
        for channel in range(len(bias)):
            own[channel] += base[channel]
            value[channel] = np.maximum(own[channel], _ZERO) - taken * np.maximum(base[channel], _ZERO)
    return values[first:]


@compiled
def spread(out: np.ndarray, sums: np.ndarray, places: np.ndarray) -> None:
    """The last layer's sums, rectified, into [images, cells, channels]."""
    images, cells, width = out.shape
    for image in range(images):
        for cell in range(cells):
            for channel in range(width):
                out[image, cell, channel] = np.maximum(sums[cell, channel], _ZERO)
    for row in range(cells, len(sums)):
        image, cell = divmod(places[row] - cells, cells)
        for channel in range(width):
            out[image, cell, channel] = np.maximum(sums[row, channel], _ZERO)


@compiled
def gather(slopes: np.ndarray, whole: np.ndarray, places: np.ndarray) -> None:
    """From the slopes by `spread`'s output to those by `rectify`'s values, which begin as 0."""
    images, cells, width = whole.shape
    for image in range(images):
        for cell in range(cells):
            for channel in range(width):
                slopes[cell, channel] += whole[image, cell, channel]
    for row in range(cells, len(slopes)):
        image, cell = divmod(places[row] - cells, cells)
        for channel in range(width):
            slopes[row, channel] = whole[image, cell, channel]


@compiled
def unrectify(slopes: np.ndarray, sums: np.ndarray, places: np.ndarray, cells: int) -> np.ndarray:
    """From the slopes by `rectify`'s values to those by the sums that it was given, in place. Returns the bias's."""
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
    of_bias = np.zeros(sums.shape[1], np.float32)
    for cell in range(cells):
        for channel in range(len(of_bias)):
            of_bias[channel] += slopes[cell, channel]
    return of_bias
