"""Stacked byte frames to a network's input, in one pass. torch's own strided copy is several times slower."""

import numpy as np
import torch
from numba import njit


@njit(cache=True, fastmath=True)
def _interleave(
    planes: np.ndarray,
    pixels: np.ndarray,
    stack: tuple[int, ...],
    mean: np.ndarray,
    scale: np.ndarray,
    clip: np.float32,
) -> None:
    for image in range(len(planes)):
        source, target = planes[image], pixels[image]
        for cell in range(source.shape[1]):
            shift, factor = mean[cell], scale[cell]
            for frame in range(len(stack)):  # a tuple's length is known when compiling, so this is unrolled
                target[cell * len(stack) + frame] = min(max((source[frame, cell] - shift) * factor, -clip), clip)


def interleaved(frames: torch.Tensor, mean: torch.Tensor, scale: torch.Tensor, clip: float) -> torch.Tensor:
    """(frames - mean) × scale within ±clip, as channels-last float32.

    `frames` is uint8 [batch, stack, height, width], on the CPU. `mean` and `scale` are [height, width].
    """
    count, stack, height, width = frames.shape
    pixels = torch.empty(count, height, width, stack)
    planes, per_cell = frames.reshape(count, stack, -1).numpy(), (mean.numpy().ravel(), scale.numpy().ravel())
    _interleave(planes, pixels.view(count, -1).numpy(), (0,) * stack, *per_cell, np.float32(clip))
    return pixels.permute(0, 3, 1, 2)


@njit(cache=True)
def _fold(words: np.ndarray, patches: np.ndarray) -> None:
    _, frames, rows, across = words.shape
    gathered, wide = np.empty((across, frames * 4), np.uint32), np.empty(across * frames * 16, np.float32)
    pixels, bits = gathered.reshape(-1).view(np.uint8), wide.view(np.uint32)
    for image in range(len(words)):
        for band in range(rows // 4):
            for line in range(frames * 4):
                source = words[image, line // 4, band * 4 + line % 4]
                for patch in range(across):
                    gathered[patch, line] = source[patch]
            target = patches[image, band]
            for place in range(len(pixels)):
                wide[place] = pixels[place]
            for place in range(len(pixels)):
                target[place] = bits[place] >> 16  # a byte is exact in the upper half of a float32


def folded(frames: torch.Tensor) -> torch.Tensor:
    """`pixel_unshuffle(frames, 4)`, as channels-last bfloat16."""
    count, stack, height, width = frames.shape
    patches = torch.empty(count, height // 4, width // 4, 16 * stack, dtype=torch.bfloat16)
    _fold(frames.contiguous().view(torch.int32).numpy(), patches.view(torch.int16).flatten(2).numpy())
    return patches.permute(0, 3, 1, 2)
